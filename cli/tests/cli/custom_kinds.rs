//! Operators' kinds are planned if they have a pod template, and are never skipped in silence.

use serde_json::{Value, json};

use crate::support::*;

fn object(api_version: &str, kind: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "x"}, "spec": spec})
}

fn custom(kind: &str, spec: Value) -> Value {
    object("example.com/v1", kind, spec)
}

fn template() -> Value {
    json!({"spec": {"containers": [container("app", "2")]}})
}

/// The pods that were placed, and standard error.
fn plan(objects: &[Value]) -> (Vec<String>, String) {
    let run = numapod(&["plan", "--synthetic", DUAL, "-o", "json", "-"], documents(objects));
    assert_eq!(run.code, 0, "{run:?}");
    let plan = Plan { code: run.code, json: serde_json::from_str(&run.stdout).unwrap() };
    assert!(plan.outcomes().iter().all(|outcome| *outcome == "placed"), "{run:?}");
    (plan.names().into_iter().map(str::to_owned).collect(), run.stderr)
}

#[test]
fn any_kind_with_replicas_and_a_template_is_planned() {
    for kind in ["Rollout", "StatefulSet", "Job", "Pod"] {
        let (pods, notes) = plan(&[custom(kind, json!({"replicas": 3, "template": template()}))]);
        assert_eq!(pods, ["x-0", "x-1", "x-2"], "{kind}");
        assert_eq!(notes, "");
    }
}

#[test]
fn what_was_assumed_is_said() {
    for (spec, note) in [
        (json!({"template": template()}), "it has no spec.replicas, so one pod is planned"),
        (
            json!({"replicas": 1, "template": template(), "leader": template()}),
            "only the pods of spec.template are planned",
        ),
    ] {
        let (pods, notes) = plan(&[custom("Thing", spec)]);
        assert_eq!(pods, ["x-0"]);
        assert_eq!(notes, format!("numapod: standard input: Thing \"x\": {note}\n"));
    }
}

#[test]
fn what_asks_for_resources_and_cannot_be_planned_is_named() {
    const NO_TEMPLATE: &str = "it has no pod template at spec.template";
    for (spec, cause) in [
        (json!({"instances": 3, "resources": {"requests": {"cpu": "4"}}}), NO_TEMPLATE),
        (json!({"workers": [{"replicas": 2, "template": template()}]}), NO_TEMPLATE),
        (json!({"executor": {"cores": 4}}), NO_TEMPLATE),
        (json!({"model": {"resources": {"limits": {"nvidia.com/gpu": 1}}}}), NO_TEMPLATE),
        (json!({"resources": {"limits": {"google.com/tpu": 4}}}), NO_TEMPLATE),
        (json!({"replicas": 3, "workloadRef": {"kind": "Deployment", "name": "x"}}), NO_TEMPLATE),
        (json!({"replicas": "50%", "template": template()}), "spec.replicas: invalid type"),
        (json!({"template": {"spec": {"containers": [{"image": "app"}]}}}), "spec.template.spec.containers[0].name: "),
    ] {
        let (pods, notes) = plan(&[custom("Thing", spec), guaranteed("db", "2")]);
        assert_eq!((pods, notes.lines().count()), (vec!["db".to_owned()], 1), "{notes}");
        assert!(notes.contains(&format!("standard input: Thing \"x\" is not planned: {cause}")), "{notes}");
        assert!(notes.contains("kubectl get pods -o yaml"), "{notes}");
    }
}

#[test]
fn a_misspelled_kind_with_containers_is_named() {
    let (_, notes) = plan(&[object("v1", "Pods", template()["spec"].clone())]);
    assert!(notes.contains("Pods \"x\" is not planned"), "{notes}");
}

#[test]
fn bounds_schemas_and_text_ask_for_nothing() {
    let schema = json!({"containers": {"type": "array"}, "cpu": {"type": "string"}});
    let (_, notes) = plan(&[
        object("v1", "LimitRange", json!({"limits": [{"default": {"cpu": "1"}}]})),
        object("autoscaling.k8s.io/v1", "VerticalPodAutoscaler", json!({"maxAllowed": {"cpu": "1"}})),
        object("numapod.io/v1alpha1", "PodResizePolicy", json!({"cpu": {"max": "4"}})),
        object("apiextensions.k8s.io/v1", "CustomResourceDefinition", json!({"properties": schema})),
        custom("Dashboard", json!({"text": template().to_string(), "resources": {"requests": {"storage": "1Gi"}}})),
        guaranteed("db", "2"),
    ]);
    assert_eq!(notes, "");
}

#[test]
fn an_owner_whose_pods_are_in_the_input_adds_nothing() {
    let mut pod = guaranteed("db", "2");
    pod["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "example.com/v1", "kind": "Thing", "name": "x", "uid": "1"}]);
    for spec in [json!({"replicas": 3, "template": template()}), json!({"resources": {"limits": {"cpu": 2}}})] {
        assert_eq!(plan(&[custom("Thing", spec), pod.clone()]), (vec!["db".to_owned()], String::new()));
    }
}

#[test]
fn the_items_of_a_custom_list_are_of_its_group() {
    let item = json!({"metadata": {"name": "x"}, "spec": {"tasks": [{"template": template()}]}});
    let (_, notes) = plan(&[json!({"apiVersion": "example.com/v1", "kind": "JobList", "items": [item]})]);
    assert!(notes.contains("Job \"x\" is not planned"), "{notes}");
}

#[test]
fn what_a_workload_asks_for_beside_its_template_is_not_passed_over_in_silence() {
    let spec = json!({"replicas": 1, "template": template(), "proxy": {"resources": {"limits": {"cpu": 4}}}});
    let (pods, notes) = plan(&[custom("Thing", spec)]);
    assert!(pods.len() == 1 && notes.contains("only the pods of spec.template are planned"), "{notes}");
}
