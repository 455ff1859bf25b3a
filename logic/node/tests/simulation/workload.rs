//! Random pods, and random new sizes for them.

use fastrand::Rng;
use numapod_podspec::{ContainerKind, PodFacts, PodSize, Qos, Resource};
use serde_json::{Value, json};

const MEMORY_BYTES: u64 = 64 << 20;

/// Seeds from here on have pods with more kinds of annotation. Lower ones stay as they are, as some once found a fault.
pub(crate) const FIRST_SEED_WITH_ALL_ANNOTATIONS: u64 = 1_000_000;

pub(crate) fn random_pod(rng: &mut Rng, seed: u64, uid: &str) -> PodFacts {
    let equal = |millis: u64| json!({"limits": {"cpu": format!("{millis}m"), "memory": MEMORY_BYTES.to_string()}});
    let container = |name: &str, resources: Value| json!({"name": name, "resources": resources});
    let burstable = json!({"requests": {"cpu": "100m"}, "limits": {"cpu": "2"}});
    let app = container("app", equal(rng.u64(1..=4) * 1000));
    let mut annotations = json!({});
    let mut spec = match rng.u8(..10) {
        0 => json!({"containers": [app]}),
        1 => json!({"containers": [app, container("proxy", equal(500)), container("logs", equal(500))]}),
        2 => json!({"containers": [app, container("second", equal(rng.u64(1..=2) * 1000))]}),
        3 => json!({"containers": [app, container("proxy", equal(300))]}),
        4 => {
            annotations["numapod.io/primary"] = "app".into();
            json!({"containers": [app, container("proxy", burstable)]})
        }
        5 => json!({"containers": [container("app", equal(700))]}),
        6 => json!({"containers": [container("app", burstable)]}),
        7 => {
            let budget = equal([2500, 3000][rng.usize(..2)]);
            json!({"containers": [container("app", equal(2000)), container("proxy", json!({}))], "resources": budget})
        }
        8 => {
            let mut app = app;
            app["env"] = json!([{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]);
            json!({"containers": [app]})
        }
        _ => json!({"containers": [container("app", json!({}))]}),
    };
    if rng.u8(..4) == 0 {
        annotations["numapod.io/memory"] = "bind".into();
    }
    if rng.u8(..4) == 0 {
        annotations["numapod.io/alignment"] = "single-node".into();
    }
    if rng.u8(..4) == 0 {
        spec["readinessGates"] = json!([{"conditionType": "numapod.io/Placed"}]);
    }
    for (key, value) in [("scale-down-grace-seconds", "4"), ("load-balancing", "off")] {
        if seed >= FIRST_SEED_WITH_ALL_ANNOTATIONS && rng.u8(..4) == 0 {
            annotations[format!("numapod.io/{key}")] = value.into();
        }
    }
    spec["priority"] = rng.i32(0..3).into();
    let pod = json!({"metadata": {"namespace": "default", "name": uid, "uid": uid, "annotations": annotations}, "spec": spec});
    let facts = PodFacts::from_manifest(&serde_json::from_value(pod).expect("a pod")).expect("a valid pod");
    PodFacts { generation: 1, observed_generation: Some(1), ..facts }
}

/// Changes the CPU of one or more containers, between whole and fractional too, and keeps the QoS class.
pub(crate) fn random_resize(rng: &mut Rng, facts: &PodFacts) -> PodSize {
    let mut size = facts.desired.clone();
    let resizable = facts.containers.iter().zip(&mut size.containers).filter(|(container, size)| {
        let is_fixed = facts.qos == Qos::BestEffort || facts.desired.pod.is_some();
        container.kind == ContainerKind::App && !is_fixed && size.cpu_request == size.cpu_limit
    });
    for (_, size) in resizable {
        let millis = [500, 1000, 1500, 2000, 3000, 4000, 5000][rng.usize(..7)];
        if rng.u8(..3) > 0 {
            size.set(Resource::Cpu, Some(millis), Some(millis));
        }
    }
    size
}
