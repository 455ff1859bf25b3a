//! The node reads no clock: it is given the time, and says when it next needs to be asked.

use std::cell::Cell;

use jiff::{SignedDuration, Timestamp};

#[derive(Debug)]
pub(crate) struct Clock {
    pub now: Timestamp,
    wake: Cell<Option<Timestamp>>,
}

impl Clock {
    pub(crate) fn at(now: Timestamp) -> Self {
        Self { now, wake: Cell::new(None) }
    }

    /// The earliest moment at which an answer of [`Self::passed`] changes.
    pub(crate) fn wake(&self) -> Option<Timestamp> {
        self.wake.get()
    }

    /// Whether `wait` has passed since `start`. If not, the node asks to be woken when it has.
    pub(crate) fn passed(&self, start: Timestamp, wait: SignedDuration) -> bool {
        let due = start.checked_add(wait).unwrap_or(Timestamp::MAX);
        if due > self.now {
            self.wake.set(Some(self.wake().map_or(due, |wake| wake.min(due))));
        }
        due <= self.now
    }

    /// Whether something last done at `last` is older than `age`. Asks for no wake-up.
    pub(crate) fn is_stale(&self, last: Option<Timestamp>, age: SignedDuration) -> bool {
        last.is_none_or(|last| self.now.duration_since(last) >= age)
    }
}
