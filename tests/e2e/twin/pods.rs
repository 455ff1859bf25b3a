//! The pods that run with numapod and without, and what is done to them.

use anyhow::{Result, ensure};
use numapod_tests::lab::{Cgroup, Container, Lab, Manifest, NODE, OTHER_NAMESPACE, Pod, View, eventually};
use serde_json::json;

use crate::cast::{PLACED, budgeted, meshed, neighbours, with_hugepages};
use crate::devices::{DEVICES, with_visible_devices};

/// The containers that numapod gives CPUs of their own, by pod.
pub(super) const EXCLUSIVE: [(&str, &str); 6] = [
    ("pinned", "app"),
    ("meshed", "app"),
    ("budgeted", "app"),
    ("device", "app"),
    ("device", "visible"),
    ("huge", "app"),
];
/// Both of this pod's containers have a sign of a device.
pub(super) const WITH_DEVICES: &str = "device";
const STATIC_MANIFEST: &str = "/etc/kubernetes/manifests/static.json";

fn manifests() -> Vec<Manifest> {
    let device = Container::guaranteed("app", "1").exactly(DEVICES[0], "1");
    let mut pods = vec![
        Manifest::new(
            "pinned",
            [
                Container::guaranteed("app", "2"),
                Container::guaranteed("proxy", "500m"),
                Container::guaranteed("logs", "500m"),
            ],
        ),
        meshed("meshed"),
        budgeted("budgeted"),
        Manifest::new(WITH_DEVICES, [device, with_visible_devices("visible")]),
        with_hugepages("huge"),
    ];
    pods.extend(neighbours("").into_iter().filter(|pod| pod.name() != "guaranteed"));
    pods
}

/// Fails unless the static pod's sandbox and container run on the node pool.
///
/// Its status stays empty: the mirror has another QoS class than the kubelet reports, which the API server refuses.
pub(super) fn ensure_static_pod_shares(lab: &Lab) -> Result<()> {
    let view = lab.view_of_all()?;
    let (mirror, pool) = (view.pod(&format!("static-{NODE}"))?, view.kernel.qos("besteffort")?.effective_cpus()?);
    ensure!(mirror.containers().all(|it| it["resources"]["limits"]["cpu"] == "1"), "its mirror has no defaults");
    let cgroups =
        view.kernel.cgroups.values().filter(|it| it.belongs_to(mirror.cgroup_uid()) && !it.threads.is_empty());
    let cpus: Vec<_> = cgroups.map(Cgroup::effective_cpus).collect::<Result<_>>()?;
    ensure!(cpus.len() == 2 && cpus.iter().all(|cpus| *cpus == pool), "it runs on {cpus:?}, and the pool is {pool}");
    Ok(())
}

/// Starts them all. The static pod has no resources, but its namespace gives its mirror those of a pod to pin.
pub(super) fn start(lab: &Lab, run: &str) -> Result<()> {
    lab.open_other_namespace()?;
    let limits = json!([{"type": "Container", "default": {"cpu": "1", "memory": "64Mi"}}]);
    let metadata = json!({"name": "defaults", "namespace": OTHER_NAMESPACE});
    lab.apply(&json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": metadata, "spec": {"limits": limits}}))?;
    // The label gives each run's static pod a UID of its own.
    let pod = Manifest::new("static", [Container::new("app")]).in_namespace(OTHER_NAMESPACE).label("run", run);
    lab.write_file(STATIC_MANIFEST, pod.json().to_string().as_bytes())?;
    lab.start(&manifests())?;
    eventually("the static pod runs", || ensure_static_pod_shares(lab))
}

/// Resizes a pod of each kind that allows it, away from its first size or back to it.
pub(super) fn resize(lab: &Lab, is_back: bool) -> Result<()> {
    let size = |first, other| if is_back { first } else { other };
    // The kubelet takes up to a minute to bring a QoS cgroup up to date. So memory requests keep their sum, which is a
    // `memory.min` with MemoryQoS, and so do the Burstable pods' CPU requests, which are a weight.
    lab.request_resize("pinned", &[("app", "cpu", size("2", "3")), ("logs", "memory", size("64Mi", "32Mi"))])?;
    lab.request_resize("huge", &[("app", "cpu", size("1", "2"))])?;
    lab.request_resize(WITH_DEVICES, &[("app", "memory", size("64Mi", "96Mi"))])?;
    let cpu = json!({"cpu": size("2", "1")});
    let app = json!({"name": "app", "resources": {"requests": cpu, "limits": cpu}});
    let proxy = json!({"name": "proxy", "resources": {"requests": {"cpu": size("100m", "1100m")}}});
    lab.patch_size("meshed", &json!({"containers": [app, proxy]}))?;
    let app = json!({"name": "app", "resources": {"limits": {"cpu": size("1", "1500m")}}});
    lab.patch_size("burstable", &json!({"containers": [app]}))?;
    eventually("the pods are resized", || lab.pods(&[])?.iter().try_for_each(Pod::ensure_resized))
}

pub(super) fn delete(lab: &Lab) -> Result<()> {
    lab.ssh(&format!("rm {STATIC_MANIFEST}"))?;
    lab.keep_only(&[])?;
    lab.empty_other_namespace()
}

/// Fails unless numapod is at work, so that the comparison is not of two stock nodes.
pub(super) fn ensure_placed(view: &View) -> Result<()> {
    for (pod, container) in EXCLUSIVE {
        let spec = view.pod(pod)?.containers().find(|spec| spec["name"] == container);
        let cpus = spec.and_then(|spec| spec["resources"]["limits"]["cpu"].as_str()).unwrap_or_default();
        view.exclusive(pod, container, cpus.parse()?)?;
        view.pod(pod)?.message(PLACED, "Placed")?;
    }
    Ok(())
}
