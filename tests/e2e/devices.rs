//! Pods follow the devices that the real kubelet gives them.

use std::fs;

use anyhow::{Context, Result, ensure};
use numapod_tests::lab::{Container, Lab, Manifest, NODE, eventually, throughout};
use serde_json::json;

use crate::cast::{await_condition, beside_db};

/// The resource of each NUMA node's one device.
pub(crate) const DEVICES: [&str; 2] = ["lab.test/device0", "lab.test/device1"];

/// Has the node offer [`DEVICES`] while `test` runs.
pub(crate) fn with_devices(lab: &Lab, test: impl FnOnce() -> Result<()>) -> Result<()> {
    lab.write_file("/root/device-plugin", &fs::read(env!("CARGO_BIN_EXE_lab-device-plugin"))?)?;
    for (node, resource) in DEVICES.iter().enumerate() {
        lab.ssh(&format!(
            "chmod +x /root/device-plugin
             systemd-run -q --collect --unit lab-device{node} /root/device-plugin {resource} {node}"
        ))?;
    }
    let await_offer = |count: &str| {
        eventually(&format!("the node offers {count} of each device"), || {
            let allocatable = &lab.get(&["node", NODE])?["status"]["allocatable"];
            ensure!(DEVICES.iter().all(|&resource| allocatable[resource] == count), "it offers {allocatable}");
            Ok(())
        })
    };
    await_offer("1")?;
    test()?;
    lab.ssh("systemctl stop lab-device0 lab-device1")?;
    // Or the next test would take the old offer for its own.
    await_offer("0")
}

/// A container of one CPU that asks NVIDIA's hook for a GPU by a variable alone.
pub(crate) fn with_visible_devices(name: &str) -> Container {
    Container::guaranteed(name, "1").with("env", json!([{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]))
}

/// Fails if systemd was given a cpuset for the scope of the pod's `app`.
pub(crate) fn ensure_scope_untouched(lab: &Lab, pod: &str) -> Result<()> {
    let view = lab.view()?;
    let unit = view.container(pod, "app")?.unit().context("this test needs the systemd cgroup driver")?;
    let cpus = lab.ssh(&format!("systemctl show --value -p AllowedCPUs -- {unit}"))?;
    ensure!(cpus.trim().is_empty(), "the scope of {pod}/app has AllowedCPUs={cpus}");
    Ok(())
}

#[test]
#[ignore = "slow"]
fn a_pod_goes_to_the_numa_node_of_its_device_and_its_scope_is_not_touched_through_systemd() -> Result<()> {
    beside_db(&[], |lab, _| {
        with_devices(lab, || {
            // Both fit on either node, so left alone they would be packed onto the same one.
            let near = |name, resource| Manifest::new(name, [Container::guaranteed("app", "1").exactly(resource, "1")]);
            let visible = Manifest::new("visible", [with_visible_devices("app")]);
            let pods = [near("near0", DEVICES[0]), near("near1", DEVICES[1]), visible];
            lab.start(&pods)?;

            for (node, pod) in (0..).zip(["near0", "near1"]) {
                let cpus = lab.until("the pod is pinned", |view| view.exclusive(pod, "app", 1))?;
                ensure!(lab.kernel()?.node_of(&cpus)? == node, "{pod} has CPU {cpus}");
            }
            lab.until("the pod is pinned", |view| view.exclusive("visible", "app", 1))?;
            let names = pods.each_ref().map(Manifest::name);
            names.iter().try_for_each(|pod| await_condition(lab, pod, "Placed").map(drop))?;
            throughout("their scopes are left alone", 2, || {
                names.iter().try_for_each(|pod| ensure_scope_untouched(lab, pod))
            })?;
            lab.delete(&names)
        })
    })
}
