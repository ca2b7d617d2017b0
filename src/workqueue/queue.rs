//! The queue's public face.

use super::{
    Drain, ItemExponentialFailureRateLimiter, RateLimiter, deadline,
    shared::{Goal, Phase, Shared, State, wait},
};
use std::{
    fmt,
    hash::Hash,
    ops::Deref,
    sync::{Arc, Weak},
    time::Duration,
};

/// The priority for keys that did not change, such as those of an initial list or a resync. The default is 0.
pub const LOW_PRIORITY: i32 = -100;

/// A queue of keys that need work. Clones are handles to the same queue.
///
/// Keys come out by priority, then in order of arrival. No key starves: once the oldest has waited 10 s, or 1,000
/// others have been taken, every fifth take goes to it.
///
/// The queue has no task of its own: whoever waits in
/// [`get`](Self::get) also waits for the next delayed key, on tokio's clock. A key's `Hash`, `Eq`, `Clone` and `Drop`
/// run under the queue's lock, so they must not use the queue.
pub struct WorkQueue<T = String> {
    pub(super) shared: Arc<Shared<T>>,
}

impl<T: Hash + Eq + Clone + Send + Sync + 'static> WorkQueue<T> {
    /// An unnamed queue whose retries back off exponentially from 5 ms to 1000 s.
    #[track_caller]
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// Starts a queue with a name or a rate limiter of its own.
    pub fn builder() -> Builder<T> {
        let limiter = ItemExponentialFailureRateLimiter::new(Duration::from_millis(5), Duration::from_secs(1000));
        Builder { name: None, limiter: Box::new(limiter) }
    }

    /// The name given to the builder.
    pub fn name(&self) -> Option<&str> {
        self.shared.name.as_deref()
    }

    /// Marks the key as needing work, at priority 0.
    ///
    /// A key that is already waiting is not duplicated. One in progress is queued again when it is done. The key's
    /// timer, if any, keeps running. Every kind of add does nothing after a [`shut_down`](Self::shut_down) or during a
    /// [drain](Self::shut_down_with_drain).
    pub fn add(&self, key: T) {
        self.insert(key, AddOptions::new(), Timer::Independent);
    }

    /// Adds the key once `delay` has passed. A key has one timer, and the earlier deadline wins.
    pub fn add_after(&self, key: T, delay: Duration) {
        self.insert(key, AddOptions::new().delay(delay), Timer::Independent);
    }

    /// Adds the key after the delay that the rate limiter asks for.
    pub fn add_rate_limited(&self, key: T) {
        self.insert(key, AddOptions::new().rate_limited(), Timer::Independent);
    }

    /// Adds the key as controller-runtime's priority queue does: merged with whatever is pending for it, keeping the
    /// higher priority and the earlier time.
    ///
    /// So, unlike [`add`](Self::add), an add without delay replaces the key's timer, and a delayed add of a key that
    /// is already waiting sets none.
    pub fn add_with(&self, key: T, options: AddOptions) {
        self.insert(key, options, Timer::Merged);
    }

    /// [`add_with`](Self::add_with) with only a priority. Like it, this replaces the key's timer.
    pub fn add_with_priority(&self, key: T, priority: i32) {
        self.add_with(key, AddOptions::new().priority(priority));
    }

    /// [`add`](Self::add) at [`LOW_PRIORITY`].
    pub(crate) fn add_unchanged(&self, key: T) {
        self.insert(key, AddOptions::new().priority(LOW_PRIORITY), Timer::Independent);
    }

    /// Adds the key as kube-runtime's scheduler does, `debounce` after the end of `delay`.
    ///
    /// A key that is waiting stays where it is. A timer that is due before `delay` ends stays too. Any other timer is
    /// replaced, so that each add within the debounce puts the key off again.
    #[cfg(feature = "runtime")]
    pub(crate) fn add_debounced(&self, key: T, priority: i32, delay: Option<Duration>, debounce: Duration) {
        self.shared.update(|State { keys, .. }, now| {
            let wanted_at = deadline(now, delay.unwrap_or_default());
            let due_at = deadline(wanted_at, debounce);
            let is_replaced = keys.timer_of(&key).is_some_and(|at| at >= wanted_at);
            let replaced = if is_replaced { keys.cancel_timer(&key) } else { None };
            let priority = replaced.map_or(priority, |replaced| replaced.max(priority));
            if due_at == now || keys.is_dirty(&key) {
                let priority = keys.cancel_timer(&key).map_or(priority, |overdue| overdue.max(priority));
                keys.add(key, priority, now);
            } else {
                keys.add_at(key, priority, due_at, false);
            }
        });
        if let Some(meter) = self.shared.meter.as_ref().filter(|_| delay.is_some()) {
            meter.retried();
        }
    }

    /// Refreshes the age gauges and looks for stuck workers, for as long as it is polled. With every worker stuck no
    /// getter waits, and that is when both matter most. It never ends.
    pub(crate) async fn keep_watch(self)
    where
        T: fmt::Debug,
    {
        self.shared.show_key.get_or_init(|| |key| format!("{key:?}"));
        wait(|| Some(&*self.shared), Goal::Never, |_, _| Some(())).await;
        std::future::pending().await
    }

    pub(super) fn insert(&self, key: T, options: AddOptions, timer: Timer) {
        // A refused key must not leave a count in the limiter.
        if options.rate_limited && !self.is_open() {
            return;
        }
        let backoff = options.rate_limited.then(|| self.shared.limiter.when(&key));
        let delay = backoff.into_iter().chain(options.delay).min();
        let accepted = self.shared.update(|State { keys, phase, .. }, now| {
            if *phase != Phase::Open {
                return false;
            }
            let (delay, priority) = (delay.unwrap_or_default(), options.priority);
            if timer == Timer::Merged && (delay.is_zero() || keys.is_dirty(&key)) {
                let priority = keys.cancel_timer(&key).map_or(priority, |pending| pending.max(priority));
                keys.add(key, priority, now);
            } else if delay.is_zero() {
                keys.add(key, priority, now);
            } else {
                keys.add_at(key, priority, deadline(now, delay), options.rate_limited);
            }
            true
        });
        if let Some(meter) = self.shared.meter.as_ref().filter(|_| accepted && delay.is_some()) {
            meter.retried();
        }
    }

    /// Clears the rate limiter's count for the key. The key stays queued or delayed if it is.
    pub fn forget(&self, key: &T) {
        self.shared.limiter.forget(key);
    }

    /// The rate limiter's count for the key.
    pub fn num_requeues(&self, key: &T) -> u32 {
        self.shared.limiter.num_requeues(key)
    }

    /// How many keys are ready to be taken. Delayed keys and keys in progress do not count.
    pub fn len(&self) -> usize {
        self.shared.update(|state, now| state.keys.due_len(now))
    }

    /// Whether no key is ready to be taken.
    pub fn is_empty(&self) -> bool {
        self.shared
            .update(|state, now| state.keys.ready_len() == 0 && state.keys.next_timer().is_none_or(|at| at > now))
    }

    /// The keys that workers hold, longest running first.
    pub fn in_progress(&self) -> Vec<T> {
        self.shared.keys_in_progress()
    }

    /// Waits for a key, which is in progress until the guard is dropped.
    ///
    /// Gives `None` once the queue is shutting down and no key is left to hand out. A key that was added again while
    /// in progress is still to be handed out, so drop your guard before you ask for the next.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses no key, and another getter is woken in its place.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime with time enabled, if it has to wait for a delayed key or to refresh metrics.
    pub async fn get(&self) -> Option<Guard<T>> {
        // A queue that is never empty must not starve the runtime's other tasks.
        tokio::task::coop::consume_budget().await;
        let take = |state: &mut State<T>, now| if state.is_halted { None } else { Some((state.keys.take(now)?, now)) };
        let ((key, ticket), now) = wait(|| Some(&*self.shared), Goal::Key, take).await?;
        let guard = Guard { shared: self.shared.clone(), key, priority: ticket.priority, add: ticket.add };
        if let Some(meter) = &self.shared.meter {
            meter.waited(now - ticket.at);
        }
        Some(guard)
    }

    /// Waits until each key that is waiting or in progress at the first poll has had its turn with a worker, whatever
    /// the outcome. Delayed keys, retries and later adds do not count. It is cancel safe.
    ///
    /// After a handler has synced, this tells when its initial keys have been worked off. Workers must keep running
    /// meanwhile, and one that awaits this waits for itself. A
    /// [shutdown without a drain](Self::shut_down_without_drain) ends the wait, since the turns will not come.
    pub async fn flush(&self) {
        let adds = self.shared.update(|state, _| state.keys.adds());
        wait(|| Some(&*self.shared), Goal::Finished(adds), |_, _| Some(())).await;
    }

    /// Refuses further adds, drops delayed keys, and ends any wait in
    /// [`shut_down_with_drain`](Self::shut_down_with_drain). Keys that already need work are still handed out.
    pub fn shut_down(&self) {
        self.shared.stop();
    }

    /// Refuses further adds, and waits until every key has been handed out and is done.
    ///
    /// Keys that wait for a [retry](Self::add_rate_limited) become ready at once, for one last attempt. Other delayed
    /// keys are dropped, since their time has not come. Workers must keep running meanwhile. An earlier or later
    /// [`shut_down`](Self::shut_down) ends the wait.
    ///
    /// # Cancel safety
    ///
    /// The shutdown begins at the first poll, and goes on if the future is dropped. After a timeout,
    /// [`in_progress`](Self::in_progress) names the keys that are stuck.
    pub async fn shut_down_with_drain(&self) {
        self.shared.begin_drain();
        wait(|| Some(&*self.shared), Goal::Drained, |_, _| Some(())).await;
    }

    /// Hands out no more keys, and waits until those in progress are done. This is final.
    ///
    /// The other keys stay, and adds are still taken, so [`len`](Self::len) tells what was left undone. To stop workers
    /// and start them again later, use [`run_until`](Self::run_until).
    ///
    /// # Cancel safety
    ///
    /// As for [`shut_down_with_drain`](Self::shut_down_with_drain).
    pub async fn shut_down_without_drain(&self) {
        self.shared.begin_halt();
        wait(|| Some(&*self.shared), Goal::Drained, |_, _| Some(())).await;
    }

    /// Whether any kind of shutdown has begun.
    pub fn is_shutting_down(&self) -> bool {
        self.shared.update(|state, _| state.phase != Phase::Open || state.is_halted)
    }

    fn is_open(&self) -> bool {
        self.shared.update(|state, _| state.phase == Phase::Open)
    }

    /// A handle for shutting the queue down that does not keep it alive.
    pub(crate) fn downgrade(&self) -> Weak<dyn Drain>
    where
        T: fmt::Debug,
    {
        Arc::<Shared<T>>::downgrade(&self.shared)
    }
}

impl<T: Hash + Eq + Clone + Send + Sync + 'static> Default for WorkQueue<T> {
    #[track_caller]
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Clone for WorkQueue<T> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone() }
    }
}

impl<T> fmt::Debug for WorkQueue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkQueue").field("name", &self.shared.name).finish_non_exhaustive()
    }
}

/// How a key's timer relates to its place in line.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Timer {
    /// A key may have both, as in client-go.
    Independent,
    /// The earlier replaces the later, as in controller-runtime.
    Merged,
}

/// Configures a [`WorkQueue`].
#[must_use]
pub struct Builder<T = String> {
    name: Option<String>,
    limiter: Box<dyn RateLimiter<T>>,
}

impl<T: Hash + Eq + Clone + Send + Sync + 'static> Builder<T> {
    /// Names the queue in logs and metrics. Names need not be unique, and an empty one counts as none.
    ///
    /// With the `metrics` feature, a named queue reports to the recorder that is installed when it is built.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into()).filter(|name| !name.is_empty());
        self
    }

    /// Replaces the default limiter, which backs off exponentially from 5 ms to 1000 s.
    pub fn rate_limiter(mut self, limiter: impl RateLimiter<T> + 'static) -> Self {
        self.limiter = Box::new(limiter);
        self
    }

    /// Makes the queue.
    #[track_caller]
    pub fn build(self) -> WorkQueue<T> {
        WorkQueue { shared: Arc::new(Shared::new(self.name, self.limiter)) }
    }
}

impl<T> fmt::Debug for Builder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("name", &self.name).finish_non_exhaustive()
    }
}

/// Options for [`WorkQueue::add_with`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct AddOptions {
    priority: i32,
    delay: Option<Duration>,
    rate_limited: bool,
}

impl AddOptions {
    /// At once, at priority 0.
    pub fn new() -> Self {
        Self::default()
    }

    /// Among ready keys, a higher priority goes first.
    pub fn priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }

    /// Makes the key ready only after `delay`.
    pub fn delay(self, delay: Duration) -> Self {
        Self { delay: Some(delay), ..self }
    }

    /// Asks the rate limiter for a delay. With [`delay`](Self::delay) as well, the shorter wins.
    pub fn rate_limited(self) -> Self {
        Self { rate_limited: true, ..self }
    }
}

/// A key in progress. Dropping the guard marks the key done; in a panic, it also sets the key up for a retry.
#[must_use = "dropping the guard marks the key done"]
pub struct Guard<T: Hash + Eq + Clone = String> {
    shared: Arc<Shared<T>>,
    key: T,
    priority: i32,
    add: u64,
}

impl<T: Hash + Eq + Clone> Guard<T> {
    /// The priority at which the key was handed out.
    pub fn priority(&self) -> i32 {
        self.priority
    }

    /// Says that the key is only being kept back, so that no worker is called stuck on its account.
    #[cfg(feature = "runtime")]
    pub(crate) fn park(&self) {
        self.shared.update(|state, _| state.patrol.parked.insert(self.key.clone()));
    }

    /// Queues the key again, because its worker was cut off. The work had been accepted, so no shutdown refuses it.
    pub(crate) fn put_back(&self) {
        self.shared.update(|state, now| state.keys.add(self.key.clone(), self.priority, now));
    }
}

impl<T: Hash + Eq + Clone> Deref for Guard<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.key
    }
}

impl<T: Hash + Eq + Clone> Drop for Guard<T> {
    fn drop(&mut self) {
        let backoff = std::thread::panicking().then(|| self.shared.limiter.when(&self.key));
        let time = self.shared.update(|state, now| {
            if let Some(backoff) = backoff.filter(|_| state.phase == Phase::Open) {
                state.keys.add_at(self.key.clone(), self.priority, deadline(now, backoff), true);
            }
            state.keys.finish(self.add);
            state.patrol.note_done(&self.key);
            state.keys.done(&self.key).map(|started| now - started)
        });
        if let (Some(meter), Some(time)) = (&self.shared.meter, time) {
            meter.worked(time);
        }
    }
}

impl<T: Hash + Eq + Clone + fmt::Debug> fmt::Debug for Guard<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").field("key", &self.key).field("priority", &self.priority).finish()
    }
}
