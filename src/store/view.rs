//! A value of the user's own for each object, kept in step with the store.

use super::{
    CALLS_PER_TURN, Snapshot, Store,
    cache::State,
    columns::{Failure, Formula, Value},
    slots::Slots,
    table::{Key, Table},
};
use crate::{
    error::Error,
    json::Paths,
    object::{Interned, Object},
};
use std::{fmt, marker::PhantomData, sync::Arc};

/// A small value for each object of a [`Store`], which is as quick to read as a decoded object.
///
/// Make one with [`Store::view_of`] or [`Store::view`]. A value changes in the same step as its object, so a view is
/// never behind its store. Clones share the values, and dropping the last clone frees them. Like a store, a view keeps
/// its informer running and stays readable after a shutdown.
///
/// ```
/// # use {k8s_openapi::api::core::v1::Node, kube_informer::{Paths, Store}};
/// # async fn example(store: Store<Node>) -> Result<(), kube_informer::Error> {
/// let paths = Paths::new(["/spec/unschedulable"])?;
/// let cordons = store.view_of(paths, |node| node.get("/spec/unschedulable")?.as_bool()).await;
///
/// for (node, cordon) in cordons.snapshot().iter() {
///     if *cordon == Some(true) {
///         println!("{} is cordoned", node.name());
///     }
/// }
/// # Ok(()) }
/// ```
#[must_use = "a view is removed when it is dropped"]
pub struct View<K, T> {
    attachment: Arc<Attachment<K>>,
    value: PhantomData<fn() -> T>,
}

/// The store has a column for the formula for exactly as long as this lives.
struct Attachment<K> {
    store: Store<K>,
    formula: Arc<Formula>,
}

impl<K> Attachment<K> {
    fn new(store: Store<K>, formula: Arc<Formula>) -> Self {
        {
            let Table { views, slots, .. } = &mut store.cache.state.write().table;
            views.add(Arc::downgrade(&formula), slots);
        }
        Self { store, formula }
    }

    /// Computes a turn's worth of the values of objects that were there before the view. Returns whether more are left.
    fn fill_some(&self) -> bool {
        let (cache, formula) = (&self.store.cache, &self.formula);
        let batch = {
            let Table { views, slots, .. } = &mut cache.state.write().table;
            views.get_mut(formula).expect("the view is attached").take_unfilled(slots, &mut { CALLS_PER_TURN })
        };
        let values: Vec<_> = batch.iter().map(|(_, object)| formula.value(object, None, cache)).collect();
        // The lock is released before the values that were not needed are dropped.
        let Table { views, slots, .. } = &mut cache.state.write().table;
        let column = views.get_mut(formula).expect("the view is attached");
        batch.iter().zip(&values).for_each(|((slot, object), value)| column.fill(slots, *slot, object, value));
        !column.is_filled()
    }

    fn values<'a>(&self, state: &'a State) -> &'a Slots<Value> {
        &state.table.views.get(&self.formula).expect("the view is attached").values
    }
}

impl<K> Drop for Attachment<K> {
    fn drop(&mut self) {
        let column = self.store.cache.state.write().table.views.remove(&self.formula);
        // Dropping a value runs user code, so the lock must be gone by now.
        drop(column);
    }
}

impl<K, T: Send + Sync + 'static> View<K, T> {
    /// The function's errors are kept for readers. Only its panics are reported.
    pub(crate) async fn new(
        store: Store<K>,
        paths: Option<Paths>,
        function: impl Fn(&Interned) -> Result<T, Error> + Send + Sync + 'static,
    ) -> Self {
        let formula = Formula::new::<T>(paths, Box::new(move |object| Ok(Arc::new(function(object)?))));
        let attachment = Attachment::new(store, formula);
        while attachment.fill_some() {
            tokio::task::yield_now().await;
        }
        Self { attachment: Arc::new(attachment), value: PhantomData }
    }

    /// The value of the object with this key: `namespace/name`, or the name of a cluster-scoped object.
    ///
    /// # Errors
    ///
    /// If the informer has not synced, or if the store has the object but the view has no value for it: see
    /// [`ViewSnapshot::errors`].
    pub fn get(&self, key: &str) -> Result<Option<Arc<T>>, Error> {
        self.find(Key::new(key.as_bytes()))
    }

    /// The value of the object with this name in this namespace. It assumes the default keys.
    ///
    /// # Errors
    ///
    /// As for [`get`](Self::get).
    pub fn get_in(&self, namespace: &str, name: &str) -> Result<Option<Arc<T>>, Error> {
        self.find(Key::of(Some(namespace), name))
    }

    fn find(&self, key: Key<'_>) -> Result<Option<Arc<T>>, Error> {
        self.attachment.store.cache.check_synced()?;
        let state = self.attachment.store.cache.state.read();
        let value = state.table.find(key).and_then(|(slot, _)| self.attachment.values(&state).get(slot));
        match value.and_then(|value| value.downcast_ref()) {
            Some(Failure(error)) => Err(error.clone()),
            None => Ok(value.and_then(|value| value.clone().downcast().ok())),
        }
    }

    /// The objects under one value of an index of the store, with their values. Those that have none are left out.
    ///
    /// # Errors
    ///
    /// As for [`Store::by_index`].
    #[expect(clippy::type_complexity, reason = "an alias would hide a plain pair")]
    pub fn by_index(&self, index: &str, value: &str) -> Result<Vec<(Object<K>, Arc<T>)>, Error> {
        self.attachment.store.check_index(index)?;
        let state = self.attachment.store.cache.state.read();
        let (objects, values) = (&state.table.slots, self.attachment.values(&state));
        let pair = |slot| {
            let value = values.get(slot)?.clone().downcast().ok()?;
            Some((objects.get(slot)?.interned.clone(), value))
        };
        let pairs: Vec<_> = state.index(index)?.slots(value).filter_map(pair).collect();
        drop(state);
        Ok(pairs.into_iter().map(|(object, value)| (Object::new(object), value)).collect())
    }

    /// The objects and their values as they are now, for a scan. It costs the same whatever their number.
    pub fn snapshot(&self) -> ViewSnapshot<K, T> {
        let state = self.attachment.store.cache.state.read();
        ViewSnapshot {
            objects: Snapshot::of(&state),
            values: self.attachment.values(&state).clone(),
            value: PhantomData,
        }
    }
}

impl<K, T> Clone for View<K, T> {
    fn clone(&self) -> Self {
        Self { attachment: self.attachment.clone(), value: PhantomData }
    }
}

impl<K, T> fmt::Debug for View<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("View").field("store", &self.attachment.store).finish_non_exhaustive()
    }
}

/// The objects of a store and their values in a [`View`], at one moment. It is held and read as a [`Snapshot`] is.
pub struct ViewSnapshot<K, T> {
    objects: Snapshot<K>,
    values: Slots<Value>,
    value: PhantomData<fn() -> T>,
}

impl<K, T: 'static> ViewSnapshot<K, T> {
    /// Each object that has a value, and that value, in no promised order.
    pub fn iter(&self) -> impl Iterator<Item = (&Object<K>, &T)> {
        self.values.iter().filter_map(|(slot, value)| {
            Some((Object::from_ref(&self.objects.slots.get(slot)?.interned), value.downcast_ref()?))
        })
    }

    /// An error, with its [key](Error::key), for each object that has no value. It scans the view.
    ///
    /// The kind is [`Panic`](crate::ErrorKind::Panic) if the view's function panicked. In a view of a `runtime` store
    /// it is [`Decode`](crate::ErrorKind::Decode) if the object does not decode.
    pub fn errors(&self) -> impl Iterator<Item = &Error> {
        self.values.iter().filter_map(|(_, value)| value.downcast_ref().map(|Failure(error)| error))
    }

    /// The whole store at the same moment, with its size and resourceVersion.
    pub fn objects(&self) -> &Snapshot<K> {
        &self.objects
    }
}

impl<K, T> Clone for ViewSnapshot<K, T> {
    fn clone(&self) -> Self {
        Self { objects: self.objects.clone(), values: self.values.clone(), value: PhantomData }
    }
}

impl<K, T> fmt::Debug for ViewSnapshot<K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ViewSnapshot").field("objects", &self.objects).finish_non_exhaustive()
    }
}
