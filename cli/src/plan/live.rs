//! The cluster as it is now, as the start of a plan.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use numapod_capacity::SlimPod;
use numapod_fleet::{Constraints, Reader, Standing};
use numapod_manifest::{Action, PodName};
use numapod_podspec::{Capacity, ConditionReason, Headroom, PodFacts, is_extended_resource, quantity};

use super::simulation::{Resident, Simulation};
use super::site::Site;
use crate::cluster::{Cluster, PODS_THAT_COUNT};
use crate::{fleet, output};

pub(super) async fn read(cluster: &Cluster, steps: &[(PodName, Action)]) -> Result<Simulation> {
    let mut nodes = Vec::new();
    cluster.for_each::<_, Node>(None, |node| nodes.push(site_of(node))).await?;
    let (mut sites, countings): (Vec<Site>, Vec<_>) = nodes.into_iter().collect::<Result<_>>()?;
    ensure!(!sites.is_empty(), "the cluster has no nodes");
    // A node that does not list what another offers has none of it.
    let offered =
        HashSet::<String>::from_iter(sites.iter().flat_map(|site| site.room.extended_resources().map(Into::into)));
    for site in &mut sites {
        offered.iter().for_each(|resource| site.room.add_extended(resource, 0));
    }
    let positions: HashMap<String, usize> = sites.iter().map(|site| site.name.clone()).zip(0..).collect();
    let mut simulation = Simulation::on_nodes(sites);

    let named = HashSet::<&PodName>::from_iter(steps.iter().map(|(name, _)| name));
    // Their nodes may not list them yet, and they come before the plan's pods.
    let mut starting = BTreeMap::<usize, Vec<PodFacts>>::new();
    let add_pod = |pod: Pod| {
        let site = pod.spec.as_ref().and_then(|spec| positions.get(spec.node_name.as_ref()?));
        let Some((&site, facts)) = site.zip(PodFacts::read(&pod).ok()) else { return };
        let Site { room, pods_left, .. } = &mut simulation.sites[site];
        room.count(&facts, countings[site]);
        *pods_left = pods_left.saturating_sub(1);
        let name = PodName { namespace: facts.namespace.clone(), name: facts.name.clone() };
        match facts.condition.as_ref().map(|condition| condition.reason) {
            Some(ConditionReason::Waiting | ConditionReason::Short) => {
                simulation.names.insert(facts.cgroup_uid.clone(), name.to_string());
            }
            None if !facts.terminating && numapod_fleet::Arrival::new(&facts).wants_cpus() => {
                starting.entry(site).or_default().push(facts.clone());
            }
            _ => {}
        }
        if named.contains(&name) {
            simulation.residents.insert(name, Resident { facts, site, first_step: None });
        }
    };
    cluster.for_each::<_, SlimPod>(Some(PODS_THAT_COUNT), add_pod).await?;

    let resized = HashSet::<String>::from_iter(simulation.residents.values().map(|it| it.facts.cgroup_uid.clone()));
    let mut reader = Reader::default();
    fleet::for_each(cluster, |name, status| {
        let Some(&site) = positions.get(name) else { return };
        let mut node = status.and_then(|status| reader.node(status, |uid| resized.contains(uid)));
        match &mut node {
            Err(malformed) => output::note(format_args!("node {name} places no pod in this plan, as {malformed}")),
            Ok(node) => match node.standing(Timestamp::now()) {
                Standing::Live if node.places() => {
                    let unlisted =
                        starting.remove(&site).into_iter().flatten().filter(|pod| !node.lists(&pod.cgroup_uid));
                    Vec::from_iter(unlisted).iter().for_each(|pod| node.reserve(pod, &[]));
                }
                Standing::Live => {}
                standing => output::note(format_args!("node {name} places no pod in this plan, as {standing}")),
            },
        }
        simulation.sites[site].node = Some(node);
    })
    .await?;
    Ok(simulation)
}

fn site_of(node: Node) -> Result<(Site, numapod_podspec::Counting)> {
    let name = node.name_any();
    let read = Headroom::of_node(&node).and_then(|room| Ok((room, Capacity::of_node(&node)?.counting)));
    let (mut room, counting) = read.with_context(|| format!("node {name}"))?;
    let pods = node.status.as_ref().and_then(|status| status.allocatable.as_ref()?.get("pods"));
    let pods_left = pods.and_then(|pods| pods.0.parse().ok()).unwrap_or(u32::MAX);
    let allocatable = node.status.iter().flat_map(|status| status.allocatable.iter().flatten());
    for (resource, count) in allocatable.filter(|(name, _)| is_extended_resource(name)) {
        room.add_extended(resource, quantity::parse_bytes(&count.0).unwrap_or(0));
    }
    let constraints = Some(Constraints::of(node));
    Ok((Site { name, node: None, allocatable: room.left(), room, pods_left, constraints }, counting))
}
