//! One view over informers that come and go.

mod feed;
mod hold;
mod roster;

pub use hold::Hold;

use super::{
    ALL_NAMESPACES, Collection, EventHandler, Health, Informer, InformerFactory, Registration,
    factory::{not_synced, shut_down},
    jobs::JobGuard,
    lifecycle::Shared,
    monitor::Monitor,
    registration::{Message, Sources},
    trust,
};
use crate::{
    error::{Error, ErrorKind},
    listener::{Event, ListenerOptions},
    object::Object,
    store::{Selector, Store, split_key},
    sync::Mutex,
    time,
};
use feed::Feed;
use futures::{Stream, StreamExt, future};
use kube_client::{
    Resource,
    core::{ApiResource, DynamicObject},
};
use roster::{Member, Roster};
use std::{fmt, marker::PhantomData, sync::Arc, time::Duration};

/// Namespaces, single objects or kinds that come and go, behind one view. Made by [`InformerFactory::dynamic_set`].
///
/// Each member is an informer of the factory, with a watch of its own, and stays for as long as it has a [`Hold`]. A
/// set with no members mirrors nothing. To read what no member covers is an error, and so is to read a member that has
/// not synced or that was stopped from outside. Each member is consistent in itself, but there is no order between
/// them. Clones are handles to the same set.
///
/// ```
/// # use kube_informer::{Collection, InformerFactory, testing::ApiServer};
/// # use k8s_openapi::api::core::v1::Secret;
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), kube_informer::Error> {
/// # let factory = InformerFactory::new(ApiServer::new().client());
/// let secrets = factory.dynamic_set::<Secret>();
/// let hold = secrets.hold(&Collection::new().namespaces(["shop"]).named("tls"))?;
/// hold.wait_for_sync().await?;
/// assert!(secrets.get("shop/tls")?.is_none()); // It does not exist.
///
/// drop(hold);
/// assert!(secrets.get("shop/tls").is_err()); // Nobody knows.
/// # Ok(()) }
/// ```
#[must_use]
pub struct DynamicSet<K> {
    inner: Arc<Inner>,
    kind: PhantomData<fn() -> K>,
}

struct Inner {
    factory: InformerFactory,
    /// No other lock is taken under it.
    roster: Mutex<Roster>,
}

impl Inner {
    /// The member's informer, if what it has can be taken for what exists.
    fn readable<K>(&self, member: &Member) -> Result<Informer<K>, Error> {
        if member.is_stopped() && !member.left.is_cancelled() && !self.factory.0.stopping.is_cancelled() {
            return Err(Error::stopped().within(&member.identity.to_string()));
        }
        if member.informer.has_synced() {
            return Ok(member.informer.clone().cast());
        }
        let unknown = format!("not known, since {} has not synced", member.identity);
        Err(match member.informer.health().last_error {
            Some(reason) => Error::new(ErrorKind::NotCurrent, format!("{unknown}: {reason}")).with_source(reason),
            None => Error::new(ErrorKind::NotCurrent, unknown),
        })
    }
}

impl<K> DynamicSet<K> {
    pub(super) fn new(factory: InformerFactory) -> Self {
        Self { inner: Arc::new(Inner { factory, roster: Mutex::default() }), kind: PhantomData }
    }

    fn members(&self) -> Vec<Arc<Member>> {
        self.inner.roster.lock().members().cloned().collect()
    }

    fn gather(
        &self,
        members: &[Arc<Member>],
        read: impl Fn(Store<K>) -> Result<Vec<Object<K>>, Error>,
    ) -> Result<Vec<Object<K>>, Error> {
        let mut objects = Vec::new();
        for member in members {
            objects.extend(read(self.inner.readable(member)?.store())?);
        }
        Ok(objects)
    }

    /// The informer of each member, synced or not, with its path and selectors. These handles are not holds.
    pub fn informers(&self) -> Vec<(String, Informer<K>)> {
        self.members().iter().map(|member| (member.identity.to_string(), member.informer.clone().cast())).collect()
    }

    fn covering(&self, resource: Option<&str>, key: &str) -> Result<Informer<K>, Error> {
        let (namespace, name) = split_key(key)?;
        let members = self.inner.roster.lock().covering(resource, namespace.unwrap_or_default(), name);
        let invalid = |problem| Error::new(ErrorKind::InvalidInput, problem);
        let informer = match &members[..] {
            [member] => self.inner.readable(member),
            [] => Err(invalid("no member of the set covers it")),
            _ => Err(invalid("members of several kinds cover it, so name one with `informer_covering`")),
        };
        informer.map_err(|error| error.with_key(key))
    }

    /// The synced informer that covers a default key of one resource. It is how to read a set of several kinds, or one
    /// with keys of your own.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] if the key is malformed or no member covers it, and [`ErrorKind::NotCurrent`], with
    /// the reason, if that member has not synced.
    pub fn informer_covering(&self, resource: &ApiResource, key: &str) -> Result<Informer<K>, Error> {
        self.covering(Some(&DynamicObject::url_path(resource, None)), key)
    }

    /// The object with this default key. Data from a [`CacheFile`](crate::CacheFile) counts, so it works offline.
    ///
    /// # Errors
    ///
    /// As for [`informer_covering`](Self::informer_covering), and [`ErrorKind::InvalidInput`] if several kinds cover
    /// the key.
    pub fn get(&self, key: &str) -> Result<Option<Object<K>>, Error> {
        Ok(self.covering(None, key)?.store().get(key))
    }

    /// Like [`get`](Self::get), but only while the member is current. Use it before you act on an absence.
    ///
    /// # Errors
    ///
    /// As for [`get`](Self::get) and [`Informer::get_checked`].
    pub fn get_checked(&self, key: &str) -> Result<Option<Object<K>>, Error> {
        self.covering(None, key)?.get_checked(key)
    }

    /// Every object of every member. To leave out the members that have not synced, go through
    /// [`informers`](Self::informers).
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotCurrent`] if any member has not synced.
    pub fn list(&self) -> Result<Vec<Object<K>>, Error> {
        self.gather(&self.members(), |store| Ok(store.list()))
    }

    /// The objects that the members have of one namespace, and whose labels match. The empty namespace means all.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] if the namespace has no member, and [`ErrorKind::NotCurrent`] if one of its members
    /// has not synced.
    pub fn list_in(&self, namespace: &str, selector: &Selector) -> Result<Vec<Object<K>>, Error> {
        if namespace == ALL_NAMESPACES {
            return self.gather(&self.members(), |store| Ok(store.list_matching(selector)));
        }
        let members = self.inner.roster.lock().touching(namespace);
        if members.is_empty() {
            let message = format!("no member of the set covers the namespace {namespace:?}");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        self.gather(&members, |store| Ok(store.list_in(namespace, selector)))
    }

    /// The objects under one value of an index, of every member.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotCurrent`] if any member has not synced, and [`ErrorKind::InvalidInput`] if any lacks the index.
    pub fn by_index(&self, index: &str, value: &str) -> Result<Vec<Object<K>>, Error> {
        self.gather(&self.members(), |store| store.by_index(index, value))
    }

    /// Whether every member has synced. It turns false again when one joins, and is true if there are none.
    pub fn has_synced(&self) -> bool {
        self.members().iter().all(|member| member.informer.has_synced())
    }

    /// Waits for [`has_synced`](Self::has_synced). It is cancel safe.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Stopped`] if a member stops first, other than by leaving.
    pub async fn wait_for_sync(&self) -> Result<(), Error> {
        self.wait_for_all(|shared| shared.hub.has_synced(), |informer| async move { informer.wait_for_sync().await })
            .await
    }

    /// Like [`wait_for_sync`](Self::wait_for_sync), but gives up after `timeout`. The informers keep trying.
    /// It is cancel safe.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Timeout`], naming the members that have not synced and the last error of each.
    /// [`ErrorKind::Stopped`] if a member stops first, other than by leaving.
    pub async fn wait_for_sync_within(&self, timeout: Duration) -> Result<(), Error> {
        let outcome = tokio::time::timeout_at(time::after(timeout), self.wait_for_sync()).await;
        outcome.unwrap_or_else(|_| Err(not_synced(timeout, self.health())))
    }

    /// Waits until every member [is current](Informer::wait_until_current), at the same time. It is cancel safe.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Stopped`] if a member stops first, other than by leaving.
    pub async fn wait_until_current(&self) -> Result<(), Error> {
        self.wait_for_all(Shared::is_current, |informer| async move { informer.wait_until_current().await }).await
    }

    async fn wait_for_all<F: Future<Output = Result<(), Error>>>(
        &self,
        is_met: impl Fn(&Shared) -> bool,
        wait: impl Fn(Informer<DynamicObject>) -> F,
    ) -> Result<(), Error> {
        loop {
            let mut waits = Vec::new();
            for member in self.members().into_iter().filter(|member| !is_met(member.informer.shared())) {
                let (left, met) = (member.left.clone(), wait(member.informer.clone()));
                waits.push(
                    async move { left.run_until_cancelled(met).await.filter(|_| !left.is_cancelled()).transpose() },
                );
            }
            if waits.is_empty() {
                return Ok(());
            }
            future::try_join_all(waits).await?;
        }
    }

    /// The health of each member, with its path and selectors.
    pub fn health(&self) -> Vec<(String, Health)> {
        self.informers().into_iter().map(|(name, informer)| (name, informer.health())).collect()
    }

    /// The [`health`](Self::health) now, and then whenever a member joins, leaves or
    /// [changes](Informer::health_changes). The stream ends when the factory is shut down.
    pub fn health_changes(&self) -> impl Stream<Item = Vec<(String, Health)>> + Send + Unpin + use<K> {
        let set = self.inner.clone();
        trust::health_changes(set.factory.0.changed.clone(), move || {
            let is_stopping = set.factory.0.stopping.is_cancelled();
            let describe = |member: &Arc<Member>| (member.identity.to_string(), member.informer.shared().clone());
            let members: trust::Group = set.roster.lock().members().map(describe).collect();
            let is_final = is_stopping && trust::have_stopped(&members);
            (members, is_final)
        })
    }
}

impl<K: 'static> DynamicSet<K> {
    /// The events of all members, present and future, merged fairly. Dropping a pending `next()` loses none.
    ///
    /// A member that joins gives an add for each object. One that leaves gives a [tombstone](Event::Deleted) for each
    /// object that this stream has been given, though the object may still exist. Only the members of this moment give
    /// initial adds, and [`Event::Synced`] comes once, when they have synced or left. A shutdown of the factory gives
    /// no deletes, and ends the stream.
    pub fn subscribe(&self) -> impl Stream<Item = Event<K>> + Send + Unpin + use<K> {
        self.subscribe_with(ListenerOptions::new())
    }

    /// Like [`subscribe`](Self::subscribe), with options. The bounds of the queue hold for each member.
    pub fn subscribe_with(&self, options: ListenerOptions<K>) -> impl Stream<Item = Event<K>> + Send + Unpin + use<K> {
        Feed::new(self.inner.clone(), options).map(|(event, _)| event)
    }

    /// Runs one handler on the events of [`subscribe`](Self::subscribe), until the factory is shut down.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Stopped`] once the factory is shutting down.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn add_event_handler(&self, handler: EventHandler<K>) -> Result<Registration, Error> {
        const SUBJECT: &str = "a dynamic set";
        let factory = &self.inner.factory.0;
        handler.register_with(SUBJECT, |name, abort, options| {
            // Counted before the check, so that a shutdown either waits for this handler or makes it fail.
            let job = JobGuard::begin(factory.jobs.clone(), name.into(), abort.clone());
            if factory.stopping.is_cancelled() {
                return Err(shut_down());
            }
            let feed = Feed::new(self.inner.clone(), options.clone());
            let flush = feed.flusher();
            let events = feed.take_until(factory.stopping.clone().cancelled_owned());
            let messages = events.map(|(event, monitor)| Message::Event(0, event, monitor));
            Ok(Sources { messages, jobs: vec![job], monitor: Arc::new(Monitor::new(None, SUBJECT.into())), flush })
        })
    }
}

impl<K> Clone for DynamicSet<K> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), kind: PhantomData }
    }
}

impl<K> fmt::Debug for DynamicSet<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DynamicSet").field("members", &self.members().len()).finish_non_exhaustive()
    }
}
