//! Bounded queues of events, and catching up from the cache when they overflow.

mod backlog;
mod change;
mod consumer;
mod event;
mod hub;
mod members;
mod options;
mod patrol;
mod progress;
mod publisher;
mod relist;
mod standing;
mod sweep;

pub(crate) use consumer::{Consumer, Reader};
pub use event::Event;
pub(crate) use hub::{Hub, HubStats};
pub use options::ListenerOptions;
pub use progress::Progress;
pub(crate) use publisher::Publisher;

use crate::{
    json::Selection,
    object::{Interned, Object},
    store::{CHUNK, KeepAlive},
    time,
};
use backlog::{Backlog, Serial, Target};
use change::Change;
use futures::{Stream, stream::FusedStream};
use hub::Queue;
use members::Members;
use std::{
    fmt,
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
    /// Events that have been worked out and not yet given: one that was peeked at, and after it the second half of a
    /// change of UID or a notice that follows `Synced`.
    peeked: Option<Event<K>>,
    follow_up: Option<Event<K>>,
    /// What will have been handled when the caller comes back for more.
    given: Serial,
    resync: Option<Resync>,
    steps_in_turn: usize,
    has_synced: bool,
    has_ended: bool,
    keep_alive: KeepAlive,
}

struct Resync {
    period: Duration,
    due: Instant,
    timer: Option<Pin<Box<Sleep>>>,
}

enum Outcome<K> {
    Event(Event<K>),
    /// There may be more.
    Again,
    Idle,
    End,
}

impl<K> Listener<K> {
    #[track_caller]
    pub(crate) fn new(hub: Arc<Hub>, mut options: ListenerOptions<K>, keep_alive: KeepAlive) -> Self {
        let is_blind = |only: &mut Selection| matches!(only, Selection::Only(paths) if hub.cache.pruning.first_hidden(paths).is_some());
        options.filter.only.take_if(is_blind);
        let (backlog, consumer) = (options.backlog(), options.consumer(Reader::Listener));
        Self {
            resync: options.resync_period().map(|period| Resync { period, due: time::after(period), timer: None }),
            queue: hub.register(consumer, options.filter, backlog),
            hub,
            sweep: None,
            peeked: None,
            follow_up: None,
            given: 0,
            steps_in_turn: 0,
            has_synced: false,
            has_ended: false,
            keep_alive,
        }
    }

    /// The next event, if one is ready now. `None` may also mean that the stream has ended.
    pub fn try_recv(&mut self) -> Option<Event<K>> {
        loop {
            match self.step(None) {
                Outcome::Event(event) => return Some(event),
                Outcome::Again => {}
                Outcome::Idle | Outcome::End => return None,
            }
        }
    }

    /// How many events wait in the queue. A replay, relist or catch-up takes no room there, so this can be zero while
    /// events are owed: see [`is_caught_up`](Self::is_caught_up).
    pub fn depth(&self) -> usize {
        self.queue.backlog.lock().len()
    }

    /// Whether it has given [`Event::Synced`] and has nothing more to give now, so that its events fold to the store.
    /// It looks ahead to find out, and takes no event.
    pub fn is_caught_up(&mut self) -> bool {
        self.peeked = self.try_recv();
        self.peeked.is_none() && self.has_synced
    }

    /// A handle with which another task can wait for this listener.
    pub fn progress(&self) -> Progress {
        Progress::new(&self.hub, &self.queue)
    }

    /// Queues a resync now. Returns false if the listener must first get past the gap that it has.
    #[cfg(feature = "runtime")]
    pub(crate) fn replay(&self) -> bool {
        self.sweep.is_none() && self.hub.resync(&self.queue)
    }

    /// Whether the events so far stop short of a state that the store has had: within a gap, or a change of UID.
    pub(crate) fn is_mid_difference(&self) -> bool {
        self.sweep.is_some() || self.follow_up.is_some()
    }

    /// Does a bounded amount of work towards the next event. The order of its parts is the order of the history.
    fn step(&mut self, waker: Option<&Waker>) -> Outcome<K> {
        // 1. An event that was worked out earlier.
        if let Some(event) = self.peeked.take().or_else(|| self.follow_up.take()) {
            return Outcome::Event(event);
        }
        self.queue.consumer.note_step();
        self.start_resync_if_due();
        let mut backlog = self.queue.backlog.lock();
        backlog.unheeded_turns = 0;
        // 2. The caller is back for more, so it has handled what it was given. A flush may be waiting for that.
        if backlog.handled < self.given {
            backlog.handled = self.given;
            if std::mem::take(&mut backlog.is_flushing) {
                drop(backlog);
                self.queue.handled.notify_waiters();
                return Outcome::Again;
            }
        }
        // 3. The changes that are queued before the gap.
        if let Some(queued) = backlog.pop() {
            drop(backlog);
            self.given = queued.serial;
            return Outcome::Event(self.event(queued.change, false));
        }
        // 4. The filter judges the objects that were there before the listener, or the target would lack them.
        if let Some(index) = backlog.members.as_ref().and_then(Members::any_unjudged) {
            drop(backlog);
            self.queue.judge_chunk(index, &self.hub.cache);
            self.steps_in_turn += CHUNK;
            return Outcome::Again;
        }
        // 5. With no gap there is nothing more to give.
        let Backlog { gap: Some(gap), missed, .. } = &mut *backlog else {
            // Registered under the lock that the publisher queues under, so no wake-up can be lost.
            if let Some(waker) = waker.filter(|waker| !backlog.waker.as_ref().is_some_and(|old| old.will_wake(waker))) {
                backlog.waker = Some(waker.clone());
            }
            return if backlog.is_closed { Outcome::End } else { Outcome::Idle };
        };
        // 6. After an overflow the gap has no target, and takes the view as it is now.
        let Some(target) = gap.target.clone() else {
            drop(backlog);
            self.hub.catch_up(&self.queue);
            return Outcome::Again;
        };
        // 7. The sweep turns the gap into events, after a word on what was missed.
        let sweep =
            self.sweep.get_or_insert_with(|| Box::new(Sweep::new(gap.from.take().unwrap_or_default(), gap.is_resync)));
        if sweep.epoch != gap.epoch {
            sweep.aim(&target, gap.epoch, std::mem::take(&mut gap.briefing));
        }
        if *missed > 0 && sweep.may_report_lag() {
            return Outcome::Event(Event::Lagged { missed: std::mem::take(missed) });
        }
        drop(backlog);
        self.sweep_step(&target)
    }

    fn start_resync_if_due(&mut self) {
        if let Some(resync) = &mut self.resync
            && self.sweep.is_none()
            && resync.due <= Instant::now()
            && self.hub.resync(&self.queue)
        {
            resync.due = time::after(resync.period);
        }
    }

    /// Works on a snapshot of its own, so it holds no lock while it searches.
    fn sweep_step(&mut self, target: &Target) -> Outcome<K> {
        let Some(sweep) = &mut self.sweep else { return Outcome::Again };
        let is_noticed = |old, new| self.queue.filter.notices(old, new);
        let event = match sweep.next(target, &self.hub.cache) {
            Found::Change { change: Change::Updated { ref old, ref new }, .. } if !is_noticed(old, new) => None,
            Found::Change { change, is_initial } => Some(self.event(change, is_initial)),
            // An update stands in for the object's resync.
            Found::Resync { old, new } => Some(match old.filter(|old| self.queue.filter.notices(old, &new)) {
                Some(old) => self.event(Change::Updated { old, new }, false),
                None => Event::Resync { object: Object::new(new) },
            }),
            Found::EndOfLap { covers, was_initial, was_last } => {
                self.given = covers;
                self.has_synced |= was_initial;
                self.follow_up = was_last.then(|| self.close_gap()).flatten();
                was_initial.then_some(Event::Synced)
            }
            Found::Nothing => None,
        };
        event.map_or(Outcome::Again, Outcome::Event)
    }

    /// Ends the sweep, unless its target has just been replaced. Returns the notice of a lag that is still owed.
    fn close_gap(&mut self) -> Option<Event<K>> {
        let epoch = self.sweep.as_ref()?.epoch;
        let mut backlog = self.queue.backlog.lock();
        let _gap = backlog.gap.take_if(|gap| gap.epoch == epoch)?;
        let missed = std::mem::take(&mut backlog.missed);
        drop(backlog);
        self.sweep = None;
        (missed > 0).then_some(Event::Lagged { missed })
    }

    fn event(&mut self, change: Change, initial: bool) -> Event<K> {
        let object = |interned: Interned| Object::new(interned);
        match change {
            Change::Added(new) => Event::Added { object: object(new), initial },
            Change::Updated { old, new } => Event::Updated { old: object(old), new: object(new) },
            Change::Replaced { old, new } => {
                self.follow_up = Some(Event::Added { object: object(new), initial: false });
                Event::Deleted { object: object(old), final_state_unknown: true }
            }
            Change::Deleted { old, last } => {
                Event::Deleted { final_state_unknown: last.is_none(), object: object(last.unwrap_or(old)) }
            }
        }
    }
}

impl<K> Stream for Listener<K> {
    type Item = Event<K>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event<K>>> {
        let this = self.get_mut();
        while this.steps_in_turn < STEPS_PER_TURN {
            this.steps_in_turn += 1;
            match this.step(Some(cx.waker())) {
                Outcome::Event(event) => return Poll::Ready(Some(event)),
                Outcome::Again => {}
                Outcome::End => {
                    (this.has_ended, this.keep_alive) = (true, None);
                    return Poll::Ready(None);
                }
                Outcome::Idle if this.resync.as_mut().is_some_and(|resync| resync.poll_due(cx).is_ready()) => {}
                Outcome::Idle => {
                    this.steps_in_turn = 0;
                    return Poll::Pending;
                }
            }
        }
        this.steps_in_turn = 0;
        time::end_turn(cx)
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
        let mut backlog = self.queue.backlog.lock();
        backlog.is_dropped = true;
        // A flush that is waiting keeps the queue, and must not keep its objects.
        let _contents = backlog.clear();
        drop(backlog);
        self.queue.handled.notify_waiters();
    }
}

impl<K> fmt::Debug for Listener<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener").field("depth", &self.depth()).finish_non_exhaustive()
    }
}
