//! The machine that the node plans on follows the hardware and the kubelet's policy.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use numapod_cgroupv2::CgroupId;
use numapod_node::{Event, Isolation, KubeletReport, Mode, Node, NodeResources, Quota, Settings};
use numapod_podspec::{Counting, Resources, Rules};
use numapod_topology::{CpuSet, Description, Machine};

fn machine(memory: &str) -> Machine {
    Description::synthetic(&format!("[numa(memory={memory})] core:8 pu:1")).expect("a valid machine").machine
}

fn set(list: &str) -> CpuSet {
    list.parse().expect("a valid list")
}

fn empty_node(machine: Machine) -> Node {
    let settings = Settings {
        mode: Mode::Enforce,
        reserved_cpus: None,
        strict_reservation: false,
        rules: Rules::default(),
        quota: Quota::Lift,
        reclaim: true,
        isolation: Isolation::Cpuset,
        repair: Default::default(),
        own_pod: None,
    };
    let all = Resources { cpu_millis: 8000, memory_bytes: 1 << 30 };
    let mut node = Node::new(settings, Arc::new(machine));
    for event in [
        Event::NodeResources(NodeResources { capacity: all, allocatable: all, counting: Counting::default() }),
        Event::PodsListed(Vec::new()),
        Event::RuntimeConnected(true),
        Event::ParentCgroup(CgroupId::Root, Box::default()),
        Event::Scanned([].into()),
    ] {
        node.apply(event, Timestamp::UNIX_EPOCH);
    }
    node
}

/// The kubelet gives this answer once a second through the given minute.
fn machine_after_answers(node: &mut Node, minute: i64, allocatable_cpus: &str) -> Arc<Machine> {
    for second in minute * 60..(minute + 1) * 60 {
        let asked = Timestamp::UNIX_EPOCH + SignedDuration::from_secs(second);
        let report = KubeletReport { asked, allocatable_cpus: set(allocatable_cpus), ..KubeletReport::default() };
        node.apply(Event::Kubelet(report), asked);
        node.writes(asked);
    }
    node.snapshot().machine
}

#[test]
fn isolated_cpus_count_again_once_the_static_policy_is_gone() {
    let mut node = empty_node(machine("1GiB").with_isolated(set("4-7")));
    assert_eq!(machine_after_answers(&mut node, 0, "1-7").isolated(), &set(""));
    assert_eq!(machine_after_answers(&mut node, 1, "").isolated(), &set("4-7"));
}

#[test]
fn a_change_of_memory_alone_is_followed() {
    let mut node = empty_node(machine("1GiB"));
    assert_eq!(machine_after_answers(&mut node, 0, "").nodes()[0].memory_bytes, 1 << 30);
    node.apply(Event::Machine(Arc::new(machine("2GiB"))), Timestamp::UNIX_EPOCH);
    assert_eq!(machine_after_answers(&mut node, 1, "").nodes()[0].memory_bytes, 2 << 30);
}
