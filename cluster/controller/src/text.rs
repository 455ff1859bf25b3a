//! Other programs' words end up in status, events and terminals.

const MAX_BYTES: usize = 240;

/// One short line with no control characters.
pub(crate) fn clip(text: &str) -> String {
    shorten(text, MAX_BYTES).replace(char::is_control, " ")
}

pub(crate) fn shorten(text: &str, bytes: usize) -> String {
    let kept = &text[..text.floor_char_boundary(bytes)];
    let ellipsis = if kept.len() < text.len() { "..." } else { "" };
    [kept, ellipsis].concat()
}
