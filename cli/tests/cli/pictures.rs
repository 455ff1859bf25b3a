//! What `topology` and `plan` draw for people, and the way from one machine to another.

use insta::assert_snapshot;
use numapod_topology::Machine;

use crate::support::*;

const EPYC: &str = "pack:2 group:4 [numa(memory=192GiB)] l3:3(size=32MiB) core:8 pu:2(indexes=2*192:1*2)";
const SMT: &str = "pack:2 [numa(memory=16GiB)] l3:2 core:4 pu:2";

#[test]
fn a_machine_of_384_threads_fits_a_screen() {
    assert_snapshot!(numapod(&["topology", "--synthetic", EPYC], "").stdout);
}

#[test]
fn odd_hardware_is_drawn_as_it_is() {
    let xml = r#"<topology version="2.0">
        <info name="NumapodIsolatedCPUs" value="3"/>
        <object type="NUMANode" os_index="1" cpuset="0x3f" local_memory="17179869184">
          <page_type size="4096" count="3932160"/><page_type size="2097152" count="512"/>
        </object>
        <object type="NUMANode" os_index="250" cpuset="0x3f" subtype="GPUMemory" local_memory="8589934592"/>
        <object type="Core" cpuset="0x03"/><object type="Core" cpuset="0x0c"/>
        <cpukind cpuset="0xf0" forced_efficiency="0"/><cpukind cpuset="0x0f" forced_efficiency="1"/>"#;
    let threads: String = (0..8).map(|id| format!(r#"<object type="PU" os_index="{id}"/>"#)).collect();
    assert_snapshot!(numapod(&["topology", "--topology", "-"], format!("{xml}{threads}</topology>")).stdout);
}

#[test]
fn an_exported_machine_is_the_same_machine() {
    let export = file("");
    assert_eq!(numapod(&["topology", "--export", path(&export)], "").code, 0);
    let json = numapod(&["topology", "--topology", path(&export), "-o", "json"], "").stdout;
    assert_eq!(serde_json::from_str::<Machine>(&json).unwrap().cores(), Machine::detect().unwrap().cores());
}

#[test]
fn the_core_map_shows_slices_pools_and_who_waits() {
    let db = pod("db", &[container("app", "6"), container("proxy", "1500m"), container("logs", "500m")]);
    let pods = [db, guaranteed("cache", "10"), guaranteed("web", "250m"), single_node("batch", "9")];
    assert_snapshot!(numapod(&["plan", "--synthetic", SMT, "-"], documents(&pods)).stdout);
}

#[test]
fn steps_are_listed_once_a_pod_is_resized_rejected_or_deleted() {
    let steps = [guaranteed("a", "2"), guaranteed("b", "2"), guaranteed("a", "4"), guaranteed("c", "40"), deleted("b")];
    assert_snapshot!(numapod(&["plan", "--synthetic", SMT, "-"], documents(&steps)).stdout);
}
