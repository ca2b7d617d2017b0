//! Decides from its head whether something that the server sent is an object of this reflector.

use super::WatchOptions;
use crate::{
    error::{Error, ErrorKind},
    object::{Field, check},
    wire::Item,
};

pub(super) enum Screened {
    Ours(Item),
    /// It belongs to another shard.
    Foreign(Item),
    /// It is no object of this collection, so nothing is lost by skipping it.
    Stray(Error),
    /// It may be any object of this collection.
    Unreadable(Error),
    /// It was cut from the stream at the wrong place, and will come again.
    Miscut,
}

/// `recut` checks the cut, which is needed wherever the whole text will not be validated.
pub(super) fn screen(
    item: Item,
    options: &WatchOptions,
    metadata_only: bool,
    is_event: bool,
    recut: impl FnOnce() -> bool,
) -> Screened {
    let head = &item.head;
    let differs = |found: &str, expected: &str| !found.is_empty() && found != expected;
    let is_other_kind = options.kind.as_ref().is_some_and(|(api_version, kind)| {
        is_event && (differs(head.kind(), kind) || differs(head.api_version(), api_version))
    });
    let is_stray = is_other_kind || head.is_table();
    let is_foreign = options.shard.is_some_and(|shard| !shard.holds(head));
    let is_too_much = metadata_only && head.kind() != "PartialObjectMetadata" && !item.is_oversized();
    if !(is_stray || is_foreign || is_too_much || head.name().is_empty()) {
        return Screened::Ours(item);
    }
    let invalid = |message: String| Error::new(ErrorKind::InvalidObject, message).with_key(head.key());
    if recut() {
        Screened::Miscut
    } else if is_stray {
        Screened::Stray(invalid(format!("skipped, as it is a {:.64} of {:.64}", head.kind(), head.api_version())))
    } else if head.name().is_empty() && item.is_oversized() {
        let message = format!("an object with no name is larger than the limit of {} bytes", options.max_object_bytes);
        Screened::Unreadable(Error::new(ErrorKind::LimitExceeded, message))
    } else if head.name().is_empty() {
        match check(&item.json, options.max_depth) {
            Ok(_) => Screened::Stray(Error::new(ErrorKind::InvalidObject, "an object has no metadata.name")),
            Err(error) => Screened::Unreadable(error.context("an object has no readable name")),
        }
    } else if is_foreign {
        Screened::Foreign(item)
    } else {
        Screened::Ours(metadata_of(&item))
    }
}

/// A server that cannot convert sends whole objects to a metadata-only request.
fn metadata_of(item: &Item) -> Item {
    let metadata = Field::of_text(&item.json).members().find(|(key, _)| key == "metadata");
    let start = br#"{"kind":"PartialObjectMetadata","apiVersion":"meta.k8s.io/v1","metadata":"#;
    let json = [start, &*metadata.map(|(_, value)| value.to_json()).unwrap_or_default(), b"}"].concat();
    Item { json: json.into(), head: item.head.clone(), past_limit: None }
}
