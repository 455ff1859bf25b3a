//! Waiting on conditions. A check's error says what is not true yet.

use std::env;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

/// Far above what anything takes on an idle host, so that a busy one only makes tests slower.
const PATIENCE_SECONDS: u64 = 240;
/// A check costs the emulated node time that it needs for the very thing awaited.
const PAUSE: Duration = Duration::from_millis(800);

/// Repeats `check` until it succeeds, and gives its last error if it never does.
///
/// The variable `PATIENCE` sets another number of seconds to wait, for one who expects a failure.
pub fn eventually<T>(what: &str, check: impl FnMut() -> Result<T>) -> Result<T> {
    let seconds = env::var("PATIENCE").map_or(Ok(PATIENCE_SECONDS), |text| text.parse());
    within(what, seconds.context("PATIENCE is not a number of seconds")?, check)
}

/// Like [`eventually`], where coming late is itself the fault.
pub fn within<T>(what: &str, seconds: u64, mut check: impl FnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + Duration::from_secs(seconds);
    loop {
        match check() {
            Err(_) if Instant::now() < deadline => sleep(PAUSE),
            outcome => return outcome.with_context(|| format!("gave up waiting until {what}")),
        }
    }
}

/// Shows that something does not happen: `check` must succeed each time, the last one after `seconds` have passed.
pub fn throughout(what: &str, seconds: u64, mut check: impl FnMut() -> Result<()>) -> Result<()> {
    let end = Instant::now() + Duration::from_secs(seconds);
    loop {
        let is_last = Instant::now() >= end;
        check().with_context(|| format!("it did not stay true that {what}"))?;
        if is_last {
            return Ok(());
        }
        sleep(PAUSE);
    }
}
