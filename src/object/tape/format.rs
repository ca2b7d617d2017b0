//! How pieces are spelled. The first byte of a piece is its tag.
#![deny(unsafe_code)]

/// A tag below this is a fragment id. From here on it has the high bits of one, and the next byte has the rest.
pub const SHORT_IDS: u8 = 0x40;
/// From here on a tag tells the length of a literal.
pub const SHORT_LITERAL: u8 = 0x80;
pub const SHORT_LITERAL_LAST: u8 = SMALL_OBJECT - 1;
/// From here on a tag opens an object that has no key twice, and tells the length of its other pieces.
pub const SMALL_OBJECT: u8 = 0xa8;
/// An opening bracket, with the three flags below. It is followed by the length of the container's other pieces.
pub const OPEN: u8 = 0xe0;
pub const OPEN_LAST: u8 = OPEN | IS_ARRAY | MAY_REPEAT_KEYS | IS_LONG;
pub const IS_ARRAY: u8 = 1;
pub const MAY_REPEAT_KEYS: u8 = 2;
/// The length has two bytes and not one. It is zero if it does not fit even those.
pub const IS_LONG: u8 = 4;
pub const CLOSE_OBJECT: u8 = 0xe8;
pub const CLOSE_ARRAY: u8 = 0xe9;
pub const OWN_NAME: u8 = 0xea;
pub const OWN_UID: u8 = 0xeb;
pub const OWN_VERSION: u8 = 0xec;
/// Followed by a one-byte length and the text.
pub const LITERAL: u8 = 0xed;
/// Followed by a four-byte length and the text.
pub const LONG_LITERAL: u8 = 0xee;
/// Followed by a four-byte length and the payload of a string or a container.
pub const COMPRESSED: u8 = 0xef;
/// The digits of a timestamp are the last bit of the tag and the four bytes after it.
pub const TIME: u8 = 0xf0;
pub const TIME_LAST: u8 = TIME | 1;
/// Followed by the four bytes of an IPv4 address.
pub const ADDRESS: u8 = 0xf2;
/// Followed by those and the length of the network's prefix.
pub const NETWORK: u8 = 0xf3;
/// Followed by sixteen bytes.
pub const UUID: u8 = 0xf4;
/// Followed by two one-byte lengths, the text before the digest, and the digest.
pub const HEX: u8 = 0xf5;
/// Followed by a four-byte fragment id.
pub const LONG_SHARED: u8 = 0xf6;
/// Followed by a two-byte fragment id, a one-byte length, and the words that fill that template.
pub const TEMPLATE: u8 = 0xf7;
/// The same with a four-byte id and a two-byte length.
pub const LONG_TEMPLATE: u8 = 0xf8;
/// Followed by a four-byte fragment id, a two-byte length, and what it takes to make a string of that fragment.
pub const DELTA: u8 = 0xf9;

/// The length of a piece by its tag, or zero if that does not say.
const PIECE_LENS: [u8; 256] = {
    let (mut lens, mut tag) = ([0; 256], 0);
    while tag < lens.len() {
        lens[tag] = match tag as u8 {
            ..SHORT_IDS => 1,
            SHORT_IDS..SHORT_LITERAL => 2,
            tag @ SHORT_LITERAL..=SHORT_LITERAL_LAST => tag - SHORT_LITERAL + 2,
            tag @ OPEN..=OPEN_LAST => 2 + (tag & IS_LONG != 0) as u8,
            LITERAL | LONG_LITERAL | COMPRESSED | HEX | TEMPLATE | LONG_TEMPLATE | DELTA => 0,
            LONG_SHARED | TIME | TIME_LAST | ADDRESS => 5,
            NETWORK => 6,
            UUID => 17,
            _ => 1,
        };
        tag += 1;
    }
    lens
};

/// The length of the piece that `tape` starts with.
#[inline(always)]
pub fn piece_len(tape: &[u8]) -> usize {
    match PIECE_LENS[usize::from(tape[0])] {
        0 => match tape[0] {
            TEMPLATE => 4 + usize::from(tape[3]),
            HEX => 3 + usize::from(tape[1]) + usize::from(tape[2]),
            LITERAL => 2 + usize::from(tape[1]),
            LONG_TEMPLATE | DELTA => 7 + usize::from(u16::from_le_bytes([tape[5], tape[6]])),
            _ => 5 + u32::from_le_bytes([tape[1], tape[2], tape[3], tape[4]]) as usize,
        },
        len => len.into(),
    }
}

/// The length of the piece or the whole container that `tape` starts with, or `None` at the end of a container.
#[inline(always)]
pub fn item_len(tape: &[u8]) -> Option<usize> {
    match *tape {
        [tag @ ..SHORT_LITERAL, ..] => Some(1 + usize::from(tag >= SHORT_IDS)),
        [] | [CLOSE_OBJECT | CLOSE_ARRAY, ..] => None,
        [SMALL_OBJECT..=OPEN_LAST, ..] => Some(stated_len(tape).unwrap_or_else(|| measure_container(tape))),
        _ => Some(piece_len(tape)),
    }
}

/// The length of a container, both brackets included, if its opening piece says.
#[inline(always)]
pub fn stated_len(tape: &[u8]) -> Option<usize> {
    match *tape {
        [tag @ ..OPEN, ..] => Some(2 + usize::from(tag - SMALL_OBJECT)),
        [tag, len, ..] if tag & IS_LONG == 0 => Some(2 + usize::from(len)),
        [_, low, high, ..] if [low, high] != [0, 0] => Some(3 + usize::from(u16::from_le_bytes([low, high]))),
        _ => None,
    }
}

/// It recurses no deeper than a builder can nest.
#[cold]
fn measure_container(tape: &[u8]) -> usize {
    let mut len = piece_len(tape);
    while let Some(item) = item_len(&tape[len..]) {
        len += item;
    }
    len + 1
}

/// The bracket of an opening tag. Its closing bracket is two more.
#[inline(always)]
pub fn opener(tag: u8) -> u8 {
    if tag < OPEN || tag & IS_ARRAY == 0 { b'{' } else { b'[' }
}

/// What follows the tag, the id and the length of a whole piece.
#[inline(always)]
pub fn payload(piece: &[u8]) -> &[u8] {
    &piece[match piece[0] {
        LITERAL => 2,
        TEMPLATE => 4,
        LONG_LITERAL | COMPRESSED => 5,
        LONG_TEMPLATE | DELTA => 7,
        _ => 1,
    }..]
}

/// The fragment id of the piece that `tape` starts with, and the bytes after the id. Nothing else decodes ids.
#[inline(always)]
pub fn split_id(tape: &[u8]) -> Option<(u32, &[u8])> {
    match *tape {
        [id @ ..SHORT_IDS, ref rest @ ..] => Some((id.into(), rest)),
        [high @ ..SHORT_LITERAL, low, ref rest @ ..] => {
            Some((u16::from_be_bytes([high - SHORT_IDS, low]).into(), rest))
        }
        [..=HEX, ..] => None,
        [TEMPLATE, a, b, ref rest @ ..] => Some((u16::from_le_bytes([a, b]).into(), rest)),
        [_, a, b, c, d, ref rest @ ..] => Some((u32::from_le_bytes([a, b, c, d]), rest)),
        _ => None,
    }
}

#[inline]
pub fn write_shared(id: u32, out: &mut Vec<u8>) {
    match u16::try_from(id).map(u16::to_be_bytes) {
        Ok([0, id @ ..SHORT_IDS]) => out.push(id),
        Ok([high, low]) if high < SHORT_LITERAL - SHORT_IDS => out.extend_from_slice(&[SHORT_IDS + high, low]),
        _ => {
            out.push(LONG_SHARED);
            out.extend_from_slice(&id.to_le_bytes());
        }
    }
}

pub fn write_template(id: u32, words: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (Ok([low, high]), Ok(len)) = (u16::try_from(id).map(u16::to_le_bytes), u8::try_from(words.len())) else {
        return write_based(LONG_TEMPLATE, id, words, out);
    };
    out.extend_from_slice(&[TEMPLATE, low, high, len]);
    out.extend_from_slice(words);
    Some(())
}

/// Writes a long template or a delta, unless the payload is too long for one.
pub fn write_based(tag: u8, id: u32, payload: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let len = u16::try_from(payload.len()).ok()?;
    out.push(tag);
    out.extend_from_slice(&id.to_le_bytes());
    out.extend_from_slice(&len.to_le_bytes());
    out.extend_from_slice(payload);
    Some(())
}

#[inline]
pub fn write_literal(text: &[u8], out: &mut Vec<u8>) {
    match u8::try_from(text.len()) {
        Ok(len) if (1..=SMALL_OBJECT - SHORT_LITERAL).contains(&len) => out.push(SHORT_LITERAL + len - 1),
        Ok(len) => out.extend_from_slice(&[LITERAL, len]),
        Err(_) => return write_long(LONG_LITERAL, text, out),
    }
    out.extend_from_slice(text);
}

/// Writes a long literal or a compressed text.
pub fn write_long(tag: u8, payload: &[u8], out: &mut Vec<u8>) {
    let len = u32::try_from(payload.len()).expect("a piece is no longer than its object");
    out.push(tag);
    out.extend_from_slice(&len.to_le_bytes());
    out.extend_from_slice(payload);
}

/// Visits the fragment ids among whole pieces.
#[inline]
pub fn for_each_id(mut pieces: &[u8], mut visit: impl FnMut(u32)) {
    while let Some(&tag) = pieces.first() {
        if let Some((id, rest)) = split_id(pieces) {
            visit(id);
            if tag < TEMPLATE {
                pieces = rest;
                continue;
            }
        }
        pieces = &pieces[piece_len(pieces)..];
    }
}
