//! Finds the line of a field. It parses the file again, so only an error pays for positions.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

use crate::document::DUPLICATE_KEYS;
use crate::input::Input;

/// The line of the value at `path` (`containers[0].limits["cpu"]`), or of the nearest value above it that exists.
pub(crate) fn line_of(input: &Input, document: usize, path: &str) -> Option<u64> {
    let documents: Vec<Spanned<Outline>> = input.documents(DUPLICATE_KEYS).ok()?;
    let document = documents.get(document)?;
    let (mut line, mut outline, mut rest) = (document.referenced.line(), &document.value, path);
    // Keys may hold dots, so the path cannot be split beforehand.
    while let Some((child, after)) = outline.0.iter().rev().find_map(|child| Some((child, child.strip_from(rest)?))) {
        (line, outline, rest) = (child.line, &child.outline, after);
    }
    Some(line)
}

/// A value's children.
#[derive(Default)]
struct Outline(Vec<Child>);

struct Child {
    /// A key, or `[index]`.
    step: String,
    line: u64,
    outline: Outline,
}

impl Child {
    fn strip_from<'a>(&self, path: &'a str) -> Option<&'a str> {
        let subscript = || path.strip_prefix("[\"")?.strip_prefix(&self.step)?.strip_prefix("\"]");
        let rest = path.strip_prefix(&self.step).or_else(subscript)?;
        rest.strip_prefix('.').or(Some(rest).filter(|rest| rest.is_empty() || rest.starts_with('[')))
    }
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! scalars_have_no_children {
    ($($visit:ident($($scalar:ty)?)),*) => {$(
        fn $visit<E>(self $(, _: $scalar)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> Visitor<'de> for Outline {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, outline)) = map.next_entry::<Spanned<String>, Self>()? {
            self.0.push(Child { line: key.referenced.line(), step: key.value, outline });
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Self>>()? {
            let step = format!("[{}]", self.0.len());
            self.0.push(Child { step, line: item.referenced.line(), outline: item.value });
        }
        Ok(self)
    }

    scalars_have_no_children!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );
}
