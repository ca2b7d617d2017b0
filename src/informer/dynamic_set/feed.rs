//! One stream of events over members that come and go.
//!
//! A feed has a listener on each member that it knows of, and learns of members only when it is polled. It remembers
//! the last version that it gave of each object, since a member's informer may go on for others after it has left.
//! Those tombstones go before all else. So a key's history ends before a later member starts it again, and a slow
//! reader is never owed more than it was given.

use super::{
    Inner,
    roster::{Member, News},
};
use crate::{
    error::Error,
    informer::{factory::shut_down, monitor::Monitor, registration::Flush},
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
    task::{Context, Poll, ready},
};
use tokio::sync::watch;

/// An event, with the monitor of the member that it is from.
type Item<K> = (Event<K>, Option<Arc<Monitor>>);

pub(super) struct Feed<K> {
    /// For a flush: each part's listener, and the revision of the roster up to which every leave has been handled.
    /// They drop before the listeners do, so that a flush can tell the end of the feed from a leave.
    listeners: Arc<Mutex<BTreeMap<u64, Progress>>>,
    settled: watch::Sender<u64>,
    set: Arc<Inner>,
    inbox: u64,
    options: ListenerOptions<K>,
    /// By the serial of the member.
    parts: BTreeMap<u64, Part<K>>,
    events: SelectAll<BoxStream<'static, (u64, Event<K>)>>,
    /// Members that have left, and whose objects have yet to be reported deleted.
    departed: Vec<Departed<K>>,
    /// Those of the first members that have neither synced nor left. `None` once `Synced` has been given.
    unsynced: Option<BTreeSet<u64>>,
    stopping: Fuse<BoxFuture<'static, ()>>,
}

struct Part<K> {
    given: HashSet<ByKey<K>, ahash::RandomState>,
    listening: AbortHandle,
    monitor: Arc<Monitor>,
    is_initial: bool,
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
    pub fn new(set: Arc<Inner>, options: ListenerOptions<K>) -> Self {
        let (inbox, revision, members) = {
            let mut roster = set.roster.lock();
            (roster.open_inbox(), roster.revision, roster.members().cloned().collect::<Vec<_>>())
        };
        let mut feed = Self {
            stopping: set.factory.0.stopping.clone().cancelled_owned().boxed().fuse(),
            set,
            inbox,
            options,
            parts: BTreeMap::new(),
            events: SelectAll::new(),
            departed: Vec::new(),
            unsynced: Some(members.iter().map(|member| member.serial).collect()),
            listeners: Arc::default(),
            settled: watch::Sender::new(revision),
        };
        members.iter().for_each(|member| feed.join(member, true));
        feed
    }

    fn join(&mut self, member: &Member, is_initial: bool) {
        let (serial, monitor) = (member.serial, member.informer.shared().monitor.clone());
        let listener = member.informer.clone().cast().subscribe_with(self.options.clone());
        self.listeners.lock().insert(serial, listener.progress());
        let (events, listening) = stream::abortable(listener.map(move |event| (serial, event)));
        self.events.push(events.boxed());
        self.parts.insert(serial, Part { given: HashSet::default(), listening, monitor, is_initial });
    }

    fn leave(&mut self, serial: u64) {
        let Some(Part { given, listening, monitor, .. }) = self.parts.remove(&serial) else { return };
        listening.abort();
        self.listeners.lock().remove(&serial);
        self.unsynced.iter_mut().for_each(|unsynced| _ = unsynced.remove(&serial));
        self.departed.push(Departed { given: given.into_iter(), monitor });
    }

    /// Catches up with the roster, and returns its revision.
    fn read_news(&mut self, cx: &Context<'_>) -> u64 {
        let (revision, News { joined, left }) = {
            let mut roster = self.set.roster.lock();
            let inbox = roster.inboxes.entry(self.inbox).or_default();
            if !inbox.waker.as_ref().is_some_and(|waker| waker.will_wake(cx.waker())) {
                inbox.waker = Some(cx.waker().clone());
            }
            let news = std::mem::take(&mut inbox.news);
            (roster.revision, news)
        };
        left.into_iter().for_each(|serial| self.leave(serial));
        joined.values().for_each(|member| self.join(member, false));
        revision
    }

    fn next_tombstone(&mut self) -> Option<Item<K>> {
        loop {
            let Departed { given, monitor } = self.departed.last_mut()?;
            if let Some(ByKey(object)) = given.next() {
                let event = Event::Deleted { object, final_state_unknown: true };
                return Some((event, Some(monitor.clone())));
            }
            self.departed.pop();
        }
    }

    fn poll_item(&mut self, cx: &mut Context<'_>) -> Poll<Option<Item<K>>> {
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
                return Poll::Ready(Some((Event::Synced, None)));
            }
            let Some((serial, mut event)) = ready!(self.events.poll_next_unpin(cx)) else {
                let has_stopped = future::FusedFuture::is_terminated(&self.stopping);
                return if has_stopped { Poll::Ready(None) } else { self.stopping.poll_unpin(cx).map(|()| None) };
            };
            if matches!(event, Event::Synced) {
                self.unsynced.iter_mut().for_each(|unsynced| _ = unsynced.remove(&serial));
            } else if let Some(part) = self.parts.get_mut(&serial) {
                part.note_given(&mut event);
                return Poll::Ready(Some((event, Some(part.monitor.clone()))));
            }
        }
    }

    pub fn flusher(&self) -> Flush {
        let (set, listeners) = (Arc::downgrade(&self.set), Arc::downgrade(&self.listeners));
        let settled = self.settled.subscribe();
        Box::new(move || {
            let (set, listeners, mut settled) = (set.clone(), listeners.clone(), settled.clone());
            Box::pin(async move {
                let mut settle = async || {
                    let revision = set.upgrade().ok_or_else(shut_down)?.roster.lock().revision;
                    settled.wait_for(|settled| *settled >= revision).await.map(drop).map_err(|_| shut_down())
                };
                settle().await?;
                let current = listeners.upgrade().ok_or_else(shut_down)?.lock().values().cloned().collect::<Vec<_>>();
                // A listener fails if its member has left, whose tombstones then stand for what it was owed.
                future::join_all(current.iter().map(Progress::flush)).await;
                settle().await?;
                listeners.upgrade().map(drop).ok_or_else(Error::stopped)
            })
        })
    }
}

impl<K: 'static> Stream for Feed<K> {
    type Item = Item<K>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Item<K>>> {
        crate::time::within_budget(cx, |cx| self.get_mut().poll_item(cx))
    }
}

impl<K> Drop for Feed<K> {
    fn drop(&mut self) {
        let inbox = self.set.roster.lock().inboxes.remove(&self.inbox);
        drop(inbox);
    }
}
