//! What `helm install` gives: an agent with few rights, on which the examples do what they say.

use anyhow::{Context, Result, bail, ensure};
use numapod_tests::lab::{AGENT_NAMESPACE, BUSYBOX, NODE, Pod, eventually, repository, scenario};
use serde_json::{Value, json};

use crate::cast::{PLACED, enforce, single};

#[test]
fn the_agent_has_no_capability() -> Result<()> {
    scenario(|lab| {
        lab.arrange(&enforce(), &[])?;
        let pid = lab.kernel()?.container(lab.agent_pod()?.container_id("agent")?)?.first_pid()?;
        let status = lab.ssh(&format!("cat /proc/{pid}/status"))?;
        for line in ["CapEff:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"] {
            ensure!(status.contains(line), "no {line:?} in {status}");
        }
        Ok(())
    })
}

#[test]
fn the_agent_may_change_only_its_condition_and_its_node_placement_on_its_own_node() -> Result<()> {
    scenario(|lab| {
        lab.arrange(&enforce(), &[])?;
        let agent = lab.agent_pod()?;
        let bound = ["--bound-object-kind", "Pod", "--bound-object-name", agent.name()];
        let token = lab.kubectl(&[&["-n", AGENT_NAMESPACE, "create", "token", "numapod"][..], &bound].concat())?;
        let patch = |namespace: &str, pod: &str, patch: &Value| {
            lab.patch_as(token.trim(), &format!("/api/v1/namespaces/{namespace}/pods/{pod}/status?dryRun=All"), patch)
        };
        let ensure_refused = |outcome: Result<String>| match outcome {
            Err(error) if error.to_string().contains("ValidatingAdmissionPolicy") => Ok(()),
            outcome => bail!("the admission policy did not refuse: {outcome:?}"),
        };
        let condition = |kind: &str| json!({"status": {"conditions": [{"type": kind, "status": "Unknown"}]}});

        patch(AGENT_NAMESPACE, agent.name(), &condition(PLACED))?;
        ensure_refused(patch(AGENT_NAMESPACE, agent.name(), &condition("Ready")))?;
        ensure_refused(patch(AGENT_NAMESPACE, agent.name(), &json!({"status": {"message": "changed"}})))?;
        ensure_refused(patch(AGENT_NAMESPACE, agent.name(), &json!({"metadata": {"labels": {"changed": "yes"}}})))?;

        let mut placement = eventually("it has published", || lab.get(&["nodeplacement", NODE]))?;
        let write = |verb: &str, object: &Value| {
            let args = [verb, "--token", token.trim(), "--dry-run=server", "--validate=false", "-f", "-"];
            lab.kubectl_with_input(&args, &object.to_string())
        };
        eventually("it may write its own", || write("replace", &lab.get(&["nodeplacement", NODE])?))?;
        placement["metadata"] = json!({"name": "node2"});
        ensure_refused(write("create", &placement))?;

        lab.create(&[single("elsewhere", "1").with("nodeName", json!("node2"))])?;
        let outcome = patch("default", "elsewhere", &condition(PLACED));
        // No kubelet will ever confirm this pod's end.
        lab.kubectl(&["delete", "pod", "elsewhere", "--force"])?;
        ensure_refused(outcome)
    })
}

#[test]
#[ignore = "slow"]
fn the_examples_get_what_their_comments_say() -> Result<()> {
    scenario(|lab| {
        lab.arrange(&enforce(), &[])?;
        lab.ssh(&format!("ctr -n k8s.io images tag --force {BUSYBOX} docker.io/library/busybox:1.37"))?;
        let examples = ["sidecars", "pod-budget", "meshed", "operator-run"];
        let files =
            examples.map(|name| repository().join(format!("examples/{name}.yaml")).display().to_string()).join(",");
        lab.kubectl(&["apply", "-f", &files])?;

        lab.until("each example is pinned", |view| {
            let api = view.pods.iter().map(Pod::name).find(|name| name.starts_with("api-")).context("no api pod")?;
            for (pod, primary, count) in [("db", "app", 3), ("inference", "app", 2), (api, "app", 2)] {
                view.exclusive(pod, primary, count)?;
            }
            view.pod_set("db", 4)?;
            view.pod_set("inference", 4)?;
            let postgres = view.exclusive("postgres-0", "postgres", 2)?;
            view.kernel.node_of(&postgres)?;
            let first = postgres.first().context("no CPU")?.0;
            let core = lab.ssh(&format!("cat /sys/devices/system/cpu/cpu{first}/topology/thread_siblings_list"))?;
            ensure!(postgres == core.trim().parse()?, "postgres has CPUs {postgres}, and the core is {core}");
            view.pods.iter().try_for_each(|pod| pod.message(PLACED, "Placed").map(drop))
        })?;
        lab.kubectl(&["delete", "--cascade=foreground", "-f", &files]).map(drop)
    })
}
