//! Which parts of a snapshot may be shown as current.
//!
//! The agent goes on with what it last knew when a source is lost. A reader must not take that for the present, nor a
//! part that was never filled for zero, so such a part is left out.

use numapod_node::{Allocation, Finding, KubeletPolicy, PodReport, Snapshot};
use numapod_podspec::Capacity;

use crate::health::{Source, SourceStatus};

pub(super) struct Trust<'a> {
    pub capacity: Option<&'a Capacity>,
    pub allocation: Option<&'a Allocation>,
    pub findings: Option<&'a [Finding]>,
    /// The pods, for what the API server says of them.
    pub listed_pods: &'a [PodReport],
    /// The pods, for what their cgroups say of them.
    pub measured_pods: &'a [PodReport],
}

impl<'a> Trust<'a> {
    pub(super) fn new(snapshot: &'a Snapshot, sources: &[SourceStatus]) -> Self {
        let up = |source| !sources.iter().any(|status| status.source == source && status.problem.is_some());
        // numapod's own placements need no source to stay true; the kubelet's do.
        let placer_known = snapshot.policy != Some(KubeletPolicy::Static) || up(Source::PodResources);
        Self {
            capacity: snapshot.capacity.as_ref().filter(|_| up(Source::Api)),
            allocation: snapshot.allocation.as_ref().filter(|_| placer_known),
            findings: (snapshot.allocation.is_some() && up(Source::Cgroups)).then_some(&snapshot.findings),
            listed_pods: if up(Source::Api) { &snapshot.pods } else { &[] },
            measured_pods: if up(Source::Cgroups) { &snapshot.pods } else { &[] },
        }
    }
}
