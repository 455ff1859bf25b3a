//! What all commands share: colour, pipes, completions and the version.

use std::io;

use crate::support::*;

#[test]
fn version_and_completions_are_printed() {
    assert_eq!(numapod(&["--version"], "").stdout, format!("numapod {}\n", env!("CARGO_PKG_VERSION")));
    for shell in ["bash", "zsh", "fish"] {
        assert!(numapod(&["completions", shell], "").stdout.contains("reserved-cpus"), "{shell}");
    }
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    for args in [&["topology", "--synthetic", DUAL][..], &["completions", "bash"]] {
        let (reader, writer) = io::pipe().unwrap();
        drop(reader);
        let output = command(args).stdout(writer).output().unwrap();
        assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
    }
}

#[test]
fn colour_is_for_terminals_and_gives_way_to_no_color() {
    let is_coloured = |variables: &[&str]| {
        let mut command = command(&["topology", "--synthetic", DUAL]);
        command.envs(variables.iter().map(|name| (name, "1"))).output().unwrap().stdout.contains(&0x1b)
    };
    assert!(!is_coloured(&[]));
    assert!(is_coloured(&["CLICOLOR_FORCE"]));
    assert!(!is_coloured(&["CLICOLOR_FORCE", "NO_COLOR"]));
}

#[test]
fn control_characters_in_names_do_not_reach_the_terminal() {
    let run = numapod(&["plan", "--synthetic", DUAL, "-"], documents(&[guaranteed("a\u{1b}[2J\nb", "1")]));
    assert!(run.stdout.contains(r"default/a\u{1b}[2J\nb"), "{run:?}");
}
