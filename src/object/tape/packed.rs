//! Values that are not stored as text: timestamps, addresses, UUIDs, digests, filled templates, and what is compressed.
#![deny(unsafe_code)]

use super::{Fragment, Pieces, compressed, format::*, template};
use crate::json::{hex, strip_prefix, value_end};

/// `"2026-01-02T03:04:05Z"`: where each pair of digits lies, and how many bits it is given. The century is fixed.
const TIME_TEMPLATE: [u8; 22] = *b"\"2000-00-00T00:00:00Z\"";
const TIME_FIELDS: [(usize, u32); 6] = [(3, 7), (6, 4), (9, 5), (12, 5), (15, 6), (18, 6)];
/// What can be added to each byte's distance from the template before its top bit is set.
const TIME_HEADROOM: [u8; TIME_LEN] = {
    let (mut headroom, mut at) = ([0x7f; TIME_LEN], 0);
    while at < TIME_LEN {
        headroom[at] -= if at > 2 && TIME_TEMPLATE[at] == b'0' { 9 } else { 0 };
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

    pub fn is_compressed(self) -> bool {
        self.0.bytes()[0] == COMPRESSED
    }

    /// The first byte of the JSON. Only a compressed value can be anything but a string.
    #[inline]
    pub fn first_byte(self) -> u8 {
        if self.is_compressed() { payload(self.0.bytes())[0] } else { b'"' }
    }

    /// The length of the JSON, if the piece is compressed or a delta.
    #[inline]
    pub fn expanded_len(self) -> Option<usize> {
        match self.0.bytes()[0] {
            COMPRESSED => compressed::expanded_len(payload(self.0.bytes())),
            DELTA => compressed::lz4_len(payload(self.0.bytes())),
            _ => None,
        }
    }

    /// Tells this piece from the others of its tape.
    pub fn address(self) -> usize {
        self.0.bytes().as_ptr().addr()
    }

    /// The fragment that a template or a delta starts from.
    pub fn base(self) -> Option<Fragment<'a>> {
        Some(self.0.fragment()?.0)
    }

    /// Gives `write` the JSON in parts, until that returns `None`. A part of a template comes with a number that stands
    /// for it. `name` is the object's.
    #[inline]
    pub fn unpack(self, name: &[u8], mut write: impl FnMut(&[u8], Option<u64>) -> Option<()>) -> Option<()> {
        let piece = self.0.bytes();
        match *piece {
            [tag @ (TIME | TIME_LAST), a, b, c, d] => write(&unpack_time([tag, a, b, c, d]), None),
            [ADDRESS | NETWORK, ref numbers @ ..] => write(unpack_address(numbers, &mut [0; _]), None),
            [UUID, ref bytes @ ..] => write(&hex::unpack_uuid(bytes), None),
            [HEX, start_len, _, ref rest @ ..] => {
                let (start, digest) = rest.split_at(start_len.into());
                unpack_hex(start, digest, |part| write(part, None))
            }
            [COMPRESSED, ..] => compressed::expand(payload(piece), |part| write(part, None)),
            [DELTA, ..] => write(&compressed::apply_delta(payload(piece), self.base()?.text())?, None),
            _ => {
                let (template, words) = (self.base()?, payload(piece));
                if let [start @ .., template::DIGEST] = template.text() {
                    return unpack_hex(start, words, |part| write(part, None));
                }
                (1u64..).zip(template::parts(template.text(), words, name)).try_for_each(|(position, part)| {
                    let is_shared = position % 2 == 1 && !part.is_empty();
                    write(part, is_shared.then_some(position << 32 | u64::from(template.number())))
                })
            }
        }
    }

    /// Whether `text` starts with this value, and if so its length. A `name` that needs escapes is `None`.
    #[inline]
    pub fn starts(self, text: &[u8], name: Option<&[u8]>) -> Option<usize> {
        if matches!(self.0.bytes()[0], TIME | TIME_LAST) {
            // Packing a time is quicker than unpacking one.
            return (pack_time(text)? == self.0.bytes()).then_some(TIME_LEN);
        }
        // Expanding costs as much as the old value is long, however short the new one is.
        if self.expanded_len().is_some_and(|len| value_end(text) != Some(len)) {
            return None;
        }
        let mut rest = text;
        self.unpack(name?, |part, _| strip_prefix(rest, part).map(|after| rest = after))?;
        Some(text.len() - rest.len())
    }
}

pub(super) const TIME_LEN: usize = TIME_TEMPLATE.len();

/// The piece for the quoted timestamp that `text` starts with.
#[inline]
pub(super) fn pack_time(text: &[u8]) -> Option<[u8; 5]> {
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
    (misfits == 0).then_some([TIME | e, a, b, c, d])
}

/// The inverse of [`pack_time`].
#[inline]
fn unpack_time([tag, a, b, c, d]: [u8; 5]) -> [u8; TIME_LEN] {
    let (mut text, mut bits) = (TIME_TEMPLATE, u64::from_le_bytes([a, b, c, d, tag & 1, 0, 0, 0]));
    for (at, width) in TIME_FIELDS.into_iter().rev() {
        let field = (bits & ((1 << width) - 1)) as u8;
        (text[at], text[at + 1]) = (b'0' + field / 10, b'0' + field % 10);
        bits >>= width;
    }
    text
}

/// Appends the piece for a quoted UUID, IPv4 address or network, if `text` is one.
#[inline]
pub(super) fn pack_regular(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let [b'"', contents @ .., b'"'] = text else { return None };
    if let Some(bytes) = hex::pack_uuid(contents) {
        out.push(UUID);
        out.extend_from_slice(&bytes);
        return Some(());
    }
    contents.first().filter(|first| first.is_ascii_digit() && text.len() <= MAX_ADDRESS_LEN)?;
    let (mut numbers, mut last) = ([0u8; 5], 0);
    for &byte in contents {
        match byte {
            b'0'..=b'9' => numbers[last] = numbers[last].checked_mul(10)?.checked_add(byte - b'0')?,
            b'.' | b'/' if last < 4 => last += 1,
            _ => return None,
        }
    }
    // Another spelling, such as one with a leading zero, would not come back.
    (last >= 3 && unpack_address(&numbers[..=last], &mut [0; _]) == text).then(|| {
        out.push(if last == 3 { ADDRESS } else { NETWORK });
        out.extend_from_slice(&numbers[..=last]);
    })
}

const MAX_ADDRESS_LEN: usize = r#""255.255.255.255/255""#.len();

#[inline]
fn unpack_address<'a>(numbers: &[u8], room: &'a mut [u8; MAX_ADDRESS_LEN]) -> &'a [u8] {
    let mut len = 0;
    for (&number, &before) in numbers.iter().zip(b"\".../") {
        room[len] = before;
        len += 1;
        for (digit, is_written) in [(number / 100, number > 99), (number / 10 % 10, number > 9), (number % 10, true)] {
            room[len] = b'0' + digit;
            len += usize::from(is_written);
        }
    }
    room[len] = b'"';
    &room[..=len]
}

/// The most digits that a piece has room for.
pub(in crate::object) const MAX_DIGEST: usize = 2 * u8::MAX as usize;

/// Appends the piece for a string that ends in a digest, unless a part is too long.
pub(super) fn pack_hex(start: &[u8], digest: &[u8], out: &mut Vec<u8>) -> Option<()> {
    out.extend([HEX, start.len().try_into().ok()?, (digest.len() / 2).try_into().ok()?]);
    out.extend_from_slice(start);
    out.extend(hex::pack(digest));
    Some(())
}

#[inline]
fn unpack_hex(start: &[u8], digest: &[u8], mut write: impl FnMut(&[u8]) -> Option<()>) -> Option<()> {
    write(b"\"")?;
    write(start)?;
    for bytes in digest.chunks(32) {
        let mut pairs = [[0; 2]; 32];
        pairs.iter_mut().zip(bytes).for_each(|(pair, &byte)| *pair = hex::pair(byte));
        write(pairs[..bytes.len()].as_flattened())?;
    }
    write(b"\"")
}
