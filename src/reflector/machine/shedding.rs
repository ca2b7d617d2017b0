//! Gives back the buffer that a snapshot has grown.
//!
//! An HTTP/1 connection keeps its largest read buffer, up to half a megabyte, and the watch goes on to use that
//! connection for good. So once the watch is quiet it is closed, and opened again on another.

use super::{Machine, position::is_place, watching::QUIET_TIME};
use std::time::Duration;

/// A server keeps at least 75 s of history, so a version that was current this long ago can surely be watched from.
const FRESH_TIME: Duration = Duration::from_secs(30);
/// The extra request stays out of the burst of a start or a relist, and a program that is soon done never makes it.
const DELAY: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(super) struct Shedding {
    is_wanted: bool,
    /// The receiver's version was the server's at this time, or later.
    fresh_at: Duration,
    /// The watch went quiet on a version that may have expired. The next bookmark gives a fresh one.
    awaits_bookmark: bool,
    /// The watch in flight follows a shedding.
    is_on_trial: bool,
    /// It has cost a relist once, and is not worth another.
    is_given_up: bool,
}

impl Shedding {
    /// A snapshot that need not be the latest may come from a cache that lags.
    pub fn note_snapshot_start(&mut self, is_latest: bool, now: Duration) {
        *self = Self { fresh_at: now, awaits_bookmark: !is_latest, is_given_up: self.is_given_up, ..Self::default() };
    }

    pub fn note_bookmark(&mut self, now: Duration) {
        if std::mem::take(&mut self.awaits_bookmark) {
            self.fresh_at = now;
        }
    }

    pub fn note_watch_end(&mut self, was_expired: bool) {
        self.is_given_up |= std::mem::take(&mut self.is_on_trial) && was_expired;
    }
}

impl Machine {
    /// The response in flight is large enough to have grown its connection's buffer.
    pub fn handle_large_response(&mut self) {
        self.shedding.is_wanted |= !self.is_watching() && !self.shedding.is_given_up;
    }

    pub(super) fn shed_at(&self) -> Option<Duration> {
        let Shedding { is_wanted: true, awaits_bookmark: false, .. } = self.shedding else { return None };
        let is_settled = self.is_watching()
            && self.watches.recovery.is_none()
            && is_place(self.position.version())
            && !self.watches.list_had_no_version;
        let quiet_at = self.watchdog.as_ref().filter(|_| is_settled)?.quiet_since()? + QUIET_TIME;
        Some(quiet_at.max(self.shedding.fresh_at + DELAY))
    }

    pub(super) fn shed(&mut self, now: Duration) {
        if now > self.shedding.fresh_at + FRESH_TIME {
            self.shedding.awaits_bookmark = true;
            return;
        }
        (self.shedding.is_wanted, self.shedding.is_on_trial) = (false, true);
        self.close();
    }
}
