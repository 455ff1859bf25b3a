//! The capacity report. Its JSON form is public and only ever gains fields.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use numapod_podspec::{Capacity, Direction, PendingReason, PodState, Resources};
use serde::Serialize;

use crate::inventory::Inventory;
use crate::resizes::{Clock, Progress, ResizeReport};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report<'a> {
    pub nodes: Vec<NodeReport<'a>>,
    pub total: Sums,
    pub unplaced: Vec<UnplacedReport<'a>>,
    pub lost_cpus: Vec<LostCpusReport<'a>>,
    /// Stuck ones first, then the oldest.
    pub resizes: Vec<ResizeReport<'a>>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeReport<'a> {
    pub name: &'a str,
    /// The most exclusive CPUs that one NUMA node still has for a new pod.
    pub largest_fit_cpus: Option<u32>,
    #[serde(flatten)]
    pub sums: Sums,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Sums {
    pub allocatable: Resources,
    pub applied: Resources,
    pub pending: Pending,
    pub committed: Resources,
    /// The exclusive CPUs that short pods lack. The kubelet counts them as applied.
    pub missing_cpus: u32,
}

#[derive(Serialize)]
pub struct Pending {
    pub up: BTreeMap<PendingReason, Resources>,
    pub down: BTreeMap<PendingReason, Resources>,
}

/// A waiting or short pod, as the agent's condition describes it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UnplacedReport<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub node: &'a str,
    pub state: PodState,
    pub age_seconds: Option<i64>,
    /// Only for a short pod.
    pub missing_cpus: Option<u32>,
    pub reason: &'a str,
}

/// A pod that had exclusive CPUs and is no longer eligible, as after a resize to a fraction of a CPU.
#[derive(Serialize)]
pub struct LostCpusReport<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub node: &'a str,
    pub reason: &'a str,
}

impl<'a> Report<'a> {
    pub fn new(inventory: &'a Inventory, clock: Clock) -> Self {
        let (mut total, mut total_missing) = (Capacity::default(), 0_u32);
        let (mut nodes, mut unplaced, mut lost_cpus, mut resizes) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (node, host) in &inventory.nodes {
            total.merge(&host.capacity);
            let missing =
                host.pods.iter().filter_map(|pod| pod.unplaced.as_ref()?.missing_cpus).fold(0, u32::saturating_add);
            total_missing = total_missing.saturating_add(missing);
            nodes.push(NodeReport {
                name: node,
                largest_fit_cpus: host.largest_fit_cpus,
                sums: Sums::new(&host.capacity, missing),
            });
            for pod in host.pods.iter().filter(|pod| pod.is_chosen) {
                resizes.extend(ResizeReport::new((node, host), pod, inventory.budgets.as_ref(), clock));
                unplaced.extend(pod.unplaced.as_ref().map(|unplaced| UnplacedReport {
                    namespace: &pod.namespace,
                    name: &pod.name,
                    node,
                    state: unplaced.state,
                    age_seconds: clock.age_seconds(unplaced.since),
                    missing_cpus: unplaced.missing_cpus,
                    reason: &unplaced.message,
                }));
                lost_cpus.extend(pod.lost_cpus.as_deref().map(|reason| LostCpusReport {
                    namespace: &pod.namespace,
                    name: &pod.name,
                    node,
                    reason,
                }));
            }
        }
        resizes.sort_by_key(|resize| (resize.state, Reverse(resize.age_seconds)));
        Self {
            nodes,
            total: Sums::new(&total, total_missing),
            unplaced,
            lost_cpus,
            resizes,
            warnings: inventory.warnings(),
        }
    }

    pub fn has_finding(&self) -> bool {
        !self.unplaced.is_empty()
            || !self.lost_cpus.is_empty()
            || self.resizes.iter().any(|resize| resize.state == Progress::Stuck)
    }
}

impl Sums {
    fn new(capacity: &Capacity, missing_cpus: u32) -> Self {
        let pending = |direction| PendingReason::ALL.map(|reason| (reason, capacity.pending(direction, reason))).into();
        Self {
            allocatable: capacity.allocatable,
            applied: capacity.applied,
            pending: Pending { up: pending(Direction::Up), down: pending(Direction::Down) },
            committed: capacity.committed,
            missing_cpus,
        }
    }
}
