//! Callbacks on top of a listener.

use super::{Informer, lifecycle::JobGuard};
use crate::{
    error::{Error, ErrorKind, catch},
    listener::{Event, ListenerOptions},
    object::Object,
    sync::Mutex,
};
use futures::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{self, SelectAll},
};
use std::{collections::BTreeMap, fmt, panic::AssertUnwindSafe, pin::pin, sync::Arc};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

/// A plain callback has nothing left to do when it returns.
type Rest = Option<BoxFuture<'static, ()>>;
type Callback<A> = Option<Box<dyn FnMut(A) -> Rest + Send>>;

fn plain<A>(mut callback: impl FnMut(A) + Send + 'static) -> Callback<A> {
    Some(Box::new(move |arguments| {
        callback(arguments);
        None
    }))
}

fn asynchronous<A, F>(mut callback: impl FnMut(A) -> F + Send + 'static) -> Callback<A>
where
    F: Future<Output = ()> + Send + 'static,
{
    Some(Box::new(move |arguments| Some(callback(arguments).boxed())))
}

/// Callbacks for [`Informer::add_event_handler`].
///
/// One handler gets its calls one at a time and in order, on a task of its own. It has a listener's bounds: if it is
/// slow it skips versions, and holds up nothing else. A plain callback must not block its thread; to wait for
/// something, use the async form. A panic is reported, and the handler goes on with the next event.
///
/// ```
/// # use kube_informer::{EventHandler, ListenerOptions, Paths};
/// # use k8s_openapi::api::core::v1::Node;
/// let handler = EventHandler::<Node>::new()
///     .options(ListenerOptions::new().ignore(Paths::heartbeats()))
///     .on_add(|node, initial| println!("{} is here (from the start: {initial})", node.name()))
///     .on_update_async(|_old, new| async move { println!("{} changed", new.name()) })
///     .on_delete(|node, _final_state_unknown| println!("{} is gone", node.name()));
/// ```
#[must_use = "a handler does nothing until it is added to an informer"]
#[doc(alias("ResourceEventHandler", "ResourceEventHandlerFuncs"))]
pub struct EventHandler<K> {
    options: ListenerOptions<K>,
    add: Callback<(Object<K>, bool)>,
    update: Callback<(Object<K>, Object<K>)>,
    delete: Callback<(Object<K>, bool)>,
    other: Callback<Event<K>>,
}

impl<K> Default for EventHandler<K> {
    fn default() -> Self {
        Self { options: ListenerOptions::new(), add: None, update: None, delete: None, other: None }
    }
}

impl<K> EventHandler<K> {
    /// A handler with no callbacks.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets its filters, resync period, queue size and name.
    pub fn options(self, options: ListenerOptions<K>) -> Self {
        Self { options, ..self }
    }

    /// Called with an added object, and whether it is [initial](Event::Added).
    pub fn on_add(self, mut callback: impl FnMut(Object<K>, bool) + Send + 'static) -> Self {
        Self { add: plain(move |(object, initial)| callback(object, initial)), ..self }
    }

    /// Called with the old and the new version. For a resync they are the same.
    pub fn on_update(self, mut callback: impl FnMut(Object<K>, Object<K>) + Send + 'static) -> Self {
        Self { update: plain(move |(old, new)| callback(old, new)), ..self }
    }

    /// Called with a deleted object, and whether it is a [tombstone](Event::Deleted).
    pub fn on_delete(self, mut callback: impl FnMut(Object<K>, bool) + Send + 'static) -> Self {
        Self { delete: plain(move |(object, unknown)| callback(object, unknown)), ..self }
    }

    /// Called with every event that no other callback takes. On its own, it is one callback for everything.
    pub fn on_event(self, callback: impl FnMut(Event<K>) + Send + 'static) -> Self {
        Self { other: plain(callback), ..self }
    }

    /// The async form of [`on_add`](Self::on_add). The next call waits for the future.
    pub fn on_add_async<F>(self, mut callback: impl FnMut(Object<K>, bool) -> F + Send + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        Self { add: asynchronous(move |(object, initial)| callback(object, initial)), ..self }
    }

    /// The async form of [`on_update`](Self::on_update). The next call waits for the future.
    pub fn on_update_async<F>(self, mut callback: impl FnMut(Object<K>, Object<K>) -> F + Send + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        Self { update: asynchronous(move |(old, new)| callback(old, new)), ..self }
    }

    /// The async form of [`on_delete`](Self::on_delete). The next call waits for the future.
    pub fn on_delete_async<F>(self, mut callback: impl FnMut(Object<K>, bool) -> F + Send + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        Self { delete: asynchronous(move |(object, unknown)| callback(object, unknown)), ..self }
    }

    /// The async form of [`on_event`](Self::on_event). The next call waits for the future.
    pub fn on_event_async<F>(self, callback: impl FnMut(Event<K>) -> F + Send + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        Self { other: asynchronous(callback), ..self }
    }

    fn call(&mut self, event: Event<K>) -> Rest {
        match event {
            Event::Added { object, initial } if let Some(add) = &mut self.add => add((object, initial)),
            Event::Updated { old, new } if let Some(update) = &mut self.update => update((old, new)),
            Event::Resync { object } if let Some(update) = &mut self.update => update((object.clone(), object)),
            Event::Deleted { object, final_state_unknown } if let Some(delete) = &mut self.delete => {
                delete((object, final_state_unknown))
            }
            event => self.other.as_mut()?(event),
        }
    }

    /// Runs the handler over all of `informers`. It has synced when all their initial adds have returned.
    pub(super) fn register(mut self, informers: &[Informer<K>]) -> Result<Registration, Error>
    where
        K: 'static,
    {
        let Some(first) = informers.first().map(Informer::shared) else {
            return Err(Error::new(ErrorKind::InvalidInput, "a handler needs an informer"));
        };
        let name = match &self.options.name {
            Some(name) => format!("the handler {name:?}"),
            None => format!("a handler of {}", first.label()),
        };
        let [removing, abort, synced, ended] = std::array::from_fn(|_| CancellationToken::new());
        // Counted before the check, so that a shutdown either waits for this handler or makes it fail.
        let jobs: BTreeMap<usize, JobGuard> =
            informers.iter().map(|one| one.shared().begin_job(name.clone(), abort.clone())).enumerate().collect();
        if informers.iter().any(|one| one.shared().stopping.is_cancelled()) {
            return Err(Error::stopped());
        }
        // Each informer's events come with its position, and end with a `None`.
        let listen = |(position, one): (usize, &Informer<K>)| {
            let stopped = Box::pin(one.shared().stopping.clone().cancelled_owned());
            let events = one.subscribe_with(self.options.clone()).take_until(stopped);
            events.map(Some).chain(stream::iter([None])).map(move |event| (position, event))
        };
        let events = informers.iter().enumerate().map(listen).collect::<SelectAll<_>>();
        let events = events.take_until(removing.clone().cancelled_owned());
        let (monitor, mut unsynced) = (first.monitor.clone(), Vec::from_iter(0..informers.len()));
        let jobs = Arc::new(Mutex::new(jobs));
        let (running, has_synced, will_never_sync) = (jobs.clone(), synced.clone(), ended.clone());
        let work = async move {
            let mut events = pin!(events);
            while let Some((position, event)) = events.next().await {
                let Some(event) = event else {
                    if unsynced.contains(&position) {
                        will_never_sync.cancel();
                    }
                    // The handler goes on for the other informers, and this one's shutdown must not wait for that.
                    let mut running = running.lock();
                    if running.len() > 1 {
                        running.remove(&position);
                    }
                    continue;
                };
                if let Event::Synced = event {
                    unsynced.retain(|&other| other != position);
                    if !unsynced.is_empty() {
                        continue;
                    }
                    has_synced.cancel();
                }
                let object = event.object().cloned();
                let outcome = match catch(&name, || self.call(event)) {
                    Ok(Some(rest)) => {
                        AssertUnwindSafe(rest).catch_unwind().await.map_err(|panic| Error::panic(&name, panic))
                    }
                    outcome => outcome.map(drop),
                };
                if let Err(error) = outcome {
                    monitor.report(error.with_key(object.as_ref().map_or("", Object::key)));
                }
            }
        };
        // A tuple drops its fields in order, so the callbacks and listeners are gone before anyone is told.
        let mut task = (Box::pin(abort.run_until_cancelled_owned(work)), jobs, ended.clone().drop_guard());
        let task = tokio::spawn(std::future::poll_fn(move |cx| {
            let task = &mut task;
            task.0.as_mut().poll(cx).map(drop)
        }));
        Ok(Registration { task, removing, synced, ended })
    }
}

impl<K> fmt::Debug for EventHandler<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EventHandler").field("options", &self.options).finish_non_exhaustive()
    }
}

/// Owns a running handler, and keeps its informer running.
///
/// Dropping it removes the handler without waiting: the backlog is dropped, a plain callback in progress finishes, and
/// an async one is cut off at its next await. [`shutdown`](Self::shutdown) lets that finish too.
#[must_use = "a handler is removed when its registration is dropped"]
pub struct Registration {
    task: JoinHandle<()>,
    removing: CancellationToken,
    synced: CancellationToken,
    ended: CancellationToken,
}

impl Registration {
    /// Whether the informer has synced, and the handler has returned from all its initial adds.
    pub fn has_synced(&self) -> bool {
        self.synced.is_cancelled()
    }

    /// Waits for [`has_synced`](Self::has_synced). It is cancel safe.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Stopped`] if the informer stops first.
    pub async fn wait_for_sync(&self) -> Result<(), Error> {
        self.ended.run_until_cancelled(self.synced.cancelled()).await;
        if self.has_synced() { Ok(()) } else { Err(Error::stopped()) }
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
