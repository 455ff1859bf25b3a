//! From a DRA device's attributes to its NUMA node. The standard attribute is recent, so each driver has its own.

use std::fs;
use std::path::Path;

use numapod_topology::NodeId;
use serde_json::Value;

const NODE: [&str; 5] =
    ["resource.kubernetes.io/numaNode", "dra.net/numaNode", "dra.cpu/numaNodeID", "numaNode", "numa"];
const PCI_ADDRESS: [&str; 5] =
    ["resource.kubernetes.io/pciBusID", "dra.net/pciAddress", "pciAddr", "parentPciAddr", "pciAddress"];
const PCIE_ROOT: &str = "resource.kubernetes.io/pcieRoot";

#[derive(Clone, Copy)]
pub(super) enum Location<'a> {
    Node(i64),
    /// As in `0000:3b:00.0`.
    PciAddress(&'a str),
    /// As in `pci0000:3a`.
    PcieRoot(&'a str),
}

/// The most direct one first.
pub(super) fn locations<'a>(attributes: &'a Value, driver: &'a str) -> impl Iterator<Item = Location<'a>> {
    // A name with no domain is in the driver's, and may be written either way.
    let get = move |name: &str| match name.split_once('/') {
        Some((domain, bare)) => attributes.get(name).or_else(|| attributes.get(bare).filter(|_| domain == driver)),
        None => attributes.get(name).or_else(|| attributes.get(format!("{driver}/{name}"))),
    };
    // The first of a list is the device's own node.
    let number = |value: &Value| value["int"].as_i64().or_else(|| value["ints"][0].as_i64());
    let text = move |name| get(name)?["string"].as_str();
    let nodes = NODE.into_iter().filter_map(get).filter_map(number).map(Location::Node);
    nodes
        .chain(PCI_ADDRESS.into_iter().filter_map(text).map(Location::PciAddress))
        .chain(text(PCIE_ROOT).map(Location::PcieRoot))
}

impl Location<'_> {
    pub(super) fn node(self, sys: &Path) -> Option<NodeId> {
        // The text is a driver's, and becomes part of a path.
        let is_address =
            |text: &&str| text.contains(':') && text.bytes().all(|it| it.is_ascii_hexdigit() || b":.".contains(&it));
        // The kernel gives -1 where the firmware does not say.
        let of_device =
            |folder: &Path| fs::read_to_string(folder.join("numa_node")).ok()?.trim().parse().ok().map(NodeId);
        match self {
            Self::Node(id) => u32::try_from(id).ok().map(NodeId),
            Self::PciAddress(address) => {
                of_device(&sys.join("bus/pci/devices").join(Some(address).filter(is_address)?.to_ascii_lowercase()))
            }
            Self::PcieRoot(root) => {
                root.strip_prefix("pci").filter(is_address)?;
                fs::read_dir(sys.join("devices").join(root)).ok()?.flatten().find_map(|entry| of_device(&entry.path()))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_drivers_attribute_leads_to_the_node_and_an_unknown_one_never_to_node_0() {
        let sys = tempfile::tempdir().unwrap();
        let devices = [("bus/pci/devices/0000:3b:00.0", "2"), ("bus/pci/devices/0000:00:01.0", "-1")];
        for (folder, node) in devices.into_iter().chain([("devices/pci0000:3a/0000:3a:00.0", "3"), ("elsewhere", "7")])
        {
            fs::create_dir_all(sys.path().join(folder)).unwrap();
            fs::write(sys.path().join(folder).join("numa_node"), format!("{node}\n")).unwrap();
        }
        for (attributes, node) in [
            (json!({"resource.kubernetes.io/numaNode": {"ints": [1, 0]}, "numa": {"int": 5}}), Some(1)),
            (json!({"dra.net/numaNode": {"int": 0}}), Some(0)),
            (json!({"dra.cpu/numa": {"int": 4}}), Some(4)),
            (json!({"numaNodeID": {"int": 6}}), Some(6)),
            (json!({"other.test/numa": {"int": 4}}), None),
            (json!({"numaNode": {"int": -1}, "pciAddr": {"string": "0000:3B:00.0"}}), Some(2)),
            (json!({"resource.kubernetes.io/pciBusID": {"string": "0000:00:01.0"}}), None),
            (json!({"resource.kubernetes.io/pciBusID": {"string": "../../../elsewhere"}}), None),
            (json!({"resource.kubernetes.io/pcieRoot": {"string": "pci0000:3a"}}), Some(3)),
            (json!(null), None),
        ] {
            assert_eq!(
                locations(&attributes, "dra.cpu").find_map(|it| it.node(sys.path())),
                node.map(NodeId),
                "{attributes}"
            );
        }
    }
}
