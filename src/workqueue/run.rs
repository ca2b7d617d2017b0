//! The worker loop that every controller needs.

use super::{
    AddOptions, Guard, WorkQueue,
    queue::Timer,
    shared::{Goal, wait},
};
use futures::{FutureExt, StreamExt, future, stream};
use std::{
    fmt::Debug,
    hash::Hash,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::pin,
    thread,
};

impl<T: Hash + Eq + Clone + Debug + Send + Sync + 'static> WorkQueue<T> {
    /// Calls `worker` for each key, up to `concurrency` at a time, until the queue is shut down and empty.
    /// A `concurrency` of 0 sets no limit.
    ///
    /// A key whose worker succeeds is [forgotten](Self::forget). One whose worker fails or panics is logged with the
    /// error, and [added again](Self::add_rate_limited) at the same priority unless the queue is shutting down.
    ///
    /// Nothing is spawned: the workers share the task that polls this future, which holds its own handle to the queue.
    /// To use several threads, spawn several of these.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the running workers, and marks their keys done without adding them again.
    pub fn run<F, Fut, E>(&self, concurrency: usize, mut worker: F) -> impl Future<Output = ()> + use<T, F, Fut, E>
    where
        F: FnMut(T) -> Fut,
        Fut: Future<Output = Result<(), E>>,
        E: Debug,
    {
        let queue = self.clone();
        async move {
            let queue = &queue;
            let keys = stream::unfold((), |()| async { Some((queue.get().await?, ())) });
            let work = keys.for_each_concurrent((concurrency > 0).then_some(concurrency), |key| {
                let started = catch_unwind(AssertUnwindSafe(|| worker(T::clone(&key))));
                async move {
                    let outcome = match started {
                        Ok(work) => AssertUnwindSafe(work).catch_unwind().await,
                        Err(panic) => Err(panic),
                    };
                    queue.conclude(key, outcome);
                }
            });
            if queue.shared.meter.is_none() {
                return work.await;
            }
            // With every worker stuck no getter waits, and that is when the age gauges matter most.
            let refresh = wait(|| Some(&*queue.shared), Goal::Never, |_, _| Some(()));
            future::select(pin!(work), pin!(refresh)).await;
        }
    }

    fn conclude<E: Debug>(&self, guard: Guard<T>, outcome: thread::Result<Result<(), E>>) {
        let (queue, key) = (self.name(), &*guard);
        match outcome {
            Ok(Ok(())) => return self.forget(key),
            Ok(Err(error)) => tracing::warn!(queue, ?key, ?error, retry = !self.is_shutting_down(), "worker failed"),
            Err(_) => tracing::error!(queue, ?key, retry = !self.is_shutting_down(), "worker panicked"),
        }
        self.insert(key.clone(), AddOptions::new().priority(guard.priority()).rate_limited(), Timer::Independent);
    }
}
