//! The node reads no clock: it is told the time, and says when it next needs to be asked.

use jiff::{SignedDuration, Timestamp};

#[derive(Clone, Debug, Default)]
pub(crate) struct Clock {
    pub now: Timestamp,
    pub wake: Option<Timestamp>,
}

impl Clock {
    /// Whether `wait` has passed since `start`. If not, the node asks to be woken when it has.
    pub(crate) fn passed(&mut self, start: Timestamp, wait: SignedDuration) -> bool {
        let due = start.checked_add(wait).unwrap_or(Timestamp::MAX);
        if due > self.now {
            self.wake = Some(self.wake.map_or(due, |wake| wake.min(due)));
        }
        due <= self.now
    }

    /// Whether something last done at `last` is older than `age`. Asks for no wake-up.
    pub(crate) fn is_stale(&self, last: Option<Timestamp>, age: SignedDuration) -> bool {
        last.is_none_or(|last| self.now.duration_since(last) >= age)
    }
}

/// `first`, doubled `doublings` times, and no more than `limit`.
pub(crate) fn backoff(first: SignedDuration, doublings: u32, limit: SignedDuration) -> SignedDuration {
    first.saturating_mul(1 << doublings.min(16)).min(limit)
}
