//! The one error type of the library.

use kube_client::core::Status;
use std::{any::Any, error::Error as StdError, fmt, panic::AssertUnwindSafe, sync::Arc};

/// What went wrong, for callers that branch on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The server could not be reached, or the connection broke.
    Transport,
    /// The server, or something that was waited for, took too long.
    Timeout,
    /// The server answered with an error; [`Error::status`] has it.
    Api,
    /// The server's answer is not a list or a watch stream.
    Protocol,
    /// The resource can be listed but not watched.
    NotWatchable,
    /// The server is at an older resourceVersion than the cache, as after a restore from backup.
    Restored,
    /// One object is not valid JSON, has no name, or is of another kind. [`Error::key`] names it if it can.
    InvalidObject,
    /// One object is past a limit, such as that on its size or its depth. [`Error::key`] names it.
    LimitExceeded,
    /// One object, or a part of it, does not fit the Rust type that was asked for.
    Decode,
    /// A handler, filter, index, key function or transform panicked.
    Panic,
    /// The informer has stopped.
    Stopped,
    /// A cache file could not be read or written.
    CacheFile,
    /// An argument is malformed, or names something that does not exist.
    InvalidInput,
    /// The answer to a checked read is not known, because the cache may be behind the server.
    NotCurrent,
}

/// An error of this library. It is cheap to clone, and never prints the contents of an object.
#[derive(Clone)]
pub struct Error(Arc<Inner>);

#[derive(Clone)]
struct Inner {
    kind: ErrorKind,
    message: String,
    key: Option<String>,
    path: Option<String>,
    status: Option<Box<Status>>,
    source: Option<Arc<dyn StdError + Send + Sync>>,
}

impl Error {
    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The key of the object that the error is about.
    pub fn key(&self) -> Option<&str> {
        self.0.key.as_deref()
    }

    /// For [`ErrorKind::Decode`], the JSON Pointer of the value that did not fit.
    ///
    /// It is not part of the message, because keys of maps are contents too.
    pub fn pointer(&self) -> Option<&str> {
        self.0.path.as_deref()
    }

    /// For [`ErrorKind::Api`], the server's answer. One is made up if the body was not a `Status`.
    pub fn status(&self) -> Option<&Status> {
        self.0.status.as_deref()
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Inner { kind, message: message.into(), key: None, path: None, status: None, source: None }))
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    fn edit(mut self, edit: impl FnOnce(&mut Inner)) -> Self {
        edit(Arc::make_mut(&mut self.0));
        self
    }

    pub(crate) fn with_key(self, key: &str) -> Self {
        self.edit(|inner| inner.key = Some(key.to_owned()).filter(|key| !key.is_empty()))
    }

    pub(crate) fn with_path(self, path: String) -> Self {
        self.edit(|inner| inner.path = Some(path))
    }

    pub(crate) fn with_status(self, status: Box<Status>) -> Self {
        self.edit(|inner| inner.status = Some(status))
    }

    pub(crate) fn with_source(self, source: impl StdError + Send + Sync + 'static) -> Self {
        self.edit(|inner| inner.source = Some(Arc::new(source)))
    }

    /// Puts `context` before the message, keeping the rest.
    pub(crate) fn context(self, context: impl fmt::Display) -> Self {
        self.edit(|inner| inner.message = format!("{context}: {}", inner.message))
    }

    /// Says which collection the error arose in.
    pub(crate) fn within(self, subject: &str) -> Self {
        self.context(format_args!("in {subject}"))
    }

    /// The message of a panic is left out: it may quote the object, and the panic hook has had it already.
    pub(crate) fn panic(culprit: impl fmt::Display, _payload: Box<dyn Any + Send>) -> Self {
        Self::new(ErrorKind::Panic, format!("{culprit} panicked"))
    }
}

/// Runs user code, turning a panic into an error.
pub(crate) fn catch<T>(culprit: impl fmt::Display, call: impl FnOnce() -> T) -> Result<T, Error> {
    std::panic::catch_unwind(AssertUnwindSafe(call)).map_err(|payload| Error::panic(culprit, payload))
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.key() {
            Some(key) => write!(f, "object {key:?}: {}", self.0.message),
            None => f.write_str(&self.0.message),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}
