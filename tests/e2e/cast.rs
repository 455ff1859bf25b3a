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
    eventually("the audit finds nothing", || {
        let (status, report) = lab.numapod("audit")?;
        ensure!(status == 0, "{report}");
        Ok(())
    })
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
