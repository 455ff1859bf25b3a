//! One rule at a time.

use kube::core::Selector;
use numapod_podspec::Resource::{Cpu, Memory};
use numapod_podspec::{ConditionReason, PlacedCondition, Resources};

use super::*;
use crate::crd::State;
use crate::decision::{LimitRange, Quota, Trend, Usage};
use crate::prometheus::readings::Unusable;

const HIGH: Reading = Ok(500.0);
const MIDDLE: Reading = Ok(50.0);
const LOW: Reading = Ok(0.0);

fn latency_guard() -> Value {
    json!({"guards": [{"name": "latency", "query": "latency", "max": 1}]})
}

fn blocked_by(mut world: World, reading: Reading) -> String {
    world.read("queue", reading);
    world.run(20);
    assert_eq!((world.resizes().count(), world.records[0].state), (0, State::Blocked));
    world.records[0].message.clone()
}

#[test]
fn any_signal_grows_and_all_must_agree_to_shrink() {
    let mut world = World::with_one_pod(json!({"signals": [signal("queue", "cpu"), signal("errors", "cpu")]}));
    world.read("queue", LOW);
    for (errors, millicores) in [(MIDDLE, 2000), (HIGH, 6000), (LOW, 1000)] {
        world.read("errors", errors);
        world.run(100);
        assert_eq!(world.request(Cpu), millicores);
    }
}

#[test]
fn unusable_data_stops_only_its_own_resource_and_pauses_if_it_lasts() {
    let mut world = World::with_one_pod(
        json!({"signals": [signal("queue", "cpu"), signal("errors", "cpu"), signal("heap", "memory")]}),
    );
    world.read("queue", HIGH);
    world.read("heap", HIGH);
    world.run(100);
    assert_eq!((world.request(Cpu), world.request(Memory)), (2000, 2048 * MI));
    assert_eq!((world.records[0].state, world.pause()), (State::InvalidData, None));
    world.run_until("Paused");
    assert_eq!(world.pause(), Some(PauseReason::InvalidData));
}

#[test]
fn a_recommendation_does_not_hide_unusable_data() {
    let signals = json!([signal("queue", "cpu"), signal("heap", "memory")]);
    let mut world = World::with_one_pod(json!({"mode": "Recommend", "signals": signals}));
    world.read("queue", HIGH);
    world.run(500);
    assert_eq!((world.count("ResizeRecommended"), world.count("InvalidData")), (1, 1));
    assert_eq!((world.records[0].state, world.pause(), world.request(Cpu)), (State::InvalidData, None, 2000));
}

#[test]
fn memory_shrinks_only_to_a_known_working_set_and_its_margin() {
    let world = || World::with_one_pod(json!({"signals": [signal("queue", "memory")]}));
    assert!(blocked_by(world(), LOW).contains("working set is unknown"));
    let mut world = world();
    world.read("queue", LOW);
    world.read("working_set", Ok(450.0 * MI as f64));
    world.run(100);
    assert_eq!(world.request(Memory), 768 * MI);
}

#[test]
fn the_node_quota_and_limit_range_each_block_growth() {
    let blocked_in = |room| blocked_by(World { room, ..World::with_one_pod(json!({})) }, HIGH);
    let allocatable = [("node".into(), Resources { cpu_millis: 2900, memory_bytes: 0 })].into();
    assert!(blocked_in(Room { allocatable, ..Room::default() }).contains("2900m allocatable"));
    for usage in [Usage::Requests, Usage::Limits] {
        let quotas = vec![Quota { name: "q".into(), resource: Cpu, usage, left: 999, scopes: Selector::default() }];
        assert!(blocked_in(Room { quotas, ..Room::default() }).contains("ResourceQuota q has 999m left"));
    }
    for per_pod in [false, true] {
        let limit_ranges = vec![LimitRange {
            name: "l".into(),
            resource: Cpu,
            per_pod,
            min: None,
            max: Some(2500),
            has_default_request: false,
            has_default_limit: false,
        }];
        assert!(blocked_in(Room { limit_ranges, ..Room::default() }).contains("maximum of 2500m"));
    }
}

#[test]
fn two_pods_do_not_plan_with_the_same_quota() {
    let pods = ["a", "b"].map(|name| pod(name, guaranteed("2", "1Gi")));
    let mut world = World::new(policy(json!({"maxConcurrent": 2})), pods.into());
    world.room.quotas.push(Quota {
        name: "q".into(),
        resource: Cpu,
        usage: Usage::Requests,
        left: 1000,
        scopes: Selector::default(),
    });
    world.read("queue", HIGH);
    world.run_until("ResizeSent");
    assert_eq!(world.records[1].state, State::Blocked);
}

#[test]
fn a_budget_stays_above_its_containers_and_keeps_a_pool() {
    let world = |container: Value, budget: &str, app: &str| {
        let containers = json!([{"name": "app", "resources": guaranteed(app, "512Mi")}, {"name": "proxy"}]);
        let pod = pod_of("a", json!({"resources": guaranteed(budget, "1Gi"), "containers": containers}));
        World::new(policy(json!({"container": container})), vec![pod])
    };
    assert!(blocked_by(world(Value::Null, "3", "2500m"), LOW).contains("above the pod's budget"));
    assert!(blocked_by(world(Value::Null, "3", "2"), LOW).contains("pod's pool"));
    assert!(blocked_by(world("app".into(), "3", "2500m"), HIGH).contains("above the pod's budget"));
}

/// Each CPU request that the first pod goes through, under high load and then under none.
fn cpu_up_and_down(mut world: World) -> Vec<u64> {
    for reading in [HIGH, LOW] {
        world.read("queue", reading);
        world.run(100);
    }
    world.resizes().map(|(_, change)| change.to.request(Cpu).unwrap()).collect()
}

fn with_sidecar(request: &str, cpu: Value) -> World {
    let containers = [("app", "3"), ("proxy", request), ("logs", "500m")]
        .map(|(name, cpu)| json!({"name": name, "resources": guaranteed(cpu, "1Gi")}));
    World::new(policy(json!({"container": "proxy", "cpu": cpu})), vec![pod_of("a", json!({"containers": containers}))])
}

#[test]
fn a_shared_container_never_becomes_exclusive_and_so_can_shrink_again() {
    let world = |cpu: Value| World::new(policy(json!({"cpu": cpu})), vec![pod("a", guaranteed("500m", "1Gi"))]);
    let sizes = cpu_up_and_down(world(json!({"min": "250m", "max": 2, "step": "500m"})));
    assert_eq!(sizes, [999, 1499, 1999, 1499, 999, 499, 250]);
    assert_eq!(cpu_up_and_down(world(json!({"min": 1, "max": 2, "step": "500m"}))), [1001, 1501, 1999, 1499, 1001]);
    assert!(blocked_by(world(json!({"min": 1, "max": 1, "step": 1})), HIGH).contains("would pin CPUs"));
}

#[test]
fn a_sidecar_neither_dissolves_nor_creates_a_pod_pool() {
    let cpu = |max: &str| json!({"min": "300m", "max": max, "step": "100m"});
    assert_eq!(cpu_up_and_down(with_sidecar("500m", cpu("3"))), [1500, 2500, 1500, 500]);
    assert!(blocked_by(with_sidecar("500m", cpu("1")), HIGH).contains("whole CPUs"));
    assert_eq!(cpu_up_and_down(with_sidecar("400m", cpu("599m"))), [499, 599, 499, 399, 300]);
}

#[test]
fn slow_evaluations_restart_the_windows_but_not_the_wait_for_data() {
    for (reading, pause) in [(HIGH, None), (Err(Unusable::Failed("no answer".into())), Some(PauseReason::InvalidData))]
    {
        let mut world = World::with_one_pod(json!({"invalidDataTimeout": "1m"}));
        world.read("queue", reading);
        for _ in 0..10 {
            world.tick();
            world.trends.values_mut().for_each(Trend::restart_windows);
        }
        assert_eq!((world.resizes().count(), world.pause()), (0, pause));
    }
}

#[test]
fn a_restart_waits_for_permission_and_is_then_no_failure() {
    let world = |allowed| {
        let mut world = World::with_one_pod(json!({"allowRestarts": allowed}));
        world.pods[0].facts.containers[0].restarts_on_cpu_resize = true;
        world
    };
    assert!(blocked_by(world(false), HIGH).contains("allowRestarts"));
    let mut world = world(true);
    world.read("queue", HIGH);
    world.run_until("ResizeSent");
    world.pods[0].facts.containers[0].restart_count += 1;
    world.run_until("ResizeSucceeded");
    world.run_until("ResizeSent");
    world.pods[0].facts.containers[0].restart_count += 2;
    world.run_until("RollbackSucceeded");
    assert_eq!((world.request(Cpu), world.pause()), (3000, Some(PauseReason::Restarted)));
}

#[test]
fn an_oom_kill_never_rolls_back_to_less_memory() {
    for (heap, memory_after) in [(HIGH, 1280 * MI), (LOW, 1024 * MI)] {
        for seen_in_status in [false, true] {
            let mut world = World::with_one_pod(json!({"signals": [signal("queue", "cpu"), signal("heap", "memory")]}));
            world.read("queue", HIGH);
            world.read("heap", heap.clone());
            world.read("working_set", Ok(1.0));
            world.read("oom_kills", Ok(4.0));
            world.run_until("ResizeApplied");
            if seen_in_status {
                world.pods[0].facts.containers[0].oom_killed_at = Some(world.now);
            } else {
                world.read("oom_kills", Ok(5.0));
            }
            world.run(100);
            assert_eq!((world.request(Cpu), world.request(Memory)), (2000, memory_after));
            assert_eq!(world.pause(), Some(PauseReason::OomKilled));
        }
    }
}

#[test]
fn an_oom_kill_keeps_memory_that_the_status_does_not_show_yet() {
    for (kubelet, memory_after) in [(None, 1280 * MI), (Some(PendingReason::Deferred), 1024 * MI)] {
        let mut world = World::with_one_pod(json!({"signals": [signal("heap", "memory")]}));
        let before = world.pods[0].facts.applied.clone();
        world.kubelet = kubelet;
        world.read("heap", HIGH);
        world.run_until("ResizeSent");
        world.pods[0].facts.applied = before;
        world.pods[0].facts.containers[0].oom_killed_at = Some(world.now);
        world.run(20);
        assert_eq!((world.request(Memory), world.pause()), (memory_after, Some(PauseReason::OomKilled)));
    }
}

#[test]
fn a_guard_breached_beforehand_allows_growth_and_forbids_shrinking() {
    let mut world = World::with_one_pod(latency_guard());
    world.read("latency", Ok(2.0));
    world.read("queue", LOW);
    world.run(20);
    assert_eq!(world.request(Cpu), 2000);
    world.read("queue", HIGH);
    world.run_until("ResizeSucceeded");
    world.read("latency", Ok(0.5));
    world.run(2);
    world.read("latency", Ok(2.0));
    world.run_until("RollbackSucceeded");
    assert_eq!((world.request(Cpu), world.pause()), (3000, Some(PauseReason::GuardBreached)));
}

#[test]
fn a_change_is_not_called_a_success_while_its_guard_is_blind() {
    let mut world = World::with_one_pod(latency_guard());
    world.read("latency", Ok(0.5));
    world.read("queue", HIGH);
    world.run_until("ResizeApplied");
    world.read("latency", Err(Unusable::Stale));
    world.run(50);
    assert_eq!(world.count("ResizeSucceeded"), 0);
    world.read("latency", Ok(2.0));
    world.run_until("RollbackSucceeded");
}

#[test]
fn a_deferred_resize_is_withdrawn_backs_off_and_at_last_pauses() {
    let mut world = World::with_one_pod(json!({"maxRetries": 2}));
    world.kubelet = Some(PendingReason::Deferred);
    world.read("queue", HIGH);
    world.run(500);
    let starts: Vec<i64> = world.resizes().map(|(_, change)| change.decided_at.as_second()).collect();
    // The deadline, a tick to see the withdrawal, and one cooldown; then the same with two.
    assert_eq!(starts, [40, 40 + 190, 40 + 190 + 250]);
    assert_eq!((world.request(Cpu), world.pause()), (2000, Some(PauseReason::RetriesSpent)));

    world.kubelet = None;
    world.pods[0].resume_token = "now".into();
    world.run_until("ResizeSucceeded");
}

#[test]
fn a_pod_that_stays_short_or_in_progress_is_withdrawn() {
    let short = |pod: &mut SelectedPod| {
        // A readiness gate keeps the status true, so only the reason tells.
        pod.facts.condition =
            Some(PlacedCondition { is_true: true, reason: ConditionReason::Short, message: String::new() });
    };
    let stuck = |pod: &mut SelectedPod| {
        pod.facts.resize_conditions.in_progress = Some(pending(PendingReason::InProgress, true))
    };
    for stall in [short, stuck] {
        let mut world = World::with_one_pod(json!({}));
        world.read("queue", HIGH);
        world.run_until("ResizeApplied");
        stall(&mut world.pods[0]);
        world.run_until("WithdrawSent");
        assert_eq!((world.request(Cpu), world.count("ResizeSucceeded")), (2000, 0));
    }
}

#[test]
fn an_infeasible_size_is_withdrawn_and_not_sent_again() {
    let mut world = World::with_one_pod(json!({}));
    world.kubelet = Some(PendingReason::Infeasible);
    world.read("queue", HIGH);
    world.run(500);
    assert_eq!((world.resizes().count(), world.request(Cpu), world.records[0].state), (1, 2000, State::Blocked));
}

#[test]
fn pods_take_turns_by_priority_and_qos_and_none_starves() {
    let world = |cooldown: &str, max: u32| {
        let mut pods = vec![pod("burstable", json!({"requests": {"cpu": "1"}}))];
        pods.extend(["guaranteed", "important", "vital"].map(|name| pod(name, guaranteed("1", "1Gi"))));
        (pods[2].facts.priority, pods[3].facts.priority) = (1, 2);
        let changes = json!({"window": "0s", "cooldown": cooldown, "cpu": {"min": 1, "max": max, "step": 1}});
        let mut world = World::new(policy(changes), pods);
        world.read("queue", HIGH);
        world.run(20);
        world
    };
    let order: Vec<String> = world("1h", 2).resizes().map(|(pod, _)| pod.to_owned()).collect();
    assert_eq!(order, ["vital", "important", "guaranteed", "burstable"]);
    // Here the two with priority always want another turn.
    assert!(world("0s", 1000).resizes().any(|(pod, _)| pod == "burstable"));
}

#[test]
fn a_shrink_that_keeps_being_grown_back_is_tried_ever_less_often() {
    let mut world = World::with_one_pod(json!({}));
    for _ in 0..1000 {
        let has_enough = world.pods[0].facts.applied.containers[0].cpu_request >= Some(2000);
        world.read("queue", if has_enough { LOW } else { HIGH });
        world.tick();
    }
    let shrinks = world.resizes().filter(|(_, change)| change.from.exceeds(&change.to, Cpu));
    let times: Vec<i64> = shrinks.map(|(_, change)| change.decided_at.as_second()).collect();
    let gaps: Vec<i64> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(gaps.len() > 3 && gaps[..4].is_sorted_by(|a, b| a < b) && times.len() <= 8, "{times:?}");
}

#[test]
fn a_lagging_copy_of_the_pod_is_not_taken_for_an_edit() {
    let mut world = World::with_one_pod(json!({}));
    let before = world.pods.clone();
    world.read("queue", HIGH);
    world.run_until("ResizeApplied");
    world.pods = before;
    world.run(20);
    assert_eq!((world.resizes().count(), world.pause()), (1, None));
}

#[test]
fn a_rollback_keeps_added_memory_unless_the_working_set_is_known_to_fit() {
    for (working_set, minor, memory_after) in
        [(Ok(1.0), "34", 1024 * MI), (Err(Unusable::Stale), "34", 1280 * MI), (Ok(1.0), "33", 1280 * MI)]
    {
        let signals = json!([signal("queue", "cpu"), signal("heap", "memory")]);
        let mut world = World::with_one_pod(json!({"signals": signals, "guards": latency_guard()["guards"]}));
        world.version = Version::of_minor(minor);
        for (query, reading) in [("queue", HIGH), ("heap", HIGH), ("latency", Ok(0.5)), ("working_set", working_set)] {
            world.read(query, reading);
        }
        world.run_until("ResizeApplied");
        world.read("latency", Ok(2.0));
        world.run_until("RollbackSucceeded");
        assert_eq!((world.request(Cpu), world.request(Memory)), (2000, memory_after));
        assert_eq!(world.records[0].pause.as_ref().unwrap().cause.contains("cannot lower"), minor == "33");
    }
}

#[test]
fn kubernetes_1_33_lowers_a_memory_limit_only_with_a_restart_and_still_resizes_cpu() {
    for (restarts, state, memory_after) in [(false, State::Unsupported, 1024 * MI), (true, State::Steady, 256 * MI)] {
        let signals = json!([signal("queue", "cpu"), signal("heap", "memory")]);
        let mut world = World::with_one_pod(json!({"signals": signals, "allowRestarts": true}));
        world.version = Version::of_minor("33+");
        world.pods[0].facts.containers[0].restarts_on_memory_resize = restarts;
        for (query, reading) in [("queue", HIGH), ("heap", LOW), ("working_set", Ok(1.0))] {
            world.read(query, reading);
        }
        world.run(100);
        assert_eq!((world.records[0].state, world.request(Cpu), world.request(Memory)), (state, 6000, memory_after));
    }
}

#[test]
fn a_resize_that_could_not_be_sent_while_its_data_was_fresh_is_not_sent_later() {
    let mut world = World::with_one_pod(json!({"deadline": "1h", "maxSampleAge": "1m"}));
    let before = world.pods.clone();
    world.read("queue", HIGH);
    world.run_until("ResizeDecided");
    let decided = world.resizes().next().unwrap().1.clone();
    world.records[0] = Record { size: decided.from, generation: 1, change: Some(decided), ..world.records[0].clone() };
    world.pods = before;
    world.now += SignedDuration::from_mins(1);
    world.tick();
    assert_eq!((world.count("ResizeExpired"), world.request(Cpu)), (1, 2000));
}
