use numapod_podspec::{ConditionReason, PlacedCondition, PodFacts};

use super::{admission, effects, snapshot};
use crate::clock::Clock;
use crate::effect::{Admission, Effect};
use crate::event::{Event, Phase, RuntimeContainer};
use crate::fixture::*;
use crate::settings::Mode;

/// The condition that is sent in this cycle, if any.
fn sent(node: &mut Fixture) -> Option<Option<PlacedCondition>> {
    let (outcome, history) = (node.cycle().outcome, std::mem::take(&mut node.history));
    let (claims, clock) = (node.claims.as_ref().unwrap(), Clock::at(node.now));
    let (effects, history) =
        effects(&node.observed, Default::default(), claims, &outcome, history, &node.settings, &clock);
    node.history = history;
    effects
        .into_iter()
        .find_map(|effect| if let Effect::SetCondition { condition, .. } = effect { Some(condition) } else { None })
}

fn state(condition: Option<Option<PlacedCondition>>) -> Option<(ConditionReason, bool)> {
    condition.unwrap().map(|condition| (condition.reason, condition.is_true))
}

#[test]
fn a_pod_is_placed_only_once_systemd_has_acknowledged_its_neighbours_too() {
    let mut node = Fixture::with([single("db", "2"), single("web", "500m")]);
    node.observe(Event::SystemdConnected(true));
    while [BEST_EFFORT, BURSTABLE, pod("db"), container("db", "app")].iter().any(|id| {
        node.write();
        node.answer(id)
    }) {}
    assert_eq!(sent(&mut node), None);
    node.settle();
    assert_eq!(state(sent(&mut node)), Some((ConditionReason::Placed, true)));
}

#[test]
fn a_gate_stays_open_through_any_resize_and_a_release() {
    let gated = |cpu| PodFacts { gates_on_placed: true, ..single("db", cpu) };
    let mut node = Fixture::with([gated("2")]);
    node.settle();
    let condition = sent(&mut node).unwrap();
    for (cpu, reason) in [("9", ConditionReason::Short), ("2500m", ConditionReason::NotEligible)] {
        node.observe(Event::Pod(Box::new(PodFacts { condition: condition.clone(), ..gated(cpu) })));
        node.settle();
        assert_eq!(state(sent(&mut node)), Some((reason, true)));
    }
    node.settings.mode = Mode::Release;
    assert_eq!(state(sent(&mut node)), Some((ConditionReason::Released, true)));
}

#[test]
fn a_pod_that_lost_its_cpus_says_so_in_its_condition_and_the_snapshot() {
    let mut node = Fixture::with([single("db", "2")]);
    node.settle();
    sent(&mut node);
    node.observe(Event::Pod(Box::new(single("db", "500m"))));
    node.settle();
    assert!(sent(&mut node).unwrap().unwrap().is_lost_cpus());
    let outcome = node.cycle().outcome;
    assert!(
        snapshot(&node.observed, node.claims.as_ref(), &outcome, &node.history, &node.settings, node.now).pods[0]
            .lost_cpus
    );
}

#[test]
fn a_pod_whose_container_the_runtime_moves_has_lost_its_cpus() {
    let mut node = Fixture::with([single("db", "2")]);
    node.settle();
    sent(&mut node);
    node.observed.pods.get_mut("db").unwrap().containers[0].resources.cpus = Some(set("0").into());
    node.settle();
    let condition = sent(&mut node).unwrap().unwrap();
    assert!(condition.is_lost_cpus() && condition.message.contains("the runtime set"), "{condition:?}");
}

#[test]
fn a_pod_whose_cgroups_stay_empty_as_in_a_sandbox_is_not_placed() {
    let mut node = Fixture::stopped();
    node.run(single("db", "2"));
    node.files.get_mut(&container("db", "app")).unwrap().populated = false;
    node.observed.pods.get_mut("db").unwrap().containers[0].cgroup.was_populated = false;
    node.start();
    node.settle();
    assert_eq!(sent(&mut node), None);
    node.wait(11);
    node.settle();
    assert_eq!(state(sent(&mut node)), Some((ConditionReason::NotEligible, false)));
}

#[test]
fn a_container_that_the_spec_lacks_so_far_is_held_at_its_start() {
    let mut node = Fixture::with([single("db", "2")]);
    node.settle();
    let admit = |node: &mut Fixture| {
        let outcome = node.cycle().outcome;
        admission("db", &node.observed, node.claims.as_ref(), &outcome, &node.settings)
    };
    assert!(matches!(admit(&mut node), Admission::Start));

    let shell = container("db", "shell");
    node.files.insert(shell.clone(), Default::default());
    node.set(&shell, numapod_cgroupv2::Setting::CpuWeight(1));
    let (pod_uid, id, name, resources) = ("db".into(), "shell".into(), "shell".into(), Default::default());
    let (phase, has_devices, cpu_shares) = (Phase::Starting, false, None);
    node.observe(Event::Container(RuntimeContainer { pod_uid, id, name, phase, has_devices, cpu_shares, resources }));
    assert!(matches!(admit(&mut node), Admission::Undecided(cause) if cause.contains("a container's spec")));
}

#[test]
fn a_pod_that_is_ending_is_published_so_and_one_that_awaits_its_cgroup_after_a_reboot_keeps_its_room() {
    let mut node = Fixture::with([single("db", "2")]);
    node.settle();
    let condition = sent(&mut node).unwrap();
    node.observe(Event::Pod(Box::new(PodFacts { terminating: true, ..single("db", "2") })));
    node.observe(Event::Pod(Box::new(PodFacts { condition, ..single("rebooted", "2") })));
    node.observe(Event::Pod(Box::new(single("new", "2"))));
    let outcome = node.cycle().outcome;
    let snapshot = snapshot(&node.observed, node.claims.as_ref(), &outcome, &node.history, &node.settings, node.now);
    let claims = snapshot.allocation.unwrap().claims;
    assert_eq!(
        (Vec::from_iter(claims.pods.into_keys()).join(" "), claims.ending),
        ("db rebooted".into(), vec!["db".into()])
    );
}
