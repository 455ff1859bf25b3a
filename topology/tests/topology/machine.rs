use numapod_topology::{Core, CpuId, Description, Machine, NodeId, NumaNode, Parts};

use crate::cpus;

const EPYC_NPS4: &str = "pack:2 group:4 [numa(memory=192GiB)] l3:3(size=32MiB) core:8 pu:2(indexes=2*192:1*2)";

fn core(list: &str) -> Core {
    Core { cpus: cpus(list), ..Core::default() }
}

fn node(id: u32, list: &str) -> NumaNode {
    NumaNode { id: NodeId(id), cpus: cpus(list), ..NumaNode::default() }
}

#[test]
fn a_synthetic_machine_has_its_nodes_caches_and_siblings() {
    let machine = Description::synthetic(EPYC_NPS4).unwrap().machine;
    assert_eq!((machine.nodes().len(), machine.l3_groups().len(), machine.cores().len()), (8, 24, 192));
    assert_eq!(machine.nodes()[1].cpus, cpus("24-47,216-239"));
    assert_eq!(machine.nodes()[1].memory_bytes, 192 << 30);
    assert_eq!(
        machine.core_of(CpuId(222)),
        Some(&Core { cpus: cpus("30,222"), node: Some(NodeId(1)), l3: Some(3), kind: 0 })
    );
    assert_eq!((machine.distance(NodeId(1), NodeId(1)), machine.distance(NodeId(1), NodeId(7))), (10, 20));
}

#[test]
fn sizes_are_spelled_as_in_kubernetes_or_in_hwloc() {
    for (size, bytes) in [
        ("16Gi", 16 << 30),
        ("16GiB", 16 << 30),
        ("16gib", 16 << 30),
        ("1.5Ti", 3 << 39),
        ("512Mi", 512 << 20),
        ("16G", 16_000_000_000),
        ("16GB", 16_000_000_000),
        ("8192", 8192),
        ("0x2000", 8192),
    ] {
        let machine =
            Description::synthetic(&format!("pack:1 [numa(memory={size})] l3:1(size=32Mi) pu:1")).unwrap().machine;
        assert_eq!(machine.nodes()[0].memory_bytes, bytes, "{size}");
    }
}

#[test]
fn a_thread_in_no_core_is_a_core_of_its_own() {
    assert_eq!(Description::synthetic("pack:2 pu:3").unwrap().machine.cores().len(), 6);
}

#[test]
fn memory_attached_above_the_packages_has_no_cpus() {
    let machine =
        Description::synthetic("[numa(memory=64GiB)] pack:2 [numa(memory=8GiB)] core:2 pu:1").unwrap().machine;
    let sizes: Vec<_> = machine.nodes().iter().map(|node| (node.cpus.len(), node.memory_bytes >> 30)).collect();
    assert_eq!(sizes, [(2, 8), (2, 8), (0, 64)]);
}

#[test]
fn a_node_may_have_cpus_and_no_memory() {
    let machine = Description::synthetic("pack:2 [numa(memory=0)] core:2 pu:1").unwrap().machine;
    assert_eq!(machine.nodes()[1], node(1, "2-3"));
}

#[test]
fn hugepages_are_counted_apart_from_ordinary_memory() {
    let xml = Description::synthetic("pack:1 [numa(memory=16GiB)] core:2 pu:1").unwrap().xml;
    let huge = r#"<page_type size="2097152" count="512"/><page_type size="1073741824" count="0"/><page_type "#;
    let machine = Machine::from_xml(&xml.replacen("<page_type ", huge, 1)).unwrap();
    assert_eq!(machine.nodes()[0].memory_bytes, 15 << 30);
    assert_eq!(machine.nodes()[0].hugepages, [(2 << 20, 1 << 30)].into());
}

#[test]
fn offline_cpus_leave_their_cores_caches_and_nodes() {
    let machine = Description::synthetic("pack:2 [numa] l3:1 core:2 pu:2").unwrap().machine.with_isolated(cpus("3-5"));
    let machine = machine.without(&cpus("0-3,5"));
    assert_eq!(machine.online(), &cpus("4,6-7"));
    assert_eq!(machine.isolated(), &cpus("4"));
    assert!(machine.nodes()[0].cpus.is_empty());
    assert_eq!(machine.l3_groups(), [cpus("4,6-7")]);
    assert_eq!(machine.cores()[0], Core { cpus: cpus("4"), node: Some(NodeId(1)), l3: Some(0), kind: 0 });
    assert_eq!(machine.core_of(CpuId(5)), None);
}

#[test]
fn distances_follow_their_nodes_into_id_order() {
    let (nodes, distances) = (vec![node(7, "1"), node(2, "0")], vec![vec![10, 31], vec![32, 11]]);
    let machine = Machine::new(Parts { nodes, distances, cores: vec![core("0"), core("1")], ..Parts::default() });
    let machine = machine.unwrap();
    assert_eq!(machine.nodes()[0].id, NodeId(2));
    assert_eq!((machine.distance(NodeId(7), NodeId(2)), machine.distance(NodeId(2), NodeId(2))), (31, 11));
}

#[test]
fn a_core_that_straddles_two_nodes_counts_in_each() {
    let parts = Parts { nodes: vec![node(0, "0"), node(1, "1")], cores: vec![core("0-1")], ..Parts::default() };
    assert_eq!(Machine::new(parts).unwrap().core_of(CpuId(1)).unwrap().node, Some(NodeId(1)));
}

#[test]
fn a_cpu_in_two_cores_is_refused() {
    let parts = Parts { nodes: vec![node(0, "0-2")], cores: vec![core("0-1"), core("1-2")], ..Parts::default() };
    assert_eq!(Machine::new(parts).unwrap_err().to_string(), "not a usable machine: CPUs 1 are in two cores");
}

#[test]
fn a_machine_survives_json() {
    let machine = Description::synthetic(EPYC_NPS4).unwrap().machine.with_isolated(cpus("5"));
    assert_eq!(serde_json::from_str::<Machine>(&serde_json::to_string(&machine).unwrap()).unwrap(), machine);
}

#[test]
fn detection_sees_the_cpus_that_the_kernel_has_online() {
    let online = numapod_topology::read_online("/sys".as_ref()).unwrap();
    assert_eq!(Machine::detect().unwrap().online(), &online);
}
