//! One run of the workload on whatever set-up the cluster has, measured from the node's kernel and the pod's status.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use numapod_tests::lab::{Cluster, Container, Manifest, View, eventually};
use numapod_topology::CpuSet;
use serde_json::json;

const POD: &str = "compare-primary";
const NOISY: [&str; 2] = ["compare-noisy-1", "compare-noisy-2"];
const SIDECARS: [&str; 2] = ["proxy", "logs"];
/// Longer than the 10 s between the static policy's own passes over cpusets.
pub(crate) const REPAIR_LIMIT_SECONDS: u32 = 12;

pub(crate) struct Run {
    pub start: Duration,
    pub switches_per_second: f64,
    pub wait_millis_per_second: f64,
    pub throttled_periods: f64,
    /// On the CPUs that the primary may use.
    pub interrupts_per_second: f64,
    /// `None` if the kubelet found it infeasible.
    pub resize: Option<Duration>,
    pub restarts: u64,
    pub repair: Repair,
}

pub(crate) enum Repair {
    NoCpuset,
    Never,
    After(Duration),
}

#[derive(Default)]
pub(crate) struct Outcome {
    pub runs: Vec<Run>,
    /// The fewest exclusive CPUs with which the sidecars were off the primary and on its node, if they ever were.
    pub exclusive_cpus: Option<usize>,
    can_resize: bool,
}

pub(crate) struct Workload<'a> {
    pub cluster: &'a Cluster,
    pub node: &'a str,
    pub image: &'a str,
    pub seconds: u32,
}

impl Workload<'_> {
    /// Adds this many runs to the set-up's outcome.
    pub(crate) fn measure(&self, runs: u32, outcome: &mut Outcome) -> Result<()> {
        let measured = self.measure_and_leave_pods(runs, outcome);
        measured.and(self.cluster.delete(&[POD, NOISY[0], NOISY[1]]))
    }

    fn measure_and_leave_pods(&self, runs: u32, outcome: &mut Outcome) -> Result<()> {
        // Together the noisy pods have a loop for each CPU, so no CPU that they may use is ever idle.
        let cpus = self.cluster.kernel()?.online.len();
        let noisy = |name| self.pod(name, [self.busy(Container::new("noise").request("cpu", "100m"), cpus / 2)]);
        self.cluster.start(&NOISY.map(noisy))?;

        // An untimed round first, so that no run pays for the first use of an image or of code.
        let is_first = outcome.runs.is_empty();
        if is_first {
            self.cluster.start(&[self.primary("500m")])?;
            outcome.exclusive_cpus = exclusive_cpus(&self.settled_view()?)?;
            outcome.can_resize = self.can_resize()?;
            self.cluster.delete(&[POD])?;
        }

        for _ in 0..runs {
            let started = Instant::now();
            self.cluster.create(&[self.primary("500m")])?;
            self.watch_for("condition=Ready")?;
            let start = started.elapsed();
            outcome.runs.push(self.run(&self.settled_view()?, start, cpus / 2, outcome.can_resize)?);
            self.cluster.delete(&[POD])?;
        }
        // The static policy can keep sidecars on the node only by giving each a whole CPU.
        if is_first && outcome.exclusive_cpus.is_none() {
            self.cluster.start(&[self.primary("1")])?;
            outcome.exclusive_cpus = exclusive_cpus(&self.settled_view()?)?;
        }
        Ok(())
    }

    /// The loops stop themselves at once, so that pods start and resize on a quiet node. `load.sh` wakes them.
    fn busy(&self, container: Container, loops: usize) -> Container {
        let script = "sh -c 'kill -STOP $$; while :; do :; done' &\n".repeat(loops);
        container.script(&script).with("image", json!(self.image))
    }

    fn pod(&self, name: &str, containers: impl IntoIterator<Item = Container>) -> Manifest {
        Manifest::new(name, containers).with("nodeSelector", json!({"kubernetes.io/hostname": self.node}))
    }

    fn primary(&self, sidecar_cpu: &str) -> Manifest {
        let sidecars = SIDECARS.map(|name| self.busy(Container::guaranteed(name, sidecar_cpu), 1));
        self.pod(POD, [self.busy(Container::guaranteed("app", "2"), 2)].into_iter().chain(sidecars))
    }

    /// The static policy takes other containers off exclusive CPUs only on its next pass.
    fn settled_view(&self) -> Result<View> {
        eventually("all others are off any CPUs that the primary is pinned to", || {
            let view = self.cluster.view()?;
            let app = view.cpus(POD, "app")?;
            if app != view.kernel.online {
                let others = SIDECARS.map(|name| (POD, name)).into_iter().chain(NOISY.map(|pod| (pod, "noise")));
                for (pod, container) in others {
                    ensure!(view.cpus(pod, container)?.is_disjoint(&app), "{pod}/{container} can run on {app}");
                }
            }
            Ok(view)
        })
    }

    fn run(&self, view: &View, start: Duration, host_loops: usize, can_resize: bool) -> Result<Run> {
        let [switches, waited_nanos, throttled_periods, interrupts] = self.load(view, host_loops)?;
        let repair = self.repair(view)?;
        let resize = can_resize.then(|| self.time_resize()).transpose()?;
        Ok(Run {
            start,
            switches_per_second: switches / f64::from(self.seconds),
            wait_millis_per_second: waited_nanos / 1e6 / f64::from(self.seconds),
            throttled_periods,
            interrupts_per_second: interrupts / f64::from(self.seconds),
            resize,
            restarts: self.cluster.pod(POD)?.restarts(),
            repair,
        })
    }

    /// What the four totals of `load.sh` grew by.
    fn load(&self, view: &View, host_loops: usize) -> Result<[f64; 4]> {
        let members = ["app", SIDECARS[0], SIDECARS[1]].map(|container| (POD, container));
        let mut loaded = Vec::new();
        for (pod, container) in members.into_iter().chain(NOISY.map(|pod| (pod, "noise"))) {
            loaded.push(view.container(pod, container)?.path.as_str());
        }
        let printed = self.cluster.ssh(&format!(
            "seconds={} host_loops={host_loops} primary={} pod={} loaded=({}) cpus='{}'\n{}",
            self.seconds,
            loaded[0],
            view.pod_cgroup(POD)?.path,
            loaded.join(" "),
            String::from_iter(view.cpus(POD, "app")?.iter().map(|cpu| format!(" CPU{cpu} "))),
            include_str!("load.sh"),
        ))?;
        let totals: Vec<f64> = printed.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
        let totals: [f64; 8] = totals.try_into().ok().with_context(|| format!("unexpected totals: {printed}"))?;
        Ok([0, 1, 2, 3].map(|index| totals[index + 4] - totals[index]))
    }

    fn repair(&self, view: &View) -> Result<Repair> {
        let app = view.container(POD, "app")?;
        if app.file("cpuset.cpus")?.is_empty() {
            return Ok(Repair::NoCpuset);
        }
        let (file, all) = (format!("{}/cpuset.cpus", app.path), view.kernel.online.to_string());
        Ok(self.cluster.time_repair(&file, &all, REPAIR_LIMIT_SECONDS)?.map_or(Repair::Never, Repair::After))
    }

    fn can_resize(&self) -> Result<bool> {
        self.cluster.request_resize(POD, &[("app", "cpu", "4")])?;
        eventually("the resize is done or refused", || {
            let pod = self.cluster.pod(POD)?;
            pod.message("PodResizePending", "Infeasible")
                .map(|_| false)
                .or_else(|_| pod.ensure_resized().map(|()| true))
        })
    }

    /// The time from 2 CPUs to 4 and back, until the pod's status shows each size.
    fn time_resize(&self) -> Result<Duration> {
        let started = Instant::now();
        for cpus in ["4", "2"] {
            self.cluster.request_resize(POD, &[("app", "cpu", cpus)])?;
            self.watch_for(&format!(
                r#"jsonpath={{.status.containerStatuses[?(@.name=="app")].resources.limits.cpu}}={cpus}"#
            ))?;
        }
        let elapsed = started.elapsed();
        self.cluster.await_resized(POD).map(|()| elapsed)
    }

    /// Polling would round each time up to its period.
    fn watch_for(&self, state: &str) -> Result<()> {
        self.cluster.kubectl(&["wait", "pod", POD, "--for", state, "--timeout=150s"]).map(drop)
    }
}

/// How many CPUs the pod keeps from the noisy pods, if its sidecars are off the primary and on its NUMA node.
fn exclusive_cpus(view: &View) -> Result<Option<usize>> {
    let app = view.cpus(POD, "app")?;
    let sidecars: CpuSet = &view.cpus(POD, SIDECARS[0])? | &view.cpus(POD, SIDECARS[1])?;
    let all = &app | &sidecars;
    let is_kept_apart = sidecars.is_disjoint(&app) && view.kernel.node_of(&all).is_ok();
    Ok(is_kept_apart.then_some((&all - &view.cpus(NOISY[0], "noise")?).len()))
}
