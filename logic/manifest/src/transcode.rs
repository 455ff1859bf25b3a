//! Turns a YAML or JSON value into compact JSON, as kubectl does before it looks at an object.
//!
//! A tree of values would take a hundred times the file. The text takes about as much as the file.

use std::fmt;

use serde::Serialize;
use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use crate::input::MAX_NESTING;
use crate::json::Json;

const MERGE_KEY: &str = "<<";

/// JSON without white space. Equal keys are all kept, in their order.
pub(crate) struct Transcoded(String);

impl Transcoded {
    pub(crate) fn json(&self) -> Json<'_> {
        Json(&self.0)
    }
}

impl<'de> Deserialize<'de> for Transcoded {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut out = Vec::new();
        Writer { out: &mut out, depth: 0 }.deserialize(deserializer)?;
        out.shrink_to_fit();
        String::from_utf8(out).map(Self).map_err(Error::custom)
    }
}

struct Writer<'a> {
    out: &'a mut Vec<u8>,
    depth: usize,
}

impl Writer<'_> {
    fn scalar<E: Error>(&mut self, value: impl Serialize) -> Result<(), E> {
        serde_json::to_writer(&mut *self.out, &value).map_err(E::custom)
    }

    fn inner(&mut self) -> Writer<'_> {
        Writer { out: self.out, depth: self.depth + 1 }
    }

    fn open<E: Error>(&mut self, bracket: u8) -> Result<(), E> {
        self.out.push(bracket);
        if self.depth < MAX_NESTING { Ok(()) } else { Err(E::custom("nested too deeply")) }
    }

    fn close(&mut self, bracket: u8) {
        self.out.pop_if(|last| *last == b',');
        self.out.push(bracket);
    }

    /// kubectl lets merged keys replace those above them, against YAML's rule. Of several maps the first wins.
    fn merge(&mut self, value: Json<'_>) {
        let maps = if value.is_map() { vec![value] } else { value.items().collect() };
        for (key, field) in maps.into_iter().rev().flat_map(Json::fields) {
            self.out.extend([key.0, ":", field.0, ","].map(str::bytes).into_iter().flatten());
        }
    }
}

impl<'de> DeserializeSeed<'de> for Writer<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars_are_copied {
    ($($visit:ident($scalar:ty)),*) => {$(
        fn $visit<E: Error>(mut self, value: $scalar) -> Result<(), E> {
            self.scalar(value)
        }
    )*};
}

impl<'de> Visitor<'de> for Writer<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    scalars_are_copied!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_str(&str));

    fn visit_unit<E: Error>(mut self) -> Result<(), E> {
        self.scalar(())
    }

    /// kubectl sends `1000.0` and `1e3` as `1000`.
    fn visit_f64<E: Error>(mut self, value: f64) -> Result<(), E> {
        match value.to_string().parse::<i64>() {
            Ok(whole) => self.scalar(whole),
            Err(_) => self.scalar(value),
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        self.open(b'[')?;
        while items.next_element_seed(self.inner())?.is_some() {
            self.out.push(b',');
        }
        self.close(b']');
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<(), A::Error> {
        self.open(b'{')?;
        while let Some(key) = entries.next_key::<String>()? {
            if key == MERGE_KEY {
                let mut merged = Vec::new();
                entries.next_value_seed(Writer { out: &mut merged, depth: self.depth + 1 })?;
                self.merge(Json(str::from_utf8(&merged).map_err(Error::custom)?));
            } else {
                self.scalar(key)?;
                self.out.push(b':');
                entries.next_value_seed(self.inner())?;
                self.out.push(b',');
            }
        }
        self.close(b'}');
        Ok(())
    }
}
