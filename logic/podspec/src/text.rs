//! Whoever may create a pod chooses its text, which ends up in events, conditions and terminals.

/// One more than the longest container name.
const MAX_QUOTED_CHARS: usize = 64;

/// In quotes, with control characters escaped, and cut short if it is long.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
