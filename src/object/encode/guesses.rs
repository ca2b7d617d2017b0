//! Keeps the similar container in step with the input when items were added, removed or reordered.
//!
//! A poor guess costs time and sharing, never correctness. Each search is bounded, so that a container which has
//! nothing in common with its guess is still stored in linear time.

use super::{Encoder, Fit};
use crate::{
    json,
    object::{
        node::{Items, Node},
        tape::Piece,
    },
};

/// How many members are searched for a key. Servers write keys in a fixed order, so only omitted ones lie between.
const LOOKAHEAD: usize = 4;
/// After this many keys that were not found, the two objects count as unrelated.
const MAX_MISSES: usize = 12;
/// How many elements are searched for one with the same name, and how often in one array.
const MAX_NAMESAKES: usize = 16;

pub(super) struct MemberGuesses<'a> {
    pub rest: Items<'a>,
    misses: usize,
    /// Each key so far has used up a member of a guess that has no key twice, so they need not be compared.
    pub keys_are_unique: bool,
}

impl<'a> MemberGuesses<'a> {
    #[inline(always)]
    pub fn new(guess: Option<Node<'a>>) -> Self {
        let keys_are_unique = matches!(guess, Some(Node::Tree(_, pieces)) if pieces.opens_unique_keys());
        Self { rest: guess.and_then(|guess| guess.items(b'{')).unwrap_or_default(), misses: 0, keys_are_unique }
    }

    /// Moves past the member with this key, if it is among the next few, and returns its value.
    pub fn find(&mut self, key: &[u8]) -> Option<Node<'a>> {
        let mut ahead = self.rest;
        let found =
            std::iter::from_fn(|| ahead.next_member()).take(LOOKAHEAD).find(|(other, _)| json::same(other, key));
        if found.is_some() {
            self.rest = ahead;
        } else {
            (self.misses, self.keys_are_unique) = (self.misses + 1, false);
            if self.misses == MAX_MISSES {
                self.rest = Items::default();
            }
        }
        found.map(|(_, value)| value)
    }
}

pub(super) struct ElementGuesses<'a> {
    all: Items<'a>,
    rest: Items<'a>,
    /// Where `rest` was at the last element that did not match, in case that one was inserted.
    before_insertion: Option<Items<'a>>,
    searches: usize,
}

impl<'a> ElementGuesses<'a> {
    #[inline(always)]
    pub fn new(guess: Option<Node<'a>>) -> Self {
        let all = guess.and_then(|guess| guess.items(b'[')).unwrap_or_default();
        Self { all, rest: all, before_insertion: None, searches: 0 }
    }

    /// Copies a piece that the input goes on with. Failing that, returns the best guess for the next element.
    #[inline(always)]
    pub fn reuse(&mut self, encoder: &mut Encoder<'a>) -> Result<Fit, Option<Node<'a>>> {
        if let Some(fit) = encoder.reuse_piece(&mut self.rest) {
            return Ok(fit);
        }
        // A neighbour's array is another array, where a previous version's is this one with an edit.
        if !encoder.is_update {
            let guess = self.rest.next_element();
            return Err(self.namesake(guess, encoder.rest()));
        }
        if let Some(fit) = self.resume_after_insertion(encoder) {
            return Ok(fit);
        }
        // If this element was removed, the next one matches.
        let guess = self.rest.next_element();
        encoder.reuse_piece(&mut self.rest).ok_or_else(|| self.namesake(guess, encoder.rest()))
    }

    fn resume_after_insertion(&mut self, encoder: &mut Encoder<'a>) -> Option<Fit> {
        let mut earlier = self.before_insertion.replace(self.rest)?;
        encoder.reuse_piece(&mut earlier).inspect(|_| self.rest = earlier)
    }

    /// Elements are mostly named by their first member, and some arrays have no fixed order. So if the element at this
    /// position has another name, one with the same name is a better guess, and failing that none is.
    #[inline(always)]
    fn namesake(&mut self, guess: Option<Node<'a>>, input: &[u8]) -> Option<Node<'a>> {
        match (guess, input) {
            (Some(tree @ Node::Tree(b'{', _)), [b'{', members @ ..]) if self.searches < MAX_NAMESAKES => {
                self.searches += 1;
                self.search(tree, members)
            }
            _ => guess,
        }
    }

    fn search(&self, same_position: Node<'a>, input: &[u8]) -> Option<Node<'a>> {
        let has_same_name = |mut members: Items<'a>| {
            let (key, value) = members.next_member()?;
            let rest = json::strip_prefix(input, key)?.strip_prefix(b":")?;
            value.text().is_none_or(|text| json::strip_prefix(rest, text).is_some()).then_some(())
        };
        let starts_alike = |mut members: Items<'a>| {
            members.take_piece(|piece| match piece {
                Piece::Shared(first) => json::strip_prefix(input, first.text()),
                _ => None,
            })
        };
        let mut elements = self.all;
        let others = std::iter::from_fn(|| elements.next_element())
            .take(MAX_NAMESAKES)
            .filter(|other| matches!(other, Node::Tree(..)) && other.items(b'{').and_then(starts_alike).is_some());
        [same_position].into_iter().chain(others).find(|element| element.items(b'{').and_then(has_same_name).is_some())
    }
}
