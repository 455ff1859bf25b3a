//! `numapod completions`: a shell's completion script.

use anyhow::Result;
use clap_complete::Shell;

use crate::output;
use crate::verdict::Verdict;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The shell that will load the script
    shell: Shell,
}

pub(crate) fn run(args: Args, mut command: clap::Command) -> Result<Verdict> {
    // The generator panics when a write fails, so it does not get standard output itself.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "numapod", &mut script);
    output::print(String::from_utf8(script)?)?;
    Ok(Verdict::Fine)
}
