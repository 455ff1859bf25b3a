use numapod_podspec::{PendingReason, PodFacts, ResizeState, Size};
use serde_json::{Value, json};

use crate::fixture::{Fixture, GI, MI, amounts, bare, container, fixed, guaranteed, pod};

type Pair = (Option<u64>, Option<u64>);

fn cpu(size: &Size) -> Pair {
    (size.cpu_request, size.cpu_limit)
}

fn both(amount: u64) -> Pair {
    (Some(amount), Some(amount))
}

fn reason(facts: &PodFacts) -> Option<PendingReason> {
    facts.pending_resize().map(|resize| resize.reason)
}

/// One Guaranteed container, with its CPUs at each stage.
fn resizing(desired: &str, admitted: &str, applied: &str) -> Fixture {
    pod([guaranteed("app", desired)]).reporting("app", amounts(admitted, "1Gi"), fixed(applied, "1Gi"))
}

fn burstable(request: &str, limit: &str) -> Value {
    json!({"requests": {"cpu": request}, "limits": {"cpu": limit}})
}

/// A pod-level budget as 1.35 and later report it.
fn budgeted(desired: &str, allocated: Value, in_force: Value) -> Fixture {
    pod([bare("app")])
        .with("spec.resources", fixed(desired, "1Gi"))
        .with("status.allocatedResources", allocated)
        .with("status.resources", in_force)
        .observed()
}

fn budget(size: &numapod_podspec::PodSize) -> &Size {
    size.pod.as_ref().expect("a pod-level budget")
}

#[test]
fn a_deferred_or_infeasible_resize_is_not_admitted() {
    for (name, why) in [("Deferred", PendingReason::Deferred), ("Infeasible", PendingReason::Infeasible)] {
        let on_1_33 = || resizing("6", "2", "2").pending(name);
        for fixture in [on_1_33(), on_1_33().observed()] {
            let facts = fixture.read();
            assert_eq!((cpu(&facts.admitted.containers[0]), reason(&facts)), (both(2000), Some(why)));
            assert_eq!(fixture.intent().demand.unwrap().cpus(), 2);
        }
    }
}

#[test]
fn an_admitted_resize_has_its_new_limits_before_they_are_in_force() {
    for fixture in [resizing("4", "4", "2").in_progress(), resizing("4", "4", "2").in_progress().observed()] {
        let facts = fixture.read();
        assert_eq!(cpu(&facts.admitted.containers[0]), both(4000));
        assert_eq!(cpu(&facts.applied.containers[0]), both(2000));
        assert_eq!(reason(&facts), Some(PendingReason::InProgress));
    }
}

#[test]
fn a_resize_deferred_behind_one_in_progress_keeps_three_sizes() {
    let facts = resizing("9", "3", "2").in_progress().pending("Deferred").observed().read();
    let sizes = [&facts.desired, &facts.admitted, &facts.applied].map(|size| cpu(&size.containers[0]));
    assert_eq!(sizes, [both(9000), both(3000), both(2000)]);
    assert_eq!(reason(&facts), Some(PendingReason::Deferred));
}

#[test]
fn a_spec_that_the_kubelet_has_not_answered_is_unobserved() {
    let behind = |fixture: Fixture| fixture.with("status.observedGeneration", 1);
    let after_a_refusal = behind(resizing("4", "2", "2").pending("Infeasible"));
    for fixture in [resizing("4", "2", "2"), behind(resizing("4", "2", "2")), after_a_refusal] {
        let facts = fixture.read();
        assert_eq!((cpu(&facts.admitted.containers[0]), reason(&facts)), (both(2000), Some(PendingReason::Unobserved)));
    }
}

#[test]
fn a_new_generation_that_changes_no_size_is_no_resize() {
    assert_eq!(reason(&resizing("2", "2", "2").with("status.observedGeneration", 1).read()), None);
    assert_eq!(reason(&pod([guaranteed("app", "2")]).read()), None);
}

#[test]
fn a_change_of_limits_waits_with_the_rest_of_its_resize() {
    let raised =
        || pod([container("app", burstable("1", "8"))]).reporting("app", json!({"cpu": "1"}), burstable("1", "2"));
    let limit = |fixture: Fixture| fixture.read().admitted.containers[0].cpu_limit;
    assert_eq!(limit(raised().pending("Infeasible").observed()), Some(2000));
    assert_eq!(limit(raised().with("status.observedGeneration", 1)), Some(2000));
    assert_eq!(limit(raised()), Some(2000), "1.33 has given no sign yet");
    assert_eq!(limit(raised().in_progress()), Some(8000));
    assert_eq!(limit(raised().in_progress().observed()), Some(8000));
}

#[test]
fn a_request_or_limit_that_a_deferred_resize_adds_is_not_admitted() {
    let fixture = pod([container("app", burstable("1", "1"))]).reporting("app", Value::Null, json!({}));
    assert_eq!(cpu(&fixture.pending("Deferred").observed().read().admitted.containers[0]), (None, None));
}

#[test]
fn a_container_that_was_never_created_keeps_the_size_known_before() {
    let earlier = pod([guaranteed("app", "2")]).read();
    let mut facts = pod([guaranteed("app", "64")]).pending("Infeasible").observed().read();
    assert!(!facts.admitted_is_known);
    facts.remember(&earlier);
    assert_eq!((&facts.admitted, &facts.applied), (&earlier.admitted, &earlier.admitted));
}

#[test]
fn a_failed_attempt_carries_the_kubelets_words() {
    let facts = resizing("1", "1", "2").condition("PodResizeInProgress", "Error").observed().read();
    let resize = facts.pending_resize().unwrap();
    assert_eq!((resize.failed, resize.message.as_str()), (true, "why"));
    assert_eq!(resize.since.unwrap().to_string(), "2026-01-02T03:04:05Z");
}

#[test]
fn what_a_container_inherits_from_its_pod_is_not_its_own_size() {
    let memory_only = json!({"requests": {"memory": "1Gi"}, "limits": {"memory": "1Gi"}});
    let facts = pod([container("app", memory_only)])
        .with("spec.resources", fixed("4", "2Gi"))
        .reporting("app", json!({"memory": "1Gi"}), fixed("4", "1Gi"))
        .read();
    assert_eq!((&facts.applied, reason(&facts)), (&facts.desired, None));
}

#[test]
fn a_request_above_what_shares_can_show_is_in_force() {
    let in_force = json!({"requests": amounts("256", "1Gi"), "limits": amounts("300", "1Gi")});
    let facts = pod([guaranteed("app", "300")]).reporting("app", amounts("300", "1Gi"), in_force).observed().read();
    assert_eq!((cpu(&facts.applied.containers[0]), reason(&facts)), (both(300_000), None));
}

#[test]
fn the_stale_status_of_a_finished_init_container_is_no_resize() {
    let stale = json!({
        "name": "setup", "state": {"terminated": {"exitCode": 0}},
        "allocatedResources": amounts("1", "1Gi"), "resources": fixed("1", "1Gi"),
    });
    let fixture = resizing("2", "2", "2").init(guaranteed("setup", "2")).push("status.initContainerStatuses", stale);
    assert_eq!(reason(&fixture.observed().read()), None);
}

#[test]
fn a_deferred_pod_level_resize_keeps_the_old_budget_without_overhead() {
    let in_force = json!({"requests": amounts("2229m", "1Gi"), "limits": amounts("2250m", "1144Mi")});
    let fixture = budgeted("6", amounts("2250m", "1144Mi"), in_force)
        .with("spec.overhead", amounts("250m", "120Mi"))
        .pending("Deferred");
    let facts = fixture.read();
    assert_eq!(cpu(budget(&facts.admitted)), both(2000));
    assert_eq!(budget(&facts.admitted).memory_limit, Some(GI));
    assert_eq!(facts.applied, facts.admitted);
    assert_eq!(facts.requests(&facts.applied).memory_bytes, 1144 * MI);
    assert_eq!(fixture.intent().demand.unwrap().budget, Some(2));
}

#[test]
fn a_pod_level_resize_in_progress_shows_the_old_budget_unrounded() {
    let in_force = json!({"requests": amounts("975m", "1Gi"), "limits": amounts("1", "1Gi")});
    let facts = budgeted("4", amounts("4", "1Gi"), in_force).in_progress().read();
    assert_eq!((cpu(budget(&facts.admitted)), cpu(budget(&facts.applied))), (both(4000), both(1000)));
}

#[test]
fn rounding_in_the_pod_cgroup_is_not_taken_for_a_size() {
    let desired = json!({"requests": amounts("1010m", "500M"), "limits": amounts("2005m", "1G")});
    let in_force = json!({"requests": amounts("1", "500M"), "limits": amounts("2010m", "999997440")});
    let facts = budgeted("1", amounts("1010m", "500M"), in_force).with("spec.resources", desired).in_progress().read();
    assert_eq!(facts.applied, facts.desired);
}

#[test]
fn a_foreign_write_to_the_pod_cgroup_is_no_resize() {
    let facts = budgeted("4", amounts("4", "1Gi"), fixed("9", "64Gi")).read();
    assert_eq!((&facts.applied, reason(&facts)), (&facts.desired, None));
}

#[test]
fn a_deferred_pod_level_limit_is_the_one_in_force() {
    let fixture =
        budgeted("1", json!({"cpu": "1"}), burstable("975m", "2")).with("spec.resources", burstable("3", "8"));
    assert_eq!(cpu(budget(&fixture.pending("Deferred").read().admitted)), (Some(1000), Some(2000)));
}

#[test]
fn pod_level_status_gives_no_budget_to_a_pod_without_one() {
    let fixture = resizing("2", "2", "2").with("status.resources", fixed("1999m", "1Gi"));
    let facts = fixture.with("status.allocatedResources", amounts("2", "1Gi")).observed().read();
    assert_eq!((&facts.applied.pod, reason(&facts)), (&None, None));
}

#[test]
fn a_resize_is_in_one_state() {
    for (fixture, state) in [
        (resizing("2", "2", "2").observed(), ResizeState::Settled),
        (resizing("6", "2", "2").pending("Deferred").observed(), ResizeState::Deferred),
        (resizing("6", "2", "2").pending("Infeasible").observed(), ResizeState::Infeasible),
        (resizing("4", "2", "2"), ResizeState::InFlight),
        (resizing("4", "4", "2").observed(), ResizeState::InFlight),
        (resizing("9", "3", "2").in_progress().pending("Deferred").observed(), ResizeState::InFlight),
        (resizing("2", "2", "2").with("status.observedGeneration", 1), ResizeState::InFlight),
    ] {
        assert_eq!(fixture.read().resize_state(), state);
    }
}

#[test]
fn the_status_shows_the_cpu_limit_unless_it_has_another() {
    let fixture = || resizing("4005m", "4005m", "4005m").observed();
    let shows = |cpu| fixture().with("status.resources", fixed(cpu, "1Gi")).read().status_shows_cpu_limit();
    assert_eq!(["4005m", "4010m", "2", "5"].map(shows), [true, true, false, false]);
    assert!(fixture().read().status_shows_cpu_limit());
}

#[test]
fn a_frozen_pod_level_limit_gives_way_to_what_the_containers_show() {
    let frozen = |app: Value, in_force| {
        let fixture = budgeted("1", json!({"cpu": "1"}), burstable("975m", "2")).with("spec.containers", json!([app]));
        let fixture = fixture.with("spec.resources", burstable("3", "8")).reporting("app", Value::Null, in_force);
        let facts = fixture.pending("Deferred").read();
        (budget(&facts.admitted).cpu_limit, facts.status_shows_cpu_limit())
    };
    assert_eq!(frozen(bare("app"), json!({"limits": {"cpu": "5"}})), (Some(5000), false));
    assert_eq!(frozen(container("app", burstable("1", "4")), burstable("1", "4")), (Some(4000), false));
    assert_eq!(frozen(container("app", burstable("1", "1")), burstable("1", "1")), (Some(2000), true));
}
