//! Typed decoding, with errors that do not quote what they could not decode.

use super::{Field, Stored, deserializer, node::Node};
use crate::error::{Error, ErrorKind};
use serde::de::DeserializeOwned;

/// Like [`from_stored`], for a type that is likely to read all of the object. Then it is quicker to expand that first.
pub(crate) fn from_expanded<T: DeserializeOwned>(object: &Stored) -> Result<T, Error> {
    object.tape.prefetch();
    let json = object.compact_json();
    let Some((value, owned_bytes)) = deserializer::read_and_weigh(object, Node::Literal(&json)) else {
        return by_serde_json(object);
    };
    object.tape.account().decoded.note(size_of::<T>() + owned_bytes);
    Ok(value)
}

/// About how much memory the object takes as a `T`.
#[cfg(feature = "runtime")]
pub(crate) fn weigh<T: DeserializeOwned>(object: &Stored) -> Option<usize> {
    let (_, owned_bytes) = deserializer::read_and_weigh::<T>(object, Node::Literal(&object.compact_json()))?;
    Some(size_of::<T>() + owned_bytes)
}

#[cold]
fn by_serde_json<T: DeserializeOwned>(object: &Stored) -> Result<T, Error> {
    from_slice(&object.json()).map_err(|error| error.with_key(object.key()))
}

pub(super) fn from_stored<T: DeserializeOwned>(object: &Stored) -> Result<T, Error> {
    match deserializer::read(object, object.root_node()) {
        Some(value) => Ok(value),
        None => by_serde_json(object),
    }
}

pub(crate) fn from_slice<T: DeserializeOwned>(json: &[u8]) -> Result<T, Error> {
    // Checking the encoding once is cheaper than checking each string.
    str::from_utf8(json).map_or_else(|_| serde_json::from_slice(json), serde_json::from_str).map_err(|error| {
        let line_start: usize =
            json.split_inclusive(|&byte| byte == b'\n').take(error.line().saturating_sub(1)).map(<[u8]>::len).sum();
        let at = (line_start + error.column()).min(json.len());
        let message = format!("does not decode as {}: {} at byte {at}", std::any::type_name::<T>(), cause(&error));
        Error::new(ErrorKind::Decode, message).with_path(pointer_at(json, at))
    })
}

/// The part of serde's message that comes from the type, and not from the data.
fn cause(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let message = message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message);
    if !error.is_data() || message.starts_with("missing field `") || message.starts_with("duplicate field `") {
        return message.to_owned();
    }
    let problems = ["invalid type", "invalid value", "invalid length", "unknown variant", "unknown field"];
    match (problems.iter().find(|&problem| message.starts_with(problem)), message.rsplit_once(", expected ")) {
        (Some(problem), Some((_, expected))) if !message.contains(", there are no ") => {
            format!("{problem}, expected {expected}")
        }
        (Some(problem), _) => (*problem).to_owned(),
        (None, _) => "the type rejected a value".to_owned(),
    }
}

/// The JSON Pointer of the innermost value that the parser was in when it had read `at` bytes.
fn pointer_at(json: &[u8], at: usize) -> String {
    let last_read = json[..at].as_ptr_range().end;
    let contains = |(_, value): &(String, Field<'_>)| {
        let span = value.to_json().as_ptr_range();
        span.start < last_read && last_read <= span.end
    };
    let (mut pointer, mut parent) = (String::new(), Field::of_text(json));
    for _ in 0..32 {
        let members = parent.members().map(|(key, value)| (key.replace('~', "~0").replace('/', "~1"), value));
        let elements = parent.elements().enumerate().map(|(index, value)| (index.to_string(), value));
        let Some((segment, child)) = members.chain(elements).find(contains) else { break };
        pointer.extend(["/", &segment]);
        parent = child;
    }
    pointer
}
