//! Which CPUs each kind of container has at its first instruction.

use numapod_podresources_proto::{ContainerDevices, ContainerResources, NumaNode, PodResources, TopologyInfo};

use super::*;

#[test]
fn a_primary_starts_on_its_exclusive_cpus_and_its_sidecars_on_the_pod_pool() {
    let mut node = enforcing_node();
    run_neighbours(&mut node);
    let containers = [("app", "3"), ("proxy", "500m"), ("logs", "500m")];
    let first = node.run(&Manifest::new("db", containers.map(|(name, cpu)| Container::guaranteed(name, cpu))));
    let cpus = placed(&mut node, "db", 4);
    assert_eq!((first["app"].len(), &first["proxy"]), (3, &first["logs"]));
    assert_eq!(first["proxy"], &cpus - &first["app"]);
    let quotas = ["app", "proxy"].map(|name| node.container("db", name).get("cpu.max"));
    assert_eq!(quotas, [NO_QUOTA, "50000 100000"]);
    assert_eq!(node.cgroup("db").get("cpu.max"), NO_QUOTA);
    assert_no_false_finding(&mut node);
}

#[test]
fn an_init_container_holds_no_cpus_and_a_sidecar_does() {
    let mut node = enforcing_node();
    let sidecar = Container::guaranteed("mesh", "1").with("restartPolicy", json!("Always"));
    let first = node.run(&guaranteed("db", "2").init([Container::guaranteed("setup", "2"), sidecar]));
    let cpus = placed(&mut node, "db", 3);
    assert_eq!(first["setup"], cpus);
    assert_eq!((first["mesh"].len(), &first["app"]), (1, &(&cpus - &first["mesh"])));
}

#[test]
fn an_init_container_that_asks_for_more_borrows_the_node_pool_until_it_ends() {
    let mut node = enforcing_node();
    node.run(&guaranteed("other", "3"));
    let other = placed(&mut node, "other", 3);
    let first = node.run(&guaranteed("db", "2").init([Container::guaranteed("setup", "4")]));
    assert!(first["setup"].len() >= 4 && first["setup"].is_disjoint(&other), "{first:?}");
    assert_eq!(placed(&mut node, "db", 2), first["app"]);
}

#[test]
fn an_ephemeral_container_stays_off_the_exclusive_cpus_where_there_is_a_pool() {
    let mut node = enforcing_node();
    let first = node.run(&budgeted("db", "3", [Container::guaranteed("app", "2"), Container::new("proxy")]));
    assert_eq!(node.debug("db", "shell"), first["proxy"]);
    assert_eq!(node.cpus("db", "app"), first["app"]);

    let first = node.run(&guaranteed("alone", "2"));
    assert_eq!(node.debug("alone", "shell"), first["app"]);
    assert_no_false_finding(&mut node);
    node.agent().metrics().unwrap().ensure("numapod_resizes_total", &[], 0.0).unwrap();
}

#[test]
fn a_pod_with_a_device_waits_for_pod_resources_and_starts_on_that_node() {
    let mut node = enforcing_node();
    let topology = Some(TopologyInfo { nodes: vec![NumaNode { id: 1 }] });
    let device = ContainerDevices { resource_name: "example.com/nic".into(), device_ids: vec!["a".into()], topology };
    let containers = vec![ContainerResources { name: "app".into(), devices: vec![device], ..Default::default() }];
    node.pod_resources.put(PodResources {
        name: "db".into(),
        namespace: "default".into(),
        containers,
        ..Default::default()
    });
    let first = node.run(&Manifest::new("db", [Container::guaranteed("app", "2").exactly("example.com/nic", "1")]));
    assert!(first["app"].len() == 2 && first["app"].is_subset(&set("8-15")), "{first:?}");
}

#[test]
fn a_required_pod_starts_only_once_there_is_room() {
    let mut node = enforcing_node();
    node.run(&guaranteed("large", "12"));
    node.admit(guaranteed("db", "4").asking("placement", "required").json());
    node.until("the pod is Waiting", |node| node.pod("db").message(PLACED, "Waiting").map(drop));
    let refusal = node.start("db", "app").unwrap_err();
    assert!(refusal.contains("numapod.io/placement is required"), "{refusal}");

    node.delete("large");
    let first = node.until("the container is let in", |node| node.start("db", "app").map_err(anyhow::Error::msg));
    assert_eq!(placed(&mut node, "db", 4), first);
}

#[test]
fn a_required_pod_that_is_not_eligible_is_refused_unless_it_is_static_or_the_mode_is_audit() {
    let mut node = enforcing_node();
    let required = |name| guaranteed(name, "1500m").asking("placement", "required").json();
    node.admit(required("db"));
    node.until("its condition says why", |node| node.pod("db").message(PLACED, "NotEligible").map(drop));
    node.start("db", "app").unwrap_err();

    let mut from_file = required("etcd");
    from_file["metadata"]["annotations"]["kubernetes.io/config.source"] = "file".into();
    node.admit(from_file);
    node.start("etcd", "app").unwrap();

    node.config["mode"] = "audit".into();
    node.start_agent();
    node.start("db", "app").unwrap();
}
