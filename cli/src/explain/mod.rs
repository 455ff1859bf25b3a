//! `numapod explain`: why a pod is where it is. Its node's agent knows in full; the API server knows its spec and
//! condition.

mod from_spec;

use std::fmt;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use numapod_api::v1;
use serde::Serialize;

use crate::agent_client::{self, Socket, answer};
use crate::cluster::{ClusterArgs, block_on};
use crate::output::{self, HEADING, Output, Table, or_dash, printable};
use crate::{Verdict, findings, input};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The pod to explain
    #[arg(value_name = "NAMESPACE/POD", value_parser = parse_pod)]
    pod: v1::ExplainRequest,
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

/// Takes only what Kubernetes allows in a name, since it becomes part of a URL.
fn parse_pod(text: &str) -> Result<v1::ExplainRequest, &'static str> {
    let is_alphanumeric = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_name =
        |name: &str| name.starts_with(is_alphanumeric) && name.chars().all(|c| is_alphanumeric(c) || "-.".contains(c));
    match text.split_once('/') {
        Some((namespace, name)) if is_name(namespace) && is_name(name) => {
            Ok(v1::ExplainRequest { namespace: namespace.into(), name: name.into() })
        }
        _ => Err("expected a namespace and a pod's name, such as default/db"),
    }
}

#[derive(Serialize)]
#[serde(tag = "source", rename_all = "lowercase")]
enum Explanation {
    Agent(v1::Explanation),
    Cluster(from_spec::Explanation),
}

pub(crate) fn run(args: Args) -> Result<Verdict> {
    let explanation = block_on(find(&args))?;
    args.output.print(&explanation, || &explanation)?;
    Ok(Verdict::finding_if(match &explanation {
        Explanation::Agent(v1::Explanation { pod, findings, .. }) => {
            !findings.is_empty() || pod.as_ref().is_some_and(|pod| findings::is_owed_cpus(&pod.state))
        }
        Explanation::Cluster(explanation) => findings::is_owed_cpus(explanation.pod.state),
    }))
}

async fn find(args: &Args) -> Result<Explanation> {
    let rules = args.config.as_deref().map(input::load_config).transpose()?.unwrap_or_default().rules();
    let from_cluster = async { from_spec::fetch(&args.cluster, &args.pod, &rules).await.map(Explanation::Cluster) };
    if args.cluster.kubeconfig.is_some() || args.cluster.context.is_some() {
        return from_cluster.await;
    }
    let from_agent = async { answer(agent_client::connect(&args.socket.path).await?.explain(args.pod.clone()).await) };
    let agent_error = match from_agent.await {
        Ok(explanation) => return Ok(Explanation::Agent(explanation)),
        Err(error) => error,
    };
    let explanation = from_cluster.await.map_err(|error| anyhow!("{agent_error}; and from the cluster: {error:#}"))?;
    // Away from a node, having no agent is the usual case and needs no remark.
    if args.socket.path.exists() {
        output::note(agent_error);
    }
    Ok(explanation)
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Agent(v1::Explanation { pod, details, findings }) => {
                pod.iter().try_for_each(|pod| write_pod(f, pod))?;
                write_details(f, details)?;
                if findings.is_empty() { Ok(()) } else { write!(f, "\n{}", findings::table(findings)) }
            }
            Self::Cluster(from_spec::Explanation { pod, details }) => {
                write_headline(f, &pod.namespace, &pod.name, pod.state, &pod.reason)?;
                write_resize(f, pod.pending_resize.as_ref())?;
                write_details(f, details)?;
                write!(f, "\nThis is from the pod's spec and condition.")?;
                if !pod.node.is_empty() {
                    write!(f, " The agent on node {} can tell more.", printable(&pod.node))?;
                }
                writeln!(f)
            }
        }
    }
}

fn write_headline(f: &mut fmt::Formatter<'_>, namespace: &str, name: &str, state: &str, reason: &str) -> fmt::Result {
    writeln!(
        f,
        "{HEADING}{}{HEADING:#}: {}",
        printable(format_args!("{namespace}/{name} is {state}")),
        printable(reason)
    )
}

fn write_pod(f: &mut fmt::Formatter<'_>, pod: &v1::Pod) -> fmt::Result {
    write_headline(f, &pod.namespace, &pod.name, &pod.state, &pod.reason)?;
    if !pod.cpus.is_empty() {
        let memory = match pod.bound_mems.as_str() {
            "" => format!("planned on NUMA node {}", or_dash(&pod.mems)),
            bound => format!("bound to NUMA node {bound}"),
        };
        writeln!(f, "{}", printable(format_args!("It holds CPUs {}, with its memory {memory}.", pod.cpus)))?;
        if !pod.applied {
            writeln!(f, "The kernel does not show this: it is a plan under mode audit, or a write is outstanding.")?;
        }
    }
    write_resize(f, pod.pending_resize.as_ref())?;
    let mut containers = Table::new(["CONTAINER", "ROLE", "CPUS"]);
    for container in &pod.containers {
        containers.row([&container.name, &container.role, &container.cpus]);
    }
    write!(f, "\n{containers}")
}

fn write_resize(f: &mut fmt::Formatter<'_>, resize: Option<&v1::PendingResize>) -> fmt::Result {
    resize.map_or(Ok(()), |resize| writeln!(f, "A resize is {}", printable(findings::resize_line(resize))))
}

fn write_details(f: &mut fmt::Formatter<'_>, details: &[String]) -> fmt::Result {
    if !details.is_empty() {
        writeln!(f)?;
    }
    details.iter().try_for_each(|line| writeln!(f, "- {}", printable(line)))
}
