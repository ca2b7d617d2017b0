//! Puts the objects of watcher events into the cache.

use super::{Lookup, ReflectHandle, Store, built_in, codec::Codec, decoder::Decode, narrowness::Narrowness};
use crate::{
    error::Error,
    listener::Publisher,
    object::{Interned, Interner},
    runtime::{
        handover::{self, Original},
        watcher::Event,
    },
    store::{Cache, Key, decode},
    time::end_turn,
    wire::Head,
};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use std::{
    any::type_name,
    borrow::Cow,
    collections::HashSet,
    fmt,
    sync::{Arc, atomic::Ordering::SeqCst},
    task::{Context, Poll},
    time::Duration,
};
use tokio::{runtime::Handle, time::Instant};

/// Finds the `Decode<K>` in an original.
type DecodeOf<K> = fn(&Original) -> Option<Decode<K>>;

/// A bad object fails every read that comes across it, so the same warning is given only once in this time.
const WARNING_PERIOD: Duration = Duration::from_secs(300);

/// The one writer of a [`Store`]. Hand it to [`reflector`](super::reflector()), or feed it yourself.
///
/// A store gives back what it was given, whatever the type. The writer interns an object if it has JSON that is sure to
/// do that, and otherwise keeps the object decoded, as kube-runtime does:
///
/// | The object | Is kept as |
/// |---|---|
/// | Comes straight from a [`watcher`](crate::runtime::watcher()), with or without a backoff | The server's JSON, or `Arc<K>` if that is far smaller |
/// | Is a kind that Kubernetes 1.33 stores and calls stable, its `PartialObjectMeta`, or a `DynamicObject` | Its own JSON |
/// | Is given to a writer [`with_serde`](Self::with_serde) | Its own JSON |
/// | Is any other, as a custom resource is after `modify` or `boxed` | `Arc<K>` |
///
/// A store holds one kind, so its keys are names and namespaces; the `dyntype` of a constructor is not part of them.
pub struct Writer<K> {
    reader: Store<K>,
    publisher: Publisher,
    interner: Interner,
    /// For objects that come without the server's bytes, or whose owner does not want those.
    codec: Option<Codec<K>>,
    /// `None` if originals are not wanted.
    decode_of: Option<DecodeOf<K>>,
    narrowness: Narrowness,
    /// The reason for keeping objects decoded has been logged, or needs no telling.
    has_explained: bool,
    /// The queue size of each subscriber, if the writer is shared.
    buf_size: Option<usize>,
    /// The next object is likely to be about as long.
    last_len: usize,
    /// The store has been told of a runtime on which to expire its decoded copies.
    has_runtime: bool,
}

impl<K: Lookup + Clone + Send + Sync + 'static> Writer<K> {
    /// A writer that interns whatever it can.
    pub fn new(_dyntype: K::DynamicType) -> Self {
        let decode_of: fn(&Original) -> _ = |original| original.decode.downcast_ref().copied();
        Self { codec: built_in::codec(), decode_of: Some(decode_of), has_explained: false, ..Self::plain(None) }
    }

    /// Like [`new`](Self::new), for [subscribers](Self::subscribe) that may each queue `buf_size` changes.
    pub fn new_shared(buf_size: usize, dyntype: K::DynamicType) -> Self {
        Self { buf_size: Some(buf_size), ..Self::new(dyntype) }
    }

    /// A writer that keeps each object as an `Arc<K>`, and saves no memory.
    ///
    /// It is for a type that differs from one decode to the next, as one does that notes the time or shares a lock.
    pub fn new_plain(_dyntype: K::DynamicType) -> Self {
        Self::plain(None)
    }

    /// Like [`new_plain`](Self::new_plain), for [subscribers](Self::subscribe) that may each queue `buf_size` changes.
    pub fn new_plain_shared(buf_size: usize, dyntype: K::DynamicType) -> Self {
        Self { buf_size: Some(buf_size), ..Self::new_plain(dyntype) }
    }

    /// Interns each object as its own JSON, so that a type of yours saves memory after `modify`, or when it is fed by
    /// hand.
    ///
    /// You vouch that serde shows all of the type: a skipped field is lost, and a redacted or rounded one comes back as
    /// it was written. `testing::check_round_trip` finds those. The writer itself decodes each object's JSON, and keeps
    /// the object decoded if the copy serializes otherwise.
    ///
    /// ```
    /// # use {kube::{Api, ResourceExt}, kube_informer::runtime::{WatchStreamExt, reflector, watcher}};
    /// # fn example(api: Api<k8s_openapi::api::core::v1::Pod>) {
    /// let (store, writer) = reflector::store();
    /// let events = watcher(api, Default::default()).modify(|object| object.managed_fields_mut().clear());
    /// let events = events.reflect(writer.with_serde());
    /// # }
    /// ```
    #[must_use]
    pub fn with_serde(self) -> Self
    where
        K: Serialize + DeserializeOwned,
    {
        let codec = self.codec.or_else(|| Some(Codec::vouched_for()));
        Self { codec, decode_of: None, has_explained: false, ..self }
    }
}

impl<K: Lookup + Clone> Writer<K> {
    /// Applies one event. `InitApply` stays hidden until `InitDone`, and `Init` discards what is hidden.
    ///
    /// An object with no name is logged and left out. One that a watcher has left out of a snapshot, because it no
    /// longer decodes, stays in its last good version; for that, apply `InitDone` as soon as the watcher gives it.
    pub fn apply_watcher_event(&mut self, event: &Event<K>) {
        self.publish(event, head, |writer, object| writer.intern(object, None));
        while self.publisher.writer().free_some() {}
    }

    /// Applies the event of a stream, and lends its object to the typed indexes and views, which then need no decode.
    pub(super) fn pass_on(&mut self, event: Event<K>, original: Option<Original>) -> Event<K> {
        let event = map_object(event, Arc::new);
        let intern_and_lend = |writer: &mut Self, object: &Arc<K>| {
            let (interned, decoder) = (writer.intern(object, original.as_ref())?, &writer.reader.decoder);
            decoder.set_latest(Some((&interned, (decoder.erase)(object.clone()))));
            Ok(interned)
        };
        self.publish(&event, |object| head(&**object), intern_and_lend);
        self.reader.decoder.set_latest(None);
        map_object(event, Arc::unwrap_or_clone)
    }

    /// Stores JSON that gives the object back or, failing that, its identity and a pinned copy.
    fn intern(&mut self, object: &K, original: Option<&Original>) -> Result<Interned, Error> {
        let (head, exact) = (head(object), self.exact_json(object, original));
        self.last_len = exact.as_ref().map_or(0, |json| json.len());
        let similar = self.publisher.writer().similar(head.key());
        let intern =
            |json: &[u8], pinned| self.interner.intern_item(json, &head, head.key(), similar.as_deref(), pinned);
        let original = original.filter(|_| matches!(exact, Some(Cow::Borrowed(_))));
        let exact = exact.filter(|_| !original.is_some_and(|original| self.narrowness.rules_out(original)));
        if let Some(Ok(interned)) = exact.map(|json| intern(&json, None))
            && !original.is_some_and(|original| self.narrowness.is_lighter_decoded(&interned, original))
        {
            return Ok(interned);
        }
        let (decoder, identity) = (&self.reader.decoder, json!({ "metadata": identity(&head) }).to_string());
        let pinned = intern(identity.as_bytes(), Some((decoder.erase)(Arc::new(object.clone()))))?;
        let pinned = decoder.describer.adopt(pinned);
        if original.is_none() {
            self.explain_pinning(head.key());
        }
        Ok(pinned)
    }

    /// It also sees to it that readers know how to decode that JSON.
    fn exact_json<'a>(&self, object: &K, original: Option<&'a Original>) -> Option<Cow<'a, [u8]>> {
        let received = || Some((Cow::Borrowed(&*original?.json), self.decode_of?(original?)?));
        let encoded = |codec: &Codec<K>| Some((Cow::Owned((codec.encode)(object, self.last_len)?), codec.decode));
        let (json, decode) = received().or_else(|| encoded(self.codec.as_ref()?))?;
        self.reader.decoder.decode.get_or_init(|| decode);
        Some(json)
    }

    fn explain_pinning(&mut self, key: &str) {
        if !std::mem::replace(&mut self.has_explained, true) {
            let reason = match self.codec {
                Some(_) => "they do not come back from their own JSON",
                None => "they do not come straight from a watcher; `Writer::with_serde` would intern them",
            };
            let (r#type, first) = (type_name::<K>(), key);
            tracing::info!(r#type, first, "a store keeps objects decoded, which saves no memory, because {reason}");
        }
    }
}

impl<K> Writer<K> {
    fn plain(decode: Option<Decode<K>>) -> Self
    where
        K: Send + Sync + 'static,
    {
        let cache = Arc::new(Cache::new(format!("the store of {}", type_name::<K>()), warn_now_and_then()));
        cache.expire_on_own_timer(None);
        let publisher = Publisher::new(cache.clone());
        Self {
            interner: cache.interner.clone(),
            reader: Store::new(crate::Store::new(cache, None), publisher.hub().clone(), decode),
            publisher,
            codec: None,
            decode_of: None,
            narrowness: Narrowness::new(),
            has_explained: true,
            buf_size: None,
            last_len: 0,
            has_runtime: false,
        }
    }

    /// A writer for [`Self::apply_interned`], which has no need to serialize.
    pub(in crate::runtime) fn for_interned() -> Self
    where
        K: DeserializeOwned + Send + Sync + 'static,
    {
        Self::plain(Some(decode::<K>))
    }

    /// Applies an event whose object has not been decoded. It fails if the store keeps an earlier version instead,
    /// because this one does not decode.
    pub(in crate::runtime) fn apply_interned(&mut self, event: &Event<Interned>) -> Result<(), Error> {
        if let Event::Apply(new) | Event::InitApply(new) = event
            && let Some((old, error)) = self.last_good_in_place_of(new)
        {
            match event {
                Event::Apply(_) => self.move_on_to(new.version()),
                _ => self.publisher.writer().stage(old),
            }
            self.reader.cache().report(error.clone());
            return Err(error);
        }
        // The object of a set's member may have a custom key, which its head does not tell.
        if let Event::Delete(object) = event {
            self.publisher.remove(object.key(), None, object.version());
            self.publisher.hub().note_version();
        } else {
            self.publish(event, |object| object.head(), |_, object| Ok(object.clone()));
        }
        Ok(())
    }

    /// Notes that the store reflects every change up to this version.
    pub(in crate::runtime) fn move_on_to(&mut self, version: &str) {
        self.publisher.writer().set_version(version);
        self.publisher.hub().note_version();
    }

    /// Only a change is decoded. Its reconcile finds that copy, unless another change comes first.
    fn last_good_in_place_of(&self, new: &Interned) -> Option<(Interned, Error)> {
        let (cache, decoder) = (self.reader.cache(), &self.reader.decoder);
        let old = cache.get(Key::new(new.key_bytes())).filter(|old| old.has_uid_of(new) && !old.is_equal(new))?;
        let error = decoder.share(new).err()?;
        decoder.take(&old).is_ok().then_some((old, error))
    }

    fn publish<T>(
        &mut self,
        event: &Event<T>,
        head: impl Fn(&T) -> Head,
        intern: impl Fn(&mut Self, &T) -> Result<Interned, Error>,
    ) {
        // A store that was seeded on one runtime may be fed on another.
        if (!self.has_runtime || matches!(event, Event::Init | Event::InitDone))
            && let Ok(runtime) = Handle::try_current()
        {
            self.has_runtime = true;
            self.reader.cache().expire_on_own_timer(Some(runtime));
        }
        match event {
            Event::Init => self.publisher.writer().abandon_snapshot(),
            Event::InitDone => self.commit(),
            Event::Delete(object) => self.delete(&head(object)),
            Event::Apply(object) | Event::InitApply(object) => match intern(self, object) {
                Ok(interned) if matches!(event, Event::Apply(_)) => self.publisher.put(interned),
                Ok(interned) => self.publisher.writer().stage(interned),
                Err(error) => self.reader.cache().report(error),
            },
        }
        self.publisher.hub().is_staging.store(matches!(event, Event::InitApply(_)), SeqCst);
        self.publisher.hub().note_version();
    }

    fn commit(&mut self) {
        for left_out in handover::left_out().iter() {
            // The stream may have stripped the UID.
            let is_same_object = |stored: &Interned| ["", left_out.uid()].contains(&&*stored.uid());
            self.publisher.writer().carry_over(left_out.key(), is_same_object);
        }
        self.publisher.commit("");
    }

    /// Like kube's, a writer with subscribers lets an object outlive a late delete of an earlier one with its name.
    fn delete(&mut self, head: &Head) {
        let is_another = |stored: Interned| stored.uid() != head.uid();
        let spares = self.buf_size.is_some()
            && self.reader.cache().get(Key::new(head.key().as_bytes())).is_some_and(is_another)
            && self.publisher.hub().stats().listeners > 0;
        if !spares {
            self.publisher.remove(head.key(), None, head.version());
        }
    }

    /// A reader of the store.
    #[must_use]
    pub fn as_reader(&self) -> Store<K> {
        self.reader.clone()
    }

    /// A stream of the objects in the store and of those that change, or `None` if the writer is not shared.
    #[track_caller]
    pub fn subscribe(&self) -> Option<ReflectHandle<K>> {
        Some(ReflectHandle::new(self.as_reader(), self.buf_size?))
    }

    /// Call before each event of a stream. It frees garbage a little at a time, and is pending for one turn if a
    /// subscriber's queue is filling up.
    pub(in crate::runtime) fn poll_upkeep(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.publisher.writer().free_some() {
            _ = end_turn::<()>(cx);
        }
        if self.publisher.should_give_turn(self.last_len) { end_turn(cx) } else { Poll::Ready(()) }
    }
}

fn head<K: Lookup>(object: &K) -> Head {
    let [namespace, name, uid, version] =
        [object.namespace(), object.name(), object.uid(), object.resource_version()].map(Option::unwrap_or_default);
    Head::new(&namespace, &name, &uid, &version)
}

fn map_object<A, B>(event: Event<A>, map: impl FnOnce(A) -> B) -> Event<B> {
    match event {
        Event::Apply(object) => Event::Apply(map(object)),
        Event::Delete(object) => Event::Delete(map(object)),
        Event::Init => Event::Init,
        Event::InitApply(object) => Event::InitApply(map(object)),
        Event::InitDone => Event::InitDone,
    }
}

fn warn_now_and_then() -> impl Fn(Error) + Send + Sync {
    let given = Mutex::new((Instant::now(), HashSet::new()));
    move |error| {
        let mut given = given.lock();
        if given.0.elapsed() >= WARNING_PERIOD {
            *given = (Instant::now(), HashSet::new());
        }
        if given.1.insert(error.to_string()) {
            drop(given);
            tracing::warn!(%error, "the store left out an object");
        }
    }
}

/// The `metadata` of an object of which only the head is known.
pub(in crate::runtime) fn identity(head: &Head) -> Value {
    let fields = [
        ("name", head.name()),
        ("namespace", head.namespace()),
        ("uid", head.uid()),
        ("resourceVersion", head.version()),
    ];
    fields.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}

impl<K: Lookup<DynamicType: Default> + Clone + Send + Sync + 'static> Default for Writer<K> {
    fn default() -> Self {
        Self::new(Default::default())
    }
}

impl<K> fmt::Debug for Writer<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer").field("len", &self.reader.len()).finish_non_exhaustive()
    }
}
