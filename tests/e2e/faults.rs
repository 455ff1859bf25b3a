//! Things around the agent fail while `db` runs, which must neither move nor miss a count.

use anyhow::{Result, ensure};
use numapod_tests::lab::{Lab, NODE, eventually, throughout};

use crate::cast::{Db, await_no_findings, await_source, beside_db, neighbours, single};

/// Once the agent has all its sources again, `db` is where it was, and a resize is followed.
fn ensure_recovers(lab: &Lab, db: &Db) -> Result<()> {
    lab.await_agent()?;
    db.ensure_unmoved(&lab.view()?)?;
    db.resize(lab, 4)?.resize(lab, 3).map(drop)
}

/// Stops a service of the node until the agent has noticed, then starts it. The agent itself must live through it.
fn restart_service(service: &str, source: &str) -> Result<()> {
    beside_db(&[], |lab, db| {
        let agent = lab.agent_pod()?;
        lab.ssh(&format!("systemctl stop {service}"))?;
        await_source(lab, source, false)?;
        db.ensure_unmoved(&lab.view()?)?;
        lab.ssh(&format!("systemctl start {service}"))?;
        ensure_recovers(lab, db)?;
        ensure!(lab.agent_pod()?.container_id("agent")? == agent.container_id("agent")?, "the agent was restarted");
        Ok(())
    })
}

/// Starts a static pod while the API server gives no answer, and has `db` repaired meanwhile.
pub(crate) fn carry_on_without_the_api(
    lab: &Lab,
    db: &Db,
    outage: &str,
    notice: impl Fn() -> Result<()>,
) -> Result<()> {
    let mut view = lab.view()?;
    let app = view.container("db", "app")?.path.clone();
    let known = view.kernel.cgroups.clone();
    lab.command(&["api", outage])?;

    let manifest = single("static", "100m").json().to_string();
    lab.write_file("/etc/kubernetes/manifests/static.json", manifest.as_bytes())?;
    lab.ssh(&format!("echo {} >{app}/cpuset.cpus", view.kernel.online))?;
    eventually("the static pod runs off db's CPUs, and db is repaired", || {
        view.kernel = lab.kernel()?;
        let new = view.kernel.cgroups.values().filter(|cgroup| !known.contains_key(&cgroup.path));
        ensure!(new.filter(|cgroup| !cgroup.threads.is_empty()).count() >= 2, "no new sandbox and container run");
        db.ensure_unmoved(&view)
    })?;
    notice()?;
    lab.agent_http("/healthz")?;

    lab.command(&["api", "start"])?;
    lab.ssh("rm /etc/kubernetes/manifests/static.json")?;
    ensure_recovers(lab, db)
}

#[test]
fn a_cpu_that_goes_offline_is_replaced_and_returns_to_the_node_pool() -> Result<()> {
    beside_db(&[], |lab, db| {
        let lost = db.app.iter().last().map_or(0, |cpu| cpu.0);
        lab.ssh(&format!("echo 0 >/sys/devices/system/cpu/cpu{lost}/online"))?;
        let mended = Db::wait(lab, 3)?;
        ensure!(mended.app.intersection_len(&db.app) == 2 && mended.pool == db.pool, "{db:?} became {mended:?}");

        lab.ssh(&format!("echo 1 >/sys/devices/system/cpu/cpu{lost}/online"))?;
        lab.until("the CPU is back in the node pool", |view| mended.ensure_unmoved(view))?;
        await_no_findings(lab)
    })
}

#[test]
fn a_killed_agent_moves_nothing() -> Result<()> {
    beside_db(&[], |lab, db| {
        let killed = lab.agent_pod()?.container_id("agent")?.to_owned();
        lab.ssh(&format!("kill -KILL {}", lab.kernel()?.container(&killed)?.first_pid()?))?;
        eventually("the agent is restarted", || {
            ensure!(lab.agent_pod()?.container_id("agent")? != killed, "it has the same container");
            Ok(())
        })?;
        ensure_recovers(lab, db)
    })
}

#[test]
fn a_second_agent_refuses_to_act() -> Result<()> {
    beside_db(&[], |lab, db| {
        let printed = lab.ssh(&format!(
            "echo 'mode: release' >/root/second.yaml
             KUBECONFIG=/etc/kubernetes/kubeconfig timeout 60 numapod agent --config /root/second.yaml \
               --node-name {NODE} 2>&1 || echo exit $?"
        ))?;
        ensure!(printed.trim().ends_with("exit 2") && printed.contains("another"), "{printed}");
        db.ensure_unmoved(&lab.view()?)?;
        // The first agent must still own its socket.
        await_no_findings(lab)
    })
}

#[test]
#[ignore = "slow"]
fn changes_while_the_agent_is_down_are_put_right() -> Result<()> {
    beside_db(&[], |lab, db| {
        lab.stop_agent()?;
        throughout("db stays pinned with no agent", 1, || db.ensure_unmoved(&lab.view()?))?;
        let view = lab.view()?;
        let late = [neighbours("late-"), vec![single("late-pinned", "2")]].concat();
        lab.create(&late)?;
        lab.ssh(&format!("kill -KILL {}", view.container("db", "logs")?.first_pid()?))?;
        lab.request_resize("db", &[("app", "cpu", "4")])?;
        lab.await_running(&late)?;
        eventually("db is resized, and its sidecar restarted", || {
            let pod = lab.pod("db")?;
            ensure!(pod.restarts() > view.pod("db")?.restarts(), "nothing has restarted");
            pod.ensure_resized()
        })?;

        lab.start_agent()?;
        lab.until("the new pod is pinned", |view| view.exclusive("late-pinned", "app", 2))?;
        let grown = Db::wait(lab, 4)?;
        ensure!(db.app.is_subset(&grown.app), "{db:?} became {grown:?}");
        grown.resize(lab, 3)?;
        await_no_findings(lab)
    })
}

#[test]
#[ignore = "slow"]
fn containerd_restarts() -> Result<()> {
    restart_service("containerd", "nri")
}

#[test]
fn the_kubelet_restarts() -> Result<()> {
    restart_service("kubelet", "pod_resources")
}

#[test]
#[ignore = "slow"]
fn without_the_api_server_pods_start_and_health_says_what_is_down() -> Result<()> {
    beside_db(&[], |lab, db| {
        carry_on_without_the_api(lab, db, "stop", || {
            await_source(lab, "api", false)?;
            let health = lab.agent_http("/readyz").unwrap_or_else(|error| error.to_string());
            ensure!(health.lines().any(|line| line.contains("api")), "{health}");
            Ok(())
        })
    })
}
