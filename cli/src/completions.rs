//! `numapod completions`: a shell's completion script.

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::{Cli, Verdict, output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The shell that will load the script
    shell: Shell,
}

pub(crate) fn run(args: Args) -> Result<Verdict> {
    // The generator panics when a write fails, so it does not get standard output itself.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "numapod", &mut script);
    output::print(String::from_utf8(script)?)?;
    Ok(Verdict::Fine)
}
