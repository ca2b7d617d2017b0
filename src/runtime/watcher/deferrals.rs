//! Rides out 429, 503 and 504 with no error item, as a program on kube's default `Client` is used to.
//!
//! That client retries those statuses within one request. The reflector keeps out of those retries and makes its own.

use crate::reflector::{Cause, Ending, Failure};
use std::time::Duration;
use tokio::time::Instant;

const KUBE_RETRIES: u32 = 15;
/// The most that kube's waits come to: they start at 5 ms and double, and jitter may triple each.
const KUBE_BACKOFFS: Duration = Duration::from_millis(3 * (5 << KUBE_RETRIES));

/// A run of such answers.
#[derive(Default)]
pub(super) struct Deferrals {
    count: u32,
    /// By this time kube would have given up.
    hidden_until: Option<Instant>,
}

impl Deferrals {
    /// Returns whether the failure is to be kept from the caller. One that is not ends the run.
    pub fn hides(&mut self, failure: &Failure) -> bool {
        let is_hidden = match (failure.ending, &failure.cause) {
            (Ending::Status { in_body: false, retry_after, .. }, Cause::Status(status)) => {
                matches!(status.code, 429 | 503 | 504) && self.note(retry_after)
            }
            _ => false,
        };
        if !is_hidden {
            *self = Self::default();
        }
        is_hidden
    }

    fn note(&mut self, retry_after: Duration) -> bool {
        let hidden_until = self.hidden_until.get_or_insert_with(|| Instant::now() + KUBE_BACKOFFS);
        self.count += 1;
        if self.count <= KUBE_RETRIES {
            *hidden_until += retry_after.min(Duration::from_secs(u32::MAX.into()));
        }
        self.count <= KUBE_RETRIES || Instant::now() < *hidden_until
    }
}
