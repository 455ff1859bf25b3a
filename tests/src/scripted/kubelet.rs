//! Starts, resizes and ends pods in the order of the kubelet and containerd. It checks no fit: the test decides.

use std::collections::BTreeMap;
use std::time::Duration;

use numapod_nri::{self as nri, EventKind};
use numapod_podresources_proto::{ContainerResources, PodResources};
use numapod_topology::CpuSet;
use serde_json::{Value, json};

use super::admitted::Admitted;
use super::setup::{NAMESPACE, NODE};
use super::size::{Size, containers, is_sidecar, long_running, qos_class, write_limits};
use super::{Cgroup, Node};
use crate::lab::Manifest;

fn name_of(container: &Value) -> &str {
    container["name"].as_str().unwrap_or_default()
}

impl Node {
    /// A pod's cgroup.
    pub fn cgroup(&self, pod: &str) -> &Cgroup {
        &self.pods[pod].cgroup
    }

    /// A running container's cgroup.
    pub fn container(&self, pod: &str, name: &str) -> Cgroup {
        self.scope(pod, self.cgroup(pod), &self.pods[pod].containers[name].id)
    }

    /// From now on the runtime creates this container with other `resources` or `has_devices` than its spec gives, as
    /// another NRI plugin can make it. A resize brings back the kubelet's shares, quota and memory limit.
    pub fn adjust(&mut self, pod: &str, name: &str, change: impl Fn(&mut nri::Container) + Send + Sync + 'static) {
        self.adjustments.insert((pod.into(), name.into()), Box::new(change));
    }

    /// The containers of this pod, which is yet to be admitted, get cgroups named `docker-ID.scope`.
    pub fn use_docker_names(&mut self, pod: &str) {
        self.docker_pods.insert(pod.into());
    }

    fn scope(&self, pod: &str, cgroup: &Cgroup, container_id: &str) -> Cgroup {
        if self.docker_pods.contains(pod) { cgroup.docker_scope(container_id) } else { cgroup.scope(container_id) }
    }

    /// Admits a pod, runs its init containers to their end, and starts the rest. Gives the CPUs that each container
    /// had at its first instruction.
    pub fn run(&mut self, manifest: &Manifest) -> BTreeMap<String, CpuSet> {
        self.admit(manifest.json());
        let (pod, mut first) = (manifest.name(), BTreeMap::new());
        let spec = self.pods[pod].spec.clone();
        let inits = containers(&spec, "initContainers").map(|init| (name_of(init), !is_sidecar(init)));
        for (name, ends) in inits.chain(containers(&spec, "containers").map(|app| (name_of(app), false))) {
            first.insert(name.to_owned(), self.start(pod, name).expect("the agent lets the container start"));
            if ends {
                self.exit(pod, name);
            }
        }
        first
    }

    /// Binds a pod to the node, and makes its cgroup and its sandbox.
    pub fn admit(&mut self, mut pod: Value) {
        let (name, uid) =
            (name_of(&pod["metadata"]).to_owned(), format!("0c0ffee0-0000-4000-8000-{:012x}", self.next()));
        pod["metadata"]["uid"] = uid.as_str().into();
        pod["metadata"]["namespace"] = NAMESPACE.into();
        pod["spec"]["nodeName"] = NODE.into();
        let (spec, class) = (pod["spec"].clone(), qos_class(&pod["spec"]));
        pod["status"] = json!({"phase": "Pending", "qosClass": class});
        let annotations = serde_json::from_value(pod["metadata"]["annotations"].clone()).unwrap_or_default();
        self.api.put(pod);

        if !self.pod_resources.has(&name) {
            let listed = |it| ContainerResources { name: name_of(it).into(), ..ContainerResources::default() };
            let (name, containers) = (name.clone(), long_running(&spec).map(listed).collect());
            self.pod_resources.put(PodResources {
                name,
                namespace: NAMESPACE.into(),
                containers,
                ..Default::default()
            });
        }
        let parent = if class == "Guaranteed" { self.root.clone() } else { self.root.slice(&class.to_lowercase()) };
        let cgroup = parent.slice(&format!("pod{uid}"));
        let pause_id = format!("{:064x}", self.next());
        let pause = self.scope(&name, &cgroup, &pause_id);
        self.at_once(|| {
            cgroup.make();
            Size::of_pod(&spec).write(&cgroup, self.setup.cpu_quota);
            pause.make();
            [&pause, &cgroup].into_iter().for_each(|cgroup| cgroup.set_populated(true));
        });
        let sandbox = nri::Pod { uid, name: name.clone(), namespace: NAMESPACE.into(), annotations };
        self.runtime.send(EventKind::RunPodSandbox, &sandbox, None).expect("the agent refuses no sandbox");
        let admitted = Admitted {
            cgroup,
            applied: spec.clone(),
            spec,
            observed_generation: self.pod(&name).0["metadata"]["generation"].take(),
            phase: "Pending",
            resize_condition: None,
            containers: BTreeMap::new(),
            sandbox,
        };
        self.pods.insert(name.clone(), admitted);
        self.report(&name);
    }

    /// Gives the container's CPUs at its first instruction, or the agent's refusal to have it created.
    pub fn start(&mut self, pod: &str, name: &str) -> Result<CpuSet, String> {
        let id = format!("{:064x}", self.next());
        let Admitted { cgroup, spec, sandbox, .. } = &self.pods[pod];
        let (cgroup, size) = (self.scope(pod, cgroup, &id), Size::of_container(spec, Admitted::spec_of(spec, name)));
        let assigned = self.pod_resources.cpuset(pod, name, &self.root.effective_cpus());
        let unsized_resources = nri::Resources {
            cpus: assigned.map(|cpus| cpus.to_string()).unwrap_or_default(),
            oom_group: Some(true),
            swap_max_bytes: Some(Some(0)),
            ..Default::default()
        };
        let mut container = nri::Container {
            id,
            pod_uid: sandbox.uid.as_str().into(),
            name: name.into(),
            resources: size.over(unsized_resources, self.setup.cpu_quota),
            ..Default::default()
        };
        if let Some(adjust) = self.adjustments.get(&(pod.into(), name.into())) {
            adjust(&mut container);
        }
        self.runtime.send(EventKind::CreateContainer, sandbox, Some(&container))?;
        container.is_adjusted =
            self.runtime.adjustments.get(&(pod.into(), name.into())).is_some_and(|it| !it.env.is_empty());
        self.at_once(|| {
            cgroup.make();
            write_limits(&container.resources, &cgroup);
            for (file, list) in [("cpuset.cpus", &container.resources.cpus), ("cpuset.mems", &container.resources.mems)]
            {
                if !list.is_empty() {
                    cgroup.set(file, list);
                }
            }
            cgroup.set_populated(true);
        });
        self.notify(EventKind::StartContainer, pod, &container);
        let first = cgroup.effective_cpus();
        container.running = true;
        self.notify(EventKind::PostStartContainer, pod, &container);
        self.update(pod, |admitted| {
            admitted.containers.insert(name.into(), container);
            admitted.phase = "Running";
        });
        Ok(first)
    }

    /// A container's program ends.
    pub fn exit(&mut self, pod: &str, name: &str) {
        let container = nri::Container { running: false, ..self.pods[pod].containers[name].clone() };
        self.at_once(|| self.container(pod, name).remove());
        self.update(pod, |admitted| drop(admitted.containers.insert(name.into(), container)));
    }

    /// Adds an ephemeral container and starts it.
    pub fn debug(&mut self, pod: &str, name: &str) -> CpuSet {
        let list = json!([{"name": name, "image": "debugger"}]);
        self.edit(pod, |pod| pod["spec"]["ephemeralContainers"] = list.clone());
        let generation = self.pod(pod).0["metadata"]["generation"].take();
        self.update(pod, |admitted| {
            admitted.observed_generation = generation;
            admitted.spec["ephemeralContainers"] = list.clone();
            admitted.applied["ephemeralContainers"] = list;
        });
        self.start(pod, name).expect("the agent lets the container start")
    }

    /// A whole resize to the sizes in `manifest`.
    pub fn resize(&mut self, manifest: &Manifest) {
        self.request_resize(manifest);
        self.admit_resize(manifest.name());
        self.apply_resize(manifest.name());
    }

    pub fn request_resize(&self, manifest: &Manifest) {
        let mut spec = manifest.json()["spec"].take();
        spec["nodeName"] = NODE.into();
        self.edit(manifest.name(), |pod| pod["spec"] = spec);
    }

    pub fn defer_resize(&mut self, pod: &str) {
        let generation = self.pod(pod).0["metadata"]["generation"].take();
        self.update(pod, |admitted| {
            admitted.observed_generation = generation;
            admitted.resize_condition =
                Some(json!({"type": "PodResizePending", "status": "True", "reason": "Deferred"}));
        });
    }

    pub fn admit_resize(&mut self, pod: &str) {
        let mut latest = self.pod(pod).0;
        self.update(pod, |admitted| {
            admitted.spec = latest["spec"].take();
            admitted.observed_generation = latest["metadata"]["generation"].take();
            admitted.resize_condition = Some(json!({"type": "PodResizeInProgress", "status": "True"}));
        });
    }

    /// Writes the pod's cgroup if it grows, the containers that shrink, those that grow, and the pod's if it shrinks.
    pub fn apply_resize(&mut self, pod: &str) {
        let (before, after) = (self.pods[pod].applied.clone(), self.pods[pod].spec.clone());
        let grows = |from: Size, to: Size| to.cpu_request > from.cpu_request || to.memory_limit > from.memory_limit;
        let (from, to) = (Size::of_pod(&before), Size::of_pod(&after));
        if grows(from, to) {
            to.write(self.cgroup(pod), self.setup.cpu_quota);
        }
        let size = |spec, name| Size::of_container(spec, Admitted::spec_of(spec, name));
        let sizes = long_running(&after).map(name_of).map(|name| (name, size(&before, name), size(&after, name)));
        let mut changes: Vec<_> = sizes.filter(|(_, from, to)| from != to).collect();
        changes.sort_by_key(|&(_, from, to)| grows(from, to));
        let mut updated = BTreeMap::new();
        for (name, _, size) in changes {
            let mut container = self.pods[pod].containers[name].clone();
            let resources = size.over(container.resources.clone(), self.setup.cpu_quota);
            container.cpu_shares = resources.cpu_shares;
            self.notify(EventKind::UpdateContainer, pod, &container);
            write_limits(&resources, &self.container(pod, name));
            container.resources = resources;
            self.notify(EventKind::PostUpdateContainer, pod, &container);
            updated.insert(name.to_owned(), container);
        }
        if from != to && !grows(from, to) {
            to.write(self.cgroup(pod), self.setup.cpu_quota);
        }
        self.update(pod, |admitted| {
            admitted.containers.extend(updated);
            (admitted.applied, admitted.resize_condition) = (after, None);
        });
    }

    /// Everything in the pod ends. Its cgroup stays, and so does its entry in PodResources, as before 1.34.
    pub fn finish(&mut self, pod: &str) {
        let running = self.pods[pod].containers.values().filter(|container| container.running);
        for name in Vec::from_iter(running.map(|container| container.name.clone())) {
            self.exit(pod, &name);
        }
        self.at_once(|| {
            self.cgroup(pod).children().iter().for_each(Cgroup::remove);
            self.cgroup(pod).set_populated(false);
        });
        self.update(pod, |admitted| admitted.phase = "Succeeded");
    }

    pub fn delete(&mut self, pod: &str) {
        self.edit(pod, |pod| pod["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into());
        self.finish(pod);
        self.at_once(|| self.cgroup(pod).remove());
        self.pod_resources.remove(pod);
        self.pods.remove(pod);
        self.api.delete("pods", NAMESPACE, pod);
    }

    /// Waits for the agent to connect to the runtime, and gives how long its reply to Synchronize took.
    pub fn synchronize(&mut self) -> Duration {
        let pods: Vec<_> = self.pods.values().map(|pod| pod.sandbox.clone()).collect();
        let containers = self.pods.values().flat_map(|pod| pod.containers.values());
        self.runtime.accept(&pods, &Vec::from_iter(containers.filter(|container| container.running).cloned()))
    }

    fn next(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn notify(&mut self, kind: EventKind, pod: &str, container: &nri::Container) {
        let verdict = self.runtime.send(kind, &self.pods[pod].sandbox, Some(container));
        verdict.expect("the agent refuses only at CreateContainer");
    }

    fn update(&mut self, pod: &str, change: impl FnOnce(&mut Admitted)) {
        change(self.pods.get_mut(pod).expect("an admitted pod"));
        self.report(pod);
    }
}
