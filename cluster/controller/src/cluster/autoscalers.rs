//! Reads which workload a VPA or HPA acts on.

use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use kube::ResourceExt;
use kube::api::DynamicObject;
use numapod_podspec::Resource;

use crate::selected_pod::Workload;

pub(super) struct Autoscaler {
    /// Its kind and name.
    pub(super) title: String,
    pub(super) resources: Vec<Resource>,
    pub(super) workload: Workload,
}

/// `None` for a VPA that only recommends. One that boosts a starting pod resizes it later, even in mode `Off`.
pub(super) fn vertical(vpa: DynamicObject) -> Option<Autoscaler> {
    let spec = &vpa.data["spec"];
    let text = |field: &str| spec["targetRef"][field].as_str().map(str::to_owned);
    let workload = Workload { kind: text("kind")?, name: text("name")? };
    let title = format!("VerticalPodAutoscaler {}", vpa.name_any());
    let containers = spec["resourcePolicy"]["containerPolicies"].as_array().into_iter().flatten();
    let boosts = containers.chain([spec]).any(|policy| policy["startupBoost"]["cpu"].is_object());
    let resizes = boosts || spec["updatePolicy"]["updateMode"] != "Off";
    resizes.then(|| Autoscaler { title, resources: Resource::ALL.into(), workload })
}

pub(super) fn horizontal(hpa: HorizontalPodAutoscaler) -> Option<Autoscaler> {
    let title = format!("HorizontalPodAutoscaler {}", hpa.name_any());
    let spec = hpa.spec;
    let names = spec.metrics.iter().flatten().flat_map(|metric| {
        metric.resource.iter().map(|it| &it.name).chain(metric.container_resource.iter().map(|it| &it.name))
    });
    let resources = names.filter_map(|name| Resource::ALL.into_iter().find(|it| it.as_str() == name)).collect();
    let workload = Workload { kind: spec.scale_target_ref.kind, name: spec.scale_target_ref.name };
    Some(Autoscaler { title, resources, workload })
}
