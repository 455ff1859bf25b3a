//! What the leader hands to each evaluation of a policy.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use kube::core::Selector;
use tokio::sync::RwLock;

use crate::cluster::Cluster;
use crate::metrics::Metrics;
use crate::prometheus::Prometheus;
use crate::version::Version;

pub(crate) const FIELD_MANAGER: &str = "numapod-controller";

/// Lasts as long as this replica leads.
pub(crate) struct Context {
    pub(crate) client: kube::Client,
    pub(crate) prometheus: Arc<Prometheus>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) cluster: Cluster,
    pub(crate) interval: Duration,
    /// This replica's name.
    pub(crate) identity: String,
    /// Held alone by a resize that counts on a node's free room, so that no other of ours takes that room meanwhile.
    pub(crate) sending: RwLock<()>,
}

/// What one listing of the policies tells every evaluation.
pub(crate) struct Listing {
    /// By namespace, the name and selector of each policy in Apply mode.
    pub(crate) owners: HashMap<String, Vec<(String, Selector)>>,
    pub(crate) version: Version,
}
