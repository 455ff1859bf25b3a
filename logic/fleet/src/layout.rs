//! A machine in few bytes.

use std::collections::BTreeMap;

use numapod_topology::{Core, CpuSet, Machine, NodeSet, NumaNode, Parts};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Layout {
    pub(crate) nodes: Vec<NumaNode>,
    distances: Vec<Vec<u32>>,
    #[serde(default)]
    sockets: Vec<NodeSet>,
    /// By kind of core, each core's CPUs, with spaces between the cores.
    cores: BTreeMap<u32, String>,
    /// Likewise with spaces between them.
    l3_groups: String,
    isolated: CpuSet,
}

impl Layout {
    pub fn of(machine: &Machine) -> Self {
        let mut kinds = BTreeMap::<u32, Vec<&CpuSet>>::new();
        machine.cores().iter().for_each(|core| kinds.entry(core.kind).or_default().push(&core.cpus));
        let ids = || machine.nodes().iter().map(|node| node.id);
        Self {
            nodes: machine.nodes().to_vec(),
            distances: ids().map(|from| ids().map(|to| machine.distance(from, to)).collect()).collect(),
            sockets: machine.sockets().to_vec(),
            cores: kinds.into_iter().map(|(kind, cores)| (kind, join(cores))).collect(),
            l3_groups: join(machine.l3_groups()),
            isolated: machine.isolated().clone(),
        }
    }

    pub fn machine(&self) -> Result<Machine, String> {
        let mut cores = Vec::new();
        for (&kind, list) in &self.cores {
            cores.extend(split(list)?.into_iter().map(|cpus| Core { cpus, kind, ..Core::default() }));
        }
        let Self { nodes, distances, sockets, isolated, .. } = self.clone();
        let parts = Parts { nodes, cores, l3_groups: split(&self.l3_groups)?, distances, sockets, isolated };
        Machine::new(parts).map_err(|error| error.to_string())
    }

    /// Machines of one type differ by the memory that their firmware and kernels keep back.
    pub(crate) fn is_same_type(&self, other: &Self) -> bool {
        fn shape(node: &NumaNode) -> impl PartialEq {
            (node.id, &node.cpus, node.memory_kind, node.memory_bytes > 0, node.hugepages.is_empty())
        }
        (&self.cores, &self.l3_groups, &self.isolated) == (&other.cores, &other.l3_groups, &other.isolated)
            && (&self.distances, &self.sockets) == (&other.distances, &other.sockets)
            && self.nodes.iter().map(shape).eq(other.nodes.iter().map(shape))
    }
}

fn join<'a>(sets: impl IntoIterator<Item = &'a CpuSet>) -> String {
    Vec::from_iter(sets.into_iter().map(ToString::to_string)).join(" ")
}

fn split(list: &str) -> Result<Vec<CpuSet>, String> {
    // A machine has no more sets than CPUs, and each one that is parsed may take a kilobyte.
    let sets = list.split_whitespace().take(numapod_topology::ID_LIMIT as usize + 1);
    sets.map(|set| set.parse().map_err(|error| format!("{error}"))).collect()
}
