//! Runs a handler on a task of its own, over the events of one informer or several.

use super::{EventHandler, Informer, lifecycle::JobGuard, monitor::Monitor};
use crate::{
    error::{Error, ErrorKind, catch},
    listener::{Event, Progress},
    object::Object,
};
use futures::{FutureExt, Stream, StreamExt, stream};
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

/// An informer's position among those of the handler, and its next event or `None` after its last.
type Sourced<K> = (usize, Option<Event<K>>);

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
        let Some(first) = informers.first().map(Informer::shared) else {
            return Err(Error::new(ErrorKind::InvalidInput, "a handler needs an informer"));
        };
        let name = match &self.options.name {
            Some(name) => format!("the handler {name:?}"),
            None => format!("a handler of {}", first.label()),
        };
        let signals = Signals::default();
        // Counted before the check, so that a shutdown either waits for this handler or makes it fail.
        let begin_job = |one: &Informer<K>| one.shared().begin_job(name.clone(), signals.abort.clone());
        let jobs = informers.iter().map(begin_job).enumerate().collect();
        if informers.iter().any(|one| one.shared().stopping.is_cancelled()) {
            return Err(Error::stopped());
        }
        let mut progress = Vec::new();
        let listen = |(position, one): (usize, &Informer<K>)| {
            let listener = one.subscribe_with(self.options.clone());
            progress.push(listener.progress());
            let events = listener.take_until(Box::pin(one.shared().stopping.clone().cancelled_owned()));
            events.map(Some).chain(stream::iter([None])).map(move |event| (position, event))
        };
        let events = stream::select_all(informers.iter().enumerate().map(listen));
        let runner = Runner {
            handler: self,
            name,
            monitor: first.monitor.clone(),
            signals: signals.clone(),
            unsynced: (0..informers.len()).collect(),
            jobs,
            _ended: signals.will_never_sync.clone().drop_guard(),
        };
        Ok(Registration { task: runner.spawn(events), signals, progress })
    }
}

impl<K: 'static> Runner<K> {
    fn spawn(self, events: impl Stream<Item = Sourced<K>> + Send + 'static) -> JoinHandle<()> {
        // In one tuple, so that the listeners go before the runner even if the task is never polled.
        let mut parts = (Box::pin(events.take_until(self.signals.removing.clone().cancelled_owned())), self);
        tokio::spawn(async move {
            let whole = &mut parts;
            let (events, runner) = whole;
            runner.signals.abort.clone().run_until_cancelled(pin!(runner.run(events))).await;
        })
    }

    async fn run(&mut self, events: &mut (impl Stream<Item = Sourced<K>> + Unpin)) {
        while let Some((position, event)) = events.next().await {
            match event {
                None => self.note_stopped(position),
                Some(Event::Synced) if !self.note_synced(position) => {}
                Some(event) => self.deliver(event).await,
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
    async fn deliver(&mut self, event: Event<K>) {
        let object = event.object().cloned();
        let outcome = match catch(&self.name, || self.handler.call(event)) {
            Ok(Some(rest)) => {
                AssertUnwindSafe(rest).catch_unwind().await.map_err(|panic| Error::panic(&self.name, panic))
            }
            outcome => outcome.map(drop),
        };
        if let Err(error) = outcome {
            self.monitor.report(error.with_key(object.as_ref().map_or("", Object::key)));
        }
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
    progress: Vec<Progress>,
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

    /// Waits until the handler has returned from its calls for everything that is in the cache at the first poll, or for
    /// a later state of it. It is cancel safe. Awaited from one of the handler's callbacks, it never ends.
    ///
    /// After [`Informer::wait_for_version`], that includes the write with that version.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Stopped`] if an informer of the handler stops first.
    pub async fn flush(&self) -> Result<(), Error> {
        futures::future::try_join_all(self.progress.iter().map(Progress::flush)).await.map(drop)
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
