use std::sync::Arc;

use numapod_planner::{Allocator, Placement, Rank};
use numapod_podspec::{PodView, layout};
use numapod_topology::{CpuSet, Description, Machine};
use serde_json::json;

use crate::fixture::{Fixture, bare, container, fixed, guaranteed, istio_proxy, pod, sidecar};

fn set(list: &str) -> CpuSet {
    list.parse().expect("a CPU list")
}

/// Two NUMA nodes: CPUs 0-7 and 8-15.
fn machine() -> Machine {
    Description::synthetic("package:2 [numa(memory=17179869184)] core:8 pu:1").expect("a machine").machine
}

fn placement(cpus: &str, exclusive: &[(&str, &str)]) -> Placement {
    let exclusive = exclusive.iter().map(|(name, cpus)| ((*name).to_owned(), set(cpus))).collect();
    Placement { cpus: set(cpus), exclusive, ..Placement::default() }
}

/// The pod's CPUs, then each container's role and CPUs, with the pod alone on the machine.
fn lay_out_on(machine: &Machine, fixture: &Fixture, placement: &Placement, running: &[&str]) -> Vec<String> {
    let facts = fixture.read();
    let node_pool = &(machine.online() - &placement.cpus) - machine.isolated();
    let is_running = |index: usize| running.contains(&facts.containers[index].name.as_str());
    let layout = layout(&facts, &facts.admitted, placement, machine, &node_pool, is_running);
    let containers = layout.containers.iter().map(|(role, cpus)| format!("{} {cpus}", role.as_str()));
    [layout.cpus.to_string()].into_iter().chain(containers).collect()
}

fn lay_out(fixture: &Fixture, placement: &Placement, running: &[&str]) -> Vec<String> {
    lay_out_on(&machine(), fixture, placement, running)
}

#[test]
fn sidecars_share_the_pod_pool() {
    let fixture = pod([guaranteed("app", "3"), guaranteed("proxy", "500m"), guaranteed("logs", "500m")]);
    let expected = ["2-5", "exclusive 2-4", "pod-pool 5", "pod-pool 5"];
    assert_eq!(lay_out(&fixture, &placement("2-5", &[("app", "2-4")]), &[]), expected);
}

#[test]
fn a_sidecar_can_reach_its_limit_when_its_numa_node_is_nearly_full() {
    let fixture = pod([guaranteed("app", "7"), istio_proxy()]);
    let expected = ["0-15", "exclusive 1-7", "node-pool 0,8-15"];
    assert_eq!(lay_out(&fixture, &placement("1-7", &[("app", "1-7")]), &[]), expected);
}

#[test]
fn the_sidecars_of_several_pods_share_the_whole_node_pool() {
    let fixture = pod([guaranteed("app", "2"), guaranteed("proxy", "900m")]);
    let (facts, mut allocator) = (fixture.read(), Allocator::new(Arc::new(machine()), set("0")));
    for key in ["a", "b", "c"] {
        allocator.request(key, fixture.intent().demand.unwrap(), Rank::default());
    }
    let node_pool = allocator.node_pool();
    assert_eq!(node_pool.len(), 10);
    for (_, claim) in allocator.claims() {
        let layout =
            layout(&facts, &facts.admitted, claim.placement.as_ref().unwrap(), &machine(), &node_pool, |_| true);
        assert_eq!(layout.containers[1].1, node_pool);
    }
}

#[test]
fn an_init_container_stays_on_the_pod_set_only_if_that_covers_its_limit() {
    let setup = |resources| {
        let fixture = pod([guaranteed("app", "2")]).init(container("setup", resources));
        lay_out(&fixture, &placement("1-2", &[("app", "1-2")]), &["setup"]).remove(1)
    };
    assert_eq!(setup(json!({"requests": {"cpu": "1"}, "limits": {"cpu": "2"}})), "pod-pool 1-2");
    assert_eq!(setup(json!({"requests": {"cpu": "1"}, "limits": {"cpu": "2100m"}})), "node-pool 0-15");
    assert_eq!(setup(json!({"requests": {"cpu": "1"}})), "node-pool 0-15");
}

#[test]
fn a_member_without_requests_leaves_a_full_numa_node() {
    let fixture = pod([guaranteed("app", "8"), bare("logs")]);
    assert_eq!(lay_out(&fixture, &placement("8-15", &[("app", "8-15")]), &[])[2], "node-pool 0-7");
}

#[test]
fn an_init_container_runs_on_what_running_exclusive_containers_leave() {
    let fixture = pod([guaranteed("app", "2")]).init(sidecar(guaranteed("proxy", "2"))).init(guaranteed("setup", "1"));
    let placement = placement("1-4", &[("proxy", "1-2"), ("app", "3-4")]);
    assert_eq!(lay_out(&fixture, &placement, &["proxy", "setup"])[2], "pod-pool 3-4");
}

#[test]
fn a_large_init_container_borrows_the_node_pool_only_while_it_runs() {
    let fixture = pod([guaranteed("app", "2")]).init(guaranteed("setup", "4"));
    let placement = placement("1-2", &[("app", "1-2")]);
    assert_eq!(lay_out(&fixture, &placement, &["setup"]), ["0-15", "node-pool 0-15", "exclusive 1-2"]);
    assert_eq!(lay_out(&fixture, &placement, &["app"])[0], "1-2");
}

#[test]
fn an_ephemeral_container_takes_the_pool_then_the_node_pool_then_the_whole_set() {
    let debug = |containers: Vec<_>, cpus| {
        let fixture = pod(containers).push("spec.ephemeralContainers", bare("debug"));
        lay_out(&fixture, &placement(cpus, &[("app", "1-2")]), &["app", "debug"]).pop().expect("containers")
    };
    assert_eq!(debug(vec![guaranteed("app", "2"), guaranteed("logs", "500m")], "1-3"), "pod-pool 3");
    let unlimited = container("app", json!({"requests": {"cpu": "2"}}));
    assert_eq!(debug(vec![unlimited], "1-2"), "node-pool 0,3-15");
    assert_eq!(debug(vec![guaranteed("app", "2"), bare("logs")], "1-2"), "node-pool 0,3-15");
    assert_eq!(debug(vec![guaranteed("app", "2")], "1-2"), "pod-pool 1-2");
}

#[test]
fn a_short_pod_falls_back_to_its_pool_and_then_to_the_node_pool() {
    let fixture =
        pod([guaranteed("app", "2"), guaranteed("new", "1"), bare("logs")]).with("spec.resources", fixed("4", "4Gi"));
    let with = |cpus| lay_out(&fixture, &placement(cpus, &[("app", "1-2"), ("new", "")]), &[]);
    assert_eq!(with("1-3"), ["1-3", "exclusive 1-2", "pod-pool 3", "pod-pool 3"]);
    assert_eq!(with("1-2"), ["0-15", "exclusive 1-2", "node-pool 0,3-15", "node-pool 0,3-15"]);
}

#[test]
fn without_a_pod_set_every_container_has_the_node_pool() {
    let fixture = pod([guaranteed("app", "2")]).init(bare("setup"));
    assert_eq!(lay_out(&fixture, &Placement::default(), &[]), ["0-15", "node-pool 0-15", "node-pool 0-15"]);
}

#[test]
fn isolated_cpus_never_join_a_set_of_several() {
    let machine = machine().with_isolated(set("6-7"));
    let fixture = pod([guaranteed("a", "1"), guaranteed("b", "1")]).init(guaranteed("setup", "1"));
    let setup = |cpus, a| lay_out_on(&machine, &fixture, &placement(cpus, &[("a", a), ("b", "7")]), &[]).remove(1);
    assert_eq!(setup("5,7", "5"), "pod-pool 5");
    assert_eq!(setup("6-7", "6"), "node-pool 0-5,8-15");
}

#[test]
fn a_view_has_the_public_json_shape() {
    let fixture = pod([guaranteed("app", "3"), guaranteed("proxy", "500m"), guaranteed("logs", "500m")]);
    let fixture = fixture.init(guaranteed("setup", "1"));
    let (facts, intent, machine) = (fixture.read(), fixture.intent(), Arc::new(machine()));
    let mut allocator = Allocator::new(machine.clone(), set("0-3,8-15"));
    allocator.request("db", intent.demand.clone().unwrap(), Rank::default());
    let claim = allocator.claim("db");
    let view = PodView::new(&facts, &facts.admitted, &intent, claim, &machine, &allocator.node_pool(), |_| false);

    let json = serde_json::to_value(&view).unwrap();
    assert_eq!([&json["state"], &json["cpus"], &json["mems"]], ["placed", "4-7", "0"]);
    assert_eq!(json["containers"][1], json!({"name": "proxy", "role": "pod-pool", "cpus": json["poolCpus"]}));
    assert_eq!(view.containers.len(), 3);
    assert_eq!(serde_json::from_value::<PodView>(json).unwrap(), view);
}
