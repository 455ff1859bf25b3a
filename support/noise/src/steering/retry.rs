//! When to try again after a pass that failed in part. Time is counted in looks.

const MAX_INTERVAL: u32 = 60;

pub(super) struct Retry {
    is_needed: bool,
    interval: u32,
    looks_since_pass: u32,
}

impl Default for Retry {
    fn default() -> Self {
        Self { is_needed: false, interval: 1, looks_since_pass: 0 }
    }
}

impl Retry {
    /// Counts a look, and tells whether a retry is due at it.
    pub(super) fn look(&mut self) -> bool {
        self.looks_since_pass = self.looks_since_pass.saturating_add(1);
        self.is_due()
    }

    fn is_due(&self) -> bool {
        self.is_needed && self.looks_since_pass >= self.interval
    }

    /// The wait doubles with each retry in a row.
    pub(super) fn begin_pass(&mut self) {
        let interval = if self.is_due() { (self.interval * 2).min(MAX_INTERVAL) } else { 1 };
        *self = Self { interval, ..Self::default() };
    }

    pub(super) fn fail(&mut self) {
        self.is_needed = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_a_limit_and_other_passes_start_them_anew() {
        let mut retry = Retry::default();
        let wait = |retry: &mut Retry| {
            retry.begin_pass();
            retry.fail();
            (1..).find(|_| retry.look()).unwrap()
        };
        assert_eq!([(); 8].map(|()| wait(&mut retry)), [1, 2, 4, 8, 16, 32, 60, 60]);
        retry.begin_pass();
        assert!((0..100).all(|_| !retry.look()));
        assert_eq!(wait(&mut retry), 1);
    }
}
