//! Tells each pod its outcome, in its condition and in events. Both are sent only when something changes.

use jiff::{SignedDuration, Timestamp};
use numapod_planner::{Claim, Placement, State};
use numapod_podspec::{ConditionReason, PlacedCondition, PodFacts};
use numapod_topology::{Machine, NodeSet};

use crate::clock::Clock;
use crate::event::{Effect, PodRef, Severity};
use crate::node::Node;
use crate::pod::Pod;
use crate::settings::Mode;

/// A condition that has not shown up on the pod after this long is sent again.
const RESEND: SignedDuration = SignedDuration::from_secs(10);
/// The message of a waiting pod counts free CPUs, and so changes with every neighbour.
const REWORD: SignedDuration = SignedDuration::from_secs(60);

/// What a pod has been told.
#[derive(Clone, Debug, Default)]
pub(crate) struct Told {
    /// The pod shows all that its last review found.
    pub is_current: bool,
    sent: Option<(Option<PlacedCondition>, Timestamp)>,
    shape: Option<Shape>,
    warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Shape {
    exclusive: Vec<String>,
    has_pool: bool,
    spills_memory: bool,
}

enum Wanted {
    Unchanged,
    /// Its CPUs are chosen, and not in force yet.
    Later,
    Absent,
    Present(ConditionReason, String),
}

impl Node {
    pub(crate) fn tell_pods(&mut self) {
        let Some(allocator) = self.allocator.as_ref().filter(|_| self.settings.mode != Mode::Audit) else { return };
        let (places, exposed) = (self.places(), self.exposed());
        let decide = |(uid, pod): (&std::sync::Arc<str>, &Pod)| match allocator.claim(uid) {
            _ if !places => Wanted::Absent,
            _ if pod.cgroup.is_none() || pod.is_ending() => Wanted::Unchanged,
            Some(claim) => of_claim(pod, claim, &self.machine, self.is_applied(pod, &exposed)),
            None => of_unclaimed(pod),
        };
        let wanted: Vec<Wanted> = self.pods.iter().filter(|(_, pod)| !pod.told.is_current).map(decide).collect();
        for ((uid, pod), wanted) in self.pods.iter_mut().filter(|(_, pod)| !pod.told.is_current).zip(wanted) {
            let Some(spec) = pod.spec.as_ref().filter(|_| !pod.deleted) else { continue };
            pod.told.is_current = pod.told.set_condition(&spec.facts, wanted, &mut self.clock, &mut self.outbox);
            if places && !pod.is_ending() {
                pod.told.warn(&spec.facts, &spec.intent.warnings, &mut self.outbox);
                pod.told.reshape(&spec.facts, allocator.claim(uid), &mut self.outbox);
            }
        }
    }
}

fn of_unclaimed(pod: &Pod) -> Wanted {
    let Some(intent) = pod.spec.as_ref().map(|spec| &spec.intent).filter(|intent| intent.demand.is_none()) else {
        return Wanted::Unchanged;
    };
    match intent.near_miss.as_ref().or(intent.required.then_some(&intent.reason)) {
        Some(cause) => Wanted::Present(ConditionReason::NotEligible, cause.clone()),
        None => Wanted::Absent,
    }
}

fn of_claim(pod: &Pod, claim: &Claim, machine: &Machine, is_applied: bool) -> Wanted {
    let Some(placement) = &claim.placement else {
        return Wanted::Present(ConditionReason::Waiting, claim.reason.to_string());
    };
    let summary = summarize(placement, machine, claim.demand.bind_memory.then_some(&pod.bound));
    let reason = if claim.state == State::Short { ConditionReason::Short } else { ConditionReason::Placed };
    // An adopted placement has lost its first reason, which the pod still shows.
    let current = pod.facts().and_then(|facts| facts.condition.as_ref());
    let is_current = |current: &PlacedCondition| current.reason == reason && current.message.starts_with(&summary);
    if is_applied && reason == ConditionReason::Placed && current.is_some_and(is_current) {
        return Wanted::Unchanged;
    }
    if is_applied {
        return Wanted::Present(reason, format!("{summary} {}", claim.reason));
    }
    let mut failures = pod.cgroups().flat_map(|cgroup| cgroup.deviations.iter()).filter(|deviation| deviation.is_shown);
    match failures.find_map(|deviation| deviation.failure.as_ref()) {
        Some(failure) => {
            let message = format!("CPUs {} are chosen, but are not in force: {}", placement.cpus, failure.error);
            Wanted::Present(ConditionReason::Waiting, message)
        }
        None => Wanted::Later,
    }
}

/// `CPUs 2-5 on NUMA node 0 (app: 2-4, pod pool: 5).`
fn summarize(placement: &Placement, machine: &Machine, bound: Option<&NodeSet>) -> String {
    let on = |nodes: &NodeSet| format!("NUMA node{} {nodes}", if nodes.len() == 1 { "" } else { "s" });
    let pool = Some(placement.pool()).filter(|pool| !pool.is_empty()).map(|pool| format!("pod pool: {pool}"));
    let parts: Vec<String> =
        placement.exclusive.iter().map(|(name, cpus)| format!("{name}: {cpus}")).chain(pool).collect();
    let memory = match bound {
        None => String::new(),
        Some(nodes) if nodes.is_empty() => " Memory is not bound: the pod had started, or the kubelet binds it.".into(),
        Some(nodes) => format!(" Memory is bound to {}.", on(nodes)),
    };
    format!("CPUs {} on {} ({}).{memory}", placement.cpus, on(&machine.nodes_of(&placement.cpus)), parts.join(", "))
}

impl Told {
    /// True if the pod has the wanted condition already.
    fn set_condition(&mut self, facts: &PodFacts, wanted: Wanted, clock: &mut Clock, outbox: &mut Vec<Effect>) -> bool {
        let wanted = match wanted {
            Wanted::Unchanged => return true,
            Wanted::Later => return false,
            Wanted::Absent => None,
            Wanted::Present(reason, message) => {
                Some(PlacedCondition { is_true: reason == ConditionReason::Placed, reason, message })
            }
        };
        if wanted == facts.condition {
            return true;
        }
        let reason = |condition: &Option<PlacedCondition>| condition.as_ref().map(|condition| condition.reason);
        let is_placed = |condition| reason(condition) == Some(ConditionReason::Placed);
        let last = self.sent.as_ref().map_or(&facts.condition, |(sent, _)| sent);
        let is_news = *last != wanted && (reason(last) != reason(&wanted) || is_placed(&wanted));
        if let Some((sent, at)) = self.sent.as_ref().filter(|_| !is_news)
            && !clock.passed(*at, if *sent == wanted { RESEND } else { REWORD })
        {
            return false;
        }
        if let Some(condition) = wanted.as_ref().filter(|_| is_news) {
            let severity = if is_placed(&wanted) { Severity::Normal } else { Severity::Warning };
            outbox.push(Effect::announce(facts, severity, condition.reason.as_str(), condition.message.clone()));
        }
        let transition = facts.condition.is_none() || is_placed(&facts.condition) != is_placed(&wanted);
        outbox.push(Effect::SetCondition { pod: PodRef::of(facts), condition: wanted.clone(), transition });
        self.sent = Some((wanted, clock.now));
        clock.passed(clock.now, RESEND);
        false
    }

    fn warn(&mut self, facts: &PodFacts, warnings: &[String], outbox: &mut Vec<Effect>) {
        if self.warnings != warnings {
            let new = warnings.iter().filter(|warning| !self.warnings.contains(warning));
            outbox.extend(
                new.map(|warning| Effect::announce(facts, Severity::Warning, "InvalidAnnotation", warning.clone())),
            );
            self.warnings = warnings.to_vec();
        }
    }

    fn reshape(&mut self, facts: &PodFacts, claim: Option<&Claim>, outbox: &mut Vec<Effect>) {
        let shape = claim.and_then(|claim| {
            let placement = claim.placement.as_ref()?;
            let exclusive = placement.exclusive.keys().cloned().collect();
            Some(Shape { exclusive, has_pool: !placement.pool().is_empty(), spills_memory: claim.spills_memory() })
        });
        let Some(before) =
            std::mem::replace(&mut self.shape, shape.clone()).filter(|before| Some(before) != shape.as_ref())
        else {
            return;
        };
        let after = shape.unwrap_or(Shape { exclusive: Vec::new(), has_pool: false, spills_memory: false });
        let only_in = |one: &Shape, other: &Shape, change: &str| -> Vec<String> {
            one.exclusive
                .iter()
                .filter(|name| !other.exclusive.contains(name))
                .map(|name| format!("{name} {change}"))
                .collect()
        };
        let mut changes =
            [only_in(&after, &before, "is now exclusive"), only_in(&before, &after, "is no longer exclusive")].concat();
        if before.has_pool != after.has_pool {
            changes
                .push(if after.has_pool { "the pod has a pod pool now" } else { "the pod pool is dissolved" }.into());
        }
        if !changes.is_empty() {
            outbox.push(Effect::announce(facts, Severity::Normal, "RolesChanged", changes.join("; ")));
        }
        if after.spills_memory && !before.spills_memory {
            let message =
                "The pod asks for a single NUMA node, but its memory has outgrown it, so the nearest was added";
            outbox.push(Effect::announce(facts, Severity::Warning, "MemorySpansNodes", message.into()));
        }
    }
}
