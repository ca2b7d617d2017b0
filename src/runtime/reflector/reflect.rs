//! The stream that feeds a writer.

use super::{Lookup, store::Writer};
use crate::runtime::watcher::{Event, Result};
use futures::Stream;
use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

/// The stream of [`WatchStreamExt::reflect`](crate::runtime::WatchStreamExt::reflect).
#[must_use = "the store changes only while the stream is polled"]
pub struct Reflect<St, K> {
    stream: Pin<Box<St>>,
    /// Dropped when the stream ends, which ends the subscribers.
    writer: Option<Writer<K>>,
}

impl<St, K> Reflect<St, K> {
    pub(in crate::runtime) fn new(stream: St, writer: Writer<K>) -> Self {
        Self { stream: Box::pin(stream), writer: Some(writer) }
    }
}

impl<St: Stream<Item = Result<Event<K>>>, K: Lookup + Clone> Stream for Reflect<St, K> {
    type Item = Result<Event<K>>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        let Some(writer) = &mut this.writer else { return Poll::Ready(None) };
        ready!(writer.poll_upkeep(cx));
        let item = ready!(this.stream.as_mut().poll_next(cx));
        match &item {
            Some(Ok(event)) => writer.apply(event),
            Some(Err(_)) => {}
            None => this.writer = None,
        }
        Poll::Ready(item)
    }
}

impl<St, K> fmt::Debug for Reflect<St, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reflect").field("writer", &self.writer).finish_non_exhaustive()
    }
}
