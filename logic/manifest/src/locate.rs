//! Finds the line of a field. It parses the file again, so only an error pays for positions.

use serde_saphyr::granit_parser::{Event, Parser};

use crate::document::Origin;
use crate::input::Input;

/// The start or end of a value, and its line.
type Step<'a> = (Event<'a>, u64);

/// The line of the value at `path` (`containers[0].limits["cpu"]`), or of the nearest value above it that exists.
pub(crate) fn line_of(input: &Input, document: &Origin, path: &str) -> Option<u64> {
    let mut steps = Parser::new_from_str(&input.text[document.bytes.clone()])
        .map_while(Result::ok)
        .map(|(event, span)| (event, span.start.line() as u64))
        .filter(|(event, _)| starts_value(event) || matches!(event, Event::MappingEnd | Event::SequenceEnd));
    let (root, line) = steps.find(|(event, line)| starts_value(event) && *line >= document.line)?;
    Some(input.lines_before(document.bytes.start) + search(&mut steps, &root, Some(path)).unwrap_or(line))
}

fn starts_value(event: &Event<'_>) -> bool {
    matches!(event, Event::Scalar(..) | Event::Alias(..) | Event::MappingStart(..) | Event::SequenceStart(..))
}

/// Passes over the rest of `value`, and gives the line of its deepest part on `path`.
fn search<'a>(steps: &mut impl Iterator<Item = Step<'a>>, value: &Event<'_>, path: Option<&str>) -> Option<u64> {
    if !matches!(value, Event::MappingStart(..) | Event::SequenceStart(..)) {
        return None;
    }
    let mut found = None;
    for index in 0.. {
        let Some((first, line)) = steps.next().filter(|(event, _)| starts_value(event)) else { break };
        let (rest, child) = match (value, &first) {
            (Event::MappingStart(..), Event::Scalar(key, ..)) => {
                (path.and_then(|path| strip(path, key)), steps.next()?.0)
            }
            _ => (path.and_then(|path| strip(path, &format!("[{index}]"))), first),
        };
        found = search(steps, &child, rest).or(rest.map(|_| line)).or(found);
    }
    found
}

/// What follows a key or an `[index]` at the start of a path. Keys may hold dots, so it cannot be split beforehand.
fn strip<'a>(path: &'a str, step: &str) -> Option<&'a str> {
    let subscript = || path.strip_prefix("[\"")?.strip_prefix(step)?.strip_prefix("\"]");
    let rest = path.strip_prefix(step).or_else(subscript)?;
    rest.strip_prefix('.').or(Some(rest).filter(|rest| rest.is_empty() || rest.starts_with('[')))
}
