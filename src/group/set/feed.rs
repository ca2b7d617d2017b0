//! One stream of events over members that come and go.
//!
//! A feed has a listener on each member that it knows of, and learns of members only when it is polled. It remembers
//! the last version that it gave of each object, since a member's informer may go on for others after it has left.
//! Those tombstones go before all else. So a key's history ends before a later member starts it again, and a slow
//! reader is never owed more than it was given.

use super::Inner;
use crate::{
    group::{
        roll::{Entry, Inbox, News},
        shut_down,
    },
    handler::{Flush, Message, Needs},
    informer::Monitor,
    listener::{Event, ListenerOptions, Progress},
    object::Object,
    sync::Mutex,
};
use futures::{
    FutureExt, Stream, StreamExt,
    future::{self, BoxFuture, Fuse},
    stream::{self, AbortHandle, BoxStream, SelectAll},
};
use std::{
    borrow::Borrow,
    collections::{BTreeMap, BTreeSet, HashSet},
    hash::{Hash, Hasher},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};
use tokio::sync::watch;

pub(super) struct Feed<K> {
    /// For a flush: each part's listener, and the revision of the roll up to which every leave has been handled.
    /// They drop before the listeners do, so that a flush can tell the end of the feed from a leave.
    listeners: Arc<Mutex<BTreeMap<u64, Progress>>>,
    settled: watch::Sender<u64>,
    inbox: Inbox,
    _set: Arc<Inner>,
    options: ListenerOptions<K>,
    needs: Needs,
    /// By the number of the entry in the set's roll.
    parts: BTreeMap<u64, Part<K>>,
    /// `None` says that the part's informer has stopped.
    events: SelectAll<BoxStream<'static, (u64, Option<Event<K>>)>>,
    /// Members that have left, and whose objects have yet to be reported deleted.
    departed: Vec<Departed<K>>,
    /// Those of the first parts that have neither synced nor left. `None` once `Synced` has been given.
    unsynced: Option<BTreeSet<u64>>,
    /// How many of those are placeholders. While there are any, a member that joins is one of the first.
    awaited_holders: usize,
    closed: Fuse<BoxFuture<'static, ()>>,
}

struct Part<K> {
    given: HashSet<ByKey<K>, ahash::RandomState>,
    listening: AbortHandle,
    monitor: Arc<Monitor>,
    is_initial: bool,
    is_placeholder: bool,
}

struct Departed<K> {
    given: std::collections::hash_set::IntoIter<ByKey<K>>,
    monitor: Arc<Monitor>,
}

struct ByKey<K>(Object<K>);

impl<K> Borrow<str> for ByKey<K> {
    fn borrow(&self) -> &str {
        self.0.key()
    }
}

impl<K> Hash for ByKey<K> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.key().hash(hasher);
    }
}

impl<K> PartialEq for ByKey<K> {
    fn eq(&self, other: &Self) -> bool {
        self.0.key() == other.0.key()
    }
}

impl<K> Eq for ByKey<K> {}

impl<K> Part<K> {
    fn note_given(&mut self, event: &mut Event<K>) {
        match event {
            Event::Added { object, initial } => {
                *initial &= self.is_initial;
                self.given.replace(ByKey(object.clone()));
            }
            Event::Updated { new: object, .. } | Event::Resync { object } => {
                _ = self.given.replace(ByKey(object.clone()))
            }
            Event::Deleted { object, .. } => {
                self.given.remove(object.key());
                if self.given.len() < self.given.capacity() / 8 {
                    self.given.shrink_to(self.given.len() * 2);
                }
            }
            Event::Synced | Event::Lagged { .. } => {}
        }
    }
}

impl<K: 'static> Feed<K> {
    pub fn new(set: Arc<Inner>, options: ListenerOptions<K>, needs: Needs) -> Self {
        let inbox = set.roll.subscribe();
        let (first, revision) = inbox.read(&Context::from_waker(Waker::noop()));
        let mut feed = Self {
            closed: set.roll.signals.closed.clone().cancelled_owned().boxed().fuse(),
            _set: set,
            inbox,
            options,
            needs,
            parts: BTreeMap::new(),
            events: SelectAll::new(),
            departed: Vec::new(),
            unsynced: Some(BTreeSet::new()),
            awaited_holders: 0,
            listeners: Arc::default(),
            settled: watch::Sender::new(revision),
        };
        first.joined.into_iter().for_each(|(number, entry)| feed.join(number, entry, true));
        feed
    }

    fn join(&mut self, number: u64, Entry { informer, is_placeholder }: Entry, is_initial: bool) {
        let shared = informer.shared().clone();
        let events = if is_placeholder {
            let (stopping, closed) = (shared.stopping.clone(), self.inbox.roll.signals.closed.clone());
            stream::pending().take_until(closed.run_until_cancelled_owned(stopping.cancelled_owned())).boxed()
        } else {
            self.needs.check(&shared).unwrap_or_else(|error| shared.monitor.report(error));
            let listener = informer.cast().subscribe_with(self.options.clone());
            self.listeners.lock().insert(number, listener.progress());
            listener.boxed()
        };
        let (events, listening) = stream::abortable(events.map(Some).chain(stream::iter([None])));
        self.events.push(events.map(move |event| (number, event)).boxed());
        if let Some(unsynced) = self.unsynced.as_mut().filter(|_| is_initial) {
            unsynced.insert(number);
            self.awaited_holders += usize::from(is_placeholder);
        }
        let (given, monitor) = (HashSet::default(), shared.monitor.clone());
        self.parts.insert(number, Part { given, listening, monitor, is_initial, is_placeholder });
    }

    fn leave(&mut self, number: u64) {
        let Some(Part { given, listening, monitor, is_placeholder, .. }) = self.parts.remove(&number) else { return };
        listening.abort();
        self.listeners.lock().remove(&number);
        let was_awaited = self.unsynced.as_mut().is_some_and(|unsynced| unsynced.remove(&number));
        self.awaited_holders -= usize::from(was_awaited && is_placeholder);
        self.departed.push(Departed { given: given.into_iter(), monitor });
    }

    /// Catches up with the roll, and returns its revision.
    fn read_news(&mut self, cx: &Context<'_>) -> u64 {
        let ((News { joined, left }, revision), is_initial) = (self.inbox.read(cx), self.awaited_holders > 0);
        left.into_iter().for_each(|number| self.leave(number));
        joined.into_iter().for_each(|(number, entry)| self.join(number, entry, is_initial));
        revision
    }

    fn next_tombstone(&mut self) -> Option<Message<K>> {
        loop {
            let Departed { given, monitor } = self.departed.last_mut()?;
            if let Some(ByKey(object)) = given.next() {
                let event = Event::Deleted { object, final_state_unknown: true };
                return Some(Message::Event(event, Some(monitor.clone())));
            }
            self.departed.pop();
        }
    }

    fn poll_message(&mut self, cx: &mut Context<'_>) -> Poll<Option<Message<K>>> {
        // News waits until the tombstones are out, so that the parts do not pile up meanwhile.
        if let Some(tombstone) = self.next_tombstone() {
            return Poll::Ready(Some(tombstone));
        }
        let revision = self.read_news(cx);
        if let Some(tombstone) = self.next_tombstone() {
            return Poll::Ready(Some(tombstone));
        }
        self.settled.send_if_modified(|settled| std::mem::replace(settled, revision) != revision);
        loop {
            if self.unsynced.take_if(|unsynced| unsynced.is_empty()).is_some() {
                return Poll::Ready(Some(Message::Event(Event::Synced, None)));
            }
            let Some((number, event)) = ready!(self.events.poll_next_unpin(cx)) else {
                let is_closed = future::FusedFuture::is_terminated(&self.closed);
                return if is_closed { Poll::Ready(None) } else { self.closed.poll_unpin(cx).map(|()| None) };
            };
            let is_awaited = || self.unsynced.as_ref().is_some_and(|unsynced| unsynced.contains(&number));
            match (event, self.parts.get_mut(&number)) {
                (Some(Event::Synced), _) => self.unsynced.iter_mut().for_each(|unsynced| _ = unsynced.remove(&number)),
                (Some(mut event), Some(part)) => {
                    part.note_given(&mut event);
                    return Poll::Ready(Some(Message::Event(event, Some(part.monitor.clone()))));
                }
                // An informer also stops when it leaves, and that news may be yet to come.
                (None, Some(part)) if is_awaited() && self.inbox.roll.contains(number) => {
                    return Poll::Ready(Some(Message::CannotSync(part.monitor.ended())));
                }
                _ => {}
            }
        }
    }

    pub fn flusher(&self) -> Flush {
        let (roll, listeners) = (Arc::downgrade(&self.inbox.roll), Arc::downgrade(&self.listeners));
        let settled = self.settled.subscribe();
        Box::new(move || {
            let (roll, listeners, mut settled) = (roll.clone(), listeners.clone(), settled.clone());
            Box::pin(async move {
                let mut settle = async || {
                    let revision = roll.upgrade().ok_or_else(shut_down)?.revision();
                    settled.wait_for(|settled| *settled >= revision).await.map(drop).map_err(|_| shut_down())
                };
                settle().await?;
                let current = listeners.upgrade().ok_or_else(shut_down)?.lock().values().cloned().collect::<Vec<_>>();
                // A listener fails if its member has left, whose tombstones then stand for what it was owed.
                future::join_all(current.iter().map(Progress::flush)).await;
                settle().await?;
                listeners.upgrade().map(drop).ok_or_else(shut_down)
            })
        })
    }
}

impl<K: 'static> Stream for Feed<K> {
    type Item = Message<K>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Message<K>>> {
        crate::time::within_budget(cx, |cx| self.get_mut().poll_message(cx))
    }
}
