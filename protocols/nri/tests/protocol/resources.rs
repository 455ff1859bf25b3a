use numapod_nri::{Resources, scripted::Script};

use crate::rig::{Rig, field, number};

async fn read(resources: &[Vec<u8>]) -> Resources {
    let mut rig = Rig::synchronized(Script::default()).await;
    let container = field(11, field(3, resources.concat()));
    rig.peer.call("CreateContainer", [field(1, []), field(2, container)].concat()).await.unwrap().unwrap();
    rig.seen_event().container.unwrap().resources
}

fn memory(limit: i64, with_swap: i64) -> Vec<u8> {
    field(1, [field(1, number(1, limit)), field(3, number(1, with_swap))].concat())
}

fn unified(file: &str, text: &str) -> Vec<u8> {
    field(6, [field(1, file), field(2, text)].concat())
}

fn hugepages(page_size: &str, bytes: i64) -> Vec<u8> {
    field(3, [field(1, page_size), number(2, bytes)].concat())
}

#[tokio::test]
async fn swap_is_converted_as_runc_does() {
    for (limit, with_swap, expected) in [
        (100, 100, Some(Some(0))),
        (100, 150, Some(Some(50))),
        (100, -1, Some(None)),
        (-1, 0, Some(None)),
        (-1, 70, Some(Some(70))),
        (100, 0, None),
        (0, 70, None),
        (100, 70, None),
        (i64::MAX, i64::MIN, None),
    ] {
        assert_eq!(read(&[memory(limit, with_swap)]).await.swap_max_bytes, expected, "{limit} and {with_swap}");
    }
}

#[tokio::test]
async fn unified_wins_over_the_typed_fields() {
    let cpu = field(2, [field(2, number(1, 50_000)), field(6, "0-3"), field(7, "0")].concat());
    let resources = read(&[
        unified("cpuset.cpus", "4-5\n"),
        unified("cpuset.mems", "1"),
        unified("cpu.max", "max 20000"),
        unified("memory.max", "2M"),
        unified("memory.swap.max", "max"),
        unified("memory.oom.group", "1"),
        unified("memory.high", "5"),
        memory(100, 100),
        cpu,
    ])
    .await;
    let expected = Resources {
        cpu_period_us: Some(20_000),
        memory_limit_bytes: Some(2 << 20),
        cpus: "4-5".into(),
        mems: "1".into(),
        oom_group: Some(true),
        swap_max_bytes: Some(None),
        ..Resources::default()
    };
    assert_eq!(resources, expected);
}

#[tokio::test]
async fn text_that_the_kernel_would_refuse_changes_nothing() {
    let nonsense = [unified("memory.max", "99999E"), unified("memory.swap.max", "é"), unified("memory.oom.group", "2")];
    assert_eq!(read(&[memory(100, 100), nonsense.concat()]).await, read(&[memory(100, 100)]).await);
}

#[tokio::test]
async fn hugepage_limits_are_sorted_and_few() {
    let limits = [hugepages("1GB", 0), hugepages("2MB", 1), hugepages("large", 5), hugepages("2MB", 4 << 20)];
    assert_eq!(read(&limits).await.hugepage_limits, [(2 << 20, 4 << 20), (1 << 30, 0)]);
    let absurd: Vec<_> = (1..10_000).map(|size| hugepages(&format!("{size}KB"), 0)).collect();
    assert_eq!(read(&absurd).await.hugepage_limits.len(), 32);
}
