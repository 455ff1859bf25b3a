//! `plan --device`.

use serde_json::{Value, json};

use crate::support::*;

fn with_gpus(mut container: Value, count: u32) -> Value {
    container["resources"]["limits"]["nvidia.com/gpu"] = count.to_string().into();
    container
}

fn gpu_pod(name: &str, count: u32) -> Value {
    pod(name, &[with_gpus(container("app", "1"), count)])
}

fn plan(devices: &str, more: &[&str], pods: &[Value]) -> Plan {
    Plan::with_args(&[&["--synthetic", DUAL, "--device", devices], more].concat(), documents(pods))
}

#[test]
fn devices_are_said_to_be_unplanned_until_the_machine_is_given_some() {
    let pods = Vec::from_iter((0..9).map(|number| gpu_pod(&format!("train-{number}"), 8)));
    let run = numapod(&["plan", "--synthetic", DUAL, "-"], documents(&pods));
    assert!(run.stderr.contains("devices were not planned (nvidia.com/gpu)") && run.stderr.contains("--device"));
    assert_eq!(plan("example.com/nic=0:1", &[], &pods).json["unplannedDevices"], json!(["nvidia.com/gpu"]));

    let one = plan("nvidia.com/gpu=0:4,1:4", &[], &pods);
    assert_eq!((one.code, one.names(), one.json.get("unplannedDevices")), (1, vec!["train-0"], None));
    assert_eq!(reason(one.step(8)), "it asks for 8 of nvidia.com/gpu, and the node has 0 left");
    assert_eq!(plan("nvidia.com/gpu=0:4,1:4", &["--nodes", "auto"], &pods).json["nodeCount"], 9);
}

#[test]
fn a_pod_goes_beside_its_devices_and_gives_them_back() {
    let pods = [gpu_pod("a", 2), gpu_pod("b", 1), gpu_pod("c", 1), deleted("a"), gpu_pod("c", 1), gpu_pod("c", 2)];
    let plan = plan("nvidia.com/gpu=0:1,1:2", &[], &pods);
    assert_eq!(plan.outcomes(), ["placed", "placed", "rejected", "released", "placed", "rejected"]);
    assert_eq!([0, 1, 4].map(|step| cpus(plan.step(step)).to_string()), ["8", "1", "8"]);
    assert!(reason(plan.step(5)).starts_with("a resize cannot change its nvidia.com/gpu"), "{plan:?}");
}

#[test]
fn each_container_goes_beside_its_own_and_an_init_container_hands_its_devices_on() {
    let mut two = pod("p", &[with_gpus(container("x", "2"), 1), with_gpus(container("y", "2"), 1)]);
    two["spec"]["initContainers"] = json!([with_gpus(container("init", "1"), 2)]);
    let plan = plan("nvidia.com/gpu=0:1,1:1", &[], &[two]);
    let sets = column(&plan.pod("p")["containers"], "cpus");
    assert!(sets.ends_with(&["1-2", "8-9"]), "{plan:?}");
}

#[test]
fn a_pod_without_devices_leaves_cpus_for_them() {
    assert_eq!(plan("nvidia.com/gpu=0:2", &[], &[guaranteed("p", "7")]).pod("p")["cpus"], "8-14");
}

#[test]
fn a_bad_device_is_refused_with_the_cause() {
    for (device, cause) in [
        ("nvidia.com/gpu", "expected RESOURCE=NODE:COUNT"),
        ("nvidia.com/gpu=4", "expected RESOURCE=NODE:COUNT"),
        ("nvidia.com/gpu=0:-1", "expected RESOURCE=NODE:COUNT"),
        ("gpu=0:1", "needs its vendor's domain"),
        ("nvidia.com/gpu=2:1", "the machine has NUMA nodes 0-1, and not 2"),
        ("nvidia.com/gpu=0:1,0:2", "NUMA node 0 is given twice"),
    ] {
        let run = numapod(&["plan", "--synthetic", DUAL, "--device", device, "-"], documents(&[gpu_pod("p", 1)]));
        assert!(run.code == 2 && run.stderr.contains(cause), "{run:?}");
    }
}
