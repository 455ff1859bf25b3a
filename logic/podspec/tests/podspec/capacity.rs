use numapod_podspec::{Capacity, Counting, Direction, PendingReason, Resources};
use serde_json::json;

use crate::fixture::{Fixture, GI, MI, amounts, bare, container, fixed, guaranteed, pod, sidecar};

fn sum(pods: impl IntoIterator<Item = Fixture>) -> Capacity {
    let mut capacity = Capacity::default();
    pods.into_iter().for_each(|pod| capacity.add(&pod.read()));
    capacity
}

fn cpu(fixture: Fixture) -> u64 {
    sum([fixture]).applied.cpu_millis
}

fn resizing(desired: &str, admitted: &str, applied: &str) -> Fixture {
    pod([guaranteed("app", desired)]).reporting("app", amounts(admitted, "1Gi"), fixed(applied, "1Gi"))
}

fn pending(capacity: &Capacity) -> Vec<(Direction, PendingReason, Resources)> {
    let all = Direction::ALL.into_iter().flat_map(|way| PendingReason::ALL.map(|why| (way, why)));
    all.map(|(way, why)| (way, why, capacity.pending(way, why))).filter(|(.., sum)| !sum.is_zero()).collect()
}

#[test]
fn an_init_container_counts_with_the_sidecars_before_it() {
    let (setup, proxy) = (|| guaranteed("setup", "8"), || sidecar(guaranteed("proxy", "1")));
    assert_eq!(cpu(pod([guaranteed("app", "4")]).init(setup()).init(proxy())), 8000);
    assert_eq!(cpu(pod([guaranteed("app", "4")]).init(proxy()).init(setup())), 9000);
    assert_eq!(cpu(pod([guaranteed("app", "9")]).init(proxy()).init(setup())), 10_000);
    assert_eq!(cpu(pod([guaranteed("app", "2")]).init(guaranteed("setup", "2"))), 2000);
}

#[test]
fn a_pod_level_request_replaces_the_total_of_its_resource_and_overhead_is_added() {
    let fixture = pod([guaranteed("app", "1")])
        .with("spec.resources", json!({"requests": {"cpu": "4"}}))
        .with("spec.overhead", amounts("250m", "120Mi"));
    assert_eq!(sum([fixture]).applied, Resources { cpu_millis: 4250, memory_bytes: GI + 120 * MI });
}

#[test]
fn finished_pods_do_not_count() {
    let finished = ["Succeeded", "Failed"].map(|phase| resizing("4", "2", "2").with("status.phase", phase));
    assert_eq!(sum(finished), Capacity::default());
}

#[test]
fn each_resize_is_pending_under_its_reason_and_only_an_infeasible_one_takes_no_room() {
    let capacity = sum([
        resizing("6", "2", "2").pending("Deferred"),
        resizing("99", "3", "3").pending("Infeasible"),
        resizing("1", "1", "4").in_progress(),
        resizing("1500m", "1", "1"),
    ]);
    assert_eq!(capacity.applied.cpu_millis, 2000 + 3000 + 4000 + 1000);
    assert_eq!(capacity.committed.cpu_millis, 6000 + 3000 + 4000 + 1500);
    let cpus = |cpu_millis| Resources { cpu_millis, memory_bytes: 0 };
    let expected = [
        (Direction::Up, PendingReason::Deferred, cpus(4000)),
        (Direction::Up, PendingReason::Infeasible, cpus(96_000)),
        (Direction::Up, PendingReason::Unobserved, cpus(500)),
        (Direction::Down, PendingReason::InProgress, cpus(3000)),
    ];
    assert_eq!(pending(&capacity), expected);

    let mut twice = capacity.clone();
    twice.merge(&capacity);
    assert_eq!((twice.committed.cpu_millis, pending(&twice)[3].2), (29_000, cpus(6000)));
}

#[test]
fn the_scheduler_counts_a_swap_between_containers_twice_until_1_37() {
    let facts = pod([guaranteed("a", "4"), guaranteed("b", "1")])
        .reporting("a", amounts("4", "1Gi"), fixed("1", "1Gi"))
        .reporting("b", amounts("1", "1Gi"), fixed("4", "1Gi"))
        .in_progress()
        .read();
    let committed = |version: &str| {
        let node = serde_json::json!({"status": {"nodeInfo": {"kubeletVersion": version}}});
        facts.committed(Capacity::of_node(&serde_json::from_value(node).unwrap()).unwrap().counting).cpu_millis
    };
    assert_eq!(["v1.33.1", "v1.36.4+k3s1", "v1.37.0-eks-1", ""].map(committed), [8000, 8000, 5000, 8000]);
}

#[test]
fn the_kubelet_holds_no_room_for_a_deferred_resize() {
    assert_eq!(resizing("6", "2", "3").pending("Deferred").read().held(Counting::PerPod).cpu_millis, 3000);
}

#[test]
fn a_pod_status_without_cpu_leaves_applied_cpu_unchanged() {
    let memory_only = json!({"requests": {"memory": "2Gi"}, "limits": {"memory": "2Gi"}});
    let resized = || {
        let fixture = pod([bare("app")]).with("spec.resources", fixed("2", "2Gi")).observed();
        fixture.with("status.allocatedResources", amounts("2", "2Gi")).with("status.resources", memory_only.clone())
    };
    for capacity in [sum([resized()]), sum([resized().in_progress()])] {
        assert_eq!((capacity.applied.cpu_millis, pending(&capacity)), (2000, vec![]));
    }
}

#[test]
fn hugepages_are_counted_in_bytes() {
    let facts = pod([container("app", json!({"limits": {"hugepages-2Mi": "1Gi", "hugepages-1Gi": "0"}}))]).read();
    assert_eq!(facts.hugepages(&facts.applied), [(2 * MI, 512 * 2 * MI)].into());
}

#[test]
fn absurd_amounts_saturate() {
    let huge = || pod(["a", "b", "c"].map(|name| container(name, fixed("9e15", "7Ei"))));
    assert_eq!(sum([huge(), huge()]).committed, Resources { cpu_millis: u64::MAX, memory_bytes: u64::MAX });
}

#[test]
fn a_node_gives_its_allocatable_and_its_counting_rule() {
    let node =
        json!({"status": {"allocatable": amounts("7910m", "1024Ki"), "nodeInfo": {"kubeletVersion": "v1.37.1"}}});
    let capacity = Capacity::of_node(&serde_json::from_value(node).unwrap()).unwrap();
    assert_eq!(capacity.allocatable, Resources { cpu_millis: 7910, memory_bytes: MI });
    assert_eq!(capacity.counting, Counting::PerPod);
}
