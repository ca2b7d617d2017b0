//! Turns compact JSON into a tape, validating it on the way.
//!
//! The encoder walks a similar object beside the input: the previous version, or else a neighbour. What that object has
//! at the current place is the *guess*. Where a guess matches, the bytes are known to be valid and are neither parsed
//! nor hashed. Elsewhere keys and values are looked up in the dictionary one by one, and stretches that agree with the
//! guess are merged into runs. A value that differs ends a run, so runs come to cover what objects have in common, with
//! gaps where they vary.
//!
//! This file stores one value. `items` goes through a container, `guesses` keeps the similar object in step, and
//! `strings` packs the strings that are not shared.

mod guesses;
mod items;
mod strings;

use super::{
    Stored,
    node::{Items, Node},
    tape::{Builder, Hash, MAX_OPEN, MIN_LZ4, Own, OwnTexts, Piece, Sighting, Tape, Target},
};
use crate::{
    json::{self, Invalid},
    wire::Head,
};

/// Containers from this level down are kept as text, which bounds the recursion.
const MAX_LEVEL: usize = MAX_OPEN;
/// A deeper value is never shared. Any object may use any fragment, so one deep fragment would raise the bound on the
/// depth of them all.
const MAX_SHARED_DEPTH: usize = 100;
/// Text this short takes less room than a fragment would save, so it is shared only as part of a run.
const TINY: usize = 5;
/// A long container at this level is compressed if it shares little. A lookup inside it has to expand it, so the level
/// is below what most programs read: a version's schema in a CRD, or a container's arguments in a Pod. A list of
/// objects is spared, since a Deployment has its containers there.
const COMPRESSED_LEVEL: usize = 4;

/// The object that the input is compared with.
#[derive(Clone, Copy)]
pub(super) enum Similar<'a> {
    PreviousVersion(&'a Stored),
    Neighbour(&'a Stored),
    None,
}

/// Returns the tape, and a depth that the object does not exceed, which is exact if it is more than `exact_above`.
/// Whitespace counts as a syntax error.
pub(super) fn encode<'a>(
    mut tape: Builder<'a>,
    json: &'a [u8],
    head: &'a Head,
    similar: Similar<'a>,
    max_depth: usize,
    exact_above: usize,
) -> Result<(Tape, usize), Invalid> {
    let own = OwnTexts::new(head.name(), head.uid(), head.version());
    let (guess, depth) = match similar {
        Similar::PreviousVersion(previous) => {
            previous.tape.prefetch();
            if let Some(tape) = tape.repeat(&previous.tape, json, &own) {
                return Ok((tape, previous.depth_bound()));
            }
            // Its literals are copied unseen.
            (Node::at(previous.tape.pieces()), previous.depth_bound())
        }
        Similar::Neighbour(neighbour) => (Node::at(neighbour.tape.pieces()), 0),
        Similar::None => (None, 0),
    };
    let is_update = matches!(similar, Similar::PreviousVersion(_));
    let similar = match similar {
        Similar::PreviousVersion(similar) | Similar::Neighbour(similar) => Some(similar),
        Similar::None => None,
    };
    let mut encoder = Encoder { json, at: 0, tape, own, similar, is_update, max_depth, depth, lookups: 0, stamps: 0 };
    encoder.value(guess, Place { level: 0, in_array: false, in_element: false, in_labels: false })?;
    if encoder.at != json.len() {
        return Err(encoder.syntax());
    }
    // Fragments and tiny literals are not looked into, so any of them may be the deepest one, at the lowest level.
    let mut depth = encoder.depth.max(MAX_LEVEL + encoder.tape.note_depth(TINY / 2));
    if depth > max_depth.min(exact_above) {
        depth = json::validate(json, max_depth)?.depth;
    }
    Ok((encoder.tape.finish(), depth))
}

struct Encoder<'a> {
    json: &'a [u8],
    at: usize,
    tape: Builder<'a>,
    own: OwnTexts<'a>,
    similar: Option<&'a Stored>,
    is_update: bool,
    max_depth: usize,
    /// No literal reaches deeper.
    depth: usize,
    /// Counts visits to the dictionary. Where an update needed none, there is nothing new to merge.
    lookups: usize,
    /// Counts timestamps and the like. A container with any is not shared whole: they would be the first to change.
    stamps: usize,
}

#[derive(Clone, Copy)]
struct Place {
    level: usize,
    in_array: bool,
    /// The container that the value is in lies in an array.
    in_element: bool,
    /// Label values are not packed, so that they can be borrowed.
    in_labels: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Fit {
    /// Shared, and no different in the similar object: it may be merged with the pieces around it.
    Common,
    Apart,
}

/// How far the encoder had got.
#[derive(Clone, Copy, Default)]
struct Position {
    at: usize,
    lookups: usize,
}

impl<'a> Encoder<'a> {
    fn syntax(&self) -> Invalid {
        Invalid::Syntax { at: self.at }
    }

    #[inline(always)]
    fn position(&self) -> Position {
        Position { at: self.at, lookups: self.lookups }
    }

    #[inline(always)]
    fn rest(&self) -> &'a [u8] {
        &self.json[self.at..]
    }

    /// Steps over `text` if the input goes on with it, and not with a longer number.
    #[inline(always)]
    fn eat(&mut self, text: &[u8]) -> bool {
        let end = self.at + text.len();
        let ends_there = text.last() == Some(&b':') || matches!(self.json.get(end), None | Some(b',' | b'}' | b']'));
        let found = ends_there && self.json.get(self.at..end).is_some_and(|input| json::same(input, text));
        if found {
            self.at = end;
        }
        found
    }

    #[inline(always)]
    fn reuse_literal(&mut self, text: &[u8]) -> Option<Fit> {
        // What a neighbour has too may deserve sharing, so it takes the long way.
        if !(self.is_update || text.len() <= TINY) || !self.eat(text) {
            return None;
        }
        self.tape.literal(text);
        Some(if text.len() <= TINY { Fit::Common } else { Fit::Apart })
    }

    /// Copies the next piece of the similar container, if the input goes on with it.
    #[inline(always)]
    fn reuse_piece(&mut self, guesses: &mut Items<'a>) -> Option<Fit> {
        guesses.take_piece(|piece| match piece {
            Piece::Shared(fragment) if self.eat(fragment.text()) => {
                self.tape.shared(fragment);
                Some(Fit::Common)
            }
            Piece::Literal(text) => self.reuse_literal(text),
            _ => None,
        })
    }

    /// Copies a guess that is one piece, if the input goes on with it.
    #[inline(always)]
    fn reuse_value(&mut self, guess: Node<'a>) -> Option<Fit> {
        match guess {
            Node::Shared(fragment) if self.eat(fragment.text()) => {
                self.tape.shared(fragment);
                Some(Fit::Common)
            }
            Node::Literal(text) => self.reuse_literal(text),
            Node::Packed(packed) if self.is_update => {
                let len = packed.starts(self.rest(), self.own.get(Own::Name))?;
                self.tape.packed(packed);
                Some(self.stamp(len))
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn value(&mut self, guess: Option<Node<'a>>, place: Place) -> Result<Fit, Invalid> {
        if let Some(fit) = guess.and_then(|guess| self.reuse_value(guess)) {
            return Ok(fit);
        }
        match self.rest() {
            [b'{', b'}', ..] | [b'[', b']', ..] => Ok(self.scalar(2, guess, place)),
            [b'{' | b'[', ..] => self.nested(guess, place),
            rest => {
                if !place.in_labels
                    && let Some(len) = self.tape.time(rest)
                {
                    return Ok(self.stamp(len));
                }
                let len = json::checked_scalar_end(rest).ok_or(self.syntax())?;
                Ok(self.scalar(len, guess, place))
            }
        }
    }

    /// Steps over something that has been stored and is the object's alone.
    fn stamp(&mut self, len: usize) -> Fit {
        self.at += len;
        self.stamps += 1;
        Fit::Apart
    }

    fn scalar(&mut self, len: usize, guess: Option<Node<'a>>, place: Place) -> Fit {
        let text = &self.rest()[..len];
        if let Some(own) = self.own_string(text, place) {
            self.tape.own(own);
            return self.stamp(len);
        }
        let store = |encoder: &mut Self| match text {
            [b'"', ..] if !place.in_labels => encoder.string(text, guess),
            _ => encoder.tape.literal(text),
        };
        match self.token(len, true, store) {
            // The guess may be another element, as conditions come in any order, so it says little about what varies.
            Fit::Common if place.in_element => Fit::Common,
            Fit::Common => agreement(text, guess),
            Fit::Apart => Fit::Apart,
        }
    }

    fn own_string(&self, text: &[u8], place: Place) -> Option<Own> {
        let [b'"', contents @ .., b'"'] = text else { return None };
        // Elsewhere, a string that equals the resourceVersion does so by chance. `diff` relies on this level.
        let candidates = if place.level == 2 { &[Own::Name, Own::Uid, Own::Version][..] } else { &[Own::Name] };
        candidates.iter().copied().find(|&own| self.own.get(own).is_some_and(|own| json::same(own, contents)))
    }

    /// Stores the next `len` bytes, which are a valid scalar or a valid key with its colon. `store` is for a text
    /// that is not shared.
    fn token(&mut self, len: usize, is_value: bool, store: impl FnOnce(&mut Self)) -> Fit {
        let text = &self.rest()[..len];
        self.at += len;
        self.lookups += 1;
        if len <= TINY {
            self.tape.literal(text);
            return Fit::Common;
        }
        let hash = match self.tape.sight(text, Target::End) {
            Sighting::Shared => return Fit::Common,
            Sighting::Due(hash) if self.tape.admit(hash, text, is_value, Target::End) => return Fit::Common,
            Sighting::Due(hash) | Sighting::Rare(hash) => hash,
        };
        store(self);
        self.tape.credit(hash, len, self.tape.last_len());
        Fit::Apart
    }

    /// Stores an object or array that is not empty, in the cheapest way that is likely to work.
    fn nested(&mut self, guess: Option<Node<'a>>, place: Place) -> Result<Fit, Invalid> {
        if let Some(len) = self.restamp(guess, place) {
            Ok(self.stamp(len))
        } else if self.is_likely_to_vary(guess, place) {
            self.items_then_whole(guess, place)
        } else {
            self.whole_then_items(guess, place)
        }
    }

    /// Copies the guess, if the input differs from it only in timestamps and identity.
    #[inline(always)]
    fn restamp(&mut self, guess: Option<Node<'a>>, place: Place) -> Option<usize> {
        let Node::Tree(_, pieces) = guess? else { return None };
        // For the root of an update, `Builder::repeat` has tried this already.
        let is_untried = place.level > 0 || !self.is_update;
        is_untried.then(|| self.tape.restamp(pieces, &self.json[self.at..], &self.own, self.is_update))?
    }

    /// If so, finding the container's end and hashing it for a lookup would most likely be wasted.
    #[inline(always)]
    fn is_likely_to_vary(&self, guess: Option<Node<'a>>, place: Place) -> bool {
        let guess_varies = matches!(guess, Some(Node::Tree(opener, _)) if opener == self.json[self.at]);
        // The root has the object's name in it. A neighbour's element at the same position says little.
        place.level == 0 || (guess_varies && (self.is_update || !place.in_array))
    }

    /// Stores the items, and tries to share the whole only if none of them turned out to vary.
    fn items_then_whole(&mut self, guess: Option<Node<'a>>, place: Place) -> Result<Fit, Invalid> {
        let start = self.position();
        let all_common = self.container(guess, place)?;
        let text = &self.json[start.at..self.at];
        if all_common && place.level > 0 && self.has_news_since(start) {
            self.lookups += 1;
            match self.tape.sight(text, Target::Last) {
                Sighting::Shared => return Ok(Fit::Common),
                Sighting::Due(hash) if self.admit_value(hash, text, place, Target::Last)? => return Ok(Fit::Common),
                Sighting::Due(_) => {}
                Sighting::Rare(hash) => self.tape.credit(hash, text.len(), self.tape.last_len()),
            }
        }
        self.shorten(text, place);
        Ok(Fit::Apart)
    }

    /// Looks the whole container up, and stores its items only if it is not shared.
    fn whole_then_items(&mut self, guess: Option<Node<'a>>, place: Place) -> Result<Fit, Invalid> {
        let text = &self.rest()[..json::value_end(self.rest()).ok_or(self.syntax())?];
        self.lookups += 1;
        let (is_shared, mut rare) = match self.tape.sight(text, Target::End) {
            Sighting::Shared => (true, None),
            Sighting::Due(hash) => (self.admit_value(hash, text, place, Target::End)?, None),
            Sighting::Rare(hash) => (false, Some(hash)),
        };
        if is_shared {
            self.at += text.len();
            return Ok(agreement(text, guess));
        }
        if place.level == MAX_LEVEL {
            self.validate(text, place)?;
            self.tape.literal(text);
            self.at += text.len();
        } else {
            let (admitted_before, stamps_before) = (self.tape.admitted_len(), self.stamps);
            self.container(guess, place)?;
            rare = rare.filter(|_| self.stamps == stamps_before);
            // The parts of an element can earn their place before the whole does, if its credit was overwritten. When
            // two thirds of it just did, the whole takes their place at little more cost.
            let is_mostly_new = (self.tape.admitted_len() - admitted_before) * 3 >= text.len() * 2;
            if let Some(hash) = rare.filter(|_| place.in_array && is_mostly_new)
                && self.admit_value(hash, text, place, Target::Last)?
            {
                return Ok(agreement(text, guess));
            }
            self.shorten(text, place);
        }
        if let Some(hash) = rare {
            self.tape.credit(hash, text.len(), self.tape.last_len());
        }
        Ok(Fit::Apart)
    }

    /// An update that has only copied pieces would find the dictionary as the previous version left it.
    fn has_news_since(&self, start: Position) -> bool {
        !self.is_update || start.lookups != self.lookups
    }

    /// Returns whether the container is now shared.
    fn admit_value(&mut self, hash: Hash, text: &[u8], place: Place, target: Target) -> Result<bool, Invalid> {
        let depth = self.validate(text, place)?;
        if depth > MAX_SHARED_DEPTH {
            return Ok(false);
        }
        self.tape.note_depth(depth);
        Ok(self.tape.admit(hash, text, true, target))
    }

    /// Checks a container that is to be kept as text, and returns its depth.
    fn validate(&mut self, text: &[u8], place: Place) -> Result<usize, Invalid> {
        let shape = json::validate(text, self.max_depth.saturating_sub(place.level))?;
        self.depth = self.depth.max(place.level + shape.depth);
        if shape.spaced { Err(self.syntax()) } else { Ok(shape.depth) }
    }

    /// Keeps a container that shares nothing from costing more than its text, and compresses it if it is long.
    #[inline]
    fn shorten(&mut self, text: &[u8], place: Place) {
        if self.tape.last_len() > text.len() {
            self.tape.drop_last();
            self.tape.literal(text);
        }
        let len = self.tape.last_len();
        if place.level == COMPRESSED_LEVEL && len >= MIN_LZ4.max(text.len() / 2) && !text.starts_with(b"[{") {
            self.tape.compress_last(text, len / 4 * 3);
        }
    }
}

/// The fit of a shared value. One that the similar object spells otherwise varies, and so must stay out of runs.
fn agreement(text: &[u8], guess: Option<Node<'_>>) -> Fit {
    let agrees = guess.is_none_or(|guess| guess.text().is_some_and(|guess| json::same(guess, text)));
    if agrees { Fit::Common } else { Fit::Apart }
}
