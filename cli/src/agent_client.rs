//! The way to the agent's socket, for the commands that run beside it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow};
use numapod_api::v1::{self, agent_client::AgentClient};
use numapod_topology::{Core, Machine, NodeId, NumaNode, Parts};
use tonic::transport::Channel;

/// Longer than the agent waits for an audit, so that its own reason for giving up arrives.
const TIMEOUT: Duration = Duration::from_secs(25);
/// Far above the placements of a full node; gRPC's default of 4 MiB is not.
const MAX_ANSWER_BYTES: usize = 64 << 20;

pub(crate) type Client = AgentClient<Channel>;

/// The `--socket` flag; flatten it into a command's arguments.
#[derive(Debug, clap::Args)]
pub(crate) struct Socket {
    /// The agent's socket
    #[arg(long = "socket", value_name = "PATH", default_value = numapod_config::DEFAULT_SOCKET)]
    pub path: PathBuf,
}

pub(crate) async fn connect(socket: &Path) -> Result<Client> {
    let channel = numapod_api::connect(socket, TIMEOUT).await.map_err(|error| {
        let cause = anyhow::Error::new(error).root_cause().to_string();
        anyhow!("cannot reach the agent at {}: {cause}; it answers on its own node, to root", socket.display())
    })?;
    Ok(AgentClient::new(channel).max_decoding_message_size(MAX_ANSWER_BYTES))
}

/// A call's message, or its failure in the server's own words.
pub(crate) fn answer<T>(result: Result<tonic::Response<T>, tonic::Status>) -> Result<T> {
    result.map(tonic::Response::into_inner).map_err(|status| match status.code() {
        tonic::Code::Unavailable | tonic::Code::NotFound => anyhow!("{}", status.message()),
        code => anyhow!("the call failed ({code:?}): {}", status.message()),
    })
}

/// The agent's machine, as far as CPUs go: it has no memory and no distances.
pub(crate) async fn cpu_layout(client: &mut Client) -> Result<Machine> {
    let topology = answer(client.get_topology(v1::GetTopologyRequest {}).await)?;
    let mut parts = Parts { isolated: topology.isolated_cpus.parse()?, ..Parts::default() };
    for node in topology.numa_nodes {
        parts.nodes.push(NumaNode { id: NodeId(node.id), cpus: node.cpus.parse()?, ..NumaNode::default() });
    }
    for core in topology.cores {
        parts.cores.push(Core { cpus: core.cpus.parse()?, kind: core.kind, ..Core::default() });
    }
    parts.l3_groups = topology.l3_groups.iter().map(|cpus| cpus.parse()).collect::<Result<_, _>>()?;
    Ok(Machine::new(parts)?)
}
