//! Runs a handler on a task of its own, over the events of one informer or several.

use super::{EventHandler, Informer, jobs::JobGuard, monitor::Monitor};
use crate::{
    error::{Error, ErrorKind, catch},
    listener::{Event, Listener, ListenerOptions, Progress},
    object::Object,
};
use futures::{
    FutureExt, Stream, StreamExt,
    future::{self, BoxFuture},
    stream,
};
use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    panic::AssertUnwindSafe,
    pin::pin,
    sync::Arc,
};
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

/// What a registration and its task tell each other.
#[derive(Clone, Default)]
struct Signals {
    /// Take no further event.
    removing: CancellationToken,
    /// Cut off the callback in progress.
    abort: CancellationToken,
    synced: CancellationToken,
    will_never_sync: CancellationToken,
}

/// What a handler's task is told. A source is an informer of the handler, by its position, or a whole dynamic set.
pub(super) enum Message<K> {
    /// With the monitor to report a panic to, if that is not the handler's own.
    Event(usize, Event<K>, Option<Arc<Monitor>>),
    Stopped(usize),
}

/// Waits until the handler has dealt with what its sources have now.
pub(super) type Flush = Box<dyn Fn() -> BoxFuture<'static, Result<(), Error>> + Send + Sync>;

/// Where a handler's events come from.
pub(super) struct Sources<S> {
    pub messages: S,
    /// For each source, what makes its shutdown wait for the handler.
    pub jobs: Vec<JobGuard>,
    pub monitor: Arc<Monitor>,
    pub flush: Flush,
}

/// Fields drop in order, so the callbacks are gone before anyone is told that the handler has ended.
struct Runner<K> {
    handler: EventHandler<K>,
    name: String,
    monitor: Arc<Monitor>,
    signals: Signals,
    unsynced: BTreeSet<usize>,
    /// What makes each informer's shutdown wait for this handler.
    jobs: BTreeMap<usize, JobGuard>,
    _ended: DropGuard,
}

impl<K: 'static> EventHandler<K> {
    /// Runs the handler over all of `informers`. It has synced when all their initial adds have returned.
    pub(super) fn register(self, informers: &[Informer<K>]) -> Result<Registration, Error> {
        self.register_through(informers, |listener| listener)
    }

    /// Like [`Self::register`], with a stream of the caller's around each listener.
    pub(super) fn register_through<S: Stream<Item = Event<K>> + Send + Unpin + 'static>(
        self,
        informers: &[Informer<K>],
        around: impl Fn(Listener<K>) -> S,
    ) -> Result<Registration, Error> {
        let Some(first) = informers.first().map(Informer::shared) else {
            return Err(Error::new(ErrorKind::InvalidInput, "a handler needs an informer"));
        };
        self.register_with(first.label(), |name, abort, options| {
            // Counted before the check, so that a shutdown either waits for this handler or makes it fail.
            let jobs = informers.iter().map(|one| one.shared().begin_job(name.into(), abort.clone())).collect();
            if informers.iter().any(|one| one.shared().stopping.is_cancelled()) {
                return Err(Error::stopped());
            }
            let mut progress = Vec::new();
            let listen = |(position, one): (usize, &Informer<K>)| {
                let listener = one.subscribe_with(options.clone());
                progress.push(listener.progress());
                let events = around(listener).take_until(Box::pin(one.shared().stopping.clone().cancelled_owned()));
                let messages = events.map(move |event| Message::Event(position, event, None));
                messages.chain(stream::iter([Message::Stopped(position)]))
            };
            let messages = stream::select_all(informers.iter().enumerate().map(listen));
            let flush = Box::new(move || flush_all(progress.clone()).boxed());
            Ok(Sources { messages, jobs, monitor: first.monitor.clone(), flush })
        })
    }

    /// `open` gets the handler's name, the token that cuts it off, and its options.
    pub(super) fn register_with<S: Stream<Item = Message<K>> + Send + 'static>(
        self,
        subject: &str,
        open: impl FnOnce(&str, &CancellationToken, &ListenerOptions<K>) -> Result<Sources<S>, Error>,
    ) -> Result<Registration, Error> {
        let name = match &self.options.name {
            Some(name) => format!("the handler {name:?}"),
            None => format!("a handler of {subject}"),
        };
        let signals = Signals::default();
        let Sources { messages, jobs, monitor, flush } = open(&name, &signals.abort, &self.options)?;
        let runner = Runner {
            handler: self,
            name,
            monitor,
            signals: signals.clone(),
            unsynced: (0..jobs.len()).collect(),
            jobs: jobs.into_iter().enumerate().collect(),
            _ended: signals.will_never_sync.clone().drop_guard(),
        };
        Ok(Registration { task: runner.spawn(messages), signals, flush })
    }
}

async fn flush_all(listeners: Vec<Progress>) -> Result<(), Error> {
    future::try_join_all(listeners.iter().map(Progress::flush)).await.map(drop)
}

impl<K: 'static> Runner<K> {
    fn spawn(self, events: impl Stream<Item = Message<K>> + Send + 'static) -> JoinHandle<()> {
        // In one tuple, so that the listeners go before the runner even if the task is never polled.
        let mut parts = (Box::pin(events.take_until(self.signals.removing.clone().cancelled_owned())), self);
        tokio::spawn(async move {
            let whole = &mut parts;
            let (events, runner) = whole;
            runner.signals.abort.clone().run_until_cancelled(pin!(runner.run(events))).await;
        })
    }

    async fn run(&mut self, events: &mut (impl Stream<Item = Message<K>> + Unpin)) {
        while let Some(message) = events.next().await {
            match message {
                Message::Stopped(position) => self.note_stopped(position),
                // The handler hears only the `Synced` of the last source.
                Message::Event(position, Event::Synced, _) if !self.note_synced(position) => {}
                Message::Event(_, event, monitor) => {
                    if let Err(panic) = self.deliver(event).await {
                        monitor.as_ref().unwrap_or(&self.monitor).report(panic);
                    }
                }
            }
            // Each listener limits only its own turn.
            if self.jobs.len() > 1 {
                tokio::task::coop::consume_budget().await;
            }
        }
    }

    /// Returns whether all the informers have synced now.
    fn note_synced(&mut self, position: usize) -> bool {
        self.unsynced.remove(&position);
        if self.unsynced.is_empty() {
            self.signals.synced.cancel();
        }
        self.unsynced.is_empty()
    }

    fn note_stopped(&mut self, position: usize) {
        if self.unsynced.contains(&position) {
            self.signals.will_never_sync.cancel();
        }
        // The handler goes on for the other informers, and this one's shutdown must not wait for that. The last job
        // ends with the task, so that its shutdown does wait for the callbacks to be dropped.
        if self.jobs.len() > 1 {
            self.jobs.remove(&position);
        }
    }

    /// A callback may panic when it is called, and an async one also when it is polled.
    async fn deliver(&mut self, event: Event<K>) -> Result<(), Error> {
        let object = event.object().cloned();
        let outcome = match catch(&self.name, || self.handler.call(event)) {
            Ok(Some(rest)) => {
                AssertUnwindSafe(rest).catch_unwind().await.map_err(|panic| Error::panic(&self.name, panic))
            }
            outcome => outcome.map(drop),
        };
        outcome.map_err(|error| error.with_key(object.as_ref().map_or("", Object::key)))
    }
}

/// Owns a running handler, and keeps its informer running.
///
/// Dropping it removes the handler without waiting: the backlog is dropped, a plain callback in progress finishes, and
/// an async one is cut off at its next await. [`shutdown`](Self::shutdown) lets that finish too.
#[must_use = "a handler is removed when its registration is dropped"]
pub struct Registration {
    task: JoinHandle<()>,
    signals: Signals,
    flush: Flush,
}

impl Registration {
    /// Whether the informer has synced, and the handler has returned from all its initial adds.
    pub fn has_synced(&self) -> bool {
        self.signals.synced.is_cancelled()
    }

    /// Waits for [`has_synced`](Self::has_synced). It is cancel safe.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Stopped`] if the informer stops first.
    pub async fn wait_for_sync(&self) -> Result<(), Error> {
        self.signals.will_never_sync.run_until_cancelled(self.signals.synced.cancelled()).await;
        if self.has_synced() { Ok(()) } else { Err(Error::stopped()) }
    }

    /// Waits until the handler has returned from its calls for everything that is in the cache at the first poll, or
    /// for a later state of it. It is cancel safe. Awaited from one of the handler's callbacks, it never ends.
    ///
    /// After [`Informer::wait_for_version`], that includes the write with that version.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Stopped`] if an informer of the handler stops first.
    pub async fn flush(&self) -> Result<(), Error> {
        (self.flush)().await
    }

    /// Removes the handler, and waits for the callback in progress. Awaited from that callback, it never ends.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future is the same as dropping the registration.
    pub async fn shutdown(mut self) {
        self.signals.removing.cancel();
        _ = (&mut self.task).await;
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.signals.removing.cancel();
        self.task.abort();
    }
}

impl fmt::Debug for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registration").field("has_synced", &self.has_synced()).finish_non_exhaustive()
    }
}
