//! Finds members and elements, reading as little as it can of those that are not wanted.
//!
//! A fragment is passed over by the summary of its keys, and entered by its outline. A container of pieces is passed
//! over by its length. The search ends at the last wanted key, unless the object may have a key twice.

use super::{
    node::Node,
    outline::Outline,
    tape::{Fragment, Piece, Pieces},
};
use crate::json::{self, Cursor, Name, PathNode, Summary};

/// Which members a search is for.
pub(super) trait Wanted: Copy {
    type Match;

    /// How many different keys match.
    fn count(self) -> usize;
    fn may_be_in(self, keys: Summary) -> bool;
    fn pick(self, quoted: &[u8]) -> Option<Self::Match>;

    /// The match for the key that a run ends in, if that is quick to tell.
    fn pick_last(self, _run: &[u8]) -> Option<Self::Match> {
        None
    }
}

impl Wanted for &Name<'_> {
    type Match = ();

    #[inline]
    fn count(self) -> usize {
        1
    }

    #[inline]
    fn may_be_in(self, keys: Summary) -> bool {
        keys.may_have(self)
    }

    #[inline]
    fn pick(self, quoted: &[u8]) -> Option<()> {
        self.is(quoted).then_some(())
    }

    #[inline]
    fn pick_last(self, run: &[u8]) -> Option<()> {
        self.ends(run).then_some(())
    }
}

impl Wanted for &PathNode {
    type Match = Self;

    fn count(self) -> usize {
        if self.has_wildcard() { usize::MAX } else { self.names().len() }
    }

    #[inline]
    fn may_be_in(self, keys: Summary) -> bool {
        self.has_wildcard() || self.names().any(|name| keys.may_have(name))
    }

    #[inline]
    fn pick(self, quoted: &[u8]) -> Option<Self> {
        self.member(quoted)
    }
}

struct Search<W, V> {
    wanted: W,
    visit: V,
    /// How many more matches there can be.
    left: usize,
}

impl<'a, W: Wanted, V: FnMut(W::Match, Node<'a>)> Search<W, V> {
    #[inline(always)]
    fn found(&mut self, key: W::Match, value: Node<'a>) {
        self.left -= 1;
        (self.visit)(key, value);
    }

    /// `pieces` is at the first member.
    #[inline(always)]
    fn in_pieces(&mut self, mut pieces: Pieces<'a>) -> Option<()> {
        while self.left > 0 {
            let last_key = if let Some(run) = pieces.next_shared() {
                let may_match = self.wanted.may_be_in(run.summary());
                let last_key = if may_match { self.in_run(run) } else { None };
                if !run.ends_in_key() {
                    continue;
                }
                last_key
            } else {
                let Piece::Literal([key @ .., b':']) = pieces.next()? else { return None };
                self.wanted.pick(key)
            };
            match last_key {
                Some(key) => self.found(key, Node::read(&mut pieces)?),
                None => _ = pieces.skip_item(),
            }
        }
        Some(())
    }

    /// What a path leads through varies between objects, so its key is mostly the one that ends a run. If only one
    /// match is left, the rest of the run need not be read then.
    #[inline(always)]
    fn in_run(&mut self, run: Fragment<'a>) -> Option<W::Match> {
        let last = if self.left == 1 && run.ends_in_key() { self.wanted.pick_last(run.text()) } else { None };
        last.or_else(|| self.in_shared(run.text(), run.outline()))
    }

    /// Searches an object or a run. Returns the match for a last key whose value is not in the text.
    #[inline(always)]
    fn in_shared(&mut self, text: &'a [u8], outline: Option<Outline<'a>>) -> Option<W::Match> {
        let Some(outline) = outline else { return self.in_text(text, Node::Part) };
        for (index, entry) in outline.items().iter().enumerate() {
            if self.wanted.may_be_in(entry.summary)
                && let Some(key) = self.wanted.pick(entry.key(text))
            {
                match entry.value(text) {
                    [] => return Some(key),
                    value => self.found(key, Node::part(value, outline.of_item(index))),
                }
                if self.left == 0 {
                    break;
                }
            }
        }
        None
    }

    #[inline(always)]
    fn in_text(&mut self, text: &'a [u8], node: impl Fn(&'a [u8]) -> Node<'a>) -> Option<W::Match> {
        let mut cursor = Cursor::new(text);
        cursor.eat(b'{');
        while self.left > 0 {
            let key = self.wanted.pick(cursor.key()?);
            if cursor.is_empty() {
                return key;
            }
            let value = cursor.value()?;
            if let Some(key) = key {
                self.found(key, node(value));
            }
        }
        None
    }
}

impl<'a> Node<'a> {
    #[inline(always)]
    fn part(text: &'a [u8], outline: Option<Outline<'a>>) -> Self {
        outline.map_or(Self::Part(text), |outline| Self::Outlined(text, outline))
    }

    #[inline(always)]
    fn outline(self) -> Option<Outline<'a>> {
        match self {
            Self::Shared(fragment) => fragment.outline(),
            Self::Outlined(_, outline) => Some(outline),
            _ => None,
        }
    }

    /// Visits the wanted members in their order, if this is an object.
    #[inline(always)]
    pub fn search<W: Wanted>(self, wanted: W, visit: impl FnMut(W::Match, Self)) {
        let mut search = Search { wanted, visit, left: usize::MAX };
        match self {
            Self::Tree(b'{', mut pieces) => {
                if pieces.opens_unique_keys() {
                    search.left = wanted.count();
                }
                pieces.next();
                search.in_pieces(pieces);
            }
            Self::Shared(fragment) if !wanted.may_be_in(fragment.summary()) => {}
            Self::Literal(text) if Cursor::new(text).peek() == Some(b'{') => _ = search.in_text(text, Self::Literal),
            _ if let Some(text @ [b'{', ..]) = self.text() => {
                let outline = self.outline();
                if outline.is_some_and(|outline| !outline.may_repeat_keys()) {
                    search.left = wanted.count();
                }
                search.in_shared(text, outline);
            }
            _ => {}
        }
    }

    /// The value of the last member with this name.
    pub fn member(self, name: &Name<'_>) -> Option<Self> {
        let mut found = None;
        self.search(name, |(), value| found = Some(value));
        found
    }

    /// The member or the element that a segment of a pointer names.
    #[inline]
    pub fn child(self, name: &Name<'_>) -> Option<Self> {
        self.member(name).or_else(|| self.outlined_elements().nth(json::array_index(name.as_str())?))
    }

    /// The elements, with what outlines they have, for lookups that go on inside them.
    pub fn outlined_elements(self) -> impl Iterator<Item = Self> {
        let outlined = self.text().filter(|text| text.starts_with(b"[")).and_then(|text| Some((text, self.outline()?)));
        let (mut items, mut positions) = (self.items(b'[').unwrap_or_default(), 0..);
        std::iter::from_fn(move || {
            let Some((text, outline)) = outlined else { return items.next_element() };
            let index = positions.next()?;
            Some(Self::part(outline.items().get(index)?.value(text), outline.of_item(index)))
        })
    }
}
