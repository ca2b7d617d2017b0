//! Copies the part of a JSON text that a set of paths selects. Recursion follows the paths, never the text.

use super::{Cursor, PathNode, Paths};

/// In a fingerprint, holds the position of an element that is not selected.
const GAP: u8 = b'_';

/// The inside or the outside of a set of paths.
#[derive(Clone, Debug)]
pub(crate) enum Selection {
    Only(Paths),
    Except(Paths),
}

impl Selection {
    /// The root of the paths, and whether what they cover is selected.
    pub fn parts(&self) -> (&PathNode, bool) {
        match self {
            Self::Only(paths) => (paths.root(), true),
            Self::Except(paths) => (paths.root(), false),
        }
    }
}

/// What is left out of every object of a cache.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Pruning {
    /// If set, all else is left out.
    pub retained: Option<Paths>,
    pub pruned: Option<Paths>,
}

impl Pruning {
    /// The first of `wanted` at which no object can have anything left.
    pub fn first_hidden<'a>(&self, wanted: &'a Paths) -> Option<&'a str> {
        wanted.pointers().find(|pointer| {
            self.pruned.as_ref().is_some_and(|pruned| pruned.covers(pointer))
                || self.retained.as_ref().is_some_and(|retained| !retained.touches_pointer(pointer))
        })
    }

    pub fn selections(&self) -> impl Iterator<Item = Selection> {
        self.retained.clone().map(Selection::Only).into_iter().chain(self.pruned.clone().map(Selection::Except))
    }
}

/// The selected part of `text`, with the objects and arrays that lead to it. `None` if `text` is malformed on the way.
pub(crate) fn prune(text: &[u8], selection: &Selection) -> Option<Vec<u8>> {
    project(text, selection, false)
}

/// Bytes that are equal for two texts exactly if the selected values and their places are. `text` may itself be a
/// fingerprint, to narrow it further.
pub(crate) fn fingerprint(text: &[u8], selection: &Selection) -> Option<Vec<u8>> {
    project(text, selection, true)
}

fn project(text: &[u8], selection: &Selection, to_compare: bool) -> Option<Vec<u8>> {
    let (root, covered_stays) = selection.parts();
    let mut projection =
        Projection { cursor: Cursor::new(text), out: Vec::with_capacity(text.len()), covered_stays, to_compare };
    projection.value(Some(root))?;
    projection.cursor.peek().is_none().then_some(projection.out)
}

struct Projection<'a> {
    cursor: Cursor<'a>,
    out: Vec<u8>,
    covered_stays: bool,
    /// Containers with nothing selected vanish, and array elements keep their positions.
    to_compare: bool,
}

impl Projection<'_> {
    /// Consumes a value, and returns whether anything of it stays.
    fn value(&mut self, node: Option<&PathNode>) -> Option<bool> {
        match (node, self.cursor.peek()?) {
            (Some(node), opener @ (b'{' | b'[')) if !node.is_covered() => self.container(node, opener),
            (_, b',') => None,
            _ => {
                let value = self.cursor.value()?;
                let stays = node.is_some_and(PathNode::is_covered) == self.covered_stays && value != [GAP];
                if stays {
                    self.out.extend_from_slice(value);
                }
                Some(stays)
            }
        }
    }

    fn container(&mut self, node: &PathNode, opener: u8) -> Option<bool> {
        let (start, closer) = (self.out.len(), opener + 2);
        self.cursor.eat(opener);
        self.out.push(opener);
        let (mut index, mut kept_end) = (0, start + 1);
        while !self.cursor.eat(closer) {
            if (index > 0) != self.cursor.eat(b',') || self.cursor.peek()? == b',' {
                return None;
            }
            let item_start = self.out.len();
            if item_start > start + 1 {
                self.out.push(b',');
            }
            let child = if opener == b'{' {
                let key = self.cursor.key()?;
                self.out.extend_from_slice(key);
                self.out.push(b':');
                node.member(key)
            } else {
                node.element(index)
            };
            if self.value(child)? {
                kept_end = self.out.len();
            } else {
                self.out.truncate(item_start);
                if self.to_compare && opener == b'[' {
                    self.out.push(GAP);
                }
            }
            index += 1;
        }
        self.out.truncate(kept_end);
        self.out.push(closer);
        let stays = kept_end > start + 1 || !self.to_compare;
        if !stays {
            self.out.truncate(start);
        }
        Some(stays)
    }
}
