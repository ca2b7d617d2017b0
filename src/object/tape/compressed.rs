//! Long texts in fewer bytes: without their layers of base64, and through lz4.
#![deny(unsafe_code)]

use base64::{Engine, engine::general_purpose::STANDARD};
use std::borrow::Cow;

/// A shorter string saves too little as base64 to pay for decoding it.
const MIN_BASE64: usize = 128;
/// Helm encodes a release, and the API encodes that again.
const MAX_LAYERS: u8 = 2;
/// In a shorter text lz4 finds little, unless it is given a similar one.
pub(in crate::object) const MIN_LZ4: usize = 512;

/// A payload starts with the first byte of the JSON, and with a byte that has this flag and the number of layers.
const IS_LZ4: u8 = 0x80;

/// The payload for a valid string or container, if that is at most `max_len` bytes.
pub(super) fn compress(json: &[u8], max_len: usize) -> Option<Vec<u8>> {
    let (mut bytes, mut form) = (Cow::Borrowed(json), 0);
    if let [b'"', contents @ .., b'"'] = json {
        bytes = contents.into();
        // The decoder takes only the one spelling that the encoder gives, so nothing is lost. It goes through all of
        // its input before it refuses any, and a look at the start spares most texts that.
        let decode = |text: &[u8]| STANDARD.decode(text.get(..MIN_BASE64)?).and_then(|_| STANDARD.decode(text)).ok();
        while form < MAX_LAYERS
            && let Some(decoded) = decode(&bytes)
        {
            (bytes, form) = (decoded.into(), form + 1);
        }
    }
    if bytes.len() >= MIN_LZ4 {
        let shorter = lz4_flex::block::compress_prepend_size(&bytes);
        if shorter.len() < bytes.len() / 8 * 7 {
            (bytes, form) = (shorter.into(), form | IS_LZ4);
        }
    }
    (form != 0 && 2 + bytes.len() <= max_len).then(|| [&[json[0], form], &*bytes].concat())
}

/// Gives `write` the JSON of a payload in parts.
pub(super) fn expand(payload: &[u8], mut write: impl FnMut(&[u8]) -> Option<()>) -> Option<()> {
    let &[first, form, ref bytes @ ..] = payload else { return None };
    let mut bytes = Cow::Borrowed(bytes);
    if form & IS_LZ4 != 0 {
        bytes = lz4_flex::block::decompress_size_prepended(&bytes).ok()?.into();
    }
    for _ in 0..form & !IS_LZ4 {
        bytes = STANDARD.encode(&bytes).into_bytes().into();
    }
    let quote: &[u8] = if first == b'"' { b"\"" } else { b"" };
    [quote, &bytes, quote].into_iter().try_for_each(&mut write)
}

/// The length of the JSON of a payload, which is found without expanding it.
pub(super) fn expanded_len(payload: &[u8]) -> Option<usize> {
    let &[first, form, ref bytes @ ..] = payload else { return None };
    let innermost = if form & IS_LZ4 != 0 { lz4_len(bytes)? } else { bytes.len() };
    let contents = (0..form & !IS_LZ4).try_fold(innermost, |len, _| base64::encoded_len(len, true))?;
    Some(contents + if first == b'"' { 2 } else { 0 })
}

/// The length of what a delta, or any other block of lz4, expands to.
pub(super) fn lz4_len(block: &[u8]) -> Option<usize> {
    Some(lz4_flex::block::uncompressed_size(block).ok()?.0)
}

/// What it takes to make `text` out of `base`.
pub(in crate::object) fn delta(text: &[u8], base: &[u8]) -> Vec<u8> {
    lz4_flex::block::compress_prepend_size_with_dict(text, base)
}

pub(super) fn apply_delta(delta: &[u8], base: &[u8]) -> Option<Vec<u8>> {
    lz4_flex::block::decompress_size_prepended_with_dict(delta, base).ok()
}
