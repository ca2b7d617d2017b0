//! Where in the server's history the receiver is, and so where a watch must resume.
//!
//! A watch from a version skips every event of that version. There are two reasons to *look back*: to resume from just
//! before the version, and drop the events that come twice.
//!
//! - Several events can share a version, as when Events expire together (kubernetes/kubernetes#110210), and a
//!   connection can end between them.
//! - A restored server hands out its versions again. After a reconnection the receiver's last event is the *witness*:
//!   a server that does not send it again has another history.

use super::{repeats::Repeats, watchdog::Outcome};
use crate::wire::{EventType, Item, compare_versions};
use std::{cmp::Ordering, time::Duration};

/// Besides the events of the latest version, this many are remembered, for servers that repeat more than was asked.
const EARLIER_EVENTS: usize = 32;
/// A watch that ends properly after this much silence was not in the middle of a version.
const SETTLING_TIME: Duration = Duration::from_secs(30);

/// What brought the receiver to its version.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Tail {
    /// A snapshot or a bookmark, which leaves nothing to look back at.
    #[default]
    Mark,
    Event,
    /// An event that may have siblings still to come: a delete, or any event if the server is known to share versions.
    OpenEvent,
}

/// What an event or a bookmark means to the receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sighting {
    New,
    Repeat,
    /// The watch has reached the witness's version without the witness.
    OtherHistory,
}

#[derive(Default)]
pub(super) struct Position {
    version: String,
    previous: String,
    tail: Tail,
    shares_versions: bool,
    awaits_witness: bool,
    /// Set from a resumption before `version` until the watch has passed that version again.
    pub is_looking_back: bool,
    /// Whether the watch in flight has brought an event that is no repeat, and the version at which it began.
    pub has_new_events: bool,
    began_at: String,
    repeats: Repeats,
}

impl Position {
    pub fn version(&self) -> &str {
        &self.version
    }

    pub fn has_advanced(&self) -> bool {
        self.has_new_events || self.version != self.began_at
    }

    pub fn awaits_witness(&self) -> bool {
        self.awaits_witness
    }

    /// Whether the receiver has every event of its version.
    pub fn is_settled(&self) -> bool {
        self.tail != Tail::OpenEvent
    }

    pub fn note_snapshot(&mut self, version: &str) {
        let shares_versions = self.shares_versions;
        *self = Self { version: version.into(), began_at: version.into(), shares_versions, ..Self::default() };
    }

    /// The next watch may reach another history.
    pub fn note_reconnection(&mut self) {
        self.awaits_witness = self.tail != Tail::Mark && self.version_before().is_some();
    }

    /// The version for the next watch.
    pub fn resume(&mut self) -> String {
        self.repeats.rewind();
        self.has_new_events = false;
        self.began_at.clone_from(&self.version);
        let before = self.version_before().filter(|_| self.awaits_witness || !self.is_settled());
        self.is_looking_back = before.is_some();
        before.unwrap_or_else(|| self.version.clone())
    }

    /// The number just below is better than the previous version, which may be long expired.
    fn version_before(&self) -> Option<String> {
        let below = self.version.parse::<u64>().ok().and_then(|number| number.checked_sub(1));
        let before = below.map_or_else(|| self.previous.clone(), |number| number.to_string());
        is_place(&before).then_some(before)
    }

    pub fn note_event(&mut self, kind: EventType, item: &Item) -> Sighting {
        let version = item.head.version();
        if self.repeats.take(kind, item) {
            self.awaits_witness &= version != self.version;
            return Sighting::Repeat;
        }
        if self.awaits_witness && has_reached(version, &self.version) {
            return Sighting::OtherHistory;
        }
        // A watch from no particular version begins with the current objects, in no order.
        if version.is_empty() || (!is_place(&self.version) && kind == EventType::Added) {
            return Sighting::New;
        }
        if version == self.version {
            if self.tail == Tail::Mark {
                return Sighting::New;
            }
            self.shares_versions = true;
        } else if self.move_to(version) == Some(Ordering::Less) {
            return Sighting::New;
        }
        self.tail = if self.shares_versions || kind == EventType::Deleted { Tail::OpenEvent } else { Tail::Event };
        self.has_new_events = true;
        self.repeats.note(kind, item);
        Sighting::New
    }

    pub fn note_bookmark(&mut self, version: &str) -> Sighting {
        let is_behind = compare_versions(version, &self.version).map_or(version == self.previous, Ordering::is_lt);
        if self.is_looking_back && is_behind {
            return Sighting::Repeat;
        }
        if self.awaits_witness && has_reached(version, &self.version) {
            return Sighting::OtherHistory;
        }
        if !version.is_empty() && version != self.version {
            self.move_to(version);
        }
        Sighting::New
    }

    /// Returns how the new version compares with the old. Once something new has come, nothing that follows may be
    /// dropped as a repeat: it might be what undoes an old event that was not recognized.
    fn move_to(&mut self, version: &str) -> Option<Ordering> {
        std::mem::swap(&mut self.version, &mut self.previous);
        version.clone_into(&mut self.version);
        self.tail = Tail::Mark;
        self.is_looking_back = false;
        self.awaits_witness = false;
        self.repeats.expect_none();
        self.repeats.keep_latest(EARLIER_EVENTS);
        compare_versions(&self.version, &self.previous)
    }

    pub fn note_watch_end(&mut self, outcome: &Outcome) {
        // Siblings that are in the history already come without a pause, so a look back needs little silence.
        let is_complete = outcome.is_idle() && (self.is_looking_back || outcome.silence >= SETTLING_TIME);
        if is_complete && self.tail == Tail::OpenEvent {
            self.tail = Tail::Event;
        }
    }
}

/// Whether a version names a place in the history. The others mean "any" and "the latest".
pub(super) fn is_place(version: &str) -> bool {
    !matches!(version, "" | "0")
}

pub(super) fn has_reached(version: &str, goal: &str) -> bool {
    version == goal || compare_versions(version, goal) == Some(Ordering::Greater)
}
