//! Peak memory of the release binary's `numapod controller` while it resizes every pod of a scripted cluster and
//! then rolls each back, the number of its queries to Prometheus, and the size of a status.

#[path = "capacity/objects.rs"]
mod objects;

use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use numapod_benches::binary::release_binary;
use numapod_tests::api_server::{ApiServer, Verb};
use numapod_tests::prometheus::Prometheus;
use serde_json::{Value, json};

const POLICIES: &str = "podresizepolicies";
const PATIENCE: Duration = Duration::from_secs(300);

fn main() -> Result<()> {
    println!(
        "target at 1,000 pods: under 50 MiB, a status under 1 MiB, and queries that grow with policies, not pods\n"
    );
    println!("| Pods | Policies | Peak resident | Queries an interval | Largest status | With every pod paused |");
    println!("|---|---|---|---|---|---|");
    [(100, 1), (1000, 1), (1000, 10), (1000, 100)].into_iter().try_for_each(|(pods, policies)| bench(pods, policies))
}

struct Controller(Child);

impl Drop for Controller {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

fn bench(pods: usize, policies: usize) -> Result<()> {
    let (api, prometheus) = (ApiServer::start(), Prometheus::start());
    let names: Vec<String> = (0..pods).map(|index| format!("service-6d4b75cb6d-{index:05}")).collect();
    let is_settled_pod = |object: &Value| object["kind"] == "Pod" && !object.to_string().contains("PodResizePending");
    let templates = objects::cluster(2 * pods / objects::PODS_PER_NODE).filter(is_settled_pod);
    for (index, (mut pod, name)) in templates.zip(&names).enumerate() {
        pod["metadata"]["name"] = name.as_str().into();
        pod["metadata"]["namespace"] = format!("team-{}", index % policies).into();
        api.put(pod);
    }
    (0..policies).for_each(|index| api.put(policy(index)));
    let readings =
        [("queue", 500.0), ("heap", 500.0), ("latency", 0.1), ("cpu_usage", 1.0), ("working_set", 1.0), ("oom", 0.0)];
    let set =
        |query, value| prometheus.set(query, &names.iter().map(|name| (name.as_str(), value)).collect::<Vec<_>>());
    readings.into_iter().for_each(|(query, value)| set(query, value));

    let mut controller = start(&api, &prometheus)?;
    play_kubelet_until(&api, &mut controller, pods, |record| record["change"]["outcome"] == "Applied")?;

    let deadline = Instant::now() + PATIENCE;
    // The controller asks for the server's version once an interval.
    let intervals = || api.requests().iter().filter(|it| it.verb == Verb::Get && it.path == "/version").count();
    let queries_after = |count: usize| {
        while intervals() < count && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(100));
        }
        prometheus.queries().len()
    };
    let first = intervals() + 1;
    let (before, after) = (queries_after(first), queries_after(first + 10));

    let queries = (after - before) as f64 / 10.0;
    let resized = largest_status_kib(&api);

    // This breaches the guard.
    set("latency", 1.0);
    let is_rolled_back = |record: &Value| record["state"] == "Paused" && record["change"]["outcome"] != "Sent";
    play_kubelet_until(&api, &mut controller, pods, is_rolled_back)?;
    let paused = largest_status_kib(&api);

    let status = procfs::process::Process::new(controller.0.id().cast_signed())?.status()?;
    let peak = status.vmhwm.context("the controller has ended")? as f64 / 1024.0;
    println!("| {pods} | {policies} | {peak:.0} MiB | {queries:.1} | {resized} KiB | {paused} KiB |");
    Ok(())
}

fn largest_status_kib(api: &ApiServer) -> usize {
    api.list(POLICIES).iter().map(|policy| policy["status"].to_string().len() >> 10).max().unwrap_or(0)
}

/// It makes six queries: three signals, a guard, the working set and the OOM kills.
fn policy(index: usize) -> Value {
    let signal = |name: &str, resource: &str| json!({"name": name, "resource": resource, "query": name, "growAbove": 100, "shrinkBelow": 10});
    let usage = json!({"name": "use", "resource": "cpu", "builtin": "CpuUsage", "growAbove": 0.8});
    json!({
        "apiVersion": "numapod.io/v1alpha1", "kind": "PodResizePolicy",
        "metadata": {"namespace": format!("team-{index}"), "name": "service"},
        "spec": {
            "selector": {}, "mode": "Apply", "container": "app", "window": "0s", "cooldown": "1h", "maxConcurrent": 100,
            "cpu": {"min": "100m", "max": "64", "step": "1"}, "memory": {"min": "64Mi", "max": "64Gi", "step": "256Mi"},
            "signals": [signal("queue", "cpu"), signal("heap", "memory"), usage],
            "guards": [{"name": "latency", "query": "latency", "max": 0.25}],
        },
    })
}

fn start(api: &ApiServer, prometheus: &Prometheus) -> Result<Controller> {
    let binary = release_binary()?;
    let mut command = Command::new(&binary);
    // As in the image.
    command.env("MALLOC_ARENA_MAX", "1");
    command.args(["controller", "--interval=2s", "--metrics-address=127.0.0.1:0", "--log-level=warn"]);
    command.arg("--prometheus-url").arg(prometheus.url()).arg("--kubeconfig").arg(api.kubeconfig());
    command.spawn().map(Controller).with_context(|| format!("cannot run {}", binary.display()))
}

/// Puts each resize that is sent in force, until the records of so many pods are done.
fn play_kubelet_until(
    api: &ApiServer,
    controller: &mut Controller,
    pods: usize,
    is_done: fn(&Value) -> bool,
) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let (policies, mut done) = (api.list(POLICIES), 0);
        for policy in &policies {
            let namespace = policy["metadata"]["namespace"].as_str().unwrap_or_default();
            for record in policy["status"]["pods"].as_array().into_iter().flatten() {
                done += usize::from(is_done(record));
                if record["change"]["outcome"] == "Sent" {
                    api.edit("pods", namespace, record["name"].as_str().unwrap_or_default(), apply_resize);
                }
            }
        }
        if done == pods {
            return Ok(());
        }
        ensure!(controller.0.try_wait()?.is_none(), "the controller has ended");
        ensure!(Instant::now() < deadline, "only {done} pods are done: {}", policies[0]["status"]["conditions"]);
        thread::sleep(Duration::from_millis(300));
    }
}

fn apply_resize(pod: &mut Value) {
    let resources = pod["spec"]["containers"][0]["resources"].clone();
    pod["status"]["observedGeneration"] = pod["metadata"]["generation"].clone();
    pod["status"]["containerStatuses"][0]["allocatedResources"] = resources["requests"].clone();
    pod["status"]["containerStatuses"][0]["resources"] = resources;
}
