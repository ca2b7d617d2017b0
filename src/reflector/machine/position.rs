//! Where in the server's history the receiver is, and so where a watch must resume.
//!
//! A watch from a version skips every event of that version. But several events can share one, as when Events expire
//! together, and a connection can end between them. So while the latest version may be incomplete, the watch resumes
//! from just before it, and the events that come twice are dropped.

use super::repeats::Repeats;
use crate::wire::{EventType, Item, compare_versions};
use std::{cmp::Ordering, time::Duration};

/// Besides the events of the latest version, this many are remembered, for servers that repeat more than was asked.
const EARLIER_EVENTS: usize = 32;
/// A watch that ends properly after this much silence was not in the middle of a version.
const SETTLING_TIME: Duration = Duration::from_secs(30);

/// Whether all events of the latest version have come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Completeness {
    #[default]
    Certain,
    /// Its one event was no delete, and this server has not been seen to share versions. It is worth one look.
    Likely,
    Doubtful,
}

#[derive(Default)]
pub(super) struct Position {
    version: String,
    previous: String,
    completeness: Completeness,
    shares_versions: bool,
    /// Set from a resumption before `version` until the watch has passed it again.
    is_stepped_back: bool,
    has_seen_repeat: bool,
    /// Counts the events that moved the position on or added to its version.
    events: u64,
    repeats: Repeats,
}

/// Two marks are equal if the watch brought nothing new in between, whatever it sent.
#[derive(Default, PartialEq)]
pub(super) struct Mark(String, u64);

impl Position {
    pub fn version(&self) -> &str {
        &self.version
    }

    pub fn mark(&self) -> Mark {
        Mark(self.version.clone(), self.events)
    }

    pub fn is_stepped_back(&self) -> bool {
        self.is_stepped_back
    }

    pub fn may_lack_siblings(&self) -> bool {
        self.completeness == Completeness::Doubtful
    }

    pub fn note_snapshot(&mut self, version: &str) {
        *self = Self { version: version.to_owned(), shares_versions: self.shares_versions, ..Self::default() };
    }

    /// The version for the next watch.
    pub fn resume(&mut self) -> String {
        self.repeats.rewind();
        let before = self.version_before().filter(|_| self.completeness != Completeness::Certain);
        (self.is_stepped_back, self.has_seen_repeat) = (before.is_some(), false);
        before.unwrap_or_else(|| self.version.clone())
    }

    /// The number just below is better than the previous version, which may be long expired.
    fn version_before(&self) -> Option<String> {
        let below = self.version.parse::<u64>().ok().and_then(|number| number.checked_sub(1));
        Some(below.map_or_else(|| self.previous.clone(), |number| number.to_string()))
            .filter(|version| is_place(version))
    }

    pub fn expects_repeats(&self) -> bool {
        self.repeats.expects_any()
    }

    pub fn is_repeat(&mut self, kind: EventType, item: &Item) -> bool {
        let is_repeat = self.repeats.take(kind, item);
        self.has_seen_repeat |= is_repeat;
        is_repeat
    }

    /// Notes an event that is no repeat.
    pub fn note_event(&mut self, kind: EventType, item: &Item) {
        let version = item.head.version();
        // A watch from no particular version begins with the current objects, in no order.
        if version.is_empty() || (!is_place(&self.version) && kind == EventType::Added) {
            return;
        }
        if version == self.version {
            if self.completeness == Completeness::Certain {
                return;
            }
            self.shares_versions = true;
        } else if self.move_to(version) == Some(Ordering::Less) {
            return;
        }
        let may_have_siblings = self.shares_versions || kind == EventType::Deleted;
        self.completeness = if may_have_siblings { Completeness::Doubtful } else { Completeness::Likely };
        self.events += 1;
        self.repeats.note(kind, item);
    }

    /// Returns false if the bookmark is from the stretch that is being read again.
    pub fn note_bookmark(&mut self, version: &str) -> bool {
        if version.is_empty() || version == self.version {
            return true;
        }
        if self.is_stepped_back
            && compare_versions(version, &self.version).map_or(version == self.previous, Ordering::is_lt)
        {
            return false;
        }
        self.move_to(version);
        true
    }

    /// Returns how the new version compares with the old. Once something new has come, nothing that follows may be
    /// dropped as a repeat: it might be what undoes an old event that was not recognized.
    fn move_to(&mut self, version: &str) -> Option<Ordering> {
        std::mem::swap(&mut self.version, &mut self.previous);
        version.clone_into(&mut self.version);
        (self.completeness, self.is_stepped_back, self.has_seen_repeat) = (Completeness::Certain, false, false);
        self.repeats.expect_none();
        self.repeats.keep_latest(EARLIER_EVENTS);
        compare_versions(&self.version, &self.previous)
    }

    /// Notes the end of a watch. `clean_after` is the silence before it, if it ended properly and between events.
    pub fn note_end(&mut self, clean_after: Option<Duration>) {
        let is_complete = match self.completeness {
            Completeness::Certain => true,
            Completeness::Likely => clean_after.is_some() || self.has_seen_repeat,
            Completeness::Doubtful => clean_after.is_some_and(|silence| silence >= SETTLING_TIME),
        };
        if is_complete {
            self.completeness = Completeness::Certain;
        }
    }

    /// The version before has expired. Returns whether this one is worth trying, rather than a snapshot.
    pub fn give_up_looking_back(&mut self) -> bool {
        let was_only_a_look = self.is_stepped_back && self.completeness == Completeness::Likely;
        if was_only_a_look {
            self.completeness = Completeness::Certain;
        }
        was_only_a_look
    }
}

/// Whether a version names a place in the history. The others mean "any" and "the latest".
pub(super) fn is_place(version: &str) -> bool {
    !matches!(version, "" | "0")
}
