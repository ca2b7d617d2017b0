//! Turns compact JSON into a tape, validating it on the way.
//!
//! The encoder walks a similar object beside the input: the previous version, or else a neighbour. Where a piece of
//! that object matches, the bytes are known to be valid and are neither parsed nor hashed. Elsewhere keys and values
//! are looked up in the dictionary one by one, and stretches that agree with the similar object are merged into runs.
//! A value that differs ends a run, so runs come to cover what objects have in common, with gaps where they vary.

use super::{
    node::{Items, Node},
    tape::{Builder, FragmentId, Hash, Mark, Own, OwnTexts, Piece, Sighting, Tape},
};
use crate::{
    json::{self, Invalid},
    wire::Head,
};

/// Containers below this level are kept as text, which bounds the recursion.
const MAX_LEVEL: usize = 12;
/// Text this short is shared only as part of a run.
const TINY: usize = 5;
/// How many members of the similar object are searched for a key, and how often that may fail in one container.
const LOOKAHEAD: usize = 4;
const MAX_MISSES: usize = 12;
/// How many elements of the similar array are searched for one with the same name, and how often in one array.
const MAX_NAMESAKES: usize = 16;

/// The object that the input is compared with.
#[derive(Clone, Copy)]
pub(super) enum Similar<'a> {
    PreviousVersion(&'a Tape),
    Neighbour(&'a Tape),
    None,
}

/// Returns the tape, and a depth that the object does not exceed. Whitespace counts as a syntax error.
pub(super) fn encode<'a>(
    mut tape: Builder<'a>,
    json: &'a [u8],
    head: &'a Head,
    similar: Similar<'a>,
    max_depth: usize,
) -> Result<(Tape, usize), Invalid> {
    let own = OwnTexts::new(head.name(), head.uid(), head.version());
    let guess = match similar {
        Similar::PreviousVersion(previous) => {
            let depth = MAX_LEVEL + tape.note_depth(1);
            if depth <= max_depth
                && let Some(tape) = tape.repeat(previous, json, &own)
            {
                return Ok((tape, depth));
            }
            Node::at(previous.pieces())
        }
        Similar::Neighbour(neighbour) => Node::at(neighbour.pieces()),
        Similar::None => None,
    };
    let is_update = matches!(similar, Similar::PreviousVersion(_));
    let mut encoder = Encoder { json, at: 0, tape, own, is_update, max_depth, lookups: 0, stamps: 0 };
    encoder.value(guess, Place { level: 0, in_array: false, in_labels: false })?;
    if encoder.at != json.len() {
        return Err(encoder.syntax());
    }
    let mut depth = MAX_LEVEL + encoder.tape.note_depth(1);
    if depth > max_depth {
        depth = json::validate(json, max_depth)?.depth;
    }
    Ok((encoder.tape.finish(), depth))
}

struct Encoder<'a> {
    json: &'a [u8],
    at: usize,
    tape: Builder<'a>,
    own: OwnTexts<'a>,
    is_update: bool,
    max_depth: usize,
    /// Counts visits to the dictionary. Where an update needed none, there is nothing new to merge.
    lookups: usize,
    /// Counts timestamps and the like. A container with any is not shared whole: they would be the first to change.
    stamps: usize,
}

#[derive(Clone, Copy)]
struct Place {
    level: usize,
    in_array: bool,
    /// Label values are not packed, so that they can be borrowed.
    in_labels: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Fit {
    /// Shared, and no different in the similar object: it may be merged with the pieces around it.
    Common,
    Apart,
}

/// A place in both the tape and the input.
#[derive(Clone, Copy)]
struct Position {
    mark: Mark,
    at: usize,
    lookups: usize,
}

/// Adjacent common pieces of one container.
struct Run {
    start: Position,
    end: Position,
    pieces: usize,
}

impl<'a> Encoder<'a> {
    fn syntax(&self) -> Invalid {
        Invalid::Syntax { at: self.at }
    }

    #[inline(always)]
    fn position(&self) -> Position {
        Position { mark: self.tape.mark(), at: self.at, lookups: self.lookups }
    }

    /// Steps over `text` if the input goes on with it, and not with a longer number.
    #[inline(always)]
    fn eat(&mut self, text: &[u8]) -> bool {
        let end = self.at + text.len();
        let ends_there = text.last() == Some(&b':') || matches!(self.json.get(end), None | Some(b',' | b'}' | b']'));
        let found = ends_there && self.json.get(self.at..end) == Some(text);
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
            Piece::Shared(fragment) if self.eat(fragment.text) => {
                self.tape.shared(fragment.id);
                Some(Fit::Common)
            }
            Piece::Literal(text) => self.reuse_literal(text),
            _ => None,
        })
    }

    #[inline(always)]
    fn value(&mut self, guess: Option<Node<'a>>, place: Place) -> Result<Fit, Invalid> {
        match guess {
            Some(Node::Shared(fragment)) if self.eat(fragment.text) => {
                self.tape.shared(fragment.id);
                return Ok(Fit::Common);
            }
            Some(Node::Literal(text)) if let Some(fit) = self.reuse_literal(text) => return Ok(fit),
            Some(Node::Packed(packed))
                if self.is_update
                    && let Some(len) = packed.starts(&self.json[self.at..], self.own.get(Own::Name)) =>
            {
                self.tape.packed(packed);
                return Ok(self.stamp(len));
            }
            _ => {}
        }
        match self.json[self.at..] {
            [b'{', b'}', ..] | [b'[', b']', ..] => Ok(self.scalar(2, guess, place)),
            [opener @ (b'{' | b'['), ..] => self.nested(opener, guess, place),
            ref rest => {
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
        let text = &self.json[self.at..][..len];
        if let Some(own) = self.own_string(text, place) {
            self.tape.own(own);
            return self.stamp(len);
        }
        match self.token(len, true, !place.in_labels) {
            Fit::Common => agreement(text, guess),
            Fit::Apart => Fit::Apart,
        }
    }

    fn own_string(&self, text: &[u8], place: Place) -> Option<Own> {
        let [b'"', contents @ .., b'"'] = text else { return None };
        // Elsewhere, a string that equals the resourceVersion does so by chance.
        let candidates = if place.level == 2 { &[Own::Name, Own::Uid, Own::Version][..] } else { &[Own::Name] };
        candidates.iter().copied().find(|&own| self.own.get(own) == Some(contents))
    }

    /// Stores the next `len` bytes, which are a valid scalar or a valid key with its colon.
    fn token(&mut self, len: usize, is_value: bool, may_pack: bool) -> Fit {
        let text = &self.json[self.at..][..len];
        self.at += len;
        self.lookups += 1;
        if len <= TINY {
            self.tape.literal(text);
            return Fit::Common;
        }
        let hash = match self.tape.sight(text) {
            Sighting::Shared(id) => return self.push_shared(id),
            Sighting::Due(hash) if let Some(id) = self.tape.admit(hash, text, is_value) => return self.push_shared(id),
            Sighting::Due(hash) | Sighting::Rare(hash) => hash,
        };
        let start = self.tape.mark();
        if !(may_pack && (self.tape.hex(text) || self.tape.template(text, self.own.get(Own::Name)))) {
            self.tape.literal(text);
        }
        self.tape.credit(hash, len, self.tape.len_between(start, self.tape.mark()));
        Fit::Apart
    }

    fn push_shared(&mut self, id: FragmentId<'a>) -> Fit {
        self.tape.shared(id);
        Fit::Common
    }

    /// Stores an object or array that is not empty.
    fn nested(&mut self, opener: u8, guess: Option<Node<'a>>, place: Place) -> Result<Fit, Invalid> {
        if let Some(Node::Tree(_, pieces)) = guess
            // The root of an update is replayed only by `Builder::repeat`.
            && (place.level > 0 || !self.is_update)
            && let Some(len) = self.tape.replay(pieces, &self.json[self.at..], &self.own, self.is_update)
        {
            return Ok(self.stamp(len));
        }
        let start = self.position();
        let guesses = guess.and_then(|guess| guess.items(opener));
        // A container that varies in the similar object is likely to vary here, so looking it up would be wasted.
        // But a neighbour's element at the same position says little.
        let varies = matches!(guess, Some(Node::Tree(..))) && (self.is_update || !place.in_array);
        if place.level == 0 || (varies && guesses.is_some()) {
            let all_common = self.container(opener, guesses.unwrap_or_default(), place)?;
            if all_common
                && place.level > 0
                && self.may_merge_since(start)
                && self.merge(start, self.position(), true)?
            {
                return Ok(Fit::Common);
            }
            self.flatten_if_smaller(start);
            return Ok(Fit::Apart);
        }
        let rest = &self.json[self.at..];
        let text = &rest[..json::value_end(rest).ok_or(self.syntax())?];
        self.lookups += 1;
        let (shared, mut hash) = match self.tape.sight(text) {
            Sighting::Shared(id) => (Some(id), None),
            Sighting::Due(hash) => (self.admit_value(hash, text, place.level)?, None),
            Sighting::Rare(hash) => (None, Some(hash)),
        };
        if let Some(id) = shared {
            self.tape.shared(id);
            self.at += text.len();
            return Ok(agreement(text, guess));
        }
        if place.level < MAX_LEVEL {
            let (admitted_before, stamps_before) = (self.tape.admitted_len(), self.stamps);
            self.container(opener, guesses.unwrap_or_default(), place)?;
            hash = hash.filter(|_| self.stamps == stamps_before);
            // The parts of an element can earn their place before the whole does, if its credit was overwritten.
            let is_mostly_new = (self.tape.admitted_len() - admitted_before) * 3 >= text.len() * 2;
            if let Some(hash) = hash.filter(|_| place.in_array && is_mostly_new)
                && let Some(id) = self.admit_value(hash, text, place.level)?
            {
                self.tape.replace(start.mark, self.tape.mark(), id);
                return Ok(agreement(text, guess));
            }
            self.flatten_if_smaller(start);
        } else {
            self.validate(text, place.level)?;
            self.tape.literal(text);
            self.at += text.len();
        }
        if let Some(hash) = hash {
            self.tape.credit(hash, text.len(), self.tape.len_between(start.mark, self.tape.mark()));
        }
        Ok(Fit::Apart)
    }

    /// Elements are mostly named by their first member, and some arrays have no fixed order. So if the element at this
    /// position has another name, one with the same name is a better guess, and failing that none is.
    fn namesake(&self, guess: Option<Node<'a>>, mut elements: Items<'a>) -> Option<Node<'a>> {
        let (Some(tree @ Node::Tree(b'{', _)), Some(input)) = (guess, self.json[self.at..].strip_prefix(b"{")) else {
            return guess;
        };
        let has_same_name = |mut members: Items<'a>| {
            let (key, value) = members.next_member()?;
            let rest = input.strip_prefix(key)?.strip_prefix(b":")?;
            value.text().is_none_or(|text| rest.starts_with(text)).then_some(())
        };
        let starts_alike = |mut members: Items<'a>| {
            members.take_piece(|piece| {
                matches!(piece, Piece::Shared(first) if input.starts_with(first.text)).then_some(())
            })
        };
        let others = std::iter::from_fn(|| elements.next_element())
            .take(MAX_NAMESAKES)
            .filter(|other| matches!(other, Node::Tree(..)) && other.items(b'{').and_then(starts_alike).is_some());
        [tree].into_iter().chain(others).find(|element| element.items(b'{').and_then(has_same_name).is_some())
    }

    fn admit_value(&mut self, hash: Hash, text: &[u8], level: usize) -> Result<Option<FragmentId<'a>>, Invalid> {
        self.validate(text, level)?;
        Ok(self.tape.admit(hash, text, true))
    }

    fn validate(&mut self, text: &[u8], level: usize) -> Result<(), Invalid> {
        let shape = json::validate(text, self.max_depth.saturating_sub(level))?;
        self.tape.note_depth(shape.depth);
        if shape.spaced { Err(self.syntax()) } else { Ok(()) }
    }

    /// Keeps an object that shares nothing from costing more than its JSON.
    #[inline]
    fn flatten_if_smaller(&mut self, start: Position) {
        if self.tape.len_between(start.mark, self.tape.mark()) > self.at - start.at {
            self.tape.cut(start.mark);
            self.tape.literal(&self.json[start.at..self.at]);
        }
    }

    /// Stores a container item by item, and returns whether all of it is common. If so, nothing in it was merged.
    fn container(&mut self, opener: u8, mut guesses: Items<'a>, place: Place) -> Result<bool, Invalid> {
        let open = self.tape.mark();
        self.tape.open(opener);
        self.at += 1;
        let (mut run, mut all_common) = (Run { start: self.position(), end: self.position(), pieces: 0 }, true);
        let inside = Place { level: place.level + 1, in_array: opener == b'[', ..place };
        let (all_guesses, mut misses, mut before_insertion) = (guesses, 0, None);
        loop {
            let start = self.position();
            let mut reused = self.reuse_piece(&mut guesses);
            let (fit, value_guess) = if inside.in_array {
                let mut guess = None;
                if reused.is_none() {
                    (reused, guess) = self.realign(&mut guesses, &mut before_insertion);
                    if reused.is_none() && matches!(guess, Some(Node::Tree(..))) && misses < MAX_NAMESAKES {
                        misses += 1;
                        guess = self.namesake(guess, all_guesses);
                    }
                }
                (if let Some(fit) = reused { fit } else { self.value(guess, inside)? }, None)
            } else if let Some(fit) = reused {
                (fit, (self.json[self.at - 1] == b':').then(|| guesses.take_value()))
            } else {
                let (fit, key) = self.key()?;
                (fit, Some(find_member(&mut guesses, key, &mut misses)))
            };
            if run.pieces == 0 {
                run.start = start;
            }
            all_common &= self.extend_or_end(&mut run, fit)?;
            if let Some(guess) = value_guess {
                let in_labels = place.in_labels || (place.level == 1 && self.json[..self.at].ends_with(b"\"labels\":"));
                let value_fit = self.value(guess, Place { in_labels, ..inside })?;
                // A run cannot begin between a key and its value.
                if fit == Fit::Common {
                    all_common &= self.extend_or_end(&mut run, value_fit)?;
                }
            }
            match self.json.get(self.at) {
                Some(b',') => self.at += 1,
                Some(&closer) if closer == opener + 2 => break,
                _ => return Err(self.syntax()),
            }
        }
        if !all_common {
            self.extend_or_end(&mut run, Fit::Apart)?;
        }
        self.at += 1;
        self.tape.close(open);
        Ok(all_common)
    }

    /// After an element that did not match, looks for the place in the previous version where an insertion or a
    /// removal leaves off. Returns how the element was reused there, or else what to compare it with.
    fn realign(
        &mut self,
        guesses: &mut Items<'a>,
        before_insertion: &mut Option<Items<'a>>,
    ) -> (Option<Fit>, Option<Node<'a>>) {
        if !self.is_update {
            return (None, guesses.next_element());
        }
        if let Some(mut earlier) = before_insertion.replace(*guesses)
            && let Some(fit) = self.reuse_piece(&mut earlier)
        {
            *guesses = earlier;
            return (Some(fit), None);
        }
        let guess = guesses.next_element();
        (self.reuse_piece(guesses), guess)
    }

    /// Stores a key with its colon, and returns it without.
    fn key(&mut self) -> Result<(Fit, &'a [u8]), Invalid> {
        let rest = &self.json[self.at..];
        let len = json::checked_string_end(rest).filter(|&len| rest.get(len) == Some(&b':')).ok_or(self.syntax())?;
        Ok((self.token(len + 1, false, false), &rest[..len]))
    }

    /// Adds the latest piece to the run if it is common, and returns whether it is.
    #[inline(always)]
    fn extend_or_end(&mut self, run: &mut Run, fit: Fit) -> Result<bool, Invalid> {
        if fit == Fit::Common {
            run.pieces += 1;
            run.end = self.position();
        } else if std::mem::take(&mut run.pieces) > 1 && self.may_merge_since(run.start) {
            self.merge(run.start, run.end, false)?;
        }
        Ok(fit == Fit::Common)
    }

    fn may_merge_since(&self, start: Position) -> bool {
        !self.is_update || start.lookups != self.lookups
    }

    /// Replaces some common pieces by one, if their text is in the dictionary or has earned a place there.
    fn merge(&mut self, start: Position, end: Position, is_value: bool) -> Result<bool, Invalid> {
        let text = &self.json[start.at..end.at];
        self.lookups += 1;
        let shared = match self.tape.sight(text) {
            Sighting::Shared(id) => Some(id),
            Sighting::Due(hash) if is_value => self.admit_value(hash, text, 0)?,
            // A run is no deeper than its pieces.
            Sighting::Due(hash) => self.tape.admit(hash, text, false),
            Sighting::Rare(hash) => {
                self.tape.credit(hash, text.len(), self.tape.len_between(start.mark, end.mark));
                None
            }
        };
        if let Some(id) = shared {
            self.tape.replace(start.mark, end.mark, id);
        }
        Ok(shared.is_some())
    }
}

fn agreement(text: &[u8], guess: Option<Node<'_>>) -> Fit {
    if guess.is_none_or(|guess| guess.text() == Some(text)) { Fit::Common } else { Fit::Apart }
}

/// Moves past the member with this key, if it is among the next few.
fn find_member<'a>(guesses: &mut Items<'a>, key: &[u8], misses: &mut usize) -> Option<Node<'a>> {
    let mut ahead = *guesses;
    let found = std::iter::from_fn(|| ahead.next_member()).take(LOOKAHEAD).find(|(other, _)| *other == key);
    if found.is_some() {
        *guesses = ahead;
    } else {
        *misses += 1;
        if *misses == MAX_MISSES {
            *guesses = Items::default();
        }
    }
    found.map(|(_, value)| value)
}
