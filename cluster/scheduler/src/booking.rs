//! One node: what its agent has published, and the pods on their way that it does not list yet.

use std::sync::Arc;

use jiff::Timestamp;
use numapod_fleet::{Arrival, Malformed, Node, Standing};
use numapod_podspec::PodFacts;

/// Enough for every order of five unlike pods, or of any number of replicas.
const MAX_TRIALS: usize = 400;

#[derive(Clone)]
pub(crate) struct Reservation {
    pub pod: Arc<PodFacts>,
    /// The pods that are preempted for it.
    pub victims: Vec<String>,
    pub stage: Stage,
}

impl Reservation {
    /// kube-scheduler holds no room for a preemptor against a more important pod.
    fn is_in_the_way_of(&self, pod: &PodFacts) -> bool {
        self.pod.uid != pod.uid && (!self.stage.is_preempting() || self.pod.priority >= pod.priority)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// One of the nodes that the scheduler chooses from for a preemption. Its choice soon shows in the pod.
    Offered {
        until: Timestamp,
    },
    Nominated,
    /// A bind that has not been answered may still succeed.
    Binding {
        until: Timestamp,
    },
    Bound,
}

impl Stage {
    pub(crate) fn is_preempting(self) -> bool {
        matches!(self, Self::Offered { .. } | Self::Nominated)
    }

    pub(crate) fn is_over(self, now: Timestamp) -> bool {
        matches!(self, Self::Offered { until } | Self::Binding { until } if until <= now)
    }
}

#[derive(Default)]
pub(crate) struct Booking {
    published: Option<Result<Node, Malformed>>,
    reservations: Vec<Reservation>,
    /// The node once they have all arrived. `None` if there are none.
    booked: Option<Box<Node>>,
}

impl Booking {
    pub(crate) fn published(&self) -> Option<Result<&Node, &Malformed>> {
        self.published.as_ref().map(Result::as_ref)
    }

    /// With its reservations.
    pub(crate) fn node(&self) -> Option<Result<&Node, &Malformed>> {
        self.booked.as_deref().map(Ok).or_else(|| self.published())
    }

    pub(crate) fn reservations(&self) -> &[Reservation] {
        &self.reservations
    }

    pub(crate) fn of(&self, uid: &str) -> Option<&Reservation> {
        self.reservations.iter().find(|it| it.pod.uid == uid)
    }

    /// Those of a pod's victims that the node knows to be leaving. The eviction of any other may have failed.
    pub(crate) fn ending_victims(&self, uid: &str) -> Vec<String> {
        let (Some(Ok(node)), Some(own)) = (self.published(), self.of(uid)) else { return Vec::new() };
        own.victims.iter().filter(|victim| node.ending.contains(victim)).cloned().collect()
    }

    /// True if a pod might now fit that did not before. So for [`Self::edit`].
    pub(crate) fn publish(&mut self, published: Option<Result<Node, Malformed>>, now: Timestamp) -> bool {
        let before = std::mem::replace(&mut self.published, published).and_then(Result::ok);
        let before = self.booked.take().map(|booked| *booked).or(before);
        self.rebook();
        self.has_gained(before.as_ref(), now)
    }

    pub(crate) fn edit(&mut self, now: Timestamp, edit: impl FnOnce(&mut Vec<Reservation>)) -> bool {
        edit(&mut self.reservations);
        let before = self.booked.take();
        self.rebook();
        before.is_some_and(|before| self.has_gained(Some(&before), now))
    }

    fn rebook(&mut self) {
        if let Some(Ok(node)) = &self.published {
            let will_be_listed = |pod: &PodFacts| node.places() && node.demand(pod, &pod.desired).is_some();
            self.reservations
                .retain(|it| !node.lists(&it.pod.uid) && (it.stage != Stage::Bound || will_be_listed(&it.pod)));
            // Another replica may have answered its preemption, but the node knows who is leaving.
            let nominated = self.reservations.iter_mut().filter(|it| it.stage == Stage::Nominated);
            nominated.filter(|it| it.victims.is_empty()).for_each(|it| it.victims = node.ending.clone());
        }
        self.booked = (!self.reservations.is_empty()).then(|| self.behind(|_| true).map(Box::new)).flatten();
    }

    fn has_gained(&self, before: Option<&Node>, now: Timestamp) -> bool {
        let takes_pods = |node: &&Node| node.places() && node.standing(now) == Standing::Live;
        let Some(after) = self.node().and_then(Result::ok).filter(takes_pods) else { return false };
        before
            .filter(takes_pods)
            .is_none_or(|before| before.rules != after.rules || after.outlook.has_room_beyond(&before.outlook))
    }

    fn behind(&self, counts: impl Fn(&Reservation) -> bool) -> Option<Node> {
        let mut node = self.published()?.ok()?.clone();
        self.reservations.iter().filter(|it| counts(it)).for_each(|it| node.reserve(&it.pod, &it.victims));
        Some(node)
    }

    /// The node as this pod would find it, after its victims and behind the reservations that are in its way.
    pub(crate) fn without(&self, pod: &PodFacts, victims: &[String]) -> Option<Node> {
        let mut node = self.behind(|it| it.is_in_the_way_of(pod) && !victims.contains(&it.pod.uid))?;
        node.release(victims);
        Some(node)
    }

    /// The same with the victims that it has here. `None` if that is [`Self::node`].
    pub(crate) fn own_view(&self, pod: &PodFacts) -> Option<Node> {
        self.reservations.iter().find(|it| !it.is_in_the_way_of(pod))?;
        self.without(pod, self.of(&pod.uid).map_or(&[], |own| &own.victims))
    }

    /// Whether no `required` pod is left waiting, in whatever order the node hears of this one and those before it.
    /// The kubelet starts pods in parallel, and an unlucky order can split the free CPUs too finely.
    pub(crate) fn takes_in_any_order(&self, pod: &Arc<PodFacts>) -> bool {
        let Some(Ok(published)) = self.published() else { return true };
        let others = self.reservations.iter().filter(|it| it.is_in_the_way_of(pod));
        let (mut preempting, bound): (Vec<_>, Vec<_>) = others.partition(|it| it.stage.is_preempting());
        let fits = |node: &Node, pod: &PodFacts| {
            node.demand(pod, &pod.desired).is_some_and(|it| node.outlook.fit(&it).is_some())
        };
        preempting.retain(|it| self.without(&it.pod, &it.victims).is_some_and(|node| fits(&node, &it.pod)));
        // The agent knows nothing of a pod that waits for its victims, and may give away the free CPUs that it needs.
        let leaves_room = |node: &Node| {
            let mut node = node.clone();
            preempting.iter().for_each(|it| node.release(&it.victims));
            preempting.iter().all(|it| {
                fits(&node, &it.pod) && {
                    node.reserve(&it.pod, &[]);
                    true
                }
            })
        };
        let pods = bound.iter().map(|it| &*it.pod).chain([&**pod]);
        let pods = Vec::from_iter(pods.map(|pod| (pod, Arrival::new(pod).is_required())));
        let mut node = published.clone();
        bound.iter().copied().chain(self.of(&pod.uid)).for_each(|it| node.release(&it.victims));
        if preempting.is_empty() {
            return all_orders_work(&node, &pods, None, &mut { MAX_TRIALS });
        }
        let mut after_victims = node.clone();
        preempting.iter().for_each(|it| after_victims.release(&it.victims));
        [node, after_victims].iter().all(|node| all_orders_work(node, &pods, Some(&leaves_room), &mut { MAX_TRIALS }))
    }

    /// Whether one more unlike pod would be too many to try every order of.
    pub(crate) fn is_crowded(&self) -> bool {
        self.reservations.len() >= 4
            && self.reservations.iter().any(|it| it.pod.desired != self.reservations[0].pod.desired)
    }
}

/// Each pod comes with whether it is required. `at_end` must hold once all have arrived.
fn all_orders_work(
    node: &Node,
    pods: &[(&PodFacts, bool)],
    at_end: Option<&dyn Fn(&Node) -> bool>,
    trials: &mut usize,
) -> bool {
    let asks = Vec::from_iter(pods.iter().map(|&(pod, is_required)| (node.demand(pod, &pod.desired), is_required)));
    let goes_first = |at: usize, trials: &mut usize| {
        let (demand, is_required) = &asks[at];
        if *is_required && demand.as_ref().is_none_or(|demand| node.outlook.fit(demand).is_none()) {
            return false;
        }
        let Some(left) = trials.checked_sub(1) else { return false };
        *trials = left;
        let (mut next, mut rest) = (node.clone(), pods.to_vec());
        next.reserve(rest.remove(at).0, &[]);
        all_orders_work(&next, &rest, at_end, trials)
    };
    match at_end {
        None if asks.iter().all(|(_, is_required)| !is_required) => true,
        Some(holds) if pods.is_empty() => holds(node),
        _ => (0..pods.len()).filter(|&at| !asks[..at].contains(&asks[at])).all(|at| goes_first(at, trials)),
    }
}
