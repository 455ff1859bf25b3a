//! The devices of a plan's nodes: those that `--device` gives, and how many each node has left.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use numapod_manifest::{Action, PodName};
use numapod_planner::DeviceCounts;
use numapod_podspec::{PodFacts, is_extended_resource};
use numapod_topology::{Machine, NodeId, NodeSet};

/// One `--device`.
#[derive(Clone)]
pub(super) struct DeviceArg {
    resource: String,
    counts: Vec<(NodeId, u32)>,
}

impl FromStr for DeviceArg {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        const FORM: &str = "expected RESOURCE=NODE:COUNT,…, such as nvidia.com/gpu=0:4,1:4";
        let (resource, list) = text.split_once('=').context(FORM)?;
        ensure!(is_extended_resource(resource), "the resource needs its vendor's domain, as in nvidia.com/gpu");
        let count = |item: &str| {
            let (node, count) = item.split_once(':')?;
            Some((NodeId(node.trim().parse().ok()?), count.trim().parse().ok()?))
        };
        Ok(Self { resource: resource.into(), counts: list.split(',').map(count).collect::<Option<_>>().context(FORM)? })
    }
}

pub(super) fn of_machine(args: &[DeviceArg], machine: &Machine) -> Result<DeviceCounts> {
    let (mut devices, nodes) = (DeviceCounts::new(), NodeSet::from_iter(machine.nodes().iter().map(|node| node.id)));
    for DeviceArg { resource, counts } in args {
        for &(node, count) in counts {
            ensure!(nodes.contains(node), "--device {resource}: the machine has NUMA nodes {nodes}, and not {node}");
            let earlier = devices.entry(resource.clone()).or_default().insert(node, count);
            ensure!(earlier.is_none(), "--device {resource}: NUMA node {node} is given twice");
        }
    }
    Ok(devices)
}

/// How many a node has left of each extended resource that is planned. A pod may have any amount of the others.
#[derive(Clone, Default)]
pub(super) struct DevicesLeft(pub BTreeMap<String, u64>);

impl DevicesLeft {
    pub(super) fn of(devices: &DeviceCounts) -> Self {
        let total = |nodes: &BTreeMap<NodeId, u32>| nodes.values().copied().map(u64::from).sum();
        Self(devices.iter().map(|(resource, nodes)| (resource.clone(), total(nodes))).collect())
    }

    pub(super) fn refusal(&self, pod: &PodFacts) -> Option<String> {
        self.0.iter().find_map(|(resource, &left)| {
            let asked = asked(pod, resource);
            (asked > left).then(|| format!("it asks for {asked} of {resource}, and the node has {left} left"))
        })
    }

    pub(super) fn resize_refusal(&self, before: &PodFacts, after: &PodFacts) -> Option<String> {
        let resource = self.0.keys().find(|resource| asked(before, resource) != asked(after, resource))?;
        Some(format!("a resize cannot change its {resource}; delete the pod first"))
    }

    pub(super) fn take(&mut self, pod: &PodFacts) {
        self.change(pod, u64::saturating_sub);
    }

    pub(super) fn give_back(&mut self, pod: &PodFacts) {
        self.change(pod, u64::saturating_add);
    }

    fn change(&mut self, pod: &PodFacts, by: fn(u64, u64) -> u64) {
        for request in pod.device_requests() {
            if let Some(left) = self.0.get_mut(request.resource) {
                *left = by(*left, request.count.into());
            }
        }
    }
}

fn asked(pod: &PodFacts, resource: &str) -> u64 {
    pod.device_requests().iter().filter(|it| it.resource == resource).map(|it| u64::from(it.count)).sum()
}

/// What the steps' pods ask for and `is_planned` does not hold for, in the order of the alphabet. DRA claims never are.
pub(super) fn unplanned(steps: &[(PodName, Action)], is_planned: impl Fn(&str) -> bool) -> Vec<String> {
    let mut names = BTreeSet::new();
    for (_, action) in steps {
        let Action::Apply(spec) = action else { continue };
        names.extend(spec.facts.device_requests().iter().map(|it| it.resource).filter(|name| !is_planned(name)));
        if spec.pod.resource_claims.as_ref().is_some_and(|claims| !claims.is_empty()) {
            names.insert("resourceClaims");
        }
    }
    names.into_iter().map(Into::into).collect()
}
