//! Puts the objects of watcher events into the cache.

use super::{Lookup, ReflectHandle, Store, codec::Codec, decoder::Decode};
use crate::{
    error::Error,
    listener::Publisher,
    object::{Decoded, Interned, Interner},
    runtime::watcher::Event,
    store::{Cache, Key, decode},
    time::end_turn,
    wire::Head,
};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use std::{
    collections::HashSet,
    fmt,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};
use tokio::{runtime::Handle, time::Instant};

/// A bad object fails every read that comes across it, so the same warning is given only once in this time.
const WARNING_PERIOD: Duration = Duration::from_secs(300);

/// A type that the default store can keep as JSON. Every type with these bounds has it.
///
/// Generic code that makes such a store needs it as a bound: `K: Resource + Clone + Internable`.
#[diagnostic::on_unimplemented(
    message = "the default store keeps objects as JSON, and `{Self}` is not `Serialize + DeserializeOwned + Send + Sync`",
    label = "needs those bounds, or a plain store",
    note = "in generic code, add the bound `kube_informer::runtime::reflector::store::Internable`",
    note = "to keep `Arc<{Self}>` as kube-runtime does, call `reflector::store_plain()` or `Writer::new_plain(..)`",
    note = "their shared forms are `reflector::store_plain_shared(..)` and `Writer::new_plain_shared(..)`"
)]
pub trait Internable: Serialize + DeserializeOwned + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<K: Serialize + DeserializeOwned + Send + Sync + 'static> Internable for K {}

/// The one writer of a [`Store`]. Hand it to [`reflector`](super::reflector()), or feed it yourself.
///
/// A store holds one kind, so its keys are names and namespaces; the `dyntype` of a constructor is not part of them.
pub struct Writer<K> {
    reader: Store<K>,
    publisher: Publisher,
    interner: Interner,
    /// `None` keeps every object as it is.
    codec: Option<Codec<K>>,
    pin: fn(K) -> Decoded,
    /// The queue size of each subscriber, if the writer is shared.
    buf_size: Option<usize>,
    /// The next object is likely to be about as long.
    last_len: usize,
    /// The store has been told of a runtime on which to expire its decoded copies.
    has_runtime: bool,
}

impl<K: Lookup + Clone + 'static> Writer<K> {
    /// A writer that interns objects as JSON. One that does not come back the same from its own JSON is kept as it is,
    /// with one warning.
    ///
    /// What serde does not show, such as a skipped or redacted field, is lost; [`new_plain`](Self::new_plain) keeps it.
    pub fn new(_dyntype: K::DynamicType) -> Self
    where
        K: Internable,
    {
        Self::with(Some(decode::<K>), Some(Codec::new()))
    }

    /// Like [`new`](Self::new), for [subscribers](Self::subscribe) that may each queue `buf_size` changes.
    pub fn new_shared(buf_size: usize, dyntype: K::DynamicType) -> Self
    where
        K: Internable,
    {
        Self { buf_size: Some(buf_size), ..Self::new(dyntype) }
    }

    /// A writer that keeps each object as an `Arc<K>`. It needs no serde, and saves no memory.
    pub fn new_plain(_dyntype: K::DynamicType) -> Self
    where
        K: Send + Sync,
    {
        Self::with(None, None)
    }

    /// Like [`new_plain`](Self::new_plain), for [subscribers](Self::subscribe) that may each queue `buf_size` changes.
    pub fn new_plain_shared(buf_size: usize, dyntype: K::DynamicType) -> Self
    where
        K: Send + Sync,
    {
        Self { buf_size: Some(buf_size), ..Self::new_plain(dyntype) }
    }
}

impl<K: Lookup + Clone> Writer<K> {
    /// Applies one event. `InitApply` stays hidden until `InitDone`, and `Init` discards what is hidden.
    ///
    /// An object with no name is logged and left out.
    pub fn apply_watcher_event(&mut self, event: &Event<K>) {
        self.apply(event);
        while self.publisher.writer().free_some() {}
    }

    pub(super) fn apply(&mut self, event: &Event<K>) {
        let head = |object: &K| {
            let [namespace, name, uid, version] =
                [object.namespace(), object.name(), object.uid(), object.resource_version()]
                    .map(Option::unwrap_or_default);
            Head::new(&namespace, &name, &uid, &version)
        };
        self.publish(event, head, |writer, object| writer.intern(object, &head(object)));
    }

    /// Stores the object's JSON, and pins a copy of the object unless the JSON is known to give it back.
    fn intern(&mut self, object: &K, head: &Head) -> Result<Interned, Error> {
        let encoded = self.codec.as_mut().and_then(|codec| codec.encode(object, head.key(), self.last_len));
        self.last_len = encoded.as_ref().map_or(0, |(json, _)| json.len());
        let similar = self.publisher.writer().similar(head.key());
        let intern = |json: &[u8], comes_back: bool| {
            let pinned = (!comes_back).then(|| (self.pin)(object.clone()));
            self.interner.intern_item(json, head, head.key(), similar.as_deref(), pinned)
        };
        match encoded.map(|(json, comes_back)| intern(&json, comes_back)) {
            Some(Ok(interned)) => Ok(interned),
            _ => intern(json!({ "metadata": identity(head) }).to_string().as_bytes(), false),
        }
    }
}

impl<K> Writer<K> {
    fn with(decode: Option<Decode<K>>, codec: Option<Codec<K>>) -> Self
    where
        K: Send + Sync + 'static,
    {
        let cache = Cache::new(warn_now_and_then());
        cache.expire_on_own_timer(None);
        let publisher = Publisher::new(cache.clone());
        Self {
            reader: Store::new(crate::Store::new(cache, None), publisher.hub().clone(), decode),
            publisher,
            interner: Interner::new(),
            codec,
            pin: |object| Arc::new(object),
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
        Self::with(Some(decode::<K>), None)
    }

    /// Applies an event whose object has not been decoded.
    pub(in crate::runtime) fn apply_interned(&mut self, event: &Event<Interned>) {
        self.publish(event, |object| object.head(), |_, object| Ok(object.clone()));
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
            Event::InitDone => self.publisher.commit(""),
            Event::Delete(object) => self.delete(&head(object)),
            Event::Apply(object) | Event::InitApply(object) => match intern(self, object) {
                Ok(interned) if matches!(event, Event::Apply(_)) => self.publisher.put(interned),
                Ok(interned) => self.publisher.writer().stage(interned),
                Err(error) => self.reader.cache().report(error),
            },
        }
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
    pub fn subscribe(&self) -> Option<ReflectHandle<K>> {
        self.buf_size.map(|buf_size| ReflectHandle::new(self.as_reader(), buf_size))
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

impl<K: Lookup<DynamicType: Default> + Clone + Internable> Default for Writer<K> {
    fn default() -> Self {
        Self::new(Default::default())
    }
}

impl<K> fmt::Debug for Writer<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer").field("len", &self.reader.len()).finish_non_exhaustive()
    }
}
