//! A configuration means the same however it was saved.

use crate::support::*;

const CLEAN: &str = "\
reservedCpus: 0-2
namespaces:
  exclude:
  - other
defaults:
  placement: off
";

fn plan_with(config: impl AsRef<[u8]>) -> Plan {
    let pods = [guaranteed("a", "1"), annotated(guaranteed("b", "2"), "placement", "preferred")];
    Plan::with_args(&["--synthetic", DUAL, "--config", path(&file(config))], documents(&pods))
}

#[test]
fn encodings_line_endings_comments_and_json_make_no_difference() {
    let clean = plan_with(CLEAN);
    assert_eq!((clean.outcomes(), &clean.pod("b")["cpus"]), (vec!["shared", "placed"], &"3-4".into()));
    let windows = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
    assert_eq!(plan_with(windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()), clean);
    assert_eq!(plan_with([b"# caf\xe9\n", CLEAN.as_bytes()].concat()), clean);
    for text in [
        windows,
        format!("---\n{CLEAN}...\n---\n"),
        CLEAN.replace('\n', "  # note\n"),
        CLEAN.replace("0-2", "0, 1, 2"),
        "# saved\n{\n\t\"reservedCpus\": \"0-2\",\n\t\"defaults\": {\"placement\": \"off\"}\n}".into(),
    ] {
        assert_eq!(plan_with(&text), clean, "{text}");
    }
}

#[test]
fn an_empty_map_gives_the_defaults() {
    assert_eq!(plan_with("{}").outcomes(), ["placed", "placed"]);
    for blank in
        ["defaults:\n  # placement: off\nnamespaces:\nsteer:\npaths:\n", "namespaces:\n  exclude:\n  # - other\n"]
    {
        assert_eq!(plan_with(blank), plan_with("{}"), "{blank}");
    }
}

#[test]
fn a_list_left_blank_is_not_taken_for_every_namespace() {
    let run = numapod(&["plan", "--synthetic", DUAL, "--config", "-", "/dev/null"], "namespaces:\n  include:\n");
    assert!(run.code == 2 && run.stderr.contains("line 2") && run.stderr.contains("namespaces.include"), "{run:?}");
}
