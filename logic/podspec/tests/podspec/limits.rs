use numapod_podspec::{Limits, PodLimits};
use serde_json::json;

use crate::fixture::{Fixture, GI, MI, amounts, bare, container, fixed, guaranteed, istio_proxy, pod};

fn limits(fixture: Fixture) -> PodLimits {
    let facts = fixture.read();
    facts.limits(&facts.applied)
}

fn values(limits: &Limits) -> (u64, Option<u64>, Option<u64>) {
    (limits.cpu_request_millis, limits.cpu_limit_millis, limits.memory_limit_bytes)
}

#[test]
fn the_pod_has_the_sum_of_its_containers_and_the_overhead() {
    let limits = limits(pod([guaranteed("app", "3"), istio_proxy()]).with("spec.overhead", amounts("250m", "64Mi")));
    assert_eq!(values(&limits.pod), (3350, Some(5250), Some(2 * GI + 64 * MI)));
    assert_eq!(values(&limits.containers[1]), (100, Some(2000), Some(GI)));
}

#[test]
fn one_unlimited_container_leaves_the_pod_unlimited_unless_it_is_ephemeral() {
    let app = || pod([guaranteed("app", "3")]);
    assert_eq!(values(&limits(app().init(bare("setup"))).pod), (3000, None, None));
    assert_eq!(values(&limits(app().init(container("setup", fixed("0", "2Gi")))).pod), (3000, None, Some(2 * GI)));
    assert_eq!(
        values(&limits(app().push("spec.ephemeralContainers", bare("debug"))).pod),
        (3000, Some(3000), Some(GI))
    );
}

#[test]
fn a_best_effort_pod_has_the_least_shares_despite_overhead() {
    assert_eq!(limits(pod([bare("app")]).with("spec.overhead", amounts("1", "1Gi"))).pod, Limits::default());
}

#[test]
fn containers_inherit_pod_level_limits_without_the_overhead() {
    let idle = container("idle", json!({"requests": {"cpu": "0"}}));
    let fixture = pod([guaranteed("app", "2"), bare("logs"), idle]).with("spec.resources", fixed("4", "4Gi"));
    let limits = limits(fixture.with("spec.overhead", json!({"cpu": "100m"})));
    assert_eq!(values(&limits.pod), (4100, Some(4100), Some(4 * GI)));
    assert_eq!(values(&limits.containers[0]), (2000, Some(2000), Some(GI)));
    assert_eq!(values(&limits.containers[1]), (4000, Some(4000), Some(4 * GI)));
    assert_eq!(values(&limits.containers[2]), (0, Some(4000), Some(4 * GI)));
}

#[test]
fn a_containers_hugepage_limit_wins_over_the_pods() {
    let pages = |bytes: &str| json!({"limits": {"hugepages-2Mi": bytes}});
    let limits = limits(pod([container("app", pages("1Gi")), bare("logs")]).with("spec.resources", pages("4Gi")));
    let of = |limits: &Limits| limits.hugepages[&(2 * MI)];
    assert_eq!([&limits.pod, &limits.containers[0], &limits.containers[1]].map(of), [4 * GI, GI, 4 * GI]);
}

fn claiming(fixture: Fixture, containers: &[&str]) -> Fixture {
    let claim = json!({
        "resourceClaimName": "accelerator", "containers": containers,
        "mapping": [{"name": "cpu", "quantity": "2"}, {"name": "hugepages-2Mi", "quantity": "8Mi"}],
        "overhead": [{"name": "memory", "perPod": "100Mi", "perContainer": "10Mi"}],
    });
    fixture.push("status.nodeAllocatableResourceClaimStatuses", claim)
}

#[test]
fn a_claim_raises_the_limits_of_its_containers_and_counts_once_in_the_pod() {
    let limits = limits(claiming(pod(["a", "b", "c"].map(|name| guaranteed(name, "1"))), &["a", "b"]));
    assert_eq!(values(&limits.pod), (5000, Some(5000), Some(3 * GI + 120 * MI)));
    assert_eq!(values(&limits.containers[1]), (1000, Some(3000), Some(GI + 110 * MI)));
    assert_eq!(values(&limits.containers[2]), (1000, Some(1000), Some(GI)));
    assert_eq!([&limits.pod, &limits.containers[0]].map(|limits| limits.hugepages[&(2 * MI)]), [8 * MI; 2]);
}

#[test]
fn a_claim_makes_no_limit_and_leaves_a_pod_level_budget() {
    let fixture = || claiming(pod([guaranteed("app", "1"), bare("logs")]), &["app", "logs"]);
    let unlimited = limits(fixture());
    assert_eq!([&unlimited.pod, &unlimited.containers[1]].map(values), [(3000, None, None), (0, None, None)]);
    let budgeted = limits(fixture().with("spec.resources", fixed("4", "4Gi")));
    assert_eq!([&budgeted.pod, &budgeted.containers[1]].map(values), [(4000, Some(4000), Some(4 * GI)); 2]);
    assert_eq!(budgeted.containers[0].cpu_limit_millis, Some(3000));
}

#[test]
fn a_claim_counts_once_whether_or_not_the_containers_status_includes_it() {
    for in_force in [amounts("3", "1134Mi"), amounts("1", "1Gi")] {
        let resources = json!({"requests": amounts("1", "1Gi"), "limits": in_force});
        let fixture =
            claiming(pod([guaranteed("app", "1")]), &["app"]).reporting("app", amounts("1", "1Gi"), resources);
        assert_eq!(fixture.read().pending_resize(), None);
        assert_eq!(values(&limits(fixture).containers[0]), (1000, Some(3000), Some(GI + 110 * MI)));
    }
}
