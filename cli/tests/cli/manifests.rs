//! Manifests as people and tools really save them give the plan that a clean one gives.

use serde_json::json;

use crate::support::*;

const CLEAN: &str = "\
apiVersion: v1
kind: Pod
metadata:
  name: db
spec:
  containers:
  - name: app
    resources:
      limits:
        cpu: 2
        memory: 128Mi
";

#[track_caller]
fn assert_same_as_clean(manifest: impl AsRef<[u8]>) {
    let clean = Plan::of_text(DUAL, CLEAN);
    assert_eq!(clean.pod("db")["cpus"], "1-2");
    assert_eq!(Plan::of_text(DUAL, manifest), clean);
}

#[test]
fn line_endings_and_byte_order_marks_make_no_difference() {
    let windows = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
    assert_same_as_clean(&windows);
    assert_same_as_clean(windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    assert_same_as_clean([b"# caf\xe9\n", CLEAN.trim_end().as_bytes()].concat());
}

#[test]
fn helm_output_has_comments_blanks_repeated_labels_and_other_kinds() {
    let pod = CLEAN
        .replace("  name: db\n", "  name: db\n  labels: {app: db, app: db}\n  annotations:\n    note:\n")
        .replace("spec:\n", "spec:\n  hostNetwork: no\n  volumes: [{name: v, secret: {defaultMode: 0644}}]\n");
    assert_same_as_clean(format!(
        "---\n# Source: empty.yaml\n---\n\n---\napiVersion: v1\nkind: ConfigMap\ndata: {{5432: db}}\n\
         ---\napiVersion: batch.volcano.sh/v1alpha1\nkind: Job\nspec: {{replicas: many}}\n\
         ---\n# Source: pod.yaml\n{pod}...\n---\n"
    ));
}

#[test]
fn kubectl_output_is_a_list_of_pods_with_a_status() {
    let mut pod = guaranteed("db", "2");
    pod["metadata"]["managedFields"] = json!([{"fieldsV1": {"f:spec": {"k:{\"name\":\"app\"}": {".": {}}}}}]);
    pod["metadata"]["creationTimestamp"] = json!(null);
    pod["status"] = json!({"phase": "Running", "allocatedResources": {"cpu": "1"}});
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [pod]});
    assert_same_as_clean(serde_json::to_string_pretty(&list).unwrap().replace("  ", "\t"));
    assert_same_as_clean(serde_saphyr::to_string(&list).unwrap());
}

#[test]
fn the_api_servers_lists_have_items_without_a_kind() {
    let pod = guaranteed("db", "2");
    assert_same_as_clean(
        json!({"kind": "PodList", "items": [{"metadata": pod["metadata"], "spec": pod["spec"]}]}).to_string(),
    );
}

#[test]
fn anchors_and_merge_keys_are_followed() {
    assert_same_as_clean(CLEAN.replace("limits:", "limits: &size") + "      requests: {<<: *size}\n");
}

#[test]
fn every_spelling_of_a_cpu_count_is_the_same_count() {
    for spelling in ["\"2\"", "2.0", "'2.0'", "2000m", "2e0", "0.2e1", "+2", "0.002k", "2000000u"] {
        assert_same_as_clean(CLEAN.replace("cpu: 2", &format!("cpu: {spelling}")));
    }
}

#[test]
fn memory_is_read_to_the_byte() {
    // On a machine this small each is rejected, and the reason gives the amount as it was read.
    for (spelling, amount) in
        [("1e9", "1000000000"), ("1.5Gi", "1536Mi"), ("1.1e9", "1100000000"), ("9007199254740993", "9007199254740993")]
    {
        let plan = Plan::of_text("pack:1 [numa(memory=1MiB)] core:4 pu:1", CLEAN.replace("128Mi", spelling));
        let read = reason(plan.step(0)).split([' ', ',']).skip_while(|word| *word != "memory").nth(1).unwrap();
        let bytes = numapod_podspec::quantity::parse_bytes;
        assert_eq!(bytes(read), bytes(amount), "{spelling}");
    }
}

#[test]
fn files_are_read_in_the_order_given() {
    let (first, last) = (file(documents(&[guaranteed("a", "1")])), file(documents(&[guaranteed("z", "1")])));
    assert_eq!(Plan::with_args(&["--synthetic", DUAL, path(&last), path(&first)], CLEAN).names(), ["db", "z", "a"]);
}

#[test]
fn an_unknown_annotation_is_a_warning() {
    let run =
        numapod(&["plan", "--synthetic", DUAL, "-"], documents(&[annotated(guaranteed("a", "1"), "primry", "app")]));
    assert_eq!(run.code, 0);
    assert!(run.stderr.contains("default/a") && run.stderr.contains("primry"), "{run:?}");
}

#[test]
fn input_without_pods_says_so() {
    let run = numapod(&["plan", "--synthetic", DUAL, "-"], "# nothing\n");
    assert_eq!((run.code, run.stderr.as_str()), (0, "numapod: the manifests make no pods\n"));
}
