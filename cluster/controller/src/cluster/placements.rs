//! What agents have published of the nodes on which pods are about to grow.
//!
//! They are read when they are needed. A watch would bring every change of every node.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::Api;
use numapod_fleet::{Node, NodePlacement, Reader, Standing};
use numapod_service::request::within;
use tokio::time::{Instant, timeout_at};

use crate::selected_pod::SelectedPod;

const PARALLEL_READS: usize = 8;
const TIMEOUT: Duration = Duration::from_secs(10);
/// For them all, as the guards must still be judged.
const TOTAL_TIMEOUT: Duration = Duration::from_secs(20);

/// By node name. A node that has no `NodePlacement` is left out. `all` are the policy's pods.
pub(crate) async fn read(
    client: &kube::Client,
    pods: &[&SelectedPod],
    all: &[Arc<SelectedPod>],
) -> HashMap<String, Result<Node, String>> {
    let (api, deadline) = (Api::<NodePlacement>::all(client.clone()), Instant::now() + TOTAL_TIMEOUT);
    let get = |name: String| {
        let api = api.clone();
        async move { (timeout_at(deadline, within(TIMEOUT, api.get_opt(&name))).await, name) }
    };
    let names = BTreeSet::from_iter(pods.iter().map(|pod| pod.node.clone()));
    let mut objects = stream::iter(names).map(get).buffer_unordered(PARALLEL_READS);
    let (mut nodes, mut reader) = (HashMap::new(), Reader::default());
    while let Some((answer, name)) = objects.next().await {
        let own = Vec::from_iter(all.iter().filter(|pod| pod.node == name && pod.is_placed()).map(|pod| &pod.facts));
        let is_wanted = |uid: &str| own.iter().any(|pod| pod.cgroup_uid == uid);
        let node = match answer {
            Ok(Ok(Some(object))) => {
                object.read().and_then(|it| reader.node(it, is_wanted)).map_err(|it| it.to_string())
            }
            Ok(Ok(None)) => continue,
            // The chart grants this only while agents publish. What they wrote before that was turned off is stale.
            Ok(Err(error)) if error.code() == Some(403) => continue,
            Ok(Err(error)) => Err(format!("its NodePlacement cannot be read: {error}")),
            Err(_) => Err("the API server is too slow".into()),
        };
        let node = node.and_then(|mut node| match node.standing(Timestamp::now()) {
            Standing::Live => {
                // The node knows nothing of a growth that is on its way or deferred.
                own.iter().filter(|pod| pod.pending_resize().is_some()).for_each(|pod| node.grow(pod, &pod.desired));
                Ok(node)
            }
            standing => Err(standing.to_string()),
        });
        nodes.insert(name, node);
    }
    nodes
}
