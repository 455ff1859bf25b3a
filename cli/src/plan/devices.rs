//! The devices that `--device` gives a plan's nodes, and those that the plan leaves out.

use std::collections::BTreeSet;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use numapod_manifest::{Action, PodName};
use numapod_planner::DeviceCounts;
use numapod_podspec::is_extended_resource;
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
