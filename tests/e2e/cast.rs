//! The pods that most tests share, and the checks that most make of them.

use anyhow::{Result, ensure};
use numapod_tests::lab::{Container, Lab, Manifest, View, eventually, scenario};
use numapod_topology::CpuSet;
use serde_json::{Value, json};

use crate::witness::{COUNT, NOTE_FIRST_CPUS, Witness};

pub(crate) const PLACED: &str = "numapod.io/Placed";
pub(crate) const MIB: u64 = 1 << 20;

/// The chart values of the lab, unchanged.
pub(crate) fn enforce() -> Value {
    json!({})
}

/// A line of script that holds this much anonymous memory: `dd` fills its buffer, then blocks on the pipe.
pub(crate) fn hold_memory(mebibytes: u64) -> String {
    format!("dd if=/dev/zero bs={mebibytes}M count=1 | sleep inf &")
}

/// `app: 3, proxy: 500m, logs: 500m`, where `app` counts for a [`Witness`].
pub(crate) fn with_sidecars(name: &str) -> Manifest {
    let app = Container::guaranteed("app", "3").script(&[NOTE_FIRST_CPUS, COUNT, &hold_memory(16)].join("\n"));
    Manifest::new(name, [app, Container::guaranteed("proxy", "500m"), Container::guaranteed("logs", "500m")])
}

/// A Guaranteed pod of one container, `app`.
pub(crate) fn single(name: &str, cpu: &str) -> Manifest {
    Manifest::new(name, [Container::guaranteed("app", cpu).script(NOTE_FIRST_CPUS)])
}

/// A Burstable pod whose primary `app` has 2 CPUs, beside a `proxy` of Istio's size.
pub(crate) fn meshed(name: &str) -> Manifest {
    Manifest::new(name, [Container::guaranteed("app", "2"), istio_proxy()]).asking("primary", "app")
}

pub(crate) fn istio_proxy() -> Container {
    Container::new("proxy").request("cpu", "100m").request("memory", "128Mi").limit("cpu", "2").limit("memory", "1Gi")
}

/// A pod with 2500m in `spec.resources`, for `app: 2` and a `sidecar` with no resources.
pub(crate) fn budgeted(name: &str) -> Manifest {
    let budget = json!({"cpu": "2500m", "memory": "256Mi"});
    Manifest::new(name, [Container::guaranteed("app", "2"), Container::new("sidecar")])
        .with("resources", json!({"requests": budget, "limits": budget}))
}

/// A Guaranteed pod whose `app` has one CPU and 32Mi of hugepages.
pub(crate) fn with_hugepages(name: &str) -> Manifest {
    Manifest::new(name, [Container::guaranteed("app", "1").exactly("hugepages-2Mi", "32Mi")])
}

/// An ordinary pod of each QoS class, named for its class after `prefix`. Each has one container, `app`.
pub(crate) fn neighbours(prefix: &str) -> Vec<Manifest> {
    let app = Container::new("app").script(NOTE_FIRST_CPUS);
    let burstable =
        app.clone().request("cpu", "100m").request("memory", "32Mi").limit("cpu", "1").limit("memory", "64Mi");
    vec![
        single(&format!("{prefix}guaranteed"), "500m"),
        Manifest::new(&format!("{prefix}burstable"), [burstable]),
        Manifest::new(&format!("{prefix}besteffort"), [app]),
    ]
}

/// `db`, its three neighbours, and `others`.
pub(crate) fn db_and(others: impl IntoIterator<Item = Manifest>) -> Vec<Manifest> {
    neighbours("").into_iter().chain([with_sidecars("db")]).chain(others).collect()
}

/// Where the containers of `db` run.
#[derive(Debug, PartialEq)]
pub(crate) struct Db {
    pub app: CpuSet,
    pub pool: CpuSet,
}

impl Db {
    /// Fails unless `app` has that many CPUs to itself with no quota, the sidecars share one more, and ordinary pods
    /// have all the others.
    pub(crate) fn read(view: &View, app_cpus: usize) -> Result<Self> {
        let db = Self { app: view.exclusive("db", "app", app_cpus)?, pool: view.cpus("db", "proxy")? };
        ensure!(view.cpus("db", "logs")? == db.pool, "the sidecars are not on the same CPUs");
        let set = view.pod_set("db", app_cpus + 1)?;
        ensure!(set == db.set(), "the pod has CPUs {set}, and its containers {db:?}");
        ensure!(!view.container("db", "app")?.has_quota()?, "db/app has a CPU quota");
        ensure!(!view.pod_cgroup("db")?.has_quota()?, "db has a CPU quota");
        // Any further pod may hold CPUs of its own.
        if view.pods.len() == db_and([]).len() {
            for neighbour in ["guaranteed", "burstable", "besteffort"] {
                let cpus = view.cpus(neighbour, "app")?;
                ensure!(cpus == &view.kernel.online - &set, "{neighbour} has CPUs {cpus}, and db has {set}");
            }
        }
        Ok(db)
    }

    pub(crate) fn wait(lab: &Lab, app_cpus: usize) -> Result<Self> {
        lab.until(&format!("db/app has {app_cpus} CPUs to itself"), |view| Self::read(view, app_cpus))
    }

    /// Resizes `app`, and checks that it kept all its CPUs or a subset. The pool may move, to leave it whole cores.
    pub(crate) fn resize(&self, lab: &Lab, app_cpus: usize) -> Result<Self> {
        lab.resize("db", &[("app", "cpu", &app_cpus.to_string())])?;
        let after = Self::wait(lab, app_cpus)?;
        let is_nested = self.app.is_subset(&after.app) || after.app.is_subset(&self.app);
        ensure!(is_nested, "db went from {self:?} to {after:?}");
        Ok(after)
    }

    pub(crate) fn ensure_unmoved(&self, view: &View) -> Result<()> {
        let now = Self::read(view, self.app.len())?;
        ensure!(now == *self, "db moved from {self:?} to {now:?}");
        Ok(())
    }

    pub(crate) fn set(&self) -> CpuSet {
        &self.app | &self.pool
    }
}

/// Runs a test beside a pinned `db` and its neighbours, and then checks that `db/app` counted right through it.
pub(crate) fn beside_db(others: &[Manifest], test: impl FnOnce(&Lab, &Db) -> Result<()>) -> Result<()> {
    scenario(|lab| {
        lab.arrange(&enforce(), &db_and(others.to_vec()))?;
        let db = Db::wait(lab, 3)?;
        let witness = Witness::find(lab)?;
        test(lab, &db)?;
        witness.ensure_unbroken(lab)
    })
}

pub(crate) fn await_no_findings(lab: &Lab) -> Result<()> {
    eventually("the audit finds nothing", || ensure_exit(lab, "audit", 0))
}

/// Fails unless `numapod COMMAND` exits with this status on the node.
pub(crate) fn ensure_exit(lab: &Lab, command: &str, expected: u8) -> Result<()> {
    let (status, printed) = lab.numapod(command)?;
    ensure!(status == expected, "numapod {command} exits {status}, not {expected}:\n{printed}");
    Ok(())
}

pub(crate) fn ensure_finding(lab: &Lab, kind: &str) -> Result<()> {
    ensure!(lab.metrics()?.sum("numapod_findings", &[("kind", kind)])? > 0.0, "there is no finding of kind {kind}");
    Ok(())
}

/// Fails unless an OOM kill would end the whole of each running container of the pod, as the kubelet asks.
pub(crate) fn ensure_group_kill(view: &View, pod: &str) -> Result<()> {
    for container in view.pod(pod)?.running_containers() {
        let found = view.container(pod, container)?.file("memory.oom.group")?;
        ensure!(found == "1", "{pod}/{container} has memory.oom.group {found}");
    }
    Ok(())
}

/// Waits until the pod's `numapod.io/Placed` has this reason, and gives its message.
pub(crate) fn await_condition(lab: &Lab, pod: &str, reason: &str) -> Result<String> {
    eventually(&format!("{pod} is {reason}"), || Ok(lab.pod(pod)?.message(PLACED, reason)?.to_owned()))
}

pub(crate) fn await_event(lab: &Lab, pod: &str, word: &str) -> Result<()> {
    eventually(&format!("{pod} has an event that says {word:?}"), || {
        let events = lab.agent_events(&lab.pod(pod)?)?;
        ensure!(events.iter().any(|event| event.to_lowercase().contains(word)), "it has {events:?}");
        Ok(())
    })
}

pub(crate) fn await_source(lab: &Lab, source: &str, is_up: bool) -> Result<()> {
    eventually(&format!("the metrics show {source} as {}", if is_up { "up" } else { "down" }), || {
        lab.metrics()?.ensure("numapod_source_up", &[("source", source)], is_up.into())
    })
}
