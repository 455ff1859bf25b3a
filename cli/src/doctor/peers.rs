//! Checks of the runtime, the kubelet and the agent itself, at their sockets.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use numapod_agent::Source;
use numapod_api::v1;
use numapod_config::Paths;
use numapod_podresources_proto::AllocatableResourcesRequest;
use numapod_podresources_proto::pod_resources_lister_client::PodResourcesListerClient;
use numapod_topology::{CpuSet, Machine};

use super::check::Check;
use crate::agent_client::{self, answer};
use crate::answers::Status;

const TIMEOUT: Duration = Duration::from_secs(5);
const ENABLE_NRI: &str = "set disable = false under [plugins.\"io.containerd.nri.v1.nri\"] and restart containerd \
                          (CRI-O: enable_nri = true), or correct paths.nriSocket";

/// What a running agent knows.
pub(super) struct Agent {
    pub status: Status,
    pub machine: Machine,
    /// `None` until it is ready.
    pub reserved: Option<CpuSet>,
}

pub(super) async fn ask_agent(socket: &Path) -> Result<Agent> {
    let ask = async {
        let mut client = agent_client::connect(socket).await?;
        let status = answer(client.get_status(v1::GetStatusRequest {}).await)?;
        let placements = answer(client.list_placements(v1::ListPlacementsRequest {}).await).ok();
        let reserved = placements.map(|placements| placements.reserved_cpus.parse()).transpose()?;
        Ok(Agent { status: (&status).into(), machine: agent_client::cpu_layout(&mut client).await?, reserved })
    };
    tokio::time::timeout(TIMEOUT, ask).await.ok().context("the agent does not answer")?
}

/// Only the static policy has allocatable CPUs.
pub(super) async fn policy_is_static(paths: &Paths) -> Result<bool> {
    let mut kubelet = PodResourcesListerClient::new(numapod_api::connect(&paths.pod_resources_socket, TIMEOUT).await?);
    Ok(!answer(kubelet.get_allocatable_resources(AllocatableResourcesRequest {}).await)?.cpu_ids.is_empty())
}

pub(super) fn check_pod_resources(paths: &Paths, is_static: &Result<bool>) -> Check {
    match is_static {
        Ok(true) => Check::ok("pod-resources", "the kubelet answers; its CPU policy is static"),
        Ok(false) => Check::ok("pod-resources", "the kubelet answers; its CPU policy is none"),
        Err(error) => Check::fail(
            "pod-resources",
            format!("no answer at {}: {}", paths.pod_resources_socket.display(), error.root_cause()),
            "run as root, start the kubelet, or set paths.podResourcesSocket to pod-resources/kubelet.sock in its root folder",
        ),
    }
}

/// Does not connect: the runtime would take that for a plugin that failed to register.
pub(super) fn check_nri(paths: &Paths, agent: Option<&Agent>) -> Check {
    const EFFECT: &str = "containers are pinned just after they start, and `required` is not enforced";
    let path = paths.nri_socket.display();
    if agent.is_some_and(|agent| agent.status.is_up(Source::Nri)) {
        return Check::ok("nri", "the agent is registered with the runtime");
    }
    match fs::metadata(&paths.nri_socket) {
        Ok(found) if found.file_type().is_socket() => Check::ok("nri", format!("the runtime's socket is at {path}")),
        Ok(_) => Check::warn("nri", format!("{path} is no socket; {EFFECT}"), ENABLE_NRI),
        Err(error) => Check::warn("nri", format!("{path}: {error}; {EFFECT}"), ENABLE_NRI),
    }
}

/// An absent agent is only a warning, since these checks are also run before it is installed.
pub(super) fn check_agent(agent: &Result<Agent>) -> Vec<Check> {
    const SEE_LOG: &str = "see its log: kubectl -n numapod-system logs POD";
    let status = match agent {
        Ok(agent) => &agent.status,
        Err(error) => return vec![Check::warn("agent", error.to_string(), format!("install it, or {SEE_LOG}"))],
    };
    let mut checks = vec![if status.ready {
        Check::ok("agent", format!("{} is ready, in mode {}", status.version, status.mode))
    } else {
        Check::fail("agent", "it runs, but is not ready", SEE_LOG)
    }];
    checks.extend(status.outages().map(|outage| Check::warn("agent", outage, SEE_LOG)));
    // These carry their own fixes.
    checks.extend(status.warnings.iter().map(|warning| Check::warn("agent", warning, "")));
    checks
}
