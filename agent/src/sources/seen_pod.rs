//! A Pod that is cut down to its facts as it is parsed.
//!
//! A whole Pod takes some 100 KiB, and the allocator never gives back the room that a page of them took.

use k8s_openapi::api::core::v1::Pod;
use kube::api::ObjectMeta;
use numapod_podspec::{Error, PodFacts};
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = Pod)]
#[serde(from = "Pod")]
pub(super) struct SeenPod {
    /// Only what names the pod, and the version from which its watch resumes.
    metadata: ObjectMeta,
    pub facts: Result<Box<PodFacts>, Error>,
}

impl From<Pod> for SeenPod {
    fn from(pod: Pod) -> Self {
        let facts = PodFacts::read(&pod).map(Box::new);
        let ObjectMeta { namespace, name, uid, resource_version, .. } = pod.metadata;
        Self { metadata: ObjectMeta { namespace, name, uid, resource_version, ..ObjectMeta::default() }, facts }
    }
}

#[cfg(test)]
mod tests {
    use kube::ResourceExt;
    use kube::api::ObjectList;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_that_cannot_be_read_keeps_its_identity_and_spoils_no_other() {
        let pod = |uid, cpu| {
            json!({
                "metadata": {"namespace": "shop", "name": "db", "uid": uid, "resourceVersion": "7"},
                "spec": {"containers": [{"name": "app", "resources": {"requests": {"cpu": cpu}}}]},
            })
        };
        let page = json!({"metadata": {}, "items": [pod("a", "lots"), pod("b", "2")]});
        let pods = serde_json::from_value::<ObjectList<SeenPod>>(page).unwrap().items;
        assert!(pods[0].facts.is_err());
        assert_eq!((pods[0].uid(), pods[0].resource_version()), (Some("a".into()), Some("7".into())));
        assert_eq!(pods[1].facts.as_ref().unwrap().uid, "b");
    }
}
