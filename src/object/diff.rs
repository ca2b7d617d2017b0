//! Whether two objects differ in the places that a caller cares about.

use super::{
    Stored,
    node::Node,
    tape::{Own, Piece, Pieces},
};
use crate::json::{self, PathNode, Selection};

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

/// The quick case, which covers most updates: the tapes are the same piece for piece, except for values outside the
/// selection. `None` means that it cannot tell.
fn differ_only_elsewhere(a: &Stored, b: &Stored, selection: &Selection) -> Option<()> {
    // Equal pieces are equal text only within one dictionary, and only with one name to fill templates with.
    (a.tape.shares_dictionary(&b.tape) && json::same(a.own_bytes(Own::Name), b.own_bytes(Own::Name))).then_some(())?;
    let (root, covered_is_selected) = selection.parts();
    Comparison { a, b, covered_is_selected }.containers(a.tape.pieces(), b.tape.pieces(), Scope::Partly(root), 0)
}

/// How much of a value is selected.
#[derive(Clone, Copy)]
enum Scope<'a> {
    Wholly,
    Partly(&'a PathNode),
}

struct Comparison<'a> {
    a: &'a Stored,
    b: &'a Stored,
    covered_is_selected: bool,
}

impl Comparison<'_> {
    /// Walks two containers side by side, and enters only those items that both differ and are selected.
    fn containers(&self, mut a: Pieces<'_>, mut b: Pieces<'_>, scope: Scope<'_>, level: usize) -> Option<()> {
        let opener = a.bracket().filter(|&opener| b.bracket() == Some(opener))?;
        (_, _) = (a.next(), b.next());
        let mut before = a.emptied();
        loop {
            let (at_a, at_b) = (a, b);
            let is_same = match (a.skip_item(), b.skip_item()) {
                (Some(one), Some(other)) => json::same(one, other) && !self.may_hide_a_change(at_a, level),
                (None, None) => return Some(()),
                _ => return None,
            };
            if !is_same {
                let Scope::Partly(paths) = scope else { return None };
                let child = if opener == b'{' {
                    paths.member(last_key(Node::at(before)?.text()?)?)
                } else {
                    // A run stands for several elements, so the positions of those after it might differ.
                    (is_value(at_a) && is_value(at_b) && paths.ignores_position()).then(|| paths.element(0))?
                };
                if let Some(scope) = self.scope(child) {
                    self.containers(at_a, at_b, scope, level + 1)?;
                }
            }
            before = at_a;
        }
    }

    /// The UID and the resourceVersion are the same piece in every version. They lie only in children of the root.
    #[inline(always)]
    fn may_hide_a_change(&self, mut item: Pieces<'_>, level: usize) -> bool {
        match level {
            0 => item.bracket().is_some(),
            1 => match item.next() {
                Some(Piece::Own(Own::Uid)) => !self.a.has_uid_of(self.b),
                Some(Piece::Own(own)) => !json::same(self.a.own_bytes(own), self.b.own_bytes(own)),
                _ => false,
            },
            _ => false,
        }
    }

    /// `None` if nothing at or below the place is selected.
    fn scope<'p>(&self, paths: Option<&'p PathNode>) -> Option<Scope<'p>> {
        match paths {
            Some(paths) if !paths.is_covered() => Some(Scope::Partly(paths)),
            _ => (paths.is_some() == self.covered_is_selected).then_some(Scope::Wholly),
        }
    }
}

/// For an item of an array.
fn is_value(mut item: Pieces<'_>) -> bool {
    item.next_shared().is_none_or(|fragment| fragment.is_value())
}

/// The quoted key that a piece ends in, unless it has a quote in it.
fn last_key(text: &[u8]) -> Option<&[u8]> {
    let quoted = text.strip_suffix(b":")?;
    let start = memchr::memrchr(b'"', quoted.strip_suffix(b"\"")?)?;
    (!quoted[..start].ends_with(b"\\")).then_some(&quoted[start..])
}
