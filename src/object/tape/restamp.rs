//! The quick way to store a container: it is that of a similar object, except for timestamps and the object's identity.
#![deny(unsafe_code)]

use super::{Own, Piece, Pieces, format::*, packed};
use crate::json::strip_prefix;

/// The strings that [`Own`] pieces stand for, if they can be written between quotes as they are.
#[derive(Clone, Copy)]
pub(in crate::object) struct OwnTexts<'a>([Option<&'a [u8]>; 3]);

impl<'a> OwnTexts<'a> {
    pub fn new(name: &'a str, uid: &'a str, version: &'a str) -> Self {
        let is_plain =
            |text: &&[u8]| text.iter().fold(true, |plain, byte| plain & !matches!(byte, b'"' | b'\\' | ..0x20));
        Self([name, uid, version].map(|text| Some(text.as_bytes()).filter(is_plain).filter(|text| !text.is_empty())))
    }

    #[inline]
    pub fn get(&self, own: Own) -> Option<&'a [u8]> {
        self.0[own as usize]
    }
}

/// If `input` starts with the container that opens at `pieces`, appends its pieces to `out` and returns its length.
/// Otherwise `out` may be left with some of them. What is appended differs from `pieces` only inside timestamps.
///
/// A neighbour's container is copied only if there is nothing to learn from it: it has no unshared text, no adjacent
/// fragments that might be merged, and something that keeps it from being shared whole.
pub(super) fn restamp<const IS_UPDATE: bool>(
    mut pieces: Pieces<'_>,
    input: &[u8],
    own: &OwnTexts<'_>,
    out: &mut Vec<u8>,
) -> Option<usize> {
    pieces.bracket().filter(|bracket| matches!(bracket, b'{' | b'['))?;
    let (mut uncopied, mut rest) = (pieces.bytes(), input);
    let (mut depth, mut after_value, mut varies) = (0usize, false, false);
    loop {
        // Most pieces are fragments, so they have a loop of their own.
        let mut after_shared = false;
        while let Some(fragment) = pieces.next_shared() {
            if !IS_UPDATE && std::mem::replace(&mut after_shared, true) {
                return None;
            }
            rest = strip_prefix(strip_comma(rest, after_value)?, fragment.text())?;
            after_value = !fragment.ends_in_key();
        }
        let tag = *pieces.bytes().first()?;
        if matches!(tag, CLOSE_OBJECT | CLOSE_ARRAY) {
            rest = rest.strip_prefix(&[if tag == CLOSE_OBJECT { b'}' } else { b']' }])?;
            pieces.skip_piece();
            (depth, after_value) = (depth - 1, true);
            if depth == 0 {
                out.extend_from_slice(&uncopied[..uncopied.len() - pieces.bytes().len()]);
                return (IS_UPDATE || varies).then_some(input.len() - rest.len());
            }
            continue;
        }
        (rest, after_value) = (strip_comma(rest, after_value)?, true);
        match tag {
            SMALL_OBJECT..=OPEN_LAST => {
                rest = rest.strip_prefix(&[opener(tag)])?;
                pieces.skip_piece();
                (depth, after_value) = (depth + 1, false);
            }
            TIME | TIME_LAST => {
                let (time, before) = (packed::pack_time(rest)?, uncopied.len() - pieces.bytes().len());
                if pieces.skip_piece()?.first_chunk() != Some(&time) {
                    out.extend_from_slice(&uncopied[..before]);
                    out.extend_from_slice(&time);
                    uncopied = pieces.bytes();
                }
                (rest, varies) = (&rest[packed::TIME_LEN..], true);
            }
            _ => match pieces.next()? {
                Piece::Own(which) => {
                    rest = strip_prefix(rest.strip_prefix(b"\"")?, own.get(which)?)?.strip_prefix(b"\"")?;
                    varies = true;
                }
                Piece::Packed(packed) if IS_UPDATE => rest = &rest[packed.starts(rest, own.get(Own::Name))?..],
                Piece::Literal(text) if IS_UPDATE => {
                    (rest, after_value) = (strip_prefix(rest, text)?, !text.ends_with(b":"));
                }
                _ => return None,
            },
        }
    }
}

/// With no branch on `is_due`, which is hard to predict.
#[inline(always)]
fn strip_comma(input: &[u8], is_due: bool) -> Option<&[u8]> {
    (!is_due | (*input.first()? == b',')).then(|| &input[usize::from(is_due)..])
}
