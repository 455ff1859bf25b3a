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

/// Left-aligned columns under a header, as kubectl prints them. Put free text last.
pub(crate) struct Table {
    rows: Vec<Vec<String>>,
}

impl Table {
    /// A longer cell pushes its own row out of line, and does not widen all the others.
    const MAX_CELL_CHARS: usize = 72;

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
        let mut table = comfy_table::Table::new();
        table.load_style(comfy_table::presets::NOTHING);
        let mut overflows = Vec::new();
        for row in &self.rows {
            let is_short = |cell: &&String| cell.chars().count() <= Self::MAX_CELL_CHARS;
            let (aligned, overflow) = row.split_at(row.iter().take_while(is_short).count());
            // A last cell of one character marks where the rest of the row starts.
            table.add_row(aligned.iter().map(String::as_str).chain(overflow.first().map(|_| "|")));
            overflows.push(overflow.join("  "));
        }
        for column in table.column_iter_mut() {
            column.set_padding((0, 2));
        }
        for (index, (line, overflow)) in table.lines().zip(overflows).enumerate() {
            let mut line = line.trim_end().to_owned();
            if !overflow.is_empty() {
                line.pop();
                line += overflow.trim_end();
            }
            let style = if index == 0 { HEADING } else { Style::new() };
            writeln!(f, "{style}{line}{style:#}")?;
        }
        Ok(())
    }
}

/// A cell's text, or `-` in place of none.
pub(crate) fn or_dash(value: impl Display) -> String {
    Some(value.to_string()).filter(|text| !text.is_empty()).unwrap_or_else(|| "-".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(rows: &[[&str; 3]]) -> Vec<String> {
        let mut table = Table::new(["POD", "CPUS", "REASON"]);
        rows.iter().for_each(|row| table.row(row));
        anstream::adapter::strip_str(&table.to_string()).to_string().lines().map(str::to_owned).collect()
    }

    #[test]
    fn columns_line_up_by_their_width_on_a_terminal() {
        let found = lines(&[["数据库", "2-3", "wide"], ["cafe\u{301}", "4", "combined"], ["db", "5", ""]]);
        assert_eq!(found, ["POD     CPUS  REASON", "数据库  2-3   wide", "cafe\u{301}    4     combined", "db      5"]);
    }

    #[test]
    fn a_long_cell_is_whole_and_moves_only_its_own_row() {
        let long = "1,".repeat(50_000);
        let found = lines(&[["a", &long, "many"], ["b", "2", &long], ["c", "3", "few"]]);
        assert_eq!(
            found,
            ["POD  CPUS  REASON", &format!("a    {long}  many"), &format!("b    2     {long}"), "c    3     few"]
        );
    }
}
