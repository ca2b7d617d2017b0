//! Scripted misbehaviour.

use std::{fmt, time::Duration};

use bytes::Bytes;
use kube_client::core::ApiResource;

use super::{
    body::BodyEnd,
    request::{Call, RequestKind},
    status::Failure,
};

/// A fault for [`ApiServer::inject`](super::ApiServer::inject).
///
/// By default it strikes the next request of any kind, once.
#[derive(Clone)]
#[must_use = "a fault does nothing until it is injected"]
pub struct Fault {
    pub(super) effect: Effect,
    pub(super) headers: Vec<(http::HeaderName, http::HeaderValue)>,
    pub(super) delay: Duration,
    pub(super) end: Option<BodyEnd>,
    pub(super) retry_after: Option<u32>,
    pub(super) message: Option<String>,
    pub(super) as_event: bool,
    /// `None` is for ever.
    pub(super) remaining: Option<usize>,
    kinds: Vec<RequestKind>,
    resource: Option<(String, String)>,
}

#[derive(Clone)]
pub(super) enum Effect {
    None,
    Status(Box<Failure>),
    Expired,
    TooLarge { cause_reason: bool },
    Raw(u16, Vec<Bytes>),
    Refuse,
    Hang,
    Truncate(usize),
    OmitEndMarker,
    Lag(u64),
}

impl Fault {
    fn new(effect: Effect) -> Self {
        Self {
            effect,
            headers: Vec::new(),
            delay: Duration::ZERO,
            end: None,
            retry_after: None,
            message: None,
            as_event: false,
            remaining: Some(1),
            kinds: Vec::new(),
            resource: None,
        }
    }

    /// Serves the request normally. Use it to let requests pass ahead of a later fault, or with [`Self::delayed`].
    pub fn none() -> Self {
        Self::new(Effect::None)
    }

    /// Answers with a `Status` of this code and reason.
    pub fn status(code: u16, reason: &str) -> Self {
        Self::new(Effect::Status(Failure::new(code, reason, format!("injected fault: {code} {reason}")).into()))
    }

    /// Answers 410 `Expired` the way a server does: as an `ERROR` event on a watch, and with a replacement token
    /// on a continued list. For a plain HTTP 410 on a watch, use [`Self::status`].
    pub fn expired() -> Self {
        Self::new(Effect::Expired)
    }

    /// Answers 504 "Too large resource version" at once, without `Retry-After` unless one is added.
    pub fn too_large() -> Self {
        Self::new(Effect::TooLarge { cause_reason: true })
    }

    /// Like [`Self::too_large`], but the cause has only a message, as on Kubernetes 1.17.
    pub fn too_large_without_reason() -> Self {
        Self::new(Effect::TooLarge { cause_reason: false })
    }

    /// Answers with this HTTP status and these chunks of body. A code that HTTP does not allow is sent as 500.
    pub fn raw(code: u16, chunks: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        Self::new(Effect::Raw(code, chunks.into_iter().map(|chunk| Bytes::copy_from_slice(chunk.as_ref())).collect()))
    }

    /// Answers 200 with an empty body.
    pub fn empty() -> Self {
        Self::new(Effect::Raw(200, Vec::new()))
    }

    /// Fails the request with an [`std::io::Error`] of kind `ConnectionRefused`. Over a socket, the connection is
    /// closed without an answer; drop the [`Listening`](super::Listening) to have connections refused there.
    pub fn refuse_connection() -> Self {
        Self::new(Effect::Refuse)
    }

    /// Never sends headers.
    pub fn hang() -> Self {
        Self::new(Effect::Hang)
    }

    /// Serves at most this many bytes of the normal body, then ends it as told.
    pub fn after_bytes(bytes: usize, end: BodyEnd) -> Self {
        Self::new(Effect::Truncate(bytes)).then(end)
    }

    /// Serves a streaming list without the bookmark that ends its initial events.
    pub fn omit_end_marker() -> Self {
        Self::new(Effect::OmitEndMarker).on(RequestKind::StreamingList)
    }

    /// Answers as a replica whose cache has only reached `version`, or the oldest version in the history.
    ///
    /// A read that accepts that state gets it, and one that wants a newer version gets "Too large resource version".
    /// A consistent read is unaffected. A watch catches up after its initial events.
    pub fn lagging(version: u64) -> Self {
        Self::new(Effect::Lag(version))
    }

    /// Strikes only requests of this kind. Call it again to add another kind.
    pub fn on(mut self, kind: RequestKind) -> Self {
        self.kinds.push(kind);
        self
    }

    /// Strikes only requests for this resource.
    pub fn for_resource(mut self, resource: &ApiResource) -> Self {
        self.resource = Some((resource.api_version.clone(), resource.plural.clone()));
        self
    }

    /// Strikes this many requests.
    pub fn times(mut self, count: usize) -> Self {
        self.remaining = Some(count);
        self
    }

    /// Strikes every matching request until [`ApiServer::clear_faults`](super::ApiServer::clear_faults).
    pub fn always(mut self) -> Self {
        self.remaining = None;
        self
    }

    /// Waits this long before answering.
    pub fn delayed(mut self, delay: Duration) -> Self {
        self.delay = delay;
        self
    }

    /// Sets what follows the body.
    pub fn then(mut self, end: BodyEnd) -> Self {
        self.end = Some(end);
        self
    }

    /// Sets a response header.
    ///
    /// # Panics
    /// If HTTP does not allow the name or the value.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.parse().expect("a valid header name"), value.parse().expect("a valid header value")));
        self
    }

    /// Puts a retry hint in the `Status`, and in a `Retry-After` header unless the `Status` is sent as an event.
    pub fn retry_after(mut self, seconds: u32) -> Self {
        self.retry_after = Some(seconds);
        self
    }

    /// Sets the message of the `Status`.
    pub fn message(mut self, message: impl Into<String>) -> Self {
        self.message = Some(message.into());
        self
    }

    /// Answers 200 and sends the `Status` as an `ERROR` event.
    pub fn as_event(mut self) -> Self {
        self.as_event = true;
        self
    }

    pub(super) fn strikes(&self, call: &Call) -> bool {
        let route = &call.route;
        (self.kinds.is_empty() || self.kinds.contains(&call.request.kind))
            && self.resource.as_ref().is_none_or(|(v, plural)| *v == route.api_version && *plural == route.plural)
    }
}

impl fmt::Debug for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let effect = match &self.effect {
            Effect::None => "none".to_owned(),
            Effect::Status(failure) => format!("status {}", failure.code),
            Effect::Expired => "expired".to_owned(),
            Effect::TooLarge { .. } => "too large".to_owned(),
            Effect::Raw(code, _) => format!("raw {code}"),
            Effect::Refuse => "refuse connection".to_owned(),
            Effect::Hang => "hang".to_owned(),
            Effect::Truncate(bytes) => format!("after {bytes} bytes"),
            Effect::OmitEndMarker => "omit end marker".to_owned(),
            Effect::Lag(version) => format!("lagging at {version}"),
        };
        f.debug_struct("Fault")
            .field("effect", &effect)
            .field("end", &self.end)
            .field("on", &self.kinds)
            .field("remaining", &self.remaining)
            .finish_non_exhaustive()
    }
}

/// Something that happens to a watch that is already open; see [`ApiServer::on_watches`](super::ApiServer::on_watches).
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum WatchAction {
    /// The body ends cleanly, as at a timeout.
    Close,
    /// The connection is reset.
    Cut,
    /// Nothing more is ever sent: no event, no bookmark, no end at the timeout, and no later action.
    Silence,
    /// An `ERROR` event with code 410 is sent, and the body ends.
    Expire,
    /// A bookmark is sent, if the watch allows bookmarks.
    Bookmark,
    /// These bytes are sent as they are. An event needs its own newline.
    Send(Vec<u8>),
}

impl fmt::Debug for WatchAction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Close => f.write_str("Close"),
            Self::Cut => f.write_str("Cut"),
            Self::Silence => f.write_str("Silence"),
            Self::Expire => f.write_str("Expire"),
            Self::Bookmark => f.write_str("Bookmark"),
            Self::Send(bytes) => write!(f, "Send({} bytes)", bytes.len()),
        }
    }
}
