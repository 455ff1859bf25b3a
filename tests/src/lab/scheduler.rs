//! The two programs of the chart's scheduler pod, run on the host with the chart's configuration and rights.
//! On the emulated node they would take the time that its pods need.

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::cluster::http_get;
use super::{AGENT_NAMESPACE, Lab, Metrics, binary, eventually, repository};

const TEMPLATES: [&str; 2] = ["templates/scheduler-config.yaml", "templates/scheduler-rbac.yaml"];
/// Each replica has two ports of the host's loopback, from this one on.
const FIRST_PORT: u16 = 19850;

/// Dropping it kills both programs, with no chance to release the Lease.
pub struct Scheduler {
    programs: Vec<Child>,
    metrics_port: u16,
}

impl Lab {
    /// Some templates of the chart, with the scheduler on.
    pub fn render(&self, templates: &[&str]) -> Result<String> {
        let chart = repository().join("daemonset/chart").display().to_string();
        let mut args =
            vec!["template", "numapod", &chart, "--set=mode=enforce,scheduler.enabled=true", "--kube-version=1.34.0"];
        args.extend(templates.iter().flat_map(|template| ["--show-only", template]));
        self.helm(&args, "")
    }

    /// Runs `test` while these templates' objects exist, apart from any release.
    pub fn with_objects(&self, templates: &[&str], test: impl FnOnce() -> Result<()>) -> Result<()> {
        let objects = self.render(templates)?;
        self.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": AGENT_NAMESPACE}}))?;
        self.kubectl_with_input(&["apply", "-f", "-"], &objects)?;
        let outcome = test();
        outcome.and(self.kubectl_with_input(&["delete", "-f", "-"], &objects).map(drop))
    }

    /// Runs `test`, which may start replicas of the scheduler.
    pub fn with_scheduler_rights(&self, test: impl FnOnce() -> Result<()>) -> Result<()> {
        self.with_objects(&TEMPLATES, test)
    }

    /// So that the next replica need not wait for a killed one's Lease to run out.
    pub fn delete_scheduler_lease(&self) -> Result<()> {
        self.kubectl(&["-n", AGENT_NAMESPACE, "delete", "lease", "numapod-scheduler", "--ignore-not-found"]).map(drop)
    }
}

impl Scheduler {
    pub fn start(lab: &Lab, replica: u16) -> Result<Self> {
        Self::start_with(lab, replica, |_| {})
    }

    /// `change` edits the `KubeSchedulerConfiguration`. The logs are `scheduler-REPLICA.*.log` in the lab's `run`.
    pub fn start_with(lab: &Lab, replica: u16, change: impl FnOnce(&mut Value)) -> Result<Self> {
        let path = |suffix: &str| lab.run_folder.join(format!("scheduler-{replica}.{suffix}"));
        let mut kubeconfig: Value = serde_saphyr::from_str(&fs::read_to_string(lab.kubeconfig())?)?;
        let token = lab.kubectl(&["-n", AGENT_NAMESPACE, "create", "token", "numapod-scheduler"])?;
        kubeconfig["users"][0]["user"]["token"] = token.trim().into();
        fs::write(path("kubeconfig"), kubeconfig.to_string())?;

        let (port, metrics_port) = (FIRST_PORT + 2 * replica, FIRST_PORT + 2 * replica + 1);
        let map = lab.get(&["-n", AGENT_NAMESPACE, "configmap", "numapod-scheduler"])?;
        let mut config: Value = serde_saphyr::from_str(map["data"]["config.yaml"].as_str().context("no config.yaml")?)?;
        config["extenders"][0]["urlPrefix"] = format!("http://127.0.0.1:{port}").into();
        config["clientConnection"]["kubeconfig"] = json!(path("kubeconfig"));
        change(&mut config);
        fs::write(path("json"), config.to_string())?;

        let spawn = |name: &str, command: &mut Command| {
            let log = File::options().create(true).append(true).open(path(&format!("{name}.log")))?;
            command.stdin(Stdio::null()).stderr(log).spawn().with_context(|| format!("cannot start {command:?}"))
        };
        let mut this = Self { programs: Vec::new(), metrics_port };
        let mut extender = Command::new(binary());
        extender.args(["scheduler", "--kubeconfig"]).arg(path("kubeconfig"));
        extender.arg(format!("--extender-address=127.0.0.1:{port}"));
        this.programs.push(spawn("extender", extender.arg(format!("--metrics-address=127.0.0.1:{metrics_port}")))?);
        eventually("the extender is ready", || this.get("/readyz"))?;

        let mut stock = Command::new(repository().join("tests/lab/lab"));
        stock.args(["kube-scheduler", "--secure-port=0", "--config"]).arg(path("json"));
        this.programs.push(spawn("stock", &mut stock)?);
        Ok(this)
    }

    fn get(&self, path: &str) -> Result<String> {
        http_get(&format!("http://127.0.0.1:{}{path}", self.metrics_port), &[])
    }

    pub fn metrics(&self) -> Result<Metrics> {
        self.get("/metrics").map(Metrics)
    }

    /// How many of its binds have ended in this way.
    pub fn binds(&self, outcome: &str) -> Result<f64> {
        let values = self.metrics()?.values("numapod_scheduler_binds_total", &[("outcome", outcome)]);
        Ok(values.unwrap_or_default().iter().sum())
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        for program in &mut self.programs {
            let _has_ended = program.kill().and_then(|()| program.wait());
        }
    }
}
