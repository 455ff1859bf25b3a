//! Real machines, from the snapshots in hwloc's test suite. They are not part of this repository.
//!
//! `make test` runs these tests if it finds the files.

use std::path::PathBuf;
use std::{env, fs};

use numapod_topology::{CpuId, Machine, MemoryKind, NodeId, NodeSet};

use crate::cpus;

fn with_machine(name: &str, test: impl FnOnce(Machine)) {
    let folder = PathBuf::from(env::var_os("NUMAPOD_TOPOLOGIES").expect("NUMAPOD_TOPOLOGIES names a folder"));
    test(Machine::from_xml(&fs::read_to_string(folder.join(format!("{name}.xml"))).unwrap()).unwrap());
}

fn node_ids(machine: &Machine) -> String {
    machine.nodes().iter().map(|node| node.id).collect::<NodeSet>().to_string()
}

#[test]
#[ignore = "needs hwloc's XML files in $NUMAPOD_TOPOLOGIES"]
fn every_machine_has_its_cpus_cores_nodes_and_l3_groups() {
    for (name, expected) in [
        ("32intel64-2p8co2t+8ve", (32, 16, "0-1", 2)),
        ("40intel64-2g2n4c+pcilocality", (40, 40, "0-3", 4)),
        ("memorysidecaches", (80, 40, "0-3", 2)),
        ("48amd64-4pa2n6c-sparse", (48, 48, "0-2,33-34,45,72-73", 8)),
        ("128arm-2pa2n8cluster4co", (128, 128, "0-3", 4)),
        ("nvidiagpunumanodes", (32, 8, "0,8,250-255", 4)),
        ("offline-cpu0-node0", (17, 17, "1", 2)),
        ("20em64t-hybrid-1p6c2t+2ca4co1t", (20, 14, "0", 1)),
        ("8em64t-2s2ca2c-buggynuma", (8, 8, "0", 0)),
        ("256ia64-64n2s2c", (256, 256, "0-63", 0)),
        ("fakeheteromemtiers", (6, 6, "0-2,4,6,8-9", 1)),
    ] {
        with_machine(name, |machine| {
            let nodes = node_ids(&machine);
            let found = (machine.online().len(), machine.cores().len(), nodes.as_str(), machine.l3_groups().len());
            assert_eq!(found, expected, "{name}");
        });
    }
}

#[test]
#[ignore = "needs hwloc's XML files in $NUMAPOD_TOPOLOGIES"]
fn ids_are_not_positions_in_the_tree() {
    with_machine("40intel64-2g2n4c+pcilocality", |machine| {
        assert!(machine.online().iter().all(|cpu| machine.core_of(cpu).unwrap().node == Some(NodeId(cpu.0 % 4))));
    });
}

#[test]
#[ignore = "needs hwloc's XML files in $NUMAPOD_TOPOLOGIES"]
fn an_l3_group_may_span_nodes() {
    with_machine("memorysidecaches", |machine| {
        assert_eq!(machine.nodes_of(&machine.l3_groups()[0]).len(), 2);
        assert_eq!(machine.core_of(CpuId(1)).unwrap().cpus, cpus("1,41"));
    });
}

#[test]
#[ignore = "needs hwloc's XML files in $NUMAPOD_TOPOLOGIES"]
fn distances_come_from_the_firmware() {
    with_machine("128arm-2pa2n8cluster4co", |machine| {
        assert_eq!([0, 1, 2, 3].map(|to| machine.distance(NodeId(1), NodeId(to))), [16, 10, 25, 32]);
    });
}

#[test]
#[ignore = "needs hwloc's XML files in $NUMAPOD_TOPOLOGIES"]
fn gpu_memory_has_no_cpus() {
    with_machine("nvidiagpunumanodes", |machine| {
        assert_eq!(machine.nodes_of(machine.online()).to_string(), "0,8");
        assert_eq!(machine.node(NodeId(8)).unwrap().cpus, cpus("88-103"));
        assert!(machine.nodes()[2..].iter().all(|node| node.memory_kind == MemoryKind::Gpu));
        assert!(machine.nodes().iter().all(|node| node.hugepages.is_empty()), "pages of 64 KiB are ordinary here");
    });
}

#[test]
#[ignore = "needs hwloc's XML files in $NUMAPOD_TOPOLOGIES"]
fn memory_tiers_leave_each_cpu_in_one_node() {
    use MemoryKind::{Dram, Hbm, Nvm};
    with_machine("fakeheteromemtiers", |machine| {
        let nodes: Vec<_> = machine.nodes().iter().map(|node| (node.cpus.clone(), node.memory_kind)).collect();
        let expected = [("0-1", Dram), ("2-3", Dram), ("4-5", Hbm), ("", Hbm), ("", Nvm), ("", Nvm), ("", Nvm)];
        assert_eq!(nodes, expected.map(|(list, kind)| (cpus(list), kind)));
    });
}

#[test]
#[ignore = "needs hwloc's XML files in $NUMAPOD_TOPOLOGIES"]
fn cpus_may_be_offline_or_in_no_node() {
    with_machine("offline-cpu0-node0", |machine| {
        assert_eq!(machine.online(), &cpus("4-20"));
        assert_eq!(
            (machine.core_of(CpuId(4)).unwrap().node, machine.core_of(CpuId(5)).unwrap().node),
            (None, Some(NodeId(1)))
        );
    });
}

#[test]
#[ignore = "needs hwloc's XML files in $NUMAPOD_TOPOLOGIES"]
fn performance_cores_rank_before_efficient_ones() {
    with_machine("20em64t-hybrid-1p6c2t+2ca4co1t", |machine| {
        let cores: Vec<_> = machine.cores().iter().map(|core| (core.cpus.len(), core.kind)).collect();
        assert_eq!(cores, [vec![(2, 0); 6], vec![(1, 1); 8]].concat());
    });
}
