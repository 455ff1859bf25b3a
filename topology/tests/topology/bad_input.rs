use numapod_topology::{Description, Machine};
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::seeded;

const XML: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<topology version="2.0">
  <object type="Machine" cpuset="0x3">
    <object type="NUMANode" os_index="0" cpuset="0x3" local_memory="4096"><page_type size="4096" count="1"/></object>
    <object type="Core" cpuset="0x3">
      <object type="PU" os_index="0"/>
      <object type="PU" os_index="1"/>
    </object>
  </object>
  <distances2 type="NUMANode" kind="5" indexing="os"><indexes>0</indexes><u64values>10</u64values></distances2>
  <cpukind cpuset="0x3"><info name="FrequencyMaxMHz" value="3000"/></cpukind>
</topology>"#;

#[test]
fn damaged_xml_is_refused_with_the_line_and_the_cause() {
    assert_eq!(Machine::from_xml(XML).unwrap().online().len(), 2);
    for (intact, damaged, message) in [
        (XML, "", "line 1: this is not hwloc XML"),
        ("<topology ", "<html ", "line 2: this is not hwloc XML"),
        (r#" version="2.0""#, "", "line 2: this is the format of hwloc 1; convert it with hwloc 2: `lstopo "),
        (r#""2.0""#, r#""4.0""#, r#"line 2: the format "4.0" is not that of hwloc 2 or 3"#),
        (r#""Core" cpuset="0x3""#, r#""Core" cpuset="0xg""#, r#"line 5: "0xg" is not a valid cpuset"#),
        (r#"os_index="1""#, r#"os_index="0""#, "line 7: CPU 0 is listed twice"),
        (r#"os_index="1""#, r#"os_index="4000000000""#, "line 7: CPU 4000000000 is listed twice, or is past"),
        (r#" os_index="1""#, "", "line 7: the attribute os_index is missing"),
        (">10<", ">10 20<", "line 10: the distances do not match"),
        ("</topology>", "", "the file ends before </topology>"),
        (r#""PU""#, r#""Misc""#, "no online CPU"),
        (r#"local_memory="4096""#, r#"local_memory="18446744073709551615""#, "more than 4 PiB"),
    ] {
        let error = Machine::from_xml(&XML.replace(intact, damaged)).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn other_files_are_told_how_to_make_hwloc_xml() {
    let gzip = |body: &[u8]| String::from_utf8_lossy(&[b"\x1f\x8b\x08\0", body].concat()).into_owned();
    let lscpu = "Architecture: x86_64\nVulnerability Spectre v2: Mitigation; IBRS & IBPB\nNUMA node0 CPU(s): 0-7\n";
    for text in [&gzip(b"<\xff\x03"), &gzip(b"<\xed x=\x01>"), &gzip(b"</\x9a>"), lscpu, r#"{"lscpu": []}"#] {
        let error = Machine::from_xml(text).unwrap_err().to_string();
        assert!(error.contains("not hwloc XML") && error.contains("numapod topology --export"), "{error}");
    }
}

#[test]
fn the_xml_of_hwloc_3_is_read() {
    // It has no page types, and keeps some `info` outside the root object.
    let newer = XML
        .replace(r#""2.0""#, r#""3.0""#)
        .replace(r#"<page_type size="4096" count="1"/>"#, "")
        .replace("</topology>", r#"<info name="PageSizes" value="4096,2097152"/></topology>"#);
    assert_eq!(Machine::from_xml(&newer).unwrap(), Machine::from_xml(XML).unwrap());
}

#[test]
fn absurd_synthetic_machines_are_refused() {
    for (description, message) in [
        ("", "it has no levels"),
        ("pack:2 core:0 pu:1", r#""core:0" needs a count from 1 to 512"#),
        ("pu:99999999999", "needs a count"),
        ("pack:500 core:500 pu:500", "at least 250000 CPUs, which is past the limit of 4096"),
        ("pack:2 core:257 pu:8", "it has 4112 CPUs, which is past the limit of 4096"),
        ("pack:4 core:257 [numa] pu:1", "at least 1028 NUMA nodes, which is past the limit of 1024"),
        (&"group:1 ".repeat(17), "it has 17 levels, which is past the limit of 16"),
        ("pack:1 [numa(memory=16Gigs)] pu:1", r#""memory=16Gigs" needs a size"#),
        ("pack:1 [numa(memory=-1)] pu:1", "needs a size"),
        ("pack:1 [numa(memory=16777217TiB)] pu:1", "needs a size"),
        ("pack:2 [numa pu:2", "a ']' is missing"),
        ("pu:2(indexes=1,4000000000)", r#"the index "4000000000""#),
        ("pu:2(indexes=1,1)", r#"the index "1""#),
        ("core:2 pu:2(indexes=2*2:2*2)", "does not number the level's 4 objects"),
        ("pack:2(indexes=core) core:2 pu:1", "does not number"),
        ("pack:2 pu:2(indexes=numa)", "does not number"),
        ("memcache:2 pu:1", "cannot be a level"),
        ("sockets:2 cores:4", "hwloc does not know"),
    ] {
        let error = Description::synthetic(description).unwrap_err().to_string();
        assert!(error.contains(message), "{description}: {error}");
    }
}

fn synthetic_items() -> impl Strategy<Value = String> {
    let kinds = select(&[
        "",
        "pack:",
        "die:",
        "group:",
        "numa:",
        "l3:",
        "l2:",
        "l1i:",
        "core:",
        "pu:",
        "machine:",
        "misc:",
        "memcache:",
        "bridge:",
        "tile:",
    ]);
    let attributes = select(&[
        "(memory=1GiB)",
        "(size=1MiB)",
        "(indexes=1,0)",
        "(indexes=2*2:1*2)",
        "(indexes=2*2)",
        "(indexes=core:pack)",
        "(indexes=numa)",
        "(indexes=)",
        "(indexes=pu)",
        "()",
        "(",
    ]);
    let attributes = prop_oneof![4 => Just(""), 1 => attributes];
    prop_oneof![
        4 => (kinds, 1..4, attributes.clone()).prop_map(|(kind, count, rest)| format!("{kind}{count}{rest}")),
        1 => attributes.prop_map(|attributes| format!("[numa{attributes}]")),
    ]
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn xml_with_a_piece_cut_out_is_refused_or_gives_a_sound_machine(at: Index, length in 1..40usize) {
        let at = at.index(XML.len());
        if let Ok(machine) = Machine::from_xml(&[&XML[..at], XML.get(at + length..).unwrap_or("")].concat()) {
            prop_assert!(machine.online().iter().all(|cpu| machine.core_of(cpu).is_some()));
        }
    }

    #[test]
    fn hwloc_survives_every_synthetic_string_that_reaches_it(
        items in prop::collection::vec(synthetic_items(), 0..5),
        last in select(&["pu:2", "2", "pu:2(indexes=core:pack)", "pu:2(indexes=numa)", "pu:2(indexes=l3:l3)", "pu:2(indexes=l3)", ""]),
    ) {
        if let Ok(description) = Description::synthetic(&format!("{} {last}", items.join(" "))) {
            prop_assert_eq!(description.machine.online().len(), description.xml.matches(r#"type="PU""#).count());
        }
    }
}
