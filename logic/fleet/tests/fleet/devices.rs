//! A pod is judged and booked beside the devices that are free on a published node.

use jiff::Timestamp;
use numapod_fleet::{Arrival, Node, Reader, Refusal, Status};
use numapod_planner::{DeviceCounts, Devices};
use numapod_podspec::PodFacts;
use numapod_topology::NodeId;
use serde_json::json;

use crate::support::{agent, published};

fn gpus(counts: [u32; 2]) -> DeviceCounts {
    [("example.com/gpu".into(), [(NodeId(0), counts[0]), (NodeId(1), counts[1])].into())].into()
}

fn pod(name: &str, cpus: u32, gpus: u32) -> PodFacts {
    let limits = json!({"cpu": cpus.to_string(), "memory": "1Gi", "example.com/gpu": gpus.to_string()});
    let manifest = json!({
        "metadata": {"name": name, "uid": name, "annotations": {"numapod.io/alignment": "single-node"}},
        "spec": {"containers": [{"name": "app", "resources": {"limits": limits}}]},
    });
    PodFacts::from_manifest(&serde_json::from_value(manifest).unwrap()).unwrap()
}

fn refusal(node: &Node, pod: &PodFacts) -> Option<Refusal> {
    Arrival::new(pod).judge(Some(Ok(node)), Timestamp::UNIX_EPOCH).err()
}

#[test]
fn a_pod_needs_cpus_beside_a_free_device_and_a_reservation_takes_the_device() {
    // Node 0 has 2 free CPUs, and node 1 has 8.
    let mut agent = agent(&[("db", 5)]);
    agent.set_devices(Devices { allocatable: gpus([1, 2]), pods: [("other".into(), gpus([0, 1]))].into() });
    let status = Status { places: true, ..published(&agent).read().unwrap() };
    let mut node = Reader::default().node(status, |_| false).unwrap();

    let (first, second) = (pod("first", 4, 1), pod("second", 4, 1));
    assert_eq!(refusal(&node, &second), None);
    node.reserve(&first, &[]);
    assert_eq!(refusal(&node, &second), Some(Refusal::NoRoom));
    let why = Arrival::new(&second).why_refused(Some(Ok(&node)), Timestamp::UNIX_EPOCH).unwrap();
    assert!(why.contains("node 1: 4 free CPUs but away from its devices"), "{why}");
    assert_eq!(refusal(&node, &pod("plain", 4, 0)), None);

    node.release(&["other".into()]);
    assert_eq!(refusal(&node, &second), None);
}
