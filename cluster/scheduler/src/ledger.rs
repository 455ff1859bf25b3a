//! Every node's booking, and the pods that look for one. No I/O and no clock.
//!
//! A reservation lasts until the node lists its pod, or the pod ends. Counts of free CPUs could not tell a pod that has
//! left from one that has yet to arrive.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use numapod_fleet::{Arrival, Malformed, Node, Refusal, Verdict, score};
use numapod_podspec::PodFacts;

use crate::booking::{Booking, Reservation, Stage};
use crate::bookings::Bookings;
use crate::seen_pod::SeenPod;

/// The API server gives up on a request after a minute.
const BIND_MAY_LAND: SignedDuration = SignedDuration::from_secs(90);
const OFFER_TIME: SignedDuration = SignedDuration::from_secs(10);
/// A filter can come after its pod's deletion, which no later event tells of.
const UNWATCHED_TIME: SignedDuration = SignedDuration::from_mins(15);
/// A pod may be unschedulable for other reasons too, so the pause between its wakes doubles up to this.
const LONGEST_WAKE_PAUSE: SignedDuration = SignedDuration::from_secs(16);
/// Each is tried with every unschedulable pod, under the lock.
const MAX_GAINS_AT_ONCE: usize = 100;

#[derive(Default)]
pub(crate) struct Ledger {
    nodes: Bookings,
    /// By UID, the pods that want exclusive CPUs, until their node lists them.
    pods: HashMap<String, Pod>,
    /// The nodes that have gained room since pods were last woken.
    gained: BTreeSet<String>,
    passed: Option<Passed>,
    are_nodes_listed: bool,
    are_pods_listed: bool,
}

struct Pod {
    facts: Arc<PodFacts>,
    /// The nodes on which it has, or lately had, a reservation.
    reserved_on: Vec<String>,
    is_bound: bool,
    /// When a filter brought it, until the watch does.
    unwatched_since: Option<Timestamp>,
    /// When it was last left some nodes to preempt on.
    offered_at: Option<Timestamp>,
    is_unschedulable: bool,
    is_wake_due: bool,
    /// When it was last woken, and how often.
    wakes: Option<(Timestamp, u32)>,
}

/// The nodes that passed the last filter. The scheduler asks for their scores next.
#[derive(Default)]
struct Passed {
    uid: String,
    /// One a line.
    names: String,
    scores: Vec<u8>,
}

impl Passed {
    fn push(&mut self, name: &str, score: u8) {
        self.names.extend([name, "\n"]);
        self.scores.push(score);
    }
}

/// Why a bind is refused. The scheduler tries the pod again.
pub(crate) type Refused = &'static str;

impl Ledger {
    pub(crate) fn check_listed(&self) -> Result<(), Refused> {
        (self.are_nodes_listed && self.are_pods_listed).then_some(()).ok_or("numapod has not listed the cluster yet")
    }

    pub(crate) fn set_node(&mut self, name: &str, published: Option<Result<Node, Malformed>>, now: Timestamp) {
        let booking = self.nodes.get_or_add(name);
        let before = Vec::from_iter(booking.reservations().iter().map(|it| it.pod.uid.clone()));
        if booking.publish(published, now) && self.are_nodes_listed {
            self.gained.insert(name.into());
        }
        for uid in before.iter().filter(|uid| booking.of(uid).is_none()) {
            if self.pods.get(uid).is_some_and(|pod| pod.is_bound) {
                self.pods.remove(uid);
            }
        }
    }

    /// These are all the nodes that have a `NodePlacement`.
    pub(crate) fn nodes_listed(&mut self, names: &HashSet<String>, now: Timestamp) {
        let gone = Vec::from_iter(self.nodes.names().filter(|name| !names.contains(*name)).map(String::from));
        gone.iter().for_each(|name| self.set_node(name, None, now));
        if !std::mem::replace(&mut self.are_nodes_listed, true) {
            self.wake_all();
        }
    }

    /// These are the UIDs of all unfinished pods.
    pub(crate) fn pods_listed(&mut self, uids: &HashSet<String>, now: Timestamp) {
        let gone = self.pods.iter().filter(|(uid, pod)| !uids.contains(*uid) && pod.unwatched_since.is_none());
        Vec::from_iter(gone.map(|(uid, _)| uid.clone())).iter().for_each(|uid| self.remove_pod(uid, now));
        if !std::mem::replace(&mut self.are_pods_listed, true) {
            self.wake_all();
        }
    }

    /// Room may have come while no extender was running.
    fn wake_all(&mut self) {
        self.pods.values_mut().for_each(|pod| pod.is_wake_due = pod.is_unschedulable);
    }

    pub(crate) fn set_pod(&mut self, seen: SeenPod, now: Timestamp) {
        let SeenPod { facts, node, nominated, is_unschedulable, .. } = seen;
        let is_listed = |name: &String| {
            self.nodes.get(name).and_then(|it| it.published()?.ok()).is_some_and(|it| it.lists(&facts.uid))
        };
        let (arrival, uid) = (Arrival::new(&facts), &facts.uid);
        if !(arrival.wants_cpus() || arrival.is_required()) || node.as_ref().is_some_and(is_listed) {
            return self.remove_pod(uid, now);
        }
        let pod = self.pod(&facts, now);
        (pod.unwatched_since, pod.is_bound) = (None, node.is_some());
        pod.is_unschedulable = node.is_none() && arrival.is_required() && (is_unschedulable || pod.is_unschedulable);
        if let Some(node) = node {
            self.drop_reservations(uid, now, |name, _| name != node);
            self.reserve(&facts, &node, Stage::Bound, None, now);
            if self.nodes.get(&node).is_none_or(|booking| booking.of(uid).is_none()) {
                self.pods.remove(uid);
            }
            return;
        }
        let nominated = nominated.filter(|_| arrival.is_required());
        // An earlier nomination says nothing of the nodes that were offered since.
        let chosen = nominated.as_ref().filter(|node| !self.is_nominated(uid, node));
        self.drop_reservations(uid, now, |name, stage| match stage {
            Stage::Offered { .. } => chosen.is_some_and(|chosen| chosen != name),
            Stage::Nominated => nominated.as_deref() != Some(name),
            Stage::Binding { .. } | Stage::Bound => false,
        });
        let is_further =
            |node: &String| self.nodes.get(node).and_then(|it| it.of(uid)).is_some_and(|it| !it.stage.is_preempting());
        if let Some(node) = nominated.filter(|node| !is_further(node)) {
            self.reserve(&facts, &node, Stage::Nominated, None, now);
        }
    }

    pub(crate) fn remove_pod(&mut self, uid: &str, now: Timestamp) {
        self.drop_reservations(uid, now, |_, _| true);
        self.pods.remove(uid);
    }

    fn pod(&mut self, facts: &Arc<PodFacts>, now: Timestamp) -> &mut Pod {
        let pod = self.pods.entry(facts.uid.clone()).or_insert_with(|| Pod {
            facts: facts.clone(),
            reserved_on: Vec::new(),
            is_bound: false,
            unwatched_since: Some(now),
            offered_at: None,
            is_unschedulable: false,
            is_wake_due: false,
            wakes: None,
        });
        pod.facts = facts.clone();
        pod
    }

    /// Without `victims`, a reservation that is there keeps its own.
    fn reserve(&mut self, pod: &Arc<PodFacts>, node: &str, stage: Stage, victims: Option<Vec<String>>, now: Timestamp) {
        let reserved_on = &mut self.pod(pod, now).reserved_on;
        if !reserved_on.iter().any(|name| name == node) {
            reserved_on.push(node.into());
        }
        self.edit(node, now, |reservations| match reservations.iter_mut().find(|it| it.pod.uid == pod.uid) {
            Some(own) => {
                *own = Reservation { pod: pod.clone(), victims: victims.unwrap_or(own.victims.clone()), stage }
            }
            None => reservations.push(Reservation { pod: pod.clone(), victims: victims.unwrap_or_default(), stage }),
        });
    }

    fn drop_reservations(&mut self, uid: &str, now: Timestamp, is_dropped: impl Fn(&str, Stage) -> bool) {
        let Some(pod) = self.pods.get_mut(uid) else { return };
        let stage = |name: &String| Some(self.nodes.get(name)?.of(uid)?.stage);
        pod.reserved_on.retain(|name| stage(name).is_some());
        let dropped = pod.reserved_on.extract_if(.., |name| stage(name).is_some_and(|it| is_dropped(name, it)));
        for name in Vec::from_iter(dropped) {
            self.edit(&name, now, |reservations| reservations.retain(|it| it.pod.uid != uid));
        }
    }

    fn edit(&mut self, node: &str, now: Timestamp, edit: impl FnOnce(&mut Vec<Reservation>)) {
        if self.nodes.get_or_add(node).edit(now, edit) {
            self.gained.insert(node.into());
        }
    }

    fn judge(&self, arrival: &mut Arrival, node: &str, now: Timestamp) -> Verdict {
        Self::rate(arrival, self.nodes.get(node), now).0
    }

    /// With the score.
    fn rate(arrival: &mut Arrival, booking: Option<&Booking>, now: Timestamp) -> (Verdict, u8) {
        // A pod's own reservation is not in its way. Its victims count as gone: the scheduler offers the node only once
        // they are, and a refusal because the node is a second behind would have it preempt again elsewhere.
        let verdict = match booking.and_then(|it| it.own_view(arrival.pod)) {
            Some(view) => arrival.judge(Some(Ok(&view)), now),
            None => arrival.judge(booking.and_then(Booking::node), now),
        };
        // A bind there might have to wait until the node has listed some.
        let is_crowded = booking.is_some_and(Booking::is_crowded);
        (verdict, score(if is_crowded { verdict.and(Err(Refusal::NoRoom)) } else { verdict }))
    }

    /// Why each node refuses the pod, if it does.
    pub(crate) fn filter<'a>(
        &mut self,
        pod: &Arc<PodFacts>,
        nodes: impl Iterator<Item = &'a str>,
        now: Timestamp,
    ) -> Vec<Option<Refusal>> {
        let (mut arrival, mut passed) = (Arrival::new(pod), Passed { uid: pod.uid.clone(), ..Passed::default() });
        let is_required = arrival.is_required();
        // In a loop of their own, the look-ups wait for memory together.
        let nodes = Vec::from_iter(nodes.map(|node| (node, is_required.then(|| self.nodes.get(node)))));
        let refusals = Vec::from_iter(nodes.into_iter().map(|(node, booking)| {
            let (verdict, score) = Self::rate(&mut arrival, booking?, now);
            verdict.map(|_| passed.push(node, score)).err()
        }));
        self.passed = Some(passed).filter(|_| is_required);
        // A bind brings no spec.
        if is_required || arrival.wants_cpus() {
            let known = self.pod(pod, now);
            known.is_unschedulable = is_required && refusals.iter().all(Option::is_some);
        }
        refusals
    }

    /// `None` for a pod to which all nodes are the same.
    pub(crate) fn scores<'a>(
        &mut self,
        pod: &PodFacts,
        nodes: impl Iterator<Item = &'a str> + Clone,
        now: Timestamp,
    ) -> Option<Vec<u8>> {
        let mut arrival = Some(Arrival::new(pod)).filter(Arrival::wants_cpus)?;
        match self.passed.take() {
            Some(passed) if passed.uid == pod.uid && passed.names.lines().eq(nodes.clone()) => Some(passed.scores),
            _ => Some(nodes.map(|node| Self::rate(&mut arrival, self.nodes.get(node), now).1).collect()),
        }
    }

    /// Keeps the nodes on which these victims would make room for a `required` pod, and holds that room for it.
    pub(crate) fn preempt(&mut self, pod: &Arc<PodFacts>, victims: &mut BTreeMap<String, Vec<String>>, now: Timestamp) {
        let mut arrival = Arrival::new(pod);
        if !arrival.is_required() {
            return;
        }
        if self.is_evicting_for(&pod.uid, now) {
            victims.clear();
            // Its node may have become useless to it, and then nothing else brings it back soon.
            return self.wake_again(&pod.uid);
        }
        victims.retain(|node, victims| {
            let Some(booking) = self.nodes.get(node) else { return false };
            // The scheduler names no victim that is gone, but the node may still list it.
            victims.extend(booking.ending_victims(&pod.uid));
            victims.sort();
            victims.dedup();
            booking.without(pod, victims).is_some_and(|after| arrival.judge(Some(Ok(&after)), now).is_ok())
        });
        // kube-scheduler does not prefer the node on which it has already evicted.
        let nominated = victims.keys().find(|node| self.is_nominated(&pod.uid, node)).cloned();
        victims.retain(|node, _| nominated.as_ref().is_none_or(|only| only == node));
        let stage = if nominated.is_some() { Stage::Nominated } else { Stage::Offered { until: now + OFFER_TIME } };
        for (node, victims) in victims {
            self.reserve(pod, node, stage, Some(victims.clone()), now);
            self.pod(pod, now).offered_at = Some(now);
        }
    }

    fn is_nominated(&self, uid: &str, node: &str) -> bool {
        self.nodes.get(node).and_then(|booking| booking.of(uid)).is_some_and(|it| it.stage == Stage::Nominated)
    }

    /// kube-scheduler evicts in the background. It can try the pod again before it has seen its own nomination or the
    /// last victim's deletion, and would then evict on a second node.
    fn is_evicting_for(&self, uid: &str, now: Timestamp) -> bool {
        let holds_room = |node: &String| self.nodes.get(node).is_some_and(|booking| booking.of(uid).is_some());
        self.pods.get(uid).is_some_and(|pod| {
            pod.offered_at.is_some_and(|at| now < at + OFFER_TIME) && pod.reserved_on.iter().any(holds_room)
        })
    }

    /// Checks again and reserves, as the pods before this one were not all bound yet when it was filtered.
    pub(crate) fn begin_bind(&mut self, uid: &str, node: &str, now: Timestamp) -> Result<(), Refused> {
        self.check_listed()?;
        // It wants no exclusive CPUs, or it is gone or bound, and then the API server refuses it.
        let Some(pod) = self.pods.get(uid).filter(|pod| !pod.is_bound).map(|pod| pod.facts.clone()) else {
            return Ok(());
        };
        let mut arrival = Arrival::new(&pod);
        let verdict = self.judge(&mut arrival, node, now);
        if let Some(refusal) = verdict.err().filter(|_| arrival.is_required()) {
            return Err(refusal.as_str());
        }
        // A dead agent's reservations do not end, and this pod may have no other node.
        let booking = self.nodes.get(node).filter(|_| verdict != Err(Refusal::NoLiveAgent));
        if booking.is_some_and(|booking| !booking.takes_in_any_order(&pod)) {
            return Err("other pods are on their way to the node, and there is not room for all in every order");
        }
        self.drop_reservations(uid, now, |name, stage| stage.is_preempting() && name != node);
        self.reserve(&pod, node, Stage::Binding { until: now + BIND_MAY_LAND }, None, now);
        Ok(())
    }

    /// Only for a bind that surely failed, and so is the only one that may have landed.
    pub(crate) fn abandon_bind(&mut self, uid: &str, node: &str, now: Timestamp) {
        self.drop_reservations(uid, now, |name, stage| name == node && stage != Stage::Bound);
    }

    /// Whether an earlier bind of the pod to this node may yet succeed.
    pub(crate) fn is_binding(&self, uid: &str, node: &str) -> bool {
        self.nodes.get(node).and_then(|booking| booking.of(uid)).is_some_and(|it| !it.stage.is_preempting())
    }

    pub(crate) fn expire(&mut self, now: Timestamp) {
        for uid in
            Vec::from_iter(self.pods.iter().filter(|(_, pod)| !pod.reserved_on.is_empty()).map(|(uid, _)| uid.clone()))
        {
            self.drop_reservations(&uid, now, |_, stage| stage.is_over(now));
        }
        let is_forgotten = |pod: &Pod| pod.unwatched_since.is_some_and(|since| since + UNWATCHED_TIME <= now);
        self.pods.retain(|_, pod| !pod.reserved_on.is_empty() || !is_forgotten(pod));
        self.nodes.drop_empty();
    }

    /// Up to `most` unschedulable pods that a node now has room for, the highest priority and then the oldest first.
    pub(crate) fn take_wakes(&mut self, most: usize, now: Timestamp) -> Vec<Arc<PodFacts>> {
        if self.check_listed().is_err() {
            return Vec::new();
        }
        let gained = Vec::from_iter(std::iter::from_fn(|| self.gained.pop_first()).take(MAX_GAINS_AT_ONCE));
        let fits = |(_, pod): &(&String, &Pod)| {
            let mut arrival = Arrival::new(&pod.facts);
            gained.iter().any(|node| self.judge(&mut arrival, node, now).is_ok())
        };
        let asleep = self.pods.iter().filter(|(_, pod)| !gained.is_empty() && pod.is_unschedulable && !pod.is_wake_due);
        for uid in Vec::from_iter(asleep.filter(fits).map(|(uid, _)| uid.clone())) {
            self.wake_again(&uid);
        }

        let has_paused = |&(at, count): &(Timestamp, u32)| {
            at + SignedDuration::from_secs(1 << count.min(8)).min(LONGEST_WAKE_PAUSE) <= now
        };
        let is_due = |pod: &&mut Pod| pod.is_wake_due && !pod.is_bound && pod.wakes.as_ref().is_none_or(has_paused);
        let mut due = Vec::from_iter(self.pods.values_mut().filter(is_due));
        due.sort_by_key(|pod| (std::cmp::Reverse(pod.facts.priority), pod.facts.created));
        let wake = |pod: &mut Pod| {
            (pod.is_wake_due, pod.wakes) = (false, Some((now, pod.wakes.map_or(0, |(_, count)| count + 1))));
            pod.facts.clone()
        };
        due.into_iter().take(most).map(wake).collect()
    }

    pub(crate) fn wake_again(&mut self, uid: &str) {
        self.pods.get_mut(uid).into_iter().for_each(|pod| pod.is_wake_due = true);
    }

    pub(crate) fn bookings(&self) -> impl Iterator<Item = &Booking> {
        self.nodes.values()
    }

    pub(crate) fn unschedulable_pods(&self) -> usize {
        self.pods.values().filter(|pod| pod.is_unschedulable).count()
    }
}
