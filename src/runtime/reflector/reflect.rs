//! The stream that feeds a writer.

use super::{Lookup, store::Writer};
use crate::runtime::{
    handover,
    watcher::{Event, Result},
};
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
    /// Each object is exactly what a watcher has made of the server's bytes.
    is_unaltered: bool,
}

impl<St, K> Reflect<St, K> {
    pub(in crate::runtime) fn new(stream: St, writer: Writer<K>) -> Self {
        Self { stream: Box::pin(stream), writer: Some(writer), is_unaltered: handover::is_unaltered::<St>() }
    }
}

impl<St: Stream<Item = Result<Event<K>>>, K: Lookup + Clone> Stream for Reflect<St, K> {
    type Item = Result<Event<K>>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        let Some(writer) = &mut this.writer else { return Poll::Ready(None) };
        ready!(writer.poll_upkeep(cx));
        let mut poll = || this.stream.as_mut().poll_next(cx);
        let (item, original) = if this.is_unaltered { handover::with_original(poll) } else { (poll(), None) };
        let item = ready!(item).map(|item| item.map(|event| writer.pass_on(event, original)));
        if item.is_none() {
            this.writer = None;
        }
        Poll::Ready(item)
    }
}

impl<St, K> fmt::Debug for Reflect<St, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reflect").field("writer", &self.writer).finish_non_exhaustive()
    }
}
