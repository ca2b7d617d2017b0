//! What a part of the machine concludes when a request has ended, or has to end.

use super::difference::Fetches;
use std::time::Duration;

/// One move of the machine. By default the next request goes at once, and the receiver is told nothing.
#[must_use]
pub(super) struct Verdict {
    pub next: Next,
    pub wait: Wait,
    pub severity: Severity,
    /// For the log.
    pub reason: &'static str,
}

pub(super) enum Next {
    /// The stage stays, with the progress that it has made.
    SameStage,
    /// A snapshot no older than the receiver's objects, in whichever form suits the server.
    Snapshot,
    /// A consistent read, which bypasses or refreshes the server's cache.
    LatestSnapshot,
    /// A consistent read of every object, because the receiver's may be wrong even where their versions match.
    WholeSnapshot,
    /// A list from its first page, even if the server has streaming lists.
    List,
    UnpagedList,
    Fetch(Box<Fetches>),
    /// A watch, on a connection that may lead to another history. So a check comes first.
    Reconnect,
    /// A check. etcd answers a consistent one, and the server's cache any other.
    Check {
        is_consistent: bool,
    },
    /// A watch. A check comes first only if the receiver needs one in order to become current.
    Watch,
    /// A watch, although the check has failed.
    UncheckedWatch,
    /// The streaming list in flight goes on as the watch.
    SameResponse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wait {
    None,
    Backoff,
    /// The shortest backoff, which does not lengthen the next.
    FirstBackoff,
    /// The period at which a resource that cannot be watched is listed.
    Poll(Duration),
}

/// What the receiver is told about the end of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Severity {
    /// Nothing went wrong.
    None,
    /// Nothing has failed yet, but the receiver may be behind or wrong. It is told so as of a slow request.
    Doubt,
    /// The server has another history than the receiver.
    Restored,
    /// Such failures happen all the time, and the next request mends them.
    Routine,
    Error,
    /// An error that is reported as `NotWatchable`, whatever the server called it.
    NotWatchable,
}

impl Next {
    pub fn because(self, reason: &'static str) -> Verdict {
        Verdict { next: self, wait: Wait::None, severity: Severity::None, reason }
    }

    /// The usual verdict on a failure: report an error, and back off.
    pub fn after_failure(self, reason: &'static str) -> Verdict {
        self.because(reason).waiting(Wait::Backoff).reported_as(Severity::Error)
    }
}

impl Verdict {
    pub fn waiting(self, wait: Wait) -> Self {
        Self { wait, ..self }
    }

    pub fn reported_as(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }

    pub fn routine_if(self, is_routine: bool) -> Self {
        if is_routine { self.reported_as(Severity::Routine) } else { self }
    }
}
