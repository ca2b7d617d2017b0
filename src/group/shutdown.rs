//! One shutdown for a factory's informers, their handlers and the attached queues.

use super::{Group, InformerFactory, Phase, roll::abridge};
use crate::{
    error::Error,
    informer::{
        Stop,
        jobs::{self, Role},
    },
    workqueue::{Drain, WorkQueue},
};
use futures::{FutureExt, future};
use std::{fmt, hash::Hash, pin::pin, sync::Arc, time::Duration};

impl InformerFactory {
    /// Makes [`shutdown`](Self::shutdown) drain this queue, and
    /// [`shutdown_without_drain`](Self::shutdown_without_drain) stop it. If either has begun, that happens now.
    ///
    /// The factory does not keep the queue alive.
    pub fn attach<T: Hash + Eq + Clone + fmt::Debug + Send + Sync + 'static>(&self, queue: &WorkQueue<T>) {
        let queue = queue.downgrade();
        let mut state = self.group().state.lock();
        state.queues.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&queue));
        state.queues.push(queue.clone());
        let (is_halting, is_draining) = (state.is_halting, state.phase >= Phase::Draining);
        drop(state);
        match queue.upgrade() {
            Some(queue) if is_halting => queue.halt(),
            Some(queue) if is_draining => queue.start_drain(),
            _ => {}
        }
    }

    /// Stops everything, in order, and waits for it. It may be called again, and from several tasks.
    ///
    /// 1. Handlers get no further calls. Callbacks in progress finish, and may still add keys.
    /// 2. Every [attached](Self::attach) queue is [drained](WorkQueue::shut_down_with_drain), down to the last key in
    ///    progress. The caches are still current, and requests still work. If no worker takes a queue's keys for
    ///    10 s, as when its future has been dropped, they are left in the queue with a warning.
    /// 3. Every informer stops and saves its cache file. The caches stay readable.
    ///
    /// Awaited from one of those callbacks or workers, it never ends.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped once it has been polled, the informers stop at once. If that is before step 2, the queues stay
    /// open until the next call.
    pub async fn shutdown(&self) {
        self.shut_down_by(Drain::drained_or_deserted).await;
    }

    async fn shut_down_by<F: Future>(&self, drain: impl Fn(Arc<dyn Drain>) -> F) {
        let group = self.group();
        let stopper = StopsInformers(group);
        group.advance_to(Phase::Dismissing);
        group.jobs.dismissed.cancel();
        group.jobs.handlers_ended().await;

        let queues = group.advance_to(Phase::Draining);
        queues.iter().for_each(|queue| queue.start_drain());
        future::join_all(queues.into_iter().map(drain)).await;

        drop(stopper);
        group.jobs.wind_down_to(0).await;
    }

    /// Like [`shutdown`](Self::shutdown), but waits no longer than `timeout`.
    ///
    /// Then the callbacks that are still running are cut off at their next await, the queues are
    /// [shut down](WorkQueue::shut_down), and the informers stop. Workers are yours: drop their futures to cut them off
    /// too. The cache files are saved half-way to the timeout, so that a worker which is stuck does not cost them.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Timeout`](crate::ErrorKind::Timeout), naming the handlers, queues and keys that had not finished.
    ///
    /// # Cancel safety
    ///
    /// As for [`shutdown`](Self::shutdown). If it is dropped before the timeout, nothing is cut off.
    pub async fn shutdown_within(&self, timeout: Duration) -> Result<(), Error> {
        let save_half_way = async {
            tokio::time::sleep(timeout / 2).await;
            let keepers: Vec<_> = self.group().members().iter().filter_map(|member| member.keeper.clone()).collect();
            future::join_all(keepers.iter().map(|keeper| keeper.save_if_changed())).await;
            future::pending::<()>().await
        };
        let (shutdown, save_half_way) = (pin!(self.shut_down_by(Drain::drained)), pin!(save_half_way));
        jobs::within(timeout, future::select(shutdown, save_half_way).map(drop), || self.group().cut_off()).await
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
    /// Once it has been polled, the queues stop. If it is dropped, so do the informers, and nothing is cut off.
    pub async fn shutdown_without_drain(&self, timeout: Duration) -> Result<(), Error> {
        self.group().state.lock().is_halting = true;
        self.group().advance_to(Phase::Dismissing).into_iter().for_each(|queue| queue.halt());
        self.shutdown_within(timeout).await
    }
}

/// Takes the last step of a shutdown when it is dropped.
struct StopsInformers<'a>(&'a Group);

impl Drop for StopsInformers<'_> {
    fn drop(&mut self) {
        self.0.advance_to(Phase::Closed);
        self.0.members().iter().for_each(|member| member.stop(Stop::FactoryShutdown));
        let unstarted = std::mem::take(&mut self.0.state.lock().unstarted);
        drop(unstarted);
        self.0.roll.signals.closed.cancel();
    }
}

impl Group {
    /// Gives the attached queues. Any that is attached later goes by the new phase.
    fn advance_to(&self, phase: Phase) -> Vec<Arc<dyn Drain>> {
        let mut state = self.state.lock();
        state.phase = state.phase.max(phase);
        state.live_queues()
    }

    fn cut_off(&self) -> Vec<String> {
        let phase = self.state.lock().phase;
        let mut stuck = self.jobs.abort(if phase == Phase::Closed { Role::Upkeep } else { Role::Handler });
        for queue in self.advance_to(Phase::Draining) {
            let (name, keys) = (queue.label(), queue.in_progress());
            if !keys.is_empty() {
                stuck.push(format!("{name} (in progress: {})", abridge(keys)));
            } else if phase >= Phase::Draining && queue.clone().drained().now_or_never().is_none() {
                stuck.push(format!("{name} (no worker takes its keys)"));
            }
            queue.shut_down();
        }
        stuck
    }
}
