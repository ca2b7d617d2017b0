//! Scans, validates and skips JSON bytes. Nothing here recurses on the input, and no input makes it panic.
//!
//! "Valid" means structurally valid: strings may hold invalid UTF-8 and lone surrogates, and keys may repeat,
//! because API servers send all of those.

mod ascii;
#[cfg(target_arch = "x86_64")]
mod avx2;
mod compare;
mod cursor;
pub(crate) mod hex;
mod name;
mod nesting;
mod paths;
mod pointer;
mod project;
mod spacing;
mod string;
mod validate;

pub(crate) use ascii::ascii_string;
pub(crate) use compare::{same, strip_prefix};
pub(crate) use cursor::{Cursor, is_space, value_end};
pub(crate) use name::{Name, Summary, may_repeat_keys};
pub(crate) use nesting::Nesting;
pub(crate) use paths::PathNode;
pub use paths::Paths;
pub use pointer::Pointer;
pub(crate) use pointer::{array_index, has_wildcard, segments};
pub(crate) use project::{Pruning, Selection, fingerprint, prune};
pub(crate) use spacing::{compact, restore_spacing, spacing_len};
pub(crate) use string::{StringScan, has_backslash, is_key, string_end, unescape, unescape_owned};
pub(crate) use validate::{Invalid, checked_scalar_end, checked_string_end, validate};
