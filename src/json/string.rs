//! JSON strings: finding their special bytes, and reading them as text.

use super::{ascii_string, same};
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

/// The state of a scan that began after an opening quote. Like [`Nesting`](super::Nesting) it validates nothing, and
/// goes on across any number of chunks.
#[derive(Clone, Copy, Default)]
pub(crate) struct StringScan {
    /// Whether the next byte follows a backslash.
    escaped: bool,
}

impl StringScan {
    /// For a scan whose first byte is the opening quote, which is stepped over as an escaped one would be.
    pub const AT_QUOTE: Self = Self { escaped: true };

    /// Scans the next chunk, and returns the offset just past the closing quote if it is there.
    #[inline]
    pub fn advance(&mut self, bytes: &[u8]) -> Option<usize> {
        let mut at = usize::from(std::mem::take(&mut self.escaped));
        while let Some(special) = next_special(bytes, at) {
            match bytes[special] {
                b'"' => return Some(special + 1),
                byte => at = special + 1 + usize::from(byte == b'\\'),
            }
        }
        self.escaped = at > bytes.len();
        None
    }
}

/// The length of the string that `bytes` starts with, quotes included.
#[inline]
pub(crate) fn string_end(bytes: &[u8]) -> Option<usize> {
    let mut scan = StringScan::AT_QUOTE;
    scan.advance(bytes)
}

/// Without an early exit, so that it is vectorised in place: these texts are short.
#[inline]
pub(crate) fn has_backslash(text: &[u8]) -> bool {
    text.iter().fold(false, |found, &byte| found | (byte == b'\\'))
}

/// Whether the contents of a string are ASCII with no escape, and so are their own text.
#[inline]
pub(super) fn is_plain(contents: &[u8]) -> bool {
    contents.iter().fold(true, |plain, &byte| plain & (byte != b'\\') & byte.is_ascii())
}

#[inline]
pub(super) fn contents(quoted: &[u8]) -> Option<&[u8]> {
    quoted.strip_prefix(b"\"")?.strip_suffix(b"\"")
}

/// The text of a quoted string, if it needs no conversion.
#[inline]
fn borrow_str(quoted: &[u8]) -> Option<&str> {
    let ascii = ascii_string(quoted).filter(|text| text.len() + 2 == quoted.len());
    ascii.or_else(|| str::from_utf8(contents(quoted).filter(|text| !has_backslash(text))?).ok())
}

/// Whether a quoted string spells `name`.
#[inline]
pub(crate) fn is_key(quoted: &[u8], name: &str) -> bool {
    // Most keys that differ do so in their first byte, which stands for itself if it is plain.
    if let ([_, first, _, ..], [wanted, ..]) = (quoted, name.as_bytes())
        && first != wanted
        && is_plain(&[*first])
    {
        return false;
    }
    spells(quoted, name)
}

fn spells(quoted: &[u8], name: &str) -> bool {
    match ascii_string(quoted) {
        Some(text) if text.len() + 2 == quoted.len() => same(text.as_bytes(), name.as_bytes()),
        _ => unescape(quoted).is_some_and(|text| text == name),
    }
}

/// Like [`unescape`], and in the same allocation if there is nothing to convert.
pub(crate) fn unescape_owned(mut quoted: Vec<u8>) -> Option<String> {
    if let Cow::Owned(text) = unescape(&quoted)? {
        return Some(text);
    }
    quoted.pop();
    quoted.remove(0);
    String::from_utf8(quoted).ok()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_string_ends_at_the_same_place_in_any_chunking() {
        let text = br#""a \"quoted\" word, then some more text, \\\" and a last backslash \\","next""#;
        for size in 1..=text.len() {
            let mut scan = StringScan::AT_QUOTE;
            let end =
                text.chunks(size).enumerate().find_map(|(index, chunk)| Some(index * size + scan.advance(chunk)?));
            assert_eq!(end, Some(text.len() - br#","next""#.len()), "in chunks of {size}");
        }
    }
}
