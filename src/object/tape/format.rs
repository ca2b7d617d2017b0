//! How pieces are spelled. The first byte of a piece is its tag.
#![deny(unsafe_code)]

/// A tag below this is the high half of a two-byte fragment id. From here on it tells the length of a literal.
pub const SHORT_LITERAL: u8 = 0x80;
pub const SHORT_LITERAL_LAST: u8 = OPEN - 1;
/// An opening bracket, with the three flags below. It is followed by the length of the container's other pieces.
pub const OPEN: u8 = 0xe8;
pub const OPEN_LAST: u8 = OPEN | IS_ARRAY | MAY_REPEAT_KEYS | IS_LONG;
pub const IS_ARRAY: u8 = 1;
pub const MAY_REPEAT_KEYS: u8 = 2;
/// The length has two bytes and not one. It is zero if it does not fit even those.
pub const IS_LONG: u8 = 4;
/// Followed by a four-byte length.
pub const LONG_LITERAL: u8 = 0xf0;
/// Followed by a four-byte fragment id.
pub const LONG_SHARED: u8 = 0xf1;
pub const CLOSE_OBJECT: u8 = 0xf2;
pub const CLOSE_ARRAY: u8 = 0xf3;
pub const OWN_NAME: u8 = 0xf4;
pub const OWN_UID: u8 = 0xf5;
pub const OWN_VERSION: u8 = 0xf6;
/// Followed by five bytes of digits.
pub const TIME: u8 = 0xf7;
/// Followed by sixteen bytes.
pub const UUID: u8 = 0xf8;
/// Followed by two one-byte lengths, the text before the digest, and the digest.
pub const HEX: u8 = 0xf9;
/// Followed by a four-byte fragment id, and by the words that fill that template, after their one-byte length.
pub const TEMPLATE: u8 = 0xfa;

/// The length of a piece by its tag, or zero if that does not say.
const PIECE_LENS: [u8; 256] = {
    let (mut lens, mut tag) = ([0; 256], 0);
    while tag < lens.len() {
        lens[tag] = match tag as u8 {
            ..SHORT_LITERAL => 2,
            tag @ SHORT_LITERAL..=SHORT_LITERAL_LAST => tag - SHORT_LITERAL + 2,
            tag @ OPEN..=OPEN_LAST => 2 + (tag & IS_LONG != 0) as u8,
            LONG_LITERAL | HEX | TEMPLATE => 0,
            LONG_SHARED => 5,
            TIME => 6,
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
        0 if tape[0] == HEX => 3 + usize::from(tape[1]) + usize::from(tape[2]),
        0 if tape[0] == TEMPLATE => 6 + usize::from(tape[5]),
        0 => 5 + u32::from_le_bytes([tape[1], tape[2], tape[3], tape[4]]) as usize,
        len => len.into(),
    }
}

/// The length of the piece or the whole container that `tape` starts with, or `None` at the end of a container.
#[inline(always)]
pub fn item_len(tape: &[u8]) -> Option<usize> {
    match *tape {
        [..SHORT_LITERAL, ..] => Some(2),
        [] | [CLOSE_OBJECT | CLOSE_ARRAY, ..] => None,
        [OPEN..=OPEN_LAST, ..] => Some(stated_len(tape).unwrap_or_else(|| measure_container(tape))),
        _ => Some(piece_len(tape)),
    }
}

/// The length of a container, both brackets included, if its opening piece says.
#[inline(always)]
pub fn stated_len(tape: &[u8]) -> Option<usize> {
    match *tape {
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
    if tag & IS_ARRAY == 0 { b'{' } else { b'[' }
}

#[inline(always)]
pub fn literal_text(piece: &[u8]) -> &[u8] {
    &piece[if piece[0] == LONG_LITERAL { 5 } else { 1 }..]
}

/// The fragment id of the piece that `tape` starts with, and the bytes after the id. Nothing else decodes ids.
#[inline(always)]
pub fn split_id(tape: &[u8]) -> Option<(u32, &[u8])> {
    match *tape {
        [high @ ..SHORT_LITERAL, low, ref rest @ ..] => Some((u16::from_be_bytes([high, low]).into(), rest)),
        [LONG_SHARED | TEMPLATE, a, b, c, d, ref rest @ ..] => Some((u32::from_le_bytes([a, b, c, d]), rest)),
        _ => None,
    }
}

#[inline]
pub fn write_shared(id: u32, out: &mut Vec<u8>) {
    match u16::try_from(id).map(u16::to_be_bytes) {
        Ok(piece @ [..SHORT_LITERAL, _]) => out.extend_from_slice(&piece),
        _ => {
            out.push(LONG_SHARED);
            out.extend_from_slice(&id.to_le_bytes());
        }
    }
}

pub fn write_template(id: u32, words: &[u8], out: &mut Vec<u8>) {
    let len = u8::try_from(words.len()).expect("a template's words fit a byte's length");
    out.push(TEMPLATE);
    out.extend_from_slice(&id.to_le_bytes());
    out.push(len);
    out.extend_from_slice(words);
}

#[inline]
pub fn write_literal(text: &[u8], out: &mut Vec<u8>) {
    if (1..=usize::from(OPEN - SHORT_LITERAL)).contains(&text.len()) {
        out.push(SHORT_LITERAL + (text.len() - 1) as u8);
    } else {
        let len = u32::try_from(text.len()).expect("a literal is no longer than its object");
        out.push(LONG_LITERAL);
        out.extend_from_slice(&len.to_le_bytes());
    }
    out.extend_from_slice(text);
}

/// Visits the fragment ids among whole pieces.
#[inline]
pub fn for_each_id(mut pieces: &[u8], mut visit: impl FnMut(u32)) {
    while let Some(&tag) = pieces.first() {
        if let Some((id, rest)) = split_id(pieces) {
            visit(id);
            if tag != TEMPLATE {
                pieces = rest;
                continue;
            }
        }
        pieces = &pieces[piece_len(pieces)..];
    }
}
