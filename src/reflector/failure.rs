//! Sorts what went wrong into what the state machine acts on, and what the user is told.

use super::ending::{Class, Ending};
use crate::error::{Error, ErrorKind};
use kube_client::core::{Status, response::reason};
use std::{error::Error as _, io, time::Duration};

/// How many characters of a server's message are kept.
const MAX_MESSAGE: usize = 1000;

/// A request that went wrong.
pub(crate) struct Failure {
    pub cause: Cause,
    pub during: During,
    #[cfg_attr(not(feature = "runtime"), expect(dead_code, reason = "only a watcher treats refusals apart"))]
    pub ending: Ending,
    /// Such failures happen all the time, and the next request mends them.
    pub is_routine: bool,
    /// The snapshot in progress goes on. Otherwise it is void.
    pub keeps_snapshot: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum During {
    List,
    WatchStart,
    Watch,
}

pub(crate) enum Cause {
    Client(kube_client::Error),
    Status(Box<Status>),
    Own(Error),
}

/// Both sides of an interruption.
pub(super) type Interruption = (Ending, Cause);

pub(super) fn protocol(ending: Ending, message: impl Into<String>) -> Interruption {
    (ending, Cause::Own(Error::new(ErrorKind::Protocol, message)))
}

pub(super) fn malformed(problem: impl Into<String>) -> Interruption {
    protocol(Ending::Malformed, problem)
}

pub(super) fn unsent(error: kube_client::Error) -> Interruption {
    use io::ErrorKind::{ConnectionRefused, HostUnreachable, NetworkDown, NetworkUnreachable};
    let is_refused = std::iter::successors(error.source(), |&error| error.source())
        .filter_map(|error| error.downcast_ref::<io::Error>())
        .any(|error| matches!(error.kind(), ConnectionRefused | HostUnreachable | NetworkDown | NetworkUnreachable));
    (if is_refused { Ending::Refused } else { Ending::Unsent }, Cause::Client(error))
}

pub(super) fn refusal(mut status: Box<Status>, in_body: bool, retry_after: Duration) -> Interruption {
    let hint = status.details.as_ref().map_or(0, |details| details.retry_after_seconds);
    let retry_after = retry_after.max(Duration::from_secs(hint.into()));
    let class = classify(&status);
    cut_quotations(&mut status);
    (Ending::Status { class, in_body, retry_after }, Cause::Status(status))
}

fn classify(status: &Status) -> Class {
    if status.code == 429 {
        return Class::Throttled;
    }
    // Old servers say it only in words, and some pass on etcd's.
    let says_too_large = |message: &str| {
        ["Too large resource version", "is a future revision"].iter().any(|words| message.contains(words))
    };
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    if says_too_large(&status.message)
        || causes.any(|cause| cause.reason == "ResourceVersionTooLarge" || says_too_large(&cause.message))
    {
        return Class::TooLarge;
    }
    match (status.reason.as_str(), status.code) {
        (reason::EXPIRED, _) if status.message.contains("the provided watch is too old") => Class::ExpiredInStorage,
        (reason::EXPIRED | reason::GONE, _) | (_, 410) => Class::Expired,
        (reason::TOO_MANY_REQUESTS, _) => Class::Throttled,
        (_, 400 | 422) => Class::Rejected,
        (_, 401) => Class::Unauthorized,
        (_, 403) => Class::Forbidden,
        (_, 404) => Class::NotFound,
        (_, 405) => Class::MethodNotAllowed,
        (_, 502..=504) => Class::Unavailable,
        (_, 500..) => Class::ServerError,
        _ => Class::Other,
    }
}

/// A server that cannot decode or convert an object may go on to quote it.
fn cut_quotations(status: &mut Status) {
    let causes = status.details.iter_mut().flat_map(|details| &mut details.causes);
    for message in causes.map(|cause| &mut cause.message).chain([&mut status.message]) {
        let quotation = message.find(['{', '[', '|']).filter(|_| status.code >= 500);
        let excess = message.char_indices().nth(MAX_MESSAGE).map(|(at, _)| at);
        if let Some(at) = quotation.into_iter().chain(excess).min() {
            message.replace_range(at.., "…");
        }
    }
}

impl Cause {
    pub(super) fn into_not_watchable(self, list_had_no_version: bool) -> Self {
        let error = Error::new(ErrorKind::NotWatchable, "the resource can be listed but not watched");
        Self::Own(match self {
            Self::Status(status) if !list_had_no_version => error.with_status(status),
            _ => error,
        })
    }

    /// kube runs a login plugin again when its token is about to expire, but not when the server refuses the token.
    pub(super) fn with_login_advice(mut self) -> Self {
        if let Self::Status(status) = &mut self {
            status.message.push_str(" (kube does not log in again after a 401, so a new `Client` may be needed)");
        }
        self
    }
}

impl Failure {
    pub(super) fn restored(message: String) -> Self {
        let cause = Cause::Own(Error::new(ErrorKind::Restored, message));
        Self { cause, during: During::List, ending: Ending::Closed, is_routine: false, keeps_snapshot: true }
    }

    /// Whether the server has no such resource.
    pub fn is_not_found(&self) -> bool {
        matches!(&self.cause, Cause::Status(status) if status.code == 404)
    }

    /// `subject` names the collection.
    pub fn into_error(self, subject: &str) -> Error {
        let error = match self.cause {
            Cause::Own(error) => error,
            Cause::Status(status) => {
                let reason = if status.reason.is_empty() { String::new() } else { format!(" {}", status.reason) };
                let message = format!("the server answered {}{reason}: {}", status.code, status.message);
                Error::new(ErrorKind::Api, message).with_status(status)
            }
            Cause::Client(error) => {
                let root = std::iter::successors(error.source(), |&error| error.source()).last();
                let message = root.map_or_else(|| error.to_string(), ToString::to_string);
                Error::new(ErrorKind::Transport, format!("the connection failed: {message}")).with_source(error)
            }
        };
        error.context(format_args!("{} {subject}", if self.during == During::List { "listing" } else { "watching" }))
    }
}
