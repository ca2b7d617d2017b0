//! What follows the end of a watch.

use super::{
    position::Position,
    verdict::{Next, Severity, Verdict, Wait},
    watchdog::Outcome,
};
use crate::reflector::{
    WatchOptions,
    ending::{Class, Ending},
};
use std::time::Duration;

const FRUITLESS_WATCHES_BEFORE_RELIST: u8 = 3;
/// With the backoff between them, so many take about five minutes.
const FRUITLESS_WATCHES_BEFORE_LOSING_EVENTS: u8 = 12;

/// The watches since the last snapshot.
#[derive(Default)]
pub(super) struct Watches {
    /// Some aggregated servers list with no resourceVersion. Such a server has no history to resume from.
    pub list_had_no_version: bool,
    /// The period at which the resource is listed, once the server has said that it cannot be watched.
    pub polled_every: Option<Duration>,
    /// A backoff has been waited out since the last watch ended.
    pub follows_backoff: bool,
    /// How long the watch in flight must be quiet before it gives way to a check.
    pub pause_before_check: Duration,
    /// The last watch that ran its time has moved the receiver's version.
    was_moving: bool,
    /// Watches in a row that ended before they could bring anything new.
    fruitless: u8,
}

impl Watches {
    pub fn note_snapshot(&mut self, version: &str) {
        *self = Self { list_had_no_version: version.is_empty(), polled_every: self.polled_every, ..Self::default() };
    }

    pub fn judge(&mut self, outcome: &Outcome, position: &Position, options: &WatchOptions) -> Verdict {
        let follows_backoff = std::mem::take(&mut self.follows_backoff);
        self.pause_before_check = Duration::ZERO;
        let ending = outcome.ending;
        match ending {
            _ if ending.broke_off() => self.judge_break(outcome, position, options),
            _ if ending.may_pass() => self.reconnect().after_failure("the watch did not get through"),
            _ if self.shows_not_watchable(ending, position) => {
                self.polled_every = options.relists.period();
                let verdict = Next::LatestSnapshot.after_failure("the resource cannot be watched");
                self.poll().unwrap_or(verdict.reported_as(Severity::NotWatchable))
            }
            Ending::Malformed => Next::LatestSnapshot.after_failure("the watch cannot be read"),
            // The outage has already slowed the clients down and spread them out.
            _ if ending.is_expiry() && follows_backoff && !position.has_advanced() => {
                let verdict = Next::Snapshot.because("the receiver's version has expired during an outage");
                verdict.waiting(Wait::FirstBackoff).reported_as(Severity::Routine)
            }
            _ if options.needs_every_delete && !ending.rejects_version() => {
                if position.has_advanced() {
                    self.fruitless = 0;
                }
                self.after_fruitless_watch(options).after_failure("the server has refused the watch")
            }
            _ => Next::Snapshot.after_failure("the server has refused the watch"),
        }
    }

    fn after_fruitless_watch(&mut self, options: &WatchOptions) -> Next {
        self.fruitless = self.fruitless.saturating_add(1);
        let limit = if options.needs_every_delete {
            FRUITLESS_WATCHES_BEFORE_LOSING_EVENTS
        } else {
            FRUITLESS_WATCHES_BEFORE_RELIST
        };
        if self.fruitless >= limit { Next::Snapshot } else { self.reconnect() }
    }

    /// What takes the place of a watch, if the resource is polled.
    pub fn poll(&self) -> Option<Verdict> {
        Some(Next::LatestSnapshot.because("the resource is polled").waiting(Wait::Poll(self.polled_every?)))
    }

    pub fn reconnect(&self) -> Next {
        if self.list_had_no_version { Next::Snapshot } else { Next::Reconnect }
    }

    fn judge_break(&mut self, outcome: &Outcome, position: &Position, options: &WatchOptions) -> Verdict {
        // A link that never gets past the events that it has to repeat would otherwise hold the cache back for ever.
        let was_still_repeating = position.is_looking_back && !outcome.is_clean() && outcome.was_busy();
        if !position.has_advanced() && (outcome.is_short() || was_still_repeating) {
            let next = self.after_fruitless_watch(options);
            return next.after_failure("the watch ended before it brought anything").reported_as(Severity::Routine);
        }
        self.fruitless = 0;
        if position.awaits_witness() && outcome.is_drained(position.has_new_events) {
            return missing_witness();
        }
        let verdict = if outcome.is_on_time() && !position.version().is_empty() {
            // Even so this watch may have reached another server. One that is behind sends no event and no bookmark.
            let was_moving = std::mem::replace(&mut self.was_moving, position.has_advanced());
            if was_moving && !self.was_moving {
                Next::Check { is_consistent: false }.because("the server has fallen silent")
            } else {
                Next::Watch.because("the watch has run its time")
            }
        } else {
            // A server that shuts down may end its watches properly, and come back restored.
            self.reconnect().because("the watch did not end at its timeout")
        };
        verdict.routine_if(outcome.ending != Ending::Closed)
    }

    /// A list with no version is a hint that there is no watch, so any refusal to understand one then confirms it.
    fn shows_not_watchable(&self, ending: Ending, position: &Position) -> bool {
        match ending {
            Ending::Status { class: Class::MethodNotAllowed, .. } => true,
            Ending::Status { class: Class::Forbidden, .. } | Ending::Status { in_body: true, .. } => false,
            _ => self.list_had_no_version && !position.has_advanced(),
        }
    }
}

/// The verdict on a watch that should have repeated the receiver's last event, and has not.
pub(super) fn missing_witness() -> Verdict {
    Next::WholeSnapshot.because("the server's history lacks the cache's last event").reported_as(Severity::Restored)
}
