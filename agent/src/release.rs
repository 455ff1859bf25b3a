//! Releases a node that has no agent: the agent itself, in mode release and with no servers, until it is done.

use std::io;
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use kube::api::ListParams;
use kube::{Api, Client};
use numapod_api::v1;
use numapod_config::Config;
use numapod_node::{Mode, Snapshot};
use tokio::time::timeout;

use crate::daemon::{self, Error};
use crate::{kernel, publish};

const CALL_LIMIT: Duration = Duration::from_secs(10);

/// How far a release got.
pub struct Release {
    pub cgroups_released: bool,
    /// Why steered masks are not all put back, or `None` if they are.
    pub steering_problems: Option<Vec<String>>,
    /// Whether those are put back and the pods' conditions are gone too.
    pub released: bool,
    /// Why the API server could not be used, though there were credentials for it.
    pub api_problem: Option<String>,
    pub had_credentials: bool,
    pub findings: Vec<v1::Finding>,
    /// Each source that is down, with the cause.
    pub problems: Vec<String>,
}

/// `connect` gives no client when there are no credentials.
pub fn release(
    config: &Config,
    node_name: &str,
    connect: impl Future<Output = Option<Client>>,
    limit: Duration,
) -> Result<Release, Error> {
    let config = &Config { mode: Some(Mode::Release), ..config.clone() };
    // The agent would wait for the kubelet's cgroups. Here their absence means a wrong path.
    kernel::open_tree(&config.paths).map_err(Error::Cgroups)?;
    let (node, hardware) = daemon::take_node(config, config.settings(None).ok_or(Error::NoMode)?, node_name)?;
    daemon::block_on(async {
        let client = connect.await;
        let had_credentials = client.is_some();
        let api_problem = match &client {
            Some(client) => find_node(client, node_name).await.err(),
            None => None,
        };
        let client = client.filter(|_| api_problem.is_none());
        let has_api = client.is_some();
        let is_done = |snapshot: &Snapshot| if has_api { snapshot.released } else { snapshot.cgroups_released };

        let client = client.unwrap_or_else(client_of_no_server);
        let (agent, sources) = daemon::start(config, node_name.into(), client, node, hardware)?;
        let mut snapshots = agent.handle.snapshots.clone();
        let done = async {
            let _stopping = snapshots.wait_for(|snapshot| is_done(snapshot)).await.map(drop);
            agent.handle.steering_released().await;
        };
        tokio::select! {
            () = sources => {}
            _ = timeout(limit, done) => {}
        }
        agent.finish_systemd_calls().await;

        let (snapshot, steering) = (agent.handle.snapshot(), agent.handle.steering.borrow().clone());
        let sources = agent.handle.health.sources().into_iter();
        let problems = sources.filter_map(|it| Some(format!("{} is down: {}", it.source.as_str(), it.problem?)));
        Ok(Release {
            cgroups_released: snapshot.cgroups_released,
            steering_problems: steering.is_in_force.then_some(steering.problems),
            released: has_api && snapshot.released,
            api_problem,
            had_credentials,
            findings: snapshot.findings.iter().map(publish::finding_message).collect(),
            problems: problems.collect(),
        })
    })
}

/// Under a wrong name the node would seem to have no pods, and so no conditions.
async fn find_node(client: &Client, name: &str) -> Result<(), String> {
    let params = ListParams::default().fields(&format!("metadata.name={name}"));
    match timeout(CALL_LIMIT, Api::<Node>::all(client.clone()).list(&params)).await {
        Ok(Ok(nodes)) if nodes.items.is_empty() => Err(format!("there is no Node named {name:?}; pass --node-name")),
        Ok(Ok(_)) => Ok(()),
        Ok(Err(error)) => Err(format!("cannot read the Node: {error}")),
        Err(_) => Err(format!("the API server gave no answer in {} s", CALL_LIMIT.as_secs())),
    }
}

/// Fails every call, so that the agent runs as it does in an outage.
fn client_of_no_server() -> Client {
    let fail = |_| async { Err::<hyper::Response<kube::client::Body>, _>(io::Error::other("no API server is in use")) };
    Client::new(tower::service_fn(fail), "default")
}
