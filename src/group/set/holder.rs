//! Keeps the holds for whatever the objects of another informer name.

use super::{DynamicSet, Hold};
use crate::{
    error::{Error, catch},
    group::{
        Collection,
        roll::{Entry, Inbox, Roll},
    },
    handler::{EventHandler, Registration},
    informer::{Informer, Shared, jobs::Role},
    listener::{Event, Listener},
    object::Object,
    sync::Mutex,
};
use futures::{StreamExt, stream};
use kube_client::Resource;
use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

impl<K: Resource + 'static> DynamicSet<K> {
    /// Holds whatever the objects of `source` name, for as long as they name it: the ConfigMaps of Pods, or the kinds
    /// of CRDs. `wanted` is called for each version of each object, and at a resync. What is named both before and
    /// after a change or a relist stays throughout.
    ///
    /// Until the holds of the initial objects are taken, the set and its factory have not synced. Dropping the
    /// registration drops the holds. A collection that cannot be held goes to the error handler of `source`, and is
    /// tried again whenever a member leaves the set.
    ///
    /// # Errors
    ///
    /// As for [`Informer::add_event_handler`].
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    #[track_caller]
    pub fn hold_for<S: 'static, I: IntoIterator<Item = Collection<K>>>(
        &self,
        source: &Informer<S>,
        mut wanted: impl FnMut(&Object<S>) -> I + Send + 'static,
    ) -> Result<Registration, Error> {
        let holder = Arc::new(Mutex::new(Holder::new(self, source)));
        let (taking, following) = (holder.clone(), holder.clone());
        let handler = EventHandler::new().on_event(move |event| match event {
            Event::Added { object, .. } | Event::Updated { new: object, .. } | Event::Resync { object } => {
                let collections = wanted(&object).into_iter().collect();
                taking.lock().want(object.key(), collections);
            }
            Event::Deleted { object, .. } => taking.lock().want(object.key(), Vec::new()),
            Event::Lagged { .. } => taking.lock().end_lap(),
            Event::Synced => {}
        });
        let ending = Ending(self.inner.roll.clone());
        let follow = |mut listener: Listener<S>| {
            stream::poll_fn(move |cx| (&ending, following.lock().poll_next(&mut listener, cx)).1)
        };
        let mut registration = source.register(handler, Role::Upkeep, follow)?;
        registration.keeps = Some(holder);
        Ok(registration)
    }
}

/// Makes the waits look again when the holder's task ends. The source may be of another group, whose stops they miss.
struct Ending(Arc<Roll>);

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.signals.note_stop();
    }
}

/// Only the holder's own task takes its lock, so user code may run under it.
struct Holder<K> {
    set: DynamicSet<K>,
    source: Arc<Shared>,
    /// In the set's roll and in the factory's, until the initial holds are taken.
    placeholders: Vec<(Arc<Roll>, u64)>,
    /// By the key of the object that names them.
    holds: BTreeMap<String, Vec<Hold<K>>>,
    refused: BTreeMap<String, Vec<(Collection<K>, Error)>>,
    unreported: BTreeSet<String>,
    /// Holds that are no longer wanted. A relist or a catch-up gives its changes in any order, so they are kept until
    /// it ends: the Secret of a Pod that was replaced during an outage must not leave in between.
    this_lap: Vec<Hold<K>>,
    last_lap: Vec<Hold<K>>,
    /// Wakes the task when a member leaves, which may make room for what was refused.
    inbox: Inbox,
    departures: u64,
}

impl<K: Resource + 'static> Holder<K> {
    fn new<S>(set: &DynamicSet<K>, source: &Informer<S>) -> Self {
        let (roll, source) = (&set.inner.roll, source.shared());
        let entry = Entry { informer: Informer::new(source.clone(), Duration::ZERO, None), is_placeholder: true };
        let (holds, refused, unreported, this_lap, last_lap) = Default::default();
        Self {
            set: set.clone(),
            source: source.clone(),
            placeholders: [roll, &set.inner.group.roll].map(|roll| (roll.clone(), roll.join(&entry))).into(),
            holds,
            refused,
            unreported,
            this_lap,
            last_lap,
            inbox: roll.subscribe(),
            departures: 0,
        }
    }

    /// Replaces what one object names.
    fn want(&mut self, key: &str, collections: Vec<Collection<K>>) {
        self.this_lap.extend(self.holds.remove(key).into_iter().flatten());
        self.refused.remove(key);
        if !self.try_to_hold(key, collections) {
            self.unreported.insert(key.to_owned());
        }
    }

    /// Returns whether all of them are held.
    fn try_to_hold(&mut self, key: &str, collections: impl IntoIterator<Item = Collection<K>>) -> bool {
        for collection in collections {
            match catch("the settings of a collection", || self.set.hold(&collection)).flatten() {
                Ok(hold) => self.holds.entry(key.to_owned()).or_default().push(hold),
                Err(error) => self.refused.entry(key.to_owned()).or_default().push((collection, error)),
            }
        }
        !self.refused.contains_key(key)
    }

    /// Under endless overload a catch-up never ends, but `Lagged` comes at most once for each pass over the store.
    fn end_lap(&mut self) {
        self.last_lap = mem::take(&mut self.this_lap);
        self.see_to_refusals();
    }

    /// Drops the holds that are not wanted, once the events so far add up to a state that the source has had.
    fn settle<S>(&mut self, listener: &Listener<S>) {
        if !listener.is_mid_difference() {
            (self.this_lap, self.last_lap) = Default::default();
            self.see_to_refusals();
        }
    }

    /// A refusal is reported only if it outlasts the holds that were on their way out.
    fn see_to_refusals(&mut self) {
        let departures = self.inbox.roll.departures();
        if mem::replace(&mut self.departures, departures) != departures {
            for (key, refused) in mem::take(&mut self.refused) {
                self.try_to_hold(&key, refused.into_iter().map(|(collection, _)| collection));
            }
        }
        for key in mem::take(&mut self.unreported) {
            let refused = self.refused.get(&key).filter(|_| !self.inbox.roll.signals.closed.is_cancelled());
            refused
                .into_iter()
                .flatten()
                .for_each(|(_, error)| self.source.monitor.report(error.clone().with_key(&key)));
        }
    }

    fn poll_next<S>(&mut self, listener: &mut Listener<S>, cx: &mut Context<'_>) -> Poll<Option<Event<S>>> {
        self.inbox.read(cx);
        self.settle(listener);
        let event = listener.poll_next_unpin(cx);
        match event {
            Poll::Pending => self.settle(listener),
            Poll::Ready(Some(Event::Synced)) => {
                self.see_to_refusals();
                self.leave_the_rolls();
            }
            Poll::Ready(_) => {}
        }
        event
    }
}

impl<K> Holder<K> {
    fn leave_the_rolls(&mut self) {
        self.placeholders.drain(..).for_each(|(roll, number)| roll.leave(number));
    }
}

impl<K> Drop for Holder<K> {
    fn drop(&mut self) {
        self.leave_the_rolls();
    }
}
