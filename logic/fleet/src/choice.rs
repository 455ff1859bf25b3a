//! How good each node is for a pod. The scheduler and `plan` both choose by this.

use std::sync::Arc;

use jiff::Timestamp;
use numapod_planner::Fit;
use numapod_podspec::{Intent, PodFacts, Resource, Resources, Rules};

use crate::node::{Node, Standing};
use crate::reader::Malformed;

/// The extender's `weight` in the chart's scheduler configuration.
const WEIGHT: u64 = 6;

/// Why a node would not give a pod its exclusive CPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Refusal {
    NoRoom,
    NotEligible,
    NotPlacing,
    NoLiveAgent,
    Malformed,
}

impl Refusal {
    /// The scheduler counts nodes by equal messages, and tries a pod again whenever its message changes. So none has a
    /// number in it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NoRoom => "node(s) had no room for the pod's exclusive CPUs (see numapod explain)",
            Self::NotEligible => "node(s) would give the pod no exclusive CPUs (see numapod explain)",
            Self::NotPlacing => "node(s) had numapod in a mode that places no pod",
            Self::NoLiveAgent => "node(s) had no live numapod agent",
            Self::Malformed => "node(s) had a malformed NodePlacement",
        }
    }
}

pub type Verdict = Result<Fit, Refusal>;

/// A pod that looks for a node.
pub struct Arrival<'a> {
    pub pod: &'a PodFacts,
    /// What it asks under each node group's rules so far.
    intents: Vec<(Arc<Rules>, Intent)>,
    /// Under the default rules. No configuration makes a pod eligible that these do not.
    by_default: Intent,
}

impl<'a> Arrival<'a> {
    pub fn new(pod: &'a PodFacts) -> Self {
        Self { pod, intents: Vec::new(), by_default: pod.intent(&pod.desired, &Rules::default()) }
    }

    /// Only such a pod is kept off nodes. Autoscalers ignore extenders, so they would add no node for any other.
    pub fn is_required(&self) -> bool {
        self.by_default.required
    }

    pub fn wants_cpus(&self) -> bool {
        self.by_default.demand.is_some()
    }

    pub fn intent(&mut self, node: &Node) -> &Intent {
        let known = self.intents.iter().position(|(rules, _)| Arc::ptr_eq(rules, &node.rules));
        let index = known.unwrap_or_else(|| {
            self.intents.push((node.rules.clone(), self.pod.intent(&self.pod.desired, &node.rules)));
            self.intents.len() - 1
        });
        &self.intents[index].1
    }

    /// `node` is `None` where there is no `NodePlacement`.
    pub fn judge(&mut self, node: Option<Result<&Node, &Malformed>>, now: Timestamp) -> Verdict {
        let node = node.ok_or(Refusal::NoLiveAgent)?.map_err(|_| Refusal::Malformed)?;
        if node.standing(now) != Standing::Live {
            return Err(Refusal::NoLiveAgent);
        } else if !node.places() {
            return Err(Refusal::NotPlacing);
        }
        let pod = self.pod;
        let demand = self.intent(node).demand.as_ref().ok_or(Refusal::NotEligible)?;
        let with_devices = node.has_devices_for(pod).then(|| node.with_devices(pod, demand.clone()));
        node.outlook.fit(with_devices.as_ref().unwrap_or(demand)).ok_or(Refusal::NoRoom)
    }

    /// The same refusal in full.
    pub fn why_refused(&mut self, node: Option<Result<&Node, &Malformed>>, now: Timestamp) -> Option<String> {
        let pod = self.pod;
        Some(match (self.judge(node, now).err()?, node) {
            (_, None) => "it has no NodePlacement, so no agent is known to run there".into(),
            (_, Some(Err(malformed))) => malformed.to_string(),
            (Refusal::NoLiveAgent | Refusal::Malformed, Some(Ok(node))) => node.standing(now).to_string(),
            (Refusal::NotPlacing, _) => {
                "its agent is not in mode enforce, or the kubelet's static policy places".into()
            }
            (Refusal::NoRoom | Refusal::NotEligible, Some(Ok(node))) => match self.intent(node) {
                Intent { demand: Some(demand), .. } => {
                    node.allocator().would_give(node.with_devices(pod, demand.clone())).reason.to_string()
                }
                Intent { reason, .. } => reason.clone(),
            },
        })
    }
}

/// From 0 to 10, as an extender gives it: the best alignment, and then the tightest fit.
///
/// With `WEIGHT`, a step is 60 of kube-scheduler's points. It gives up to 200 for a pod's preferred affinity or its
/// spreading, which so count for less than alignment and for more than a tight fit.
pub fn score(verdict: Verdict) -> u8 {
    match verdict {
        Ok(Fit { is_aligned: true, spare_cpus: 0 }) => 10,
        Ok(Fit { is_aligned: true, spare_cpus: 1..8 }) => 9,
        Ok(Fit { is_aligned: true, .. }) => 8,
        Ok(Fit { is_aligned: false, .. }) => 4,
        Err(Refusal::NoRoom | Refusal::NotEligible | Refusal::NotPlacing) => 2,
        Err(Refusal::NoLiveAgent | Refusal::Malformed) => 0,
    }
}

/// What kube-scheduler makes of a score, beside its own for leaving the most room. `requested` includes the pod.
pub fn points(score: u8, allocatable: Resources, requested: Resources) -> u64 {
    let percent_left = |resource| {
        let (all, used) = (u128::from(allocatable.get(resource)), u128::from(requested.get(resource)));
        u64::try_from((all.saturating_sub(used) * 100).checked_div(all).unwrap_or(0)).unwrap_or(0)
    };
    u64::from(score) * WEIGHT * 10 + Resource::ALL.into_iter().map(percent_left).sum::<u64>() / 2
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_chart_gives_the_extender_this_weight() {
        let configuration = include_str!("../../../daemonset/chart/templates/scheduler-config.yaml");
        assert!(configuration.contains(&format!("weight: {}\n", super::WEIGHT)));
    }
}
