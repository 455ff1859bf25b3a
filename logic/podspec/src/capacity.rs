//! A node's capacity sums. The agent's metrics and `numapod capacity` both come from here, so they cannot disagree.

use crate::{PendingReason, PodFacts, PodSize, Resource, Resources};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Up,
    Down,
}

impl Direction {
    pub const ALL: [Self; 2] = [Self::Up, Self::Down];

    /// The metric label.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Up => "up",
            Self::Down => "down",
        }
    }
}

/// How the scheduler counts a pod in mid-resize. The two differ when one container grows while another shrinks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Counting {
    /// Through Kubernetes 1.36: each container at its largest, then the sum.
    #[default]
    PerContainer,
    /// From 1.37: the largest of the pod's totals.
    PerPod,
}

impl Counting {
    /// For a version such as `v1.37.0-eks-1`. One that cannot be read gets the rule that never counts less.
    pub(crate) fn of_version(version: &str) -> Self {
        let mut numbers = version.trim_start_matches('v').split('.').map(|number| number.parse::<u32>().ok());
        let release = (numbers.next().flatten(), numbers.next().flatten());
        if release >= (Some(1), Some(37)) { Self::PerPod } else { Self::PerContainer }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Capacity {
    pub allocatable: Resources,
    /// The requests in force.
    pub applied: Resources,
    /// What the scheduler counts.
    pub committed: Resources,
    pub counting: Counting,
    pending: [[Resources; PendingReason::ALL.len()]; Direction::ALL.len()],
}

impl Capacity {
    /// A node without pods. See also [`Capacity::of_node`].
    pub fn new(allocatable: Resources) -> Self {
        Self { allocatable, ..Self::default() }
    }

    /// Counts a pod, unless it is finished.
    pub fn add(&mut self, pod: &PodFacts) {
        if pod.finished {
            return;
        }
        let applied = pod.requests(&pod.applied);
        self.applied = self.applied.saturating_add(applied);
        self.committed = self.committed.saturating_add(pod.committed(self.counting));
        if let Some(resize) = pod.pending_resize() {
            let desired = pod.requests(&pod.desired);
            self.add_pending(Direction::Up, resize.reason, desired.saturating_sub(applied));
            self.add_pending(Direction::Down, resize.reason, applied.saturating_sub(desired));
        }
    }

    /// Adds another node's sums.
    pub fn merge(&mut self, other: &Self) {
        self.allocatable = self.allocatable.saturating_add(other.allocatable);
        self.applied = self.applied.saturating_add(other.applied);
        self.committed = self.committed.saturating_add(other.committed);
        for direction in Direction::ALL {
            for reason in PendingReason::ALL {
                self.add_pending(direction, reason, other.pending(direction, reason));
            }
        }
    }

    /// The distance from applied to desired requests, over the pods whose resize is pending for `reason`.
    pub fn pending(&self, direction: Direction, reason: PendingReason) -> Resources {
        self.pending[direction as usize][reason as usize]
    }

    fn add_pending(&mut self, direction: Direction, reason: PendingReason, amount: Resources) {
        let sum = &mut self.pending[direction as usize][reason as usize];
        *sum = sum.saturating_add(amount);
    }
}

impl PodFacts {
    /// What the scheduler and ResourceQuota count: the largest of the three sizes, so a Deferred resize already
    /// takes its room. An Infeasible one does not.
    pub fn committed(&self, counting: Counting) -> Resources {
        let asked = if self.is_infeasible() { &self.admitted } else { &self.desired };
        self.largest(counting, &[asked, &self.admitted, &self.applied])
    }

    /// What the kubelet counts for this pod when it judges another pod's resize: nothing that is only desired.
    pub fn held(&self, counting: Counting) -> Resources {
        self.largest(counting, &[&self.admitted, &self.applied])
    }

    fn largest(&self, counting: Counting, sizes: &[&PodSize]) -> Resources {
        if counting == Counting::PerPod || sizes.windows(2).all(|pair| pair[0].has_requests_of(pair[1])) {
            return sizes.iter().map(|size| self.requests(size)).fold(Resources::default(), Resources::max);
        }
        let mut largest = self.admitted.clone();
        for size in sizes {
            for (largest, block) in largest.containers.iter_mut().chain(&mut largest.pod).zip(size.blocks()) {
                for resource in Resource::ALL {
                    largest.set(resource, largest.request(resource).max(block.request(resource)), None);
                }
            }
        }
        self.requests(&largest)
    }
}
