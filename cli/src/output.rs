//! What commands print: tables for people, JSON for programs.
//!
//! Names and messages come from users' files and from the cluster, so text that reaches a terminal goes
//! through [`printable`]. Tables do that to every cell.

use std::fmt::{self, Display};
use std::io::{self, Write};

use anstyle::Style;
use anyhow::{Context, Result};
pub(crate) use numapod_planner::format_bytes_rounded as bytes;
use serde::Serialize;

pub(crate) const HEADING: Style = Style::new().bold();
const MAX_NOTE_CHARS: usize = 2000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    /// For people
    #[default]
    Table,
    /// For programs
    Json,
}

/// The `-o` flag; flatten it into a command's arguments.
#[derive(Clone, Copy, Debug, clap::Args)]
pub(crate) struct Output {
    /// Output format
    #[arg(short = 'o', long = "output", value_enum, default_value_t)]
    pub format: Format,
}

impl Output {
    /// Prints `value` as JSON, or else what `for_people` returns.
    pub(crate) fn print<T: Display>(self, value: &impl Serialize, for_people: impl FnOnce() -> T) -> Result<()> {
        match self.format {
            Format::Table => print(for_people()),
            Format::Json => print(serde_json::to_string_pretty(value)? + "\n"),
        }
    }
}

/// Writes to standard output, with styles only on a terminal that wants them (see `NO_COLOR`).
///
/// A reader that has gone, as `head` does, is no error: the command still exits with its verdict.
pub(crate) fn print(text: impl Display) -> Result<()> {
    let mut stdout = anstream::stdout().lock();
    match stdout.write_all(text.to_string().as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

/// Writes one line to standard error.
pub(crate) fn note(text: impl Display) {
    // Messages quote input, which can be of any length.
    let line: String = text.to_string().chars().take(MAX_NOTE_CHARS).collect();
    // There is nowhere left to report a failure.
    let _ = writeln!(io::stderr(), "numapod: {}", printable(line));
}

/// One line that a terminal shows as it is: control characters and direction overrides are spelled out.
pub(crate) fn printable(text: impl Display) -> String {
    let mut line = String::new();
    for character in text.to_string().chars() {
        if character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    line
}

/// A count and its noun, such as `1 core` or `2 cores`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Left-aligned columns under a header, as kubectl prints them. Put free text last: that column is not padded.
pub(crate) struct Table {
    rows: Vec<Vec<String>>,
}

impl Table {
    /// A longer cell pushes its own row out of line, and does not widen all the others.
    const MAX_COLUMN_WIDTH: usize = 72;

    pub(crate) fn new(header: impl IntoIterator<Item = impl Display>) -> Self {
        Self { rows: vec![header.into_iter().map(printable).collect()] }
    }

    pub(crate) fn row(&mut self, cells: impl IntoIterator<Item = impl Display>) {
        self.rows.push(cells.into_iter().map(printable).collect());
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rows.len() == 1
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column: usize| {
            let widths = self.rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count());
            widths.filter(|width| *width <= Self::MAX_COLUMN_WIDTH).max().unwrap_or(0)
        };
        let widths: Vec<usize> = (0..self.rows[0].len()).map(width).collect();
        for (index, row) in self.rows.iter().enumerate() {
            let line: String = row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}  ")).collect();
            let style = if index == 0 { HEADING } else { Style::new() };
            writeln!(f, "{style}{}{style:#}", line.trim_end())?;
        }
        Ok(())
    }
}

/// A cell's text, or `-` in place of none.
pub(crate) fn or_dash(value: impl Display) -> String {
    Some(value.to_string()).filter(|text| !text.is_empty()).unwrap_or_else(|| "-".to_owned())
}
