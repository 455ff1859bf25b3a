//! The `PodResizePolicy` resource as it is on the wire.
//!
//! Whatever the schema admits must deserialize, or one policy would hide the whole list. So quantities, durations
//! and the selector stay text here, and `policy` reads them. Doc comments become the text of `kubectl explain`.

mod size;
mod spec;
mod status;

use kube::CustomResourceExt;
use serde_json::Value;

pub use self::size::Size;
pub use self::spec::*;
pub use self::status::*;

/// The pod annotation whose every new value resumes a paused pod. Keys under `numapod.io/` itself are the agent's.
pub const RESUME_ANNOTATION: &str = "resize.numapod.io/resume";

/// The `CustomResourceDefinition`, as the chart ships it.
pub fn definition() -> Result<Value, serde_json::Error> {
    let mut definition = serde_json::to_value(PodResizePolicy::crd())?;
    drop_unsigned_formats(&mut definition);
    Ok(definition)
}

/// The API server knows no unsigned formats, and warns about each one.
fn drop_unsigned_formats(schema: &mut Value) {
    match schema {
        Value::Object(fields) => {
            fields.retain(|name, value| name != "format" || !value.as_str().is_some_and(|it| it.starts_with("uint")));
            fields.values_mut().for_each(drop_unsigned_formats);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_unsigned_formats),
        _ => {}
    }
}
