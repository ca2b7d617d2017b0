//! The ways in which a request can end, as the state machine tells them apart.

use std::time::Duration;

/// How a request came to its end, other than by a complete list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    /// Nothing listens at the address.
    Refused,
    /// Any other failure before the headers.
    Unsent,
    NoHeaders,
    /// The body ended properly.
    Closed,
    Cut,
    Stalled,
    Malformed,
    /// The server takes a streaming list for a plain watch.
    NotStreaming,
    Status {
        class: Class,
        in_body: bool,
        retry_after: Duration,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    /// The resourceVersion or continue token is too old.
    Expired,
    /// The server has not reached the resourceVersion.
    TooLarge,
    Throttled,
    Unauthorized,
    /// The server does not accept the parameters.
    Rejected,
    NotFound,
    MethodNotAllowed,
    ServerError,
    Other,
}

/// Who needs to know about an ending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Severity {
    /// Nothing went wrong.
    None,
    /// A connection was lost, as happens all the time, and the next one mends it.
    Routine,
    Error,
    NotWatchable,
}
