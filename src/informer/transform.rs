//! Turns an edit of a typed object into a rewrite of its JSON.

use super::pipeline::Transform;
use crate::{
    error::{Error, ErrorKind},
    object::decode_slice,
    serialize::Serialized,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use std::{
    any::type_name,
    sync::{Arc, Once},
};

pub(super) fn typed<K: Serialize + DeserializeOwned>(edit: impl Fn(&mut K) + Send + Sync + 'static) -> Transform {
    let warning = Once::new();
    Arc::new(move |json| {
        let mut object: K = decode_slice(json)?;
        edit(&mut object);
        let edited = Serialized::of(&object, json.len())
            .ok_or_else(|| Error::new(ErrorKind::Decode, "does not serialize after the transform"))?;
        if edited.round_trips::<K>() {
            return Ok(edited.json);
        }
        Ok(as_edit_of::<K>(json, &edited).unwrap_or_else(|| {
            warning.call_once(|| {
                tracing::warn!(
                    r#type = type_name::<K>(),
                    "a transformed object does not come back from its JSON, so readers will get other values"
                );
            });
            edited.json
        }))
    })
}

/// For a type that does not read what it writes: the received JSON with only the edit made to it, if that decodes to
/// the edited object.
fn as_edit_of<K: Serialize + DeserializeOwned>(received: &[u8], edited: &Serialized) -> Option<Vec<u8>> {
    let unedited = Serialized::of(&decode_slice::<K>(received).ok()?, received.len())?;
    let [json, before, after] = [received, &unedited.json, &edited.json].map(|json| decode_slice::<Value>(json).ok());
    let mut json = json?;
    carry_over(&before?, after?, &mut json);
    serde_json::to_vec(&json).ok().filter(|json| edited.is_decoded_from::<K>(json))
}

/// Makes the change from `before` to `after` in `target`. serde_json's limit on nesting bounds the recursion.
fn carry_over(before: &Value, after: Value, target: &mut Value) {
    match (before, after, target) {
        (before, after, _) if *before == after => {}
        (Value::Object(before), Value::Object(after), Value::Object(target)) => {
            target.retain(|key, _| after.contains_key(key) || !before.contains_key(key));
            for (key, after) in after {
                match (before.get(&key), target.get_mut(&key)) {
                    (Some(before), Some(target)) => carry_over(before, after, target),
                    (Some(before), None) if *before == after => {}
                    _ => _ = target.insert(key, after),
                }
            }
        }
        (Value::Array(before), Value::Array(after), Value::Array(target))
            if [after.len(), target.len()] == [before.len(); 2] =>
        {
            before
                .iter()
                .zip(after)
                .zip(target)
                .for_each(|((before, after), target)| carry_over(before, after, target));
        }
        (_, after, target) => *target = after,
    }
}
