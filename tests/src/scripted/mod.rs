//! A whole node in a temporary folder, for the real `numapod agent` to run on.
//!
//! The API server, PodResources and NRI are scripted peers on real sockets, the cgroup tree and sysfs are ordinary
//! files, and hwloc is given a synthetic machine. Every path in the agent's configuration leads into the folder, and
//! its environment is empty, so it cannot reach the cgroups, the bus or the cluster of the machine that runs the tests.
//!
//! A test plays the kubelet through [`Node`], and reads the outcome from the files. The rig panics when it fails.

mod admitted;
mod agent;
mod cgroups;
mod kubelet;
mod pod_resources;
mod process;
mod runtime;
mod setup;
mod size;
mod status;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Instant;
use std::{fs, thread};

use anyhow::{Result, ensure};
use numapod_topology::CpuSet;
use serde_json::{Value, json};
use tempfile::TempDir;

use self::admitted::{Adjustment, Admitted};
pub use self::cgroups::{Cgroup, Stall};
pub use self::pod_resources::PodResources;
pub use self::process::{Agent, Run};
pub use self::runtime::{NRI_DEADLINE, Runtime};
pub use self::setup::{Driver, Setup};
use self::setup::{NODE, PATIENCE, PAUSE};
use crate::api_server::ApiServer;

pub struct Node {
    /// First, so that it ends before its peers and its folder do.
    agent: Option<Agent>,
    pub api: ApiServer,
    pub pod_resources: PodResources,
    pub runtime: Runtime,
    /// For the next agent. It starts as `mode: enforce`, with CPU 0 reserved as the Node's allocatable implies.
    pub config: Value,
    /// More arguments for the next agent.
    pub agent_args: Vec<String>,
    /// The kubelet's own cgroup, `kubepods`.
    pub root: Cgroup,
    pub setup: Setup,
    pods: BTreeMap<String, Admitted>,
    /// By pod and container.
    adjustments: BTreeMap<(String, String), Adjustment>,
    docker_pods: BTreeSet<String>,
    serial: u64,
    binary: PathBuf,
    folder: TempDir,
}

impl Node {
    /// A node with no pods, and no agent yet. `binary` is `numapod`.
    pub fn new(binary: impl Into<PathBuf>, setup: Setup) -> Self {
        let folder = tempfile::tempdir_in(&setup.parent).expect("a temporary folder");
        let path = |name: &str| folder.path().join(name);
        let api = ApiServer::start();
        let memory = format!("{}Gi", setup.numa_nodes * setup.gib_per_node);
        let resources = |cpus: u32| json!({"cpu": cpus.to_string(), "memory": memory});
        api.put(json!({
            "apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE},
            "status": {"capacity": resources(setup.cpus()), "allocatable": resources(setup.cpus() - 1)},
        }));
        let paths = json!({
            "cgroupMount": path("cgroup"), "sys": path("sys"), "nriSocket": path("nri.sock"),
            "podResourcesSocket": path("kubelet.sock"), "systemBus": path("bus.sock"), "socket": path("numapod.sock"),
            "procIrq": path("proc/irq"), "irqbalance": path("run/irqbalance"),
        });
        let node = Self {
            agent: None,
            api,
            pod_resources: PodResources::start(path("kubelet.sock")),
            runtime: Runtime::new(path("nri.sock")),
            config: json!({"mode": "enforce", "metricsAddress": "127.0.0.1:0", "paths": paths}),
            agent_args: Vec::new(),
            root: Cgroup::mount(&path("cgroup"), &setup),
            setup,
            pods: BTreeMap::new(),
            adjustments: BTreeMap::new(),
            docker_pods: BTreeSet::new(),
            serial: 0,
            binary: binary.into(),
            folder,
        };
        node.write_sysfs();
        node
    }

    fn write_sysfs(&self) {
        let write = |name: &str, text: String| {
            let path = self.path("sys/devices/system").join(name);
            let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&path, text + "\n"));
            written.expect("a file in sysfs");
        };
        write("cpu/online", format!("0-{}", self.setup.cpus() - 1));
        for id in 0..self.setup.numa_nodes {
            let kib = u64::from(self.setup.gib_per_node) << 20;
            write(&format!("node/node{id}/meminfo"), format!("Node {id} MemFree: {kib} kB"));
        }
    }

    /// A path in the node's folder.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Repeats `check` until it succeeds. Meanwhile it keeps the effective sets up to date, as the kernel would.
    #[track_caller]
    pub fn until<T>(&mut self, what: &str, mut check: impl FnMut(&mut Self) -> Result<T>) -> T {
        let deadline = Instant::now() + PATIENCE;
        loop {
            // Before the check, so that a stall of this machine cannot make an old answer the last.
            let is_late = Instant::now() > deadline;
            let outcome = check(self);
            self.root.propagate();
            let is_hopeless = is_late || self.agent.as_mut().is_some_and(Agent::has_exited);
            match outcome {
                Ok(value) => return value,
                Err(error) if is_hopeless => panic!("gave up waiting until {what}: {error:#}"),
                Err(_) => thread::sleep(PAUSE),
            }
        }
    }

    /// Where a running container can run, by the kernel's rule.
    pub fn cpus(&self, pod: &str, container: &str) -> CpuSet {
        self.container(pod, container).effective_cpus()
    }

    /// The CPUs of a pod's cgroup, if there are `count` of them and no other pod's container can run there.
    pub fn pod_set(&self, pod: &str, count: usize) -> Result<CpuSet> {
        let cpus = self.cgroup(pod).effective_cpus();
        ensure!(cpus.len() == count, "{pod} runs on {cpus}");
        for (name, other) in self.pods.iter().filter(|(name, _)| *name != pod) {
            for reach in other.cgroup.children().iter().map(Cgroup::effective_cpus) {
                ensure!(reach.is_disjoint(&cpus), "{name} runs on {reach}, and {pod} on {cpus}");
            }
        }
        Ok(cpus)
    }

    /// The messages of the events with this reason on a pod.
    pub fn events(&self, pod: &str, reason: &str) -> Vec<String> {
        let events = self.api.list("events").into_iter();
        let events = events.filter(|event| event["involvedObject"]["name"] == pod && event["reason"] == reason);
        events.filter_map(|event| Some(event["message"].as_str()?.to_owned())).collect()
    }
}
