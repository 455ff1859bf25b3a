//! Bad input gives exit 2 and one line that names the file, the place and the cause.

use crate::support::*;

const DEPLOYMENT: &str = "\
---
# An empty document comes first.
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 2
  template:
    metadata:
      annotations:
        numapod.io/placement: preferred
    spec:
      containers:
      - name: app
        resources:
          limits:
            memory: 1Gi
            cpu: 2
";

#[track_caller]
fn refusal(args: &[&str], stdin: impl AsRef<[u8]>) -> String {
    let run = numapod(args, stdin);
    assert_eq!((run.code, run.stdout.as_str(), run.stderr.lines().count()), (2, "", 1), "{run:?}");
    run.stderr
}

fn plan_refusal(manifest: impl AsRef<[u8]>) -> String {
    refusal(&["plan", "--synthetic", DUAL, "-"], manifest)
}

#[test]
fn a_broken_manifest_is_refused_at_its_line() {
    let messages = [
        ("cpu: 2", "cpu: two"),
        ("cpu: 2", "cpu: -2"),
        ("cpu: 2", "cpu: [2]"),
        ("cpu: 2", "cpu: 2\n          requests: {cpu: 3}"),
        ("preferred", "off"),
        ("replicas: 2", "replicas: -1"),
        ("replicas: 2", "replicas: 2000000000"),
        ("  name: web", "  nam: web"),
        ("  name: web", "\tname: web"),
        ("  name: web", "  name: {{ .Release.Name }}"),
        ("containers:", "container:"),
        ("kind: Deployment", "kind: deployment"),
        ("kind: Deployment\n", ""),
        ("kind: Deployment", "kind: Deployment,"),
        ("cpu: 2", "cpu: 2\napiVersion: v1\nkind: Pod"),
        ("apps/v1", "v1"),
        ("1Gi", "\"1Gi"),
        (DEPLOYMENT, "No resources found"),
    ]
    .map(|(intact, broken)| plan_refusal(DEPLOYMENT.replace(intact, broken)));
    insta::assert_snapshot!(messages.concat());
}

#[test]
fn a_fault_in_a_list_names_the_file_and_the_item() {
    let list = file(format!("kind: List\nitems:\n- {}\n- {}\n", guaranteed("a", "1"), guaranteed("b", "1x")));
    let message = refusal(&["plan", "--synthetic", DUAL, path(&list)], "");
    assert!(
        message.starts_with(&format!("numapod: {}: line 4: items[1].spec.containers[0]", path(&list))),
        "{message}"
    );
}

#[test]
fn a_fault_after_json_objects_names_its_line_in_the_file() {
    let (good, bad) = (guaranteed("a", "1"), guaranteed("b", "1x"));
    for (manifest, place) in [
        (format!("{good}\n{good}\n{bad}\n{good}\n"), "line 3: spec.containers[0]"),
        (format!("{good}\n{good}\n---\n{good}\n---\n{bad}\n"), "line 6: spec.containers[0]"),
        (format!("{good}\n{good}\n{{\"kind\": \"Pod"), "line 3, column"),
    ] {
        let message = plan_refusal(manifest);
        assert!(message.contains(place), "{message}");
    }
}

#[test]
fn empty_input_and_an_empty_configuration_are_refused() {
    let manifest = file(DEPLOYMENT);
    for empty in ["", "\u{feff}\r\n", "---\n# Source: empty.yaml\n---\n"] {
        assert_eq!(plan_refusal(empty), "numapod: standard input: is empty, or has only comments\n");
        assert_eq!(
            refusal(&["plan", "--synthetic", DUAL, "--config", "-", path(&manifest)], empty),
            "numapod: standard input: the configuration is empty; write {} for the defaults\n"
        );
    }
}

#[test]
fn input_past_a_limit_is_refused_with_the_limit() {
    let alias_bomb: String = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    for (manifest, limit) in [
        (" ".repeat((32 << 20) + 1), "limit of 32 MiB"),
        (format!("kind: {}", "[".repeat(150) + &"]".repeat(150)), "limit of 100 levels"),
        ("- ".repeat(100_000), "limit of 100 levels"),
        (r#"{"a":"#.repeat(110) + "1" + &"}".repeat(110), "limit of 100 levels"),
        (annotated(guaranteed("a", "1"), "note", &"x".repeat(3 << 20)).to_string(), "limit of 3 MiB"),
        (format!(r#"{{"kind": "Pod", "spec": {{"volumes": [{}{{}}]}}}}"#, "{},".repeat(500_000)), "limit of 500000"),
        (format!("a0: &a0 x\n{alias_bomb}"), "aliases expand past the limit"),
        (DEPLOYMENT.replace("replicas: 2", "replicas: 10000").repeat(11), "limit of 100000 containers"),
    ] {
        let message = plan_refusal(manifest);
        assert!(message.contains(limit), "{message}");
    }
}

#[test]
fn a_bad_machine_cpu_list_or_configuration_is_refused() {
    let with = |args: &[&str], stdin: &str| refusal(&[&["plan", "/dev/null"], args].concat(), stdin);
    let reserving = |list| with(&["--synthetic", DUAL, "--reserved-cpus", list], "");
    let configured = |text| with(&["--synthetic", DUAL, "--config", "-"], text);
    let messages = [
        with(&["--topology", "/no/such.xml"], ""),
        with(&["--topology", "-"], "<topology version=\"2.0\">\n<object type=\"PU\" os_index=\"x\"/>"),
        with(&["--synthetic", "pack:9999 core:9999 pu:9999"], ""),
        reserving("3-1"),
        reserving("0,99"),
        reserving(""),
        configured("mode: audit\nreservedCPUs: 0\n"),
        configured("mode: enforced\n"),
        configured("mode: audit\nmode: enforce\n"),
        configured("mode: audit\n---\nmode: enforce\n"),
        configured("mode: audit\nreservedCpus: 0-x\n"),
        configured("reservedCpus: 40\n"),
        configured("defaults:\n  placement: required\n"),
    ];
    insta::assert_snapshot!(messages.concat());
}
