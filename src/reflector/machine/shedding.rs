//! Gives back the buffer that a snapshot has grown.
//!
//! An HTTP/1 connection keeps its largest read buffer, up to half a megabyte, and the watch goes on to use that
//! connection for good. So once the watch is quiet it is closed, and opened again on another.

use super::verdict::{Next, Verdict};
use std::time::Duration;

/// A server keeps at least 75 s of history, so a version that was current this long ago can surely be watched from.
const FRESH_TIME: Duration = Duration::from_secs(30);
/// The extra request stays out of the burst of a start or a relist, and a program that is soon done never makes it.
const DELAY: Duration = Duration::from_secs(15);
const QUIET_TIME: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Default, PartialEq)]
enum Step {
    #[default]
    Needless,
    Wanted,
    /// The watch in flight follows a shedding.
    OnTrial,
    /// Shedding has cost a relist once, and is not worth another.
    GivenUp,
}

#[derive(Default)]
pub(super) struct Shedding {
    step: Step,
    /// The receiver's version was the server's at this time, or later. If `None`, the next bookmark tells.
    fresh_at: Option<Duration>,
}

impl Shedding {
    /// A snapshot that is no consistent read may come from a cache that lags.
    pub fn note_snapshot_request(&mut self, is_consistent: bool, now: Duration) {
        self.fresh_at = is_consistent.then_some(now);
    }

    pub fn note_large_response(&mut self) {
        if self.step != Step::GivenUp {
            self.step = Step::Wanted;
        }
    }

    pub fn note_bookmark(&mut self, now: Duration) {
        self.fresh_at.get_or_insert(now);
    }

    pub fn note_watch_end(&mut self, was_expired: bool) {
        if self.step == Step::OnTrial {
            self.step = if was_expired { Step::GivenUp } else { Step::Needless };
        }
    }

    pub fn due_at(&self, quiet_since: Duration) -> Option<Duration> {
        (self.step == Step::Wanted).then_some((quiet_since + QUIET_TIME).max(self.fresh_at? + DELAY))
    }

    pub fn judge(&mut self, now: Duration) -> Option<Verdict> {
        self.fresh_at = self.fresh_at.filter(|&at| now <= at + FRESH_TIME);
        self.fresh_at?;
        self.step = Step::OnTrial;
        Some(Next::Watch.because("the connection's buffer has grown large"))
    }
}
