//! `numapod scheduler`, called as kube-scheduler calls it.

use numapod_tests::api_server::{Refusal, Verb};
use numapod_tests::extender::Extender;
use numapod_tests::lab::eventually;

use super::*;

fn start(cluster: &Cluster) -> Extender {
    Extender::start(env!("CARGO_BIN_EXE_numapod").as_ref(), &cluster.api.kubeconfig()).unwrap()
}

fn submit(cluster: &Cluster, mut pod: Value) -> Value {
    pod["spec"]["schedulerName"] = "numapod".into();
    cluster.api.put(pod.clone());
    pod
}

fn call(extender: &mut Extender, verb: &str, body: Value) -> Value {
    serde_json::from_slice(&extender.call(verb, body.to_string().as_bytes()).unwrap()).unwrap()
}

fn filter(extender: &mut Extender, pod: &Value, nodes: &[&str]) -> Value {
    call(extender, "filter", json!({"Pod": pod, "Nodes": null, "NodeNames": nodes}))
}

fn bind(extender: &mut Extender, pod: &str, node: &str) -> String {
    let reply = call(extender, "bind", json!({"PodName": pod, "PodNamespace": "shop", "PodUID": pod, "Node": node}));
    reply["Error"].as_str().unwrap().to_owned()
}

#[test]
fn it_filters_scores_binds_and_wakes() {
    let cluster = Cluster::with_trouble(&[("free", &[]), ("full", &[4, 4, 2])]);
    let (mut extender, nodes) = (start(&cluster), ["free", "full", "stale", "broken"]);
    let [first, second] = ["first", "second"].map(|name| submit(&cluster, required(name, 8)));
    insta::assert_snapshot!(format!("{:#}", filter(&mut extender, &first, &nodes)));
    let scores = call(&mut extender, "prioritize", json!({"Pod": pod("any", 8), "NodeNames": nodes}));
    assert_eq!([0, 1, 2, 3].map(|at| scores[at]["Score"].clone()), [10, 2, 0, 0]);
    assert_eq!(filter(&mut extender, &second, &["free"])["NodeNames"], json!(["free"]));

    assert_eq!(bind(&mut extender, "first", "free"), "");
    assert!(bind(&mut extender, "second", "free").contains("no room"));
    let node_of = |name| cluster.api.get("pods", "shop", name).unwrap()["spec"]["nodeName"].take();
    assert_eq!([node_of("first"), node_of("second")], [json!("free"), Value::Null]);

    assert_eq!(filter(&mut extender, &second, &nodes)["NodeNames"], json!([]));
    cluster.api.put(StandIn::new("full", DUAL).placement());
    eventually("the pod is woken", || {
        let is_woken = cluster.api.requests().iter().any(|it| it.is(Verb::Patch, "pods/status") && it.name == "second");
        anyhow::ensure!(is_woken);
        Ok(())
    })
    .unwrap();
}

#[test]
fn a_bind_keeps_its_room_unless_it_surely_failed() {
    for (code, is_kept) in [(403, false), (500, true)] {
        let cluster = Cluster::of(&[("a", &[])]);
        cluster.api.refuse(Verb::Create, "pods/binding", 1, Refusal::new(code, "not now"));
        let (mut extender, pod) = (start(&cluster), submit(&cluster, required("db", 8)));
        filter(&mut extender, &pod, &["a"]);
        assert!(bind(&mut extender, "db", "a").contains("not now"));
        assert_eq!(filter(&mut extender, &required("next", 8), &["a"])["NodeNames"] == json!([]), is_kept);
    }
}

#[test]
fn preemption_keeps_only_the_nodes_where_the_victims_make_room() {
    let cluster = Cluster::of(&[("a", &[7, 8]), ("b", &[4, 3, 4, 4])]);
    let victim = |uid| json!({"Pods": [{"UID": uid}], "NumPDBViolations": 1});
    let offer = json!({"Pod": required("vip", 6), "NodeNameToMetaVictims": {"a": victim("a-0"), "b": victim("b-0")}});
    assert_eq!(call(&mut start(&cluster), "preempt", offer), json!({"NodeNameToMetaVictims": {"a": victim("a-0")}}));
}

#[test]
fn it_refuses_a_malformed_call_and_any_address_but_loopback() {
    let cluster = Cluster::of(&[("a", &[])]);
    let error = start(&cluster).call("filter", br#"{"Pod": {}, "NodeNames": null}"#).unwrap_err();
    assert!(error.to_string().contains("nodeCacheCapable"), "{error}");
    let run = cluster.run(&["scheduler", "--extender-address", "0.0.0.0:0"], &[]);
    assert!(run.code == 2 && run.stderr.contains("loopback"), "{run:?}");
}
