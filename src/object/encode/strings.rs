//! Finds the shortest form for a string that is not shared.

use super::Encoder;
use crate::{
    json::hex,
    object::{
        node::Node,
        tape::{self, Fragment, Hash, Own, Template},
    },
};
use std::{borrow::Cow, ops::Range};

/// The strings that are compared with their guess. Longer ones have enough in themselves for lz4 to refer to.
const COMPARED: Range<usize> = 20..32 * 1024;
/// A shorter string gains too little from a delta.
const MIN_DELTA: usize = 256;
/// How long a delta may be, for the length of its string: to be stored at all; to end the search for a better base; and
/// to show that the string deserves to be a base itself.
const USEFUL_PERCENT: usize = 50;
const CLOSE_PERCENT: usize = 25;
const NEW_BASE_PERCENT: usize = 20;
/// A template with no more words than this cannot be bettered by much.
const FEW_WORDS: usize = 8;

/// A template that is not shared yet.
struct Missed {
    hash: Hash,
    len: usize,
    words_len: usize,
}

impl<'a> Encoder<'a> {
    /// Stores a valid string.
    pub(super) fn string(&mut self, text: &[u8], guess: Option<Node<'a>>) {
        if self.tape.regular(text) {
            return;
        }
        let mut missed = [None, None];
        if let Some((start, digest)) = hex::split_digest(&text[1..text.len() - 1], tape::MAX_DIGEST) {
            if !self.try_template(Template::of_digest(start, digest), &mut missed[0]) && !self.tape.hex(start, digest) {
                self.without_template(text, guess);
            }
        } else {
            let general = Template::of_words(text, self.own.get(Own::Name));
            let to_beat = general.as_ref().map_or(text.len() / 2, |general| general.words.len());
            let special = (to_beat > FEW_WORDS && COMPARED.contains(&text.len()))
                .then(|| guess.filter(|guess| !matches!(guess, Node::Packed(packed) if packed.is_compressed())))
                .and_then(|guess| Template::of_difference(text, &self.text_of(guess?)?, to_beat));
            if !self.try_template(special, &mut missed[0]) && !self.try_template(general, &mut missed[1]) {
                self.without_template(text, guess);
            }
        }
        for Missed { hash, len, words_len } in missed.into_iter().flatten() {
            self.tape.credit(hash, len, self.tape.last_len().saturating_sub(words_len + 2));
        }
    }

    fn try_template(&mut self, template: Option<Template>, missed: &mut Option<Missed>) -> bool {
        let Some(template) = template else { return false };
        let note = |hash| *missed = Some(Missed { hash, len: template.text.len(), words_len: template.words.len() });
        self.tape.template(&template).map_err(note).is_ok()
    }

    /// The JSON of a guess, if that is a string which is not too long to expand.
    fn text_of(&self, guess: Node<'a>) -> Option<Cow<'a, [u8]>> {
        let text = match guess {
            Node::Packed(packed) if packed.expanded_len().is_none_or(|len| len < COMPARED.end) => {
                self.similar?.expand(guess).into()
            }
            _ => Cow::Borrowed(guess.text()?),
        };
        text.starts_with(b"\"").then_some(text)
    }

    fn without_template(&mut self, text: &[u8], guess: Option<Node<'a>>) {
        let may_be_delta = text.len() >= MIN_DELTA && COMPARED.contains(&text.len());
        if !(guess.is_some_and(|guess| may_be_delta && self.try_delta(text, guess)) || self.tape.compressed(text)) {
            self.tape.literal(text);
        }
    }

    /// Stores a string as its difference from the fragment that the guess refers to. If the string is far more like
    /// the guess itself, it becomes the fragment that the next objects will refer to.
    fn try_delta(&mut self, text: &[u8], guess: Node<'a>) -> bool {
        let base = match guess {
            Node::Shared(fragment) => Some(fragment),
            Node::Packed(packed) => packed.base(),
            _ => None,
        };
        // A string keeps its base alive, so the base must not be much longer.
        let base = base.filter(|base: &Fragment<'_>| base.text().len() <= text.len() * 3 / 2);
        let delta = base.map(|base| (base, tape::delta(text, base.text())));
        let is_within = |delta: &[u8], percent: usize| delta.len() * 100 <= text.len() * percent;
        let is_close = delta.as_ref().is_some_and(|(_, delta)| is_within(delta, CLOSE_PERCENT));
        if !is_close
            && !self.is_update
            && !matches!(guess, Node::Shared(_))
            && self.text_of(guess).is_some_and(|other| is_within(&tape::delta(text, &other), NEW_BASE_PERCENT))
        {
            return self.tape.share(text);
        }
        delta.is_some_and(|(base, delta)| is_within(&delta, USEFUL_PERCENT) && self.tape.delta(base, &delta))
    }
}
