//! Installs, stops and questions numapod on the lab, through its chart.

use std::fs;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::cluster::{http_get, output, run};
use super::{AGENT_NAMESPACE, Lab, Metrics, Pod, binary, eventually, repository};

/// Where the agent's port 9847 appears on the host's loopback.
pub(super) const METRICS_PORT: u16 = 19847;
/// `tests/lab/install` gives it to the image of the last release.
const RELEASED_TAG: &str = "released";
const SELECTOR: &str = "app.kubernetes.io/name=numapod,app.kubernetes.io/component=agent";

fn lab_values() -> Result<Value> {
    Ok(serde_json::from_slice(&fs::read(repository().join("tests/lab/values.json"))?)?)
}

impl Lab {
    pub(super) fn helm(&self, args: &[&str], input: &str) -> Result<String> {
        self.command_with_input(&[&["helm", "--namespace", AGENT_NAMESPACE], args].concat(), input.as_bytes())
    }

    fn installed_values(&self) -> Option<Value> {
        serde_json::from_str(&self.helm(&["get", "values", "numapod", "-o", "json"], "").ok()?).ok()
    }

    /// Has the agent running with the chart values of `tests/lab/values.json`, and `changes` over them.
    /// It restarts only if they differ from the installed ones.
    pub fn install(&self, changes: &Value) -> Result<()> {
        let mut values = lab_values()?;
        for (key, value) in changes.as_object().context("chart values are an object")? {
            values[key] = value.clone();
        }
        self.install_chart("daemonset/chart", &values)
    }

    /// Installs the chart and the image of the last release, as `make released` left them, with their defaults.
    pub fn install_released(&self) -> Result<()> {
        run(&[repository().join("tests/lab/install").display().to_string()], &["--load-released"], b"")?;
        let mut image = lab_values()?["image"].take();
        image["tag"] = RELEASED_TAG.into();
        self.install_chart("dist/released/chart", &json!({"mode": "enforce", "image": image}))
    }

    fn install_chart(&self, chart: &str, values: &Value) -> Result<()> {
        if self.installed_values().as_ref() != Some(values) {
            let chart = repository().join(chart).display().to_string();
            let upgrade = ["upgrade", "--install", "--create-namespace", "numapod", &chart, "--values", "-"];
            self.helm(&upgrade, &values.to_string())?;
        }
        self.await_agent()
    }

    /// Sets `mode: release`, and waits until the agent says that it is done.
    pub fn release(&self) -> Result<()> {
        self.install(&json!({"mode": "release"}))?;
        eventually("the agent says that the node is released", || {
            let log = self.ssh(&format!("cat /var/log/pods/*_{}/*/*.log", self.agent_pod()?.uid()))?;
            ensure!(log.contains("release complete"), "its log does not say so");
            Ok(())
        })
    }

    /// `helm uninstall`, which releases the node.
    pub fn uninstall(&self) -> Result<()> {
        if let Some(values) = self.installed_values() {
            // These two release nothing as they go.
            if values["mode"] == "audit" || values["image"]["tag"] == RELEASED_TAG {
                self.release()?;
            }
            self.helm(&["uninstall", "numapod"], "")?;
        }
        self.await_no_agent()
    }

    /// Takes the agent off the node, and leaves all else installed.
    pub fn stop_agent(&self) -> Result<()> {
        self.select_nodes(json!("nowhere"))?;
        self.await_no_agent()
    }

    pub fn start_agent(&self) -> Result<()> {
        self.select_nodes(Value::Null)?;
        self.await_agent()
    }

    /// Deletes the agent's pod, and waits for the next one.
    pub fn replace_agent(&self) -> Result<()> {
        self.kubectl(&["-n", AGENT_NAMESPACE, "delete", "pod", self.agent_pod()?.name()])?;
        self.await_agent()
    }

    pub(super) fn select_nodes(&self, label: Value) -> Result<()> {
        let patch = json!({"spec": {"template": {"spec": {"nodeSelector": {"lab.test/agent": label}}}}}).to_string();
        self.kubectl(&["-n", AGENT_NAMESPACE, "patch", "daemonset", "numapod", "--patch", &patch]).map(drop)
    }

    pub fn await_no_agent(&self) -> Result<()> {
        eventually("the agent is gone", || {
            ensure!(self.pods(&["-n", AGENT_NAMESPACE, "-l", SELECTOR])?.is_empty(), "its pod is still there");
            Ok(())
        })
    }

    /// Waits until the agent of the DaemonSet's latest template has heard from all its sources.
    pub fn await_agent(&self) -> Result<()> {
        // A test that moves the NRI socket does so to take it away.
        let has_nri = self.installed_values().is_none_or(|values| values["host"]["nriSocket"].is_null());
        eventually("the agent is connected", || {
            let set = self.get(&["-n", AGENT_NAMESPACE, "daemonset", "numapod"])?;
            let is_current = set["status"]["observedGeneration"] == set["metadata"]["generation"];
            ensure!(is_current && set["status"]["updatedNumberScheduled"] == 1, "rolling out: {}", set["status"]);
            self.forward_metrics(&self.agent_pod()?)?;
            let metrics = self.metrics()?;
            for source in ["api", "pod_resources", "cgroups"].into_iter().chain(has_nri.then_some("nri")) {
                metrics.ensure("numapod_source_up", &[("source", source)], 1.0)?;
            }
            // It has no such figure until it has adopted the node's placements.
            metrics.sum("numapod_node_pool_cpus", &[]).map(drop)
        })
    }

    /// The agent's pod, if there is exactly one and it runs.
    pub fn agent_pod(&self) -> Result<Pod> {
        match self.pods(&["-n", AGENT_NAMESPACE, "-l", SELECTOR])?.as_slice() {
            [pod] if pod.is_running() => Ok(pod.clone()),
            pods => {
                bail!("no single agent runs: {:?}", Vec::from_iter(pods.iter().map(|pod| pod.0["status"].to_string())))
            }
        }
    }

    pub(super) fn forward_metrics(&self, agent: &Pod) -> Result<()> {
        self.command(&["forward", &METRICS_PORT.to_string(), &format!("{}:9847", agent.ip()?)]).map(drop)
    }

    /// Fetches a path from the agent's HTTP port. It needs no API server.
    pub fn agent_http(&self, path: &str) -> Result<String> {
        http_get(&format!("http://127.0.0.1:{METRICS_PORT}{path}"), &[])
    }

    pub fn metrics(&self) -> Result<Metrics> {
        self.agent_http("/metrics").map(Metrics)
    }

    /// Runs `numapod ARGS` on the node, and gives its exit status and all that it printed.
    pub fn numapod(&self, args: &str) -> Result<(u8, String)> {
        let printed = self.ssh(&format!("status=0; numapod {args} 2>&1 || status=$?; printf '\\n%s' $status"))?;
        let (text, status) = printed.rsplit_once('\n').context("no exit status")?;
        Ok((status.parse()?, text.into()))
    }

    /// Runs `numapod ARGS -o json` on the host as the administrator, and gives its exit status and its report.
    pub fn ask(&self, args: &[&str], input: &str) -> Result<(Option<i32>, Value)> {
        let kubeconfig = format!("--kubeconfig={}", self.kubeconfig().display());
        let args = [args, &["-o", "json", &kubeconfig]].concat();
        let output = output(&[binary().display().to_string()], &args, input.as_bytes())?;
        let report = serde_json::from_slice(&output.stdout);
        Ok((output.status.code(), report.with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())?))
    }

    /// The logs of the containers in numapod's namespace.
    pub fn agent_log(&self) -> Result<String> {
        self.ssh(&format!("cut -d' ' -f4- /var/log/pods/{AGENT_NAMESPACE}_*/*/*.log"))
    }
}
