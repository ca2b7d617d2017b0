//! One shutdown for a factory's informers, their handlers and the attached queues.

use super::{InformerFactory, abridge, members::Phase};
use crate::{
    error::Error,
    informer::lifecycle,
    workqueue::{Drain, WorkQueue},
};
use futures::FutureExt;
use std::{fmt, hash::Hash, sync::Arc, time::Duration};

impl InformerFactory {
    /// Makes [`shutdown`](Self::shutdown) drain this queue, and
    /// [`shutdown_without_drain`](Self::shutdown_without_drain) stop it. If either has begun, that happens now.
    ///
    /// The factory does not keep the queue alive.
    pub fn attach<T: Hash + Eq + Clone + fmt::Debug + Send + Sync + 'static>(&self, queue: &WorkQueue<T>) {
        let queue = queue.downgrade();
        let mut members = self.0.members.lock();
        members.queues.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&queue));
        members.queues.push(queue.clone());
        let (is_halting, is_draining) = (members.is_halting, members.phase == Phase::Draining);
        drop(members);
        match queue.upgrade() {
            Some(queue) if is_halting => queue.halt(),
            Some(queue) if is_draining => queue.start_drain(),
            _ => {}
        }
    }

    /// Stops everything, in order, and waits for it. It may be called again, and from several tasks.
    ///
    /// 1. Every informer stops, as in [`Informer::shutdown`](crate::Informer::shutdown). The caches stay readable.
    /// 2. Callbacks in progress finish, and may still add keys.
    /// 3. Every [attached](Self::attach) queue is [drained](WorkQueue::shut_down_with_drain), down to the last key in
    ///    progress. Its workers must keep running meanwhile.
    ///
    /// Awaited from one of those callbacks or workers, it never ends.
    ///
    /// # Cancel safety
    ///
    /// Once it has been polled, the informers stop. If it is dropped before step 3, the queues stay open until the next
    /// call.
    pub async fn shutdown(&self) {
        let (leaving, informers) = {
            let mut members = self.0.members.lock();
            if members.phase == Phase::Open {
                members.phase = Phase::Stopping;
            }
            (members.retire(|_| true), members.retired())
        };
        // Before the informers stop, since that ends the handlers that have holds.
        self.0.stopping.cancel();
        informers.iter().for_each(|informer| informer.stop());
        drop(leaving);
        self.0.changed.notify_waiters();
        for informer in informers {
            informer.jobs.wind_down_to(0).await;
        }
        self.0.jobs.wind_down_to(0).await;
        let queues = self.begin_draining();
        queues.iter().for_each(|queue| queue.start_drain());
        for drained in queues.into_iter().map(Drain::drained).collect::<Vec<_>>() {
            drained.await;
        }
    }

    fn begin_draining(&self) -> Vec<Arc<dyn Drain>> {
        let mut members = self.0.members.lock();
        members.phase = Phase::Draining;
        members.live_queues()
    }

    /// Like [`shutdown`](Self::shutdown), but waits no longer than `timeout`.
    ///
    /// Then the callbacks that are still running are cut off at their next await, and the queues are
    /// [shut down](WorkQueue::shut_down). Workers are yours: drop their futures to cut them off too.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Timeout`](crate::ErrorKind::Timeout), naming the handlers, queues and keys that had not finished.
    ///
    /// # Cancel safety
    ///
    /// As for [`shutdown`](Self::shutdown). If it is dropped before the timeout, nothing is cut off.
    pub async fn shutdown_within(&self, timeout: Duration) -> Result<(), Error> {
        lifecycle::within(timeout, self.shutdown(), || self.cut_off()).await
    }

    /// Like [`shutdown_within`](Self::shutdown_within), but the [attached](Self::attach) queues
    /// [hand out no more keys](WorkQueue::shut_down_without_drain) from the first poll on. It waits only for the
    /// callbacks and keys in progress, and for the cache files.
    ///
    /// Use it when the next process will work every key anyway, as after a restart or a change of leader. It may also
    /// be called during a [`shutdown`](Self::shutdown), to cut its drain short.
    ///
    /// # Errors
    ///
    /// As for [`shutdown_within`](Self::shutdown_within).
    ///
    /// # Cancel safety
    ///
    /// Once it has been polled, the informers and the queues stop. If it is dropped before the timeout, nothing is cut
    /// off.
    pub async fn shutdown_without_drain(&self, timeout: Duration) -> Result<(), Error> {
        let queues = {
            let mut members = self.0.members.lock();
            members.is_halting = true;
            members.live_queues()
        };
        queues.into_iter().for_each(|queue| queue.halt());
        self.shutdown_within(timeout).await
    }

    fn cut_off(&self) -> Vec<String> {
        let (informers, was_draining) = {
            let members = self.0.members.lock();
            (members.retired(), members.phase == Phase::Draining)
        };
        let mut stuck: Vec<_> = informers.iter().flat_map(|informer| informer.jobs.abort()).collect();
        stuck.extend(self.0.jobs.abort());
        for queue in self.begin_draining() {
            let name = queue.name().map_or("an unnamed queue".into(), |name| format!("the queue {name:?}"));
            let keys = queue.in_progress();
            if !keys.is_empty() {
                stuck.push(format!("{name} (in progress: {})", abridge(keys)));
            } else if was_draining && queue.clone().drained().now_or_never().is_none() {
                stuck.push(format!("{name} (no worker takes its keys)"));
            }
            queue.shut_down();
        }
        stuck
    }
}
