//! The kernel's list form of a set (`0-3,8`), which is also its form in JSON and YAML.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::set::{ID_LIMIT, Id, IdSet};

/// Why a text is not a list of ids. Each case holds the start of the item at fault.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseSetError {
    #[error("{0:?} is not an id or a range; write a list such as 0-3,8")]
    Malformed(String),
    #[error("the range {0:?} runs backwards")]
    Backwards(String),
    #[error("{0:?} is past the largest id, {max}", max = ID_LIMIT - 1)]
    TooLarge(String),
}

fn parse_range(item: &str) -> Result<(u32, u32), ParseSetError> {
    let excerpt = || item.chars().take(32).collect();
    let parse_id = |digits: &str| {
        if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(ParseSetError::Malformed(excerpt()));
        }
        digits.parse().ok().filter(|id| *id < ID_LIMIT).ok_or_else(|| ParseSetError::TooLarge(excerpt()))
    };
    let (first, last) = item.split_once('-').unwrap_or((item, item));
    let (first, last) = (parse_id(first)?, parse_id(last)?);
    if first > last {
        return Err(ParseSetError::Backwards(excerpt()));
    }
    Ok((first, last))
}

impl<I: Id> FromStr for IdSet<I> {
    type Err = ParseSetError;

    /// Items may overlap, come in any order and have spaces around them. A blank text is the empty set.
    fn from_str(text: &str) -> Result<Self, ParseSetError> {
        let mut set = Self::new();
        if !text.trim().is_empty() {
            for item in text.split(',') {
                let (first, last) = parse_range(item.trim())?;
                set.insert_range(first, last);
            }
        }
        Ok(set)
    }
}

impl<I: Id> IdSet<I> {
    fn write_list(&self, out: &mut impl fmt::Write) -> fmt::Result {
        let mut separator = "";
        for (first, last) in self.ranges() {
            write!(out, "{separator}{first}")?;
            if last > first {
                write!(out, "-{last}")?;
            }
            separator = ",";
        }
        Ok(())
    }
}

impl<I: Id> fmt::Display for IdSet<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if f.width().is_none() {
            return self.write_list(f);
        }
        let mut list = String::new();
        self.write_list(&mut list)?;
        f.pad(&list)
    }
}

impl<I: Id> fmt::Debug for IdSet<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{{self}}}")
    }
}

impl<I: Id> Serialize for IdSet<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de, I: Id> Deserialize<'de> for IdSet<I> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ListVisitor(PhantomData))
    }
}

struct ListVisitor<I>(PhantomData<I>);

impl<I: Id> de::Visitor<'_> for ListVisitor<I> {
    type Value = IdSet<I>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list such as \"0-3,8\"")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<IdSet<I>, E> {
        text.parse().map_err(E::custom)
    }

    // YAML reads a list of one id as a number.
    fn visit_u64<E: de::Error>(self, id: u64) -> Result<IdSet<I>, E> {
        self.visit_str(&id.to_string())
    }

    fn visit_i64<E: de::Error>(self, id: i64) -> Result<IdSet<I>, E> {
        self.visit_str(&id.to_string())
    }
}
