//! One YAML document of a manifest.
//!
//! The last of two equal keys wins, as with kubectl. At the top of a document that would lose a whole object
//! in silence, when files were joined without `---`, so there it is noted.

use std::fmt;

use serde::de::value::SeqAccessDeserializer;
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use serde_saphyr::DuplicateKeyPolicy;

/// As kubectl does. Helm charts often write a label twice.
pub(crate) const DUPLICATE_KEYS: DuplicateKeyPolicy = DuplicateKeyPolicy::LastWins;

#[derive(Default)]
pub(crate) struct Document {
    pub value: Value,
    pub repeated_key: Option<String>,
}

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Document {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Kubernetes object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        let mut fields = Map::new();
        while let Some((key, value)) = entries.next_entry::<String, Value>()? {
            if fields.insert(key.clone(), value).is_some() {
                self.repeated_key.get_or_insert(key);
            }
        }
        Ok(Self { value: fields.into(), ..self })
    }

    // Lists and text are refused later, where the line is known.

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self, A::Error> {
        Ok(Self { value: Value::deserialize(SeqAccessDeserializer::new(items))?, ..self })
    }

    fn visit_str<E>(self, text: &str) -> Result<Self, E> {
        Ok(Self { value: text.into(), ..self })
    }
}
