//! The state behind a queue's handles, and who is woken when.
//!
//! Every access goes through [`Shared::update`], which ends by waking the waiters that have something to do. Of the
//! getters it looks only at the longest waiting. That is enough, because a getter leaves through `update` too, with a
//! key or by being dropped, and so passes the turn on.

use super::{
    RateLimiter,
    keys::Keys,
    meter::{Ledger, Meter},
    patrol::{Patrol, Stuck},
};
use crate::sync::Mutex;
use futures::future::BoxFuture;
use std::{
    collections::BTreeMap,
    fmt::Debug,
    future::poll_fn,
    hash::Hash,
    ops::Deref,
    panic::Location,
    pin::pin,
    sync::{Arc, OnceLock},
    task::{Poll, Waker},
    time::Duration,
};
use tokio::{
    runtime::Handle,
    time::{Instant, Sleep, sleep_until},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Phase {
    Open,
    Draining,
    Stopped,
}

/// What a waiter waits for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Goal {
    /// A ready key, or the certainty that none will come.
    Key,
    Drained,
    /// The end of the work for this many adds.
    Finished(u64),
    /// Nothing: it waits only to keep the metrics fresh and the patrol going.
    Never,
}

struct Waiter {
    goal: Goal,
    /// When it wakes by itself.
    alarm: Option<Instant>,
    waker: Waker,
}

pub(super) struct State<T> {
    pub keys: Keys<T>,
    pub phase: Phase,
    /// No key is handed out any more, whatever the phase.
    pub is_halted: bool,
    /// It was stopped after it was halted, which ends the wait for the keys in progress.
    is_cut_off: bool,
    /// Present if the queue has a meter.
    ledger: Option<Ledger>,
    pub patrol: Patrol<T>,
    getters: BTreeMap<u64, Waiter>,
    /// Waiters that take no key.
    observers: BTreeMap<u64, Waiter>,
    last_waiter: u64,
}

impl<T> State<T> {
    fn is_exhausted(&self) -> bool {
        self.is_halted || (self.phase != Phase::Open && self.keys.is_spent())
    }

    fn reached(&self, goal: Goal) -> bool {
        let is_idle = self.keys.in_progress().is_empty();
        match goal {
            Goal::Key => self.keys.ready_len() > 0 || self.is_exhausted(),
            Goal::Drained if self.is_halted => is_idle || self.is_cut_off,
            Goal::Drained => self.phase == Phase::Stopped || (self.is_exhausted() && is_idle),
            Goal::Finished(adds) => self.keys.has_finished(adds) || (self.is_halted && is_idle),
            Goal::Never => false,
        }
    }

    /// When the passing of time next needs an update.
    fn alarm(&self) -> Option<Instant> {
        let refresh = self.ledger.as_ref().and_then(Ledger::next_refresh);
        self.keys.next_timer().into_iter().chain(refresh).chain(self.patrol.next_round()).min()
    }

    fn waiters(&mut self, goal: Goal) -> &mut BTreeMap<u64, Waiter> {
        if goal == Goal::Key { &mut self.getters } else { &mut self.observers }
    }

    /// Removes the waiters that have reached their goal, or that would sleep through the next alarm.
    fn take_due_waiters(&mut self) -> Vec<Waiter> {
        let alarm = self.alarm();
        let oversleeps = |waiter: &Waiter| alarm.is_some_and(|due| waiter.alarm.is_none_or(|set| due < set));
        // Once no key can come, there is no turn to pass on.
        let getters = if self.is_exhausted() { usize::MAX } else { 1 };
        let due: Vec<_> = (self.getters.iter().take(getters).chain(&self.observers))
            .filter(|(_, waiter)| self.reached(waiter.goal) || oversleeps(waiter))
            .map(|(id, waiter)| (*id, waiter.goal))
            .collect();
        due.into_iter().filter_map(|(id, goal)| self.waiters(goal).remove(&id)).collect()
    }
}

impl<T> Drop for State<T> {
    /// A drain that holds the queue weakly ends with it.
    fn drop(&mut self) {
        self.observers.values().for_each(|waiter| waiter.waker.wake_by_ref());
    }
}

pub(super) struct Shared<T> {
    pub name: Option<String>,
    /// What warnings and reports call the queue.
    label: String,
    /// Set by whoever knows that the keys can be printed.
    pub show_key: OnceLock<fn(&T) -> String>,
    pub limiter: Box<dyn RateLimiter<T>>,
    pub meter: Option<Meter>,
    state: Mutex<State<T>>,
}

impl<T: Hash + Eq + Clone> Shared<T> {
    #[track_caller]
    pub fn new(name: Option<String>, limiter: Box<dyn RateLimiter<T>>) -> Self {
        let meter = name.as_deref().and_then(Meter::new);
        let state = State {
            keys: Keys::new(),
            phase: Phase::Open,
            is_halted: false,
            is_cut_off: false,
            ledger: meter.as_ref().map(|_| Ledger::default()),
            patrol: Patrol::new(),
            getters: BTreeMap::new(),
            observers: BTreeMap::new(),
            last_waiter: 0,
        };
        let site = Location::caller();
        let label = match name.as_ref().filter(|name| !name.is_empty()) {
            Some(name) => format!("the queue {name:?}"),
            None => format!("the queue at {}:{}", site.file(), site.line()),
        };
        Self { name, label, show_key: OnceLock::new(), limiter, meter, state: Mutex::new(state) }
    }

    /// Brings the state up to the present and applies `change`. Wakers and the recorder run outside the lock.
    pub fn update<R>(&self, change: impl FnOnce(&mut State<T>, Instant) -> R) -> R {
        let mut guard = self.state.lock();
        let (state, now) = (&mut *guard, Instant::now());
        state.keys.fire_due_timers(now);
        let result = change(state, now);
        let movement = state.ledger.as_mut().map(|ledger| ledger.settle(&state.keys, now));
        let stuck = state.patrol.go_round(&state.keys, now);
        let due = state.take_due_waiters();
        drop(guard);
        stuck.into_iter().for_each(|stuck| self.warn_of(stuck));
        if let (Some(meter), Some(movement)) = (&self.meter, movement) {
            meter.apply(movement);
        }
        due.into_iter().for_each(|waiter| waiter.waker.wake());
        result
    }

    fn warn_of(&self, Stuck { key, time, workers }: Stuck<T>) {
        tracing::warn!(
            key = self.show_key.get().map(|show| show(&key)),
            workers,
            "a worker of {} has been stuck for {} s; give what it waits for a timeout",
            self.label,
            time.as_secs(),
        );
    }

    pub fn stop(&self) {
        self.log_dropped(self.update(|state, now| {
            state.phase = Phase::Stopped;
            state.is_cut_off = state.is_halted;
            state.keys.drop_later_timers(now)
        }));
    }

    pub fn begin_drain(&self) {
        self.log_dropped(self.update(|state, now| {
            if state.phase != Phase::Open || state.is_halted {
                return 0;
            }
            state.phase = Phase::Draining;
            state.keys.keep_only_retries(now)
        }));
    }

    fn log_dropped(&self, keys: usize) {
        if keys > 0 {
            tracing::info!(queue = self.name.as_deref(), keys, "shutdown dropped delayed keys");
        }
    }

    pub fn begin_halt(&self) {
        self.update(|state, _| state.is_halted = true);
    }

    /// The keys in progress, longest running first.
    pub fn keys_in_progress(&self) -> Vec<T> {
        let mut keys: Vec<_> =
            self.update(|state, _| state.keys.in_progress().iter().map(|(key, at)| (*at, key.clone())).collect());
        keys.sort_by_key(|(at, _)| *at);
        keys.into_iter().map(|(_, key)| key).collect()
    }
}

impl<T> Drop for Shared<T> {
    fn drop(&mut self) {
        let movement = self.state.lock().ledger.take().map(Ledger::close);
        if let (Some(meter), Some(movement)) = (&self.meter, movement) {
            meter.apply(movement);
        }
    }
}

/// Runs its closure on the waiter's id, if it has one, when dropped.
struct Seat<F: Fn(u64)> {
    id: Option<u64>,
    leave: F,
}

impl<F: Fn(u64)> Drop for Seat<F> {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            (self.leave)(id);
        }
    }
}

/// Waits for `goal`, and calls `finish` under the same lock that saw it reached. Gives `None` if the queue is gone.
pub(super) async fn wait<T: Hash + Eq + Clone, S: Deref<Target = Shared<T>>, R>(
    queue: impl Fn() -> Option<S>,
    goal: Goal,
    finish: impl Fn(&mut State<T>, Instant) -> Option<R>,
) -> Option<R> {
    let leave = |id| drop(queue().map(|shared| shared.update(|state, _| state.waiters(goal).remove(&id))));
    let mut seat = Seat { id: None, leave };
    let mut sleep = pin!(None::<Sleep>);
    poll_fn(|cx| {
        let Some(shared) = queue() else { return Poll::Ready(None) };
        let waker = cx.waker().clone();
        let (outcome, alarm, _replaced) = shared.update(|state, now| {
            if state.reached(goal) {
                let replaced = seat.id.take().and_then(|id| state.waiters(goal).remove(&id));
                return (Poll::Ready(finish(state, now)), None, replaced);
            }
            let id = *seat.id.get_or_insert_with(|| {
                state.last_waiter += 1;
                state.last_waiter
            });
            let alarm = state.alarm();
            // A worker on a plain thread needs no runtime merely so that the others can be watched.
            let timer = alarm.filter(|_| state.keys.next_timer().is_some() || Handle::try_current().is_ok());
            (Poll::Pending, timer, state.waiters(goal).insert(id, Waiter { goal, alarm, waker }))
        });
        if sleep.as_ref().as_pin_ref().map(|sleep| sleep.deadline()) != alarm {
            sleep.set(alarm.map(sleep_until));
        }
        if sleep.as_mut().as_pin_mut().is_some_and(|sleep| sleep.poll(cx).is_ready()) {
            _ = crate::time::end_turn::<()>(cx);
        }
        outcome
    })
    .await
}

/// A drain in which no key has been in progress for so long has lost its workers.
const DESERTED_AFTER: Duration = Duration::from_secs(10);

/// What a queue holds at one moment.
pub(crate) struct Load {
    /// The keys that are ready, delayed or in progress, and an estimate of their memory.
    pub keys: usize,
    pub bytes: usize,
    pub ready: usize,
    pub in_progress: usize,
    pub longest_in_progress: Option<Duration>,
}

/// A queue of any key type, as seen by whoever shuts it down or reports on it.
pub(crate) trait Drain: Send + Sync {
    fn label(&self) -> &str;
    fn load(&self) -> Load;
    /// Refuses further adds and makes retries ready.
    fn start_drain(&self);
    /// Hands out no more keys, and keeps them. The queue counts as drained once none is in progress.
    fn halt(&self);
    /// Ends when the queue has drained, is shut down plainly or is dropped. It does not keep the queue alive.
    fn drained(self: Arc<Self>) -> BoxFuture<'static, ()>;
    /// The same, but halts the queue if nobody works on its keys.
    fn drained_or_deserted(self: Arc<Self>) -> BoxFuture<'static, ()>;
    fn shut_down(&self);
    /// The `Debug` form of each key in progress, longest running first.
    fn in_progress(&self) -> Vec<String>;
}

impl<T: Hash + Eq + Clone + Debug + Send + Sync + 'static> Drain for Shared<T> {
    fn label(&self) -> &str {
        &self.label
    }

    fn load(&self) -> Load {
        self.update(|State { keys, .. }, now| {
            let (ready, in_progress) = (keys.ready_len(), keys.in_progress().len());
            let longest_in_progress = keys.in_progress().values().min().map(|began| now - *began);
            Load { keys: keys.len(), bytes: keys.bytes(), ready, in_progress, longest_in_progress }
        })
    }

    fn start_drain(&self) {
        self.begin_drain();
    }

    fn halt(&self) {
        self.begin_halt();
    }

    fn drained(self: Arc<Self>) -> BoxFuture<'static, ()> {
        let queue = Arc::downgrade(&self);
        Box::pin(async move {
            wait(|| queue.upgrade(), Goal::Drained, |_, _| Some(())).await;
        })
    }

    fn drained_or_deserted(self: Arc<Self>) -> BoxFuture<'static, ()> {
        let activity = |state: &mut State<T>, _| (state.keys.takes(), state.keys.in_progress().len());
        Box::pin(async move {
            let mut before = self.update(activity);
            while tokio::time::timeout(DESERTED_AFTER, self.clone().drained()).await.is_err() {
                let (takes, in_progress) = std::mem::replace(&mut before, self.update(activity));
                if in_progress == 0 && before == (takes, 0) {
                    let keys = self.load().keys;
                    tracing::warn!(keys, "no worker takes the keys of {}, so the shutdown leaves them", self.label);
                    self.halt();
                }
            }
        })
    }

    fn shut_down(&self) {
        self.stop();
    }

    fn in_progress(&self) -> Vec<String> {
        self.keys_in_progress().iter().map(|key| format!("{key:?}")).collect()
    }
}

#[cfg(test)]
mod tests {
    use crate::workqueue::WorkQueue;
    use futures::FutureExt;
    use std::time::Duration;

    #[tokio::test(start_paused = true)]
    async fn the_weak_handle_names_drains_and_stops_a_queue() {
        let queue = WorkQueue::builder().name("pods").build();
        let handle = queue.downgrade().upgrade().unwrap();
        queue.add("a");
        let _guard = queue.get().await;
        handle.start_drain();
        assert!(queue.is_shutting_down());
        assert_eq!((handle.label(), handle.in_progress()), (r#"the queue "pods""#, vec![r#""a""#.to_owned()]));
        assert!(handle.clone().drained().now_or_never().is_none());
        handle.shut_down();
        assert!(handle.drained().now_or_never().is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn a_weak_drain_ends_when_the_queue_is_dropped() {
        let queue = WorkQueue::new();
        queue.add("a");
        let handle = queue.downgrade().upgrade().unwrap();
        handle.start_drain();
        let drained = tokio::spawn(handle.drained());
        tokio::task::yield_now().await;
        assert!(!drained.is_finished());
        drop(queue);
        tokio::time::timeout(Duration::from_secs(1), drained).await.unwrap().unwrap();
    }

    #[tokio::test]
    async fn dropped_getters_leave_nothing_behind() {
        let queue = WorkQueue::<u8>::new();
        assert!(queue.get().now_or_never().is_none());
        assert_eq!(queue.shared.update(|state, _| (state.last_waiter, state.getters.len())), (1, 0));
    }
}
