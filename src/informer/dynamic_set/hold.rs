//! Counted claims on the members of a set.

use super::{Collection, DynamicSet, Inner};
use crate::{
    error::Error,
    informer::{EventHandler, Informer, Registration, factory::Extent},
    listener::{Event, Listener},
    object::Object,
    sync::Mutex,
};
use futures::{Stream, StreamExt, stream};
use kube_client::Resource;
use std::{collections::BTreeMap, fmt, sync::Arc};

/// Keeps a collection in a [`DynamicSet`]. A member leaves when its last hold is dropped.
///
/// Its informer then stops and its [`CacheFile`](crate::CacheFile) is deleted, unless another set or a plain request of
/// the factory shares it. To keep the files when the program exits, shut the factory down before dropping the holds.
#[must_use = "the members leave the set when their last hold is dropped"]
pub struct Hold<K> {
    set: Arc<Inner>,
    resource: String,
    members: Vec<(Extent, Informer<K>)>,
}

impl<K: Resource + 'static> DynamicSet<K> {
    /// Adds a member for each namespace of the collection, or counts one more hold on it. An empty list of namespaces
    /// adds none.
    ///
    /// A new informer starts without [`InformerFactory::start`](crate::InformerFactory::start), at the same pace.
    ///
    /// # Errors
    ///
    /// As for [`InformerFactory::informer_set`](crate::InformerFactory::informer_set). Also
    /// [`ErrorKind::InvalidInput`](crate::ErrorKind::InvalidInput) if another member could have the same objects, going
    /// by resource, namespace and name: a namespace and one name in it, or one namespace under two selectors.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn hold(&self, collection: &Collection<K>) -> Result<Hold<K>, Error> {
        let factory = &self.inner.factory;
        let (resource, shares) = (collection.path(), factory.share(collection)?);
        let aftermath = self.inner.roster.lock().hold(&resource, &shares)?;
        let members = shares.iter().map(|(extent, share)| (extent.clone(), share.informer.clone().cast())).collect();
        let hold = Hold { set: self.inner.clone(), resource, members };
        shares.iter().for_each(|(_, share)| share.start());
        aftermath.finish(&factory.0.changed);
        Ok(hold)
    }

    /// Holds whatever the objects of `source` name, for as long as they name it: the ConfigMaps of Pods, or the kinds
    /// of CRDs. `wanted` is called for each version of each object, and at a resync. What is named both before and
    /// after a relist stays throughout.
    ///
    /// The registration has synced once the holds of the initial objects are taken. Wait for that before you wait for
    /// the set, which until then has no members. Dropping it drops the holds, and so does a stop of `source`. A
    /// collection that cannot be held goes to the error handler of `source`.
    ///
    /// # Errors
    ///
    /// As for [`Informer::add_event_handler`].
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn hold_for<S: 'static, I: IntoIterator<Item = Collection<K>>>(
        &self,
        source: &Informer<S>,
        mut wanted: impl FnMut(&Object<S>) -> I + Send + 'static,
    ) -> Result<Registration, Error> {
        let (set, monitor) = (self.clone(), source.shared().monitor.clone());
        let mut holds = BTreeMap::<String, Vec<Hold<K>>>::new();
        let parting = Arc::new(Mutex::new(Parting::default()));
        let parted = parting.clone();
        let handler = EventHandler::new().on_event(move |event| match event {
            Event::Added { object, .. } | Event::Updated { new: object, .. } | Event::Resync { object } => {
                // The new holds come before the old ones go, so that what is still wanted never leaves.
                let (mut new, mut refused) = (Vec::new(), Vec::new());
                for collection in wanted(&object) {
                    match set.hold(&collection) {
                        Ok(hold) => new.push(hold),
                        Err(_) => refused.push(collection),
                    }
                }
                holds.remove(object.key());
                // It may have overlapped only with an old one.
                for outcome in refused.iter().map(|collection| set.hold(collection)) {
                    match outcome {
                        Ok(hold) => new.push(hold),
                        Err(_) if set.inner.factory.0.stopping.is_cancelled() => {}
                        Err(error) => monitor.report(error.with_key(object.key())),
                    }
                }
                if !new.is_empty() {
                    holds.insert(object.key().into(), new);
                }
            }
            Event::Deleted { object, final_state_unknown: true } => {
                parting.lock().this_lap.extend(holds.remove(object.key()));
            }
            Event::Deleted { object, .. } => _ = holds.remove(object.key()),
            Event::Lagged { .. } => {
                let overdue = parting.lock().end_lap();
                drop(overdue);
            }
            Event::Synced => {}
        });
        handler.register_through(std::slice::from_ref(source), |listener| Parting::follow(parted.clone(), listener))
    }
}

/// The holds of objects that a relist or a catch-up has found deleted. Those come before its adds, so the holds are
/// kept until it ends: the Secret of a Pod that was replaced during an outage must not leave in between.
struct Parting<K> {
    this_lap: Vec<Vec<Hold<K>>>,
    last_lap: Vec<Vec<Hold<K>>>,
}

impl<K> Default for Parting<K> {
    fn default() -> Self {
        Self { this_lap: Vec::new(), last_lap: Vec::new() }
    }
}

impl<K> Parting<K> {
    /// Under endless overload a catch-up never ends, but `Lagged` comes at most once for each pass over the store.
    fn end_lap(&mut self) -> Vec<Vec<Hold<K>>> {
        std::mem::replace(&mut self.last_lap, std::mem::take(&mut self.this_lap))
    }

    /// The listener's events. The holds are dropped once the handler has had the rest of the difference.
    fn follow<S>(parting: Arc<Mutex<Self>>, mut listener: Listener<S>) -> impl Stream<Item = Event<S>> + Unpin {
        let settle = move |listener: &Listener<S>| {
            if !listener.is_mid_difference() {
                let holds = std::mem::take(&mut *parting.lock());
                drop(holds);
            }
        };
        stream::poll_fn(move |cx| {
            settle(&listener);
            let event = listener.poll_next_unpin(cx);
            if event.is_pending() {
                settle(&listener);
            }
            event
        })
    }
}

impl<K> Hold<K> {
    /// Waits until its own members have synced, whatever the others do. It is cancel safe.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Stopped`](crate::ErrorKind::Stopped) if one of them stops first.
    pub async fn wait_for_sync(&self) -> Result<(), Error> {
        let waits = self.members.iter().map(|(_, informer)| informer.wait_for_sync());
        futures::future::try_join_all(waits).await.map(drop)
    }
}

impl<K> Drop for Hold<K> {
    fn drop(&mut self) {
        let factory = &self.set.factory.0;
        // A shutdown is no removal: subscribers get no deletes, and the keys in progress can still read the set.
        if !factory.stopping.is_cancelled() {
            let aftermath =
                self.set.roster.lock().release(&self.resource, self.members.iter().map(|(extent, _)| extent));
            aftermath.finish(&factory.changed);
        }
    }
}

impl<K> fmt::Debug for Hold<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let members: Vec<_> = self.members.iter().map(|(_, informer)| &informer.shared().monitor.subject).collect();
        f.debug_tuple("Hold").field(&members).finish()
    }
}
