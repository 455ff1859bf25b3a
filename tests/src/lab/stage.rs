//! Brings the running lab to the state that a test needs, by the fewest changes, since each takes many seconds.
//!
//! A test that passes has undone its faults, and its pods stay for the next test that wants the same ones.
//! One that fails or is interrupted leaves a mark, and the next test mends the node and starts from no pods.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;
use std::{env, fs};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::cluster::run;
use super::{Cluster, Manifest, OTHER_NAMESPACE, Pod, eventually};

/// The root of this checkout.
pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// The `numapod` that runs on the host.
pub fn binary() -> PathBuf {
    env::var_os("NUMAPOD_BIN").map_or_else(|| repository().join("target/release/numapod"), Into::into)
}

/// Runs one test with the lab to itself. If it fails, prints what a person would look at next.
pub fn scenario(test: impl FnOnce(&Lab) -> Result<()>) -> Result<()> {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let started = Instant::now();
    let lab = Lab::connect()?;
    let mark = lab.run_folder.join("unfinished-test");
    if mark.exists() {
        lab.mend().context("cannot mend the lab after an earlier test")?;
    }
    fs::write(&mark, "")?;
    test(&lab).inspect_err(|_| lab.print_state())?;
    eprint!("({} s) ", started.elapsed().as_secs());
    Ok(fs::remove_file(mark)?)
}

/// The kubelet's CPU manager policy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CpuPolicy {
    None,
    /// With the memory manager, and each pod aligned as a whole.
    Static,
}

/// The running lab. Its [`Cluster`] acts in the namespace `default`.
pub struct Lab {
    cluster: Cluster,
    script: String,
    pub(super) run_folder: PathBuf,
}

impl Deref for Lab {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Lab {
    pub fn connect() -> Result<Self> {
        let script = repository().join("tests/lab/lab").display().to_string();
        let folder = env::var_os("LAB").map_or_else(|| env::temp_dir().join("numa-lab"), PathBuf::from);
        let cluster = Cluster::new(vec![script.clone(), "kubectl".into()], vec![script.clone(), "ssh".into()]);
        let lab = Self { cluster, script, run_folder: folder.join("run") };
        lab.ssh("true")?;
        Ok(lab)
    }

    /// Runs `tests/lab/lab ARGS`.
    pub fn command(&self, args: &[&str]) -> Result<String> {
        self.command_with_input(args, b"")
    }

    pub fn command_with_input(&self, args: &[&str], input: &[u8]) -> Result<String> {
        run(std::slice::from_ref(&self.script), args, input)
    }

    /// The administrator's kubeconfig, for programs on the host.
    pub fn kubeconfig(&self) -> PathBuf {
        self.run_folder.join("kubeconfig")
    }

    /// Sends a strategic merge patch with this token. Unlike `kubectl patch`, it needs no right to read.
    pub fn patch_as(&self, token: &str, path: &str, patch: &Value) -> Result<String> {
        let server = self.kubectl(&["config", "view", "-o", "jsonpath={.clusters[0].cluster.server}"])?;
        let (url, ca) = (format!("{server}{path}"), self.run_folder.join("tls.crt").display().to_string());
        let kind = "Content-Type: application/strategic-merge-patch+json";
        let request = ["-X", "PATCH", &url, "--oauth2-bearer", token, "-H", kind, "--data-binary", "@-"];
        let args = [&["-sS", "--fail-with-body", "--noproxy", "*", "--cacert", &ca][..], &request].concat();
        run(&["curl".into()], &args, patch.to_string().as_bytes())
    }

    /// Has the kubelet on policy `none`, the agent running as for [`Self::install`], and exactly these pods running.
    pub fn arrange(&self, values: &Value, pods: &[Manifest]) -> Result<()> {
        self.set_cpu_policy(CpuPolicy::None)?;
        self.arrange_keeping_policy(values, pods)
    }

    /// Has the kubelet on policy `none`, numapod uninstalled, and exactly these pods running.
    pub fn arrange_without_agent(&self, pods: &[Manifest]) -> Result<()> {
        self.set_cpu_policy(CpuPolicy::None)?;
        let missing = self.keep_only(pods)?;
        self.uninstall()?;
        self.start(&missing)
    }

    pub fn arrange_keeping_policy(&self, values: &Value, pods: &[Manifest]) -> Result<()> {
        let missing = self.keep_only(pods)?;
        self.install(values)?;
        self.start(&missing)
    }

    /// Deletes every pod that is not one of `wanted` as it stands, and gives those of `wanted` that are missing.
    pub fn keep_only(&self, wanted: &[Manifest]) -> Result<Vec<Manifest>> {
        let is_wanted = |pod: &Pod| wanted.iter().any(|manifest| manifest.is_met_by(pod));
        let (kept, others): (Vec<_>, Vec<_>) = self.pods(&[])?.into_iter().partition(is_wanted);
        self.delete(&Vec::from_iter(others.iter().map(Pod::name)))?;
        Ok(wanted.iter().filter(|manifest| kept.iter().all(|pod| pod.name() != manifest.name())).cloned().collect())
    }

    /// Makes [`OTHER_NAMESPACE`] ready for pods. A test that uses it ends with [`Self::empty_other_namespace`].
    pub fn open_other_namespace(&self) -> Result<()> {
        self.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": OTHER_NAMESPACE}}))?;
        eventually("it has a service account", || self.get(&["-n", OTHER_NAMESPACE, "serviceaccount", "default"]))?;
        Ok(())
    }

    pub fn empty_other_namespace(&self) -> Result<()> {
        self.kubectl(&["-n", OTHER_NAMESPACE, "delete", "pods,limitranges", "--all", "--timeout=240s"]).map(drop)
    }

    /// A change of policy needs an empty node, so it removes every pod and numapod.
    pub fn set_cpu_policy(&self, policy: CpuPolicy) -> Result<()> {
        const STATIC: &str = "cpuManagerPolicy: static\nmemoryManagerPolicy: Static\n\
            topologyManagerPolicy: best-effort\ntopologyManagerScope: pod\n\
            reservedMemory: [{numaNode: 0, limits: {memory: 612Mi}}]";
        let is_static = fs::read_to_string(self.run_folder.join("kubelet.yaml"))?.contains("cpuManagerPolicy: static");
        if is_static == (policy == CpuPolicy::Static) {
            return Ok(());
        }
        self.keep_only(&[])?;
        self.uninstall()?;
        let extra = format!("KUBELET_EXTRA={}", if is_static { "" } else { STATIC });
        run(&["env".into()], &[&extra, &self.script, "kubelet"], b"").map(drop)
    }

    /// Restarts the API server with this `AdmissionConfiguration`, or with none.
    pub fn set_admission(&self, configuration: Option<&Value>) -> Result<()> {
        let file = self.run_folder.join("admission.json");
        let written = configuration.map(|it| fs::write(&file, it.to_string())).transpose()?;
        let setting = format!("ADMISSION_CONFIG={}", written.map(|()| file.display().to_string()).unwrap_or_default());
        self.restart_api(&setting)
    }

    /// With one of the lab's variables set, as in `API_EXTRA=--v=4`.
    pub fn restart_api(&self, setting: &str) -> Result<()> {
        self.command(&["api", "stop"])?;
        run(&["env".into()], &[setting, &self.script, "api", "start"], b"").map(drop)
    }

    /// Undoes every fault that a test may have been cut off in.
    fn mend(&self) -> Result<()> {
        self.command(&["api", "start"])?;
        self.ssh(include_str!("mend.sh"))?;
        self.kubectl(&["delete", "deployments,statefulsets,resourcequotas,limitranges", "--all"])?;
        self.empty_other_namespace()?;
        self.keep_only(&[])?;
        // A new agent has forgotten which repairs it was holding back. Either step fails where none is installed.
        let _ = self.select_nodes(Value::Null);
        let _ = self.agent_pod().and_then(|_| self.replace_agent());
        Ok(())
    }

    fn print_state(&self) {
        let ask_api = |args: &[&str]| self.kubectl(&[args, &["--all-namespaces", "--request-timeout=10s"]].concat());
        let columns = "custom-columns=NAME:.metadata.name,UID:.metadata.uid,PHASE:.status.phase,\
            RESTARTS:.status.containerStatuses[*].restartCount,REASONS:.status.conditions[*].reason";
        let sections = [
            ("pods", ask_api(&["get", "pods", "-o", columns])),
            ("events", ask_api(&["events"])),
            ("cgroups", self.kernel().map(|kernel| kernel.to_string())),
            ("numapod status", self.numapod("status").map(|(_, text)| text)),
            ("numapod audit", self.numapod("audit").map(|(_, text)| text)),
            ("agent log", self.agent_log()),
        ];
        for (title, text) in sections {
            let text = text.unwrap_or_else(|error| format!("{error:#}"));
            let lines = Vec::from_iter(text.lines());
            let most = if title == "events" { 25 } else { 80 };
            eprintln!("\n--- {title}\n{}", lines[lines.len().saturating_sub(most)..].join("\n"));
        }
    }
}
