//! Whether the receiver is *current*: it has every write from before its start, or from before the end of its outage.
//!
//! A watch that is accepted proves nothing, and nor does a pause in it, since a slow link is mostly pauses. The
//! receiver has to reach a *goal*: a version that the server has named, in a snapshot or a check, since the last failure.
//!
//! A goal from a consistent read is enough. One from the server's cache may lag, so the watch must also be *drained*:
//! it has brought all that the server had. A bookmark shows that, since it follows the backlog. A server sends one 2 s
//! before a watch's timeout, so the first watch towards a goal is brief. If that settles nothing, a consistent check
//! and a second brief watch follow. Where no bookmark comes, a quiet watch never reaches its goal, and a drained end
//! has to do.

use super::{
    position::{Position, has_reached},
    watchdog::{Outcome, PATIENCE},
};
use std::time::Duration;

/// Long enough for a bookmark.
const BRIEF_WATCH: Duration = Duration::from_secs(3);
/// Enough where the goal has been reached, and no bookmark is needed.
const BRIEFEST_WATCH: Duration = Duration::from_secs(1);
/// After this many drained watches that fell short of their goal, the server is taken to send no bookmarks.
const MISSED_BOOKMARKS: u8 = 3;

#[derive(Default)]
enum Goal {
    #[default]
    Unknown,
    /// The version of the snapshot that was asked for at this time.
    Snapshot(Duration),
    Named(String),
    /// The server names no version that can be compared.
    Unnamed,
}

/// By default it stands for a receiver that vouches for nothing, and so needs no evidence.
#[derive(Default)]
pub(super) struct Evidence {
    is_wanted: bool,
    is_lacking: bool,
    goal: Goal,
    consistent_goal: Option<String>,
    /// A watch has been sent since the goal, or the first consistent one, was named.
    is_watched: bool,
    is_watch_brief: bool,
    /// Drained watches that have fallen short of their goal since the last bookmark.
    pub missed_bookmarks: u8,
}

impl Evidence {
    pub fn wanted() -> Self {
        Self { is_wanted: true, is_lacking: true, ..Self::default() }
    }

    pub fn is_current(&self) -> bool {
        !self.is_lacking
    }

    /// A request has failed or stalled, so the receiver may have missed any write up to now.
    pub fn discard(&mut self) {
        *self =
            Self { is_lacking: self.is_wanted, goal: Goal::Unknown, consistent_goal: None, is_watched: false, ..*self };
    }

    pub fn note_snapshot_request(&mut self, now: Duration) {
        *self = Self { goal: Goal::Snapshot(now), consistent_goal: None, is_watched: false, ..*self };
    }

    /// When the snapshot in progress becomes too old to vouch for.
    pub fn expires_at(&self) -> Option<Duration> {
        let Goal::Snapshot(asked_at) = self.goal else { return None };
        self.is_wanted.then(|| asked_at + PATIENCE)
    }

    /// `is_last_word` if no watch from this version can follow, so that no better evidence will come.
    pub fn note_snapshot(&mut self, version: &str, is_consistent: bool, is_last_word: bool) {
        if let Goal::Snapshot(_) = self.goal {
            self.goal = Goal::Named(version.into());
            self.is_lacking &= !is_consistent;
        }
        self.is_lacking &= !is_last_word;
    }

    /// Takes the server's version, if a check has found one. The first goal stays, so that it can be reached.
    pub fn note_check(&mut self, version: Option<&str>, is_consistent: bool) {
        match version {
            None => self.goal = Goal::Unnamed,
            Some(version) if self.lacks_goal() => self.goal = Goal::Named(version.into()),
            Some(_) => {}
        }
        if let Some(version) = version.filter(|_| is_consistent) {
            // The first such goal gets a brief watch of its own, since the collection may have fallen quiet.
            self.is_watched &= self.consistent_goal.replace(version.into()).is_some();
        }
    }

    pub fn lacks_goal(&self) -> bool {
        self.is_lacking && matches!(self.goal, Goal::Unknown)
    }

    pub fn needs_consistent_goal(&self) -> bool {
        self.is_lacking && self.is_watched && matches!(self.goal, Goal::Named(_)) && self.consistent_goal.is_none()
    }

    /// The timeout for the watch that is being sent, if that should be brief.
    pub fn brief_timeout(&mut self, position: &Position) -> Option<Duration> {
        self.is_watch_brief = !std::mem::replace(&mut self.is_watched, true) && self.is_lacking;
        let is_reached = matches!(&self.goal, Goal::Named(goal) if has_reached(position.version(), goal));
        self.is_watch_brief.then_some(if is_reached { BRIEFEST_WATCH } else { BRIEF_WATCH })
    }

    /// Weighs the position after a step of the watch. Returns whether that has made the receiver current.
    pub fn note_position(&mut self, position: &Position, is_drained: bool) -> bool {
        let version = position.version();
        let is_past = |goal: &String| has_reached(version, goal) && (version != goal || position.is_settled());
        let is_proof = match &self.goal {
            _ if !self.is_lacking => false,
            Goal::Named(goal) => {
                (is_drained && has_reached(version, goal)) || self.consistent_goal.as_ref().is_some_and(is_past)
            }
            Goal::Unnamed => is_drained,
            Goal::Unknown | Goal::Snapshot(_) => false,
        };
        self.accept_if(is_proof, position)
    }

    /// Returns whether the end of a watch has made the receiver current.
    pub fn note_watch_end(&mut self, outcome: &Outcome, position: &Position, expects_bookmarks: bool) -> bool {
        let is_drained = outcome.is_drained(position.has_new_events);
        if self.note_position(position, is_drained) {
            return true;
        }
        self.missed_bookmarks = self.missed_bookmarks.saturating_add((self.is_lacking && is_drained).into());
        let is_last_resort = match self.goal {
            // A busy watch is never drained, and with no version nothing else can tell. A brief one may end in a backlog.
            Goal::Unnamed => outcome.is_on_time() && !self.is_watch_brief,
            // A link that cuts every long watch leaves only the brief ones to go by.
            _ => is_drained && (outcome.was_long() || !expects_bookmarks || self.missed_bookmarks >= MISSED_BOOKMARKS),
        };
        self.accept_if(is_last_resort, position)
    }

    fn accept_if(&mut self, is_proof: bool, position: &Position) -> bool {
        is_proof && !position.awaits_witness() && std::mem::take(&mut self.is_lacking)
    }
}
