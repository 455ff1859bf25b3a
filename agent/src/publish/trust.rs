//! Which parts of a snapshot may be shown as current.
//!
//! The agent goes on with what it last knew when a source is lost. A reader must not take that for the present, nor a
//! part that was never filled for zero, so such a part is left out.

use numapod_node::{Allocation, Finding, FindingKind, KubeletPolicy, PodReport, Snapshot};
use numapod_podspec::Capacity;

use crate::handle::Handle;
use crate::health::{Source, SourceStatus};

pub(super) struct Trust<'a> {
    pub capacity: Option<&'a Capacity>,
    pub allocation: Option<&'a Allocation>,
    pub findings: Option<&'a [Finding]>,
    /// What cannot be judged now, each with the cause.
    pub unjudged: Vec<&'static str>,
    /// The pods, for what the API server says of them.
    pub listed_pods: &'a [PodReport],
    /// The pods, for what their cgroups say of them.
    pub measured_pods: &'a [PodReport],
}

impl<'a> Trust<'a> {
    pub(super) fn of(snapshot: &'a Snapshot, handle: &Handle) -> Self {
        Self::new(snapshot, &handle.health.sources(), handle.is_alive())
    }

    /// `is_alive` tells whether the snapshot is still being renewed.
    pub(super) fn new(snapshot: &'a Snapshot, sources: &[SourceStatus], is_alive: bool) -> Self {
        let up = |source| !sources.iter().any(|status| status.source == source && status.problem.is_some());
        // numapod's own placements need no source to stay true; the kubelet's do.
        let placer_known = snapshot.policy != Some(KubeletPolicy::Static) || up(Source::PodResources);
        let is_ready = snapshot.allocation.is_some();
        let needs = [
            (is_alive, "anything, as the agent's main loop has stopped"),
            (is_ready, "anything, as the agent is not ready"),
            (up(Source::Cgroups), "any cgroup, as they cannot be read"),
            (up(Source::Api), "limits and new pods, as the API server is unreachable"),
            (placer_known, "the kubelet's exclusive CPUs, as its PodResources is unreachable"),
        ];
        Self {
            capacity: snapshot.capacity.as_ref().filter(|_| is_alive && up(Source::Api)),
            allocation: snapshot.allocation.as_ref().filter(|_| is_alive && placer_known),
            findings: (is_alive && is_ready && up(Source::Cgroups)).then_some(&snapshot.findings),
            unjudged: needs.into_iter().filter(|(is_met, _)| !is_met).map(|(_, what)| what).collect(),
            listed_pods: if is_alive && up(Source::Api) { &snapshot.pods } else { &[] },
            measured_pods: if up(Source::Cgroups) { &snapshot.pods } else { &[] },
        }
    }

    /// Whether having no finding of a kind means that there is no such fault.
    pub(super) fn has_judged_all(&self) -> bool {
        let is_unverified = |finding: &Finding| finding.kind == FindingKind::Unverified;
        self.unjudged.is_empty() && !self.findings.unwrap_or_default().iter().any(is_unverified)
    }
}
