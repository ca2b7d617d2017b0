//! Runs a handler on a task of its own.

use super::EventHandler;
use crate::{
    error::{Error, catch},
    informer::{
        Informer, Monitor,
        jobs::{Job, Jobs, Role},
    },
    listener::{Consumer, Event, Listener, ListenerOptions, Reader},
    object::Object,
};
use futures::{FutureExt, Stream, StreamExt, future::BoxFuture};
use std::{any::Any, fmt, panic::AssertUnwindSafe, pin::pin, sync::Arc};
use tokio::{sync::watch, task::JoinHandle};
use tokio_util::sync::CancellationToken;

/// What a handler's task is told.
pub(crate) enum Message<K> {
    /// With the monitor to report a panic to, if that is not the venue's.
    Event(Event<K>, Option<Arc<Monitor>>),
    /// An informer has stopped before it synced.
    CannotSync(Error),
}

/// Waits until the handler has dealt with what its informers have now.
pub(crate) type Flush = Box<dyn Fn() -> BoxFuture<'static, Result<(), Error>> + Send + Sync>;

/// The informer or the set that a handler runs for.
pub(crate) struct Venue<'a> {
    pub monitor: &'a Arc<Monitor>,
    pub jobs: &'a Arc<Jobs>,
    pub role: Role,
    /// Ends the handler's events.
    pub end: &'a CancellationToken,
}

/// Fields drop in order, so the callbacks are gone before anyone is told that the handler has ended.
struct Runner<K> {
    handler: EventHandler<K>,
    consumer: Arc<Consumer>,
    monitor: Arc<Monitor>,
    synced: watch::Sender<Option<Result<(), Error>>>,
    _job: Job,
}

impl<K: 'static> Informer<K> {
    /// Runs callbacks for everything in the cache, and then for every change, until the registration is dropped.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Stopped`](crate::ErrorKind::Stopped) if the informer has been stopped, and
    /// [`ErrorKind::InvalidInput`](crate::ErrorKind::InvalidInput) if it prunes what the handler is known to read.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    #[track_caller]
    pub fn add_event_handler(&self, handler: EventHandler<K>) -> Result<Registration, Error> {
        self.register(handler, Role::Handler, |listener| listener)
    }

    /// Runs a handler on a stream that the caller makes of its listener.
    #[track_caller]
    pub(crate) fn register<S: Stream<Item = Event<K>> + Send + 'static>(
        &self,
        handler: EventHandler<K>,
        role: Role,
        around: impl FnOnce(Listener<K>) -> S,
    ) -> Result<Registration, Error> {
        let shared = self.shared();
        handler.needs.check(shared)?;
        let end = if role == Role::Handler { &shared.jobs.dismissed } else { &shared.stopping };
        let venue = Venue { monitor: &shared.monitor, jobs: &shared.jobs, role, end };
        handler.register(&venue, |options| {
            let listener = self.subscribe_with(options);
            let progress = listener.progress();
            let flush = move || {
                let progress = progress.clone();
                async move { progress.flush().await }.boxed()
            };
            (around(listener).map(|event| Message::Event(event, None)), Box::new(flush))
        })
    }
}

impl<K: 'static> EventHandler<K> {
    /// `open` gets the handler's options, and gives its events.
    #[track_caller]
    pub(crate) fn register<S: Stream<Item = Message<K>> + Send + 'static>(
        mut self,
        venue: &Venue<'_>,
        open: impl FnOnce(ListenerOptions<K>) -> (S, Flush),
    ) -> Result<Registration, Error> {
        let consumer = self.options.consumer(Reader::Handler);
        // Counted before the check, so that a shutdown either waits for this handler or makes it fail.
        let abort = CancellationToken::new();
        let _job = venue.jobs.begin(venue.role, &consumer.to_string(), &abort);
        if venue.end.is_cancelled() {
            return Err(venue.monitor.ended());
        }
        let (messages, flush) = open(self.options.clone());
        let (removing, (synced, has_synced)) = (venue.end.child_token(), watch::channel(None));
        let runner = Runner { handler: self, consumer, monitor: venue.monitor.clone(), synced, _job };
        // In one tuple, so that the listeners go before the runner even if the task is never polled.
        let mut parts = (Box::pin(messages.take_until(removing.clone().cancelled_owned())), runner);
        let task = tokio::spawn(async move {
            let whole = &mut parts;
            let (messages, runner) = whole;
            abort.run_until_cancelled(pin!(runner.run(messages))).await;
        });
        Ok(Registration { task, removing, has_synced, monitor: venue.monitor.clone(), flush, keeps: None })
    }
}

impl<K> Runner<K> {
    async fn run(&mut self, messages: &mut (impl Stream<Item = Message<K>> + Unpin)) {
        while let Some(message) = messages.next().await {
            match message {
                Message::CannotSync(error) => _ = self.synced.send_replace(Some(Err(error))),
                Message::Event(event, monitor) => {
                    if matches!(event, Event::Synced) {
                        self.synced.send_replace(Some(Ok(())));
                    }
                    self.consumer.note_call(true);
                    self.deliver(event, monitor).await;
                    self.consumer.note_call(false);
                }
            }
        }
    }

    /// A callback may panic when it is called, and an async one also when it is polled.
    async fn deliver(&mut self, event: Event<K>, monitor: Option<Arc<Monitor>>) {
        let (name, monitor) = (&*self.consumer, monitor.as_ref().unwrap_or(&self.monitor));
        for callback in &mut self.handler.callbacks {
            let outcome = match catch(name, || callback(event.clone())) {
                Ok(Some(rest)) => {
                    AssertUnwindSafe(rest).catch_unwind().await.map_err(|panic| Error::panic(name, panic))
                }
                outcome => outcome.map(drop),
            };
            outcome.unwrap_or_else(|panic| monitor.report(panic.with_key(event.object().map_or("", Object::key))));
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
    /// Tells the task to take no further event.
    removing: CancellationToken,
    has_synced: watch::Receiver<Option<Result<(), Error>>>,
    monitor: Arc<Monitor>,
    flush: Flush,
    /// What must outlive the task, if the informer stops first.
    pub(crate) keeps: Option<Arc<dyn Any + Send + Sync>>,
}

impl Registration {
    /// Whether the informer has synced, and the handler has returned from all its initial adds.
    pub fn has_synced(&self) -> bool {
        matches!(*self.has_synced.borrow(), Some(Ok(())))
    }

    /// Waits for [`has_synced`](Self::has_synced). It is cancel safe.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Stopped`](crate::ErrorKind::Stopped) if the informer stops first.
    pub async fn wait_for_sync(&self) -> Result<(), Error> {
        let outcome = self.has_synced.clone().wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
        outcome.unwrap_or_else(|| Err(self.monitor.ended()))
    }

    /// Waits until the handler has returned from its calls for everything that is in the cache at the first poll, or
    /// for a later state of it. It is cancel safe. Awaited from one of the handler's callbacks, it never ends.
    ///
    /// After [`Informer::wait_for_version`], that includes the write with that version.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Stopped`](crate::ErrorKind::Stopped) if an informer of the handler stops first.
    pub async fn flush(&self) -> Result<(), Error> {
        (self.flush)().await
    }

    /// Removes the handler, and waits for the callback in progress. Awaited from that callback, it never ends.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future is the same as dropping the registration.
    pub async fn shutdown(mut self) {
        self.removing.cancel();
        _ = (&mut self.task).await;
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.removing.cancel();
        self.task.abort();
    }
}

impl fmt::Debug for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registration").field("has_synced", &self.has_synced()).finish_non_exhaustive()
    }
}
