//! A Pod that is cut down to what the ledger needs as it is parsed.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use kube::api::ObjectMeta;
use numapod_podspec::PodFacts;
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = Pod)]
#[serde(from = "Pod")]
pub(crate) struct SeenPod {
    metadata: ObjectMeta,
    /// A pod that cannot be read asks for nothing, as on its node.
    pub facts: Arc<PodFacts>,
    pub node: Option<String>,
    /// The node on which others were preempted for it.
    pub nominated: Option<String>,
    pub is_unschedulable: bool,
}

impl From<Pod> for SeenPod {
    fn from(pod: Pod) -> Self {
        let read = PodFacts::read(&pod);
        let ObjectMeta { namespace, name, uid, resource_version, .. } = pod.metadata;
        let facts = read.unwrap_or_else(|_| PodFacts { uid: uid.clone().unwrap_or_default(), ..PodFacts::default() });
        let (status, is_set) = (pod.status.unwrap_or_default(), |name: &String| !name.is_empty());
        let mut conditions = status.conditions.iter().flatten();
        Self {
            metadata: ObjectMeta { namespace, name, uid, resource_version, ..ObjectMeta::default() },
            facts: Arc::new(facts),
            node: pod.spec.and_then(|spec| spec.node_name).filter(is_set),
            is_unschedulable: conditions
                .any(|it| it.type_ == "PodScheduled" && it.reason.as_deref() == Some("Unschedulable")),
            nominated: status.nominated_node_name.filter(is_set),
        }
    }
}
