//! Callbacks on top of a listener.

mod enqueue;
mod registration;

pub use enqueue::Owner;
pub use registration::Registration;
pub(crate) use registration::{Flush, Message, Venue};

use crate::{
    error::Error,
    informer::Shared,
    json::Paths,
    listener::{Event, ListenerOptions},
    object::Object,
};
use futures::{FutureExt, future::BoxFuture};
use std::fmt;

/// Gives what is left to do when an async callback returns.
type Callback<K> = Box<dyn FnMut(Event<K>) -> Option<BoxFuture<'static, ()>> + Send>;

/// The paths that a handler cannot work without, if it is known to read any.
#[derive(Clone, Default)]
pub(crate) struct Needs(Option<Paths>);

impl Needs {
    pub fn check(&self, informer: &Shared) -> Result<(), Error> {
        let hidden = self.0.as_ref().and_then(|paths| informer.hub.cache.pruning.first_hidden(paths));
        let refusal = |path| Error::invalid(format!("the handler reads {path}, which {} prunes", informer.label()));
        hidden.map(refusal).map_or(Ok(()), Err)
    }
}

/// Callbacks for [`Informer::add_event_handler`](crate::Informer::add_event_handler).
///
/// One handler gets its calls one at a time and in order, on a task of its own. It has a listener's bounds: if it is
/// slow it skips versions, and holds up nothing else. A plain callback must not block its thread; to wait for
/// something, use the async form. A panic is reported, and the handler goes on.
///
/// Callbacks add up: an event goes to each one that is for it, in the order in which they were added.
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
    callbacks: Vec<Callback<K>>,
    pub(crate) needs: Needs,
}

impl<K> Default for EventHandler<K> {
    fn default() -> Self {
        Self { options: ListenerOptions::new(), callbacks: Vec::new(), needs: Needs::default() }
    }
}

fn added<K>(event: Event<K>) -> Option<(Object<K>, bool)> {
    let Event::Added { object, initial } = event else { return None };
    Some((object, initial))
}

fn updated<K>(event: Event<K>) -> Option<(Object<K>, Object<K>)> {
    match event {
        Event::Updated { old, new } => Some((old, new)),
        Event::Resync { object } => Some((object.clone(), object)),
        _ => None,
    }
}

fn deleted<K>(event: Event<K>) -> Option<(Object<K>, bool)> {
    let Event::Deleted { object, final_state_unknown } = event else { return None };
    Some((object, final_state_unknown))
}

impl<K> EventHandler<K> {
    /// A handler with no callbacks.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets its filters, resync period, queue size and name. Filters add to those of earlier calls.
    pub fn options(self, options: ListenerOptions<K>) -> Self {
        Self { options: self.options.and(options), ..self }
    }

    /// Called with an added object, and whether it is [initial](Event::Added).
    pub fn on_add(self, mut callback: impl FnMut(Object<K>, bool) + Send + 'static) -> Self {
        self.on_event(move |event| added(event).map_or((), |(object, initial)| callback(object, initial)))
    }

    /// Called with the old and the new version. For a resync they are the same.
    pub fn on_update(self, mut callback: impl FnMut(Object<K>, Object<K>) + Send + 'static) -> Self {
        self.on_event(move |event| updated(event).map_or((), |(old, new)| callback(old, new)))
    }

    /// Called with a deleted object, and whether it is a [tombstone](Event::Deleted).
    pub fn on_delete(self, mut callback: impl FnMut(Object<K>, bool) + Send + 'static) -> Self {
        self.on_event(move |event| deleted(event).map_or((), |(object, unknown)| callback(object, unknown)))
    }

    /// Called with every event.
    pub fn on_event(self, mut callback: impl FnMut(Event<K>) + Send + 'static) -> Self {
        self.with(move |event| {
            callback(event);
            None
        })
    }

    /// The async form of [`on_add`](Self::on_add). The next call waits for the future.
    pub fn on_add_async<F>(self, mut callback: impl FnMut(Object<K>, bool) -> F + Send + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.with(move |event| added(event).map(|(object, initial)| callback(object, initial).boxed()))
    }

    /// The async form of [`on_update`](Self::on_update). The next call waits for the future.
    pub fn on_update_async<F>(self, mut callback: impl FnMut(Object<K>, Object<K>) -> F + Send + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.with(move |event| updated(event).map(|(old, new)| callback(old, new).boxed()))
    }

    /// The async form of [`on_delete`](Self::on_delete). The next call waits for the future.
    pub fn on_delete_async<F>(self, mut callback: impl FnMut(Object<K>, bool) -> F + Send + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.with(move |event| deleted(event).map(|(object, unknown)| callback(object, unknown).boxed()))
    }

    /// The async form of [`on_event`](Self::on_event). The next call waits for the future.
    pub fn on_event_async<F>(self, mut callback: impl FnMut(Event<K>) -> F + Send + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.with(move |event| Some(callback(event).boxed()))
    }

    fn with(mut self, callback: impl FnMut(Event<K>) -> Option<BoxFuture<'static, ()>> + Send + 'static) -> Self {
        self.callbacks.push(Box::new(callback));
        self
    }
}

impl<K> fmt::Debug for EventHandler<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EventHandler").field("options", &self.options).finish_non_exhaustive()
    }
}
