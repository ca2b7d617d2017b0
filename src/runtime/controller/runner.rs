//! Takes requests into a work queue, and reconciles what comes out of it.
//!
//! Debounce, concurrency, requeues and shutdown behave as in kube-runtime. Tests run the same programs on both.

use super::{
    Action, Config, Error, ReconcileReason, ReconcileRequest, RunnerError,
    caches::Caches,
    meter::{Meter, Stopwatch},
    own_writes::Writes,
    requeue::{EARLIER_FAILURES, delay_of},
    task::{Missing, Task},
    triggers::Request,
};
use crate::{
    runtime::reflector::{ObjectRef, Store, store::WriterDropped},
    time,
    workqueue::{Failures, Guard, LOW_PRIORITY, WorkQueue},
};
use futures::{
    FutureExt, Stream, StreamExt,
    future::{self, BoxFuture, Join, Ready},
    stream::{self, BoxStream, FuturesUnordered},
};
use kube_client::Resource;
use std::{
    pin::Pin,
    sync::{Arc, atomic::Ordering::SeqCst},
    task::{Context, Poll, ready},
    time::Duration,
};
use tokio::{task::coop::unconstrained, time::Instant};
use tracing::{Instrument, Span, instrument::Instrumented};

/// Each reconcile has its object decoded. Starting only a few in a turn lets quick ones end before the rest begin.
const STARTS_PER_TURN: usize = 16;
/// A trigger that is always ready must not keep reconciles from starting.
const REQUESTS_PER_POLL: usize = 1024;
/// A requeue after this long is a periodic check, like a resync. A sooner one goes on with the work, at its priority.
const PERIODIC: Duration = Duration::from_secs(30);

pub(super) type Outcome<K, E, Q> = Result<(ObjectRef<K>, Action), Error<E, Q>>;
type Taken<K> = Guard<Arc<Task<K>>>;

/// What a controller and an applier give the runner, apart from the user's functions. `Q` is the error of a trigger.
pub(super) struct Setup<K, Q> {
    pub store: Store<K>,
    pub config: Config,
    pub caches: Arc<Caches>,
    /// Nothing is reconciled before this resolves.
    pub gate: BoxFuture<'static, Result<(), WriterDropped>>,
    /// The error item for an object that does not decode. Without one, the object counts as not found.
    pub undecodable: fn(&crate::Error) -> Option<Q>,
}

/// Runs until `requests` has ended and the reconciles in progress have finished.
pub(super) fn run<K, E, Q, Fut>(
    setup: Setup<K, Q>,
    requests: impl Stream<Item = Result<Request<K>, Q>>,
    start: impl FnMut(Arc<K>, Writes) -> Fut,
    error_policy: impl Fn(Arc<K>, &E) -> Action,
) -> impl Stream<Item = Outcome<K, E, Q>>
where
    K: Resource<DynamicType: Clone> + 'static,
    E: 'static,
    Q: 'static,
    Fut: Future<Output = Result<Action, E>>,
{
    let Setup { store, config, caches, gate, undecodable } = setup;
    let queue = WorkQueue::builder().name(&caches.controller).build();
    _ = caches.queue.set(queue.downgrade());
    // The runner limits its own turns. A busy watch may have spent the task's budget, and must not starve the queue.
    let take = |queue: WorkQueue<_>| unconstrained(async { Some((queue.get().await?, queue)) });
    let mut runner = Runner {
        requests: Box::pin(requests),
        is_stopping: false,
        gate: Some(gate),
        ready_tasks: stream::unfold(queue.clone(), take).boxed(),
        refresh: queue.clone().keep_watch().boxed(),
        meter: Meter::new(&caches.controller, config.concurrency),
        debounced_until: Instant::now(),
        running: FuturesUnordered::new(),
        held: FuturesUnordered::new(),
        premature: Vec::new(),
        relist_end: None,
        failures: Failures::default(),
        starts_in_turn: 0,
        queue,
        store,
        config,
        caches,
        undecodable,
        start,
        error_policy,
    };
    stream::poll_fn(move |cx| {
        let outcome = runner.poll_outcome(cx);
        #[cfg(feature = "testing")]
        super::idleness::report(&runner.caches, || runner.is_busy());
        outcome
    })
}

struct Runner<K: Resource + 'static, Q, Requests, Start, Policy, Fut: Future> {
    requests: Pin<Box<Requests>>,
    /// No more reconciles start.
    is_stopping: bool,
    /// `None` once it has resolved.
    gate: Option<BoxFuture<'static, Result<(), WriterDropped>>>,
    queue: WorkQueue<Arc<Task<K>>>,
    ready_tasks: BoxStream<'static, Taken<K>>,
    /// Keeps the queue's gauges and warnings coming while every reconcile is stuck. It never ends.
    refresh: BoxFuture<'static, ()>,
    meter: Option<Arc<Meter>>,
    /// When the debounce of the latest request ends.
    debounced_until: Instant,
    running: FuturesUnordered<Join<Instrumented<Fut>, Ready<Reconcile<K>>>>,
    /// Each owns a task that waits for a cache. The queue counts it as in progress, and so keeps its next turn back.
    held: FuturesUnordered<BoxFuture<'static, ()>>,
    /// Requests for versions that the store will have when its relist ends, and the wait for that.
    premature: Vec<ReconcileRequest<K>>,
    relist_end: Option<BoxFuture<'static, bool>>,
    failures: Failures<Arc<Task<K>>>,
    starts_in_turn: usize,
    store: Store<K>,
    config: Config,
    caches: Arc<Caches>,
    undecodable: fn(&crate::Error) -> Option<Q>,
    start: Start,
    error_policy: Policy,
}

/// What is kept beside a reconcile in progress.
struct Reconcile<K: Resource> {
    task: Taken<K>,
    object: Arc<K>,
    writes: Writes,
    span: Span,
    stopwatch: Option<Stopwatch>,
}

impl<K, E, Q, Requests, Start, Policy, Fut> Runner<K, Q, Requests, Start, Policy, Fut>
where
    K: Resource<DynamicType: Clone> + 'static,
    E: 'static,
    Q: 'static,
    Requests: Stream<Item = Result<Request<K>, Q>>,
    Start: FnMut(Arc<K>, Writes) -> Fut,
    Policy: Fn(Arc<K>, &E) -> Action,
    Fut: Future<Output = Result<Action, E>>,
{
    /// Requests are taken in before anything starts, so that those for one object merge.
    fn poll_outcome(&mut self, cx: &mut Context<'_>) -> Poll<Option<Outcome<K, E, Q>>> {
        loop {
            if let Poll::Ready(Some((result, reconcile))) = self.running.poll_next_unpin(cx) {
                return Poll::Ready(Some(self.conclude(result, reconcile)));
            }
            while let Poll::Ready(Some(())) = self.held.poll_next_unpin(cx) {}
            self.poll_gate(cx)?;
            self.take_requests(cx)?;
            self.poll_premature(cx);
            if self.is_stopping && self.running.is_empty() {
                return Poll::Ready(None);
            }
            // Whatever has started has yet to be polled.
            if self.start_some(cx)? == 0 {
                self.starts_in_turn = 0;
                _ = self.refresh.poll_unpin(cx);
                return Poll::Pending;
            }
        }
    }

    fn poll_gate(&mut self, cx: &mut Context<'_>) -> Result<(), Error<E, Q>> {
        let Some(Poll::Ready(verdict)) = self.gate.as_mut().map(|gate| gate.poll_unpin(cx)) else { return Ok(()) };
        self.gate = None;
        self.is_stopping |= verdict.is_err();
        verdict.map_err(|dropped| Error::RunnerError(RunnerError::Readiness(dropped)))
    }

    fn take_requests(&mut self, cx: &mut Context<'_>) -> Result<(), Error<E, Q>> {
        for _ in 0..REQUESTS_PER_POLL {
            if self.is_stopping {
                return Ok(());
            }
            match self.requests.poll_next_unpin(cx) {
                Poll::Ready(Some(request)) => self.admit(request.map_err(Error::QueueError)?),
                Poll::Ready(None) => self.is_stopping = true,
                Poll::Pending => return Ok(()),
            }
        }
        _ = time::end_turn::<()>(cx);
        Ok(())
    }

    fn admit(&mut self, Request { request, is_fresh }: Request<K>) {
        // A stream does not say which of its items are an initial list, but those come before the store is ready.
        let is_initial = self.gate.is_some() && !self.store.hub().has_synced();
        let mut priority = if is_fresh && !is_initial { 0 } else { LOW_PRIORITY };
        if !is_initial && self.is_from_relist(&request) {
            if !self.store_has(&request.obj_ref) {
                return self.premature.push(request);
            }
            priority = LOW_PRIORITY;
        }
        self.enqueue(request, priority, self.config.debounce);
    }

    /// A stream gives the objects of a relist before its store shows them.
    fn is_from_relist(&self, request: &ReconcileRequest<K>) -> bool {
        request.obj_ref.extra.resource_version.is_some() && self.store.hub().is_staging.load(SeqCst)
    }

    fn store_has(&self, ObjectRef { namespace, name, extra, .. }: &ObjectRef<K>) -> bool {
        let found = self.store.locate(namespace.as_deref(), name, extra.uid.as_deref());
        found.iter().any(|stored| Some(stored.version()) == extra.resource_version.as_deref())
    }

    /// Queues the requests that came before their objects, once the store has those.
    fn poll_premature(&mut self, cx: &mut Context<'_>) {
        if self.premature.is_empty() {
            return;
        }
        let hub = self.store.hub().clone();
        let relist_end = async move { hub.until(|| !hub.is_staging.load(SeqCst)).await };
        if self.relist_end.get_or_insert_with(|| relist_end.boxed()).poll_unpin(cx).is_ready() {
            self.relist_end = None;
            for request in std::mem::take(&mut self.premature) {
                self.enqueue(request, 0, self.config.debounce);
            }
        }
    }

    fn enqueue(&mut self, request: ReconcileRequest<K>, priority: i32, debounce: Duration) {
        for task in Task::address(request, &self.store) {
            self.queue.add_debounced(Arc::new(task), priority, None, debounce);
        }
        if !debounce.is_zero() {
            self.debounced_until = time::after(debounce);
        }
    }

    /// Returns how many tasks it took. If none, the runner will be woken when there is one to take.
    fn start_some(&mut self, cx: &mut Context<'_>) -> Result<usize, Error<E, Q>> {
        let mut taken = 0;
        while let Poll::Ready(Some(task)) = self.poll_task(cx) {
            taken += 1;
            self.start(task)?;
        }
        Ok(taken)
    }

    fn poll_task(&mut self, cx: &mut Context<'_>) -> Poll<Option<Taken<K>>> {
        let is_full = self.config.concurrency > 0 && self.running.len() >= self.config.concurrency.into();
        if is_full || self.is_stopping || self.gate.is_some() {
            return Poll::Pending;
        }
        if self.starts_in_turn == STARTS_PER_TURN {
            return time::end_turn(cx);
        }
        let task = ready!(self.ready_tasks.poll_next_unpin(cx));
        self.starts_in_turn += 1;
        Poll::Ready(task)
    }

    fn start(&mut self, task: Taken<K>) -> Result<(), Error<E, Q>> {
        if let Some(wait) = self.caches.wait_for_namespace(task.object.namespace.as_deref().unwrap_or_default()) {
            task.park();
            self.held.push(wait.map(move |()| task.put_back()).boxed());
            return Ok(());
        }
        let object = match task.decode(&self.store) {
            Ok(object) => object,
            Err(missing) => return self.skip(&task, missing),
        };
        // The target is kube-runtime's, so that a ported program's log filter still lets the span through.
        let span = tracing::info_span!(
            target: "kube_runtime::controller",
            "reconciling object",
            "object.ref" = %task.object,
            object.reason = %task.reason,
        );
        let writes = Writes::new(self.caches.clone());
        let stopwatch = self.meter.as_ref().map(Meter::start);
        let work = span.in_scope(|| (self.start)(object.clone(), writes.clone())).instrument(span.clone());
        self.running.push(future::join(work, future::ready(Reconcile { task, object, writes, span, stopwatch })));
        Ok(())
    }

    fn skip(&mut self, task: &Taken<K>, missing: Missing) -> Result<(), Error<E, Q>> {
        let not_found = || Error::ObjectNotFound(Box::new(task.object.clone().erase()));
        self.failures.forget(task);
        match missing {
            Missing::Misaddressed => {
                self.enqueue(task.request(), task.priority(), Duration::ZERO);
                Ok(())
            }
            Missing::Gone => Err(not_found()),
            Missing::Undecodable(error) => Err((self.undecodable)(&error).map_or_else(not_found, Error::QueueError)),
        }
    }

    fn conclude(&mut self, result: Result<Action, E>, reconcile: Reconcile<K>) -> Outcome<K, E, Q> {
        let Reconcile { task, object, writes, span, stopwatch } = reconcile;
        let (delay, reason) = match &result {
            Ok(action) => {
                self.failures.forget(&task);
                (delay_of(action), ReconcileReason::ReconcilerRequestedRetry)
            }
            Err(error) => {
                let earlier = self.failures.count(&task);
                let action =
                    span.in_scope(|| EARLIER_FAILURES.sync_scope(earlier, || (self.error_policy)(object, error)));
                let delay = delay_of(&action);
                self.failures.record(&task, |_| delay.unwrap_or_default());
                (delay, ReconcileReason::ErrorPolicyRequestedRetry)
            }
        };
        if let Some(stopwatch) = stopwatch {
            stopwatch.finish(result.is_ok(), delay.is_some());
        }
        if delay.is_some() {
            let priority = if result.is_ok() && delay >= Some(PERIODIC) { LOW_PRIORITY } else { task.priority() };
            self.queue.add_debounced(Arc::new(task.again(reason)), priority, delay, self.config.debounce);
        }
        let reference = task.object.clone();
        if let Some(wait) = writes.wait_until_cached(&reference) {
            task.park();
            self.held.push(wait.map(move |()| drop(task)).boxed());
        }
        match result {
            Ok(action) => Ok((reference, action)),
            Err(error) => Err(Error::ReconcilerFailed(error, Box::new(reference.erase()))),
        }
    }

    /// Whether work is under way or waits for anything but a requeue's timer.
    #[cfg(feature = "testing")]
    fn is_busy(&self) -> bool {
        let is_held = !self.held.is_empty() || !self.premature.is_empty();
        let is_waiting = self.gate.is_some() || is_held || Instant::now() < self.debounced_until;
        !self.running.is_empty() || (is_waiting && !self.is_stopping)
    }
}
