//! Finds the program under test.

use std::path::PathBuf;
use std::{env, io};

/// `$NUMAPOD_BIN`, or else the `numapod` that `cargo build --release` leaves beside the running benchmark.
pub fn release_binary() -> io::Result<PathBuf> {
    let built = env::current_exe()?.ancestors().nth(2).map(|folder| folder.join("numapod"));
    let binary = env::var_os("NUMAPOD_BIN").map(PathBuf::from).or(built).filter(|binary| binary.is_file());
    binary.ok_or_else(|| io::Error::other("there is no release binary: try `make build`"))
}
