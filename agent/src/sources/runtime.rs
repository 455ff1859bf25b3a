//! The NRI plugin: holds each container until its cgroup is written, and refuses only those of `required` pods.

use std::convert::Infallible;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use numapod_cgroupv2::CpuMax;
use numapod_config::Config;
use numapod_node::{Admission, KubeletPolicy, Mode, Phase, RuntimeContainer, RuntimeResources, Snapshot};
use numapod_nri::{Adjustment, Container, Error, Event, EventKind, Plugin, Pod, Resources};
use numapod_podspec::{is_exposed, is_required};
use tokio::sync::{oneshot, watch};

use super::{Feed, back_off};
use crate::expose::{self, Folders};
use crate::health::Source;
use crate::inbox::{Hook, Message};

const LONGEST_RETRY: Duration = Duration::from_secs(2);
const HOW_TO_ENABLE: &str = "Until NRI is on, pods are pinned just after they start. In containerd's config.toml set \
    disable = false under [plugins.\"io.containerd.nri.v1.nri\"]; in CRI-O set enable_nri = true; then restart the runtime";

pub(crate) struct Hooks {
    feed: Feed,
    /// Only `mode: enforce` ever refuses a container, or holds one up.
    enforces: bool,
    folders: Folders,
    snapshots: watch::Receiver<Arc<Snapshot>>,
}

pub(crate) async fn run(socket: &Path, hooks: Hooks) -> Infallible {
    let mut failures = 0;
    loop {
        let error = numapod_nri::serve(socket, &hooks).await;
        if failures == 0 || hooks.feed.health.is_up(Source::Nri) {
            hooks.feed.send(numapod_node::Event::RuntimeConnected(false)).await;
        }
        failures = if hooks.feed.health.is_up(Source::Nri) { 0 } else { failures + 1 };
        let problem = match &error {
            Error::Connect { cause, .. } if cause.kind() == ErrorKind::NotFound => format!("{error}. {HOW_TO_ENABLE}"),
            _ => error.to_string(),
        };
        hooks.feed.health.down(Source::Nri, problem);
        back_off(failures, LONGEST_RETRY).await;
    }
}

impl Plugin for Hooks {
    async fn synchronize(&self, _: Vec<Pod>, containers: Vec<Container>) {
        let running = containers.into_iter().filter(|container| container.running);
        let running = running.map(|container| seen(container, Phase::Running)).collect();
        self.feed.health.up(Source::Nri);
        let _stopping = self.feed.inbox.send(Message::Synchronized(running)).await;
    }

    async fn event(&self, Event { kind, pod, container }: Event, time: Duration) -> Result<Adjustment, String> {
        self.feed.health.heard(Source::Nri);
        // A static pod's spec reaches the API, as a mirror, only after the kubelet has started on it.
        let is_static = pod.annotations.get("kubernetes.io/config.source").is_some_and(|source| source != "api");
        let phase = match kind {
            EventKind::CreateContainer => {
                return self.create(&pod, container.map(|it| it.name).unwrap_or_default(), is_static, time).await;
            }
            EventKind::RunPodSandbox | EventKind::StartContainer => Phase::Starting,
            // The static policy sends updates too, which carry a cpuset and no size.
            EventKind::UpdateContainer if container.as_ref().is_some_and(|it| it.cpu_shares.is_some()) => {
                Phase::Resizing
            }
            EventKind::UpdateContainer => Phase::Updating,
            EventKind::PostUpdateContainer => Phase::Updated,
            EventKind::PostStartContainer => Phase::Running,
        };
        let awaits_decision = kind == EventKind::StartContainer && !is_static && self.expects_news();
        let written = self.submit(&pod, container.map(|container| seen(container, phase)), awaits_decision).await;
        if self.enforces && kind != EventKind::PostStartContainer {
            let _any_answer = written.await;
        }
        Ok(Adjustment::default())
    }
}

impl Hooks {
    pub(crate) fn new(config: &Config, feed: Feed, snapshots: watch::Receiver<Arc<Snapshot>>) -> Self {
        Self { feed, enforces: config.mode == Some(Mode::Enforce), folders: Folders::new(&config.paths), snapshots }
    }

    /// With a source down, waiting for it would only slow every container's start.
    fn expects_news(&self) -> bool {
        [Source::Api, Source::PodResources, Source::Cgroups].into_iter().all(|source| self.feed.health.is_up(source))
    }

    async fn submit(
        &self,
        pod: &Pod,
        container: Option<RuntimeContainer>,
        awaits_decision: bool,
    ) -> oneshot::Receiver<Admission> {
        let (reply, answer) = oneshot::channel();
        let hook = Hook { pod_uid: pod.uid.as_str().into(), container, awaits_decision, reply };
        let _stopping = self.feed.inbox.send(Message::Hook(hook)).await;
        self.feed.has_hook.store(true, Ordering::Release);
        answer
    }

    async fn create(
        &self,
        pod: &Pod,
        container: String,
        is_static: bool,
        time: Duration,
    ) -> Result<Adjustment, String> {
        let annotations = || pod.annotations.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let is_required = self.enforces && !is_static && is_required(annotations());
        let places = {
            let snapshot = self.snapshots.borrow();
            snapshot.mode == Mode::Enforce && snapshot.policy != Some(KubeletPolicy::Static)
        };
        let folder = (places && is_exposed(annotations())).then(|| self.folders.create(&pod.uid, &container));
        if !is_required && folder.is_none() {
            return Ok(Adjustment::default());
        }
        let ask = async {
            if matches!(folder, Some(Ok(_))) {
                let _stopping =
                    self.feed.inbox.send(Message::Exposed(pod.uid.as_str().into(), container.clone())).await;
            }
            self.submit(pod, None, !is_static && self.expects_news()).await.await
        };
        // Once `time` is up the runtime is told to go on, so the refusal must come before.
        let cause = match tokio::time::timeout(time * 3 / 4, ask).await {
            Ok(Ok(Admission::Start)) => None,
            Ok(Ok(Admission::Refuse(cause))) => Some(cause),
            Ok(Ok(Admission::Undecided(cause))) => Some(cause.into()),
            Ok(Err(_)) | Err(_) => Some("the agent could not decide in time, and the kubelet will ask again".into()),
        };
        if let Some(cause) = cause.filter(|_| is_required) {
            return Err(format!("numapod.io/placement is required, and the pod is not placed: {cause}"));
        }
        let adjustment = folder.map_or(Ok(Adjustment::default()), |folder| expose::adjustment(&folder?));
        adjustment.or_else(|error| {
            let problem = format!("the container's folder /run/numapod cannot be made: {error}");
            tracing::warn!(pod = format!("{}/{}", pod.namespace, pod.name), container, "{problem}");
            if is_required {
                Err(format!("numapod.io/placement is required, and {problem}"))
            } else {
                Ok(Adjustment::default())
            }
        })
    }
}

fn seen(container: Container, phase: Phase) -> RuntimeContainer {
    let Container { id, pod_uid, name, has_devices, is_adjusted, cpu_shares, resources, .. } = container;
    RuntimeContainer {
        pod_uid,
        id: id.into(),
        name,
        phase,
        has_devices,
        cpu_shares,
        resources: applied(resources, is_adjusted),
    }
}

fn applied(resources: Resources, is_exposed: bool) -> RuntimeResources {
    let period_us = resources.cpu_period_us.filter(|&period| period > 0).unwrap_or(CpuMax::default().period_us);
    RuntimeResources {
        cpu_shares: resources.cpu_shares,
        cpu_max: CpuMax { quota_us: resources.cpu_quota_us, period_us },
        memory_max: resources.memory_limit_bytes,
        hugepages: resources.hugepage_limits,
        oom_group: resources.oom_group,
        swap_max: resources.swap_max_bytes,
        cpus: resources.cpus.parse().ok().filter(|_| !resources.cpus.is_empty()).map(Box::new),
        sets_mems: !resources.mems.is_empty(),
        is_exposed,
    }
}
