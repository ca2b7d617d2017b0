//! Subscribers of a shared writer.

use super::Store;
use crate::listener::{Listener, ListenerOptions};
use futures::{Stream, StreamExt};
use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

/// A stream of the objects in a shared store, and then of each one that is added, changed or deleted.
///
/// A deleted object comes as its last version, and is no longer in the store by then. The watch never waits for a
/// subscriber: one that overflows its queue skips to the latest version of each object that changed. A clone is a new
/// subscriber, and so starts with the whole store. The stream ends once the writer is gone and all is delivered.
///
/// # Cancel safety
///
/// Dropping a pending `next()` loses no object.
pub struct ReflectHandle<K> {
    listener: Listener<K>,
    reader: Store<K>,
    buf_size: usize,
}

impl<K> ReflectHandle<K> {
    #[track_caller]
    pub(super) fn new(reader: Store<K>, buf_size: usize) -> Self {
        let listener = Listener::new(reader.hub().clone(), ListenerOptions::new().max_events(buf_size), None);
        Self { listener, reader, buf_size }
    }

    /// A reader of the store.
    #[must_use]
    pub fn reader(&self) -> Store<K> {
        self.reader.clone()
    }
}

impl<K> Stream for ReflectHandle<K> {
    type Item = Arc<K>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Arc<K>>> {
        let this = self.get_mut();
        while let Some(event) = ready!(this.listener.poll_next_unpin(cx)) {
            if let Some(object) = event.object().and_then(|object| this.reader.decode(&object.interned)) {
                return Poll::Ready(Some(object));
            }
        }
        Poll::Ready(None)
    }
}

impl<K> Clone for ReflectHandle<K> {
    #[track_caller]
    fn clone(&self) -> Self {
        Self::new(self.reader(), self.buf_size)
    }
}

impl<K> fmt::Debug for ReflectHandle<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReflectHandle").field("depth", &self.listener.depth()).finish_non_exhaustive()
    }
}
