//! Pods follow the devices of their DRA claims, which the real scheduler allocates and the real kubelet prepares.

use std::fs;

use anyhow::{Result, ensure};
use numapod_tests::lab::{Container, Lab, Manifest, NODE, eventually};
use serde_json::{Value, json};

use crate::cast::{await_condition, beside_db};

const DRIVER: &str = "dra.lab.test";

/// The address of an emulated PCI device that the kernel has on this NUMA node.
fn pci_address(lab: &Lab, node: u32) -> Result<String> {
    let folder = format!("dirname \"$(grep -lx {node} /sys/bus/pci/devices/*/numa_node | tail -n 1)\"");
    let address = lab.ssh(&format!("basename \"$({folder})\""))?.trim().to_owned();
    ensure!(address.contains(':'), "no PCI device is on NUMA node {node}");
    Ok(address)
}

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// Starts the driver and publishes these devices, each with one attribute that may lead to its NUMA node.
fn offer(lab: &Lab, devices: &[(&str, &str, Value)]) -> Result<()> {
    lab.write_file("/root/dra-driver", &fs::read(env!("CARGO_BIN_EXE_lab-dra-driver"))?)?;
    lab.ssh(&format!(
        "chmod +x /root/dra-driver; : >/run/dra-driver.log
         systemd-run -q --collect --unit lab-dra -p StandardOutput=file:/run/dra-driver.log /root/dra-driver {DRIVER}"
    ))?;
    // The kubelet deletes the slices of a driver that it does not know.
    eventually("the driver is registered", || lab.ssh("grep registered /run/dra-driver.log"))?;
    let devices = devices
        .iter()
        .map(|(name, key, value)| json!({"name": name, "attributes": {"id": {"string": name}, *key: value}}));
    let pool = json!({"name": NODE, "generation": 1, "resourceSliceCount": 1});
    let slice = json!({"driver": DRIVER, "nodeName": NODE, "pool": pool, "devices": Vec::from_iter(devices)});
    lab.apply(&object("DeviceClass", "lab", json!({})))?;
    lab.apply(&object("ResourceSlice", "lab", slice))
}

/// A pod with one claim from a template, and a container of one CPU for each of its devices, named after it.
fn claiming(lab: &Lab, name: &str, devices: &[&str]) -> Result<Manifest> {
    let requests = devices.iter().map(|device| {
        let selector = json!({"cel": {"expression": format!("device.attributes['{DRIVER}'].id == '{device}'")}});
        json!({"name": device, "exactly": {"deviceClassName": "lab", "selectors": [selector]}})
    });
    lab.apply(&object(
        "ResourceClaimTemplate",
        name,
        json!({"spec": {"devices": {"requests": Vec::from_iter(requests)}}}),
    ))?;
    let containers = devices.iter().map(|device| {
        let amounts = json!({"cpu": "1", "memory": "64Mi"});
        let claims = json!([{"name": "devices", "request": device}]);
        Container::new(device).with("resources", json!({"requests": amounts, "limits": amounts, "claims": claims}))
    });
    Ok(Manifest::new(name, containers)
        .with("resourceClaims", json!([{"name": "devices", "resourceClaimTemplateName": name}])))
}

#[test]
fn each_container_goes_to_the_numa_node_of_its_claimed_device_and_an_unknown_one_is_named() -> Result<()> {
    beside_db(&[], |lab, db| {
        let (number, address) = ("resource.kubernetes.io/numaNode", "resource.kubernetes.io/pciBusID");
        let on = |node| anyhow::Ok(json!({"string": pci_address(lab, node)?}));
        // Left alone, a small pod would be packed beside db.
        let near = lab.kernel()?.node_of(&db.app)?;
        let far = 1 - near;
        let devices = [
            ("numbered", number, json!({"int": far})),
            ("addressed", address, on(far)?),
            ("far", number, json!({"int": far})),
            ("near", address, on(near)?),
            // The kernel gives -1 for the main bus.
            ("lost", address, json!({"string": "0000:00:00.0"})),
        ];
        offer(lab, &devices)?;
        let pods = [
            claiming(lab, "by-number", &["numbered"])?,
            claiming(lab, "by-address", &["addressed"])?,
            claiming(lab, "both", &["far", "near", "lost"])?,
        ];
        // One after the other, or the first would draw the second by packing.
        lab.start(&pods[..1])?;
        let ensure_on = |pod, container, node| {
            let cpus = lab.until("the container is pinned", |view| view.exclusive(pod, container, 1))?;
            ensure!(lab.kernel()?.node_of(&cpus)? == node, "{pod}/{container} has CPU {cpus}, not one of node {node}");
            Ok(())
        };
        ensure_on("by-number", "numbered", far)?;
        lab.delete(&["by-number"])?;
        lab.start(&pods[1..])?;
        ensure_on("by-address", "addressed", far)?;
        ensure_on("both", "far", far)?;
        ensure_on("both", "near", near)?;

        let named = format!("Not aligned: the NUMA node of device {DRIVER}/{NODE}/lost is not known.");
        let (whole, partial) = (await_condition(lab, "by-address", "Placed")?, await_condition(lab, "both", "Placed")?);
        ensure!(!whole.contains("Not aligned") && partial.contains(&named), "{whole}\n{partial}");
        lab.delete(&["by-address", "both"])?;
        lab.ssh("systemctl stop lab-dra; rm /var/lib/kubelet/plugins_registry/*-reg.sock")?;
        lab.kubectl(&["delete", "resourceslices,resourceclaimtemplates,deviceclasses", "--all"]).map(drop)
    })
}
