//! Hand-built snapshots, and the real servers running on one.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use numapod_cgroupv2::CgroupId;
use numapod_config::{Config, Paths};
use numapod_node::{Allocation, Counters, Finding, FindingKind, KubeletPolicy, Mode, PodReport, Snapshot};
use numapod_planner::{MemoryUsage, NodeUsage};
use numapod_podspec::{
    Capacity, ContainerView, PendingReason, PendingResize, PodFacts, PodState, PodView, Resources, Role,
};
use numapod_topology::{Core, CpuId, CpuSet, Machine, NodeId, NodeSet, NumaNode, Parts};
use tokio::sync::{mpsc, oneshot, watch};

use crate::handle::{Handle, KubeletAnswer};
use crate::health::Health;
use crate::interrupts::Interrupts;

pub(super) const GIB: u64 = 1 << 30;
const HUGEPAGE: u64 = 2 << 20;
const NODE_POOL: &str = "0-1,6-15";

/// When everything in these snapshots happened.
pub(super) const THEN: Timestamp = Timestamp::constant(1_800_000_000, 250_000_000);

fn cpus(list: &str) -> CpuSet {
    list.parse().unwrap()
}

/// Two NUMA nodes of 8 CPUs and 16Gi, before any source has answered.
pub(super) fn starting_snapshot() -> Snapshot {
    let node = |id, list| NumaNode { id: NodeId(id), cpus: cpus(list), memory_bytes: 16 * GIB, ..NumaNode::default() };
    let cores = (0..16).map(|cpu| Core { cpus: CpuSet::from_iter([CpuId(cpu)]), ..Core::default() }).collect();
    let parts = Parts { nodes: vec![node(0, "0-7"), node(1, "8-15")], cores, ..Parts::default() };
    Snapshot {
        mode: Mode::Enforce,
        policy: None,
        machine: Arc::new(Machine::new(parts).unwrap()),
        allocation: None,
        capacity: None,
        pods: Vec::new(),
        findings: Vec::new(),
        warnings: Vec::new(),
        is_checking: false,
        released: false,
        cgroups_released: false,
        counters: Counters::default(),
        preview: Vec::new(),
    }
}

/// `shop/db` is placed on 2-5 and has drifted; `shop/web` is on the node pool, with a deferred resize.
pub(super) fn snapshot() -> Snapshot {
    let deferred =
        PendingResize { reason: PendingReason::Deferred, since: Some(THEN), message: "no room".into(), failed: false };
    let drift = Finding {
        kind: FindingKind::Drift,
        namespace: "shop".into(),
        pod: "db".into(),
        container: "app".into(),
        file: "cpuset.cpus".into(),
        expected: "2-4".into(),
        found: "0-15".into(),
        detail: String::new(),
        since: THEN,
    };
    Snapshot {
        policy: Some(KubeletPolicy::None),
        allocation: Some(allocation()),
        capacity: Some(capacity()),
        pods: vec![placed_pod(), PodReport { pending_resize: Some(deferred), ..shared_pod("web", &["app"]) }],
        findings: vec![drift],
        ..starting_snapshot()
    }
}

fn allocation() -> Allocation {
    let idle = NodeUsage {
        node: NodeId(1),
        reserved: CpuSet::new(),
        exclusive: CpuSet::new(),
        pod_pool: CpuSet::new(),
        free: cpus("8-15"),
        memory: MemoryUsage { capacity_bytes: 16 * GIB, planned_bytes: 0 },
        hugepages: BTreeMap::new(),
    };
    let used = NodeUsage {
        node: NodeId(0),
        reserved: cpus("0"),
        exclusive: cpus("2-4"),
        pod_pool: cpus("5"),
        free: cpus("1,6-7"),
        memory: MemoryUsage { capacity_bytes: 16 * GIB, planned_bytes: 2 * GIB },
        hugepages: [(HUGEPAGE, MemoryUsage { capacity_bytes: 512 * HUGEPAGE, planned_bytes: 0 })].into(),
    };
    Allocation {
        is_in_force: true,
        claims: Default::default(),
        reserved: cpus("0"),
        node_pool: cpus(NODE_POOL),
        node_pool_requested_millis: 500,
        numa: vec![used, idle],
        largest_fit_cpus: 8,
        largest_fit_bytes: 16 * GIB,
        bound_available_bytes: [(NodeId(0), 9 * GIB)].into(),
        waiting_cpus: 0,
        short_cpus: 0,
    }
}

/// One pod that runs with 500m and waits for 2 CPUs.
fn capacity() -> Capacity {
    let requests = |cpu| serde_json::json!({"requests": {"cpu": cpu}});
    let pod = serde_json::json!({
        "metadata": {"namespace": "shop", "name": "web", "uid": "web"},
        "spec": {"containers": [{"name": "app", "resources": requests("2")}]},
        "status": {
            "conditions": [{"type": "PodResizePending", "status": "True", "reason": "Deferred"}],
            "containerStatuses": [{
                "name": "app", "containerID": "containerd://1", "state": {"running": {}},
                "allocatedResources": {"cpu": "500m"}, "resources": requests("500m"),
            }],
        },
    });
    let mut capacity = Capacity::new(Resources { cpu_millis: 15_000, memory_bytes: 30 * GIB });
    capacity.add(&PodFacts::read(&serde_json::from_value(pod).unwrap()).unwrap());
    capacity
}

pub(super) fn shared_pod(name: &str, containers: &[&str]) -> PodReport {
    let view = |name: &&str| ContainerView { name: (*name).into(), role: Role::NodePool, cpus: cpus(NODE_POOL) };
    PodReport {
        view: PodView {
            namespace: "shop".into(),
            name: name.into(),
            state: PodState::Shared,
            reason: "it is Burstable".into(),
            cpus: CpuSet::new(),
            pool_cpus: CpuSet::new(),
            mems: NodeSet::new(),
            containers: containers.iter().map(view).collect(),
            details: Vec::new(),
            warnings: Vec::new(),
        },
        cgroup: CgroupId::Pod(name.into()),
        containers: containers.iter().map(|&id| (id.into(), CgroupId::Container(name.into(), id.into()))).collect(),
        applied: true,
        lost_cpus: false,
        bound_mems: NodeSet::new(),
        memory_bytes: BTreeMap::new(),
        remote_memory_ratio: None,
        pending_resize: None,
        last_resize: None,
    }
}

fn placed_pod() -> PodReport {
    let pod = shared_pod("db", &["app", "proxy"]);
    let view = PodView {
        state: PodState::Placed,
        reason: "the tightest fit".into(),
        cpus: cpus("2-5"),
        pool_cpus: cpus("5"),
        mems: NodeSet::from_iter([NodeId(0)]),
        containers: vec![
            ContainerView { name: "app".into(), role: Role::Exclusive, cpus: cpus("2-4") },
            ContainerView { name: "proxy".into(), role: Role::PodPool, cpus: cpus("5") },
        ],
        details: vec!["node 1 fits less tightly".into()],
        ..pod.view
    };
    let memory_bytes = [(NodeId(0), 2 * GIB)].into();
    PodReport { view, memory_bytes, remote_memory_ratio: Some(0.25), last_resize: Some(THEN), ..pod }
}

pub(super) fn config_in(folder: &Path) -> Config {
    let paths = Paths { socket: folder.join("numapod.sock"), ..Paths::default() };
    Config { metrics_address: (Ipv4Addr::LOCALHOST, 0).into(), paths, ..Config::default() }
}

pub(super) async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future).await.expect("an answer in time")
}

/// Both servers, with the test in the place of the rest of the agent.
pub(super) struct Served {
    pub address: SocketAddr,
    pub socket: PathBuf,
    pub health: Health,
    pub heartbeat: watch::Sender<Instant>,
    pub kubelet: watch::Sender<Option<Arc<KubeletAnswer>>>,
    pub audits: mpsc::Receiver<oneshot::Sender<Arc<Snapshot>>>,
    snapshots: watch::Sender<Arc<Snapshot>>,
    _folder: tempfile::TempDir,
}

impl Served {
    pub(super) fn start(snapshot: Snapshot) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let config = config_in(folder.path());
        let listeners = super::bind(&config).unwrap();
        let (audit_requests, audits) = mpsc::channel(1);
        let served = Self {
            address: listeners.http.local_addr().unwrap(),
            socket: config.paths.socket,
            health: Health::default(),
            heartbeat: watch::Sender::new(Instant::now()),
            kubelet: watch::Sender::new(None),
            audits,
            snapshots: watch::Sender::new(Arc::new(snapshot)),
            _folder: folder,
        };
        let handle = Handle {
            node_name: "worker-1".into(),
            snapshots: served.snapshots.subscribe(),
            kubelet: served.kubelet.subscribe(),
            cgroups: watch::channel(None).1,
            interrupts: Interrupts::new(served._folder.path().into(), served.snapshots.subscribe()),
            steering: watch::channel(Default::default()).1,
            health: served.health.clone(),
            heartbeat: served.heartbeat.subscribe(),
            audits: audit_requests,
        };
        tokio::spawn(super::serve(listeners, handle));
        served
    }

    pub(super) fn publish(&self, snapshot: Snapshot) {
        self.snapshots.send_replace(Arc::new(snapshot));
    }
}
