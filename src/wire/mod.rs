//! Cuts list bodies and watch streams into objects as their bytes arrive.
//!
//! Objects are found by their brackets or their line, and are not validated here: the encoder does that, and only for
//! the bytes that it has not seen before.

mod cutter;
mod head;
mod inflate;
mod list;
mod selector;
mod skim;
mod status;
mod version;
mod watch;

pub(crate) use head::{Head, Item};
pub(crate) use inflate::{Inflated, Inflater};
pub(crate) use list::{ItemType, ListDecoder, ListPart, Page};
pub(crate) use selector::{name_selector, narrow_to_nothing, terms as field_terms, with_term};
pub(crate) use status::{MAX_ERROR_BODY, parse_status};
pub(crate) use version::compare_versions;
pub(crate) use watch::{EventType, WatchDecoder, WatchPart};

/// Why a body cannot be read any further. The text never quotes the body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Malformed(pub &'static str);

/// The paths without which an object would not decode, or could not be written back.
pub(crate) const IDENTITY: [&str; 6] =
    ["/apiVersion", "/kind", "/metadata/name", "/metadata/namespace", "/metadata/uid", "/metadata/resourceVersion"];
