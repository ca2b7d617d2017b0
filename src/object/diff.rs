//! Whether two objects differ in the places that a caller cares about.

use super::{
    Stored,
    tape::{Own, Piece},
};
use crate::json::{self, PathNode, Selection};

/// Deeper than any tape.
const MAX_OPEN: usize = 16;

pub(crate) fn differs(a: &Stored, b: &Stored, selection: &Selection) -> bool {
    differ_only_elsewhere(a, b, selection).is_none()
        && json::fingerprint(&a.compact_json(), selection) != json::fingerprint(&b.compact_json(), selection)
}

/// Whether they differ in a place that both selections have.
pub(crate) fn differs_in_both(a: &Stored, b: &Stored, first: &Selection, second: &Selection) -> bool {
    let selected = |object: &Stored| {
        let text = json::fingerprint(&object.compact_json(), first);
        text.and_then(|text| json::fingerprint(&text, second)).unwrap_or_default()
    };
    [first, second].iter().all(|one| differ_only_elsewhere(a, b, one).is_none()) && selected(a) != selected(b)
}

/// The quick case, which covers heartbeats: the tapes are the same piece for piece, except for single values outside
/// the selection. `None` means that it cannot tell.
fn differ_only_elsewhere(a: &Stored, b: &Stored, selection: &Selection) -> Option<()> {
    // For each open object, the text that ends in its current key. `None` stands for an array.
    let (mut keys, mut depth) = ([None::<&[u8]>; MAX_OPEN], 0usize);
    // Templates are filled with the name.
    same_own(a, b, Own::Name).then_some(())?;
    let mut others = b.tape.pieces();
    for piece in a.tape.pieces() {
        let other = others.next()?;
        match (piece, other) {
            (Piece::Open(opener), Piece::Open(other)) if opener == other => {
                *keys.get_mut(depth)? = (opener == b'{').then_some(&[]);
                depth += 1;
            }
            (Piece::Close(_), Piece::Close(_)) => depth -= 1,
            (Piece::Packed(one), Piece::Packed(other)) if one == other => {}
            (Piece::Own(one), Piece::Own(other)) if one == other && same_own(a, b, one) => {}
            _ => match text(piece).zip(text(other)) {
                Some((one, other)) if std::ptr::eq(one, other) || one == other => {
                    if one.ends_with(b":") {
                        keys[depth.checked_sub(1)?] = Some(one);
                    }
                }
                _ => (is_value(piece) && is_value(other) && is_unselected(&keys[..depth], selection)?).then_some(())?,
            },
        }
    }
    Some(())
}

fn same_own(a: &Stored, b: &Stored, own: Own) -> bool {
    if own == Own::Uid { a.has_uid_of(b) } else { a.own_bytes(own) == b.own_bytes(own) }
}

fn text(piece: Piece<'_>) -> Option<&[u8]> {
    match piece {
        Piece::Shared(fragment) => Some(fragment.text),
        Piece::Literal(text) => Some(text),
        _ => None,
    }
}

fn is_value(piece: Piece<'_>) -> bool {
    match piece {
        Piece::Shared(fragment) => fragment.is_value,
        Piece::Literal(text) => !text.ends_with(b":"),
        Piece::Packed(_) | Piece::Own(_) => true,
        Piece::Open(_) | Piece::Close(_) => false,
    }
}

/// Whether nothing at or below the place is selected.
fn is_unselected(keys: &[Option<&[u8]>], selection: &Selection) -> Option<bool> {
    let (mut node, covered_is_selected): (&PathNode, bool) = selection.parts();
    for key in keys {
        let child = match key {
            Some(text) => node.member(last_key(text)?),
            None => node.ignores_position().then(|| node.element(0))?,
        };
        match child {
            Some(child) if child.covered => return Some(!covered_is_selected),
            Some(child) => node = child,
            None => return Some(covered_is_selected),
        }
    }
    Some(false)
}

/// The quoted key that a piece ends in, unless it has a quote in it.
fn last_key(text: &[u8]) -> Option<&[u8]> {
    let quoted = text.strip_suffix(b":")?;
    let start = quoted.strip_suffix(b"\"")?.iter().rposition(|&byte| byte == b'"')?;
    (!quoted[..start].ends_with(b"\\")).then_some(&quoted[start..])
}
