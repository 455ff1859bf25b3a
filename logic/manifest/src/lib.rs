//! Reads manifests as the pods that they would make. No I/O.
//!
//! Text becomes documents of compact JSON (`document`), documents become objects (`object`), and objects become the steps of a
//! [`Script`]: which pods arrive, change or leave.

mod document;
mod input;
mod json;
mod locate;
mod object;
mod place;
mod script;
mod transcode;
mod unplanned;
mod workload;

pub use input::{Input, MAX_FILE_BYTES, MAX_FILE_MIB};
pub use script::{Action, PodName, Script, Spec};
