//! A plan, in its public JSON form and for people.

use std::fmt;

use numapod_podspec::{PodState, PodView};
use numapod_topology::{CpuSet, Machine};
use serde::{Serialize, Serializer};

use crate::answers::is_owed_cpus;
use crate::core_map::{CoreMap, MapPod};
use crate::core_strip;
use crate::output::{Table, counted, or_dash, printable};

#[derive(Serialize)]
pub(super) struct Plan {
    #[serde(flatten)]
    pub sets: Sets,
    /// The final state, in order of arrival.
    pub pods: Vec<Pod>,
    pub steps: Vec<Step>,
    /// What pods ask for and the plan took no account of: extended resources, and `resourceClaims`.
    #[serde(rename = "unplannedDevices", skip_serializing_if = "Vec::is_empty")]
    pub unplanned_devices: Vec<String>,
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub(super) enum Sets {
    Machine {
        shared_cpus: CpuSet,
        reserved_cpus: CpuSet,
        #[serde(skip)]
        machine: std::sync::Arc<Machine>,
    },
    Nodes {
        node_count: usize,
        /// Those that pods of the plan are on, and that numapod places them on.
        nodes: Vec<NodeSets>,
    },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct NodeSets {
    pub name: String,
    pub shared_cpus: CpuSet,
    pub reserved_cpus: CpuSet,
    #[serde(skip)]
    pub cores: String,
}

#[derive(Serialize)]
pub(super) struct Pod {
    #[serde(flatten)]
    pub view: PodView,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub node: String,
}

#[derive(Serialize)]
pub(super) struct Step {
    pub pod: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub node: String,
    pub outcome: Outcome,
    pub reason: String,
    /// The pod set after the step.
    pub cpus: CpuSet,
    /// Other pods that were waiting or short, and that this step let be placed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unblocked: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    State(PodState),
    Released,
    Rejected,
}

impl Outcome {
    fn as_str(self) -> &'static str {
        match self {
            Self::State(state) => state.as_str(),
            Self::Released => "released",
            Self::Rejected => "rejected",
        }
    }
}

impl Serialize for Outcome {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl Plan {
    pub(super) fn has_finding(&self) -> bool {
        self.pods.iter().any(|pod| is_owed_cpus(pod.view.state))
            || self.steps.iter().any(|step| step.outcome == Outcome::Rejected)
    }

    fn write_steps(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut steps = Table::new(["STEP", "POD", "OUTCOME", "CPUS", "REASON"]);
        for (step, number) in self.steps.iter().zip(1..) {
            let mut reason = step.reason.clone();
            if !step.unblocked.is_empty() {
                reason = format!("{reason}; that lets {} be placed", step.unblocked.join(", "));
            }
            steps.row([&format!("{number}"), &step.pod, step.outcome.as_str(), &or_dash(&step.cpus), &reason]);
        }
        writeln!(f, "{steps}")
    }

    fn write_nodes(&self, f: &mut fmt::Formatter<'_>, node_count: usize, nodes: &[NodeSets]) -> fmt::Result {
        let mut pods = Table::new(["POD", "NODE", "STATE", "CPUS", "REASON"]);
        for Pod { view, node } in &self.pods {
            let name = format!("{}/{}", view.namespace, view.name);
            pods.row([&name, node, view.state.as_str(), &or_dash(&view.cpus), &view.reason]);
            for container in view.containers.iter().filter(|_| !view.cpus.is_empty()) {
                pods.row([&format!("  {}", container.name), "", container.role.as_str(), &or_dash(&container.cpus)]);
            }
        }
        let mut strips = Table::new(["NODE", "CORES"]);
        nodes.iter().for_each(|node| strips.row([&node.name, &node.cores]));
        if !pods.is_empty() {
            writeln!(f, "{pods}")?;
        }
        if !strips.is_empty() {
            writeln!(f, "{strips}\n{}\n", core_strip::KEY)?;
        }
        writeln!(f, "{}", printable(format_args!("Planned on {}.", counted(node_count, "node"))))
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // When every step is an arrival, the table of pods already tells the whole story.
        if self.steps.len() != self.pods.len() || self.steps.iter().any(|step| step.outcome == Outcome::Rejected) {
            self.write_steps(f)?;
        }
        match &self.sets {
            Sets::Machine { shared_cpus, reserved_cpus, machine } => {
                let pods = Vec::from_iter(self.pods.iter().map(|pod| MapPod::from(&pod.view)));
                writeln!(f, "{}\nNode pool: {shared_cpus}", CoreMap::new(machine, reserved_cpus, &pods))
            }
            Sets::Nodes { node_count, nodes } => self.write_nodes(f, *node_count, nodes),
        }
    }
}
