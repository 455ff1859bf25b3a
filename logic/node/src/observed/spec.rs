//! A pod's spec and status, and what follows from them for the size that the kubelet admitted.

use numapod_podspec::{Intent, Limits, PodFacts, PodLimits, PodSize, ResizeState, Rules};

#[derive(Clone, Debug)]
pub(crate) struct Spec {
    pub facts: PodFacts,
    /// A size that the runtime shows to be admitted, before the pod's status does.
    pub runtime_size: Option<PodSize>,
    pub intent: Intent,
    pub resize: ResizeState,
    /// For [`Self::size`].
    pub limits: PodLimits,
    /// Those of the other sizes that the kubelet may have written, while a resize is pending.
    other_limits: Vec<PodLimits>,
}

impl Spec {
    pub(super) fn new(facts: PodFacts, runtime_size: Option<PodSize>, rules: &Rules) -> Self {
        let (size, resize) = (runtime_size.as_ref().unwrap_or(&facts.admitted), facts.resize_state());
        let others = match resize {
            ResizeState::InFlight => vec![&facts.applied, &facts.admitted, &facts.desired],
            // It can be admitted and written at any moment, before the status says so.
            ResizeState::Deferred => vec![&facts.admitted, &facts.desired],
            ResizeState::Settled | ResizeState::Infeasible => vec![&facts.admitted],
        };
        let other_limits = others.into_iter().filter(|&other| other != size).map(|other| facts.limits(other)).collect();
        Self {
            intent: facts.intent(size, rules),
            limits: facts.limits(size),
            other_limits,
            resize,
            runtime_size,
            facts,
        }
    }

    /// The size that the kubelet admitted.
    pub(crate) fn size(&self) -> &PodSize {
        self.runtime_size.as_ref().unwrap_or(&self.facts.admitted)
    }

    pub(crate) fn is_resizing(&self) -> bool {
        self.resize == ResizeState::InFlight || self.runtime_size.is_some()
    }

    /// Every limit that the kubelet may have written for the container at `index`, or else for the pod. Those of the
    /// admitted size come first.
    pub(crate) fn limits_of(&self, index: Option<usize>) -> impl Iterator<Item = &Limits> + Clone {
        let sizes = std::iter::once(&self.limits).chain(&self.other_limits);
        sizes.filter_map(move |limits| index.map_or(Some(&limits.pod), |index| limits.containers.get(index)))
    }
}
