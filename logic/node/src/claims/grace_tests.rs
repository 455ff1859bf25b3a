use numapod_cgroupv2::CpuMax;
use numapod_podspec::PodFacts;
use numapod_topology::CpuSet;
use serde_json::json;

use crate::effect::Assigned;
use crate::event::Event;
use crate::fixture::*;
use crate::report::assigned;

fn db(app: &str, side: &str) -> PodFacts {
    let spec = json!({"containers": [sized("app", app), sized("side", side)]});
    annotated("db", "scale-down-grace-seconds", "5", spec)
}

fn shrinking(to: PodFacts) -> Fixture {
    let mut node = Fixture::with([db("4", "1")]);
    node.settle();
    resize(&mut node, to);
    node
}

fn resize(node: &mut Fixture, to: PodFacts) {
    node.observe(Event::Pod(Box::new(to)));
    node.settle();
}

fn in_file(node: &Fixture) -> CpuSet {
    let Assigned::Sets { cpus, .. } = assigned("db", "app", &node.observed, node.claims.as_ref()) else { panic!() };
    cpus
}

/// After this many seconds more, the number of CPUs that `app` is told of and the number that it has.
fn after(node: &mut Fixture, seconds: i64) -> (usize, usize) {
    node.wait(seconds);
    node.settle();
    (in_file(node).len(), node.files[&container("db", "app")].cpus.len())
}

#[test]
fn the_cpus_leave_at_the_deadline_and_a_quota_holds_the_container_until_then() {
    let mut node = shrinking(db("2", "1"));
    let (future, app) = (in_file(&node), container("db", "app"));
    assert_eq!(after(&mut node, 4), (2, 4));
    assert_eq!(node.files[&app].cpu_max, CpuMax { quota_us: Some(200_000), ..CpuMax::default() });
    assert_eq!(after(&mut node, 1), (2, 2));
    assert_eq!(node.files[&app].cpus, future);
    assert!(node.files[&app].record.as_ref().unwrap().shrink.is_none());
}

#[test]
fn another_shrink_starts_the_time_anew_and_growing_back_ends_it() {
    let mut node = shrinking(db("2", "1"));
    node.wait(4);
    resize(&mut node, db("1", "1"));
    assert_eq!(after(&mut node, 4), (1, 4));
    resize(&mut node, db("3", "1"));
    assert_eq!(after(&mut node, 1), (3, 3));

    resize(&mut node, db("1", "1"));
    resize(&mut node, db("3", "1"));
    assert_eq!(after(&mut node, 60), (3, 3));
}

#[test]
fn the_time_counts_from_when_the_file_is_written() {
    let mut node = shrinking(db("2", "1"));
    node.wait(2);
    node.observe(Event::AssignedWritten("db".into(), "app".into()));
    assert_eq!(after(&mut node, 4), (2, 4));
    assert_eq!(after(&mut node, 1), (2, 2));
}

#[test]
fn a_siblings_growth_is_not_delayed() {
    let mut node = shrinking(db("2", "3"));
    assert_eq!(after(&mut node, 0), (2, 4));
    assert_eq!(node.files[&container("db", "side")].cpus.len(), 3);
}

#[test]
fn a_shrink_to_a_fraction_is_told_as_no_cpus() {
    let mut node = shrinking(db("1500m", "250m"));
    assert_eq!(after(&mut node, 4), (0, 4));
    assert_eq!(after(&mut node, 1), (0, 0));
}

#[test]
fn a_new_agent_keeps_the_recorded_deadline_and_cpus_but_believes_no_later_one() {
    for (forged, left) in [(0, 2), (3600, 5)] {
        let killed = shrinking(db("2", "1"));
        let (future, app) = (in_file(&killed), container("db", "app"));
        let mut node = Fixture { files: killed.files, ..Fixture::stopped() };
        let record = node.files.get_mut(&app).unwrap().record.as_mut().unwrap();
        record.shrink.as_mut().unwrap().deadline += jiff::SignedDuration::from_secs(forged);
        node.observe(Event::Pod(Box::new(db("2", "1"))));
        node.start();
        assert_eq!(after(&mut node, 3), (2, 4));
        assert_eq!(after(&mut node, left - 1), (2, 4));
        assert_eq!(after(&mut node, 1), (2, 2));
        assert_eq!(node.files[&app].cpus, future);
    }
}
