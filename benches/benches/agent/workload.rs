//! Nodes of 512 CPUs, with pods of three containers that are as bulky as real ones.

use std::sync::LazyLock;

use anyhow::{Result, anyhow, ensure};
use numapod_benches::binary::release_binary;
use numapod_tests::scripted::{Node, Setup};
use serde_json::{Value, json};

const CONTAINERS: [&str; 3] = ["app", "proxy", "logs"];

static TEMPLATE: LazyLock<Value> =
    LazyLock::new(|| crate::objects::cluster(1).find(|object| object["kind"] == "Pod").unwrap_or_default());

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Guaranteed, with one exclusive CPU and a pool of one.
    Pinned,
    /// Guaranteed, on the node pool.
    Fractional,
    /// With one exclusive CPU, by annotation.
    PinnedBurstable,
    Burstable,
    BestEffort,
}

pub(crate) fn exactly(cpu: &str) -> Value {
    let amounts = json!({"cpu": cpu, "memory": "128Mi"});
    json!({"requests": amounts, "limits": amounts})
}

pub(crate) fn pod(name: &str, kind: Kind) -> Value {
    let resources = |container| match (kind, container) {
        (Kind::Pinned | Kind::PinnedBurstable, "app") => exactly("1"),
        (Kind::Pinned, _) => exactly("500m"),
        (Kind::Fractional, _) => exactly("1m"),
        (Kind::Burstable | Kind::PinnedBurstable, _) => json!({"requests": {"cpu": "1m"}, "limits": {"cpu": "500m"}}),
        (Kind::BestEffort, _) => json!({}),
    };
    let mut pod = TEMPLATE.clone();
    pod["metadata"]["name"] = name.into();
    if kind == Kind::PinnedBurstable {
        pod["metadata"]["annotations"]["numapod.io/primary"] = "app".into();
    }
    let containers = CONTAINERS.map(|name| {
        let mut container = pod["spec"]["containers"][0].clone();
        (container["name"], container["resources"]) = (name.into(), resources(name));
        container
    });
    pod["spec"]["containers"] = containers.into();
    pod
}

/// Gives how many CPUs `app` had at its first instruction.
pub(crate) fn run(node: &mut Node, name: &str, kind: Kind) -> Result<usize> {
    node.admit(pod(name, kind));
    let [app, proxy, logs] = CONTAINERS.map(|container| node.start(name, container));
    proxy.and(logs).and(app).map(|cpus| cpus.len()).map_err(|refusal| anyhow!(refusal))
}

/// The name of a pod of [`node_with`], counted from 1.
pub(crate) fn name_of(number: usize) -> String {
    format!("service-7d9c5b6f4-{number:05}")
}

/// A node whose agent has placed these pods, set their conditions, and found nothing wrong.
pub(crate) fn node_with(kinds: impl Iterator<Item = Kind>) -> Result<Node> {
    let machine =
        Setup { numa_nodes: 8, cores_per_node: 32, threads_per_core: 2, gib_per_node: 256, ..Setup::default() };
    let mut node = Node::new(release_binary()?, Setup { parent: "/dev/shm".into(), ..machine });
    let (mut pods, mut pinned) = (0, Vec::new());
    for kind in kinds {
        pods += 1;
        let name = name_of(pods);
        run(&mut node, &name, kind)?;
        pinned.extend((kind == Kind::Pinned).then_some(name));
    }
    node.start_agent();
    node.until("every pinned pod has its condition", |node| {
        pinned.iter().try_for_each(|name| node.pod(name).message("numapod.io/Placed", "Placed").map(drop))
    });
    let audit = node.json(&["audit"])?;
    ensure!(audit["podsAudited"] == pods && audit["findings"] == json!([]), "{audit}");
    Ok(node)
}

/// Waits until the agent has nothing left to write, as it has when it answers an audit, and gives its writes so far.
pub(crate) fn rest(node: &mut Node) -> Result<f64> {
    node.until("the audit is clean", |node| {
        let run = node.numapod(&["audit"]);
        ensure!(run.code == Some(0), "{run:?}");
        Ok(())
    });
    node.agent().metrics()?.sum("numapod_cgroup_writes_total", &[])
}
