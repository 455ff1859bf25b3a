//! The objects around the pods that bear on a resize: nodes, quotas, limit ranges and other autoscalers.

mod autoscalers;
mod bounds;
mod mirror;
mod owners;
pub(crate) mod placements;

use std::collections::HashMap;
use std::sync::Arc;

use kube::api::{Api, ApiResource, GroupVersionKind};
use kube::runtime::watcher::Config;
use numapod_podspec::Resources;

use self::autoscalers::Autoscaler;
pub(crate) use self::mirror::Mirror;
pub(crate) use self::owners::Owners;
use crate::decision::{LimitRange, Quota, Room};
use crate::policy::Policy;
use crate::selected_pod::SelectedPod;

pub(crate) struct Cluster {
    allocatable: Mirror<Resources>,
    quotas: Mirror<Vec<Quota>>,
    limit_ranges: Mirror<Vec<LimitRange>>,
    vpas: Mirror<Autoscaler>,
    hpas: Mirror<Autoscaler>,
}

/// What is around the pods of one policy.
#[derive(Default)]
pub(crate) struct Surroundings {
    pub(crate) room: Room,
    /// By pod UID, the VPA that sizes it.
    pub(crate) vpas: HashMap<String, String>,
    /// A warning, if an HPA follows a resource of these pods that the policy resizes.
    pub(crate) hpa_overlap: Option<String>,
}

impl Cluster {
    pub(crate) fn watch(client: &kube::Client) -> Self {
        let vpa = ApiResource::from_gvk(&GroupVersionKind::gvk("autoscaling.k8s.io", "v1", "VerticalPodAutoscaler"));
        Self {
            allocatable: Mirror::watch(Api::all(client.clone()), Config::default(), bounds::allocatable),
            quotas: Mirror::watch(Api::all(client.clone()), Config::default(), bounds::quota),
            limit_ranges: Mirror::watch(Api::all(client.clone()), Config::default(), bounds::limit_range),
            vpas: Mirror::watch(Api::all_with(client.clone(), &vpa), Config::default(), autoscalers::vertical),
            hpas: Mirror::watch(Api::all(client.clone()), Config::default(), autoscalers::horizontal),
        }
    }

    /// Waits until each list has either come or failed.
    pub(crate) async fn answered(&self) {
        self.allocatable.answered().await;
        self.quotas.answered().await;
        self.limit_ranges.answered().await;
        self.vpas.answered().await;
        self.hpas.answered().await;
    }

    /// While this fails, the lack of a quota or of a VPA means nothing.
    pub(crate) fn check(&self) -> Result<(), String> {
        self.allocatable.check()?;
        self.quotas.check()?;
        self.limit_ranges.check()?;
        self.vpas.check()?;
        self.hpas.check()
    }

    pub(crate) async fn around(
        &self,
        client: &kube::Client,
        namespace: &str,
        policy: &Policy,
        pods: &[Arc<SelectedPod>],
        owners: &mut Owners,
    ) -> Result<Surroundings, String> {
        self.check()?;
        let allocatable = |pod: &Arc<SelectedPod>| Some((pod.node.clone(), *self.allocatable.get(&pod.node)?));
        let room = Room {
            allocatable: pods.iter().filter_map(allocatable).collect(),
            quotas: self.quotas.in_namespace(namespace)?.iter().flat_map(|it| it.to_vec()).collect(),
            limit_ranges: self.limit_ranges.in_namespace(namespace)?.iter().flat_map(|it| it.to_vec()).collect(),
            ..Room::default()
        };
        let mut around = Surroundings { room, ..Surroundings::default() };
        let (vpas, hpas) = (self.vpas.in_namespace(namespace)?, self.hpas.in_namespace(namespace)?);
        if vpas.is_empty() && hpas.is_empty() {
            return Ok(around);
        }
        for pod in pods {
            let workloads = owners.of(client, pod).await?;
            if let Some(vpa) = vpas.iter().find(|vpa| workloads.contains(&vpa.workload)) {
                around.vpas.insert(pod.facts.uid.clone(), vpa.title.clone());
            }
            let overlap = |hpa: &Arc<Autoscaler>| {
                let resource = hpa.resources.iter().find(|&&resource| policy.decides(resource))?.as_str();
                let warning =
                    || format!("{} scales these pods on {resource} too, so each reacts to the other", hpa.title);
                workloads.contains(&hpa.workload).then(warning)
            };
            around.hpa_overlap = around.hpa_overlap.or_else(|| hpas.iter().find_map(overlap));
        }
        Ok(around)
    }
}
