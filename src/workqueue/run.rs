//! The worker loop that every controller needs.

use super::{AddOptions, Guard, WorkQueue, queue::Timer};
use crate::sync::Mutex;
use futures::{FutureExt, StreamExt, TryFutureExt, future, stream};
use std::{
    fmt::Debug,
    future::poll_fn,
    hash::Hash,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::pin,
    task::Context,
    thread,
    time::Duration,
};

/// What a worker of [`WorkQueue::run`] wants for its key. Each answer clears the key's backoff.
///
/// None of them removes a timer that the key has, or an add that came while it was in progress.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Next {
    /// Nothing, until the key is added again. `()` converts to this.
    Done,
    /// Another turn after this long, at the same priority.
    #[doc(alias("RequeueAfter", "requeue"))]
    After(Duration),
    /// The work failed, and a retry would not help. The reason is logged.
    #[doc(alias = "TerminalError")]
    GiveUp(String),
}

impl From<()> for Next {
    fn from((): ()) -> Self {
        Self::Done
    }
}

/// A key with a worker.
struct Turn<'a, T: Hash + Eq + Clone + Send + Sync + 'static> {
    queue: &'a WorkQueue<T>,
    key: Guard<T>,
    is_concluded: bool,
}

impl<T: Hash + Eq + Clone + Send + Sync + 'static> Turn<'_, T> {
    fn add_again(&self, options: AddOptions) {
        self.queue.insert(self.key.clone(), options.priority(self.key.priority()), Timer::Independent);
    }

    fn conclude<E: Debug>(mut self, outcome: thread::Result<Result<Next, E>>)
    where
        T: Debug,
    {
        self.is_concluded = true;
        let (queue, key, will_retry) = (self.queue.name(), &*self.key, || !self.queue.is_shutting_down());
        match &outcome {
            Ok(Ok(Next::Done | Next::After(_))) => {}
            Ok(Ok(Next::GiveUp(error))) => tracing::warn!(queue, ?key, ?error, retry = false, "worker failed"),
            Ok(Err(error)) => tracing::warn!(queue, ?key, ?error, retry = will_retry(), "worker failed"),
            Err(_) => tracing::error!(queue, ?key, retry = will_retry(), "worker panicked"),
        }
        let Ok(Ok(next)) = outcome else { return self.add_again(AddOptions::new().rate_limited()) };
        self.queue.forget(key);
        if let Next::After(delay) = next {
            self.add_again(AddOptions::new().delay(delay));
        }
    }
}

impl<T: Hash + Eq + Clone + Send + Sync + 'static> Drop for Turn<'_, T> {
    fn drop(&mut self) {
        if !self.is_concluded {
            self.key.put_back();
        }
    }
}

impl<T: Hash + Eq + Clone + Debug + Send + Sync + 'static> WorkQueue<T> {
    /// Calls `worker` for each key, up to `concurrency` at a time, until the queue is shut down and empty.
    /// A `concurrency` of 0 sets no limit.
    ///
    /// A worker that succeeds gives `()` or a [`Next`], and its key is [forgotten](Self::forget). One that fails or
    /// panics is logged with the error, and its key is [added again](Self::add_rate_limited) at the same priority,
    /// unless the queue is shutting down.
    ///
    /// Nothing is spawned: the workers share the task that polls this future, which holds its own handle to the queue.
    /// To use several threads, spawn several of these.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the running workers, and queues their keys again.
    pub fn run<F, Fut, N, E>(&self, concurrency: usize, worker: F) -> impl Future<Output = ()> + use<T, F, Fut, N, E>
    where
        F: FnMut(T) -> Fut,
        Fut: Future<Output = Result<N, E>>,
        N: Into<Next>,
        E: Debug,
    {
        self.run_until(concurrency, future::pending::<()>(), worker)
    }

    /// Like [`run`](Self::run), but once `stop` ends it starts nothing new, finishes the keys in progress, and returns.
    /// The queue stays open and keeps the rest, for a later call: run it for as long as you are the leader.
    ///
    /// `stop` is polled even while every worker is busy.
    ///
    /// ```
    /// # use kube_informer::workqueue::{Next, WorkQueue};
    /// # use std::time::Duration;
    /// # async fn example(queue: WorkQueue, lease_lost: impl Future) {
    /// let reconcile = async |key: String| {
    ///     println!("reconciling {key}");
    ///     Ok::<_, std::io::Error>(Next::After(Duration::from_secs(600)))
    /// };
    /// queue.run_until(4, lease_lost, reconcile).await;
    /// # }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the running workers, and queues their keys again.
    pub fn run_until<S, F, Fut, N, E>(
        &self,
        concurrency: usize,
        stop: S,
        worker: F,
    ) -> impl Future<Output = ()> + use<T, S, F, Fut, N, E>
    where
        S: Future,
        F: FnMut(T) -> Fut,
        Fut: Future<Output = Result<N, E>>,
        N: Into<Next>,
        E: Debug,
    {
        self.clone().work(concurrency, stop, worker)
    }

    async fn work<Fut, N: Into<Next>, E: Debug>(
        self,
        concurrency: usize,
        stop: impl Future,
        mut worker: impl FnMut(T) -> Fut,
    ) where
        Fut: Future<Output = Result<N, E>>,
    {
        let queue = &self;
        // Looked at before each take, since many workers may come and go within one poll.
        let stop = Mutex::new(Box::pin(future::maybe_done(stop.map(drop))));
        let poll_stop = |cx: &mut Context<'_>| stop.lock().as_mut().poll(cx);
        let keys = stream::unfold((), |()| async { Some((queue.get().await?, ())) }).take_until(poll_fn(poll_stop));
        let work = keys.for_each_concurrent((concurrency > 0).then_some(concurrency), |key| {
            let started = catch_unwind(AssertUnwindSafe(|| worker(T::clone(&key))));
            let turn = Turn { queue, key, is_concluded: false };
            async move {
                let outcome = match started {
                    Ok(work) => AssertUnwindSafe(work.map_ok(Into::into)).catch_unwind().await,
                    Err(panic) => Err(panic),
                };
                turn.conclude(outcome);
            }
        });
        // While every worker is busy the keys are not polled, and the stop may have work of its own, such as renewing a
        // lease.
        let refresh = queue.clone().keep_watch();
        future::select(pin!(future::join(poll_fn(poll_stop), refresh)), pin!(work)).await;
    }
}
