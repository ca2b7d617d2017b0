//! Puts the objects of watcher events into the cache.

use super::{Lookup, ReflectHandle, Store, reader::only_pinned};
use crate::{
    error::{Error, catch},
    listener::Publisher,
    object::{Decoded, Interned, Interner, decode_slice},
    runtime::watcher::Event,
    store::{Cache, Decode, decode},
    time::end_turn,
    wire::{Head, Item},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use std::{
    convert::Infallible,
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

/// A type that the default store can keep as JSON. Every type with these bounds has it.
#[diagnostic::on_unimplemented(
    message = "the default store keeps objects as JSON, and `{Self}` is not `Serialize + DeserializeOwned + Send + Sync`",
    label = "needs those bounds, or a plain store",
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
    expiry: Option<Pin<Box<dyn Future<Output = Infallible> + Send + Sync>>>,
}

struct Codec<K> {
    serialize: fn(&K, &mut Vec<u8>) -> bool,
    decodes: fn(&[u8]) -> bool,
    /// k8s-openapi's types read whatever they write, short of deep nesting and years before 0. Taking their word for
    /// it saves a third of the time that an event takes.
    is_generated: bool,
}

/// Whether any string value starts like a date before the year 0.
fn has_negative_year(json: &[u8]) -> bool {
    memchr::memmem::find_iter(json, b":\"-").any(|at| json.get(at + 3).is_some_and(u8::is_ascii_digit))
}

impl<K: Lookup + Clone + 'static> Writer<K> {
    /// A writer that interns objects as JSON. One that does not decode again from its own JSON is kept as it is.
    ///
    /// Fields that serde skips are lost; [`new_plain`](Self::new_plain) keeps them.
    pub fn new(_dyntype: K::DynamicType) -> Self
    where
        K: Internable,
    {
        let codec = Codec {
            serialize: |object, json| serde_json::to_writer(json, object).is_ok(),
            decodes: |json| catch("a Deserialize implementation", || decode_slice::<K>(json).is_ok()).unwrap_or(false),
            is_generated: std::any::type_name::<K>().starts_with("k8s_openapi::"),
        };
        Self::with(decode::<K>, Some(codec))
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
        Self::with(only_pinned, None)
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
        self.publish(event, head, Self::serialize_and_intern);
    }

    fn serialize_and_intern(&mut self, object: &K, head: &Head) -> Result<Interned, Error> {
        let mut json = Vec::with_capacity(self.last_len + self.last_len / 4);
        let Some(&Codec { decodes, is_generated, .. }) =
            self.codec.as_ref().filter(|codec| (codec.serialize)(object, &mut json))
        else {
            return self.intern(object, head, None);
        };
        if is_generated && !has_negative_year(&json) {
            let interned = self.intern(object, head, Some((&json, true)))?;
            if interned.is_shallow() {
                return Ok(interned);
            }
        }
        self.intern(object, head, Some((&json, decodes(&json))))
    }

    /// Applies an event whose objects come with the bytes that they were decoded from.
    pub(in crate::runtime) fn apply_received(&mut self, event: &Event<(K, Item)>) {
        self.publish(
            event,
            |(_, item)| item.head.clone(),
            |writer, (object, item), head| writer.intern(object, head, Some((&item.json, true))),
        );
    }

    fn publish<T>(
        &mut self,
        event: &Event<T>,
        head: impl Fn(&T) -> Head,
        intern: impl Fn(&mut Self, &T, &Head) -> Result<Interned, Error>,
    ) {
        match event {
            Event::Init => self.publisher.writer().abandon_snapshot(),
            Event::InitDone => self.publisher.commit(""),
            Event::Delete(object) => {
                let head = head(object);
                self.publisher.remove(head.key(), None, head.version());
            }
            Event::Apply(object) | Event::InitApply(object) => match intern(self, object, &head(object)) {
                Ok(interned) if matches!(event, Event::Apply(_)) => self.publisher.put(interned),
                Ok(interned) => self.publisher.writer().stage(interned),
                Err(error) => self.reader.cache().report(error),
            },
        }
    }

    /// Stores the JSON, and pins a copy of the object unless the JSON is known to decode.
    fn intern(&mut self, object: &K, head: &Head, json: Option<(&[u8], bool)>) -> Result<Interned, Error> {
        self.last_len = json.map_or(0, |(json, _)| json.len());
        let similar = self.publisher.writer().similar(head.key());
        let intern = |json: &[u8], decodes: bool| {
            let pinned = (!decodes).then(|| (self.pin)(object.clone()));
            self.interner.intern_item(json, head, head.key(), similar.as_deref(), pinned)
        };
        match json.map(|(json, decodes)| intern(json, decodes)) {
            Some(Ok(interned)) => Ok(interned),
            _ => intern(json!({ "metadata": identity(head) }).to_string().as_bytes(), false),
        }
    }
}

impl<K> Writer<K> {
    fn with(decode: Decode, codec: Option<Codec<K>>) -> Self
    where
        K: Send + Sync + 'static,
    {
        let cache = Cache::new(|error| tracing::warn!(%error, "the store left out an object"));
        let publisher = Publisher::new(cache.clone());
        Self {
            reader: Store::new(crate::Store::new(cache, None), publisher.hub().clone(), decode),
            publisher,
            interner: Interner::new(),
            codec,
            pin: |object| Arc::new(object),
            buf_size: None,
            last_len: 0,
            expiry: None,
        }
    }

    /// A writer for [`Self::apply_received`], which has no need to serialize.
    pub(in crate::runtime) fn for_received() -> Self
    where
        K: DeserializeOwned + Send + Sync + 'static,
    {
        Self::with(decode::<K>, None)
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

    /// Call before each event of a stream. It frees garbage a little at a time, expires decoded copies, and is pending
    /// for one turn if a subscriber's queue is filling up.
    pub(in crate::runtime) fn poll_upkeep(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if tokio::runtime::Handle::try_current().is_ok() {
            let expiry = self.expiry.get_or_insert_with(|| {
                let cache = self.reader.objects().cache.clone();
                Box::pin(async move { cache.run_expiry().await })
            });
            _ = expiry.as_mut().poll(cx);
        }
        if self.publisher.writer().free_some() {
            _ = end_turn::<()>(cx);
        }
        if self.publisher.should_give_turn(self.last_len) { end_turn(cx) } else { Poll::Ready(()) }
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
