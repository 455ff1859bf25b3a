//! A state or kind that the agent sent as text.

use std::fmt;

/// A newer agent may know more words. One that this build does not know equals no `T`, and is shown as it came.
#[derive(Clone, Debug)]
pub(crate) struct Word<T> {
    text: String,
    known: Option<T>,
}

impl<T: Copy + PartialEq> Word<T> {
    pub(crate) fn read(text: &str, all: impl IntoIterator<Item = T>, spell: fn(T) -> &'static str) -> Self {
        Self { text: text.into(), known: all.into_iter().find(|value| spell(*value) == text) }
    }

    pub(crate) fn of(value: T, spell: fn(T) -> &'static str) -> Self {
        Self { text: spell(value).into(), known: Some(value) }
    }

    pub(crate) fn known(&self) -> Option<T> {
        self.known
    }

    pub(crate) fn is(&self, value: T) -> bool {
        self.known == Some(value)
    }
}

impl<T> fmt::Display for Word<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
