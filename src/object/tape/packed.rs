//! Strings that are unique but regular, in fewer bytes: timestamps, UUIDs, strings that end in a hex digest,
//! and filled templates.
#![deny(unsafe_code)]

use super::{HEX, TEMPLATE, TIME, UUID, template};
use std::ops::Range;

/// `"2026-01-02T03:04:05Z"`: where each pair of digits lies, and how many bits it is given.
const TIME_TEMPLATE: [u8; 22] = *b"\"0000-00-00T00:00:00Z\"";
const TIME_FIELDS: [(usize, u32); 7] = [(1, 7), (3, 7), (6, 4), (9, 5), (12, 5), (15, 6), (18, 6)];
/// What can be added to each byte's distance from the template before its top bit is set.
const TIME_HEADROOM: [u8; TIME_LEN] = {
    let (mut headroom, mut at) = ([0x7f; TIME_LEN], 0);
    while at < TIME_LEN {
        headroom[at] -= if TIME_TEMPLATE[at] == b'0' { 9 } else { 0 };
        at += 1;
    }
    headroom
};
const UUID_TEMPLATE: [u8; 38] = *b"\"00000000-0000-0000-0000-000000000000\"";
const UUID_PAIRS: [usize; 16] = [1, 3, 5, 7, 10, 12, 15, 17, 20, 22, 25, 27, 29, 31, 33, 35];
/// Shorter digests save too little.
const MIN_DIGEST: usize = 16;

const NOT_HEX: u8 = 0xff;
const HEX_DIGITS: &[u8; 16] = b"0123456789abcdef";
const HEX_VALUES: [u8; 256] = {
    let (mut values, mut value) = ([NOT_HEX; 256], 0);
    while value < 16 {
        values[HEX_DIGITS[value] as usize] = value as u8;
        value += 1;
    }
    values
};

/// A packed piece, tag included, and the text of its template if it has one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::object) struct Packed<'a>(&'a [u8], &'a [u8]);

impl<'a> Packed<'a> {
    pub(super) fn new(piece: &'a [u8], template: &'a [u8]) -> Self {
        Self(piece, template)
    }

    pub(super) fn bytes(self) -> &'a [u8] {
        self.0
    }

    /// Appends the string with its quotes, and reports the parts that are shared as [`Stored`](crate::object::Stored)
    /// does. `name` is the object's.
    #[inline]
    pub fn unpack(self, name: &[u8], out: &mut Vec<u8>, mut note_shared: impl FnMut(u64, Range<usize>)) {
        match *self.0 {
            [TEMPLATE, a, b, c, d, _, ref words @ ..] => {
                for (position, part) in (1..).zip(template::parts(self.1, words, name)) {
                    if position % 2 == 1 && !part.is_empty() {
                        let number = position << 32 | u64::from(u32::from_le_bytes([a, b, c, d]));
                        note_shared(number, out.len()..out.len() + part.len());
                    }
                    out.extend_from_slice(part);
                }
            }
            [TIME, a, b, c, d, e] => {
                let (mut text, mut bits) = (TIME_TEMPLATE, u64::from_le_bytes([a, b, c, d, e, 0, 0, 0]));
                for (at, width) in TIME_FIELDS.into_iter().rev() {
                    let field = (bits & ((1 << width) - 1)) as u8;
                    (text[at], text[at + 1]) = (b'0' + field / 10, b'0' + field % 10);
                    bits >>= width;
                }
                out.extend_from_slice(&text);
            }
            [UUID, ref bytes @ ..] => out.extend_from_slice(&Self::uuid_text(bytes)),
            [_, start_len, _, ref rest @ ..] => {
                let (start, digest) = rest.split_at(start_len.into());
                out.push(b'"');
                out.extend_from_slice(start);
                out.extend(digest.iter().flat_map(|&byte| hex_pair(byte)));
                out.push(b'"');
            }
            _ => {}
        }
    }

    /// Whether `text` starts with this string, and if so its length.
    #[inline]
    pub fn starts(self, text: &[u8], name: Option<&[u8]>) -> Option<usize> {
        match *self.0 {
            [TEMPLATE, _, _, _, _, _, ref words @ ..] => {
                let rest =
                    template::parts(self.1, words, name?).try_fold(text, |rest, part| rest.strip_prefix(part))?;
                Some(text.len() - rest.len())
            }
            [TIME, ..] => (pack_time(text)? == self.0).then_some(TIME_TEMPLATE.len()),
            [UUID, ref bytes @ ..] => text.starts_with(&Self::uuid_text(bytes)).then_some(UUID_TEMPLATE.len()),
            [_, start_len, _, ref rest @ ..] => {
                let (start, digest) = rest.split_at(start_len.into());
                let (digits, after) =
                    text.strip_prefix(b"\"")?.strip_prefix(start)?.split_at_checked(digest.len() * 2)?;
                let same = digits.as_chunks().0.iter().zip(digest).all(|(pair, &byte)| *pair == hex_pair(byte));
                (same && after.starts_with(b"\"")).then_some(start.len() + digits.len() + 2)
            }
            _ => None,
        }
    }

    /// The 16 bytes of a UUID in its usual spelling, without quotes.
    pub fn uuid_bytes(text: &[u8]) -> Option<[u8; 16]> {
        let text: &[u8; 36] = text.try_into().ok()?;
        let mut seen = 0;
        let bytes = UUID_PAIRS.map(|at| {
            let (high, low) = (HEX_VALUES[usize::from(text[at - 1])], HEX_VALUES[usize::from(text[at])]);
            seen |= high | low;
            high << 4 | low
        });
        (seen != NOT_HEX && [8, 13, 18, 23].iter().all(|&at| text[at] == b'-')).then_some(bytes)
    }

    /// The inverse of [`Self::uuid_bytes`], with quotes.
    pub fn uuid_text(bytes: &[u8]) -> [u8; 38] {
        let mut text = UUID_TEMPLATE;
        for (at, &byte) in UUID_PAIRS.into_iter().zip(bytes) {
            [text[at], text[at + 1]] = hex_pair(byte);
        }
        text
    }
}

#[inline]
fn hex_pair(byte: u8) -> [u8; 2] {
    [HEX_DIGITS[usize::from(byte >> 4)], HEX_DIGITS[usize::from(byte & 15)]]
}

pub(super) const TIME_LEN: usize = TIME_TEMPLATE.len();

/// The piece for the quoted timestamp that `text` starts with.
#[inline]
pub(super) fn pack_time(text: &[u8]) -> Option<[u8; 6]> {
    let text = text.first_chunk::<TIME_LEN>().filter(|text| text[20] == b'Z')?;
    // Eight bytes at a time: without the template, digits are 0 to 9 and the rest is zero.
    let mut misfits = 0;
    let mut pairs_from = |at: usize| {
        let word = |bytes: &[u8; TIME_LEN]| u64::from_le_bytes(bytes[at..].first_chunk().copied().unwrap_or_default());
        let digits = word(text) ^ word(&TIME_TEMPLATE);
        misfits |= (digits | digits.wrapping_add(word(&TIME_HEADROOM))) & 0x8080_8080_8080_8080;
        digits.wrapping_mul(10).wrapping_add(digits >> 8)
    };
    let pairs = [pairs_from(0), pairs_from(8), pairs_from(14)];
    let mut bits = 0u64;
    for (at, width) in TIME_FIELDS {
        let (word, start) = if at < 8 {
            (0, 0)
        } else if at < 15 {
            (1, 8)
        } else {
            (2, 14)
        };
        let field = pairs[word] >> ((at - start) * 8) & 0xff;
        misfits |= field >> width;
        bits = bits << width | field;
    }
    let [a, b, c, d, e, ..] = bits.to_le_bytes();
    (misfits == 0).then_some([TIME, a, b, c, d, e])
}

/// Appends the piece for a quoted UUID or digest, if `text` is one.
pub(super) fn pack_hex(text: &[u8], out: &mut Vec<u8>) -> bool {
    let [b'"', contents @ .., b'"'] = text else { return false };
    if let Some(bytes) = Packed::uuid_bytes(contents) {
        out.push(UUID);
        out.extend_from_slice(&bytes);
        return true;
    }
    let digits = contents.iter().rev().take(2 * 255).take_while(|&&byte| HEX_VALUES[usize::from(byte)] != NOT_HEX);
    let (start, digest) = contents.split_at(contents.len() - digits.count() / 2 * 2);
    let (Ok(start_len), true) = (u8::try_from(start.len()), digest.len() >= MIN_DIGEST) else { return false };
    out.extend([HEX, start_len, (digest.len() / 2) as u8]);
    out.extend_from_slice(start);
    let value = |digit: u8| HEX_VALUES[usize::from(digit)];
    out.extend(digest.as_chunks().0.iter().map(|&[high, low]| value(high) << 4 | value(low)));
    true
}
