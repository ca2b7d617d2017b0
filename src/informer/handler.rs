//! Callbacks on top of a listener.

use crate::{
    listener::{Event, ListenerOptions},
    object::Object,
};
use futures::{FutureExt, future::BoxFuture};
use std::fmt;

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

/// Callbacks for [`Informer::add_event_handler`](crate::Informer::add_event_handler).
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
    pub(super) options: ListenerOptions<K>,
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

    pub(super) fn call(&mut self, event: Event<K>) -> Rest {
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
}

impl<K> fmt::Debug for EventHandler<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EventHandler").field("options", &self.options).finish_non_exhaustive()
    }
}
