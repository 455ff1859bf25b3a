//! The resize controller under its own service account, with a real Prometheus and kubelet.
//!
//! Pods are slow to start, so one test runs most stories side by side, each with a pod and a policy of the same name.

use anyhow::{Context, Result, ensure};
use numapod_tests::lab::{AGENT_NAMESPACE, Container, Lab, Manifest, Prometheus, eventually, scenario, throughout};
use numapod_tests::prometheus as scripted;
use serde_json::{Value, json};

use crate::cast::{MIB, enforce, hold_memory};

const POLICIES: &str = "podresizepolicies";
const WINDOW_SECONDS: u64 = 12;
/// Pods act while this file exists.
const SWITCH: &str = "/on";

fn policy(name: &str, changes: Value) -> Value {
    let always = r#"max by (pod) (numapod_pod_memory_working_set_bytes{namespace="$namespace"})"#;
    let mut spec = json!({
        "selector": {"matchLabels": {"app": name}}, "mode": "Apply", "container": "app",
        "cpu": {"min": "100m", "max": "1", "step": "100m"}, "window": "2s", "cooldown": "1h",
        "signals": [{"name": "always", "resource": "cpu", "query": always, "growAbove": 0}],
    });
    changes.as_object().into_iter().flatten().for_each(|(field, value)| spec[field] = value.clone());
    json!({"apiVersion": "numapod.io/v1alpha1", "kind": "PodResizePolicy", "metadata": {"name": name}, "spec": spec})
}

fn pods() -> Vec<Manifest> {
    let asking = |cpu: &str| Container::new("app").request("cpu", cpu);
    let spin = format!("while :; do while [ -e {SWITCH} ]; do :; done; sleep 1; done &");
    let swell = format!("(until [ -e {SWITCH} ]; do sleep 2; done; {} wait) &", hold_memory(32));
    vec![
        Manifest::new("pinned", [Container::guaranteed("app", "1").script(&spin)]),
        Manifest::new("guarded", [asking("100m").script(&swell)]),
        // Its deadline puts this pod alone in the quota's scope.
        Manifest::new("rationed", [asking("100m")]).with("activeDeadlineSeconds", json!(3600)),
        // Of the node's 15 CPUs, this one can have 8 more only when the filler is gone.
        Manifest::new("deferred", [asking("100m")]),
        Manifest::new("filler", [asking("8")]),
    ]
}

fn policies() -> [Value; 5] {
    let usage = json!({"name": "use", "resource": "cpu", "builtin": "CpuUsage", "growAbove": 0.5, "shrinkBelow": 0.2});
    let memory = r#"numapod_pod_memory_working_set_bytes{namespace="$namespace"}"#;
    let window = format!("{WINDOW_SECONDS}s");
    [
        policy(
            "pinned",
            json!({"cpu": {"min": 1, "max": 2, "step": 1}, "signals": [usage], "window": window, "cooldown": window}),
        ),
        policy("guarded", json!({"guards": [{"name": "memory", "query": memory, "max": 24 * MIB}]})),
        policy("rationed", json!({})),
        policy("deferred", json!({"cpu": {"min": "100m", "max": "20", "step": "8"}})),
        policy("budget", json!({"container": null})),
    ]
}

#[test]
#[ignore = "slow"]
fn resizes_pods_from_their_load() -> Result<()> {
    scenario(|lab| {
        let prometheus = set_up(lab)?;
        pod_level_resize_is_known_to_be_missing(lab)?;
        one_spike_changes_nothing(lab, &prometheus)?;

        let one_cpu = lab.until("pinned has a CPU to itself", |view| view.exclusive("pinned", "app", 1))?;
        switch(lab, "pinned", "touch $switch")?;
        await_change(lab, "guarded", "Resize", "Applied")?;
        switch(lab, "guarded", "touch $switch")?;
        await_condition(lab, "rationed", "Blocked", "True", "ResourceQuota ration has 50m left")?;
        ensure_size(lab, "rationed", "100m", 0)?;
        let two_cpus = lab.until("load has grown pinned", |view| view.exclusive("pinned", "app", 2))?;
        ensure!(one_cpu.is_subset(&two_cpus), "pinned went from CPUs {one_cpu} to {two_cpus}");

        switch(lab, "pinned", "rm $switch")?;
        await_change(lab, "guarded", "Rollback", "Succeeded")?;
        await_condition(lab, "guarded", "Paused", "True", "guard memory")?;
        let left = lab.until("idleness has shrunk pinned", |view| view.exclusive("pinned", "app", 1))?;
        ensure!(left.is_subset(&two_cpus), "pinned went from CPUs {two_cpus} to {left}");
        lab.await_resized("pinned")?;

        eventually("the resize is deferred", || {
            lab.pod("deferred")?.message("PodResizePending", "Deferred").map(drop)
        })?;
        eventually("capacity matches the cluster", || capacity_matches(lab))?;
        kill_the_leader(lab)?;
        lab.delete(&["filler"])?;
        await_change(lab, "deferred", "Resize", "Applied")?;

        // Every step was taken once, by either leader.
        ensure_size(lab, "deferred", "8100m", 1)?;
        ensure_size(lab, "guarded", "100m", 2)?;
        ensure_size(lab, "pinned", "1", 2)?;
        let uid = lab.get(&[POLICIES, "deferred"])?["metadata"]["uid"].take();
        let decisions = lab.list(&["events", "--field-selector", "reason=ResizeDecided"])?;
        ensure!(decisions.iter().filter(|event| event["involvedObject"]["uid"] == uid).count() == 1, "{decisions:?}");
        remove_policies(lab)
    })
}

#[test]
fn no_resize_evicts_a_pod_or_is_altered_or_rests_on_a_partial_answer() -> Result<()> {
    scenario(|lab| {
        let asking = |cpu: &str| Container::new("app").request("cpu", cpu);
        let pods = [
            Manifest::new("critical", [asking("100m")]).with("priorityClassName", json!("system-cluster-critical")),
            Manifest::new("filler", [asking("8")]),
        ];
        // The lab has no server that answers in part.
        let prometheus = scripted::Prometheus::start();
        let answer = |is_partial: bool| {
            let series = json!({"metric": {"pod": "critical"}, "value": [4e9, "1"]});
            let body = json!({"status": "success", "isPartial": is_partial, "data": {"result": [series]}});
            prometheus.answer("working_set", scripted::Answer::Raw(200, body.to_string()));
        };
        answer(true);
        let port = prometheus.url().rsplit(':').next().context("no port")?.to_owned();
        lab.command(&["reverse", &port])?;
        lab.arrange(&with_controller(&format!("http://10.0.2.15:{port}")), &pods)?;
        lab.kubectl(&["wait", "--for=condition=Established", &format!("crd/{POLICIES}.numapod.io")])?;
        let cpu = json!({"min": "100m", "max": "20", "step": "8"});
        lab.apply(&policy("critical", json!({"cpu": cpu})))?;
        await_condition(lab, "critical", "DataValid", "False", "partial")?;

        let defaults = json!({"limits": [{"type": "Container", "default": {"memory": "1Gi"}}]});
        lab.apply(&json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "new"}, "spec": defaults}))?;
        answer(false);
        await_condition(lab, "critical", "Blocked", "True", "LimitRange new would also give container app")?;
        lab.kubectl(&["delete", "limitrange", "new"])?;
        await_condition(lab, "critical", "Blocked", "True", "would evict other pods")?;
        ensure_size(lab, "critical", "100m", 0)?;
        ensure!(lab.pod("filler")?.is_running(), "the filler was evicted");
        remove_policies(lab)?;

        let app = json!({"name": "app", "resources": {"requests": {"cpu": "8100m"}}});
        lab.patch_size("critical", &json!({"containers": [app]}))?;
        eventually("the same resize by hand evicts the filler, which is counted", || {
            ensure!(lab.pod("filler")?.0["status"]["reason"] == "Preempting", "it still runs");
            lab.metrics()?.ensure("numapod_preemptions_total", &[("cause", "resize")], 1.0)
        })?;
        lab.keep_only(&[]).map(drop)
    })
}

fn remove_policies(lab: &Lab) -> Result<()> {
    lab.kubectl(&["delete", &format!("{POLICIES},resourcequotas"), "--all"]).map(drop)
}

fn with_controller(prometheus_url: &str) -> Value {
    json!({"controller": {"enabled": true, "prometheusUrl": prometheus_url, "extraArgs": ["--interval=2s"]}})
}

fn set_up(lab: &Lab) -> Result<Prometheus> {
    // A pod of an earlier run has been resized, even where it is back at its size.
    lab.arrange(&enforce(), &[])?;
    lab.create(&pods())?;
    let prometheus = Prometheus::start(lab, &[])?;
    lab.install(&with_controller(&prometheus.guest_url))?;
    lab.kubectl(&["wait", "--for=condition=Established", &format!("crd/{POLICIES}.numapod.io")])?;
    remove_policies(lab)?;
    lab.await_running(&pods())?;

    let spec = json!({"scopes": ["Terminating"], "hard": {"requests.cpu": "150m"}});
    lab.apply(&json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "ration"}, "spec": spec}))?;
    eventually("the quota and the controller are ready", || {
        ensure!(lab.get(&["resourcequota", "ration"])?["status"]["used"]["requests.cpu"] == "100m", "no usage yet");
        // The scheduler counts a deferred resize, and would find no room for the controller after it.
        controller_container(lab).map(drop)
    })?;
    lab.apply(&json!({"apiVersion": "v1", "kind": "List", "items": policies()}))?;
    Ok(prometheus)
}

fn pod_level_resize_is_known_to_be_missing(lab: &Lab) -> Result<()> {
    let version: Value = serde_json::from_str(&lab.kubectl(&["get", "--raw", "/version"])?)?;
    if version["minor"].as_str().context("no version")?.parse::<u32>()? < 35 {
        await_condition(lab, "budget", "Supported", "False", "this cluster cannot resize")
    } else {
        await_condition(lab, "budget", "Supported", "True", "")
    }
}

fn one_spike_changes_nothing(lab: &Lab, prometheus: &Prometheus) -> Result<()> {
    eventually("the controller has data on pinned", || {
        let status = lab.get(&[POLICIES, "pinned"])?["status"].take();
        ensure!(status["pods"][0]["state"] == "Steady", "{status}");
        Ok(())
    })?;
    switch(lab, "pinned", "touch $switch; sleep 5; rm $switch")?;
    throughout("pinned keeps its size", WINDOW_SECONDS + 2, || ensure_size(lab, "pinned", "1", 0))?;
    let usage = r#"irate(numapod_container_cpu_usage_seconds_total{pod="pinned"}[30s])"#;
    ensure!(!prometheus.query(&format!("max_over_time({usage}[1m:1s]) > 0.5"))?.is_empty(), "there was no spike");
    Ok(())
}

/// Compares the report with the scheduler's view of this test's pods, and with the agent's metrics.
fn capacity_matches(lab: &Lab) -> Result<()> {
    let (_, report) = lab.ask(&["capacity"], "")?;
    let millis = |quantity: &Value| {
        let text = quantity.as_str().unwrap_or("0");
        text.strip_suffix('m').map_or_else(|| text.parse::<u64>().map(|cores| cores * 1000), str::parse)
    };
    let mut desired = 0;
    for pod in lab.pods(&["--all-namespaces"])? {
        desired += pod.containers().map(|it| millis(&it["resources"]["requests"]["cpu"])).sum::<Result<u64, _>>()?;
    }
    let allocatable = millis(&lab.list(&["nodes"])?[0]["status"]["allocatable"]["cpu"])?;
    let (total, metrics) = (&report["total"], lab.metrics()?);
    for (sum, expected) in [("allocatable", allocatable), ("applied", desired - 8000), ("committed", desired)] {
        ensure!(total[sum]["cpuMillis"] == expected, "{sum} should be {expected}m: {total}");
        metrics.ensure(&format!("numapod_node_{sum}"), &[("resource", "cpu")], expected as f64 / 1000.0)?;
    }
    ensure!(total["pending"]["up"]["deferred"]["cpuMillis"] == 8000, "{total}");
    let [resize] = report["resizes"].as_array().map_or(&[][..], Vec::as_slice) else {
        anyhow::bail!("one resize should be pending: {}", report["resizes"]);
    };
    ensure!(resize["name"] == "deferred" && resize["shortfall"]["cpuMillis"] == desired - allocatable, "{resize}");
    Ok(())
}

fn controller_container(lab: &Lab) -> Result<String> {
    let pods = lab.pods(&["--namespace", AGENT_NAMESPACE, "--selector", "app.kubernetes.io/component=controller"])?;
    let pod = pods.iter().find(|pod| pod.is_running()).context("no controller runs")?;
    Ok(pod.container_id("controller")?.to_owned())
}

/// With SIGKILL, so that the next one has to wait for the Lease to run out.
fn kill_the_leader(lab: &Lab) -> Result<()> {
    let holder = || {
        anyhow::Ok(
            lab.get(&["lease", "numapod-controller", "--namespace", AGENT_NAMESPACE])?["spec"]["holderIdentity"].take(),
        )
    };
    let killed = holder()?;
    lab.ssh(&format!("kill -KILL {}", lab.kernel()?.container(&controller_container(lab)?)?.first_pid()?))?;
    eventually("there is a new leader", || {
        ensure!(holder()? != killed, "{killed} still holds the Lease");
        Ok(())
    })
}

/// Runs a script on the node, with the path of the pod's switch in `$switch`.
fn switch(lab: &Lab, pod: &str, script: &str) -> Result<()> {
    let pid = lab.until("the pod has a process", |view| view.container(pod, "app")?.first_pid())?;
    lab.ssh(&format!("switch=/proc/{pid}/root{SWITCH}\n{script}")).map(drop)
}

/// Fails unless the pod requests this much CPU, after exactly that many changes of its spec and no restart.
fn ensure_size(lab: &Lab, name: &str, cpu: &str, changes: u64) -> Result<()> {
    let pod = lab.pod(name)?;
    let found = json!([
        pod.0["spec"]["containers"][0]["resources"]["requests"]["cpu"],
        pod.0["metadata"]["generation"],
        pod.restarts()
    ]);
    ensure!(found == json!([cpu, changes + 1, 0]), "the CPU, generation and restarts of {name} are {found}");
    Ok(())
}

fn await_change(lab: &Lab, policy: &str, action: &str, outcome: &str) -> Result<()> {
    eventually(&format!("the {action} of {policy} is {outcome}"), || {
        let status = lab.get(&[POLICIES, policy])?["status"].take();
        let change = &status["pods"][0]["change"];
        ensure!(change["action"] == action && change["outcome"] == outcome, "{status}");
        Ok(())
    })
}

fn await_condition(lab: &Lab, policy: &str, kind: &str, value: &str, words: &str) -> Result<()> {
    eventually(&format!("policy {policy} has {kind}={value}"), || {
        let status = lab.get(&[POLICIES, policy])?["status"].take();
        let matches =
            |it: &Value| it["type"] == kind && it["status"] == value && it["message"].to_string().contains(words);
        ensure!(status["conditions"].as_array().is_some_and(|all| all.iter().any(matches)), "{status}");
        Ok(())
    })
}

#[test]
fn the_api_server_rejects_nonsensical_policies() -> Result<()> {
    scenario(|lab| {
        // Under a group of its own, the definition neither needs the chart's nor gets in its way.
        let group = "check.numapod.io";
        let definition = include_str!("../../daemonset/chart/files/crd.yaml").replace("numapod.io", group);
        lab.kubectl_with_input(&["apply", "-f", "-"], &definition)?;
        let submit = |changes: Value| {
            let mut policy = policy("check", changes);
            policy["apiVersion"] = format!("{group}/v1alpha1").into();
            lab.kubectl_with_input(&["create", "--dry-run=server", "-f", "-"], &policy.to_string())
        };
        eventually("a sound policy is accepted", || submit(json!({})))?;
        for (changes, words) in nonsense() {
            let refusal = submit(changes.clone()).err().with_context(|| format!("{changes} was accepted"))?;
            ensure!(refusal.to_string().contains(words), "{changes} was refused without {words:?}: {refusal}");
        }
        lab.kubectl(&["delete", "crd", &format!("{POLICIES}.{group}")]).map(drop)
    })
}

fn nonsense() -> [(Value, &'static str); 10] {
    let signal = |mut fields: Value| {
        (fields["name"], fields["resource"]) = ("s".into(), "cpu".into());
        json!({"signals": [fields]})
    };
    [
        (json!({"cpu": {"min": 2, "max": "1500m", "step": 1}}), "min must not be above max"),
        (json!({"memory": {"min": "1Gi", "max": "1G", "step": "1Mi"}}), "min must not be above max"),
        (json!({"cpu": {"min": 1, "max": 2, "step": 0}}), "step must be above zero"),
        (json!({"cpu": null}), "needs its bounds"),
        (json!({"window": "soon"}), "spec.window"),
        (json!({"guards": [{"name": "g", "query": "q"}]}), "set min, max or both"),
        (signal(json!({"query": "q", "growAbove": 10, "shrinkBelow": 10.5})), "shrinkBelow must be below growAbove"),
        (signal(json!({"query": "q"})), "set growAbove, shrinkBelow or both"),
        (signal(json!({"query": "q", "builtin": "CpuUsage", "growAbove": 1})), "either query or builtin"),
        (signal(json!({"builtin": "WorkingSet", "growAbove": 1})), "are for memory"),
    ]
}
