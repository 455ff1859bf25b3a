//! `numapod explain`: why a pod is where it is. Its node's agent knows in full; the API server knows its spec and
//! condition.

mod from_spec;

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use numapod_api::v1;
use numapod_node::Mode;
use serde::Serialize;

use crate::agent_client::{self, Socket, answer};
use crate::answers::{self, Pod, Resize};
use crate::cluster::{ClusterArgs, block_on};
use crate::findings::{self, Finding};
use crate::output::{self, HEADING, Output, Table, or_dash, printable};
use crate::verdict::Verdict;
use crate::word::Word;
use crate::{input, object_name};
use from_spec::State;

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

fn parse_pod(text: &str) -> Result<v1::ExplainRequest, &'static str> {
    let (namespace, name) =
        object_name::split(text).ok_or("expected a namespace and a pod's name, such as default/db")?;
    Ok(v1::ExplainRequest { namespace, name })
}

#[derive(Serialize)]
#[serde(tag = "source", rename_all = "lowercase")]
enum Explanation {
    Agent(v1::Explanation),
    Cluster(from_spec::Explanation),
}

struct FromAgent<'a> {
    pod: Pod,
    mode: Word<Mode>,
    details: &'a [String],
    findings: Vec<Finding>,
    unjudged: &'a [String],
}

pub(crate) fn run(args: Args) -> Result<Verdict> {
    let explanation = block_on(find(&args))?;
    let is_finding = match &explanation {
        Explanation::Agent(v1::Explanation { pod, details, findings, mode, unjudged }) => {
            let pod = pod.as_ref().context("the agent's answer has no pod")?.try_into()?;
            let answer =
                FromAgent { pod, mode: answers::mode(mode), details, findings: findings::read(findings), unjudged };
            args.output.print(&explanation, || &answer)?;
            !answer.findings.is_empty() || !unjudged.is_empty() || answer.pod.is_at_fault(&answer.mode)
        }
        Explanation::Cluster(answer) => {
            args.output.print(&explanation, || answer)?;
            answer.pod.lost_cpus || matches!(answer.pod.state, State::OnNode(state) if answers::is_owed_cpus(state))
        }
    };
    Ok(Verdict::finding_if(is_finding))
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

impl fmt::Display for FromAgent<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { pod, mode, details, findings, unjudged } = self;
        write_headline(f, &pod.name, &pod.state, &pod.reason)?;
        if !pod.cpus.is_empty() {
            let memory = if pod.bound_mems.is_empty() {
                format!("planned on NUMA node {}", or_dash(&pod.mems))
            } else {
                format!("bound to NUMA node {}", pod.bound_mems)
            };
            writeln!(f, "It holds CPUs {}, with its memory {memory}.", pod.cpus)?;
            if !pod.applied {
                let cause = if mode.is(Mode::Audit) { "it is only a plan" } else { "a write is outstanding or fails" };
                writeln!(f, "The kernel does not show this: {cause}.")?;
            }
        }
        if pod.lost_cpus {
            writeln!(f, "It has lost its exclusive CPUs.")?;
        }
        write_resize(f, pod.pending_resize.as_ref())?;
        let mut containers = Table::new(["CONTAINER", "ROLE", "CPUS"]);
        for container in &pod.containers {
            containers.row([&container.name, &container.role, &container.cpus]);
        }
        write!(f, "\n{containers}")?;
        write_details(f, details)?;
        unjudged.iter().try_for_each(|what| writeln!(f, "\ncannot judge {}", printable(what)))?;
        if findings.is_empty() { Ok(()) } else { write!(f, "\n{}", findings::table(findings)) }
    }
}

impl fmt::Display for from_spec::Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { pod, details } = self;
        write_headline(f, &format!("{}/{}", pod.namespace, pod.name), pod.state.as_str(), &pod.reason)?;
        write_resize(f, pod.pending_resize.clone().map(Resize).as_ref())?;
        write_details(f, details)?;
        write!(f, "\nThis is from the pod's spec and condition.")?;
        if !pod.node.is_empty() {
            write!(f, " The agent on node {} can tell more.", printable(&pod.node))?;
        }
        writeln!(f)
    }
}

fn write_headline(f: &mut fmt::Formatter<'_>, pod: &str, state: impl fmt::Display, reason: &str) -> fmt::Result {
    writeln!(f, "{HEADING}{}{HEADING:#}: {}", printable(format_args!("{pod} is {state}")), printable(reason))
}

fn write_resize(f: &mut fmt::Formatter<'_>, resize: Option<&Resize>) -> fmt::Result {
    resize.map_or(Ok(()), |resize| writeln!(f, "A resize is {}", printable(resize)))
}

fn write_details(f: &mut fmt::Formatter<'_>, details: &[String]) -> fmt::Result {
    if !details.is_empty() {
        writeln!(f)?;
    }
    details.iter().try_for_each(|line| writeln!(f, "- {}", printable(line)))
}
