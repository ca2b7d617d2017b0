//! JSON strings: finding their special bytes, and reading them as text.

use std::borrow::Cow;
use wide::u8x16;

/// The first quote, backslash or control character at or after `at`.
#[inline]
pub(super) fn next_special(bytes: &[u8], mut at: usize) -> Option<usize> {
    while let Some(lane) = bytes.get(at..)?.first_chunk::<16>() {
        let lane = u8x16::from_array(*lane);
        let control = (lane & u8x16::splat(0xe0)).simd_eq(u8x16::splat(0));
        let found = (lane.simd_eq(u8x16::splat(b'"')) | lane.simd_eq(u8x16::splat(b'\\')) | control).to_bitmask();
        if found != 0 {
            return Some(at + found.trailing_zeros() as usize);
        }
        at += 16;
    }
    bytes[at..].iter().position(|&byte| matches!(byte, b'"' | b'\\' | ..0x20)).map(|offset| at + offset)
}

/// Without an early exit, so that it is vectorised in place: these texts are short.
#[inline]
pub(crate) fn has_backslash(text: &[u8]) -> bool {
    text.iter().fold(false, |found, &byte| found | (byte == b'\\'))
}

fn contents(quoted: &[u8]) -> Option<&[u8]> {
    quoted.strip_prefix(b"\"")?.strip_suffix(b"\"")
}

/// The text of a quoted string, if it needs no conversion.
#[inline]
fn borrow_str(quoted: &[u8]) -> Option<&str> {
    str::from_utf8(contents(quoted).filter(|text| !has_backslash(text))?).ok()
}

/// Whether a quoted string spells `name`.
#[inline]
pub(crate) fn is_key(quoted: &[u8], name: &str) -> bool {
    match contents(quoted) {
        Some(text) if text.iter().fold(true, |plain, &byte| plain & (byte != b'\\') & byte.is_ascii()) => {
            text == name.as_bytes()
        }
        _ => unescape(quoted).is_some_and(|text| text == name),
    }
}

/// The text of a quoted string. As in Go, invalid UTF-8 and lone surrogates become U+FFFD.
pub(crate) fn unescape(quoted: &[u8]) -> Option<Cow<'_, str>> {
    if let Some(text) = borrow_str(quoted) {
        return Some(text.into());
    }
    let mut rest = contents(quoted)?;
    let mut text = String::with_capacity(rest.len());
    while let Some(at) = memchr::memchr(b'\\', rest) {
        text.push_str(&String::from_utf8_lossy(&rest[..at]));
        let (character, len) = match *rest.get(at + 1)? {
            b'u' => unicode_escape(&rest[at..])?,
            b'b' => ('\u{8}', 2),
            b'f' => ('\u{c}', 2),
            b'n' => ('\n', 2),
            b'r' => ('\r', 2),
            b't' => ('\t', 2),
            other => (char::from(other), 2),
        };
        text.push(character);
        rest = &rest[at + len..];
    }
    text.push_str(&String::from_utf8_lossy(rest));
    Some(text.into())
}

fn unicode_escape(bytes: &[u8]) -> Option<(char, usize)> {
    let first = code_unit(bytes)?;
    Some(match char::decode_utf16([first].into_iter().chain(code_unit(&bytes[6..]))).next()? {
        Ok(character) => (character, character.len_utf16() * 6),
        Err(_) => (char::REPLACEMENT_CHARACTER, 6),
    })
}

/// The value of the `\uXXXX` that `bytes` starts with.
pub(super) fn code_unit(bytes: &[u8]) -> Option<u16> {
    let digits = bytes.strip_prefix(b"\\u")?.first_chunk::<4>()?;
    digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
}
