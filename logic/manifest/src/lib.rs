//! Reads manifests as the pods that they would make. No I/O.
//!
//! Text becomes documents (`input`), documents become objects (`object`), and objects become the steps of a
//! [`Script`]: which pods arrive, change or leave.

mod document;
mod input;
mod locate;
mod object;
mod script;

pub use input::{Input, MAX_FILE_BYTES, MAX_FILE_MIB};
pub use script::{Action, PodName, Script, Spec};
