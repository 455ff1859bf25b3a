//! Where a pod's in-place resize stands.

use crate::{PendingReason, PendingResize, PodFacts, ResizeConditions};

/// Which sizes a pod's cgroups may rightly show.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ResizeState {
    /// The admitted size, which is also the desired one.
    Settled,
    /// The admitted size, or the desired one, which the kubelet can admit and write before the status says so.
    Deferred,
    /// The admitted size. The desired one will never be.
    Infeasible,
    /// The kubelet is between two sizes, or may be.
    InFlight,
}

impl PodFacts {
    pub fn resize_state(&self) -> ResizeState {
        // A resize that was undone leaves spec and status equal, while the kubelet may have written the size between.
        if (!self.is_static && self.spec_is_unobserved()) || self.resize_conditions.in_progress.is_some() {
            return ResizeState::InFlight;
        }
        match self.pending_resize().map(|resize| resize.reason) {
            None => ResizeState::Settled,
            Some(PendingReason::Deferred) => ResizeState::Deferred,
            Some(PendingReason::Infeasible) => ResizeState::Infeasible,
            Some(PendingReason::InProgress | PendingReason::Unobserved) => ResizeState::InFlight,
        }
    }

    /// The state of the latest resize, or `None` once it is in force.
    pub fn pending_resize(&self) -> Option<PendingResize> {
        if self.finished || self.is_static {
            return None;
        }
        let ResizeConditions { pending, in_progress } = &self.resize_conditions;
        let unannounced = |reason| Some(PendingResize { reason, since: None, message: String::new(), failed: false });
        let awaits_admission = self.desired != self.admitted;
        if self.spec_is_unobserved() {
            // A Pending condition is then the answer to an earlier spec.
            return if awaits_admission { unannounced(PendingReason::Unobserved) } else { in_progress.clone() };
        }
        if pending.is_some() {
            pending.clone()
        } else if awaits_admission {
            unannounced(PendingReason::Unobserved)
        } else if in_progress.is_some() {
            in_progress.clone()
        } else if !self.applied.has_requests_of(&self.admitted) {
            unannounced(PendingReason::InProgress)
        } else {
            None
        }
    }

    /// Where the status cannot tell the admitted size, keeps what `earlier` facts of the same pod said.
    pub fn remember(&mut self, earlier: &Self) {
        if self.admitted_is_known || !earlier.admitted_is_known {
            return;
        }
        let sizes = self.admitted.containers.iter_mut().zip(&mut self.applied.containers);
        for ((container, (admitted, applied)), known) in
            self.containers.iter().zip(sizes).zip(&earlier.admitted.containers)
        {
            if container.id.is_none() {
                admitted.clone_from(known);
                applied.clone_from(known);
            }
        }
        self.admitted_is_known = true;
    }

    pub(crate) fn spec_is_unobserved(&self) -> bool {
        self.observed_generation.is_some_and(|observed| observed < self.generation)
    }

    pub(crate) fn is_infeasible(&self) -> bool {
        self.resize_conditions.pending.as_ref().is_some_and(|resize| resize.reason == PendingReason::Infeasible)
    }
}
