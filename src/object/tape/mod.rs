//! The stored form of an object: a byte string of pieces, many of which refer to a shared dictionary.
//!
//! A piece is a bracket, a packed string, or text. Text, shared or literal, is always whole tokens: one value; or a
//! run of elements; or a run of members, which may end in a key and its colon. Commas between pieces are implied.
//!
//! # Safety
//!
//! Fragments are read without a lock, which needs `unsafe`. It rests on three things, all kept within this module:
//!
//! 1. A [`Tape`] has a [`Claim`], which is one count on a fragment for each piece that refers to it. Tapes share a
//!    claim only if they have the same ids, and its counts are given back when the last of them is dropped. A fragment
//!    is freed only when its count is zero. Counts and claims change only under the dictionary's lock.
//! 2. A [`Builder`] holds that lock, so no fragment that it finds can be freed before it has taken its counts. It
//!    accepts only fragments of its own dictionary.
//! 3. A tape is written only by the builder, in whole pieces, and [`Pieces`] starts at its first piece and moves by
//!    whole pieces. So every id that is read was written as an id.
//!
//! The encoder, the builder's only user, must use [`Mark`]s as a stack and keep no found id past its builder.
#![allow(unsafe_code)]

mod builder;
mod claims;
mod dictionary;
mod fragments;
mod packed;
mod replay;
mod sightings;
mod template;

pub(super) use builder::{Builder, Hash, Mark, Sighting};
pub(crate) use dictionary::{Dictionary, Usage};
pub(super) use packed::Packed;
pub(super) use replay::OwnTexts;

use claims::Claim;
use fragments::Fragments;
use std::sync::Arc;

// A first byte below `SHORT_LITERAL` is the high half of a two-byte fragment id.
const SHORT_LITERAL: u8 = 0x80;
const MAX_SHORT_LITERAL: usize = 0x70;
const SHORT_LITERAL_LAST: u8 = SHORT_LITERAL + MAX_SHORT_LITERAL as u8 - 1;
const LONG_LITERAL: u8 = 0xf0;
const LONG_SHARED: u8 = 0xf1;
/// Followed by the length of the container's pieces, or by `UNKNOWN_LEN` if that does not fit a byte.
const OPEN_OBJECT: u8 = 0xf2;
const OPEN_ARRAY: u8 = 0xf3;
const CLOSE_OBJECT: u8 = 0xf4;
const CLOSE_ARRAY: u8 = 0xf5;
const OWN_NAME: u8 = 0xf6;
const OWN_UID: u8 = 0xf7;
const OWN_VERSION: u8 = 0xf8;
const TIME: u8 = 0xf9;
const UUID: u8 = 0xfa;
const HEX: u8 = 0xfb;
/// Followed by a four-byte fragment id, and by the words that fill that template, after their length.
const TEMPLATE: u8 = 0xfc;
const UNKNOWN_LEN: u8 = u8::MAX;

/// A string that the object keeps outside its tape.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Own {
    Name,
    Uid,
    Version,
}

/// Names text in a dictionary. One that a builder found is good only for that builder.
#[derive(Clone, Copy)]
pub(super) struct FragmentId<'a> {
    owner: &'a Fragments,
    id: u32,
}

impl FragmentId<'_> {
    pub fn number(self) -> u32 {
        self.id
    }
}

/// Text in the dictionary, borrowed from a tape.
#[derive(Clone, Copy)]
pub(super) struct Fragment<'a> {
    pub id: FragmentId<'a>,
    pub text: &'a [u8],
    /// Whether the text is exactly one value.
    pub is_value: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Piece<'a> {
    Shared(Fragment<'a>),
    /// One value, or one key with its colon.
    Literal(&'a [u8]),
    Packed(Packed<'a>),
    Own(Own),
    Open(u8),
    Close(u8),
}

/// Free-form bytes followed by pieces, and the counts that keep their fragments alive.
pub(super) struct Tape {
    dictionary: Arc<Dictionary>,
    bytes: Box<[u8]>,
    claim: Claim,
    json_len: u32,
    prefix_len: u16,
}

impl Tape {
    pub fn prefix(&self) -> &[u8] {
        &self.bytes[..self.prefix_len.into()]
    }

    pub fn pieces(&self) -> Pieces<'_> {
        Pieces { fragments: &self.dictionary.fragments, rest: &self.bytes[self.prefix_len.into()..] }
    }

    pub fn dictionary(&self) -> &Arc<Dictionary> {
        &self.dictionary
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn json_len(&self) -> usize {
        self.json_len as usize
    }

    /// True only if the contents are equal; equal contents may be stored differently.
    pub fn is_identical(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.dictionary, &other.dictionary) && self.bytes == other.bytes
    }
}

impl Drop for Tape {
    fn drop(&mut self) {
        self.dictionary.release(self);
    }
}

/// A position in a tape.
#[derive(Clone, Copy)]
pub(super) struct Pieces<'a> {
    fragments: &'a Fragments,
    rest: &'a [u8],
}

impl<'a> Pieces<'a> {
    /// Steps over the container that opens here.
    #[inline]
    pub fn skip_container(&mut self) {
        let mut depth = 0usize;
        while let [tag, next @ ..] = self.rest {
            let mut len = piece_len(self.rest);
            match *tag {
                OPEN_OBJECT | OPEN_ARRAY if next[0] != UNKNOWN_LEN => len += usize::from(next[0]),
                OPEN_OBJECT | OPEN_ARRAY => depth += 1,
                CLOSE_OBJECT | CLOSE_ARRAY => depth = depth.saturating_sub(1),
                _ => {}
            }
            self.rest = &self.rest[len..];
            if depth == 0 {
                return;
            }
        }
    }

    /// Only for one of these pieces.
    #[inline(always)]
    fn packed(&self, piece: &'a [u8]) -> Packed<'a> {
        Packed::new(piece, fragment_id(piece).map_or(&[], |id| self.fragment(id).text))
    }

    /// Only for an id in these pieces.
    #[inline(always)]
    fn fragment(&self, id: u32) -> Fragment<'a> {
        // SAFETY: the id is in a tape that is borrowed for 'a, so its count stays above zero that long.
        let (text, is_value) = unsafe { self.fragments.get(id) };
        Fragment { id: FragmentId { owner: self.fragments, id }, text, is_value }
    }
}

impl<'a> Iterator for Pieces<'a> {
    type Item = Piece<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Piece<'a>> {
        let tag = *self.rest.first()?;
        let (piece, rest) = self.rest.split_at(piece_len(self.rest));
        self.rest = rest;
        Some(match tag {
            ..SHORT_LITERAL | LONG_SHARED => Piece::Shared(self.fragment(fragment_id(piece)?)),
            SHORT_LITERAL..=SHORT_LITERAL_LAST | LONG_LITERAL => Piece::Literal(literal_text(piece)),
            OPEN_OBJECT => Piece::Open(b'{'),
            OPEN_ARRAY => Piece::Open(b'['),
            CLOSE_OBJECT => Piece::Close(b'}'),
            CLOSE_ARRAY => Piece::Close(b']'),
            OWN_NAME => Piece::Own(Own::Name),
            OWN_UID => Piece::Own(Own::Uid),
            OWN_VERSION => Piece::Own(Own::Version),
            _ => Piece::Packed(self.packed(piece)),
        })
    }
}

/// The length of a piece by its first byte, or zero if that does not say.
const PIECE_LENS: [u8; 256] = {
    let (mut lens, mut tag) = ([0; 256], 0);
    while tag < lens.len() {
        lens[tag] = match tag as u8 {
            ..SHORT_LITERAL | OPEN_OBJECT | OPEN_ARRAY => 2,
            tag @ SHORT_LITERAL..=SHORT_LITERAL_LAST => tag - SHORT_LITERAL + 2,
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
fn piece_len(tape: &[u8]) -> usize {
    match PIECE_LENS[usize::from(tape[0])] {
        0 if tape[0] == HEX => 3 + usize::from(tape[1]) + usize::from(tape[2]),
        0 if tape[0] == TEMPLATE => 6 + usize::from(tape[5]),
        0 => 5 + u32::from_le_bytes([tape[1], tape[2], tape[3], tape[4]]) as usize,
        len => len.into(),
    }
}

#[inline(always)]
fn literal_text(piece: &[u8]) -> &[u8] {
    &piece[if piece[0] == LONG_LITERAL { 5 } else { 1 }..]
}

#[inline(always)]
fn fragment_id(tape: &[u8]) -> Option<u32> {
    match *tape {
        [high @ ..SHORT_LITERAL, low, ..] => Some(u16::from_be_bytes([high, low]).into()),
        [LONG_SHARED | TEMPLATE, a, b, c, d, ..] => Some(u32::from_le_bytes([a, b, c, d])),
        _ => None,
    }
}

/// Visits the fragment ids among whole pieces.
#[inline]
fn for_each_id(mut pieces: &[u8], mut visit: impl FnMut(u32)) {
    loop {
        pieces = match *pieces {
            [high @ ..SHORT_LITERAL, low, ref rest @ ..] => {
                visit(u16::from_be_bytes([high, low]).into());
                rest
            }
            [] => return,
            _ => {
                fragment_id(pieces).into_iter().for_each(&mut visit);
                &pieces[piece_len(pieces)..]
            }
        };
    }
}
