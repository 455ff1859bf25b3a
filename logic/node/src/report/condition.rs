//! The `numapod.io/Placed` condition that a pod should have, and when to send it.

use jiff::SignedDuration;
use numapod_planner::{Claim, Placement, State};
use numapod_podspec::{ConditionReason, PlacedCondition, PodFacts};
use numapod_topology::{Machine, NodeSet};

use super::devices::{NOT_ALIGNED, not_aligned};
use super::progress::Progress;
use crate::claims::{Claims, Placer};
use crate::clock::Clock;
use crate::effect::{Effect, PodRef, Severity};
use crate::history::PodHistory;
use crate::observed::{Container, Pod, Spec};

/// A condition that has not shown up on the pod after this long is sent again.
const RESEND: SignedDuration = SignedDuration::from_secs(10);
/// The message of a waiting pod counts free CPUs, and so changes with every neighbour.
const REWORD: SignedDuration = SignedDuration::from_secs(60);

pub(super) enum Wanted {
    Unchanged,
    Absent,
    Present(PlacedCondition),
}

fn present(reason: ConditionReason, message: String) -> Wanted {
    Wanted::Present(PlacedCondition { reason, message, is_true: reason == ConditionReason::Placed })
}

/// Whether a pod had exclusive CPUs and is no longer eligible. Opting out is how a user accepts that.
pub(super) fn has_lost_cpus(uid: &str, pod: &Pod, claims: &Claims, history: Option<&PodHistory>) -> bool {
    let Some(Spec { facts, intent, .. }) = &pod.spec else { return false };
    let has_cpus = |it: &PlacedCondition| matches!(it.reason, ConditionReason::Placed | ConditionReason::Short);
    let had_cpus = history.is_some_and(|it| it.had_cpus)
        || facts.has_lost_cpus()
        || facts.condition.as_ref().is_some_and(has_cpus);
    // A pod has its CPUs before its containers start, so another's cpuset at a first start is no loss.
    let was_pinned = |container: &Container| {
        let mut exclusive = intent.demand.iter().flat_map(|demand| &demand.exclusive);
        container.cgroup.had_record && exclusive.any(|(name, _)| container.name.as_ref() == Some(name))
    };
    let is_taken =
        claims.obstacles.contains_key(uid) && (facts.has_lost_cpus() || pod.containers.iter().any(was_pinned));
    let has_none = (intent.demand.is_none() || is_taken) && claims.of(uid).is_none();
    claims.placer == Placer::Numapod && had_cpus && has_none && !facts.is_opted_out() && !pod.is_ending()
}

pub(super) fn wanted(
    uid: &str,
    pod: &Pod,
    awaits_devices: bool,
    claims: &Claims,
    progress: Option<&Progress>,
    history: &PodHistory,
) -> Wanted {
    let Some(Spec { facts, intent, .. }) = &pod.spec else { return Wanted::Unchanged };
    let wanted = match claims.of(uid) {
        _ if claims.placer != Placer::Numapod => Wanted::Absent,
        _ if pod.cgroup.is_none() || pod.is_ending() => Wanted::Unchanged,
        Some(_) if progress == Some(&Progress::Acknowledged) && awaits_devices => Wanted::Unchanged,
        Some(claim) => of_claim(pod, claim, claims.allocator.machine(), claims.bound.get(uid), progress),
        None if has_lost_cpus(uid, pod, claims, Some(history)) => {
            Wanted::Present(PlacedCondition::lost_cpus(claims.obstacles.get(uid).unwrap_or(&intent.reason), false))
        }
        None => match claims.obstacles.get(uid).or(intent.near_miss.as_ref()) {
            Some(cause) => present(ConditionReason::NotEligible, cause.clone()),
            None if intent.demand.is_some() => Wanted::Unchanged,
            None if intent.required => present(ConditionReason::NotEligible, intent.reason.clone()),
            None => Wanted::Absent,
        },
    };
    // A readiness gate holds a pod back, and never takes it out of its Services.
    let sent = history.sent.as_ref().and_then(|(sent, _)| sent.as_ref());
    let was_true = facts.condition.iter().chain(sent).any(|condition| condition.is_true);
    let (reason, message) = match wanted {
        _ if !(facts.gates_on_placed && was_true) => return wanted,
        Wanted::Unchanged => return wanted,
        Wanted::Present(condition) => (condition.reason, condition.message),
        Wanted::Absent if claims.placer == Placer::Numapod => (ConditionReason::NotEligible, intent.reason.clone()),
        Wanted::Absent => (
            ConditionReason::Released,
            "numapod no longer places this pod. The condition stays for its readiness gate".into(),
        ),
    };
    Wanted::Present(PlacedCondition { reason, message, is_true: true })
}

fn of_claim(
    pod: &Pod,
    claim: &Claim,
    machine: &Machine,
    bound: Option<&NodeSet>,
    progress: Option<&Progress>,
) -> Wanted {
    let Some(placement) = &claim.placement else { return present(ConditionReason::Waiting, claim.reason.to_string()) };
    // Until a container shows, nothing says that the runtime puts them where numapod can pin them. A gate cannot be
    // taken back, so it waits for one with a name.
    let is_gated = pod.facts().is_some_and(|facts| facts.gates_on_placed);
    let is_found = pod.containers.iter().any(|container| !is_gated || container.is_found());
    match progress {
        Some(Progress::Acknowledged) if is_found => {
            let devices = not_aligned(pod, &machine.nodes_of(&placement.cpus));
            let summary = summarize(placement, machine, claim.demand.bind_memory, bound) + &devices;
            let reason = if claim.state == State::Short { ConditionReason::Short } else { ConditionReason::Placed };
            // An adopted placement has lost its first reason, which the pod still shows.
            let is_current = |it: &PlacedCondition| {
                let rest = it.message.strip_prefix(&summary);
                it.reason == reason && it.is_true && rest.is_some_and(|rest| !rest.starts_with(NOT_ALIGNED))
            };
            if reason == ConditionReason::Placed
                && pod.facts().and_then(|it| it.condition.as_ref()).is_some_and(is_current)
            {
                return Wanted::Unchanged;
            }
            present(reason, format!("{summary} {}", claim.reason))
        }
        Some(Progress::Failed(error)) => present(
            ConditionReason::Waiting,
            format!("CPUs {} are chosen, but are not in force: {error}", placement.cpus),
        ),
        _ => Wanted::Unchanged,
    }
}

/// `CPUs 2-5 on NUMA node 0 (app: 2-4, pod pool: 5).` [`PlacedCondition::cpus`] reads its start back.
fn summarize(placement: &Placement, machine: &Machine, asks_to_bind: bool, bound: Option<&NodeSet>) -> String {
    let on = |nodes: &NodeSet| format!("NUMA node{} {nodes}", if nodes.len() == 1 { "" } else { "s" });
    let pool = Some(placement.pool()).filter(|pool| !pool.is_empty()).map(|pool| format!("pod pool: {pool}"));
    let parts: Vec<String> =
        placement.exclusive.iter().map(|(name, cpus)| format!("{name}: {cpus}")).chain(pool).collect();
    let memory = match bound {
        Some(nodes) => format!(" Memory is bound to {}.", on(nodes)),
        None if asks_to_bind => " Memory is not bound: the pod had started, or the kubelet binds it.".into(),
        None => String::new(),
    };
    format!("CPUs {} on {} ({}).{memory}", placement.cpus, on(&machine.nodes_of(&placement.cpus)), parts.join(", "))
}

/// Sends the condition if the pod lacks it, with an event if it is news.
pub(super) fn send(
    facts: &PodFacts,
    wanted: Wanted,
    history: &mut PodHistory,
    clock: &Clock,
    effects: &mut Vec<Effect>,
) {
    let wanted = match wanted {
        Wanted::Unchanged => return,
        Wanted::Absent => None,
        Wanted::Present(condition) => Some(condition),
    };
    if wanted == facts.condition {
        return;
    }
    let state =
        |condition: &Option<PlacedCondition>| condition.as_ref().map(|it| (it.reason, it.is_true, it.is_lost_cpus()));
    let is_placed = wanted.as_ref().is_some_and(|condition| condition.reason == ConditionReason::Placed);
    let last = history.sent.as_ref().map_or(&facts.condition, |(sent, _)| sent);
    let is_news = *last != wanted && (state(last) != state(&wanted) || is_placed);
    if let Some((sent, at)) = history.sent.as_ref().filter(|_| !is_news)
        && !clock.passed(*at, if *sent == wanted { RESEND } else { REWORD })
    {
        return;
    }
    if let Some(condition) = wanted.as_ref().filter(|_| is_news) {
        let is_normal = is_placed || condition.reason == ConditionReason::Released;
        let severity = if is_normal { Severity::Normal } else { Severity::Warning };
        effects.push(Effect::announce(facts, severity, condition.reason.as_str(), condition.message.clone()));
    }
    let status = |condition: &Option<PlacedCondition>| condition.as_ref().map(|it| it.is_true);
    let transition = status(&facts.condition) != status(&wanted);
    effects.push(Effect::SetCondition { pod: PodRef::of(facts), condition: wanted.clone(), transition });
    history.sent = Some((wanted, clock.now));
    clock.passed(clock.now, RESEND);
}
