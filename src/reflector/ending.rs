//! The ways in which a request can end, as the state machine tells them apart.

use std::time::Duration;

/// How a request came to its end, other than by a complete list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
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
    Status {
        class: Class,
        in_body: bool,
        retry_after: Duration,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    /// The resourceVersion or continue token is too old.
    Expired,
    /// The same, in the words of a server that has no cache of the resource and reads etcd.
    ExpiredInStorage,
    /// The server has not reached the resourceVersion.
    TooLarge,
    Throttled,
    Unauthorized,
    Forbidden,
    /// The server does not accept the parameters.
    Rejected,
    NotFound,
    MethodNotAllowed,
    /// 502 to 504, which are mostly a proxy's words for a server that is down or slow.
    Unavailable,
    ServerError,
    Other,
}

impl Ending {
    pub fn class(self) -> Option<Class> {
        match self {
            Self::Status { class, .. } => Some(class),
            _ => None,
        }
    }

    pub fn is_expiry(self) -> bool {
        matches!(self.class(), Some(Class::Expired | Class::ExpiredInStorage))
    }

    /// Whether the server cannot serve the version that was asked for.
    pub fn rejects_version(self) -> bool {
        self.is_expiry() || self.class() == Some(Class::TooLarge)
    }

    /// Whether the body had begun, and stopped for no stated reason.
    pub fn broke_off(self) -> bool {
        matches!(self, Self::Closed | Self::Cut | Self::Stalled)
    }

    /// Whether the request may never have reached a server.
    pub fn is_outage(self) -> bool {
        matches!(self, Self::Refused | Self::Unsent | Self::NoHeaders)
            || matches!(self, Self::Status { class: Class::Unavailable, in_body: false, .. })
    }

    /// Whether the server is well, and turned the client away for now.
    pub fn is_deferral(self) -> bool {
        matches!(self.class(), Some(Class::Throttled | Class::Unauthorized))
    }

    /// Whether nothing speaks against the request itself, so that the same one may succeed later.
    pub fn may_pass(self) -> bool {
        self.broke_off() || self.is_outage() || self.is_deferral()
    }
}
