//! The machine's part in going on from objects that an earlier run saved, with no list.
//!
//! A server has no name for its history, and takes a watch from any version without a word. So the watch starts just
//! before the newest object that was saved, its *witness*, and that write must come again, byte for byte. Another
//! cluster, or a server restored to before the witness, sends something else or nothing. One that was restored to a
//! later point has been restarted, and its cache of the resource answers 410. Every doubt ends in a relist.
//!
//! A later delete would make for a shorter replay, but is no proof: a restored cluster is likely to repeat it.

use super::{Machine, Severity, Stage, sizes::Sizes, watchdog::Watchdog, watching::Recovery};
use crate::{
    reflector::{
        ending::Ending,
        pulse::Sort,
        receiver::{Held, Notice},
    },
    wire::{EventType, Head, compare_versions},
};
use std::{cmp::Ordering, time::Duration};

/// A server that has the witness sends it at once.
const WITNESS_PATIENCE: Duration = Duration::from_secs(5);
/// A watch that ends properly after this much silence had sent all that there was.
const SETTLING_TIME: Duration = Duration::from_secs(30);

/// What a receiver has before the first request.
pub(crate) struct Inheritance {
    pub objects: u64,
    pub sizes: Sizes,
    pub whole_list_age: Option<Duration>,
    /// The version that the objects are complete for, and the newest of them. Without it they are relisted.
    pub resume_at: Option<(String, Witness)>,
}

/// One write in a server's history.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Witness {
    pub version: String,
    pub uid: String,
}

/// The stretch of history from the witness to the saved version, while it is being read again.
pub(super) struct Replay {
    witness: Witness,
    /// The version just before the witness.
    start: String,
    /// Whether the witness has come on this watch, and whether it has on any.
    is_proven: bool,
    was_proven: bool,
}

impl Replay {
    fn new(witness: Witness, saved_version: &str) -> Option<Self> {
        compare_versions(&witness.version, saved_version).filter(|order| order.is_le() && !witness.uid.is_empty())?;
        let start = witness.version.parse::<u64>().ok()?.checked_sub(1).filter(|&start| start > 0)?.to_string();
        Some(Self { witness, start, is_proven: false, was_proven: false })
    }
}

impl Machine {
    /// Command, before the first request: the receiver has objects from an earlier run, which can be trusted.
    pub fn inherit(&mut self, Inheritance { objects, sizes, whole_list_age, resume_at }: Inheritance) {
        self.require_latest();
        // Otherwise a program that restarts more often than its relist period would never take a whole list.
        self.watches.inherited_age = whole_list_age.unwrap_or(Duration::MAX);
        if self.watches.is_relist_due(&self.options, Duration::ZERO) {
            return;
        }
        self.differences.note_snapshot(objects);
        self.differences.sizes = sizes;
        // With no cache before it, a restored etcd still has the history, and would give the witness again.
        let Some((version, witness)) = resume_at.filter(|_| !self.strategy.is_uncached) else { return };
        self.replay = Replay::new(witness, &version);
        if self.replay.is_some() {
            self.position.note_snapshot(&version);
            self.stage = Stage::Check { is_consistent: false };
        }
    }

    /// The version for the next watch, if that is a replay.
    pub(super) fn start_replay(&mut self) -> Option<String> {
        let replay = self.replay.as_mut()?;
        replay.is_proven = false;
        self.watches.recovery.get_or_insert_with(Recovery::default);
        Some(replay.start.clone())
    }

    /// Whether an event of this version is from the stretch that the receiver has had in an earlier run.
    pub fn is_replayed(&self, version: &str) -> bool {
        self.replay.is_some() && compare_versions(version, self.position.version()).is_some_and(Ordering::is_le)
    }

    /// Holds a replayed event against what the receiver has of its object. Returns whether it is news after all.
    pub fn handle_replayed(&mut self, kind: EventType, head: &Head, held: Held) -> bool {
        let Some(Replay { witness, is_proven, was_proven, .. }) = &mut self.replay else { return false };
        match (kind == EventType::Deleted, held) {
            // An object that came and went after the witness.
            (false, Held::Nothing) if *is_proven => self.handle_progress(),
            (true, Held::Nothing) => self.handle_progress(),
            (false, Held::ThisVersion) => {
                *is_proven |= (head.version(), head.uid()) == (&witness.version, &witness.uid);
                if *is_proven && !std::mem::replace(was_proven, true) {
                    self.outputs.push_back(super::Output::Count(Sort::Resumed));
                    self.notify(Notice::Bookmark { version: self.position.version().to_owned() });
                }
                self.handle_progress();
            }
            // Several deletes can share the saved version, and the earlier run may have stopped between them.
            (true, _) if *is_proven && head.version() == self.position.version() => return true,
            (_, Held::OtherBytes) => self.handle_other_bytes(),
            _ => self.doubt_history(),
        }
        false
    }

    /// The watch has gone past the saved version. Returns whether it may go on.
    pub(super) fn pass_replay(&mut self) -> bool {
        let is_doubtful = self.replay.take().is_some_and(|replay| !replay.is_proven);
        if is_doubtful {
            self.doubt_history();
        }
        !is_doubtful
    }

    /// A bookmark at the saved version ends the replay, and one beyond the witness says that it will not come.
    pub(super) fn replay_bookmark(&mut self, version: &str) -> bool {
        let Some(replay) = &self.replay else { return true };
        let goal = if replay.is_proven { self.position.version() } else { &replay.witness.version };
        compare_versions(version, goal).is_some_and(Ordering::is_ge) && self.pass_replay()
    }

    pub(super) fn awaits_witness(&self) -> bool {
        self.replay.as_ref().is_some_and(|replay| !replay.is_proven)
    }

    pub(super) fn witness_due_at(&self) -> Option<Duration> {
        let watchdog = self.watchdog.as_ref().filter(|_| self.awaits_witness() && self.is_watching())?;
        Some(watchdog.quiet_since()? + WITNESS_PATIENCE)
    }

    pub(super) fn doubt_history(&mut self) {
        tracing::debug!("relisting, because the server's history does not show the newest object that was saved");
        self.close();
        self.require_latest();
    }

    /// Returns `None` if the ending is to be treated like that of any watch.
    pub(super) fn replay_ended(&mut self, ending: Ending, watchdog: &Watchdog, now: Duration) -> Option<Severity> {
        let is_proven = self.replay.as_ref()?.is_proven;
        let is_complete = ending == Ending::Closed
            && !watchdog.is_mid_value()
            && (watchdog.is_at_timeout(now) || watchdog.silence(now) >= SETTLING_TIME);
        if is_complete && is_proven {
            self.replay = None;
        } else if !is_proven && (is_complete || ending.rejects_version()) {
            // After a stop of more than a minute or two this is to be expected, and is no failure.
            self.doubt_history();
            return Some(Severity::None);
        }
        None
    }
}
