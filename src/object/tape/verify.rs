//! Checks in debug builds what the safety of a tape rests on.
#![deny(unsafe_code)]

use super::{dictionary::Locked, format::*};

/// Panics unless the bytes are whole pieces, each container is closed by its own kind of bracket where it says it is,
/// and each fragment is in use.
#[inline]
pub(super) fn tape(dictionary: &Locked<'_>, pieces: &[u8]) {
    if !cfg!(debug_assertions) {
        return;
    }
    let (mut open, mut at) = (Vec::new(), 0);
    while at < pieces.len() {
        let rest = &pieces[at..];
        match rest[0] {
            SMALL_OBJECT..=OPEN_LAST => open.push(at),
            tag @ (CLOSE_OBJECT | CLOSE_ARRAY) => {
                let start = open.pop().expect("a closing bracket with no opening one");
                assert_eq!(opener(pieces[start]) == b'[', tag == CLOSE_ARRAY, "brackets that do not match");
                assert!(stated_len(&pieces[start..]).is_none_or(|len| start + len == at + 1), "a wrong length");
            }
            tag => {
                assert!(tag <= DELTA, "not a piece");
                let piece = rest.get(..piece_len(rest)).expect("a piece that is longer than its tape");
                assert!(tag != COMPRESSED || matches!(payload(piece), [b'"' | b'{' | b'[', _, ..]), "not a payload");
                assert!(split_id(rest).is_none_or(|(id, _)| dictionary.count(id) > 0), "a fragment that is not in use");
            }
        }
        at += piece_len(rest);
    }
    assert!(at == pieces.len() && open.is_empty(), "a tape that ends too soon");
}

/// Panics unless two tapes that share a stake have the same ids.
#[inline]
pub(super) fn same_ids(a: &[u8], b: &[u8]) {
    let ids = |pieces| {
        let mut ids = Vec::new();
        for_each_id(pieces, |id| ids.push(id));
        ids
    };
    debug_assert!(ids(a) == ids(b), "tapes with one stake and different fragments");
}
