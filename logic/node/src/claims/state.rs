//! Who has which CPUs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use numapod_planner::{Allocator, Claim, Violation};
use numapod_topology::{CpuSet, FreeMemory, NodeId, NodeSet};

use super::grace::Shrinks;
use crate::observed::{Observed, Pod};
use crate::settings::Mode;

/// Who gives pods their exclusive CPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Placer {
    Numapod,
    /// Its static policy does, and the allocator only keeps the books.
    Kubelet,
    /// The claims are a plan, apart from those that were found in force.
    Nobody,
}

impl Placer {
    pub(crate) fn of(observed: &Observed, mode: Mode) -> Self {
        match mode {
            _ if observed.kubelet.is_static() => Self::Kubelet,
            Mode::Enforce => Self::Numapod,
            Mode::Audit | Mode::Release => Self::Nobody,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Claims {
    pub placer: Placer,
    /// It counts the CPUs of others' partitions as reserved.
    pub allocator: Allocator,
    pub reserved: CpuSet,
    /// The pods whose claims were found in force.
    pub adopted: BTreeSet<Arc<str>>,
    /// Those of them that had no spec. Their CPUs are kept for them, and their containers are left alone.
    pub orphans: BTreeSet<Arc<str>>,
    /// The NUMA nodes that each pod's memory is bound to.
    pub bound: BTreeMap<Arc<str>, NodeSet>,
    /// Why a pod whose spec asks for exclusive CPUs cannot have any.
    pub obstacles: BTreeMap<Arc<str>, String>,
    /// Those that are in their grace period.
    pub shrinks: BTreeMap<Arc<str>, Shrinks>,
    /// What the independent checker has against the placements as they were adopted and mended.
    pub adoption_faults: Vec<Violation>,
    /// The inputs that these claims were made from, to tell when they change.
    pub(super) basis: (Mode, u64),
    pub(super) free_memory: BTreeMap<NodeId, FreeMemory>,
}

impl Claims {
    pub(crate) fn of(&self, uid: &str) -> Option<&Claim> {
        self.allocator.claim(uid)
    }

    pub(crate) fn is_for(&self, mode: Mode) -> bool {
        self.basis.0 == mode
    }

    /// Its claim, unless that is only a plan.
    pub(crate) fn in_force(&self, uid: &str, pod: &Pod) -> Option<&Claim> {
        self.of(uid).filter(|_| match self.placer {
            Placer::Numapod => true,
            Placer::Kubelet => !pod.is_ending(),
            Placer::Nobody => self.adopted.contains(uid),
        })
    }
}
