//! Who holds which CPU: the core map of each NUMA node, and under it the table of pods that is its key.
//!
//! `plan` and `status` print the same picture.

use std::collections::HashMap;
use std::fmt::{self, Display};

use anstyle::{AnsiColor, Style};
use numapod_api::v1;
use numapod_podspec::{PodState, PodView};
use numapod_topology::{CpuId, CpuSet, Machine, NodeId};

use crate::answers::{Pod, is_owed_cpus};
use crate::core_grid::{CoreGrid, ISOLATED, Mark};
use crate::output::{HEADING, Table, counted, or_dash, printable};
use crate::word::Word;

const NODE_POOL: Mark = Mark('.', Style::new().dimmed());
const RESERVED: Mark = Mark::plain('#');
const COLOURS: [AnsiColor; 5] =
    [AnsiColor::Green, AnsiColor::Cyan, AnsiColor::Magenta, AnsiColor::Yellow, AnsiColor::Blue];

/// A pod on the map.
pub(crate) struct MapPod {
    /// `NAMESPACE/NAME`.
    name: String,
    state: Word<PodState>,
    reason: String,
    cpus: CpuSet,
    pool_cpus: CpuSet,
    mems: String,
    pub containers: Vec<v1::Container>,
    details: Vec<String>,
}

impl From<&PodView> for MapPod {
    fn from(pod: &PodView) -> Self {
        let containers = pod.containers.iter().map(|container| v1::Container {
            name: container.name.clone(),
            role: container.role.as_str().into(),
            cpus: container.cpus.to_string(),
        });
        Self {
            name: format!("{}/{}", pod.namespace, pod.name),
            state: Word::of(pod.state, PodState::as_str),
            reason: pod.reason.clone(),
            cpus: pod.cpus.clone(),
            pool_cpus: pod.pool_cpus.clone(),
            mems: pod.mems.to_string(),
            containers: containers.collect(),
            details: pod.details.clone(),
        }
    }
}

impl From<&Pod> for MapPod {
    fn from(pod: &Pod) -> Self {
        Self {
            name: pod.to_string(),
            state: pod.state.clone(),
            reason: pod.reason.clone(),
            cpus: pod.cpus.clone(),
            pool_cpus: pod.pool_cpus.clone(),
            mems: pod.mems.to_string(),
            containers: pod.containers.clone(),
            details: Vec::new(),
        }
    }
}

pub(crate) struct CoreMap<'a> {
    machine: &'a Machine,
    reserved: &'a CpuSet,
    /// Each pod, with its letter if it holds CPUs. Letters repeat after 26 pods.
    pods: Vec<(&'a MapPod, Option<char>)>,
    held: HashMap<CpuId, Mark>,
}

impl<'a> CoreMap<'a> {
    pub(crate) fn new(machine: &'a Machine, reserved: &'a CpuSet, pods: &'a [MapPod]) -> Self {
        let mut map = Self { machine, reserved, pods: Vec::new(), held: HashMap::new() };
        let mut marks = ('A'..='Z').cycle().zip(COLOURS.into_iter().cycle());
        for pod in pods {
            let mark = if pod.cpus.is_empty() { None } else { marks.next() };
            map.pods.push((pod, mark.map(|(letter, _)| letter)));
            if let Some((letter, colour)) = mark {
                let exclusive = Mark(letter, colour.on_default().bold());
                let pool = Mark(letter.to_ascii_lowercase(), colour.on_default());
                map.held.extend(pod.cpus.iter().map(|cpu| (cpu, exclusive)));
                map.held.extend(pod.pool_cpus.iter().map(|cpu| (cpu, pool)));
            }
        }
        map
    }

    fn mark(&self, cpu: CpuId) -> Mark {
        match self.held.get(&cpu) {
            Some(mark) => *mark,
            None if self.machine.isolated().contains(cpu) => ISOLATED,
            None if self.reserved.contains(cpu) => RESERVED,
            None => NODE_POOL,
        }
    }

    fn write_node(&self, f: &mut fmt::Formatter<'_>, grid: &CoreGrid<'_>, node: Option<NodeId>) -> fmt::Result {
        let cpus: CpuSet =
            self.machine.cores().iter().filter(|core| core.node == node).map(|core| &core.cpus).collect();
        if cpus.is_empty() {
            return Ok(());
        }
        let title = node.map_or_else(|| "In no NUMA node".to_owned(), |id| format!("NUMA node {id}"));
        let free = (&cpus - self.reserved).iter().filter(|cpu| !self.held.contains_key(cpu)).count();
        writeln!(f, "{HEADING}{title}{HEADING:#}: {}, {free} free", counted(cpus.len(), "CPU"))?;
        f.write_str(&grid.draw(node, |cpu| self.mark(cpu)))
    }

    fn pod_table(&self) -> Table {
        let mut table = Table::new(["  POD", "STATE", "CPUS", "MEMS", "REASON"]);
        for (pod, letter) in &self.pods {
            let name = format!("{} {}", letter.unwrap_or(' '), pod.name);
            table.row([name, pod.state.to_string(), or_dash(&pod.cpus), or_dash(&pod.mems), pod.reason.clone()]);
            for container in pod.containers.iter().filter(|_| letter.is_some()) {
                table.row([format!("    {}", container.name), container.role.clone(), or_dash(&container.cpus)]);
            }
        }
        table
    }
}

impl Display for CoreMap<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let grid = CoreGrid::new(self.machine);
        for node in self.machine.nodes().iter().map(|node| Some(node.id)).chain([None]) {
            self.write_node(f, &grid, node)?;
        }
        write!(f, "\nA exclusive   a pod pool   {} node pool   {} reserved", NODE_POOL.0, RESERVED.0)?;
        if !self.machine.isolated().is_empty() {
            write!(f, "   {} isolated", ISOLATED.0)?;
        }
        writeln!(f)?;

        if !self.pods.is_empty() {
            write!(f, "\n{}", self.pod_table())?;
        }
        for (pod, _) in &self.pods {
            if pod.state.known().is_some_and(is_owed_cpus) && !pod.details.is_empty() {
                writeln!(f, "\n{}", printable(format_args!("{} is {}:", pod.name, pod.state)))?;
                pod.details.iter().try_for_each(|line| writeln!(f, "  {}", printable(line)))?;
            }
        }
        Ok(())
    }
}
