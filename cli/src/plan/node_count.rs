//! Plans on several machines of one type, and finds how many it takes.

use std::collections::HashSet;
use std::str::FromStr;

use anyhow::{Result, ensure};
use numapod_manifest::{Action, PodName};
use numapod_podspec::PodState;

use super::result::{Outcome, Plan};
use super::simulation::Simulation;
use super::site::Site;

/// The most that Kubernetes supports.
const MAX_NODES: usize = 5000;

#[derive(Clone, Copy)]
pub(super) enum NodeCount {
    Exactly(usize),
    Fewest,
}

impl FromStr for NodeCount {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let count = text.parse().unwrap_or(0);
        ensure!(text == "auto" || (1..=MAX_NODES).contains(&count), "expected auto, or a number from 1 to {MAX_NODES}");
        Ok(if count == 0 { Self::Fewest } else { Self::Exactly(count) })
    }
}

pub(super) fn plan(site: &Site, count: NodeCount, steps: Vec<(PodName, Action)>) -> Plan {
    // A new node has its DaemonSets' pods before any other.
    let mut seen = HashSet::new();
    let is_new_daemon = |(name, action): &(PodName, Action)| {
        matches!(action, Action::Apply(spec) if spec.is_daemon) && seen.insert(name.clone())
    };
    let (daemons, others): (Vec<_>, Vec<_>) = steps.into_iter().partition(is_new_daemon);
    let start = |count: usize| {
        let sites = (1..=count).map(|number| Site { name: format!("node-{number}"), ..site.clone() });
        let mut simulation = Simulation::on_nodes(sites.collect());
        daemons.iter().for_each(|(name, action)| simulation.step(name, action));
        simulation
    };
    let count = match count {
        NodeCount::Exactly(count) => count,
        NodeCount::Fewest => fewest(&start, &others),
    };
    start(count).run(&others)
}

/// A count that holds the pods, where one node less does not.
fn fewest(start: &impl Fn(usize) -> Simulation, steps: &[(PodName, Action)]) -> usize {
    let is_held = |simulation: &Simulation| {
        matches!(simulation.last_outcome(), Some(Outcome::State(PodState::Placed | PodState::Shared)))
    };
    // More nodes do nothing for a pod that not even an empty one holds, nor for a resize.
    let holds_all = |count: usize| {
        let mut simulation = start(count);
        steps.iter().all(|(name, action)| {
            let is_arrival =
                matches!(action, Action::Apply(spec) if !spec.is_daemon) && !simulation.residents.contains_key(name);
            simulation.step(name, action);
            !is_arrival || is_held(&simulation) || {
                let mut alone = start(1);
                alone.step(name, action);
                !is_held(&alone)
            }
        })
    };
    // A count that is too low fails as soon as its nodes are full, so those tries are cheap.
    let mut counts = std::iter::successors(Some(1), |&count| (count < MAX_NODES).then(|| MAX_NODES.min(2 * count)));
    let enough = counts.find(|&count| holds_all(count)).unwrap_or(MAX_NODES);
    let between = Vec::from_iter(enough / 2 + 1..enough);
    between.get(between.partition_point(|&count| !holds_all(count))).copied().unwrap_or(enough)
}
