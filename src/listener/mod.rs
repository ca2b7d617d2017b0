//! Bounded queues of events, and catching up from the cache when they overflow.

mod backlog;
mod change;
mod event;
mod hub;
mod options;
mod publisher;
mod sweep;

pub use event::Event;
pub(crate) use hub::Hub;
pub use options::ListenerOptions;
pub(crate) use publisher::Publisher;

use crate::{
    object::{Object, Raw},
    store::{KeepAlive, Slots},
    time,
};
use backlog::{Backlog, Queued};
use change::Change;
use futures::{Stream, stream::FusedStream};
use hub::Queue;
use std::{
    fmt,
    marker::PhantomData,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};
use sweep::{Found, Sweep};
use tokio::time::{Instant, Sleep};

/// A listener that is always ready gives other tasks a turn after this many steps. It is a little more than the watch
/// can queue in one of its own turns.
const STEPS_PER_TURN: usize = 300;

/// A stream of the changes to one informer's cache.
///
/// It starts with an [`Event::Added`] for each object, then [`Event::Synced`]. While it keeps up it gets every event in
/// order. If its bounded queue overflows it gets [`Event::Lagged`] and catches up from the cache; the watch and other
/// listeners never wait for it. It ends when the informer has stopped and everything before that is delivered.
///
/// A listener has no task. It keeps its informer running, and dropping it unregisters it and frees what it held.
///
/// # Panics
///
/// If it has a resync period, and is polled outside a tokio runtime with timers.
///
/// # Cancel safety
///
/// Dropping a pending `next()` loses no event.
#[must_use = "a listener is unregistered when it is dropped"]
pub struct Listener<K> {
    hub: Arc<Hub>,
    queue: Arc<Queue>,
    sweep: Option<Box<Sweep>>,
    /// The second half of a change of UID.
    replacement: Option<Raw>,
    resync: Option<Resync>,
    steps_in_turn: usize,
    has_ended: bool,
    keep_alive: KeepAlive,
    kind: PhantomData<fn() -> K>,
}

struct Resync {
    period: Duration,
    due: Instant,
    timer: Option<Pin<Box<Sleep>>>,
}

enum Step<K> {
    Event(Event<K>),
    /// There may be more.
    Again,
    Idle,
    End,
}

impl<K> Listener<K> {
    pub(crate) fn new(hub: Arc<Hub>, options: ListenerOptions<K>, keep_alive: KeepAlive) -> Self {
        let resync = options.resync_period().map(|period| Resync { period, due: time::after(period), timer: None });
        let queue = hub.register(options.view, Backlog::new(options.max_events, options.max_bytes));
        let (sweep, replacement) = (None, None);
        Self {
            hub,
            queue,
            sweep,
            replacement,
            resync,
            steps_in_turn: 0,
            has_ended: false,
            keep_alive,
            kind: PhantomData,
        }
    }

    /// The next event, if one is ready now. `None` may also mean that the stream has ended.
    pub fn try_recv(&mut self) -> Option<Event<K>> {
        loop {
            match self.step(None) {
                Step::Event(event) => return Some(event),
                Step::Again => {}
                Step::Idle | Step::End => return None,
            }
        }
    }

    /// How many events wait in the queue. A replay or catch-up in progress takes no room there.
    pub fn depth(&self) -> usize {
        self.queue.backlog.lock().len()
    }

    fn step(&mut self, waker: Option<&Waker>) -> Step<K> {
        if let Some(object) = self.replacement.take() {
            return Step::Event(Event::Added { object: Object::new(object), initial: false });
        }
        if let Some(resync) = &mut self.resync
            && self.sweep.is_none()
            && resync.due <= Instant::now()
            && self.hub.resync(&self.queue)
        {
            resync.due = time::after(resync.period);
        }
        let mut guard = self.queue.backlog.lock();
        let backlog = &mut *guard;
        if let Some(Queued { change, is_filtered }) = backlog.pop() {
            drop(guard);
            return if is_filtered { Step::Event(self.event(change, false)) } else { self.filter(change, false) };
        }
        let Some(gap) = &mut backlog.gap else {
            // Registered under the lock that the publisher queues under, so no wake-up can be lost.
            if let Some(waker) = waker.filter(|waker| !backlog.waker.as_ref().is_some_and(|old| old.will_wake(waker))) {
                backlog.waker = Some(waker.clone());
            }
            return if backlog.is_closed { Step::End } else { Step::Idle };
        };
        let Some(target) = gap.target.clone() else {
            drop(guard);
            self.hub.catch_up(&self.queue);
            return Step::Again;
        };
        let sweep =
            self.sweep.get_or_insert_with(|| Box::new(Sweep::new(gap.from.take().unwrap_or_default(), gap.is_resync)));
        if sweep.epoch != gap.epoch {
            sweep.aim(&target, gap.epoch, gap.initial.take());
        }
        if backlog.missed > 0 && sweep.quiet_slots == 0 {
            sweep.stay_quiet_for_a_lap();
            return Step::Event(Event::Lagged { missed: std::mem::take(&mut backlog.missed) });
        }
        drop(guard);
        self.sweep_step(&target)
    }

    /// Works on a snapshot of its own, so it holds no lock however long it searches.
    fn sweep_step(&mut self, target: &Slots) -> Step<K> {
        let Some(sweep) = &mut self.sweep else { return Step::Again };
        match sweep.next(target) {
            Some(Found::Change { change, is_initial }) => self.filter(change, is_initial),
            Some(Found::Resync { old, new }) => self.resync_step(old, new),
            Some(Found::EndOfInitial) => Step::Event(Event::Synced),
            None => {
                let mut backlog = self.queue.backlog.lock();
                let Some(_gap) = backlog.gap.take_if(|gap| gap.epoch == sweep.epoch) else { return Step::Again };
                let missed = std::mem::take(&mut backlog.missed);
                drop(backlog);
                self.sweep = None;
                if missed > 0 { Step::Event(Event::Lagged { missed }) } else { Step::Again }
            }
        }
    }

    /// An update stands in for the object's resync only if the listener sees it.
    fn resync_step(&mut self, old: Option<Raw>, new: Raw) -> Step<K> {
        if let Some(old) = old
            && let step @ Step::Event(_) = self.filter(Change::Updated { old, new: new.clone() }, false)
        {
            return step;
        }
        if self.queue.view.contains(&new, &self.hub.cache) {
            Step::Event(Event::Resync { object: Object::new(new) })
        } else {
            Step::Again
        }
    }

    fn filter(&mut self, change: Change, initial: bool) -> Step<K> {
        self.queue
            .view
            .see(change, &self.hub.cache)
            .map_or(Step::Again, |change| Step::Event(self.event(change, initial)))
    }

    fn event(&mut self, change: Change, initial: bool) -> Event<K> {
        match change {
            Change::Added(object) => Event::Added { object: Object::new(object), initial },
            Change::Updated { old, new } => Event::Updated { old: Object::new(old), new: Object::new(new) },
            Change::Replaced { old, new } => {
                self.replacement = Some(new);
                Event::Deleted { object: Object::new(old), final_state_unknown: true }
            }
            Change::Deleted { old, last } => {
                Event::Deleted { final_state_unknown: last.is_none(), object: Object::new(last.unwrap_or(old)) }
            }
        }
    }

    /// Counts a step, and says whether to pause. A queue that is filling up comes before fairness to other tasks.
    fn turn_is_over(&mut self) -> bool {
        self.steps_in_turn = (self.steps_in_turn + 1) % STEPS_PER_TURN;
        self.steps_in_turn == 0 && !self.queue.backlog.lock().is_filling()
    }
}

impl<K> Stream for Listener<K> {
    type Item = Event<K>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event<K>>> {
        let this = self.get_mut();
        while !this.turn_is_over() {
            match this.step(Some(cx.waker())) {
                Step::Event(event) => return Poll::Ready(Some(event)),
                Step::Again => {}
                Step::End => {
                    (this.has_ended, this.keep_alive) = (true, None);
                    return Poll::Ready(None);
                }
                Step::Idle if this.resync.as_mut().is_some_and(|resync| resync.poll_due(cx).is_ready()) => {}
                Step::Idle => {
                    this.steps_in_turn = 0;
                    return Poll::Pending;
                }
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

impl Resync {
    fn poll_due(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let timer = self.timer.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(self.due)));
        if timer.deadline() != self.due {
            timer.as_mut().reset(self.due);
        }
        timer.as_mut().poll(cx)
    }
}

impl<K> FusedStream for Listener<K> {
    fn is_terminated(&self) -> bool {
        self.has_ended
    }
}

impl<K> Drop for Listener<K> {
    fn drop(&mut self) {
        self.hub.unregister(&self.queue);
    }
}

impl<K> fmt::Debug for Listener<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener").field("depth", &self.depth()).finish_non_exhaustive()
    }
}
