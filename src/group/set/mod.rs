//! Several informers, which may come and go, read as one.

mod feed;
mod hold;
mod holder;
mod roster;

pub use hold::Hold;

use super::{
    Asker, Group, Share,
    roll::{Entry, Goal, Roll},
};
use crate::{
    error::{Error, ErrorKind},
    handler::{EventHandler, Message, Needs, Registration, Venue},
    informer::{Health, Informer, Monitor, jobs::Role},
    listener::{Event, ListenerOptions, Reader},
    object::Object,
    store::{ALL_NAMESPACES, Selector, Store, object_key, split_key},
    sync::Mutex,
};
use feed::Feed;
use futures::{Stream, StreamExt, future};
use kube_client::{
    Resource,
    core::{ApiResource, DynamicObject},
};
use roster::Roster;
use std::{fmt, marker::PhantomData, sync::Arc, time::Duration};

/// A set that has its members from the start, made by
/// [`InformerFactory::informer_set`](crate::InformerFactory::informer_set).
pub type InformerSet<K> = DynamicSet<K>;

/// Several namespaces, single objects or kinds, read as one.
///
/// Each member is an informer of the factory, with a watch of its own. The members that
/// [`informer_set`](crate::InformerFactory::informer_set) gives a set stay. Any other stays for as long as it has a
/// [`Hold`], and a set from [`dynamic_set`](crate::InformerFactory::dynamic_set) starts with none.
///
/// What the set does not know is an error, never an empty answer: an object that no member covers, or one whose member
/// has not synced or has been stopped. Each member is consistent in itself, but there is no order between them. Clones
/// are handles to the same set.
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
    group: Arc<Group>,
    roster: Mutex<Roster>,
    roll: Arc<Roll>,
}

impl<K> DynamicSet<K> {
    pub(super) fn new(group: Arc<Group>) -> Self {
        let roll = Roll::new(group.roll.signals.clone());
        Self { inner: Arc::new(Inner { group, roster: Mutex::default(), roll }), kind: PhantomData }
    }

    /// Nothing ever releases these seats.
    pub(super) fn fixed(group: Arc<Group>, resource: &str, shares: Vec<Share>) -> Result<Self, Error> {
        let set = Self::new(group);
        set.inner.roster.lock().hold(resource, &shares, Asker::Request, &set.inner.roll)?;
        Ok(set)
    }

    /// The entry's informer, if what that has can be taken for what exists.
    fn readable(&self, entry: Entry) -> Result<Informer<K>, Error> {
        // After a shutdown the set stays readable.
        let stop_error = entry.shared().monitor.stop_error();
        match stop_error.filter(|_| !(self.inner.group.exiting.is_cancelled() && entry.meets(Goal::Synced))) {
            Some(error) => Err(error),
            None if entry.meets(Goal::Synced) => Ok(entry.informer.cast()),
            None => {
                let unknown = format!("not known, since it waits for {} to sync", entry.name());
                Err(match entry.health().last_error {
                    Some(cause) => Error::new(ErrorKind::NotCurrent, format!("{unknown}: {cause}")).with_source(cause),
                    None => Error::new(ErrorKind::NotCurrent, unknown),
                })
            }
        }
    }

    /// Looks members up. While a `hold_for` has yet to bring its own, `is_enough` says if those found will do.
    fn find(
        &self,
        look_up: impl FnOnce(&Roster) -> Vec<Informer<()>>,
        is_enough: impl FnOnce(&[Informer<()>]) -> bool,
    ) -> Result<Vec<Informer<K>>, Error> {
        // First, because the placeholder leaves only after its members have come.
        let placeholder = self.inner.roll.any_placeholder();
        let found = look_up(&self.inner.roster.lock());
        let placeholder = placeholder.filter(|_| !is_enough(&found));
        let members = found.into_iter().map(|informer| Entry { informer, is_placeholder: false });
        placeholder.into_iter().chain(members).map(|entry| self.readable(entry)).collect()
    }

    fn gather(&self, read: impl Fn(Store<K>) -> Result<Vec<Object<K>>, Error>) -> Result<Vec<Object<K>>, Error> {
        let mut objects = Vec::new();
        for entry in self.inner.roll.entries() {
            objects.extend(read(self.readable(entry)?.store())?);
        }
        Ok(objects)
    }

    /// The informer of each member, synced or not, with its path and selectors. These handles are not holds.
    pub fn informers(&self) -> Vec<(String, Informer<K>)> {
        let members = self.inner.roll.entries().into_iter().filter(|entry| !entry.is_placeholder);
        members.map(|entry| (entry.name(), entry.informer.cast())).collect()
    }

    /// The informer that covers a whole namespace, synced or not.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] if none does, or those of several kinds do.
    pub fn informer_of(&self, namespace: &str) -> Result<Informer<K>, Error> {
        let members = self.inner.roster.lock().covering(None, namespace, "");
        only(members).map(Informer::cast).map_err(|error| error.context(format_args!("the namespace {namespace:?}")))
    }

    fn covering(&self, resource: Option<&str>, key: &str) -> Result<Informer<K>, Error> {
        let (namespace, name) = split_key(key)?;
        let look_up = |roster: &Roster| roster.covering(resource, namespace.unwrap_or_default(), name);
        self.find(look_up, |found| !found.is_empty()).and_then(only).map_err(|error| error.with_key(key))
    }

    /// The synced informer that covers a default key of one resource. It is how to read a set of several kinds, or one
    /// with keys of your own.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] if the key is malformed or no member covers it, and [`ErrorKind::NotCurrent`], with
    /// the reason, if that member has not synced or may be yet to come. [`ErrorKind::Stopped`] if it has been stopped,
    /// other than by the factory's shutdown.
    pub fn informer_covering(&self, resource: &ApiResource, key: &str) -> Result<Informer<K>, Error> {
        self.covering(Some(&DynamicObject::url_path(resource, None)), key)
    }

    /// The object with this default key. Data from a [`CacheFile`](crate::CacheFile) counts, so it works offline.
    ///
    /// # Errors
    ///
    /// As for [`informer_covering`](Self::informer_covering), and [`ErrorKind::InvalidInput`] if several kinds cover
    /// the key, or a miss [would prove nothing](Informer::get_checked).
    pub fn get(&self, key: &str) -> Result<Option<Object<K>>, Error> {
        self.covering(None, key)?.look_up(key)
    }

    /// Short for [`get`](Self::get) with the default key.
    ///
    /// # Errors
    ///
    /// As for [`get`](Self::get).
    pub fn get_in(&self, namespace: &str, name: &str) -> Result<Option<Object<K>>, Error> {
        self.get(&object_key(Some(namespace), name))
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
        self.gather(|store| Ok(store.list()))
    }

    /// The objects whose labels match, of every member.
    ///
    /// # Errors
    ///
    /// As for [`list`](Self::list).
    pub fn list_matching(&self, selector: &Selector) -> Result<Vec<Object<K>>, Error> {
        self.gather(|store| Ok(store.list_matching(selector)))
    }

    /// The objects that the members have of one namespace, and whose labels match. [`ALL_NAMESPACES`] means all, and
    /// so does the empty namespace.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] if the namespace has no member, and [`ErrorKind::NotCurrent`] if one of its members
    /// has not synced.
    pub fn list_in(&self, namespace: &str, selector: &Selector) -> Result<Vec<Object<K>>, Error> {
        if matches!(namespace, "" | ALL_NAMESPACES) {
            return self.list_matching(selector);
        }
        let members = self.find(|roster| roster.touching(namespace), |_| false)?;
        if members.is_empty() {
            return Err(Error::invalid(format!("the namespace {namespace:?}: no member of the set covers it")));
        }
        Ok(members.iter().flat_map(|member| member.store().list_in(namespace, selector)).collect())
    }

    /// The objects under one value of an index, of every member.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotCurrent`] if any member has not synced, and [`ErrorKind::InvalidInput`] if any lacks the index.
    pub fn by_index(&self, index: &str, value: &str) -> Result<Vec<Object<K>>, Error> {
        self.gather(|store| store.by_index(index, value))
    }

    /// Whether every member has synced, and every [`hold_for`](Self::hold_for) has brought its first ones. It turns
    /// false again when a member joins.
    pub fn has_synced(&self) -> bool {
        self.inner.roll.all_meet(Goal::Synced)
    }

    /// Waits for [`has_synced`](Self::has_synced). It is cancel safe.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Stopped`] if a member stops first, other than by leaving.
    pub async fn wait_for_sync(&self) -> Result<(), Error> {
        self.inner.roll.wait(Goal::Synced).await
    }

    /// Like [`wait_for_sync`](Self::wait_for_sync), but gives up after `timeout`. The informers keep trying.
    /// It is cancel safe.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Timeout`], naming the members that have not synced and the last error of each.
    /// [`ErrorKind::Stopped`] if a member stops first, other than by leaving.
    pub async fn wait_for_sync_within(&self, timeout: Duration) -> Result<(), Error> {
        self.inner.roll.wait_for_sync_within(timeout).await
    }

    /// Waits until every member [is current](Informer::wait_until_current), at the same time. It is cancel safe.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Stopped`] if a member stops first, other than by leaving.
    pub async fn wait_until_current(&self) -> Result<(), Error> {
        self.inner.roll.wait(Goal::Current).await
    }

    /// The health of each member, as in [`InformerFactory::health`](crate::InformerFactory::health).
    pub fn health(&self) -> Vec<(String, Health)> {
        self.inner.roll.health()
    }

    /// The [`health`](Self::health) now, and then whenever a member joins, leaves or
    /// [changes](Informer::health_changes). The stream ends when the factory is shut down.
    pub fn health_changes(&self) -> impl Stream<Item = Vec<(String, Health)>> + Send + Unpin + use<K> {
        self.inner.roll.health_changes()
    }
}

fn only<T>(mut members: Vec<T>) -> Result<T, Error> {
    match members.pop() {
        Some(member) if members.is_empty() => Ok(member),
        Some(_) => Err(Error::invalid("members of several kinds cover it, so name one with `informer_covering`")),
        None => Err(Error::invalid("no member of the set covers it")),
    }
}

impl<K: 'static> DynamicSet<K> {
    /// The events of all members, present and future, merged fairly. Dropping a pending `next()` loses none.
    ///
    /// A member that joins gives an add for each object. One that leaves gives a [tombstone](Event::Deleted) for each
    /// object that this stream has been given, though the object may still exist. The members of this moment, and
    /// those that a [`hold_for`](Self::hold_for) has yet to bring, give initial adds. [`Event::Synced`] comes once, when
    /// they have synced or left. A shutdown of the factory gives
    /// no deletes, and ends the stream.
    #[track_caller]
    pub fn subscribe(&self) -> impl Stream<Item = Event<K>> + Send + Unpin + use<K> {
        self.subscribe_with(ListenerOptions::new())
    }

    /// Like [`subscribe`](Self::subscribe), with options. The bounds of the queue hold for each member.
    #[track_caller]
    pub fn subscribe_with(
        &self,
        mut options: ListenerOptions<K>,
    ) -> impl Stream<Item = Event<K>> + Send + Unpin + use<K> {
        options.consumer(Reader::Listener);
        Feed::new(self.inner.clone(), options, Needs::default()).filter_map(|message| match message {
            Message::Event(event, _) => future::ready(Some(event)),
            Message::CannotSync(_) => future::ready(None),
        })
    }

    /// Runs one handler on the events of [`subscribe`](Self::subscribe), until the factory is shut down.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Stopped`] once the factory is shutting down, and [`ErrorKind::InvalidInput`] if a member prunes what
    /// the handler is known to read. A later member that does reports the same.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    #[track_caller]
    pub fn add_event_handler(&self, handler: EventHandler<K>) -> Result<Registration, Error> {
        let (needs, jobs) = (handler.needs.clone(), &self.inner.group.jobs);
        self.informers().iter().try_for_each(|(_, member)| needs.check(member.shared()))?;
        let monitor = &Arc::new(Monitor::new("a set".into(), None));
        handler.register(&Venue { monitor, jobs, role: Role::Handler, end: &jobs.dismissed }, |options| {
            let feed = Feed::new(self.inner.clone(), options, needs);
            let flush = feed.flusher();
            (feed, flush)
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
        f.debug_struct("DynamicSet").field("members", &self.informers().len()).finish_non_exhaustive()
    }
}
