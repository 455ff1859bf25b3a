//! Any cluster, seen through `kubectl` and a root shell on one of its nodes.

use std::io::{Seek, Write};
use std::process::{Command, Output};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Kernel, Manifest, Pod, Settings, View, eventually};

/// Runs a program to its end or its time limit, whatever its exit status.
pub(super) fn output(program: &[String], args: &[&str], input: &[u8]) -> Result<Output> {
    // A file, unlike a pipe, cannot fill up while the program's output waits to be read.
    let mut stdin = tempfile::tempfile()?;
    stdin.write_all(input)?;
    stdin.rewind()?;
    let output = Command::new("timeout").arg("600").args(program).args(args).stdin(stdin).output();
    output.with_context(|| format!("cannot run {program:?}"))
}

/// Runs a program that must succeed, and gives its standard output.
pub(super) fn run(program: &[String], args: &[&str], input: &[u8]) -> Result<String> {
    let Output { status, stdout, stderr } = output(program, args, input)?;
    let (stdout, stderr) = (String::from_utf8_lossy(&stdout), String::from_utf8_lossy(&stderr));
    ensure!(status.success(), "`{} {}`: {status}\n{stdout}{stderr}", program.join(" "), args.join(" "));
    Ok(stdout.into_owned())
}

/// Fetches a URL on this host's loopback. An HTTP error gives its body in the error.
pub(super) fn http_get(url: &str, form: &[&str]) -> Result<String> {
    let mut args = vec!["-sS", "--fail-with-body", "--noproxy", "*", "--max-time", "30", "--get", url];
    args.extend(form.iter().flat_map(|field| ["--data-urlencode", field]));
    run(&["curl".into()], &args, b"")
}

/// Methods that take a pod's name act in kubectl's current namespace.
pub struct Cluster {
    kubectl: Vec<String>,
    node_shell: Vec<String>,
}

impl Cluster {
    /// Each argument is the start of a command line. `node_shell` runs the rest as root on the node, like `ssh`.
    pub fn new(kubectl: Vec<String>, node_shell: Vec<String>) -> Self {
        Self { kubectl, node_shell }
    }

    pub fn kubectl(&self, args: &[&str]) -> Result<String> {
        self.kubectl_with_input(args, "")
    }

    pub fn kubectl_with_input(&self, args: &[&str], input: &str) -> Result<String> {
        run(&self.kubectl, args, input.as_bytes())
    }

    /// `kubectl get ARGS -o json`.
    pub fn get(&self, args: &[&str]) -> Result<Value> {
        Ok(serde_json::from_str(&self.kubectl(&[&["get"], args, &["-o", "json"]].concat())?)?)
    }

    /// The objects of `kubectl get ARGS`, for a kind without a name.
    pub fn list(&self, args: &[&str]) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.get(args)?["items"].take())?)
    }

    pub fn apply(&self, object: &Value) -> Result<()> {
        self.kubectl_with_input(&["apply", "-f", "-"], &object.to_string()).map(drop)
    }

    /// Runs a Bash script on the node, stopping at its first failure, and gives its standard output.
    pub fn ssh(&self, script: &str) -> Result<String> {
        // The braces make Bash read the whole script before any command in it can read standard input.
        let input = format!("{{\n{script}\n}} </dev/null");
        run(&self.node_shell, &["bash", "-es"], input.as_bytes())
            .with_context(|| format!("on the node: {}", script.lines().next().unwrap_or_default()))
    }

    /// Replaces a file of the node at once, so that no reader sees a part of it.
    pub fn write_file(&self, path: &str, content: &[u8]) -> Result<()> {
        // The kubelet passes over a manifest whose name starts with a dot.
        let (folder, name) = path.rsplit_once('/').context("the path has no folder")?;
        run(&self.node_shell, &[&format!("cat >{folder}/.{name} && mv {folder}/.{name} {path}")], content).map(drop)
    }

    pub fn pods(&self, selection: &[&str]) -> Result<Vec<Pod>> {
        Ok(self.list(&[&["pods"], selection].concat())?.into_iter().map(Pod).collect())
    }

    pub fn pod(&self, name: &str) -> Result<Pod> {
        self.get(&["pod", name]).map(Pod)
    }

    /// Submits the pods together, without waiting for them.
    pub fn create(&self, pods: &[Manifest]) -> Result<()> {
        if pods.is_empty() {
            return Ok(());
        }
        let list =
            json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(pods.iter().map(Manifest::json))});
        self.kubectl_with_input(&["create", "-f", "-"], &list.to_string()).map(drop)
    }

    /// Submits the pods together, and waits until all their containers run.
    pub fn start(&self, pods: &[Manifest]) -> Result<()> {
        self.create(pods)?;
        self.await_running(pods)
    }

    pub fn await_running(&self, wanted: &[Manifest]) -> Result<()> {
        eventually("the pods run", || {
            let pods = self.pods(&[])?;
            for name in wanted.iter().map(Manifest::name) {
                ensure!(pods.iter().any(|pod| pod.name() == name && pod.is_running()), "{name} does not run");
            }
            Ok(())
        })
    }

    /// Deletes the pods together, and waits until they are gone.
    pub fn delete(&self, names: &[&str]) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        self.kubectl(
            &[&["delete", "pod", "--ignore-not-found", "--grace-period=1", "--timeout=240s"], names].concat(),
        )?;
        Ok(())
    }

    /// Sends a strategic merge patch of the pod's `spec` to its `resize` subresource.
    pub fn patch_size(&self, pod: &str, spec: &Value) -> Result<()> {
        let patch = json!({"spec": spec}).to_string();
        self.kubectl(&["patch", "pod", pod, "--subresource", "resize", "--patch", &patch]).map(drop)
    }

    /// Asks for new sizes, as container, resource and quantity in the pod's order. Each sets request and limit.
    pub fn request_resize(&self, pod: &str, sizes: &[(&str, &str, &str)]) -> Result<()> {
        // A strategic merge takes its order from the patch, and the API server refuses a resize that reorders.
        let mut containers = Vec::new();
        for same in sizes.chunk_by(|one, next| one.0 == next.0) {
            let amounts = Value::from_iter(same.iter().map(|&(_, resource, quantity)| (resource, quantity)));
            containers.push(json!({"name": same[0].0, "resources": {"requests": amounts, "limits": amounts}}));
        }
        self.patch_size(pod, &json!({"containers": containers}))
    }

    /// Resizes as [`Self::request_resize`] does, and waits until the pod's status shows the new sizes.
    pub fn resize(&self, pod: &str, sizes: &[(&str, &str, &str)]) -> Result<()> {
        self.request_resize(pod, sizes)?;
        self.await_resized(pod)
    }

    pub fn await_resized(&self, pod: &str) -> Result<()> {
        eventually(&format!("{pod} is resized"), || self.pod(pod)?.ensure_resized())
    }

    /// The events that numapod gave on this pod, each as `reason: message`.
    pub fn agent_events(&self, pod: &Pod) -> Result<Vec<String>> {
        let of_pod = format!("involvedObject.uid={}", pod.uid());
        let events = self.list(&["events", "--namespace", pod.namespace(), "--field-selector", &of_pod])?;
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let is_ours = |event: &&Value| {
            [&event["source"]["component"], &event["reportingComponent"]].iter().any(|by| text(by).contains("numapod"))
        };
        let line = |event: &Value| format!("{}: {}", text(&event["reason"]), text(&event["message"]));
        Ok(events.iter().filter(is_ours).map(line).collect())
    }

    /// Overwrites a cgroup file and times its repair on the node. With none in `limit_seconds`, puts the file back.
    pub fn time_repair(&self, path: &str, foreign: &str, limit_seconds: u32) -> Result<Option<Duration>> {
        let printed =
            self.ssh(&format!("{}\ntime_repair {path} '{foreign}' {limit_seconds}", include_str!("repair.sh")))?;
        Ok(match printed.trim() {
            "never" => None,
            micros => Some(Duration::from_micros(micros.parse()?)),
        })
    }

    pub fn kernel(&self) -> Result<Kernel> {
        Kernel::parse(&self.ssh(include_str!("kernel.sh"))?)
    }

    pub fn view(&self) -> Result<View> {
        Ok(View { pods: self.pods(&[])?, kernel: self.kernel()? })
    }

    /// With the pods of every namespace, whose names must then differ.
    pub fn view_of_all(&self) -> Result<View> {
        Ok(View { pods: self.pods(&["--all-namespaces"])?, kernel: self.kernel()? })
    }

    pub fn settings(&self) -> Result<Settings> {
        Settings::parse(&self.ssh(include_str!("settings.sh"))?)
    }

    /// Looks at the node again and again until `check` succeeds.
    pub fn until<T>(&self, what: &str, mut check: impl FnMut(&View) -> Result<T>) -> Result<T> {
        eventually(what, || check(&self.view()?))
    }
}
