//! What a watch makes of the objects that it receives.

use crate::{
    error::Error,
    object::{Field, decode_slice, weigh},
    reflector::Receiver,
    runtime::{
        handover::{Original, offer_original},
        reflector::{Decode, identity},
    },
    wire::Item,
};
use serde::de::DeserializeOwned;
use serde_json::json;
use std::marker::PhantomData;

pub(in crate::runtime) trait Reader: Receiver<Refusal = Error> {
    /// Something to put in the `Delete` of an object that could not be read.
    fn hollow(&self, item: &Item) -> Option<Self::Object>;

    /// What was read from this item is about to be given to the caller.
    fn hand_over(&self, _item: &Item) {}

    /// The next `InitDone` is of a snapshot at this version.
    fn note_snapshot(&mut self, _version: String) {}
}

pub(super) struct Decoder<K>(pub PhantomData<fn() -> K>);

impl<K: DeserializeOwned> Receiver for Decoder<K> {
    type Object = K;
    type Refusal = Error;

    fn read(&mut self, item: &Item) -> Result<K, Error> {
        item.check_size().and_then(|()| decode_slice(&item.json)).map_err(|error| error.with_key(item.head.key()))
    }

    /// A watcher's `Config` has no shards.
    fn holds_key_of(&mut self, _: &Item) -> bool {
        false
    }
}

impl<K: DeserializeOwned + 'static> Reader for Decoder<K> {
    fn hand_over(&self, item: &Item) {
        let decode = const { &(crate::store::decode::<K> as Decode<K>) };
        offer_original(|| Original { json: item.json.clone(), decode, weigh: weigh::<K> });
    }

    /// A `K` of the item's type and metadata alone or, failing that, of its identity.
    fn hollow(&self, item: &Item) -> Option<K> {
        let head = &item.head;
        let types = [("apiVersion", head.api_version()), ("kind", head.kind())];
        let types = types.iter().filter(|(_, value)| !value.is_empty());
        let types: String = types.map(|(field, value)| format!(r#""{field}":{},"#, json!(value))).collect();
        let decode =
            |metadata: &[u8]| decode_slice(&[b"{", types.as_bytes(), br#""metadata":"#, metadata, b"}"].concat()).ok();
        let metadata = Field::of_text(&item.json).members().find(|(key, _)| key == "metadata");
        metadata
            .and_then(|(_, metadata)| decode(&metadata.to_json()))
            .or_else(|| decode(identity(head).to_string().as_bytes()))
    }
}
