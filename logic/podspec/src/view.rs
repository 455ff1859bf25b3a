//! A pod as `plan` and `status` show it. The JSON form is public and only ever gains fields.

use numapod_planner::{Claim, Placement, State};
use numapod_topology::{CpuSet, Machine, NodeSet};
use serde::{Deserialize, Serialize};

use crate::{Intent, PodFacts, PodSize, Role, layout};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PodState {
    Placed,
    Shared,
    Waiting,
    Short,
}

impl PodState {
    pub const ALL: [Self; 4] = [Self::Placed, Self::Shared, Self::Waiting, Self::Short];

    pub fn of(claim: Option<&Claim>) -> Self {
        claim.map_or(Self::Shared, |claim| match claim.state {
            State::Placed => Self::Placed,
            State::Waiting => Self::Waiting,
            State::Short => Self::Short,
        })
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Placed => "placed",
            Self::Shared => "shared",
            Self::Waiting => "waiting",
            Self::Short => "short",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodView {
    pub namespace: String,
    pub name: String,
    pub state: PodState,
    pub reason: String,
    /// The pod set.
    pub cpus: CpuSet,
    pub pool_cpus: CpuSet,
    /// Where its memory is planned.
    pub mems: NodeSet,
    /// Apps and sidecars, and init and ephemeral containers while they run.
    pub containers: Vec<ContainerView>,
    /// The NUMA nodes considered, and why each lost.
    #[serde(default)]
    pub details: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainerView {
    pub name: String,
    pub role: Role,
    pub cpus: CpuSet,
}

impl PodView {
    pub fn new(
        pod: &PodFacts,
        size: &PodSize,
        intent: &Intent,
        claim: Option<&Claim>,
        machine: &Machine,
        node_pool: &CpuSet,
        is_running: impl Fn(usize) -> bool,
    ) -> Self {
        let unplaced = Placement::default();
        let placement = claim.and_then(|claim| claim.placement.as_ref()).unwrap_or(&unplaced);
        let containers = pod
            .containers
            .iter()
            .zip(layout(pod, size, placement, machine, node_pool, &is_running).containers)
            .enumerate()
            .filter(|(index, (container, _))| container.kind.is_long_running() || is_running(*index))
            .map(|(_, (container, (role, cpus)))| ContainerView { name: container.name.clone(), role, cpus });
        Self {
            namespace: pod.namespace.clone(),
            name: pod.name.clone(),
            state: PodState::of(claim),
            reason: claim.map_or_else(|| intent.reason.clone(), |claim| claim.reason.to_string()),
            cpus: placement.cpus.clone(),
            pool_cpus: placement.pool(),
            mems: placement.mems.clone(),
            containers: containers.collect(),
            details: claim.map(|claim| claim.reason.details()).unwrap_or_default(),
            warnings: intent.warnings.clone(),
        }
    }
}
