//! The informers of a factory or of a set, as one: their waits, their health, and who has come and gone.

use crate::{
    error::{Error, ErrorKind},
    informer::{Health, Informer, Shared, State},
    sync::Mutex,
    time,
};
use futures::{Stream, StreamExt, stream};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    task::{Context, Waker},
    time::Duration,
};
use tokio::{sync::Notify, time::Instant};
use tokio_util::sync::CancellationToken;

/// An error names this many informers, or keys of a queue, and counts the rest.
const MAX_NAMED: usize = 10;
/// A look at the health costs a step for each informer. A pause in proportion keeps the start of many from costing the
/// square of their number.
const PAUSE_PER_INFORMER: Duration = Duration::from_millis(1);

/// What all the rolls of one group wait on.
#[derive(Default)]
pub(super) struct Signals {
    /// Signals each change of a roll, and of an informer's health.
    pub changed: Arc<Notify>,
    /// The group has stopped its informers, or is gone.
    pub closed: CancellationToken,
    stops: AtomicU64,
}

impl Signals {
    /// Call it once an informer that is in some roll shows as stopped.
    pub fn note_stop(&self) {
        self.stops.fetch_add(1, Ordering::AcqRel);
        self.changed.notify_waiters();
    }
}

#[derive(Clone)]
pub(super) struct Entry {
    pub informer: Informer<()>,
    /// The entry stands for the members that a `hold_for` on this informer has yet to bring.
    pub is_placeholder: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Goal {
    Synced,
    Current,
}

impl Entry {
    pub fn shared(&self) -> &Arc<Shared> {
        self.informer.shared()
    }

    pub fn name(&self) -> String {
        let description = &self.shared().description;
        if self.is_placeholder { format!("the holds for {description}") } else { description.clone() }
    }

    pub fn health(&self) -> Health {
        let mut health = self.shared().health();
        health.has_synced &= !self.is_placeholder;
        if self.is_placeholder && health.state == State::Current {
            health.state = State::Starting;
        }
        health
    }

    pub fn meets(&self, goal: Goal) -> bool {
        !self.is_placeholder
            && if goal == Goal::Synced { self.informer.has_synced() } else { self.shared().is_current() }
    }
}

/// What has changed since a subscriber last looked. An entry that came and went meanwhile is in neither.
#[derive(Default)]
pub(super) struct News {
    pub joined: BTreeMap<u64, Entry>,
    pub left: BTreeSet<u64>,
}

/// Only the locks of an informer's health are taken under this one.
pub(super) struct Roll {
    pub signals: Arc<Signals>,
    state: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    /// By a number that rises in the order of joining. An informer that comes back gets a new one.
    by_number: BTreeMap<u64, Entry>,
    placeholders: BTreeSet<u64>,
    inboxes: BTreeMap<u64, (News, Option<Waker>)>,
    last_number: u64,
    joins: u64,
    departures: u64,
}

impl Entries {
    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }
}

impl Roll {
    pub fn new(signals: Arc<Signals>) -> Arc<Self> {
        Arc::new(Self { signals, state: Mutex::default() })
    }

    pub fn join(&self, entry: &Entry) -> u64 {
        let number = self.state.lock().next_number();
        let join = |state: &mut Entries| {
            state.joins += 1;
            state.by_number.insert(number, entry.clone());
            state.placeholders.extend(entry.is_placeholder.then_some(number));
        };
        self.change(join, |news| _ = news.joined.insert(number, entry.clone()));
        number
    }

    /// The caller must still have a handle to the informer, since dropping the last one may run user code.
    pub fn leave(&self, number: u64) {
        let leave = |state: &mut Entries| {
            state.departures += 1;
            state.by_number.remove(&number);
            state.placeholders.remove(&number);
        };
        self.change(leave, |news| {
            let was_known = news.joined.remove(&number).is_none();
            news.left.extend(was_known.then_some(number));
        });
    }

    fn change(&self, edit: impl FnOnce(&mut Entries), tell: impl Fn(&mut News)) {
        let mut state = self.state.lock();
        edit(&mut state);
        let inboxes = state.inboxes.values_mut();
        let wakers: Vec<_> = inboxes.filter_map(|(news, waker)| (tell(news), waker.take()).1).collect();
        drop(state);
        wakers.into_iter().for_each(Waker::wake);
        self.signals.changed.notify_waiters();
    }

    pub fn entries(&self) -> Vec<Entry> {
        self.state.lock().by_number.values().cloned().collect()
    }

    pub fn contains(&self, number: u64) -> bool {
        self.state.lock().by_number.contains_key(&number)
    }

    pub fn any_placeholder(&self) -> Option<Entry> {
        let state = self.state.lock();
        state.by_number.get(state.placeholders.first()?).cloned()
    }

    pub fn departures(&self) -> u64 {
        self.state.lock().departures
    }

    /// Counts the joins and the departures.
    pub fn revision(&self) -> u64 {
        let state = self.state.lock();
        state.joins + state.departures
    }

    /// The first news has the entries of this moment.
    pub fn subscribe(self: &Arc<Self>) -> Inbox {
        let mut state = self.state.lock();
        let (number, joined) = (state.next_number(), state.by_number.clone());
        state.inboxes.insert(number, (News { joined, ..News::default() }, None));
        Inbox { roll: self.clone(), number }
    }

    pub fn all_meet(&self, goal: Goal) -> bool {
        self.state.lock().by_number.values().all(|entry| entry.meets(goal))
    }

    /// Waits until all the entries meet the goal at the same time. It fails if one has stopped short of it.
    pub async fn wait(&self, goal: Goal) -> Result<(), Error> {
        self.wait_for(|entry| entry.meets(goal)).await
    }

    pub async fn wait_for(&self, is_done: impl Fn(&Entry) -> bool) -> Result<(), Error> {
        // Each look goes on from the entry that held up the last one. Only a stop calls for a look at all of them.
        let (mut from, mut stops) = (0, None);
        loop {
            let changed = self.signals.changed.notified();
            let has_new_stop = stops.replace(self.signals.stops.load(Ordering::Acquire)) != stops;
            let laggard = {
                let entries = &self.state.lock().by_number;
                let stop_error = |entry: &Entry| entry.shared().monitor.stop_error().filter(|_| !is_done(entry));
                if has_new_stop && let Some(error) = entries.values().find_map(stop_error) {
                    return Err(error);
                }
                let mut from_there_on = entries.range(from..).chain(entries.range(..from));
                let Some((&number, entry)) = from_there_on.find(|(_, entry)| !is_done(entry)) else { return Ok(()) };
                from = number;
                entry.shared().clone()
            };
            laggard.minding_the_start(changed).await;
        }
    }

    pub async fn wait_for_sync_within(&self, timeout: Duration) -> Result<(), Error> {
        tokio::time::timeout_at(time::after(timeout), self.wait(Goal::Synced)).await.unwrap_or_else(|_| {
            let explain = |(name, health): (String, Health)| match health.last_error {
                Some(error) => format!("{name} [{error}]"),
                None => name,
            };
            let unsynced = self.health().into_iter().filter(|(_, health)| !health.has_synced).map(explain).collect();
            Err(Error::new(ErrorKind::Timeout, format!("not synced within {timeout:?}: {}", abridge(unsynced))))
        })
    }

    pub fn health(&self) -> Vec<(String, Health)> {
        self.entries().iter().map(|entry| (entry.name(), entry.health())).collect()
    }

    /// Changes whenever [`Self::health`] does.
    fn fingerprint(&self) -> [u64; 2] {
        let state = self.state.lock();
        [state.joins + state.departures, state.by_number.values().map(|entry| entry.shared().monitor.revision()).sum()]
    }

    pub fn health_changes(self: &Arc<Self>) -> impl Stream<Item = Vec<(String, Health)>> + Send + Unpin + use<> {
        let next = |watching: Option<(Arc<Self>, _, Option<Instant>)>| async move {
            let (roll, last, mut pause) = watching?;
            let Signals { changed, closed, .. } = &*roll.signals;
            loop {
                if let Some(end) = pause {
                    closed.run_until_cancelled(tokio::time::sleep_until(end)).await;
                }
                let (changed, is_final) = (changed.notified(), closed.is_cancelled());
                let (fingerprint, count) = (Some(roll.fingerprint()), roll.state.lock().by_number.len());
                pause = (count > MAX_NAMED).then(|| time::after(PAUSE_PER_INFORMER * count as u32));
                if fingerprint != last {
                    return Some((roll.health(), (!is_final).then(|| (roll.clone(), fingerprint, pause))));
                }
                if is_final {
                    return None;
                }
                closed.run_until_cancelled(changed).await;
            }
        };
        Box::pin(stream::unfold(Some((self.clone(), None, None)), next).fuse())
    }
}

/// Where a roll leaves its news for one subscriber.
pub(super) struct Inbox {
    pub roll: Arc<Roll>,
    number: u64,
}

impl Inbox {
    /// Takes the news, with the roll's revision. Any later news wakes the task.
    pub fn read(&self, cx: &Context<'_>) -> (News, u64) {
        let state = &mut *self.roll.state.lock();
        let (news, waker) = state.inboxes.entry(self.number).or_default();
        if !waker.as_ref().is_some_and(|waker| waker.will_wake(cx.waker())) {
            *waker = Some(cx.waker().clone());
        }
        (std::mem::take(news), state.joins + state.departures)
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        let inbox = self.roll.state.lock().inboxes.remove(&self.number);
        drop(inbox);
    }
}

pub(super) fn abridge(mut names: Vec<String>) -> String {
    if names.len() > MAX_NAMED {
        let rest = names.drain(MAX_NAMED..).count();
        names.push(format!("and {rest} more"));
    }
    names.join(", ")
}
