//! Makes JSON of a typed object, if that JSON is sure to give the object back.

use super::decoder::Decode;
use crate::{serialize::Serialized, store::decode};
use serde::{Serialize, de::DeserializeOwned};

pub(super) struct Codec<K> {
    /// It takes the length to expect.
    pub encode: fn(&K, usize) -> Option<Vec<u8>>,
    pub decode: Decode<K>,
}

impl<K: Serialize + DeserializeOwned> Codec<K> {
    /// For a type whose owner vouches that serde shows all of it.
    pub fn vouched_for() -> Self {
        let encode = |object: &K, expected_len| {
            Serialized::of(object, expected_len).filter(Serialized::round_trips::<K>).map(|serialized| serialized.json)
        };
        Self { encode, decode: decode::<K> }
    }
}
