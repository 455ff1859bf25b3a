//! A pod's status, as the kubelet of 1.37 reports it.

use serde_json::{Value, json};

use super::Node;
use super::admitted::Admitted;
use super::setup::NAMESPACE;
use super::size::{containers, qos_class};
use crate::lab::Pod;

const LISTS: [(&str, &str); 3] = [
    ("initContainers", "initContainerStatuses"),
    ("containers", "containerStatuses"),
    ("ephemeralContainers", "ephemeralContainerStatuses"),
];

impl Admitted {
    pub(super) fn spec_of<'a>(spec: &'a Value, name: &str) -> &'a Value {
        let mut all = LISTS.into_iter().flat_map(|(list, _)| containers(spec, list));
        all.find(|container| container["name"] == name).unwrap_or_else(|| panic!("no container {name}"))
    }

    fn container_status(&self, admitted: &Value) -> Value {
        let name = admitted["name"].as_str().unwrap_or_default();
        let mut status = json!({
            "name": name, "image": admitted["image"], "imageID": "", "ready": false, "restartCount": 0,
            "state": {"waiting": {"reason": "ContainerCreating"}},
            "allocatedResources": admitted["resources"]["requests"],
        });
        if let Some(container) = self.containers.get(name) {
            status["containerID"] = format!("containerd://{}", container.id).into();
            status["resources"] = Self::spec_of(&self.applied, name)["resources"].clone();
            status["state"] =
                if container.running { json!({"running": {}}) } else { json!({"terminated": {"exitCode": 0}}) };
        }
        status
    }
}

impl Node {
    /// The pod as the API server has it.
    pub fn pod(&self, name: &str) -> Pod {
        Pod(self.api.get("pods", NAMESPACE, name).unwrap_or_else(|| panic!("no pod {name}")))
    }

    /// Changes a pod on the API server, as a user or a controller does. The kubelet does not act on it yet.
    pub fn edit(&self, name: &str, change: impl FnOnce(&mut Value)) {
        self.api.edit("pods", NAMESPACE, name, change);
    }

    /// Reports a pod's state, and leaves the conditions that are not the kubelet's.
    pub(super) fn report(&self, name: &str) {
        let admitted = &self.pods[name];
        self.edit(name, |pod| {
            let is_kept =
                |condition: &&Value| !condition["type"].as_str().is_some_and(|it| it.starts_with("PodResize"));
            let conditions = containers(&pod["status"], "conditions").filter(is_kept).chain(&admitted.resize_condition);
            let mut status = json!({
                "phase": admitted.phase, "qosClass": qos_class(&admitted.spec),
                "observedGeneration": admitted.observed_generation, "conditions": Vec::from_iter(conditions),
            });
            for (list, statuses) in LISTS {
                status[statuses] = containers(&admitted.spec, list).map(|it| admitted.container_status(it)).collect();
            }
            if let Some(resources) = admitted.spec.get("resources") {
                status["allocatedResources"] = resources["requests"].clone();
                status["resources"] = admitted.applied["resources"].clone();
            }
            pod["status"] = status;
        });
    }
}
