//! How an informer is doing.

use crate::error::Error;
use std::{collections::BTreeMap, time::Duration};

/// Whether the cache is following the server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum State {
    /// The cache has yet to catch up with the server for the first time, and nothing has failed.
    #[default]
    Starting,
    /// The cache has every write from before its start, or from before the end of its last outage, and is watching.
    Current,
    /// A request failed, and the cache may be behind until a retry has caught up with the server.
    Retrying,
    /// The server has no such resource, as when a CRD is not installed. The cache keeps what it had, and the informer
    /// keeps looking. The error handler is told once, not at each look.
    ResourceMissing,
    /// The informer has stopped. The cache is readable, and will not change again.
    Stopped,
    /// The cache has a snapshot, but may be behind: for 30 s a request has been getting nowhere, or a relist has gone
    /// on. That may yet succeed, as behind a proxy that buffers or during a login, and the error handler is not told.
    Slow,
}

/// An informer's condition at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Health {
    /// Whether the cache is current.
    pub state: State,
    /// Whether the cache has ever been filled. This says nothing about now, and never turns false again.
    pub has_synced: bool,
    /// Why the cache is not current: the last failed request, or one that is slow, until the informer recovers. It also
    /// says that an informer waits for its factory's start, or why it has stopped.
    pub last_error: Option<Error>,
    /// Time since the server last sent data or opened a watch. On a quiet watch it grows to the watch timeout.
    pub since_last_heard: Option<Duration>,
    /// Set while the data is from a [`CacheFile`](crate::CacheFile) and not yet from the server: the time since a
    /// server last confirmed it, in an earlier run.
    pub disk_age: Option<Duration>,
    /// The keys of objects whose latest version was refused, each with the reason. The cache has the last version that
    /// it accepted, if any. A key leaves when a later version is accepted, or the object is deleted.
    pub stale: BTreeMap<String, Error>,
}

impl Health {
    /// Whether the state is [`State::Current`] and no object is stale.
    pub fn is_current(&self) -> bool {
        self.state == State::Current && self.stale.is_empty()
    }
}
