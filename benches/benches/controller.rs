//! Peak memory of the release binary's `numapod controller` while it resizes every pod of a scripted cluster, and the
//! number of its queries to Prometheus.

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
    println!("target at 1,000 pods: under 50 MiB, and queries that grow with policies, not pods\n");
    println!("| Pods | Policies | Peak resident | Queries an interval | Largest status |");
    println!("|---|---|---|---|---|");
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
    for (query, value) in readings {
        prometheus.set(query, &names.iter().map(|name| (name.as_str(), value)).collect::<Vec<_>>());
    }

    let mut controller = start(&api, &prometheus)?;
    let deadline = Instant::now() + PATIENCE;
    while play_kubelet(&api) < pods {
        ensure!(controller.0.try_wait()?.is_none(), "the controller has ended");
        ensure!(
            Instant::now() < deadline,
            "not every pod was resized: {}",
            api.list(POLICIES)[0]["status"]["conditions"]
        );
        thread::sleep(Duration::from_millis(300));
    }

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

    let status = procfs::process::Process::new(controller.0.id().cast_signed())?.status()?;
    let peak = status.vmhwm.context("the controller has ended")? as f64 / 1024.0;
    let largest = api.list(POLICIES).iter().map(|policy| policy["status"].to_string().len()).max().unwrap_or(0);
    let queries = (after - before) as f64 / 10.0;
    println!("| {pods} | {policies} | {peak:.0} MiB | {queries:.1} | {} KiB |", largest >> 10);
    Ok(())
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
    command.args(["controller", "--interval=2s", "--metrics-address=127.0.0.1:0", "--log-level=warn"]);
    command.arg("--prometheus-url").arg(prometheus.url()).arg("--kubeconfig").arg(api.kubeconfig());
    command.spawn().map(Controller).with_context(|| format!("cannot run {}", binary.display()))
}

/// Puts each resize that was sent in force. Returns how many the controller has seen so.
fn play_kubelet(api: &ApiServer) -> usize {
    let mut applied = 0;
    for policy in api.list(POLICIES) {
        let namespace = policy["metadata"]["namespace"].as_str().unwrap_or_default();
        for record in policy["status"]["pods"].as_array().into_iter().flatten() {
            applied += usize::from(record["change"]["outcome"] == "Applied");
            if record["change"]["outcome"] == "Sent" {
                api.edit("pods", namespace, record["name"].as_str().unwrap_or_default(), |pod| {
                    let resources = pod["spec"]["containers"][0]["resources"].clone();
                    pod["status"]["observedGeneration"] = pod["metadata"]["generation"].clone();
                    pod["status"]["containerStatuses"][0]["allocatedResources"] = resources["requests"].clone();
                    pod["status"]["containerStatuses"][0]["resources"] = resources;
                });
            }
        }
    }
    applied
}
