//! The real kube-scheduler with numapod's extender, and the commands that need only a kubeconfig, on the real node.

use anyhow::{Context, Result, ensure};
use numapod_tests::lab::{AGENT_NAMESPACE, Lab, Manifest, NODE, Scheduler, eventually, repository, scenario, within};
use serde_json::{Value, json};

use crate::cast::{enforce, single, with_sidecars};

fn required(name: &str, cpus: usize) -> Manifest {
    let pod = single(name, &cpus.to_string()).asking("placement", "required").asking("alignment", "single-node");
    pod.with("schedulerName", json!("numapod"))
}

/// The node's CPUs, 7 and 8 on its two NUMA nodes, hold any two of these and not the third.
fn five_five_four(lab: &Lab) -> Result<()> {
    let sizes = [("five", 5), ("five-too", 5), ("four", 4)];
    lab.create(&sizes.map(|(name, cpus)| required(name, cpus)))?;
    let (left, first) = lab.until("two are pinned, and the third is told why not", |view| {
        let is_bound = |name: &str| view.pod(name).is_ok_and(|pod| pod.0["spec"]["nodeName"] == NODE);
        let (bound, unbound): (Vec<_>, Vec<_>) = sizes.into_iter().partition(|(name, _)| is_bound(name));
        ensure!(bound.len() == 2, "these are bound: {bound:?}");
        for &(name, cpus) in &bound {
            view.kernel.node_of(&view.exclusive(name, "app", cpus)?)?;
        }
        let message = view.pod(unbound[0].0)?.message("PodScheduled", "Unschedulable")?;
        ensure!(message.contains("1 node(s) had no room for the pod's exclusive CPUs"), "{message}");
        Ok((unbound[0], bound[0].0))
    })?;
    let (status, explanation) = lab.ask(&["explain", left.0], "")?;
    let refusal = explanation["nodes"][0]["refusal"].as_str().unwrap_or_default();
    ensure!(status == Some(1) && refusal.contains("NUMA node"), "{explanation}");

    lab.delete(&[first])?;
    within("the third runs", 30, || lab.view()?.exclusive(left.0, "app", left.1).map(drop))
}

#[test]
fn of_three_required_pods_two_are_bound_and_the_third_runs_once_there_is_room() -> Result<()> {
    scenario(|lab| {
        lab.arrange(&enforce(), &[])?;
        lab.with_scheduler_rights(|| {
            lab.delete_scheduler_lease()?;
            let _scheduler = Scheduler::start(lab, 0)?;
            five_five_four(lab)
        })
    })
}

/// Fails unless each container of `pod`, from a plan or a preview, runs on the CPUs that it names.
fn await_foreseen(lab: &Lab, pod: &Value) -> Result<()> {
    let name = pod["name"].as_str().context("the pod has no name")?;
    ensure!(pod["state"] == "placed", "{pod}");
    lab.until("the pod runs where it was foreseen", |view| {
        pod["containers"].as_array().context("no containers")?.iter().try_for_each(|container| {
            let cpus = view.cpus(name, container["name"].as_str().unwrap_or_default())?;
            ensure!(container["cpus"] == cpus.to_string(), "{container} of {name} runs on {cpus}");
            Ok(())
        })
    })
}

#[test]
fn a_preview_and_a_plan_give_the_cpus_that_the_agent_then_gives() -> Result<()> {
    scenario(|lab| {
        // A pod that is pinned already would only be adopted.
        lab.keep_only(&[])?;
        lab.arrange(&json!({"mode": "audit"}), &[with_sidecars("db"), single("cache", "2")])?;
        let previewed = eventually("both pods are previewed", || {
            let (status, preview) = lab.ask(&["preview", "-n", "default"], "")?;
            let pods = preview["nodes"][0]["pods"].as_array().filter(|pods| pods.len() == 2 && status == Some(0));
            pods.cloned().with_context(|| preview.to_string())
        })?;
        lab.install(&enforce())?;
        previewed.iter().try_for_each(|pod| await_foreseen(lab, pod))?;
        eventually("the node is shown as sound", || {
            let (status, nodes) = lab.ask(&["nodes"], "")?;
            ensure!(
                status == Some(0) && nodes["nodes"][0]["mode"] == "enforce" && nodes["nodes"][0]["placed"] == 2,
                "{nodes}"
            );
            Ok(())
        })?;

        let (grown, new) = (single("cache", "3"), single("new", "4"));
        let (_, plan) = lab.ask(&["plan", "--cluster", "-"], &format!("{}\n---\n{}", grown.json(), new.json()))?;
        lab.resize("cache", &[("app", "cpu", "3")])?;
        lab.start(&[new])?;
        for pod in [&plan["pods"][0], &plan["pods"][1]] {
            ensure!(pod["node"] == NODE, "{plan}");
            await_foreseen(lab, pod)?;
        }
        Ok(())
    })
}

#[test]
#[ignore = "slow"]
fn the_charts_deployment_schedules_and_no_other_pod_reaches_its_binds() -> Result<()> {
    scenario(|lab| {
        lab.command(&["load-scheduler"])?;
        lab.delete_scheduler_lease()?;
        let image = json!({"repository": "lab.test/kube-scheduler", "tag": "lab"});
        let values = json!({"scheduler": {"enabled": true, "replicas": 1, "kubeScheduler": {"image": image}}});
        lab.arrange(&values, &[])?;
        lab.kubectl(&["-n", AGENT_NAMESPACE, "rollout", "status", "deployment/numapod-scheduler", "--timeout=240s"])?;
        five_five_four(lab)?;

        let pods = lab.pods(&["-n", AGENT_NAMESPACE, "-l", "app.kubernetes.io/component=scheduler"])?;
        let address = pods.first().context("no scheduler pod")?.ip()?;
        let metrics = lab.ssh(&format!("busybox wget -qO- http://{address}:9849/metrics"))?;
        ensure!(metrics.contains("numapod_scheduler_binds_total{outcome=\"bound\"} 3"), "{metrics}");
        let answer = lab.ssh(&format!("busybox wget -qO- http://{address}:9850/bind 2>&1 || true"))?;
        ensure!(answer.contains("Connection refused"), "{answer}");
        lab.install(&enforce())
    })
}

#[test]
#[ignore = "slow"]
fn the_pods_of_chosen_namespaces_are_routed_to_it() -> Result<()> {
    scenario(|lab| {
        const VERSION: &str = "admissionregistration.k8s.io/v1beta1";
        lab.open_other_namespace()?;
        let chart = repository().join("daemonset/chart").display().to_string();
        let policy = lab.command(&[
            "helm",
            "template",
            "numapod",
            &chart,
            "--namespace",
            AGENT_NAMESPACE,
            "--kube-version=1.34.0",
            "--set=mode=enforce,scheduler.enabled=true,scheduler.namespaces={other}",
            "--show-only=templates/scheduler-routing.yaml",
            &format!("--api-versions={VERSION}/MutatingAdmissionPolicy"),
        ])?;
        let scheduler_of = |pod: Manifest| {
            let create = ["create", "--dry-run=server", "-o", "jsonpath={.spec.schedulerName}", "-f", "-"];
            lab.kubectl_with_input(&create, &pod.json().to_string())
        };
        let test = || {
            lab.kubectl_with_input(&["apply", "-f", "-"], &policy)?;
            let routed = || single("a", "1").in_namespace("other");
            eventually("the policy is in force", || {
                let name = scheduler_of(routed())?;
                ensure!(name == "numapod", "the pod has {name}");
                Ok(())
            })?;
            let others = [single("a", "1"), routed().with("schedulerName", json!("volcano"))];
            let names = others.map(scheduler_of).into_iter().collect::<Result<Vec<_>>>()?;
            ensure!(names == ["default-scheduler", "volcano"], "{names:?}");
            Ok(())
        };
        lab.restart_api(&format!(
            "API_EXTRA=--runtime-config={VERSION}=true --feature-gates=MutatingAdmissionPolicy=true"
        ))?;
        let outcome = test().and(lab.kubectl_with_input(&["delete", "-f", "-"], &policy));
        lab.restart_api("API_EXTRA=")?;
        outcome.map(drop)
    })
}
