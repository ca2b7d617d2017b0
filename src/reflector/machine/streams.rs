//! Streaming lists (KEP-3157): whether to try one, and what follows when one fails.
//!
//! A version number does not tell whether a server has them. They are on in 1.32, off in 1.33 and on from 1.34, they
//! need a recent etcd, and servers up to 1.18 take the request for a plain watch.
//!
//! The *test* is a second request that any newer server refuses at once. It finds out a server that ignores the
//! parameters. It also tells a proxy that holds the stream back from a server that queues every request.

use super::{
    verdict::{Next, Severity, Verdict},
    watchdog::{Outcome, STREAM_HEADERS_PATIENCE},
};
use crate::reflector::ending::{Class, Ending};
use std::time::Duration;

/// The test is sent if a streaming list has no headers after this long, or an untried one no end marker.
pub(super) const TEST_DELAY: Duration = Duration::from_secs(3);
const BROKEN_STREAMS_BEFORE_LIST: u8 = 2;
/// A proxy that holds bytes back lets a stream through now and then, by the luck of its length.
const SILENT_STREAMS_BEFORE_NONE: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Support {
    Untried,
    Works,
    /// The server lacks streaming lists, they cannot get through, or they are not wanted.
    Useless,
}

pub(super) struct Streams {
    pub support: Support,
    /// Streaming lists that have broken off since the last one that was complete, and those that have timed out.
    broken: u8,
    silent: u8,
}

/// One streaming list, up to its end marker.
#[derive(Default)]
pub(super) struct Stream {
    pub objects: u64,
    pub test_at: Option<Duration>,
}

impl Streams {
    pub fn new(are_wanted: bool) -> Self {
        Self { support: if are_wanted { Support::Untried } else { Support::Useless }, broken: 0, silent: 0 }
    }

    /// A server that ignores the parameters sends no end marker, and a busy one sends no silence to tell that by.
    pub fn test_at(&self, answered_at: Duration) -> Option<Duration> {
        (self.support == Support::Untried).then(|| answered_at + TEST_DELAY)
    }

    pub fn note_complete(&mut self) {
        *self = Self { support: Support::Works, broken: 0, silent: 0 };
    }

    pub fn give_up(&mut self, reason: &'static str) -> Verdict {
        self.support = Support::Useless;
        Next::List.because(reason)
    }

    /// `needs_pages` if the collection is known not to get through in one response.
    pub fn judge(&mut self, outcome: &Outcome, objects: u64, needs_pages: bool) -> Verdict {
        let ending = outcome.ending;
        self.silent += u8::from(matches!(ending, Ending::NoHeaders | Ending::Stalled));
        if self.silent >= SILENT_STREAMS_BEFORE_NONE {
            self.support = Support::Useless;
        }
        match ending {
            _ if ending == Ending::Refused || ending.is_deferral() => {
                Next::SameStage.after_failure("the server turns any request away for now")
            }
            Ending::Status { class: Class::Rejected, .. } => self.give_up("the server refuses streaming lists"),
            // With an etcd that cannot report its progress, the answer is 200 and then an error.
            Ending::Stalled | Ending::Status { class: Class::ServerError, in_body: true, .. }
                if self.support == Support::Untried =>
            {
                self.give_up("no streaming list has ever reached its end marker")
            }
            Ending::Closed if objects > 0 && outcome.has_timed_out() => {
                self.give_up("the collection takes longer than a watch lasts")
            }
            Ending::Status { class: Class::NotFound | Class::MethodNotAllowed, .. } => {
                Next::List.because("a server may list what it cannot watch")
            }
            Ending::NoHeaders if outcome.age >= STREAM_HEADERS_PATIENCE => {
                Next::List.because("the server has not answered a streaming list").reported_as(Severity::Doubt)
            }
            Ending::NoHeaders => Next::List.because("a proxy may be holding the streaming list back"),
            Ending::Status { .. } if !ending.is_outage() => {
                Next::List.because("the streaming list was refused").reported_as(Severity::Error)
            }
            Ending::Closed if objects == 0 && outcome.is_short() => {
                Next::List.because("the streaming list was empty").reported_as(Severity::Routine)
            }
            _ => {
                self.broken = self.broken.saturating_add(1);
                let is_hopeless =
                    needs_pages || self.broken >= BROKEN_STREAMS_BEFORE_LIST || self.support == Support::Useless;
                let next = if is_hopeless { Next::List } else { Next::SameStage };
                next.after_failure("the streaming list did not get through").routine_if(ending.broke_off())
            }
        }
    }
}
