//! Strings that are unique but regular, in fewer bytes: timestamps, UUIDs, strings that end in a hex digest,
//! and filled templates.
#![deny(unsafe_code)]

use super::{
    Pieces,
    format::{HEX, TIME, UUID},
    template,
};
use crate::json::{hex, strip_prefix};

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

/// One packed piece.
#[derive(Clone, Copy)]
pub(in crate::object) struct Packed<'a>(Pieces<'a>);

impl<'a> Packed<'a> {
    #[inline(always)]
    pub(super) fn new(piece: Pieces<'a>) -> Self {
        Self(piece)
    }

    pub(super) fn piece(self) -> Pieces<'a> {
        self.0
    }

    /// Gives `write` the string in parts, quotes included, until that returns `None`. A part of a template comes with a
    /// number that stands for it. `name` is the object's.
    #[inline]
    pub fn unpack(self, name: &[u8], mut write: impl FnMut(&[u8], Option<u64>) -> Option<()>) -> Option<()> {
        match *self.0.bytes() {
            [TIME, a, b, c, d, e] => write(&unpack_time([a, b, c, d, e]), None),
            [UUID, ref bytes @ ..] => write(&hex::unpack_uuid(bytes), None),
            [HEX, start_len, _, ref rest @ ..] => {
                let (start, digest) = rest.split_at(start_len.into());
                write(b"\"", None)?;
                write(start, None)?;
                for bytes in digest.chunks(32) {
                    let mut pairs = [[0; 2]; 32];
                    pairs.iter_mut().zip(bytes).for_each(|(pair, &byte)| *pair = hex::pair(byte));
                    write(pairs[..bytes.len()].as_flattened(), None)?;
                }
                write(b"\"", None)
            }
            _ => {
                let (template, [_, words @ ..]) = self.0.fragment()? else { return None };
                (1u64..).zip(template::parts(template.text(), words, name)).try_for_each(|(position, part)| {
                    let is_shared = position % 2 == 1 && !part.is_empty();
                    write(part, is_shared.then_some(position << 32 | u64::from(template.number())))
                })
            }
        }
    }

    /// Whether `text` starts with this string, and if so its length. A `name` that needs escapes is `None`.
    #[inline]
    pub fn starts(self, text: &[u8], name: Option<&[u8]>) -> Option<usize> {
        if self.0.bytes()[0] == TIME {
            // Packing a time is quicker than unpacking one.
            return (pack_time(text)? == self.0.bytes()).then_some(TIME_LEN);
        }
        let mut rest = text;
        self.unpack(name?, |part, _| strip_prefix(rest, part).map(|after| rest = after))?;
        Some(text.len() - rest.len())
    }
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

/// The inverse of [`pack_time`].
#[inline]
fn unpack_time([a, b, c, d, e]: [u8; 5]) -> [u8; TIME_LEN] {
    let (mut text, mut bits) = (TIME_TEMPLATE, u64::from_le_bytes([a, b, c, d, e, 0, 0, 0]));
    for (at, width) in TIME_FIELDS.into_iter().rev() {
        let field = (bits & ((1 << width) - 1)) as u8;
        (text[at], text[at + 1]) = (b'0' + field / 10, b'0' + field % 10);
        bits >>= width;
    }
    text
}

/// Appends the piece for a quoted UUID or digest, if `text` is one.
pub(super) fn pack_hex(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let [b'"', contents @ .., b'"'] = text else { return None };
    if let Some(bytes) = hex::pack_uuid(contents) {
        out.push(UUID);
        out.extend_from_slice(&bytes);
        return Some(());
    }
    let (start, digest) = hex::split_digest(contents, 2 * usize::from(u8::MAX))?;
    let start_len = u8::try_from(start.len()).ok()?;
    out.extend([HEX, start_len, (digest.len() / 2) as u8]);
    out.extend_from_slice(start);
    out.extend(hex::pack(digest));
    Some(())
}
