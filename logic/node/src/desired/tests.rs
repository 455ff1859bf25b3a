use numapod_cgroupv2::{File, Setting};
use numapod_topology::Machine;
use serde_json::json;

use super::Quota;
use crate::event::Event;
use crate::fixture::*;
use crate::settings::{Isolation, Mode};

#[test]
fn a_quota_is_lifted_only_where_a_cpuset_bounds_the_same_containers() {
    let amounts = json!({"cpu": "2500m", "memory": "1Gi"});
    let budget = json!({"requests": amounts, "limits": amounts});
    let open = facts("open", json!({"containers": [sized("app", "2"), {"name": "side"}], "resources": budget}));
    let whole = facts("whole", json!({"containers": [sized("app", "1"), sized("a", "500m"), sized("b", "500m")]}));
    let cycle = Fixture::with([open, whole]).cycle();
    let ids = [container("open", "app"), pod("open"), container("whole", "app"), container("whole", "a"), pod("whole")];
    let quotas = ids.map(|id| cycle.desired.of(cycle.index(&id)).quota);
    assert_eq!(quotas, [Quota::Lifted, Quota::Limit, Quota::Lifted, Quota::Limit, Quota::Lifted]);
}

#[test]
fn a_sidecar_on_the_node_pool_gets_all_of_it() {
    let cycle =
        Fixture::with([facts("db", json!({"containers": [sized("app", "2"), sized("proxy", "900m")]}))]).cycle();
    assert_eq!(cycle.desired.node_pool.len(), 6);
    assert_eq!(cycle.desired.of(cycle.index(&container("db", "proxy"))).cpus.as_ref(), Some(&cycle.desired.node_pool));
}

#[test]
fn anothers_cpuset_is_narrowed_to_the_node_pool_and_comes_back_at_release() {
    let mut node = Fixture::with([single("db", "6"), single("web", "500m")]);
    node.set(&pod("web"), Setting::Cpus(set("0,3")));
    node.settle();
    assert_eq!(node.files[&pod("web")].cpus, set("0"));
    node.settings.mode = Mode::Release;
    node.settle();
    assert_eq!([&pod("web"), &pod("db"), &BEST_EFFORT].map(|id| node.files[id].cpus.to_string()), ["0,3", "", ""]);
    assert!(node.files.values().all(|state| state.record.is_none()));
}

#[test]
fn the_pods_quota_stays_until_its_status_has_the_limit() {
    let pod_with = |limit: &str| {
        let (amounts, app) = (json!({"cpu": "2", "memory": "64Mi"}), json!({"name": "app", "containerID": "x://app"}));
        let resources = json!({"requests": amounts, "limits": amounts});
        let status = json!({"resources": {"limits": {"cpu": limit}}, "containerStatuses": [app]});
        let spec = json!({"containers": [{"name": "app", "resources": resources}]});
        let manifest = json!({"metadata": {"name": "db", "uid": "db"}, "spec": spec, "status": status});
        numapod_podspec::PodFacts::read(&serde_json::from_value(manifest).unwrap()).unwrap()
    };
    let quotas = ["1", "2"]
        .map(|limit| Fixture::with([pod_with(limit)]).cycle())
        .map(|it| it.desired.of(it.index(&pod("db"))).quota);
    assert_eq!(quotas, [Quota::Limit, Quota::Lifted]);
}

#[test]
fn anothers_pin_on_isolated_cpus_stays_in_force() {
    let mut node = Fixture::with([single("dpdk", "500m"), single("web", "500m")]);
    let machine = Machine::clone(&node.observed.machine).with_isolated(set("6-7"));
    node.observe(Event::Machine(machine.into()));
    node.set(&container("dpdk", "app"), Setting::Cpus(set("7")));
    node.settle();
    let ids = [container("dpdk", "app"), pod("dpdk"), pod("web")];
    assert_eq!(ids.map(|id| node.files[&id].cpus.to_string()), ["7", "0-5,7", "0-5"]);
}

#[test]
fn load_balancing_goes_off_for_a_whole_pod_unless_its_pool_needs_it() {
    let db = |load_balancing, side| {
        let containers = [sized("app", "2"), sized("a", side), sized("b", "500m")];
        annotated("db", "load-balancing", load_balancing, json!({"containers": containers}))
    };
    let mut node = Fixture::stopped();
    (node.settings.isolation, node.settings.reserved_cpus) = (Isolation::Partition, Some(set("0-1")));
    node.run(db("on", "500m"));
    node.start();
    for (facts, expected) in [
        (db("on", "500m"), ["root", "member"]),
        (db("off", "500m"), ["isolated", "member"]),
        (db("off", "1500m"), ["member", "isolated"]),
        (db("on", "1500m"), ["root", "member"]),
    ] {
        node.observe(Event::Pod(Box::new(facts)));
        node.settle();
        let types = [pod("db"), container("db", "app")].map(|id| node.files[&id].get(File::Partition).to_string());
        assert_eq!(types, expected);
    }
}

#[test]
fn under_strict_reservation_no_pod_is_on_a_reserved_cpu_until_release() {
    let mut node = Fixture::with([single("db", "6"), single("late", "1"), single("web", "500m")]);
    node.settings.strict_reservation = true;
    node.settle();
    let ids = [pod("db"), pod("late"), pod("web"), BEST_EFFORT, BURSTABLE];
    assert_eq!(ids.each_ref().map(|id| node.files[id].cpus.to_string()), ["2-7", "1", "1", "1", "1"]);
    assert!(node.claims.as_ref().unwrap().of("late").unwrap().placement.is_none());
    node.settings.mode = Mode::Release;
    node.settle();
    assert!(ids.iter().all(|id| node.files[id].cpus.is_empty()));
}

#[test]
fn a_container_whose_cpus_are_all_offline_has_its_quota_until_it_is_on_others() {
    let mut node = Fixture::with([facts("db", json!({"containers": [sized("app", "1"), sized("side", "500m")]}))]);
    node.settle();
    let app = container("db", "app");
    let lost = node.files[&app].cpus.clone();
    node.observe(Event::Machine(node.observed.machine.without(&lost).into()));
    let cycle = node.cycle();
    assert_eq!(cycle.desired.of(cycle.index(&app)).quota, super::Quota::Limit);
    node.settle();
    assert!(node.files[&app].cpus.is_disjoint(&lost) && node.files[&app].cpu_max.quota_us.is_none());
}
