use numapod_cgroupv2::{CgroupId, CgroupState, PartitionType, QosClass, Setting};
use numapod_podspec::PodFacts;
use numapod_topology::CpuSet;

use crate::event::Event;
use crate::fixture::*;

fn held(node: &mut Fixture, pod: &str) -> CpuSet {
    node.cycle();
    node.claims.as_ref().unwrap().of(pod).map(|claim| claim.held()).unwrap_or_default()
}

#[test]
fn the_cpus_of_anothers_partition_are_not_handed_out() {
    let mut node = Fixture::with([single("other", "500m")]);
    for id in [CgroupId::Root, pod("other")] {
        node.set(&id, Setting::ExclusiveCpus(set("1-5")));
    }
    node.set(&pod("other"), Setting::Partition(PartitionType::Root));
    node.run(single("db", "2"));
    assert_eq!(held(&mut node, "db"), set("6-7"));
}

#[test]
fn a_pod_that_has_anothers_cpuset_gets_no_claim() {
    let mut node = Fixture::with([single("db", "2")]);
    node.set(&container("db", "app"), Setting::Cpus(set("4-7")));
    assert_eq!(held(&mut node, "db"), set(""));
    assert!(node.claims.unwrap().obstacles["db"].contains("another component set the cpuset of container app to 4-7"));
}

#[test]
fn a_mirror_pod_counts_only_if_the_kubelet_applied_its_resources() {
    let mirror = |name| PodFacts { is_static: true, ..single(name, "1") };
    let mut node = Fixture::with([mirror("true"), mirror("defaulted")]);
    node.files.get_mut(&pod("defaulted")).unwrap().class = Some(QosClass::BestEffort);
    node.set(&pod("defaulted"), Setting::CpuWeight(1));
    assert_eq!([held(&mut node, "true").len(), held(&mut node, "defaulted").len()], [1, 0]);
}

#[test]
fn a_shrink_frees_no_cpu_that_a_reload_would_give_back() {
    let mut node = Fixture::with([single("db", "4")]);
    node.observe(Event::SystemdConnected(true));
    node.settle();
    node.observe(Event::Pod(Box::new(single("db", "2"))));
    node.write();
    assert_eq!((node.files[&pod("db")].cpus.len(), held(&mut node, "db").len()), (2, 4));
    node.settle();
    assert_eq!(held(&mut node, "db").len(), 2);
}

#[test]
fn only_a_clear_lead_in_memory_draws_a_running_pod_to_a_numa_node() {
    for (mebibytes, near) in [([10, 20], "1"), ([550, 450], ""), ([1, 0], ""), ([8, 0], "0")] {
        let mut node = Fixture::with([single("db", "2")]);
        let pages = [0, 1].map(|id| (numapod_topology::NodeId(id), mebibytes[id as usize] << 20));
        node.observe(Event::Pages("db".into(), pages.into()));
        node.cycle();
        assert_eq!(node.claims.unwrap().of("db").unwrap().demand.near.to_string(), near, "{mebibytes:?}");
    }
}

fn pair(first: &str, second: &str) -> PodFacts {
    facts("db", serde_json::json!({"containers": [sized("first", first), sized("second", second)]}))
}

/// A new agent on these files, which knows the containers only from the pod's status.
fn restarted(old: &Fixture, facts: PodFacts) -> Fixture {
    let mut node = Fixture::stopped();
    node.files = old.files.clone();
    node.observe(Event::Pod(Box::new(facts)));
    node.start();
    node.settle();
    node
}

#[test]
fn the_cgroup_of_an_earlier_run_takes_no_cpus_from_the_present_one() {
    let (mut node, mut facts) = (Fixture::with([pair("3", "2")]), pair("3", "2"));
    node.settle();
    let present = node.files[&container("db", "second")].clone();
    node.files.remove(&container("db", "first"));
    node.files.insert(container("db", "earlier"), CgroupState { populated: false, ..present.clone() });
    (facts.containers[0].id, facts.containers[0].running) = (None, false);
    assert_eq!(restarted(&node, facts).files[&container("db", "second")].cpus, present.cpus);
}

#[test]
fn an_unnamed_container_is_not_taken_for_one_that_runs_elsewhere() {
    let (mut node, mut facts) = (Fixture::with([pair("2", "1")]), pair("2", "3"));
    node.settle();
    let unnamed = node.files[&container("db", "second")].cpus.clone();
    let first = node.files.get_mut(&container("db", "first")).unwrap();
    (first.cpus, first.record) = (set(""), None);
    (facts.containers[1].id, facts.containers[1].running) = (None, false);
    let first = &restarted(&node, facts).files[&container("db", "first")].cpus;
    assert_eq!((first.len(), first.is_disjoint(&unnamed)), (2, true));
}

#[test]
fn a_container_that_no_status_lists_is_known_by_its_record() {
    let (mut node, mut facts) = (Fixture::with([pair("3", "1")]), pair("1", "3"));
    node.settle();
    facts.containers.iter_mut().for_each(|it| (it.id, it.running) = (None, false));
    let mut node = restarted(&node, facts);
    let [first, second] = ["first", "second"].map(|name| node.files[&container("db", name)].cpus.clone());
    node.cycle();
    let own = &node.claims.as_ref().unwrap().of("db").unwrap().placement.as_ref().unwrap().exclusive;
    assert!(own["first"].is_subset(&first) && second.is_subset(&own["second"]), "{own:?}");
}
