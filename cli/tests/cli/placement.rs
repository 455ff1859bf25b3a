//! What pods get: the examples of Kubernetes' pod-level resource managers, and faults seen in other placers.

use serde_json::{Value, json};

use crate::support::*;

fn with_budget(budget: Option<&str>, sizes: [&str; 3]) -> Plan {
    let mut pod = pod("p", &[container("c1", sizes[0]), container("c2", sizes[1]), container("c3", sizes[2])]);
    if let Some(cpu) = budget {
        let size = json!({"cpu": cpu, "memory": "1Gi"});
        pod["spec"]["resources"] = json!({"requests": size, "limits": size});
    }
    Plan::of(SINGLE, &[pod])
}

#[test]
fn the_upstream_pod_scope_examples_give_the_upstream_sets() {
    const OWN: &str = "exclusive";
    const POOL: &str = "pod-pool";
    for (budget, sizes, roles, sets) in [
        (None, ["3", "1", "1"], [OWN, OWN, OWN], ["1-3", "4", "5"]),
        (Some("5"), ["3", "1", "1"], [OWN, OWN, OWN], ["1-3", "4", "5"]),
        (Some("5"), ["3", "-", "-"], [OWN, POOL, POOL], ["1-3", "4-5", "4-5"]),
        (Some("5"), ["-", "-", "-"], [POOL, POOL, POOL], ["1-5", "1-5", "1-5"]),
        (Some("4"), ["2", "-", "-"], [OWN, POOL, POOL], ["1-2", "3-4", "3-4"]),
        (Some("4"), ["-", "-", "-"], [POOL, POOL, POOL], ["1-4", "1-4", "1-4"]),
    ] {
        let plan = with_budget(budget, sizes);
        let containers = &plan.pod("p")["containers"];
        assert_eq!((plan.code, plan.outcomes()), (0, vec!["placed"]), "{budget:?} {sizes:?}");
        assert_eq!(column(containers, "role"), roles, "{budget:?} {sizes:?}");
        assert_eq!(column(containers, "cpus"), sets, "{budget:?} {sizes:?}");
    }
}

#[test]
fn the_upstream_example_with_an_empty_pool_waits() {
    let plan = with_budget(Some("5"), ["3", "2", "-"]);
    assert_eq!((plan.code, plan.outcomes()), (1, vec!["waiting"]));
    assert!(reason(plan.pod("p")).contains("pool"), "{plan:?}");
    assert_eq!(plan.json["sharedCpus"], "0-7");
}

#[test]
fn sidecars_share_the_cpu_that_their_fractions_add_up_to() {
    let db = pod("db", &[container("app", "3"), container("proxy", "500m"), container("logs", "500m")]);
    let plan = Plan::with_args(&["--synthetic", DUAL, "--reserved-cpus", "0-1"], documents(&[db]));
    let db = plan.pod("db");
    assert_eq!(plan.json["sharedCpus"], "0-1,6-15");
    assert_eq!(
        [&db["namespace"], &db["state"], &db["cpus"], &db["poolCpus"], &db["mems"]],
        ["default", "placed", "2-5", "5", "0"]
    );
    assert_eq!(column(&db["containers"], "cpus"), ["2-4", "5", "5"]);
    assert_eq!([&plan.step(0)["pod"], &plan.step(0)["cpus"]], ["default/db", "2-5"]);
}

#[test]
fn a_single_node_pod_waits_until_one_node_has_room() {
    let mut steps = vec![single_node("a", "5"), single_node("b", "5"), single_node("c", "4")];
    let plan = Plan::of(DUAL, &steps);
    assert_eq!((plan.code, plan.outcomes()), (1, vec!["placed", "placed", "waiting"]));
    insta::assert_snapshot!("waiting_for_one_node", reason(plan.pod("c")));

    steps.push(deleted("a"));
    let plan = Plan::of(DUAL, &steps);
    assert_eq!((plan.code, plan.names()), (0, vec!["b", "c"]));
    assert_eq!(cpus(plan.pod("c")).len(), 4);
    assert!(cpus(plan.pod("c")).is_subset(&"1-7".parse().unwrap()));
    assert_eq!(plan.step(3)["unblocked"], json!(["default/c"]));
}

#[test]
fn nodes_without_cpus_do_not_hinder_placement() {
    let machine = format!("pack:2 {} core:8 pu:1", "[numa(memory=16GiB)]".repeat(17));
    let plan = Plan::of(&machine, &[guaranteed("a", "8")]);
    assert_eq!([&plan.pod("a")["cpus"], &plan.pod("a")["mems"]], ["8-15", "17"]);
}

#[test]
fn pods_that_ask_for_every_cpu_leave_the_node_pool_one() {
    let plan = Plan::of(SINGLE, &[guaranteed("a", "4"), guaranteed("b", "3"), guaranteed("c", "1")]);
    assert_eq!((plan.code, plan.outcomes()), (1, vec!["placed", "placed", "rejected"]));
    assert_eq!(plan.json["sharedCpus"], "0");
}

fn with_init(mut pod: Value, init_containers: &[Value]) -> Value {
    pod["spec"]["initContainers"] = init_containers.into();
    pod
}

#[test]
fn a_plain_init_container_holds_no_cpus() {
    let plan = Plan::of(SINGLE, &[with_init(guaranteed("a", "2"), &[container("init", "4")]), guaranteed("b", "3")]);
    let (a, b) = (cpus(plan.pod("a")), cpus(plan.pod("b")));
    assert_eq!((a.len(), b.len()), (2, 3));
    assert!(a.is_disjoint(&b));
}

#[test]
fn a_sidecar_and_an_app_do_not_both_reuse_an_init_containers_cpus() {
    let mut sidecar = container("sidecar", "4");
    sidecar["restartPolicy"] = "Always".into();
    let plan = Plan::of(DUAL, &[with_init(guaranteed("a", "4"), &[container("init", "8"), sidecar])]);
    let containers = &plan.pod("a")["containers"];
    assert_eq!(column(containers, "role"), ["exclusive", "exclusive"]);
    assert!(cpus(&containers[0]).is_disjoint(&cpus(&containers[1])));
    assert_eq!(cpus(plan.pod("a")).len(), 8);
}

/// [`DUAL`], with 4Gi of hugepages on each of its first `nodes` nodes.
fn plan_with_hugepages(nodes: usize, pods: &[Value]) -> Plan {
    let xml = numapod(&["topology", "--synthetic", DUAL, "--export", "-"], "").stdout;
    let topology = file(xml.replacen("<page_type ", r#"<page_type size="2097152" count="2048"/><page_type "#, nodes));
    Plan::with_args(&["--topology", path(&topology)], documents(pods))
}

fn with_hugepages(mut pod: Value, size: &str) -> Value {
    pod["spec"]["containers"][0]["resources"]["limits"]["hugepages-2Mi"] = size.into();
    pod
}

#[test]
fn a_burstable_pods_hugepages_count_against_its_node() {
    let burstable = pod("b", &[json!({"name": "app", "resources": {"requests": {"cpu": "100m"}}})]);
    let plan = plan_with_hugepages(2, &[with_hugepages(burstable, "3Gi"), with_hugepages(guaranteed("g", "2"), "2Gi")]);
    assert_eq!(plan.outcomes(), ["shared", "placed"]);
    assert_eq!(plan.pod("g")["mems"], "1");
}

#[test]
fn a_node_that_lists_no_hugepages_has_none() {
    let pods = [with_hugepages(guaranteed("a", "2"), "4Gi"), with_hugepages(guaranteed("b", "2"), "2Mi")];
    let plan = plan_with_hugepages(1, &pods);
    assert_eq!(plan.pod("a")["mems"], "0");
    assert_eq!(reason(plan.step(1)), "does not fit the node: it requests hugepages-2Mi 2Mi, and there is room for 0");
}

#[test]
fn a_sidecar_that_makes_the_pod_burstable_is_named_with_the_fix() {
    let istio = json!({"name": "mesh", "resources": {
        "requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"cpu": "2", "memory": "1Gi"}}});
    for sidecar in [istio, container("mesh", "-")] {
        let meshed = pod("db", &[container("app", "4"), sidecar]);
        let plan = Plan::of(DUAL, std::slice::from_ref(&meshed));
        assert_eq!((plan.code, plan.outcomes()), (0, vec!["shared"]));
        assert!(["mesh", "numapod.io/primary"].iter().all(|word| reason(plan.pod("db")).contains(word)), "{plan:?}");

        let plan = Plan::of(DUAL, &[annotated(meshed, "primary", "app")]);
        let containers = &plan.pod("db")["containers"];
        assert_eq!(column(containers, "role"), ["exclusive", "node-pool"]);
        assert_eq!(cpus(&containers[0]).len(), 4);
        assert!(cpus(&containers[0]).is_disjoint(&cpus(&containers[1])));
    }
}

#[test]
fn the_configuration_gives_reserved_cpus_namespaces_and_defaults() {
    let config = file("reservedCpus: 7\nnamespaces: {exclude: [kube-system]}\ndefaults: {alignment: single-node}\n");
    let mut system = guaranteed("dns", "1");
    system["metadata"]["namespace"] = "kube-system".into();
    let manifest = documents(&[system, guaranteed("wide", "9")]);

    let plan = Plan::with_args(&["--synthetic", DUAL, "--config", path(&config)], &manifest);
    assert_eq!(plan.outcomes(), ["shared", "waiting"]);
    assert_eq!(plan.json["reservedCpus"], "7");

    let plan = Plan::with_args(&["--synthetic", DUAL, "--config", path(&config), "--reserved-cpus", "3"], &manifest);
    assert_eq!(plan.json["reservedCpus"], "3");
}

#[test]
fn a_pod_that_needs_two_nodes_gets_them_in_one_socket() {
    let machine = "pack:2 group:2 [numa(memory=16GiB)] core:4 pu:1";
    assert_eq!(Plan::of(machine, &[guaranteed("small", "2"), guaranteed("wide", "8")]).pod("wide")["cpus"], "8-15");
}

#[test]
fn spread_core_kind_and_isolated_cpus_reach_the_planner() {
    let plan = |key, value| Plan::of(DUAL, &[annotated(guaranteed("p", "10"), key, value)]);
    assert_eq!(plan("spread", "even").pod("p")["cpus"], "1-5,8-12");
    for (key, value, code, words) in [
        ("spread", "all", 0, "spread all"),
        ("core-kind", "fastest", 0, "core-kind fastest"),
        ("isolated-cpus", "never", 0, "isolated-cpus never"),
        ("isolated-cpus", "only", 1, "isolated-cpus only: it needs 10 CPUs, and this machine has 0"),
    ] {
        let plan = plan(key, value);
        assert!(plan.code == code && reason(plan.pod("p")).contains(words), "{plan:?}");
    }
}

#[test]
fn spread_and_single_node_are_an_error_together_unless_one_is_only_a_default() {
    let both = Plan::of(DUAL, &[annotated(single_node("p", "2"), "spread", "even")]);
    assert!(both.code == 1 && reason(both.pod("p")).starts_with("spread cannot go with single-node"), "{both:?}");

    let with = |config: &str, pod| {
        let plan = Plan::with_args(&["--synthetic", DUAL, "--config", path(&file(config))], documents(&[pod]));
        cpus(plan.pod("p")).to_string()
    };
    assert_eq!(with("defaults: {spread: all}", guaranteed("p", "2")), "1,8");
    assert_eq!(with("defaults: {spread: all}", single_node("p", "2")), "1-2");
    assert_eq!(with("defaults: {alignment: single-node}", annotated(guaranteed("p", "2"), "spread", "all")), "1,8");

    let config = file("defaults: {spread: even, alignment: single-node}");
    let run =
        numapod(&["plan", "--synthetic", DUAL, "--config", path(&config), "-"], documents(&[guaranteed("p", "2")]));
    assert!(run.code == 2 && run.stderr.contains("spread cannot go with alignment single-node"), "{run:?}");
}

#[test]
fn strict_reservation_takes_the_reserved_cpus_out_of_the_node_pool() {
    let config = file("{reservedCpus: 0-1, strictReservation: true}");
    let pods = documents(&[guaranteed("a", "5"), guaranteed("b", "1")]);
    let plan = Plan::with_args(&["--synthetic", SINGLE, "--config", path(&config)], pods);
    assert_eq!((plan.outcomes(), &plan.json["sharedCpus"]), (vec!["placed", "waiting"], &json!("2")));
}
