//! Turns an edit of a typed object into a rewrite of its JSON.

use super::Serialized;
use crate::{
    error::{Error, ErrorKind},
    object::decode_slice,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use std::{
    any::type_name,
    collections::BTreeSet,
    sync::{Arc, Once},
};

/// Each trial decodes the object. A type that needs more gets its own JSON, and the warning.
const MAX_TRIALS: usize = 100;

pub(crate) type Transform = dyn Fn(&[u8]) -> Result<Vec<u8>, Error> + Send + Sync;

pub(crate) fn transform_of<K: Serialize + DeserializeOwned>(
    edit: impl Fn(&mut K) + Send + Sync + 'static,
) -> Arc<Transform> {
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
    let (mut json, after) = (json?, after?);
    carry_over(&before?, after.clone(), &mut json);
    let is_faithful = |json: &Value| serde_json::to_vec(json).is_ok_and(|json| edited.is_decoded_from::<K>(&json));
    if !is_faithful(&json) {
        return None;
    }
    drop_unread(&mut json, &after, is_faithful)?;
    serde_json::to_vec(&json).ok()
}

/// Drops the members that the type lacks, as writing it would have: a narrow type may be there to strip them. They look
/// like those that it reads and does not write, so groups of them are left out on trial, and halved if that shows.
fn drop_unread(json: &mut Value, written: &Value, is_faithful: impl Fn(&Value) -> bool) -> Option<()> {
    let mut unwritten = BTreeSet::new();
    retain_unwritten(json, written, "", &mut |path| {
        unwritten.insert(path.to_owned());
        true
    });
    let unwritten = Vec::from_iter(unwritten);
    let mut groups = vec![&unwritten[..]];
    for _ in 0..MAX_TRIALS {
        let Some(group) = groups.pop() else { return Some(()) };
        let mut trial = json.clone();
        retain_unwritten(&mut trial, written, "", &mut |path| group.binary_search_by(|own| (**own).cmp(path)).is_err());
        if is_faithful(&trial) {
            *json = trial;
        } else if group.len() > 1 {
            groups.extend(<[_; 2]>::from(group.split_at(group.len() / 2)));
        }
    }
    None
}

/// Asks `stays` about each member that `written` lacks. All the elements of an array have the same path.
fn retain_unwritten(json: &mut Value, written: &Value, path: &str, stays: &mut impl FnMut(&str) -> bool) {
    match (json, written) {
        (Value::Object(members), Value::Object(written)) => members.retain(|key, value| {
            let path = format!("{path}/{key}");
            let Some(written) = written.get(key) else { return stays(&path) };
            retain_unwritten(value, written, &path, stays);
            true
        }),
        (Value::Array(elements), Value::Array(written)) => {
            elements.iter_mut().zip(written).for_each(|(value, written)| retain_unwritten(value, written, path, stays));
        }
        _ => {}
    }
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
