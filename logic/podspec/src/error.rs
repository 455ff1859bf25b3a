use crate::quantity;

/// Why an object cannot be read. Each message is one line that starts with the field at fault.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{field}: {text} {cause}")]
    Quantity { field: String, text: String, cause: quantity::Error },
    /// The API server would refuse the pod.
    #[error("{field}: {problem}")]
    Invalid { field: String, problem: String },
}
