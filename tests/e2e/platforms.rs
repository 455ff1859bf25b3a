//! The lab, set up as other platforms are.

use anyhow::{Context, Result, ensure};
use numapod_tests::lab::{AGENT_NAMESPACE, Lab, scenario};
use serde_json::json;

use crate::cast::{Db, await_no_findings, await_source, db_and, enforce, ensure_group_kill, meshed, single};

/// As on GKE.
#[test]
#[ignore = "slow"]
fn the_agent_is_admitted_where_the_critical_classes_need_a_quota() -> Result<()> {
    scenario(|lab| {
        lab.arrange(&enforce(), &[])?;
        let classes = ["system-node-critical", "system-cluster-critical"];
        let scope = json!({"scopeName": "PriorityClass", "operator": "In", "values": classes});
        let (version, limited) = ("apiserver.config.k8s.io/v1", json!([{"resource": "pods", "matchScopes": [scope]}]));
        let quota = json!({"apiVersion": version, "kind": "ResourceQuotaConfiguration", "limitedResources": limited});
        let plugins = json!([{"name": "ResourceQuota", "configuration": quota}]);
        lab.set_admission(Some(&json!({"apiVersion": version, "kind": "AdmissionConfiguration", "plugins": plugins})))?;
        let outcome = only_the_agent_is_admitted(lab);
        lab.set_admission(None).and(outcome)?;
        lab.await_agent()
    })
}

fn only_the_agent_is_admitted(lab: &Lab) -> Result<()> {
    let critical = single("critical", "100m").in_namespace(AGENT_NAMESPACE);
    let critical = critical.with("priorityClassName", json!("system-node-critical")).json().to_string();
    let refusal = lab.kubectl_with_input(&["create", "--dry-run=server", "-f", "-"], &critical).err();
    let refusal = refusal.context("a critical pod is admitted")?.to_string();
    ensure!(refusal.contains("insufficient quota"), "{refusal}");
    lab.replace_agent()
}

/// As on kind.
#[test]
#[ignore = "slow"]
fn without_a_dbus_daemon_systemd_is_reached_on_its_private_socket() -> Result<()> {
    scenario(|lab| {
        lab.keep_only(&[])?;
        lab.ssh("systemctl mask --runtime --now dbus.socket dbus.service")?;
        lab.arrange(&json!({"host": {"systemBus": "/run/systemd/private"}}), &db_and([]))?;
        let db = Db::wait(lab, 3)?;
        // This closes the socket, and makes it anew.
        lab.ssh("systemctl daemon-reexec")?;
        let db = db.resize(lab, 4)?;
        await_source(lab, "systemd", true)?;
        lab.until("systemd has the container's CPUs", |view| {
            let unit = view.container("db", "app")?.unit().context("no unit")?;
            let allowed = lab.ssh(&format!("systemctl show --value -p AllowedCPUs {unit}"))?;
            ensure!(db.app == allowed.trim().replace(' ', ",").parse()?, "it has {allowed} for {db:?}");
            Ok(())
        })?;
        lab.ssh("systemctl unmask --runtime dbus.socket dbus.service && systemctl start dbus")?;
        lab.keep_only(&[]).map(drop)
    })
}

#[test]
#[ignore = "slow"]
fn pods_with_overhead_or_a_user_namespace_are_pinned_and_resized_with_no_false_repair() -> Result<()> {
    scenario(|lab| {
        let (version, overhead) = ("node.k8s.io/v1", json!({"podFixed": {"cpu": "250m", "memory": "32Mi"}}));
        let name = json!({"name": "heavy"});
        lab.apply(&json!({"apiVersion": version, "kind": "RuntimeClass", "metadata": name, "handler": "runc", "overhead": overhead}))?;
        let pods = [
            single("heavy", "2").with("runtimeClassName", json!("heavy")),
            meshed("heavy-meshed").with("runtimeClassName", json!("heavy")),
            single("mapped", "2").with("hostUsers", json!(false)).with("hostNetwork", json!(false)),
        ];
        lab.arrange(&enforce(), &pods)?;
        let repairs = lab.metrics()?.sum("numapod_repairs_total", &[])?;
        let pid = lab.view()?.container("mapped", "app")?.first_pid()?;
        let uid = lab.ssh(&format!("stat -c %u /proc/{pid}"))?;
        ensure!(uid.trim() != "0", "mapped runs as the host's root");
        for pod in pods.iter().map(|pod| pod.name()) {
            let before = lab.until("it is pinned", |view| view.exclusive(pod, "app", 2))?;
            lab.resize(pod, &[("app", "cpu", "3")])?;
            lab.until("it has grown, with no quota", |view| {
                ensure!(before.is_subset(&view.exclusive(pod, "app", 3)?), "{pod} has left {before}");
                ensure!(!view.container(pod, "app")?.has_quota()?, "{pod} has a quota");
                ensure_group_kill(view, pod)
            })?;
        }
        await_no_findings(lab)?;
        lab.metrics()?.ensure("numapod_repairs_total", &[], repairs)?;
        lab.keep_only(&[]).map(drop)
    })
}
