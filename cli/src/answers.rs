//! The agent's gRPC answers as types. Commands judge and draw these; only `-o json` prints the messages themselves.

use std::fmt;

use anyhow::{Context, Result};
use numapod_agent::Source;
use numapod_api::v1;
use numapod_node::{KubeletPolicy, Mode};
use numapod_podspec::{Direction, PodState, Role};
use numapod_topology::{CpuSet, NodeSet};

use crate::findings::{self, Finding};
use crate::word::Word;

pub(crate) struct Status {
    pub node: String,
    pub version: String,
    pub mode: Word<Mode>,
    pub kubelet_policy: Word<KubeletPolicy>,
    pub ready: bool,
    pub released: bool,
    /// Each with the cause, if it is down.
    sources: Vec<(Word<Source>, Option<String>)>,
    pub warnings: Vec<String>,
    pub findings: Vec<Finding>,
    pub unjudged: Vec<String>,
}

impl From<&v1::Status> for Status {
    fn from(status: &v1::Status) -> Self {
        let source = |v1::Source { name, problem }: &v1::Source| {
            (Word::read(name, Source::ALL, Source::as_str), (!problem.is_empty()).then(|| problem.clone()))
        };
        Self {
            node: status.node.clone(),
            version: status.version.clone(),
            mode: mode(&status.mode),
            kubelet_policy: kubelet_policy(&status.kubelet_policy),
            ready: status.ready,
            released: status.released,
            sources: status.sources.iter().map(source).collect(),
            warnings: status.warnings.clone(),
            findings: findings::read(&status.findings),
            unjudged: status.unjudged.clone(),
        }
    }
}

impl Status {
    pub(crate) fn is_up(&self, source: Source) -> bool {
        self.sources.iter().any(|(name, problem)| name.is(source) && problem.is_none())
    }

    /// One line for each source that is down.
    pub(crate) fn outages(&self) -> impl Iterator<Item = String> {
        self.sources.iter().filter_map(|(name, problem)| Some(format!("{name} is down: {}", problem.as_ref()?)))
    }
}

pub(crate) fn mode(text: &str) -> Word<Mode> {
    Word::read(text, [Mode::Enforce, Mode::Audit, Mode::Release], Mode::as_str)
}

pub(crate) fn kubelet_policy(text: &str) -> Word<KubeletPolicy> {
    Word::read(text, [KubeletPolicy::None, KubeletPolicy::Static], |it| numapod_agent::policy_name(Some(it)))
}

pub(crate) struct Placements {
    pub node_pool: CpuSet,
    pub reserved: CpuSet,
    pub pods: Vec<Pod>,
}

impl TryFrom<&v1::Placements> for Placements {
    type Error = anyhow::Error;

    fn try_from(placements: &v1::Placements) -> Result<Self> {
        let read = || -> Result<Self> {
            Ok(Self {
                node_pool: placements.shared_cpus.parse()?,
                reserved: placements.reserved_cpus.parse()?,
                pods: placements.pods.iter().map(Pod::try_from).collect::<Result<_>>()?,
            })
        };
        read().context("cannot read the agent's placements")
    }
}

pub(crate) struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub state: Word<PodState>,
    pub reason: String,
    pub cpus: CpuSet,
    pub pool_cpus: CpuSet,
    pub mems: NodeSet,
    pub bound_mems: NodeSet,
    /// These are only shown.
    pub containers: Vec<v1::Container>,
    /// Its containers with CPUs of their own, by name.
    pub exclusive: Vec<(String, CpuSet)>,
    pub applied: bool,
    pub lost_cpus: bool,
    pub pending_resize: Option<Resize>,
}

impl TryFrom<&v1::Pod> for Pod {
    type Error = anyhow::Error;

    fn try_from(pod: &v1::Pod) -> Result<Self> {
        let is_exclusive =
            |it: &&v1::Container| Word::read(&it.role, [Role::Exclusive], Role::as_str).is(Role::Exclusive);
        let exclusive = pod.containers.iter().filter(is_exclusive).map(|it| Ok((it.name.clone(), it.cpus.parse()?)));
        Ok(Self {
            namespace: pod.namespace.clone(),
            name: pod.name.clone(),
            uid: pod.uid.clone(),
            state: Word::read(&pod.state, PodState::ALL, PodState::as_str),
            reason: pod.reason.clone(),
            cpus: pod.cpus.parse()?,
            pool_cpus: pod.pool_cpus.parse()?,
            mems: pod.mems.parse()?,
            bound_mems: pod.bound_mems.parse()?,
            containers: pod.containers.clone(),
            exclusive: exclusive.collect::<Result<_>>()?,
            applied: pod.applied,
            lost_cpus: pod.lost_cpus,
            pending_resize: pod.pending_resize.clone().map(Resize),
        })
    }
}

impl fmt::Display for Pod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl Pod {
    pub(crate) fn is_owed_cpus(&self) -> bool {
        self.state.known().is_some_and(is_owed_cpus)
    }

    /// Under any other mode than enforce, a placement is only a plan.
    pub(crate) fn is_off_its_cpus(&self, mode: &Word<Mode>) -> bool {
        mode.is(Mode::Enforce) && !self.cpus.is_empty() && !self.applied
    }

    pub(crate) fn is_at_fault(&self, mode: &Word<Mode>) -> bool {
        self.is_owed_cpus() || self.lost_cpus || self.is_off_its_cpus(mode)
    }
}

/// Whether a pod in this state lacks CPUs that it should have.
pub(crate) fn is_owed_cpus(state: PodState) -> bool {
    matches!(state, PodState::Waiting | PodState::Short)
}

pub(crate) struct Resize(pub v1::PendingResize);

impl fmt::Display for Resize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let v1::PendingResize { reason, since, message } = &self.0;
        let part = |lead: &str, text: &str| if text.is_empty() { String::new() } else { format!("{lead}{text}") };
        write!(f, "{}{}{}", reason.replace('_', " "), part(" since ", since), part(": ", message))
    }
}

/// The sums of one resource.
pub(crate) struct Sums {
    pub allocatable: u64,
    pub applied: u64,
    pub committed: u64,
    /// Each with its amount, and its reason in words.
    pub pending: Vec<(Word<Direction>, u64, String)>,
}

impl From<&v1::ResourceCapacity> for Sums {
    fn from(&v1::ResourceCapacity { allocatable, applied, committed, ref pending }: &v1::ResourceCapacity) -> Self {
        let part = |part: &v1::Pending| {
            (Word::read(&part.direction, Direction::ALL, Direction::as_str), part.amount, part.reason.replace('_', " "))
        };
        Self { allocatable, applied, committed, pending: pending.iter().map(part).collect() }
    }
}
