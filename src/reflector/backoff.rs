//! Jittered exponential backoff that resets only after a healthy period.

use std::time::Duration;

/// client-go's constants: waits start at 0.8 to 1.6 s, and end at 30 to 60 s.
pub(super) const FIRST_BASE: Duration = Duration::from_millis(800);
pub(super) const MAX_BASE: Duration = Duration::from_secs(30);
const HEALTHY_PERIOD: Duration = Duration::from_secs(120);

pub(super) struct Backoff {
    first: Duration,
    max: Duration,
    base: Duration,
    healthy_since: Option<Duration>,
}

impl Backoff {
    pub fn new(first: Duration, max: Duration) -> Self {
        Self { first, max, base: first, healthy_since: None }
    }

    pub fn note_healthy(&mut self, now: Duration) {
        self.healthy_since.get_or_insert(now);
    }

    /// Ends the healthy period, if there was one.
    pub fn note_failure(&mut self, now: Duration) {
        if self.healthy_since.take().is_some_and(|since| now.saturating_sub(since) >= HEALTHY_PERIOD) {
            self.base = self.first;
        }
    }

    /// `jitter` is in `0.0..1.0`.
    pub fn next_wait(&mut self, jitter: f64) -> Duration {
        let wait = self.base.mul_f64(1.0 + jitter);
        self.base = (self.base * 2).min(self.max);
        wait
    }
}
