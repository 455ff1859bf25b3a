//! Only a real difference in speed makes a kind of core.

use numapod_topology::{Description, Machine};

/// The kinds of a machine with one core for each description, such as `base=3000 max=4500`.
fn kinds(cores: &[&str]) -> Vec<u32> {
    let mut elements = String::new();
    for (cpu, core) in cores.iter().enumerate() {
        let (mut attributes, mut infos) = (String::new(), String::new());
        for (key, value) in core.split(' ').map(|pair| pair.split_once('=').unwrap()) {
            let name = match key {
                "base" => "FrequencyBaseMHz",
                "max" => "FrequencyMaxMHz",
                "capacity" => "LinuxCapacity",
                "type" => "CoreType",
                _ => {
                    attributes = format!(r#" forced_efficiency="{value}""#);
                    continue;
                }
            };
            infos += &format!(r#"<info name="{name}" value="{value}"/>"#);
        }
        elements += &format!(r#"<cpukind cpuset="{:#x}"{attributes}>{infos}</cpukind>"#, 1 << cpu);
    }
    let xml = Description::synthetic(&format!("core:{} pu:1", cores.len())).unwrap().xml;
    let machine = Machine::from_xml(&xml.replace("</topology>", &(elements + "</topology>"))).unwrap();
    machine.cores().iter().map(|core| core.kind).collect()
}

#[test]
fn cores_that_differ_only_in_boost_clock_are_one_kind() {
    for cores in [
        &["base=3000 max=4500", "base=3000 max=4550"][..],
        &["base=2000 max=3000", "base=2000 max=4500"],
        &["base=2995 max=4500", "base=3000 max=4500"],
        &["max=5250", "max=5750"],
        &["max=4600", "max=5000", "max=5400", "max=5800"],
        &["rank=0 capacity=1002 max=3375", "rank=1 capacity=1024 max=3450"],
        &["rank=0 capacity=768 base=2000 max=3000", "rank=1 capacity=1024 base=2000 max=4000"],
    ] {
        assert_eq!(kinds(cores), vec![0; cores.len()], "{cores:?}");
    }
}

#[test]
fn a_slower_core_is_a_later_kind() {
    for slow_and_fast in [
        ["type=IntelAtom base=2200 max=4500", "type=IntelCore base=2200 max=4600"],
        ["type=AMDEfficiency base=2000", "type=AMDPerformance base=2000"],
        ["base=2100 max=3900", "base=2700 max=3900"],
        ["max=3300", "max=5100"],
        ["rank=0 capacity=450 max=2000", "rank=1 capacity=1024 max=2000"],
        ["rank=0 capacity=450 base=2000 max=2000", "rank=1 capacity=1024 base=2000 max=2000"],
        ["rank=100", "rank=101"],
    ] {
        assert_eq!(kinds(&slow_and_fast), [1, 0], "{slow_and_fast:?}");
    }
}

#[test]
fn the_favoured_cores_of_a_hybrid_machine_stay_with_their_kind() {
    let cores = ["base=3200 max=5100", "base=3200 max=5200", "base=2400 max=3900", "base=700 max=2500"];
    assert_eq!(kinds(&cores), [0, 0, 1, 2]);
}
