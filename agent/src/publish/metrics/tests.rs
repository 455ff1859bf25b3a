use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Duration;

use numapod_cgroupv2::{Stats, Tree};
use numapod_node::{Finding, FindingKind, KubeletPolicy, Mode, PodReport};
use numapod_podspec::PodState;

use super::*;
use crate::health::Source;
use crate::publish::fixtures::{GIB, THEN, shared_pod, snapshot, starting_snapshot};

/// The page 90 s after the snapshot's events, with usage for every cgroup.
fn page(snapshot: Snapshot, down: &[Source]) -> String {
    let stats = Some(Stats {
        cpu_usage_us: 1_500_000,
        periods: 40,
        throttled_periods: 3,
        working_set_bytes: GIB,
        oom_kills: 1,
    });
    let usage = Usage {
        pods: vec![stats; snapshot.pods.len()],
        containers: snapshot.pods.iter().flat_map(|pod| &pod.containers).map(|_| stats).collect(),
        node_pool_pressure: Some(0.5),
    };
    page_with(snapshot, down, usage)
}

fn page_with(snapshot: Snapshot, down: &[Source], usage: Usage) -> String {
    let status = |source| SourceStatus {
        source,
        problem: down.contains(&source).then(|| "down".into()),
        age: Some(Duration::from_secs(2)),
    };
    let (sources, now) = (Source::ALL.map(status).into(), THEN + Duration::from_secs(90));
    let first = snapshot.pods.first().and_then(|pod| pod.containers.first());
    let figures = BTreeMap::from_iter(first.map(|(_, cgroup)| (cgroup.clone(), 7)));
    let noise = Noise { waited_us: figures.clone(), interrupts: figures };
    Scrape { snapshot: Arc::new(snapshot), sources, is_alive: true, usage, noise, now }.into_text().unwrap()
}

/// Each series, without the prefix, and its value.
fn series(page: &str) -> BTreeMap<&str, f64> {
    let samples = page.lines().filter_map(|line| line.strip_prefix("numapod_")?.rsplit_once(' '));
    samples.map(|(series, value)| (series, value.parse().unwrap())).collect()
}

fn names(page: &str) -> BTreeSet<&str> {
    series(page).into_keys().map(|series| series.split('{').next().unwrap()).collect()
}

#[track_caller]
fn assert_has(page: &str, expected: &[(&str, f64)]) {
    let series = series(page);
    for (name, value) in expected {
        assert_eq!(series.get(name), Some(value), "{name} in\n{page}");
    }
}

#[test]
fn capacity_follows_the_contract_and_exports_zeros() {
    let page = page(snapshot(), &[]);
    assert_has(
        &page,
        &[
            (r#"node_allocatable{resource="cpu",unit="core"}"#, 15.0),
            (r#"node_allocatable{resource="memory",unit="byte"}"#, (30 * GIB) as f64),
            (r#"node_applied{resource="cpu",unit="core"}"#, 0.5),
            (r#"node_committed{resource="cpu",unit="core"}"#, 2.0),
            (r#"node_pending{resource="cpu",unit="core",direction="up",reason="deferred"}"#, 1.5),
            (r#"node_pending{resource="memory",unit="byte",direction="down",reason="in_progress"}"#, 0.0),
            (r#"node_unplaced_cpus{state="short"}"#, 0.0),
        ],
    );
    assert_eq!(page.matches("\nnumapod_node_pending{").count(), 16);
}

#[test]
fn numa_nodes_are_split_by_use_with_hugepages_in_bytes() {
    assert_has(
        &page(snapshot(), &[]),
        &[
            (r#"numa_cpus{numa_node="0",use="reserved"}"#, 1.0),
            (r#"numa_cpus{numa_node="0",use="exclusive"}"#, 3.0),
            (r#"numa_cpus{numa_node="0",use="pod_pool"}"#, 1.0),
            (r#"numa_cpus{numa_node="0",use="free"}"#, 3.0),
            (r#"numa_cpus{numa_node="1",use="exclusive"}"#, 0.0),
            (r#"numa_memory_bytes{numa_node="0",use="free"}"#, (14 * GIB) as f64),
            (r#"numa_hugepages_bytes{numa_node="0",size="2Mi",use="free"}"#, GIB as f64),
            (r#"node_largest_fit{resource="cpu",unit="core"}"#, 8.0),
        ],
    );
}

#[test]
fn pods_have_their_state_resize_findings_and_usage() {
    assert_has(
        &page(snapshot(), &[]),
        &[
            (r#"pods{state="placed"}"#, 1.0),
            (r#"pods{state="waiting"}"#, 0.0),
            (r#"findings{kind="drift"}"#, 1.0),
            (r#"pod_resize_pending_seconds{namespace="shop",pod="web",reason="deferred"}"#, 90.0),
            (r#"pod_remote_memory_ratio{namespace="shop",pod="db"}"#, 0.25),
            (r#"container_cpu_usage_seconds_total{namespace="shop",pod="db",container="proxy"}"#, 1.5),
        ],
    );
}

#[test]
fn a_pod_is_named_with_its_state_unless_it_never_had_exclusive_cpus() {
    let mut snapshot = snapshot();
    snapshot.pods.push(PodReport { lost_cpus: true, ..shared_pod("resized", &[]) });
    let mut late = shared_pod("late", &[]);
    late.view.state = PodState::Waiting;
    snapshot.pods.push(late);
    let page = page(snapshot, &[]);
    assert_eq!(
        page.lines().filter_map(|line| line.strip_prefix("numapod_pod_state")).collect::<Vec<_>>(),
        [
            r#"{namespace="shop",pod="db",state="placed"} 1"#,
            r#"{namespace="shop",pod="resized",state="lost"} 1"#,
            r#"{namespace="shop",pod="late",state="waiting"} 1"#,
        ]
    );
}

#[test]
fn no_kind_of_finding_is_zero_unless_all_was_judged() {
    let kinds = |page: String| page.matches("\nnumapod_findings{").count();
    assert_eq!(kinds(page(snapshot(), &[Source::Nri])), FindingKind::ALL.len());
    assert_eq!(kinds(page(snapshot(), &[Source::Api])), 1);
    assert_eq!(kinds(page(Snapshot { policy: Some(KubeletPolicy::Static), ..snapshot() }, &[Source::PodResources])), 1);
    let mut unverified = snapshot();
    unverified.findings[0].kind = FindingKind::Unverified;
    assert_eq!(kinds(page(unverified, &[])), 1);

    let (snapshot, usage) = (Arc::new(snapshot()), Usage::default());
    let hung = Scrape { snapshot, sources: Vec::new(), is_alive: false, usage, noise: Noise::default(), now: THEN }
        .into_text()
        .unwrap();
    assert!(names(&hung).is_disjoint(&["findings", "pod_state", "pods", "node_applied"].into()), "{hung}");
}

#[test]
fn drift_of_limits_is_actionable_only_on_a_pod_that_numapod_has_placed() {
    let mut snapshot = snapshot();
    let cpuset = snapshot.findings[0].clone();
    for pod in ["db", "web"] {
        snapshot.findings.push(Finding { pod: pod.into(), file: "memory.oom.group".into(), ..cpuset.clone() });
    }
    for (mode, actionable) in [(Mode::Enforce, 2.0), (Mode::Audit, 1.0)] {
        let expected = [(r#"findings{kind="drift"}"#, 3.0), (r#"actionable_findings{kind="drift"}"#, actionable)];
        assert_has(&page(Snapshot { mode, ..snapshot.clone() }, &[]), &expected);
    }
}

#[test]
fn a_failed_write_is_counted_once() {
    let mut snapshot = snapshot();
    (snapshot.counters.writes, snapshot.counters.failed_writes) = (5, 2);
    let expected = [(r#"cgroup_writes_total{outcome="ok"}"#, 3.0), (r#"cgroup_writes_total{outcome="failed"}"#, 2.0)];
    assert_has(&page(snapshot, &[]), &expected);
}

#[test]
fn histogram_buckets_are_cumulative() {
    let mut snapshot = snapshot();
    for seconds in [1, 4, 5000] {
        snapshot.counters.resize_durations.observe(Duration::from_secs(seconds));
    }
    let page = page(snapshot, &[]);
    let buckets = page.lines().filter(|line| line.starts_with("numapod_resize_duration_seconds_bucket"));
    let counts: Vec<_> = buckets.map(|line| line.rsplit_once(' ').unwrap().1).collect();
    assert_eq!(counts, ["0", "1", "1", "2", "2", "2", "2", "2", "2", "2", "2", "3"]);
    assert_has(&page, &[("resize_duration_seconds_sum", 5005.0)]);
}

#[test]
fn a_deleted_pod_leaves_no_series() {
    let mut snapshot = snapshot();
    assert!(page(snapshot.clone(), &[]).contains(r#"pod="db""#));
    snapshot.pods.remove(0);
    assert!(!page(snapshot, &[]).contains(r#"pod="db""#));
}

#[test]
fn before_any_source_has_answered_no_gauge_speaks_of_the_node() {
    let page = page_with(starting_snapshot(), &[], Usage::default());
    let is_counter = |name: &&str| name.ends_with("_total") || name.starts_with("resize_duration_seconds");
    let gauges: Vec<_> = names(&page).into_iter().filter(|name| !is_counter(name)).collect();
    assert_eq!(gauges, ["agent_info", "source_age_seconds", "source_up"]);
}

#[test]
fn a_lost_source_takes_its_series_with_it() {
    let whole = page(snapshot(), &[]);
    let lost = |snapshot, source| {
        let page = page(snapshot, &[source]);
        assert_has(&page, &[(&format!(r#"source_up{{source="{}"}}"#, source.as_str()), 0.0)]);
        let left = names(&page);
        names(&whole).into_iter().filter(|name| !left.contains(name)).collect::<Vec<_>>()
    };
    assert_eq!(
        lost(snapshot(), Source::Api),
        [
            "node_allocatable",
            "node_applied",
            "node_committed",
            "node_pending",
            "pod_last_resize_timestamp_seconds",
            "pod_resize_pending_seconds"
        ]
    );
    let without_cgroups = lost(snapshot(), Source::Cgroups);
    assert!(without_cgroups.contains(&"findings") && without_cgroups.contains(&"pod_oom_kills_total"));
    assert_eq!(lost(snapshot(), Source::PodResources), [""; 0]);
    let under_static = Snapshot { policy: Some(KubeletPolicy::Static), ..snapshot() };
    assert!(lost(under_static, Source::PodResources).contains(&"numa_cpus"));
}

#[test]
fn usage_is_read_from_the_cgroups_and_one_that_has_gone_has_no_series() {
    let mount = tempfile::tempdir().unwrap();
    let (uid, id) = ("0a1b2c3d-0000-4000-8000-000000000001", "c".repeat(64));
    for (file, text) in [
        ("cgroup.controllers".to_owned(), "cpuset cpu memory\n"),
        ("kubepods/burstable/cpu.pressure".to_owned(), "some avg10=12.50 avg60=0.00 avg300=0.00 total=1\n"),
        ("kubepods/besteffort/cpu.pressure".to_owned(), "some avg10=25.00 avg60=0.00 avg300=0.00 total=1\n"),
        (format!("kubepods/pod{uid}/memory.events"), "oom 3\noom_kill 2\n"),
        (format!("kubepods/pod{uid}/{id}/memory.current"), "4096\n"),
    ] {
        let path = mount.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let mut snapshot = snapshot();
    snapshot.pods.push(shared_pod(uid, &[&"d".repeat(64), &id]));
    let usage = Usage::read(&Tree::open(mount.path(), mount.path()).unwrap(), &snapshot.pods);

    let page = page_with(snapshot, &[], usage);
    assert_has(
        &page,
        &[
            ("node_pool_cpu_pressure_ratio", 0.25),
            (&format!(r#"pod_oom_kills_total{{namespace="shop",pod="{uid}"}}"#), 2.0),
            (
                &format!(r#"container_memory_working_set_bytes{{namespace="shop",pod="{uid}",container="{id}"}}"#),
                4096.0,
            ),
        ],
    );
    assert_eq!(page.matches("_oom_kills_total{").count(), 2);
}

fn page_with_an_odd_name() -> String {
    let mut snapshot = snapshot();
    snapshot.pods.push(shared_pod("a\"} 1\nb\\", &["app"]));
    page(snapshot, &[])
}

#[test]
fn label_values_are_escaped() {
    assert_has(&page_with_an_odd_name(), &[(r#"pod_oom_kills_total{namespace="shop",pod="a\"} 1\nb\\"}"#, 1.0)]);
}

#[test]
#[ignore = "needs promtool; `make test` runs it"]
fn promtool_accepts_the_page() {
    for page in [page_with_an_odd_name(), page_with(starting_snapshot(), &[], Usage::default())] {
        let mut promtool = Command::new("promtool").args(["check", "metrics"]).stdin(Stdio::piped()).spawn().unwrap();
        promtool.stdin.take().unwrap().write_all(page.as_bytes()).unwrap();
        assert!(promtool.wait().unwrap().success());
    }
}

#[test]
fn the_reference_lists_every_metric_with_its_type_and_labels() {
    let page = page(snapshot(), &[]);
    let in_code: BTreeSet<_> = page
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '))
        .map(|(name, kind)| {
            let sample = page.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('{')).unwrap_or("");
            let labels = sample.split(',').filter_map(|pair| Some(format!("`{}`", pair.split_once('=')?.0)));
            format!("`{name}` | {kind} | {}", labels.collect::<Vec<_>>().join(", "))
        })
        .collect();
    let rows = include_str!("../../../../docs/metrics.md").lines().filter(|line| line.starts_with("| `numapod_"));
    let in_reference: BTreeSet<_> =
        rows.map(|row| row.split('|').skip(1).take(3).map(str::trim).collect::<Vec<_>>().join(" | ")).collect();
    assert_eq!(in_code.symmetric_difference(&in_reference).collect::<Vec<_>>(), [""; 0]);
}
