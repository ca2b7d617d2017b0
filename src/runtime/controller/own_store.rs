//! A store that the controller fills itself, from its own watch or from the members of a set, and its changes.
//!
//! The changes come through a listener, as an informer's do. So a relist yields the deletes that the watch missed, each
//! with the last version of its object, and the options of a listener apply.

use crate::{
    DynamicSet, Event as Change, Listener, ListenerOptions,
    object::Interned,
    runtime::{
        reflector::store::Writer,
        watcher::{self, Event},
    },
};
use futures::{Stream, StreamExt, stream};
use std::task::{Context, Poll, ready};

pub(super) struct OwnStore<Decoded, K> {
    pub writer: Writer<Decoded>,
    options: ListenerOptions<K>,
    /// Made at the first snapshot, so that all objects until then are initial ones.
    listener: Option<Listener<K>>,
    /// After a relist, kube-runtime requests the objects that have not changed too.
    is_replay_due: bool,
}

impl<Decoded, K> OwnStore<Decoded, K> {
    pub fn new(writer: Writer<Decoded>, options: ListenerOptions<K>) -> Self {
        Self {
            writer,
            options: ListenerOptions::new().name("controller").and(options),
            listener: None,
            is_replay_due: false,
        }
    }

    /// It fails if the object does not decode, and the store keeps the version before. That has been logged.
    pub fn apply(&mut self, event: &Event<Interned>) -> Result<(), crate::Error> {
        self.writer.apply_interned(event)
    }

    /// Makes the staged objects the store's contents.
    pub fn commit(&mut self, version: &str) {
        _ = self.apply(&Event::InitDone);
        self.writer.move_on_to(version);
        self.is_replay_due = self.listener.is_some();
        let hub = self.writer.as_reader().hub().clone();
        self.listener.get_or_insert_with(|| Listener::new(hub, self.options.clone(), None));
    }

    /// The changes that `take` makes of the items of `feed`, and whatever it returns besides. The listener is drained
    /// before each item, so it does not overflow.
    pub fn changes<T>(
        mut self,
        feed: impl Stream<Item = T>,
        mut take: impl FnMut(&mut Self, T) -> Option<watcher::Result<Change<K>>>,
    ) -> impl Stream<Item = watcher::Result<Change<K>>> {
        let mut feed = Box::pin(feed);
        stream::poll_fn(move |cx| {
            loop {
                if let Some(change) = ready!(self.poll_owed(cx)) {
                    return Poll::Ready(Some(Ok(change)));
                }
                ready!(self.writer.poll_upkeep(cx));
                let Some(item) = ready!(feed.poll_next_unpin(cx)) else { return Poll::Ready(None) };
                if let Some(extra) = take(&mut self, item) {
                    return Poll::Ready(Some(extra));
                }
            }
        })
    }

    /// `None` if the listener has nothing to give now. It is pending only to let other tasks have a turn.
    fn poll_owed(&mut self, cx: &mut Context<'_>) -> Poll<Option<Change<K>>> {
        let Some(listener) = &mut self.listener else { return Poll::Ready(None) };
        if self.is_replay_due && listener.is_caught_up() {
            self.is_replay_due = !listener.replay();
        }
        match listener.poll_next_unpin(cx) {
            Poll::Pending if listener.is_caught_up() && !self.is_replay_due => Poll::Ready(None),
            change => change,
        }
    }
}

/// Gathers the objects of a set's members in the writer's store. It shares them, and costs only a table.
pub(super) fn merged<K: 'static>(
    set: &DynamicSet<K>,
    writer: Writer<K>,
    mut unfiltered: ListenerOptions<K>,
    mut options: ListenerOptions<K>,
) -> impl Stream<Item = watcher::Result<Change<K>>> + use<K> {
    // The members know their own resync periods, so resyncs come from them and are only filtered here.
    unfiltered.resync = options.resync.take();
    OwnStore::new(writer, options).changes(set.subscribe_with(unfiltered), |store, change| {
        match change {
            Change::Added { object, .. } | Change::Updated { new: object, .. } => {
                _ = store.apply(&Event::Apply(object.interned));
            }
            Change::Deleted { object, .. } => _ = store.apply(&Event::Delete(object.interned)),
            Change::Resync { object } => {
                let is_wanted = store.options.admits(&object.interned, store.writer.as_reader().cache());
                return is_wanted.then_some(Ok(Change::Resync { object }));
            }
            Change::Synced => {
                // A store becomes ready by a snapshot, which here is what it has already.
                let present = store.writer.as_reader().cache().snapshot();
                present.iter().for_each(|(_, entry)| _ = store.apply(&Event::InitApply(entry.interned.clone())));
                store.commit("");
            }
            Change::Lagged { .. } => {}
        }
        None
    })
}
