use numapod_podspec::{Headroom, Resources};
use serde_json::json;

use crate::fixture::{GI, MI, container, guaranteed, pod};

fn resources(cpus: u64, gib: u64) -> Resources {
    Resources { cpu_millis: cpus * 1000, memory_bytes: gib * GI }
}

#[test]
fn an_overfull_node_lacks_only_what_the_pod_requests() {
    let room = Headroom::new(resources(4, 8), resources(6, 5));
    assert_eq!(room.shortfall(resources(1, 4)), resources(1, 1));
    assert!(room.shortfall(resources(0, 3)).is_zero());
}

#[test]
fn a_resize_may_use_what_its_pod_had_and_a_refusal_takes_nothing() {
    let [small, full, large] = ["3", "4", "5"].map(|cpus| pod([guaranteed("app", cpus)]).read());
    let empty = Headroom::new(resources(4, 8), Resources::default());
    let mut room = empty.clone();
    room.admit(&small, None).unwrap();
    assert_eq!(
        room.admit(&large, Some(&small)).unwrap_err(),
        "does not fit the node: it requests cpu 5, and there is room for 4"
    );
    room.admit(&full, Some(&small)).unwrap();
    room.release(&full);
    assert_eq!(room, empty);
}

#[test]
fn each_size_of_hugepage_counts_on_its_own() {
    let asking = |size: &str| pod([container("app", json!({"limits": {size: "1Gi"}}))]).read();
    let mut room = Headroom::default();
    room.add(resources(4, 8), &[(2 * MI, GI)].into());
    assert!(room.admit(&asking("hugepages-1Gi"), None).unwrap_err().contains("hugepages-1Gi 1Gi"));
    room.admit(&asking("hugepages-2Mi"), None).unwrap();
    assert!(room.admit(&asking("hugepages-2Mi"), None).is_err());
}
