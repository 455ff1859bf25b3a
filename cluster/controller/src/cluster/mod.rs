//! The objects around the pods that bear on a resize: nodes, quotas, limit ranges and other autoscalers.

mod autoscalers;
mod bounds;
mod mirror;

use std::sync::Arc;

use kube::api::{Api, ApiResource, GroupVersionKind};
use kube::runtime::watcher::Config;
use numapod_podspec::Resources;

use self::autoscalers::Autoscaler;
pub(crate) use self::mirror::Mirror;
use crate::decision::{LimitRange, Quota, Room};
use crate::policy::Policy;
use crate::selected_pod::SelectedPod;

pub(crate) struct Cluster {
    allocatable: Mirror<Resources>,
    quotas: Mirror<Vec<Quota>>,
    limit_ranges: Mirror<Vec<LimitRange>>,
    pub(crate) vpas: Mirror<Autoscaler>,
    hpas: Mirror<Autoscaler>,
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

    /// Until then, the lack of a quota or of a VPA means nothing.
    pub(crate) async fn listed(&self) {
        self.allocatable.listed().await;
        self.quotas.listed().await;
        self.limit_ranges.listed().await;
        self.vpas.listed().await;
        self.hpas.listed().await;
    }

    pub(crate) fn room(&self, namespace: &str, pods: &[Arc<SelectedPod>]) -> Room {
        let allocatable = |pod: &Arc<SelectedPod>| Some((pod.node.clone(), *self.allocatable.get(&pod.node)?));
        Room {
            allocatable: pods.iter().filter_map(allocatable).collect(),
            quotas: self.quotas.in_namespace(namespace).iter().flat_map(|it| it.to_vec()).collect(),
            limit_ranges: self.limit_ranges.in_namespace(namespace).iter().flat_map(|it| it.to_vec()).collect(),
        }
    }

    /// A warning, if an HPA follows a resource of these pods that the policy resizes.
    pub(crate) fn hpa_overlap(&self, namespace: &str, policy: &Policy, pods: &[Arc<SelectedPod>]) -> Option<String> {
        self.hpas.in_namespace(namespace).iter().find_map(|hpa| {
            let resource = hpa.resources.iter().find(|&&resource| policy.decides(resource))?.as_str();
            let warning = || format!("{} scales these pods on {resource} too, so each reacts to the other", hpa.title);
            pods.iter().any(|pod| hpa.targets(pod)).then(warning)
        })
    }
}
