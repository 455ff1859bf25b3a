//! Other programs' words end up in status, events and terminals.

/// Keeps the status of a policy with the most pods allowed within the size of one API object.
const MAX_BYTES: usize = 240;

/// One short line with no control characters.
pub(crate) fn clip(text: &str) -> String {
    let kept = &text[..text.floor_char_boundary(MAX_BYTES)];
    let ellipsis = if kept.len() < text.len() { "..." } else { "" };
    kept.replace(char::is_control, " ") + ellipsis
}
