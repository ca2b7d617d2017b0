//! What the targets in `fuzz/` need beyond the public API. It exists only under `--cfg fuzzing`.
#![allow(missing_docs)]

pub use crate::persistence::oracle::check_cache_file;

use crate::{
    Object,
    json::{self, Paths, Selection},
    wire::{EventType, Inflated, Inflater, Item, ItemType, ListDecoder, ListPart, WatchDecoder, WatchPart},
};
use bytes::Bytes;

/// What a decoder cut out of a body.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    /// `kind` is that of a watch event, or empty in a list. `json` is `None` past the size limit.
    Object {
        kind: &'static str,
        key: String,
        json: Option<Vec<u8>>,
    },
    Bookmark {
        version: String,
        ends_initial_events: bool,
    },
    End {
        version: String,
        next_token: String,
    },
    Status,
    Malformed,
}

fn object(kind: &'static str, item: Item) -> Part {
    Part::Object { kind, key: item.head.key().to_owned(), json: (!item.is_oversized()).then(|| item.json.into()) }
}

/// Decodes a watch stream as the reflector does: an object that proves invalid is cut again.
pub fn watch(frames: &[&[u8]], max_object: usize) -> Vec<Part> {
    let (mut decoder, mut frames, mut parts) = (WatchDecoder::new(max_object), frames.iter(), Vec::new());
    while parts.last() != Some(&Part::Malformed) {
        parts.push(match decoder.next() {
            Ok(None) => {
                let Some(frame) = frames.next() else { break };
                decoder.push(Bytes::copy_from_slice(frame));
                continue;
            }
            Ok(Some(WatchPart::Event(_, item)))
                if json::validate(&item.json, usize::MAX).is_err() && decoder.recut() =>
            {
                continue;
            }
            Ok(Some(WatchPart::Event(EventType::Added, item))) => object("ADDED", item),
            Ok(Some(WatchPart::Event(EventType::Modified, item))) => object("MODIFIED", item),
            Ok(Some(WatchPart::Event(EventType::Deleted, item))) => object("DELETED", item),
            Ok(Some(WatchPart::Bookmark { version, ends_initial_events })) => {
                Part::Bookmark { version, ends_initial_events }
            }
            Ok(Some(WatchPart::Error(_))) => Part::Status,
            Err(_) => Part::Malformed,
        });
    }
    parts
}

/// Decodes one page of a list.
pub fn list(frames: &[&[u8]], max_object: usize) -> Vec<Part> {
    let (mut decoder, mut frames, mut parts) =
        (ListDecoder::new(max_object).assuming(Some(ItemType::default())), frames.iter(), Vec::new());
    while matches!(parts.last(), None | Some(Part::Object { .. })) {
        parts.push(match decoder.next() {
            Ok(None) => {
                let Some(frame) = frames.next() else { break };
                decoder.push(Bytes::copy_from_slice(frame));
                continue;
            }
            Ok(Some(ListPart::Item(item))) => object("", item),
            Ok(Some(ListPart::End(page))) => Part::End { version: page.version, next_token: page.next_token },
            Ok(Some(ListPart::Error(_))) => Part::Status,
            Ok(Some(ListPart::Dropped | ListPart::Incomplete(_))) => unreachable!("a type is assumed"),
            Err(_) => Part::Malformed,
        });
    }
    parts
}

/// What `InformerBuilder::retain` keeps, or else what `InformerBuilder::prune` does.
pub fn prune(json: &[u8], paths: Paths, keeps_paths: bool) -> Option<Vec<u8>> {
    json::prune(json, &if keeps_paths { Selection::Only(paths) } else { Selection::Except(paths) })
}

/// What a gzipped body inflates to, if it is complete and its checksum is right.
pub fn inflate(frames: &[&[u8]]) -> Option<Vec<u8>> {
    let (mut inflater, mut frames, mut text) = (Inflater::new(), frames.iter(), Vec::new());
    loop {
        match inflater.next() {
            Inflated::Piece(piece) => text.extend_from_slice(&piece),
            Inflated::NeedsFrame => match frames.next() {
                Some(frame) => inflater.push(Bytes::copy_from_slice(frame)),
                None => inflater.finish(),
            },
            Inflated::Verified => return Some(text),
            Inflated::Truncated | Inflated::Corrupt(_) => return None,
        }
    }
}

/// What the second pass over a snapshot makes of an object, if that is smaller.
pub fn encode_again<K>(object: &Object<K>, neighbour: &Object<K>) -> Option<Object<K>> {
    object.interned.encode_again(Some(&neighbour.interned)).map(Object::new)
}
