//! The quick way to store a container: it is that of a similar object, except for timestamps and the object's identity.

use super::*;

const CACHE_LINE: usize = 64;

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
    /// Asks the processor to fetch the fragments, which a walk would otherwise wait for one by one.
    pub fn prefetch(self) {
        self.rest.chunks(CACHE_LINE).for_each(prefetch);
        for_each_id(self.rest, |id| self.fragment(id).text.chunks(CACHE_LINE).take(4).for_each(prefetch));
    }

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
        let (tape, mut rest) = (self.rest, input);
        let (mut at, mut copied, mut depth) = (0, 0, 0usize);
        let (mut after_value, mut after_shared, mut varies) = (false, false, false);
        loop {
            let (tag, len) = (tape[at], piece_len(&tape[at..]));
            let piece = &tape[at..at + len];
            if after_value && !matches!(tag, CLOSE_OBJECT | CLOSE_ARRAY) {
                rest = rest.strip_prefix(b",")?;
            }
            after_value = true;
            if let Some(id) = fragment_id(piece).filter(|_| tag != TEMPLATE) {
                if !IS_UPDATE && std::mem::replace(&mut after_shared, true) {
                    return None;
                }
                let text = self.fragment(id).text;
                rest = rest.strip_prefix(text)?;
                after_value = !text.ends_with(b":");
                at += len;
                continue;
            }
            after_shared = false;
            match tag {
                OPEN_OBJECT | OPEN_ARRAY => {
                    rest = rest.strip_prefix(if tag == OPEN_OBJECT { b"{" } else { b"[" })?;
                    (depth, after_value) = (depth + 1, false);
                }
                CLOSE_OBJECT | CLOSE_ARRAY => {
                    rest = rest.strip_prefix(if tag == CLOSE_OBJECT { b"}" } else { b"]" })?;
                    depth -= 1;
                    if depth == 0 {
                        out.extend_from_slice(&tape[copied..=at]);
                        return (IS_UPDATE || varies).then_some(input.len() - rest.len());
                    }
                }
                TIME => {
                    out.extend_from_slice(&tape[copied..at]);
                    out.extend_from_slice(&packed::pack_time(rest)?);
                    (copied, rest, varies) = (at + len, &rest[packed::TIME_LEN..], true);
                }
                OWN_NAME | OWN_UID | OWN_VERSION => {
                    let text = own.0[usize::from(tag - OWN_NAME)]?;
                    (rest, varies) = (rest.strip_prefix(b"\"")?.strip_prefix(text)?.strip_prefix(b"\"")?, true);
                }
                _ if !IS_UPDATE => return None,
                UUID | HEX | TEMPLATE => rest = &rest[self.packed(piece).starts(rest, own.get(Own::Name))?..],
                _ => {
                    let text = literal_text(piece);
                    rest = rest.strip_prefix(text)?;
                    after_value = !text.ends_with(b":");
                }
            }
            at += len;
        }
    }
}

#[inline(always)]
fn prefetch(_line: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it reads nothing.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_line.as_ptr().cast());
    }
}
