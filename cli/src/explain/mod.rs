//! `numapod explain`: why a pod is where it is. Its node's agent knows in full, and publishes that. Failing both, the
//! pod's spec and condition tell the outcome.

mod from_agent;
mod from_spec;
mod lines;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{self as v1_core, Pod};
use kube::ResourceExt;
use numapod_api::v1;
use numapod_fleet::{Arrival, Constraints, Malformed, Node, Reader, Status};
use numapod_podspec::{PodFacts, Rules};
use serde::Serialize;

use self::from_spec::NodeAnswer;
use crate::agent_client::{self, Socket, answer};
use crate::cluster::{Cluster, ClusterArgs, block_on};
use crate::fleet::{self, Published};
use crate::input;
use crate::output::{self, Output};
use crate::selection::Filters;
use crate::verdict::Verdict;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    filters: Filters,
    /// The agent's configuration, by which to judge the spec when no agent answers [default: the defaults]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    socket: Socket,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
#[serde(tag = "source", rename_all = "lowercase")]
enum Explanation {
    Agent(from_agent::Explanation),
    #[serde(rename = "cluster")]
    Published(from_agent::Explanation),
    Cluster(from_spec::Explanation),
}

/// A pod that was named has its explanation alone.
#[derive(Serialize)]
#[serde(untagged)]
enum Answer {
    One(Box<Explanation>),
    Many { items: Vec<Explanation> },
}

impl Answer {
    fn items(&self) -> &[Explanation] {
        match self {
            Self::One(one) => std::slice::from_ref(one),
            Self::Many { items } => items,
        }
    }
}

pub(crate) fn run(args: Args) -> Result<Verdict> {
    ensure!(args.filters.names_any(), "name a pod or a workload, such as default/db or deploy/api, or give -l");
    let answer = block_on(find(&args))?;
    args.output.print(&answer, || Vec::from_iter(answer.items().iter().map(ToString::to_string)).join("\n"))?;
    Ok(Verdict::finding_if(answer.items().iter().any(|item| match item {
        Explanation::Agent(it) | Explanation::Published(it) => it.is_finding(),
        Explanation::Cluster(it) => it.is_finding(),
    })))
}

async fn find(args: &Args) -> Result<Answer> {
    let rules = args.config.as_deref().map(input::load_config).transpose()?.unwrap_or_default().rules();
    let from_cluster = async { from_cluster(&args.cluster.connect().await?, &args.filters, &rules).await };
    let names_cluster = args.cluster.kubeconfig.is_some() || args.cluster.context.is_some();
    let Some((namespace, name)) = args.filters.named_pod().filter(|_| !names_cluster) else {
        return from_cluster.await;
    };
    let request = v1::ExplainRequest { namespace, name };
    let from_agent = async { answer(agent_client::connect(&args.socket.path).await?.explain(request).await) };
    let agent_error = match from_agent.await {
        Ok(message) => {
            return Ok(Answer::One(Explanation::Agent(from_agent::Explanation::of_message(message)?).into()));
        }
        Err(error) => error,
    };
    // Away from a node, having no agent is the usual case and needs no remark.
    let answer = from_cluster.await.map_err(|error| anyhow!("{agent_error}; and from the cluster: {error:#}"))?;
    if args.socket.path.exists() {
        output::note(agent_error);
    }
    Ok(answer)
}

async fn from_cluster(cluster: &Cluster, filters: &Filters, rules: &Rules) -> Result<Answer> {
    let (pods, is_named) = filters.pods(cluster).await?;
    let node_of = |pod: &Pod| pod.spec.as_ref().and_then(|spec| spec.node_name.clone()).unwrap_or_default();
    let mut by_node = BTreeMap::<_, Vec<_>>::new();
    for (index, pod) in pods.iter().enumerate() {
        let title = || format!("pod {}/{}", pod.namespace().unwrap_or_default(), pod.name_any());
        by_node.entry(node_of(pod)).or_default().push((index, PodFacts::read(pod).with_context(title)?));
    }
    let mut items = BTreeMap::new();
    for (node, facts) in by_node {
        let from_spec = |(index, facts): &(usize, PodFacts)| from_spec::explain(&pods[*index], facts, rules);
        let explained = if node.is_empty() {
            unscheduled(cluster, facts.iter().map(|it| (&pods[it.0], &it.1, from_spec(it))).collect()).await
        } else {
            let published = fleet::get(cluster, &node).await;
            Vec::from_iter(facts.iter().map(|it| scheduled(&node, published.as_ref(), &it.1, from_spec(it))))
        };
        items.extend(facts.iter().map(|(index, _)| *index).zip(explained));
    }
    let mut items = Vec::from_iter(items.into_values());
    Ok(items.pop_if(|_| is_named).map_or(Answer::Many { items }, |one| Answer::One(one.into())))
}

fn scheduled(
    node: &str,
    published: Result<&Published, &anyhow::Error>,
    pod: &PodFacts,
    mut by_spec: from_spec::Explanation,
) -> Explanation {
    match published {
        _ if pod.finished => {}
        Ok(Published { doubt: Some(doubt), .. }) => by_spec.unjudged.push(format!("node {node}, as {doubt}")),
        Ok(published) => match from_agent::Explanation::of_published(published, &pod.namespace, &pod.name) {
            Some(explanation) => return Explanation::Published(explanation),
            None => by_spec.lack = Some(format!("node {node} does not list the pod yet")),
        },
        Err(error) => match error.downcast_ref::<Malformed>() {
            Some(malformed) => by_spec.unjudged.push(format!("node {node}, as {malformed}")),
            None => by_spec.lack = Some(format!("{error:#}")),
        },
    }
    Explanation::Cluster(by_spec)
}

/// Asks every node about each pod that wants exclusive CPUs: first its labels and taints, and then its planner.
async fn unscheduled(cluster: &Cluster, mut pods: Vec<(&Pod, &PodFacts, from_spec::Explanation)>) -> Vec<Explanation> {
    let unfinished = pods.iter_mut().filter(|(_, facts, _)| !facts.finished);
    let arrivals = unfinished.filter_map(|(pod, facts, it)| Some((pod.spec.as_ref()?, Arrival::new(facts), it)));
    let mut arrivals = Vec::from_iter(arrivals.filter(|(_, arrival, _)| arrival.wants_cpus() || arrival.is_required()));
    let is_needed = !arrivals.is_empty();
    let mut answer = |name: &str, constraints: &Constraints, node: Option<Result<&Node, &Malformed>>| {
        for (spec, arrival, explanation) in &mut arrivals {
            let refusal = constraints.refusal(spec).or_else(|| arrival.why_refused(node, Timestamp::now()));
            explanation.nodes.push(NodeAnswer { name: name.into(), refusal });
        }
    };
    let ask_all = async {
        if !is_needed {
            return Ok(());
        }
        let (mut nodes, mut reader) = (BTreeMap::new(), Reader::default());
        let add = |node: v1_core::Node| nodes.extend([(node.name_any(), Constraints::of(node))]);
        cluster.for_each::<_, v1_core::Node>(None, add).await?;
        let ask = |name: &str, status: Result<Status, Malformed>| {
            if let Some(constraints) = nodes.remove(name) {
                answer(name, &constraints, Some(status.and_then(|status| reader.node(status, |_| false)).as_ref()));
            }
        };
        fleet::for_each(cluster, ask).await?;
        nodes.iter().for_each(|(name, constraints)| answer(name, constraints, None));
        anyhow::Ok(())
    };
    if let Err(error) = ask_all.await {
        arrivals.iter_mut().for_each(|(_, _, explanation)| explanation.lack = Some(format!("{error:#}")));
    }
    pods.into_iter().map(|(_, _, explanation)| Explanation::Cluster(explanation)).collect()
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Agent(it) | Self::Published(it) => it.fmt(f),
            Self::Cluster(it) => it.fmt(f),
        }
    }
}
