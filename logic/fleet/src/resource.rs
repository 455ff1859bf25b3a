//! The `NodePlacement` resource. Its definition is the chart's `files/nodeplacement-crd.yaml`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use k8s_openapi::{ClusterResourceScope, Metadata, Resource};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::status::Status;

pub const HOW_TO_TURN_ON: &str = "upgrade numapod's chart with nodePlacement.enabled=true";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct NodePlacement {
    api_version: String,
    kind: String,
    pub metadata: ObjectMeta,
    /// Read later, by a [`Reader`](crate::Reader), so that a malformed one spoils no list that it is in.
    pub status: Value,
}

impl NodePlacement {
    /// The Node owns it, so that both go together.
    pub fn new(node: &str, node_uid: &str, status: &Status) -> Self {
        let (api_version, kind) = ("v1".into(), "Node".into());
        let owner = OwnerReference { api_version, kind, name: node.into(), uid: node_uid.into(), ..Default::default() };
        Self {
            api_version: Self::API_VERSION.into(),
            kind: Self::KIND.into(),
            metadata: ObjectMeta { name: Some(node.into()), owner_references: Some(vec![owner]), ..Default::default() },
            status: serde_json::to_value(status).unwrap_or_default(),
        }
    }

    pub fn node_name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }
}

impl Resource for NodePlacement {
    const API_VERSION: &str = "numapod.io/v1alpha1";
    const GROUP: &str = "numapod.io";
    const KIND: &str = "NodePlacement";
    const VERSION: &str = "v1alpha1";
    const URL_PATH_SEGMENT: &str = "nodeplacements";
    type Scope = ClusterResourceScope;
}

impl Metadata for NodePlacement {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
