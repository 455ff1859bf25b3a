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
    let run = numapod(&["plan", "--synthetic", DUAL, "-"], "{apiVersion: v1, kind: List, items: []}");
    assert_eq!((run.code, run.stderr.as_str()), (0, "numapod: the manifests make no pods\n"));
}

#[test]
fn an_empty_file_among_others_is_named() {
    let run = numapod(&["plan", "--synthetic", DUAL, path(&file(CLEAN)), "-"], "");
    assert_eq!((run.code, run.stderr.as_str()), (0, "numapod: standard input: is empty, or has only comments\n"));
}

#[test]
fn json_may_have_comments_and_characters_that_yaml_forbids() {
    let mut pod = guaranteed("db", "2");
    assert_same_as_clean(format!("# exported\n{pod:#}\n# end\n"));
    assert_same_as_clean(format!("{pod:#}\n# end\n"));
    pod["metadata"]["annotations"]["k".repeat(2000)] = json!("\u{7f}\u{90}");
    assert_same_as_clean(pod.to_string());
}

#[test]
fn objects_may_follow_one_another_as_jq_and_cat_leave_them() {
    let [a, b] = ["a", "b"].map(|name| guaranteed(name, "1"));
    let expected = Plan::of(DUAL, &[a.clone(), b.clone(), guaranteed("db", "2")]);
    assert_eq!(expected.names(), ["a", "b", "db"]);
    let db = guaranteed("db", "2");
    for joined in [
        format!("{a}\r\n{b}\r\n\r\n{db}\r\n"),
        format!("{a:#}{b:#}{db:#}"),
        format!("{a:#}\n---\n{b}\n---\n{CLEAN}"),
        format!("\u{feff}{a}\n\u{feff}{b}\n---\n\u{feff}{CLEAN}"),
    ] {
        assert_eq!(Plan::of_text(DUAL, &joined), expected, "{joined}");
    }
}

#[test]
fn a_whole_number_may_have_a_point_or_an_exponent() {
    for (spelling, count) in [("2.0", 2), ("2e0", 2), ("1E1", 10)] {
        let template = json!({"spec": guaranteed("db", "1")["spec"]});
        let json = format!(
            r#"{{"kind": "Deployment", "metadata": {{"name": "db"}}, "spec": {{"replicas": {spelling}, "template": {template}}}}}"#
        );
        for manifest in [format!("---\n{json}"), json] {
            assert_eq!(Plan::of_text(DUAL, manifest).names().len(), count, "{spelling}");
        }
    }
}

#[test]
fn a_later_key_wins_as_it_does_for_kubectl() {
    assert_same_as_clean(CLEAN.replace("cpu: 2", "cpu: 4\n        <<: {cpu: 2}"));
    assert_same_as_clean(CLEAN.replace("cpu: 2", "<<: {cpu: 4}\n        cpu: 2"));
    assert_same_as_clean(CLEAN.replace("cpu: 2", "<<: [{cpu: 2}, {}, {cpu: 4}]"));
    assert_same_as_clean(CLEAN.replace("kind: Pod", "kind: Pod\nkind: Pod"));
    assert_same_as_clean(CLEAN.replace("kind: Pod", "kind: Pod\nmetadata: {name: other}"));
}

#[test]
fn blank_items_and_hashes_that_look_like_numbers_are_taken() {
    assert_same_as_clean(format!("{CLEAN}    image: 1234e5678\n    args:\n    - run\n    -\n"));
}

#[test]
fn anything_with_items_is_a_list() {
    assert_same_as_clean(json!({"apiVersion": "v1", "kind": "list", "items": [guaranteed("db", "2")]}).to_string());
}

#[test]
fn a_folder_gives_its_manifests_by_name() {
    let folder = tempfile::tempdir().unwrap();
    let args = ["--synthetic", DUAL, folder.path().to_str().unwrap()];
    let write = |name: &str, text: String| std::fs::write(folder.path().join(name), text).unwrap();
    write("README.md", "Not a manifest".into());
    let run = numapod(&[&["plan"], &args[..]].concat(), "");
    assert!(run.code == 2 && run.stderr.contains("has no .yaml, .yml or .json file"), "{run:?}");

    for (name, ending) in [("c", "yml"), ("a", "json"), ("b", "yaml")] {
        write(&format!("{name}.{ending}"), guaranteed(name, "1").to_string());
    }
    assert_eq!(Plan::with_args(&args, CLEAN).names(), ["db", "a", "b", "c"]);
}

#[test]
fn an_object_that_makes_no_pods_is_not_decoded_whatever_its_size() {
    let data = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": vec![json!({"a": "b".repeat(1000)}); 4000]});
    assert_same_as_clean(format!("{data}\n---\n{CLEAN}"));
}
