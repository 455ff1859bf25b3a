//! `numapod uninstall-hook`: Helm's pre-delete hook.
//!
//! It deletes the DaemonSet while the agents still have their rights, and waits for each to confirm that its node is
//! released. Silence is never taken for success.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::api::{DeleteParams, ListParams, Preconditions};
use kube::{Api, ResourceExt};
use numapod_agent::{DaemonSetName, NODE_RELEASED};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout_at};

use crate::cluster::{Cluster, ClusterArgs, block_on};
use crate::output::{self, counted, printable};
use crate::verdict::Verdict;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Helm adds this to what it installs, and `helm template` does not.
const INSTALLED_BY_HELM: &str = "meta.helm.sh/release-name";

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The agents' DaemonSet
    #[arg(long = "daemonset", value_name = "NAMESPACE/NAME", value_parser = crate::object_name::daemon_set)]
    daemon_set: DaemonSetName,
    /// How long to wait, before saying which nodes are left
    #[arg(long, value_name = "SECONDS", default_value_t = 90)]
    timeout: u16,
    #[command(flatten)]
    cluster: ClusterArgs,
}

type Nodes = BTreeSet<String>;

struct Hook<'a> {
    cluster: Cluster,
    name: &'a DaemonSetName,
}

pub(crate) fn run(args: Args) -> Result<Verdict> {
    let (verdict, text) = block_on(async {
        let hook = Hook { cluster: args.cluster.connect().await?, name: &args.daemon_set };
        hook.run(Duration::from_secs(args.timeout.into())).await
    })?;
    output::print(text)?;
    Ok(verdict)
}

impl Hook<'_> {
    async fn run(&self, limit: Duration) -> Result<(Verdict, String)> {
        let (name, started) = (self.name, Instant::now());
        let set = loop {
            match self.cluster.ask("get the DaemonSet", self.daemon_sets().get_opt(&name.name)).await? {
                None => {
                    let advice = "Nodes that an earlier run named as left still need `numapod release`.";
                    return Ok((Verdict::Fine, format!("DaemonSet {name} is gone already. {advice}\n")));
                }
                // Applied as a plain manifest, this Job starts at installation.
                Some(set) if !set.annotations().contains_key(INSTALLED_BY_HELM) => {
                    return Ok((Verdict::Fine, format!("Helm did not install DaemonSet {name}, so it stays.\n")));
                }
                // An agent that is being replaced cannot release its node.
                Some(set) if !is_rolled_out(&set) && started.elapsed() < limit / 3 => sleep(POLL_INTERVAL).await,
                Some(set) => break set,
            }
        };
        let nodes = self.nodes_with_pods(&set).await?;
        let preconditions = Preconditions { uid: set.uid(), resource_version: None };
        let params = DeleteParams::background().preconditions(preconditions);
        self.cluster.ask("delete the DaemonSet", self.daemon_sets().delete(&name.name, &params)).await?;

        let mut left = nodes.clone();
        let _in_time = timeout_at(started + limit, self.await_confirmations(&set, &mut left)).await;
        let wanted = set.status.map_or(0, |status| usize::try_from(status.desired_number_scheduled).unwrap_or(0));
        Ok(describe(nodes.len() - left.len(), &left, wanted.saturating_sub(nodes.len())))
    }

    /// Takes each node that confirms out of `left`, until none of the rest has an agent that still could.
    async fn await_confirmations(&self, set: &DaemonSet, left: &mut Nodes) {
        let mut has_failed = false;
        while !left.is_empty() {
            sleep(POLL_INTERVAL).await;
            // In this order, since an agent confirms before its pod goes.
            let poll = async { anyhow::Ok((self.nodes_with_pods(set).await?, self.confirmed_nodes(set).await?)) };
            match poll.await {
                Ok((with_pods, confirmed)) => {
                    left.retain(|node| !confirmed.contains(node));
                    if left.is_disjoint(&with_pods) {
                        return;
                    }
                }
                Err(_) if has_failed => {}
                Err(error) => {
                    has_failed = true;
                    output::note(format_args!("{error:#}"));
                }
            }
        }
    }

    async fn nodes_with_pods(&self, set: &DaemonSet) -> Result<Nodes> {
        let labels = set.spec.selector.match_labels.iter().flatten();
        let labels: Vec<_> = labels.map(|(key, value)| format!("{key}={value}")).collect();
        self.nodes_of(ListParams::default().labels(&labels.join(",")), node_of).await
    }

    async fn confirmed_nodes(&self, set: &DaemonSet) -> Result<Nodes> {
        let fields = format!("involvedObject.uid={},reason={NODE_RELEASED}", set.uid().unwrap_or_default());
        self.nodes_of(ListParams::default().fields(&fields), |event: Event| event.related?.name).await
    }

    async fn nodes_of<K>(&self, params: ListParams, node: fn(K) -> Option<String>) -> Result<Nodes>
    where
        K: kube::Resource<DynamicType = ()> + DeserializeOwned,
    {
        let mut nodes = Nodes::new();
        self.cluster.for_each_in::<K, K>(Some(&self.name.namespace), params, |it| nodes.extend(node(it))).await?;
        Ok(nodes)
    }

    fn daemon_sets(&self) -> Api<DaemonSet> {
        Api::namespaced(self.cluster.client.clone(), &self.name.namespace)
    }
}

fn is_rolled_out(set: &DaemonSet) -> bool {
    set.status.as_ref().is_some_and(|status| {
        let counts = [status.number_ready, status.updated_number_scheduled.unwrap_or(0)];
        status.observed_generation >= set.metadata.generation && counts == [status.desired_number_scheduled; 2]
    })
}

/// Until it is scheduled, a DaemonSet's pod names its node only in its affinity.
fn node_of(pod: Pod) -> Option<String> {
    let spec = pod.spec?;
    spec.node_name.or_else(|| {
        let required = spec.affinity?.node_affinity?.required_during_scheduling_ignored_during_execution?;
        let mut fields = required.node_selector_terms.into_iter().flat_map(|term| term.match_fields).flatten();
        fields.find(|field| field.key == "metadata.name")?.values?.pop()
    })
}

/// `unnamed` nodes should have had an agent, and had no pod.
fn describe(released: usize, left: &Nodes, unnamed: usize) -> (Verdict, String) {
    let mut text = format!("{} released.\n", counted(released, "node"));
    if left.is_empty() && unnamed == 0 {
        return (Verdict::Fine, text);
    }
    text += "These nodes did not confirm, and may still have pinned pods:\n";
    text.extend(left.iter().map(|node| format!("  {}\n", printable(node))));
    if unnamed > 0 {
        text += &format!("  {} that had no agent pod; `numapod doctor` on a node tells\n", counted(unnamed, "node"));
    }
    text += "On each, run as root: numapod release\nA reboot does the same. Run `helm uninstall` again to remove the rest.\n";
    (Verdict::Finding, text)
}
