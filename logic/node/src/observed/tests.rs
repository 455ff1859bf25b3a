use numapod_cgroupv2::{CgroupId, CpuMax, Record, Setting};

use super::Tree;
use crate::event::Event;
use crate::fixture::*;
use crate::settings::Mode;

fn record(node: &Fixture, id: &CgroupId) -> Option<Record> {
    let tree = Tree::new(&node.observed);
    tree.entries.iter().find(|entry| entry.cgroup.id == *id).unwrap().cgroup.record.as_deref().cloned()
}

#[test]
fn a_placement_without_records_is_inferred_from_the_node_pool() {
    let mut node = Fixture::stopped();
    node.run(single("db", "2"));
    for (id, cpus) in [(BEST_EFFORT, "0-5"), (BURSTABLE, "0-5"), (pod("db"), "6-7"), (container("db", "app"), "6-7")] {
        node.set(&id, Setting::Cpus(set(cpus)));
    }
    node.set(&container("db", "app"), Setting::CpuMax(CpuMax::default()));
    node.start();
    assert_eq!(record(&node, &pod("db")).unwrap().given, [set("6-7")]);
    assert!(record(&node, &container("db", "app")).unwrap().quota);
    assert_eq!(record(&node, &BEST_EFFORT).unwrap().cpus_before, set(""));
}

#[test]
fn cpusets_on_the_qos_cgroups_and_best_effort_pods_alone_are_another_components() {
    let idle = || facts("idle", serde_json::json!({"containers": [{"name": "app"}]}));
    for confined in [&[BEST_EFFORT][..], &[BEST_EFFORT, BURSTABLE], &[BEST_EFFORT, pod("idle")]] {
        let mut node = Fixture::stopped();
        node.run(idle());
        confined.iter().for_each(|id| node.set(id, Setting::Cpus(set("0-1"))));
        node.settings.mode = Mode::Release;
        node.start();
        node.settle();
        assert!(confined.iter().all(|id| node.files[id].cpus == set("0-1")), "{confined:?}");
    }
}

#[test]
fn without_the_api_a_pod_whose_quota_is_unknown_stays_on_its_cpus_and_is_not_called_released() {
    let mut node = Fixture::stopped();
    node.settings.mode = Mode::Release;
    node.run(single("db", "2"));
    node.observed.pods.values_mut().for_each(|pod| pod.spec = None);
    node.set(&CgroupId::Root, Setting::Cpus(set("0-7")));
    node.set(&BEST_EFFORT, Setting::Cpus(set("0-5")));
    for id in [pod("db"), container("db", "app")] {
        node.set(&id, Setting::Cpus(set("6-7")));
        node.set(&id, Setting::CpuMax(CpuMax::default()));
    }
    node.observe(Event::Scanned(["db".into()].into()));
    node.observe(Event::Kubelet(Default::default()));
    node.observe(Event::RuntimeConnected(false));
    node.observe(Event::ApiConnected(false));
    node.settle();
    assert_eq!([&pod("db"), &BEST_EFFORT].map(|id| node.files[id].cpus.to_string()), ["6-7", ""]);
    assert!(!node.cycle().outcome.is_untouched);
}

#[test]
fn a_record_that_is_forged_later_is_not_believed() {
    let mut node = Fixture::with([single("db", "2")]);
    node.settle();
    let (id, forged) = (container("db", "app"), Record { given: vec![set("0-7")], ..Record::default() });
    let own = record(&node, &id);
    node.set(&id, Setting::Record(Some(Box::new(forged))));
    assert_eq!(record(&node, &id), own);
    node.settle();
    assert_eq!(node.files[&id].record.as_deref(), own.as_ref());
}

#[test]
fn a_scope_with_a_sign_of_a_device_is_not_for_systemd() {
    let mut gpu = single("gpu", "1");
    gpu.containers[0].has_device_sign = true;
    let mut node = Fixture::with([gpu, single("plain", "1")]);
    node.observe(Event::SystemdConnected(true));
    let callable = |node: &Fixture| {
        let tree = Tree::new(&node.observed);
        Vec::from_iter(tree.pods.iter().flat_map(|entry| entry.cgroups.clone()).map(|index| tree.can_call(index)))
    };
    assert_eq!(callable(&node), [true, false, true, true]);
    node.observed.pods.get_mut("plain").unwrap().containers[0].has_devices = None;
    assert_eq!(callable(&node), [true, false, true, false], "not knowing is a sign");
}

#[test]
fn a_cpuset_that_another_component_goes_back_to_is_still_its_own() {
    let mut node = Fixture::with([single("db", "6"), single("other", "500m")]);
    node.observe(Event::SystemdConnected(true));
    for cpus in ["0-4", "0-5", "0-4"] {
        node.set(&pod("other"), Setting::Cpus(set(cpus)));
        node.write();
        assert_eq!(record(&node, &pod("other")).unwrap().cpus_before, set(cpus));
    }
}
