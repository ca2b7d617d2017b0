//! What the reader and the writer of version 1 agree on. None of it may ever change.

use super::binding::Binding;
use crate::error::{Error, ErrorKind};

pub(super) const MAGIC: [u8; 8] = *b"\x89KUBINF\n";
pub(super) const VERSION: u32 = 1;
/// The magic, the version, and the checksum and length of the body.
pub(super) const PREAMBLE_LEN: usize = 24;
/// All records together expand to at most this many times the length of the body.
pub(super) const MAX_EXPANSION: u64 = 256;
pub(super) const MAX_IDENTITY: u64 = 128 << 10;

// An operation is one number. Unless `INLINE` is set, the bits above it name a fragment.
pub(super) const COMMA: u64 = 1;
pub(super) const INLINE: u64 = 2;
pub(super) const FRAGMENT_SHIFT: u32 = 2;
pub(super) const QUOTED: u64 = 4;
pub(super) const KIND_SHIFT: u32 = 3;
pub(super) const KIND_MASK: u64 = 7;
pub(super) const ARGUMENT_SHIFT: u32 = 6;

pub(super) const LITERAL: u64 = 0;
pub(super) const DEFINE: u64 = 1;
pub(super) const COPY: u64 = 2;
pub(super) const HEX: u64 = 3;
pub(super) const UUID: u64 = 4;
pub(super) const TIME: u64 = 5;

/// Each `x` stands for one digit. The tape packs times tighter, in a way that is free to change.
pub(super) const TIME_PATTERN: &[u8] = b"xxxx-xx-xxTxx:xx:xxZ";
pub(super) const UUID_LEN: usize = 36;

/// The start of the body.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Header {
    pub(super) binding: Binding,
    /// When the server last confirmed the data, since the Unix epoch.
    pub confirmed_millis: u64,
    pub resource_version: String,
    pub records: u64,
}

pub(super) fn preamble(checksum: u32, body_len: u64) -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes(), &checksum.to_le_bytes(), &body_len.to_le_bytes()].concat()
}

pub(super) fn put_number(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

pub(super) fn put_text(out: &mut Vec<u8>, text: &str) {
    put_number(out, text.len() as u64);
    out.extend_from_slice(text.as_bytes());
}

pub(crate) fn problem(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::CacheFile, message)
}

#[cold]
pub(super) fn corrupt(detail: &str) -> Error {
    problem(format!("it is corrupt: {detail}"))
}
