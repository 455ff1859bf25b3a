use numapod_podspec::{CONDITION, ConditionReason, PlacedCondition};
use serde_json::json;

use crate::fixture::{bare, container, pod};

#[test]
fn only_a_gate_on_numapods_condition_counts() {
    let gates = |kind| pod([bare("app")]).push("spec.readinessGates", json!({"conditionType": kind})).read();
    assert!(gates(CONDITION).gates_on_placed && !gates("example.com/Ready").gates_on_placed);
}

#[test]
fn the_conditions_status_is_read_apart_from_its_reason() {
    let condition = pod([bare("app")]).condition(CONDITION, "Released").read().condition.unwrap();
    assert_eq!((condition.is_true, condition.reason), (true, ConditionReason::Released));
}

#[test]
fn a_loss_of_cpus_is_read_back_from_the_condition() {
    let lost = PlacedCondition::lost_cpus("it was resized", false);
    let written = json!({"type": CONDITION, "status": "False", "reason": lost.reason, "message": lost.message});
    assert_eq!(written["message"], "It lost its exclusive CPUs: it was resized");
    let facts = pod([bare("app")]).push("status.conditions", written).read();
    assert!(facts.has_lost_cpus() && facts.condition == Some(lost));
    assert!(!pod([bare("app")]).condition(CONDITION, "NotEligible").read().has_lost_cpus());
}

#[test]
fn each_container_has_its_own_signs_of_a_device() {
    let with_variable = |name, variable| json!({"name": name, "env": [{"name": variable, "value": "all"}]});
    let fixture = pod([
        container("resource", json!({"limits": {"nvidia.com/gpu": "1"}})),
        container("claim", json!({"claims": [{"name": "gpu"}]})),
        with_variable("variable", "NVIDIA_VISIBLE_DEVICES"),
        with_variable("plain", "VISIBLE_DEVICES_HELP"),
    ]);
    let facts = fixture.push("spec.ephemeralContainers", with_variable("debug", "AMD_VISIBLE_DEVICES")).read();
    let signs: Vec<bool> = facts.containers.iter().map(|container| container.has_device_sign).collect();
    assert_eq!(signs, [true, true, true, false, true]);
    assert!(!pod([with_variable("variable", "NVIDIA_VISIBLE_DEVICES")]).read().wants_devices);
}
