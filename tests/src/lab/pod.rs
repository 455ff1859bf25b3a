//! A Pod as the API server returned it.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Pod(pub Value);

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A quantity in cores or bytes; zero when absent.
pub fn amount(quantity: &Value) -> Result<f64> {
    let text = quantity.as_str().unwrap_or("0");
    let units = [("m", 1e-3), ("Ki", 1024.0), ("Mi", 1024.0 * 1024.0), ("Gi", 1024.0 * 1024.0 * 1024.0), ("", 1.0)];
    let parse = |(suffix, factor): (&str, f64)| Some(text.strip_suffix(suffix)?.parse::<f64>().ok()? * factor);
    units.into_iter().find_map(parse).with_context(|| format!("unknown quantity {text}"))
}

impl Pod {
    pub fn name(&self) -> &str {
        self.0["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub fn uid(&self) -> &str {
        self.0["metadata"]["uid"].as_str().unwrap_or_default()
    }

    /// The UID in the name of its cgroup. A static pod's is not that of its mirror in the API.
    pub fn cgroup_uid(&self) -> &str {
        self.0["metadata"]["annotations"]["kubernetes.io/config.mirror"].as_str().unwrap_or(self.uid())
    }

    pub fn namespace(&self) -> &str {
        self.0["metadata"]["namespace"].as_str().unwrap_or_default()
    }

    pub fn ip(&self) -> Result<&str> {
        self.0["status"]["podIP"].as_str().with_context(|| format!("{} has no address", self.name()))
    }

    /// Whether every app container runs and the pod is not being deleted.
    pub fn is_running(&self) -> bool {
        self.0["metadata"]["deletionTimestamp"].is_null()
            && self.0["status"]["phase"] == "Running"
            && items(&self.0["status"]["containerStatuses"]).all(|status| status["state"]["running"].is_object())
    }

    /// The specs of the init containers, then of the app containers.
    pub fn containers(&self) -> impl Iterator<Item = &Value> {
        ["initContainers", "containers"].into_iter().flat_map(|list| items(&self.0["spec"][list]))
    }

    fn statuses(&self) -> impl Iterator<Item = &Value> {
        let lists = ["initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses"];
        lists.into_iter().flat_map(|list| items(&self.0["status"][list]))
    }

    pub fn status(&self, container: &str) -> Result<&Value> {
        let status = self.statuses().find(|status| status["name"] == container);
        status.with_context(|| format!("{}/{container} has no status", self.name()))
    }

    pub fn running_containers(&self) -> impl Iterator<Item = &str> {
        self.statuses()
            .filter(|status| status["state"]["running"].is_object())
            .filter_map(|status| status["name"].as_str())
    }

    /// The runtime's id, without its scheme.
    pub fn container_id(&self, container: &str) -> Result<&str> {
        let id = self.status(container)?["containerID"].as_str().and_then(|id| id.split_once("://"));
        Ok(id.with_context(|| format!("{}/{container} was not created", self.name()))?.1)
    }

    /// Summed over all containers.
    pub fn restarts(&self) -> u64 {
        self.statuses().filter_map(|status| status["restartCount"].as_u64()).sum()
    }

    pub fn condition(&self, kind: &str) -> Option<&Value> {
        items(&self.0["status"]["conditions"]).find(|condition| condition["type"] == kind)
    }

    /// The condition's message, if the pod has the condition with this reason.
    pub fn message(&self, kind: &str, reason: &str) -> Result<&str> {
        let condition = self.condition(kind).with_context(|| format!("{} has no {kind}", self.name()))?;
        ensure!(condition["reason"] == reason, "{} is not {reason}: {condition}", self.name());
        Ok(condition["message"].as_str().unwrap_or_default())
    }

    /// Fails until the kubelet reports every running container at the size in its spec, with no resize left to do.
    pub fn ensure_resized(&self) -> Result<()> {
        for kind in ["PodResizePending", "PodResizeInProgress"] {
            ensure!(self.condition(kind).is_none(), "{} has {:?}", self.name(), self.condition(kind));
        }
        for name in self.running_containers() {
            if let Some(spec) = self.containers().find(|spec| spec["name"] == name) {
                let (desired, actual) = (&spec["resources"], &self.status(name)?["resources"]);
                let is_equal = ["requests", "limits"].iter().all(|&bound| desired[bound] == actual[bound]);
                ensure!(is_equal, "{}/{name} asks for {desired} and has {actual}", self.name());
            }
        }
        ensure!(self.is_running(), "{} does not run", self.name());
        Ok(())
    }
}
