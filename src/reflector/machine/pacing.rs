//! When the next request may go: a jittered exponential backoff that healthy time wears down, and the server's wishes.

use super::verdict::Wait;
use std::time::Duration;

/// The base halves for each healthy stretch of this length. So a link that fails once a minute always meets the first
/// wait, while a server that fails every few seconds still slows its clients down.
const HALF_LIFE: Duration = Duration::from_secs(15);
/// A mistaken `Retry-After` must not end the watch for good.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(super) struct Pacing {
    first: Duration,
    max: Duration,
    base: Duration,
    backoff_until: Duration,
    /// What the server or the polling period asks for. Nothing shortens this wait.
    floor_until: Duration,
    /// A request has failed, and none has been answered since.
    pub is_retrying: bool,
    /// `retry_now` came while a request was in flight, which may yet fail for the old reason.
    pub skips_next_backoff: bool,
    rng: fastrand::Rng,
}

impl Pacing {
    pub fn new((first, max): (Duration, Duration), rng: fastrand::Rng) -> Self {
        Self { first, max, base: first, rng, ..Self::default() }
    }

    pub fn ready_at(&self) -> Duration {
        self.backoff_until.max(self.floor_until)
    }

    pub fn start(&mut self, wait: Wait, now: Duration) {
        match wait {
            Wait::None => {}
            Wait::Backoff => {
                if !std::mem::take(&mut self.skips_next_backoff) {
                    self.backoff_until = now + self.base.mul_f64(1.0 + self.rng.f64());
                }
                self.base = (self.base * 2).min(self.max);
                self.is_retrying = true;
            }
            Wait::FirstBackoff => self.backoff_until = now + self.first.mul_f64(1.0 + self.rng.f64()),
            Wait::Poll(period) => {
                self.floor_until = self.floor_until.max(now + period);
                self.note_healthy(period);
            }
        }
    }

    /// The jitter keeps clients that were all told the same from coming back at once.
    pub fn note_retry_after(&mut self, wait: Duration, now: Duration) {
        self.floor_until = now + wait.min(MAX_RETRY_AFTER).mul_f64(1.0 + self.rng.f64() / 4.0);
    }

    pub fn note_answer(&mut self) {
        self.is_retrying = false;
        self.skips_next_backoff = false;
    }

    pub fn note_healthy(&mut self, time: Duration) {
        self.base = self.base.mul_f64((-time.div_duration_f64(HALF_LIFE)).exp2()).max(self.first);
    }

    /// Takes back the doublings of failures that have been overcome.
    pub fn forgive(&mut self, failures: u8) {
        self.note_healthy(HALF_LIFE * failures.into());
    }

    pub fn skip_backoff(&mut self) {
        self.backoff_until = Duration::ZERO;
    }

    pub fn start_over(&mut self) {
        self.base = self.first;
        self.skip_backoff();
    }
}
