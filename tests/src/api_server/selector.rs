//! Which objects a list or watch asks for.

use super::object::{FIELDS, Key, Object};
use super::request::{Refusal, Request};

struct Requirement {
    name: String,
    /// `None` asks only that the name is present.
    values: Option<Vec<String>>,
    negated: bool,
}

impl Requirement {
    fn parse(text: &str) -> Self {
        let operators = [(" notin ", true), (" in ", false), ("!=", true), ("==", false), ("=", false)];
        for (operator, negated) in operators {
            if let Some((name, values)) = text.split_once(operator) {
                let values = values.trim_matches(['(', ')', ' ']).split(',').map(|value| value.trim().to_owned());
                return Self { name: name.trim().to_owned(), values: Some(values.collect()), negated };
            }
        }
        Self { name: text.trim_start_matches('!').to_owned(), values: None, negated: text.starts_with('!') }
    }

    fn accepts(&self, value: Option<&str>) -> bool {
        let listed = |value| self.values.as_ref().is_none_or(|values| values.iter().any(|listed| listed == value));
        value.is_some_and(listed) != self.negated
    }
}

fn requirements(selector: &str) -> Vec<Requirement> {
    let mut in_set = false;
    let separator = |character| {
        in_set = character == '(' || (in_set && character != ')');
        character == ',' && !in_set
    };
    selector.split(separator).map(str::trim).filter(|text| !text.is_empty()).map(Requirement::parse).collect()
}

pub(super) struct Selector {
    plural: String,
    namespace: String,
    labels: Vec<Requirement>,
    fields: Vec<Requirement>,
}

impl Selector {
    pub(super) fn of(request: &Request) -> Result<Self, Refusal> {
        let fields = requirements(request.parameter("fieldSelector"));
        if let Some(field) = fields.iter().find(|field| !FIELDS.contains(&field.name.as_str())) {
            return Err(Refusal::new(400, &format!("field label not supported: {}", field.name)));
        }
        let labels = requirements(request.parameter("labelSelector"));
        Ok(Self { plural: request.plural.clone(), namespace: request.namespace.clone(), labels, fields })
    }

    pub(super) fn matches(&self, key: &Key, object: &Object) -> bool {
        key.plural == self.plural
            && (self.namespace.is_empty() || key.namespace == self.namespace)
            && self.labels.iter().all(|label| label.accepts(object.label(&label.name)))
            && self.fields.iter().all(|field| field.accepts(Some(object.field(&field.name))))
    }
}
