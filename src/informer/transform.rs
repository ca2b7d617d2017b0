//! Turns an edit of a typed object into a rewrite of its JSON.

use super::pipeline::Transform;
use crate::{
    error::{Error, ErrorKind},
    object::decode_slice,
};
use serde::{Serialize, de::DeserializeOwned};
use std::sync::Arc;

pub(super) fn typed<K: Serialize + DeserializeOwned>(edit: impl Fn(&mut K) + Send + Sync + 'static) -> Transform {
    Arc::new(move |json| {
        let mut object: K = decode_slice(json)?;
        edit(&mut object);
        serde_json::to_vec(&object).map_err(|_| Error::new(ErrorKind::Decode, "does not serialize after the transform"))
    })
}
