use numapod_podspec::{ConditionReason, ContainerKind, PodFacts, Qos, Resource};
use serde_json::json;

use crate::fixture::{Fixture, GI, amounts, bare, container, fixed, guaranteed, istio_proxy, pod, sidecar};

fn refusal(fixture: Fixture) -> String {
    PodFacts::from_manifest(&fixture.object()).expect_err("the pod is invalid").to_string()
}

#[test]
fn limits_alone_make_a_guaranteed_pod() {
    let facts = pod([container("app", json!({"limits": amounts("2", "1Gi")}))]).defaulted();
    assert_eq!(facts.qos, Qos::Guaranteed);
    assert_eq!(facts.applied.containers[0].cpu_request, Some(2000));
}

#[test]
fn every_container_but_an_ephemeral_one_decides_the_class() {
    let app = || guaranteed("app", "2");
    let cases = [
        (pod([app()]).push("spec.ephemeralContainers", bare("debug")), Qos::Guaranteed),
        (pod([app(), istio_proxy()]), Qos::Burstable),
        (pod([app()]).init(bare("setup")), Qos::Burstable),
        (pod([container("app", json!({"limits": {"cpu": "2"}}))]), Qos::Burstable),
        (pod([bare("app")]), Qos::BestEffort),
        (pod([container("app", fixed("0", "0"))]), Qos::BestEffort),
        (pod([bare("app")]).with("spec.resources", fixed("4", "4Gi")), Qos::Guaranteed),
        (pod([app()]).with("spec.resources", json!({"limits": amounts("4", "4Gi")})), Qos::Burstable),
        (pod([app()]).with("spec.resources", json!({})), Qos::Guaranteed),
    ];
    for (index, (fixture, qos)) in cases.into_iter().enumerate() {
        assert_eq!(fixture.defaulted().qos, qos, "case {index}");
    }
}

#[test]
fn a_pod_level_request_defaults_to_the_containers_total_or_else_the_limit() {
    let app = container("app", json!({"requests": {"cpu": "1"}}));
    let facts = pod([app, bare("logs")]).with("spec.resources", json!({"limits": amounts("4", "4Gi")})).defaulted();
    let budget = facts.desired.pod.unwrap();
    assert_eq!((budget.cpu_request, budget.memory_request), (Some(1000), Some(4 * GI)));
}

#[test]
fn a_pod_level_limit_defaults_only_when_every_container_has_one() {
    let limit = |fixture: Fixture| {
        let facts = fixture.with("spec.resources", json!({"requests": {"cpu": "4"}})).defaulted();
        facts.desired.pod.unwrap().cpu_limit
    };
    assert_eq!(limit(pod([guaranteed("app", "2")])), Some(4000));
    assert_eq!(limit(pod([guaranteed("app", "2"), bare("logs")])), None);
}

#[test]
fn an_invalid_pod_gets_one_line_with_the_field_and_the_cause() {
    assert_eq!(
        refusal(pod([bare("a"), container("b", json!({"limits": {"memory": "1\nGB"}}))])),
        r#"spec.containers[1].resources.limits["memory"]: "1\nGB" is not a quantity such as 2, 500m or 1.5Gi"#
    );
    let inverted = container("b", json!({"requests": {"cpu": "3"}, "limits": {"cpu": "2"}}));
    assert_eq!(
        refusal(pod([bare("a"), inverted]).init(bare("setup"))),
        "spec.containers[1].resources: the request of 3 cpu is above the limit of 2"
    );
    assert_eq!(
        refusal(pod([guaranteed("a", "2"), guaranteed("b", "2")]).with("spec.resources", fixed("3", "4Gi"))),
        "spec.resources: the containers' total request of 4 cpu is above the pod's request of 3"
    );
    assert_eq!(
        refusal(pod([istio_proxy()]).with("spec.resources", fixed("1", "4Gi"))),
        "spec.containers[0].resources: the limit of 2 cpu is above the pod's limit of 1"
    );
    assert_eq!(refusal(pod([bare("a")]).init(bare("a"))), r#"spec.containers[0].name: "a" is used twice"#);
    assert_eq!(refusal(pod([])), "spec.containers: a pod needs at least one container");
    assert!(refusal(pod([container("a", json!({"limits": {"hugepages-0": "1"}}))])).contains("page size"));
}

#[test]
fn a_manifest_saved_with_its_status_has_only_its_desired_size() {
    let saved = pod([guaranteed("app", "4")]).reporting("app", amounts("2", "1Gi"), fixed("2", "1Gi"));
    let facts = saved.pending("Deferred").defaulted();
    assert_eq!(facts.applied.containers[0].cpu_request, Some(4000));
    assert_eq!(facts.pending_resize(), None);
}

#[test]
fn containers_are_read_in_starting_order_with_their_state() {
    let mut app = guaranteed("app", "2");
    app["resizePolicy"] = json!([{"resourceName": "memory", "restartPolicy": "RestartContainer"}]);
    let crashed = json!({
        "name": "proxy", "restartCount": 3, "state": {"waiting": {}},
        "lastState": {"terminated": {"exitCode": 137, "reason": "OOMKilled", "finishedAt": "2026-01-02T03:04:05Z"}},
    });
    let facts = pod([app])
        .init(bare("setup"))
        .init(sidecar(bare("proxy")))
        .push("spec.ephemeralContainers", bare("debug"))
        .reporting("app", amounts("2", "1Gi"), fixed("2", "1Gi"))
        .push("status.initContainerStatuses", crashed)
        .read();
    let kinds: Vec<_> = facts.containers.iter().map(|container| container.kind).collect();
    assert_eq!(kinds, [ContainerKind::Init, ContainerKind::Sidecar, ContainerKind::App, ContainerKind::Ephemeral]);
    let [_, proxy, app, _] = &facts.containers[..] else { panic!("four containers") };
    assert_eq!((app.id.as_deref(), app.running), (Some("app-id"), true));
    assert_eq!(Resource::ALL.map(|resource| app.restarts_on_resize(resource)), [false, true]);
    assert_eq!((proxy.running, proxy.restart_count, proxy.oom_killed_at.is_some()), (false, 3, true));
}

#[test]
fn only_a_mirror_pod_takes_its_cgroup_from_the_hash() {
    let with = |annotations| pod([bare("app")]).with("metadata.annotations", annotations).read();
    let mirror = with(json!({"kubernetes.io/config.hash": "abc", "kubernetes.io/config.mirror": "abc"}));
    assert_eq!((mirror.cgroup_uid.as_str(), mirror.is_static), ("abc", true));
    let pretender = with(json!({"kubernetes.io/config.hash": "abc"}));
    assert_eq!((pretender.cgroup_uid.as_str(), pretender.is_static), ("1-2", false));
}

#[test]
fn devices_are_extended_resources_and_claims() {
    let asking = |name: &str, count: &str| pod([container("app", json!({"limits": {name: count}}))]).read();
    assert!(asking("example.com/gpu", "1").wants_devices);
    assert!(!asking("example.com/gpu", "0").wants_devices);
    assert!(!asking("ephemeral-storage", "1Gi").wants_devices);
    assert!(pod([bare("app")]).push("spec.resourceClaims", json!({"name": "gpu"})).read().wants_devices);
}

#[test]
fn conditions_tell_of_placement_and_preemption() {
    let with = |kind, reason| pod([bare("app")]).condition(kind, reason).read();
    assert_eq!(with("numapod.io/Placed", "Short").condition.unwrap().reason, ConditionReason::Short);
    assert!(with("DisruptionTarget", "PreemptionByScheduler").preempted);
    assert!(!with("DisruptionTarget", "EvictionByEvictionAPI").preempted);
}
