//! Jittered exponential backoff that healthy time wears down.

use std::time::Duration;

/// The base halves for each healthy stretch of this length. So a link that fails once a minute always meets the first
/// wait, while a server that fails every few seconds still slows its clients down.
const HALF_LIFE: Duration = Duration::from_secs(15);

pub(super) struct Backoff {
    first: Duration,
    max: Duration,
    base: Duration,
}

impl Backoff {
    pub fn new((first, max): (Duration, Duration)) -> Self {
        Self { first, max, base: first }
    }

    pub fn note_healthy(&mut self, time: Duration) {
        self.halve(time.div_duration_f64(HALF_LIFE));
    }

    /// Takes back the doublings of failures that have been overcome.
    pub fn forgive(&mut self, failures: u8) {
        self.halve(failures.into());
    }

    fn halve(&mut self, times: f64) {
        self.base = self.base.mul_f64((-times).exp2()).max(self.first);
    }

    pub fn reset(&mut self) {
        self.base = self.first;
    }

    /// `jitter` is in `0.0..1.0`.
    pub fn next_wait(&mut self, jitter: f64) -> Duration {
        let wait = self.base.mul_f64(1.0 + jitter);
        self.base = (self.base * 2).min(self.max);
        wait
    }

    /// The wait after a first failure. It does not count as one.
    pub fn first_wait(&self, jitter: f64) -> Duration {
        self.first.mul_f64(1.0 + jitter)
    }
}
