//! Wall time that never steps, so that setting the node's clock neither fires nor stalls a timer.

use std::time::Instant;

use jiff::Timestamp;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock {
    wall: Timestamp,
    started: Instant,
}

impl Clock {
    pub(crate) fn start() -> Self {
        Self { wall: Timestamp::now(), started: Instant::now() }
    }

    pub(crate) fn now(self) -> Timestamp {
        self.wall.checked_add(self.started.elapsed()).unwrap_or(Timestamp::MAX)
    }

    pub(crate) fn instant(self, at: Timestamp) -> Instant {
        self.started + at.duration_since(self.wall).try_into().unwrap_or_default()
    }
}
