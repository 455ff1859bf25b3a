//! The kubelet places, and PodResources gives the desired cpusets.

use numapod_podresources_proto::{ContainerResources, PodResources};

use super::*;

pub(super) fn static_node() -> Node {
    let node = bare_node();
    node.pod_resources.set_allocatable_cpus(&set("1-15"));
    node
}

/// `cpus` is the pod-level field of 1.37.
pub(super) fn assign(node: &Node, pod: &str, cpus: &str, containers: &[(&str, &str)]) {
    let ids = |list| set(list).iter().map(|cpu| cpu.0.into()).collect();
    let container =
        |&(name, cpus): &(&str, _)| ContainerResources { name: name.into(), cpu_ids: ids(cpus), ..Default::default() };
    node.pod_resources.put(PodResources {
        name: pod.into(),
        namespace: "default".into(),
        cpu_ids: ids(cpus),
        containers: containers.iter().map(container).collect(),
        memory: Vec::new(),
    });
}

#[test]
fn pod_level_cpus_are_counted_once_and_the_derived_pool_is_repaired() {
    let mut node = static_node();
    node.start_agent();
    assign(&node, "db", "9-13", &[("app", "9-11"), ("proxy", "")]);
    node.run(&budgeted("db", "5", [Container::guaranteed("app", "3"), Container::new("proxy")]));
    run_neighbours(&mut node);
    until_metric(&mut node, "numapod_numa_cpus", &[("numa_node", "1"), ("use", "exclusive")], 3.0);
    until_metric(&mut node, "numapod_numa_cpus", &[("use", "pod_pool")], 2.0);
    until_metric(&mut node, "numapod_node_pool_cpus", &[], 11.0);
    let pod = shown(&node, "db").unwrap();
    assert_eq!([&pod["cpus"], &pod["poolCpus"]], ["9-13", "12-13"]);
    assert_no_false_finding(&mut node);

    for (name, cpus) in [("app", "9-11"), ("proxy", "12-13")] {
        let container = node.container("db", name);
        container.set("cpuset.cpus", "0-15");
        node.until("the kubelet's CPUs are back", |_| holds(container.get("cpuset.cpus") == cpus));
    }
    assert_eq!(node.cgroup("db").get("cpuset.cpus"), "", "numapod itself places nothing");
    assert!(node.pod("db").condition(PLACED).is_none());
}

#[test]
fn a_finished_pod_listed_on_a_running_ones_cpus_is_no_overlap() {
    let mut node = static_node();
    node.start_agent();
    for pod in ["job", "db"] {
        assign(&node, pod, "", &[("app", "4-5")]);
        node.run(&guaranteed(pod, "2"));
        node.until("the kubelet's placement shows", |node| holds(shown(node, pod)?["cpus"] == "4-5"));
        if pod == "job" {
            node.finish(pod);
        }
    }
    for restarts in [false, true] {
        if restarts {
            node.start_agent();
        }
        until_metric(&mut node, "numapod_numa_cpus", &[("use", "exclusive")], 2.0);
        until_metric(&mut node, "numapod_pods", &[], 1.0);
        assert_eq!(shown(&node, "db").unwrap()["cpus"], "4-5");
    }
    assert_no_false_finding(&mut node);
}
