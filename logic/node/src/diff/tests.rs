use std::sync::Arc;

use numapod_cgroupv2::{CgroupId, CpuMax, Hugetlb, Record, Setting, values};
use numapod_podspec::{MemoryPolicy, PendingReason, PendingResize, PodFacts};
use numapod_topology::Description;

use crate::effect::{Action, Write};
use crate::event::{Answer, Event, Phase, WriteOutcome};
use crate::fixture::*;
use crate::observed::Observed;
use crate::snapshot::FindingKind;

fn settled() -> Fixture {
    let mut node = Fixture::with([single("db", "2"), single("web", "500m")]);
    node.settle();
    node.wait(1);
    node
}

fn confirm(node: &mut Fixture, pod: &str) {
    node.observe(Event::Generation { pod: pod.into(), generation: 0, asked: node.now });
}

fn kinds(node: &mut Fixture) -> Vec<FindingKind> {
    node.cycle().diff.findings.iter().map(|finding| finding.kind).collect()
}

#[test]
fn a_limit_is_repaired_only_after_a_fresh_read_of_the_pod_and_is_unverified_without_one() {
    let mut node = settled();
    node.set(&container("db", "app"), Setting::MemoryMax(None));
    assert!(node.write().is_empty() && node.cycle().diff.is_checking);
    node.wait(3);
    assert_eq!(kinds(&mut node), [FindingKind::Unverified]);
    confirm(&mut node, "db");
    assert_eq!(node.write(), ["poddb/app memory.max = 67108864"]);
    assert_eq!(node.history.repairs.len(), 1);
}

#[test]
fn drift_on_a_pod_without_exclusive_cpus_is_reported_and_left() {
    let mut node = settled();
    node.set(&container("web", "app"), Setting::CpuWeight(7));
    node.cycle();
    confirm(&mut node, "web");
    assert_eq!((node.write(), kinds(&mut node)), (Vec::new(), vec![FindingKind::Drift]));
}

#[test]
fn a_change_that_numapod_has_written_over_does_not_make_its_own_quota_drift() {
    let (mut node, id) = (settled(), pod("db"));
    let quota = |us| Setting::CpuMax(CpuMax { quota_us: Some(us), ..CpuMax::default() });
    node.set(&id, quota(200_000));
    node.files.get_mut(&id).unwrap().set(quota(100_000));
    let write = Write { cgroup: id.clone(), record: None, action: Action::File(quota(100_000)) };
    node.observe(Event::Wrote(Box::new(write), WriteOutcome::ReadBack(Box::new(node.files[&id].clone()))));
    node.cycle();
    confirm(&mut node, "db");
    assert_eq!(node.write(), ["poddb cpu.max = max 100000"]);
    assert!(node.history.repairs.is_empty());
}

#[test]
fn a_reset_is_no_drift_for_as_long_as_the_runtimes_update_takes() {
    let repairs_after = |phases: &[Phase], seconds| {
        let (mut node, id) = (settled(), container("db", "app"));
        phases.iter().for_each(|&phase| node.hook("db", "app", phase));
        node.wait(seconds);
        node.set(&id, Setting::OomGroup(false));
        node.settle();
        assert!(node.files[&id].oom_group);
        node.history.repairs.len()
    };
    assert_eq!(repairs_after(&[Phase::Updating], 7), 0);
    assert_eq!(repairs_after(&[Phase::Updating, Phase::Updated], 1), 0);
    assert_eq!(repairs_after(&[Phase::Updating, Phase::Updated], 7), 1);
    // An update that failed never ends.
    assert_eq!(repairs_after(&[Phase::Updating], 121), 1);
}

#[test]
fn both_hugetlb_limits_are_put_back() {
    let mut huge = single("db", "2");
    for size in [&mut huge.desired, &mut huge.admitted, &mut huge.applied] {
        size.containers[0].hugepages.insert(2 << 20, 4 << 20);
    }
    let mut node = Fixture::with([huge]);
    node.settings.repair = crate::settings::Repair::All;
    node.settle();
    for is_reserved in [false, true] {
        node.set(&pod("db"), Setting::HugetlbMax(Hugetlb { page_bytes: 2 << 20, is_reserved }, Some(0)));
    }
    node.cycle();
    confirm(&mut node, "db");
    assert_eq!(node.write(), ["poddb hugetlb.2MB.max = 4194304", "poddb hugetlb.2MB.rsvd.max = 4194304"]);
}

#[test]
fn a_writer_that_persists_is_contested_but_reloads_are_not() {
    let mut node = settled();
    node.observe(Event::SystemdConnected(true));
    node.settle();
    let repairs = |node: &mut Fixture, setting: Setting| {
        let round = |_: &u32| {
            node.wait(2);
            node.set(&container("db", "app"), setting.clone());
            node.settle();
            !node.files[&container("db", "app")].holds(&setting)
        };
        (0..10).filter(round).count()
    };
    assert_eq!(repairs(&mut node, Setting::OomGroup(false)), 10);
    assert!(repairs(&mut node, Setting::Cpus(set("0-7"))) < 10);
    node.set(&container("db", "app"), Setting::Cpus(set("0-7")));
    assert!(kinds(&mut node).contains(&FindingKind::Contested));
}

/// Ten reloads, with the bus down, each bring back `older`. Each must be undone at once.
#[track_caller]
fn assert_reloads_contest_nothing(node: &mut Fixture, id: &CgroupId, older: Setting) {
    let ours = node.files[id].get(older.file());
    assert_ne!(ours, older);
    for reload in 0..10 {
        node.wait(2);
        node.set(id, older.clone());
        node.settle();
        assert_eq!(node.files[id].get(older.file()), ours, "reload {reload}");
    }
    assert!(!kinds(node).contains(&FindingKind::Contested));
}

#[test]
fn reloads_that_bring_back_an_older_cpuset_while_the_bus_is_down_contest_nothing() {
    let mut node = settled();
    node.observe(Event::SystemdConnected(true));
    node.settle();
    let older = node.files[&BURSTABLE].cpus.clone();
    node.run(single("cache", "2"));
    node.write();
    // The bus is lost in mid-call, so the agent cannot tell which value systemd has.
    node.observe(Event::Answered(BURSTABLE, Answer::Unreachable));
    node.observe(Event::SystemdConnected(false));
    node.settle();
    assert_reloads_contest_nothing(&mut node, &BURSTABLE, Setting::Cpus(older));
    assert_eq!(node.history.repairs.len(), 10);
}

#[test]
fn reloads_that_bring_back_a_quota_while_the_bus_is_down_contest_nothing() {
    let mut node = settled();
    node.observe(Event::SystemdConnected(false));
    let quota = CpuMax { quota_us: Some(200_000), ..CpuMax::default() };
    assert_reloads_contest_nothing(&mut node, &container("db", "app"), Setting::CpuMax(quota));
}

#[test]
fn reloads_that_bring_back_older_memory_nodes_while_the_bus_is_down_contest_nothing() {
    let mut node = Fixture::stopped();
    let machine = Description::synthetic("pack:4 [numa(memory=4GiB)] core:2 pu:1").unwrap().machine;
    node.observed = Observed::new(Arc::new(machine));
    node.settings.rules.defaults.memory = MemoryPolicy::Bind;
    node.run(single("db", "4"));
    // Only a pod that has not started is bound, so this one is as an earlier agent left it.
    node.set(&pod("db"), Setting::Record(Some(Box::new(Record { mems: true, ..Record::default() }))));
    node.set(&pod("db"), Setting::Mems("1-2".parse().unwrap()));
    node.start();
    node.observe(Event::SystemdConnected(false));
    node.settle();
    let older = "1".parse().unwrap();
    assert_reloads_contest_nothing(&mut node, &pod("db"), Setting::Mems(older));
}

#[test]
fn where_the_runtime_does_not_say_the_group_kill_goes_by_other_containers_or_is_unverified() {
    let unheard = |has_neighbour_it: bool| {
        let mut node = Fixture::stopped();
        node.observe(Event::SystemdConnected(false));
        for (name, cpu, is_on) in [("db", "2", false), ("web", "500m", has_neighbour_it)] {
            node.run(single(name, cpu));
            node.set(&container(name, "app"), Setting::OomGroup(is_on));
            let app = &mut node.observed.pods.get_mut(name).unwrap().containers[0];
            (app.resources.oom_group, app.cgroup.had_oom_group) = (None, is_on);
        }
        node.observed.conversion = Default::default();
        node.start();
        (Vec::from_iter(node.write().into_iter().filter(|line| line.contains("oom"))), kinds(&mut node))
    };
    assert_eq!(unheard(true), (vec!["poddb/app memory.oom.group = 1".to_owned()], Vec::new()));
    assert_eq!(unheard(false), (Vec::new(), vec![FindingKind::Unverified]));
}

#[test]
fn an_earlier_agents_call_is_no_drift_though_it_is_read_with_systemds_first_answer() {
    let mut earlier = Fixture::with([single("db", "2")]);
    earlier.observe(Event::SystemdConnected(true));
    earlier.settle();
    let mut node = Fixture { files: earlier.files, ..Fixture::stopped() };
    node.observe(Event::Pod(Box::new(single("db", "2"))));
    node.observe(Event::SystemdConnected(true));
    node.start();
    node.write();
    let mut is_drift = |cpus| {
        node.set(&BEST_EFFORT, Setting::Cpus(set(cpus)));
        node.observe(Event::EarlierCallsLanded);
        let is_drift = node.cycle().diff.changes.iter().any(|change| change.is_drift);
        node.settle();
        is_drift
    };
    assert!(!is_drift("0-6"));
    assert!(is_drift("0-5"), "a later write is another's");
}

fn deferred() -> PendingResize {
    PendingResize { reason: PendingReason::Deferred, since: None, message: String::new(), failed: false }
}

fn settle_size(node: &mut Fixture) {
    node.write();
    node.wait(60);
    confirm(node, "db");
    node.write();
}

#[test]
fn a_quota_that_numapod_put_back_is_not_taken_for_that_of_a_deferred_resize() {
    let (mut node, mut grown) = (settled(), single("db", "4"));
    let lifted = node.files[&pod("db")].record.as_ref().unwrap().quota_before_us;
    (grown.desired, grown.resize_conditions.pending) = (single("db", "2").desired, Some(deferred()));
    node.set(&pod("db"), Setting::CpuMax(CpuMax { quota_us: lifted, ..CpuMax::default() }));
    node.set(&container("db", "app"), Setting::CpuWeight(values::linear_weight(values::shares(4000))));
    node.observe(Event::Pod(Box::new(grown)));
    settle_size(&mut node);
    assert_eq!((lifted, node.files[&pod("db")].cpu_max.quota_us), (Some(200_000), None));
}

#[test]
fn the_quota_of_an_undone_resize_is_not_taken_for_that_of_a_deferred_one() {
    let (mut node, id, mut undone) = (settled(), container("db", "app"), single("db", "2"));
    node.observe(Event::Pod(Box::new(PodFacts { applied: undone.applied.clone(), ..single("db", "1500m") })));
    node.write();
    assert_eq!(node.files[&id].cpu_max.quota_us, Some(150_000));
    (undone.desired, undone.resize_conditions.pending) = (single("db", "1500m").desired, Some(deferred()));
    node.observe(Event::Pod(Box::new(undone)));
    settle_size(&mut node);
    assert_eq!(node.files[&id].cpu_max.quota_us, None);
}
