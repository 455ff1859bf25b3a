//! The ledger, beside agents that are only their allocators.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use numapod_fleet::{Claims, Layout, Malformed, Reader, Refusal, Status};
use numapod_planner::Allocator;
use numapod_podspec::{PodFacts, Rules};
use numapod_topology::Description;
use serde_json::{Value, json};

use crate::ledger::Ledger;
use crate::seen_pod::SeenPod;

/// Each node has 7 CPUs for pods on NUMA node 0, and 8 on node 1.
struct Cluster {
    ledger: Ledger,
    agents: BTreeMap<&'static str, Allocator>,
    ending: Vec<String>,
    now: Timestamp,
}

fn manifest(name: &str, cpus: u32, annotations: Value) -> Value {
    let amounts = json!({"cpu": cpus.to_string(), "memory": "1Gi"});
    json!({
        "metadata": {"name": name, "uid": name, "annotations": annotations},
        "spec": {"containers": [{"name": "app", "resources": {"requests": amounts, "limits": amounts}}]},
    })
}

fn required(name: &str, cpus: u32) -> Value {
    manifest(name, cpus, json!({"numapod.io/placement": "required", "numapod.io/alignment": "single-node"}))
}

fn seen(pod: &Value) -> SeenPod {
    serde_json::from_value(pod.clone()).unwrap()
}

fn facts(pod: &Value) -> Arc<PodFacts> {
    seen(pod).facts
}

fn with(mut pod: Value, pointer: [&str; 2], value: &str) -> Value {
    pod[pointer[0]][pointer[1]] = value.into();
    pod
}

impl Cluster {
    fn of(names: &[&'static str]) -> Self {
        let machine = Arc::new(Description::synthetic("pack:2 [numa(memory=16GiB)] core:8 pu:1").unwrap().machine);
        let agents = names.iter().map(|&name| (name, Allocator::new(machine.clone(), "0".parse().unwrap())));
        let mut cluster = Self {
            ledger: Ledger::default(),
            agents: agents.collect(),
            ending: Vec::new(),
            now: Timestamp::UNIX_EPOCH,
        };
        names.iter().for_each(|name| cluster.publish(name));
        cluster.ledger.nodes_listed(&names.iter().map(ToString::to_string).collect(), cluster.now);
        cluster.ledger.pods_listed(&HashSet::new(), cluster.now);
        cluster
    }

    fn publish(&mut self, node: &str) {
        let agent = &self.agents[node];
        let (machine, claims) =
            (Layout::of(agent.machine()), Claims { ending: self.ending.clone(), ..Claims::of(agent) });
        let mut status = Status { heartbeat: self.now, places: true, machine, claims, ..Status::default() };
        status.rules.namespaces.bind_memory.push(facts(&required("any", 1)).namespace.clone());
        self.ledger.set_node(node, Some(Reader::default().node(status, |_| false)), self.now);
    }

    /// The agent places the pod, and says so.
    fn run(&mut self, node: &str, pod: &Value) {
        let pod = facts(pod);
        let demand = pod.intent(&pod.desired, &Rules::default()).demand.unwrap();
        self.agents.get_mut(node).unwrap().request(&pod.uid, demand, pod.rank());
        self.publish(node);
    }

    fn end(&mut self, node: &str, uid: &str) {
        self.agents.get_mut(node).unwrap().release(uid);
        self.publish(node);
    }

    fn refusal(&mut self, pod: &Value, node: &str) -> Option<Refusal> {
        self.ledger.filter(&facts(pod), [node].into_iter(), self.now)[0]
    }

    fn bind(&mut self, pod: &Value, node: &str) -> bool {
        self.refusal(pod, node);
        self.ledger.begin_bind(&facts(pod).uid, node, self.now).is_ok()
    }

    fn watch(&mut self, pod: &Value) {
        self.ledger.set_pod(seen(pod), self.now);
    }

    fn wait(&mut self, seconds: i64) {
        self.now += SignedDuration::from_secs(seconds);
        self.ledger.expire(self.now);
    }

    fn woken(&mut self) -> Vec<String> {
        self.ledger.take_wakes(10, self.now).iter().map(|pod| pod.name.clone()).collect()
    }

    fn preempt(&mut self, pod: &Value, victims: &[(&str, &str)]) -> Vec<String> {
        let mut victims = victims.iter().map(|&(node, uid)| (node.to_owned(), vec![uid.to_owned()])).collect();
        self.ledger.preempt(&facts(pod), &mut victims, self.now);
        victims.into_keys().collect()
    }

    fn reservations(&self) -> usize {
        self.ledger.bookings().map(|booking| booking.reservations().len()).sum()
    }
}

#[test]
fn of_three_pods_that_all_passed_the_filter_only_two_are_bound() {
    let (mut cluster, pods) = (Cluster::of(&["a"]), [required("x", 5), required("y", 5), required("z", 4)]);
    assert_eq!(pods.each_ref().map(|pod| cluster.refusal(pod, "a")), [None; 3]);
    assert_eq!(pods.each_ref().map(|pod| cluster.bind(pod, "a")), [true, true, false]);
    assert_eq!(cluster.refusal(&pods[2], "a"), Some(Refusal::NoRoom));
}

#[test]
fn a_reservation_lasts_until_the_node_lists_the_pod_or_the_pod_ends() {
    let mut cluster = Cluster::of(&["a"]);
    for name in ["x", "y"] {
        assert!(cluster.bind(&required(name, 7), "a"));
        cluster.watch(&with(required(name, 7), ["spec", "nodeName"], "a"));
    }
    cluster.wait(1000);
    cluster.publish("a");
    assert_eq!((cluster.refusal(&required("z", 2), "a"), cluster.reservations()), (Some(Refusal::NoRoom), 2));
    cluster.run("a", &required("x", 7));
    assert_eq!((cluster.refusal(&required("z", 2), "a"), cluster.reservations()), (Some(Refusal::NoRoom), 1));
    cluster.ledger.remove_pod("y", cluster.now);
    assert_eq!((cluster.woken(), cluster.reservations()), (vec!["z".to_owned()], 0));
}

#[test]
fn a_standby_books_the_pods_that_another_has_bound() {
    let mut cluster = Cluster::of(&["a"]);
    cluster.watch(&with(required("x", 8), ["spec", "nodeName"], "a"));
    assert_eq!(cluster.refusal(&required("y", 8), "a"), Some(Refusal::NoRoom));
}

#[test]
fn a_bind_that_may_have_landed_holds_its_room_until_the_pod_shows_elsewhere_or_it_cannot_land() {
    let (mut cluster, pod) = (Cluster::of(&["a", "b"]), required("x", 8));
    assert!(cluster.bind(&pod, "a") && cluster.bind(&pod, "a") && cluster.bind(&pod, "b"));
    assert_eq!(cluster.reservations(), 2);
    cluster.watch(&with(pod, ["spec", "nodeName"], "a"));
    assert_eq!(["a", "b"].map(|node| cluster.refusal(&required("y", 8), node)), [Some(Refusal::NoRoom), None]);

    assert!(cluster.bind(&required("y", 8), "b"));
    cluster.wait(89);
    assert_eq!(cluster.reservations(), 2);
    cluster.wait(1);
    assert_eq!(cluster.reservations(), 1);
}

#[test]
fn pods_that_fit_in_only_one_order_are_not_on_their_way_together() {
    let mut cluster = Cluster::of(&["a"]);
    [("old", 3), ("filler", 4), ("older", 2)].iter().for_each(|&(name, cpus)| cluster.run("a", &required(name, cpus)));
    cluster.end("a", "filler");
    // 4 and 6 CPUs are free. Were the two 3s heard of first, the first would take the 4.
    assert!(cluster.bind(&required("four", 4), "a") && cluster.bind(&required("three", 3), "a"));
    assert_eq!(cluster.refusal(&required("three-more", 3), "a"), None);
    assert!(!cluster.bind(&required("three-more", 3), "a"));
    cluster.run("a", &required("four", 4));
    assert!(cluster.bind(&required("three-more", 3), "a"));
}

#[test]
fn a_pod_that_is_not_required_is_never_filtered_and_takes_no_required_pods_room() {
    let (mut cluster, preferred) = (Cluster::of(&["a"]), manifest("p", 10, json!({})));
    assert_eq!(["a", "unknown"].map(|node| cluster.refusal(&preferred, node)), [None; 2]);
    assert!(cluster.bind(&required("x", 8), "a") && !cluster.bind(&preferred, "a"));
    cluster.run("a", &required("x", 8));
    assert!(cluster.bind(&preferred, "a") && cluster.bind(&manifest("q", 10, json!({})), "unknown"));
}

#[test]
fn the_best_alignment_scores_highest_then_the_tightest_fit_and_no_agent_lowest() {
    let mut cluster = Cluster::of(&["tight", "empty", "split", "full"]);
    for (node, sizes) in [("tight", [2, 8]), ("split", [4, 5]), ("full", [7, 8])] {
        sizes.iter().for_each(|&cpus| cluster.run(node, &required(&cpus.to_string(), cpus)));
    }
    let nodes = ["tight", "empty", "split", "full", "unknown"];
    let scores = cluster.ledger.scores(&facts(&manifest("p", 5, json!({}))), nodes.into_iter(), cluster.now).unwrap();
    assert!(scores.is_sorted_by(|a, b| a > b) && scores[4] == 0, "{scores:?}");
    let pod = facts(&required("r", 5));
    let afresh = cluster.ledger.scores(&pod, nodes[..2].iter().copied(), cluster.now);
    cluster.ledger.filter(&pod, nodes.into_iter(), cluster.now);
    assert_eq!(cluster.ledger.scores(&pod, nodes[..2].iter().copied(), cluster.now), afresh);
    assert_eq!(cluster.ledger.scores(&PodFacts::default(), nodes.into_iter(), cluster.now), None);
}

#[test]
fn a_stale_or_malformed_node_takes_only_itself_out() {
    let mut cluster = Cluster::of(&["stale", "broken", "sound"]);
    cluster.wait(151);
    cluster.publish("sound");
    cluster.ledger.set_node("broken", Some(Err(Malformed("no machine".into()))), cluster.now);
    let refusals = ["stale", "broken", "sound"].map(|node| cluster.refusal(&required("x", 2), node));
    assert_eq!(refusals, [Some(Refusal::NoLiveAgent), Some(Refusal::Malformed), None]);
}

#[test]
fn only_a_pod_that_now_fits_is_woken_and_a_heartbeat_wakes_none() {
    let mut cluster = Cluster::of(&["a"]);
    [("x", 7), ("y", 4), ("z", 4)].iter().for_each(|&(name, cpus)| cluster.run("a", &required(name, cpus)));
    assert!([required("small", 3), required("large", 6)].iter().all(|pod| cluster.refusal(pod, "a").is_some()));
    cluster.end("a", "y");
    assert_eq!(cluster.woken(), ["small"]);
    cluster.wait(60);
    cluster.publish("a");
    assert_eq!(cluster.woken(), [""; 0]);
}

#[test]
fn preemption_is_left_only_the_nodes_where_it_makes_room_and_that_room_is_held() {
    let (mut cluster, pod) = (Cluster::of(&["a", "b", "c"]), required("vip", 6));
    for (node, sizes) in [("a", [3, 4, 5]), ("b", [7, 4, 4]), ("c", [7, 4, 1])] {
        (0..3).for_each(|at| cluster.run(node, &required(&format!("{node}{at}"), sizes[at])));
    }
    assert_eq!(cluster.preempt(&pod, &[("a", "a2"), ("b", "b1"), ("c", "c1")]), ["a", "c"]);
    cluster.watch(&with(pod.clone(), ["status", "nominatedNodeName"], "a"));
    cluster.wait(60);
    // Both have 3 CPUs free. On the node that was chosen, it needs one of them beside its victim's.
    assert_eq!(["a", "c"].map(|node| cluster.refusal(&required("other", 3), node)), [Some(Refusal::NoRoom), None]);
    // The node has yet to say that the victim is gone.
    assert!(cluster.bind(&pod, "a"));
    assert_eq!(cluster.preempt(&manifest("p", 6, json!({})), &[("b", "b1")]), ["b"]);
}

fn two_full_nodes() -> Cluster {
    let mut cluster = Cluster::of(&["a", "b"]);
    for node in ["a", "b"] {
        [7, 5, 3].iter().for_each(|&cpus| cluster.run(node, &required(&format!("{node}{cpus}"), cpus)));
    }
    cluster
}

#[test]
fn a_pod_that_has_just_preempted_evicts_on_no_second_node_and_is_woken_to_ask_again() {
    let (mut cluster, pod) = (two_full_nodes(), required("vip", 5));
    assert_eq!(cluster.preempt(&pod, &[("a", "a5")]), ["a"]);
    assert_eq!(cluster.preempt(&pod, &[("b", "b5")]), [""; 0]);
    cluster.watch(&with(pod.clone(), ["status", "nominatedNodeName"], "a"));
    cluster.wait(9);
    assert_eq!(cluster.preempt(&pod, &[("b", "b5")]), [""; 0]);
    assert_eq!(cluster.woken(), ["vip"]);
    cluster.wait(1);
    assert_eq!(cluster.preempt(&pod, &[("b", "b5")]), ["b"]);
}

#[test]
fn a_preemptor_leaves_its_nominated_node_only_if_it_must_and_a_late_event_keeps_the_new_room() {
    let (mut cluster, pod) = (two_full_nodes(), with(required("vip", 5), ["status", "nominatedNodeName"], "a"));
    cluster.watch(&pod);
    assert_eq!(cluster.preempt(&pod, &[("a", "a5"), ("b", "b5")]), ["a"]);
    cluster.wait(10);
    assert_eq!(cluster.preempt(&pod, &[("b", "b5")]), ["b"]);
    cluster.watch(&pod);
    cluster.watch(&with(pod.clone(), ["status", "nominatedNodeName"], "b"));
    assert_eq!((cluster.refusal(&pod, "b"), cluster.reservations()), (None, 1));
}

#[test]
fn a_pod_that_has_lost_its_nomination_preempts_again_at_once() {
    let (mut cluster, pod) = (two_full_nodes(), required("vip", 5));
    assert_eq!(cluster.preempt(&pod, &[("a", "a5")]), ["a"]);
    cluster.watch(&with(pod.clone(), ["status", "nominatedNodeName"], "a"));
    cluster.watch(&pod);
    assert_eq!(cluster.preempt(&pod, &[("b", "b5")]), ["b"]);
}

#[test]
fn preempting_again_on_the_nominated_node_keeps_the_earlier_victims_and_the_room() {
    let (mut cluster, pod) = (two_full_nodes(), required("vip", 8));
    let mut victims = BTreeMap::from([("a".to_owned(), vec!["a5".to_owned(), "a3".to_owned()])]);
    cluster.ledger.preempt(&facts(&pod), &mut victims, cluster.now);
    cluster.watch(&with(pod.clone(), ["status", "nominatedNodeName"], "a"));
    cluster.wait(30);
    assert_eq!(cluster.preempt(&pod, &[("a", "a3")]), [""; 0], "the other eviction may have failed");
    cluster.ending.push("a5".into());
    cluster.publish("a");
    assert_eq!(cluster.preempt(&pod, &[("a", "a3")]), ["a"]);
    cluster.wait(30);
    assert_eq!(cluster.refusal(&pod, "a"), None);
}

#[test]
fn no_pod_is_bound_that_the_agent_would_put_on_the_free_cpus_of_a_preemptor() {
    let (mut cluster, pod) = (Cluster::of(&["a"]), required("vip", 8));
    [("old", 3), ("victim", 5)].iter().for_each(|&(name, cpus)| cluster.run("a", &required(name, cpus)));
    assert_eq!(cluster.preempt(&pod, &[("a", "victim")]), ["a"]);
    cluster.watch(&with(pod, ["status", "nominatedNodeName"], "a"));
    // The 3 CPUs beside the victim are a tighter fit than the 4 on the other NUMA node.
    assert!(!cluster.bind(&manifest("p", 3, json!({})), "a"));
    assert!(cluster.bind(&required("q", 4), "a"));
}

#[test]
fn a_replica_that_takes_over_learns_a_preemptors_victims_from_the_node() {
    let (mut cluster, pod) = (Cluster::of(&["a"]), required("vip", 8));
    [("old", 7), ("victim", 5)].iter().for_each(|&(name, cpus)| cluster.run("a", &required(name, cpus)));
    cluster.watch(&with(pod.clone(), ["status", "nominatedNodeName"], "a"));
    cluster.ending.push("victim".into());
    cluster.publish("a");
    assert_eq!([required("other", 3), pod].map(|pod| cluster.refusal(&pod, "a")), [Some(Refusal::NoRoom), None]);
}

#[test]
fn a_preemptors_room_is_not_held_against_a_more_important_pod() {
    let (mut cluster, low) = (Cluster::of(&["a"]), required("low", 8));
    [("old", 7), ("victim", 5)].iter().for_each(|&(name, cpus)| cluster.run("a", &required(name, cpus)));
    assert_eq!(cluster.preempt(&low, &[("a", "victim")]), ["a"]);
    cluster.watch(&with(low, ["status", "nominatedNodeName"], "a"));
    assert_eq!(cluster.preempt(&required("equal", 8), &[("a", "victim")]), [""; 0]);
    let [mut small, mut large] = [required("small", 3), required("large", 8)];
    (small["spec"]["priority"], large["spec"]["priority"]) = (1.into(), 1.into());
    assert_eq!(cluster.refusal(&small, "a"), None);
    assert_eq!(cluster.preempt(&large, &[("a", "victim")]), ["a"]);
}

#[test]
fn a_victims_bound_memory_counts_as_free_though_the_kernel_still_has_it_taken() {
    let (mut cluster, mut pod) = (Cluster::of(&["a"]), required("vip", 2));
    cluster.run("a", &required("victim", 2));
    let none_free = [0, 1].map(|node| (numapod_topology::NodeId(node), Default::default()));
    cluster.agents.get_mut("a").unwrap().set_free_memory(none_free.into());
    cluster.publish("a");
    pod["metadata"]["annotations"]["numapod.io/memory"] = "bind".into();
    assert_eq!(cluster.refusal(&pod, "a"), Some(Refusal::NoRoom));
    assert_eq!(cluster.preempt(&pod, &[("a", "victim")]), ["a"]);
}

#[test]
fn a_dead_agents_reservations_hold_up_no_pod_that_is_not_required() {
    let (mut cluster, preferred) = (Cluster::of(&["a"]), manifest("p", 10, json!({})));
    cluster.watch(&with(required("x", 8), ["spec", "nodeName"], "a"));
    assert!(!cluster.bind(&preferred, "a"));
    cluster.wait(151);
    assert!(cluster.bind(&preferred, "a"));
}
