//! Scans, validates and skips JSON bytes. Nothing here recurses on the input, and no input makes it panic.
//!
//! "Valid" means structurally valid: strings may hold invalid UTF-8 and lone surrogates, and keys may repeat,
//! because API servers send all of those.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod cursor;
mod nesting;
mod paths;
mod project;
mod spacing;
mod string;
mod validate;

pub(crate) use cursor::{Cursor, is_space, string_end, value_end};
pub(crate) use nesting::Nesting;
pub use paths::Paths;
pub(crate) use paths::{PathNode, array_index, segments};
pub(crate) use project::{Selection, fingerprint, prune};
pub(crate) use spacing::{compact, restore_spacing, spacing_len};
pub(crate) use string::{has_backslash, is_key, unescape};
pub(crate) use validate::{Invalid, checked_scalar_end, checked_string_end, validate};
