//! Looks into compact JSON without building its values.

use std::iter;

use serde::de::IgnoredAny;
use serde_json::Value;

/// One value, as `transcode` writes it.
#[derive(Clone, Copy)]
pub(crate) struct Json<'a>(pub &'a str);

impl<'a> Json<'a> {
    pub(crate) fn is_map(self) -> bool {
        self.0.starts_with('{')
    }

    pub(crate) fn is_list(self) -> bool {
        self.0.starts_with('[')
    }

    pub(crate) fn text(self) -> Option<String> {
        serde_json::from_str(self.0).ok()
    }

    /// Empty unless this is a list.
    pub(crate) fn items(self) -> impl Iterator<Item = Self> {
        self.parts('[')
    }

    /// Keys and their values. Empty unless this is a map.
    pub(crate) fn fields(self) -> impl Iterator<Item = (Self, Self)> {
        let mut parts = self.parts('{');
        iter::from_fn(move || parts.next().zip(parts.next()))
    }

    /// Each value of this key, which needs no escapes.
    pub(crate) fn all(self, key: &str) -> impl Iterator<Item = Self> {
        self.fields().filter(move |(found, _)| found.0.trim_matches('"') == key).map(|(_, value)| value)
    }

    /// The value at a dotted path. The last of two equal keys wins, as with kubectl: charts often write a label twice.
    pub(crate) fn get(self, path: &str) -> Option<Self> {
        path.split('.').try_fold(self, |map, key| map.all(key).last())
    }

    /// At any depth. Strings that look like JSON count too.
    pub(crate) fn maps_in_lists(self) -> usize {
        self.0.matches("[{").count() + self.0.matches(",{").count()
    }

    /// The tree of values. What a template left blank is absent.
    pub(crate) fn to_value(self) -> serde_json::Result<Value> {
        let mut value = serde_json::from_str(self.0)?;
        drop_nulls(&mut value);
        Ok(value)
    }

    /// The values between the brackets. One byte, a comma or a colon, follows each.
    fn parts(self, bracket: char) -> impl Iterator<Item = Self> {
        let mut rest = self.0.strip_prefix(bracket).unwrap_or_default();
        iter::from_fn(move || {
            let mut values = serde_json::Deserializer::from_str(rest).into_iter::<IgnoredAny>();
            values.next()?.ok()?;
            let (part, after) = rest.split_at_checked(values.byte_offset())?;
            rest = after.get(1..)?;
            Some(Self(part))
        })
    }
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => {
            items.retain(|item| !item.is_null());
            items.iter_mut().for_each(drop_nulls);
        }
        _ => {}
    }
}
