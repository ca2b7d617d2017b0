//! The quick way to store a container: it is that of a similar object, except for timestamps and the object's identity.
#![deny(unsafe_code)]

use super::*;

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

impl Pieces<'_> {
    /// If `input` starts with the container that opens here, appends its pieces to `out` and returns its length.
    /// Otherwise `out` may be left with some of them.
    ///
    /// A neighbour's container is copied only if there is nothing to learn from it: it has no unshared text, no
    /// adjacent fragments that might be merged, and something that keeps it from being shared whole.
    pub(super) fn replay<const IS_UPDATE: bool>(
        self,
        input: &[u8],
        own: &OwnTexts<'_>,
        out: &mut Vec<u8>,
    ) -> Option<usize> {
        let (mut tape, mut uncopied, mut rest) = (self.rest, self.rest, input);
        let (mut depth, mut after_value, mut varies) = (0usize, false, false);
        loop {
            // Most pieces are fragments, so they have a loop of their own.
            let mut after_shared = false;
            while let Some((id, more)) = split_shared(tape) {
                if !IS_UPDATE && std::mem::replace(&mut after_shared, true) {
                    return None;
                }
                let text = self.fragment(id).text;
                rest = strip_comma(rest, after_value)?.strip_prefix(text)?;
                (tape, after_value) = (more, !text.ends_with(b":"));
            }
            let tag = *tape.first()?;
            if matches!(tag, CLOSE_OBJECT | CLOSE_ARRAY) {
                rest = rest.strip_prefix(&[if tag == CLOSE_OBJECT { b'}' } else { b']' }])?;
                (tape, depth, after_value) = (&tape[1..], depth - 1, true);
                if depth == 0 {
                    out.extend_from_slice(&uncopied[..uncopied.len() - tape.len()]);
                    return (IS_UPDATE || varies).then_some(input.len() - rest.len());
                }
                continue;
            }
            (rest, after_value) = (strip_comma(rest, after_value)?, true);
            match tag {
                OPEN_OBJECT | OPEN_ARRAY => {
                    rest = rest.strip_prefix(&[if tag == OPEN_OBJECT { b'{' } else { b'[' }])?;
                    (tape, depth, after_value) = (&tape[2..], depth + 1, false);
                }
                TIME => {
                    let (time, (old, more)) = (packed::pack_time(rest)?, tape.split_first_chunk()?);
                    if time != *old {
                        out.extend_from_slice(&uncopied[..uncopied.len() - tape.len()]);
                        out.extend_from_slice(&time);
                        uncopied = more;
                    }
                    (tape, rest, varies) = (more, &rest[packed::TIME_LEN..], true);
                }
                OWN_NAME | OWN_UID | OWN_VERSION => {
                    let text = own.0[usize::from(tag - OWN_NAME)]?;
                    rest = rest.strip_prefix(b"\"")?.strip_prefix(text)?.strip_prefix(b"\"")?;
                    (tape, varies) = (&tape[1..], true);
                }
                _ if !IS_UPDATE => return None,
                UUID | HEX | TEMPLATE => {
                    let packed = self.packed(tape.split_off(..piece_len(tape))?);
                    rest = &rest[packed.starts(rest, own.get(Own::Name))?..];
                }
                _ => {
                    let text = literal_text(tape.split_off(..piece_len(tape))?);
                    (rest, after_value) = (rest.strip_prefix(text)?, !text.ends_with(b":"));
                }
            }
        }
    }
}

/// The id of the shared piece that `tape` starts with, and the pieces after it.
#[inline(always)]
fn split_shared(tape: &[u8]) -> Option<(u32, &[u8])> {
    match *tape {
        [high @ ..SHORT_LITERAL, low, ref more @ ..] => Some((u16::from_be_bytes([high, low]).into(), more)),
        [LONG_SHARED, a, b, c, d, ref more @ ..] => Some((u32::from_le_bytes([a, b, c, d]), more)),
        _ => None,
    }
}

/// With no branch on `is_due`, which is hard to predict.
#[inline(always)]
fn strip_comma(input: &[u8], is_due: bool) -> Option<&[u8]> {
    (!is_due | (*input.first()? == b',')).then(|| &input[usize::from(is_due)..])
}
