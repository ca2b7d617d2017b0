//! Stores a container item by item, and merges what is common into runs.

use super::{
    Encoder, Fit, Place, Position,
    guesses::{ElementGuesses, MemberGuesses},
};
use crate::{
    json::{self, Invalid},
    object::{
        node::Node,
        tape::{Sighting, Target},
    },
};

/// The common pieces since the last one that was apart.
#[derive(Default)]
struct Run {
    start: Position,
    end: usize,
    pieces: usize,
    /// Whether anything in the container has been apart.
    was_broken: bool,
}

impl<'a> Encoder<'a> {
    /// Stores the container at the input, and returns whether all of it is common. If so nothing in it was merged,
    /// since sharing it whole would be better.
    pub(super) fn container(&mut self, guess: Option<Node<'a>>, place: Place) -> Result<bool, Invalid> {
        let (opener, mut run) = (self.json[self.at], Run::default());
        let inside = Place { level: place.level + 1, in_array: opener == b'[', in_element: place.in_array, ..place };
        self.tape.open(opener);
        let may_repeat_keys = if inside.in_array {
            self.elements(guess, inside, &mut run).map(|()| false)?
        } else {
            self.members(guess, inside, &mut run)?
        };
        if run.was_broken {
            self.end_run(&mut run);
        }
        self.tape.close(may_repeat_keys);
        Ok(!run.was_broken)
    }

    #[inline(always)]
    fn elements(&mut self, guess: Option<Node<'a>>, place: Place, run: &mut Run) -> Result<(), Invalid> {
        let mut guesses = ElementGuesses::new(guess);
        self.at += 1;
        loop {
            let start = self.position();
            let fit = match guesses.reuse(self) {
                Ok(fit) => fit,
                Err(guess) => self.value(guess, place)?,
            };
            self.add_to_run(run, start, fit);
            if !self.has_more(b']')? {
                return Ok(());
            }
        }
    }

    /// Returns whether the object may have a key twice.
    #[inline(always)]
    fn members(&mut self, guess: Option<Node<'a>>, place: Place, run: &mut Run) -> Result<bool, Invalid> {
        let (mut guesses, opener_at) = (MemberGuesses::new(guess), self.at);
        self.at += 1;
        loop {
            let start = self.position();
            // A reused piece may be many members, and may or may not end in a key.
            let (fit, value_guess) = if let Some(fit) = self.reuse_piece(&mut guesses.rest) {
                (fit, (self.json[self.at - 1] == b':').then(|| guesses.rest.take_value()))
            } else {
                let (fit, key) = self.key()?;
                (fit, Some(guesses.find(key)))
            };
            self.add_to_run(run, start, fit);
            if let Some(guess) = value_guess {
                let are_labels = place.level == 2 && self.json[..self.at].ends_with(b"\"labels\":");
                let value_fit = self.value(guess, Place { in_labels: place.in_labels || are_labels, ..place })?;
                // A run cannot begin between a key and its value.
                if fit == Fit::Common {
                    self.add_to_run(run, start, value_fit);
                }
            }
            if !self.has_more(b'}')? {
                return Ok(!guesses.keys_are_unique && json::may_repeat_keys(&self.json[opener_at..self.at]));
            }
        }
    }

    /// Stores a key with its colon, and returns it without.
    fn key(&mut self) -> Result<(Fit, &'a [u8]), Invalid> {
        let rest = self.rest();
        let len = json::checked_string_end(rest).filter(|&len| rest.get(len) == Some(&b':')).ok_or(self.syntax())?;
        Ok((self.token(len + 1, false, |encoder| encoder.tape.literal(&rest[..=len])), &rest[..len]))
    }

    /// Steps over the comma or the closing bracket after an item.
    #[inline(always)]
    fn has_more(&mut self, closer: u8) -> Result<bool, Invalid> {
        let next = *self.json.get(self.at).filter(|&&next| next == b',' || next == closer).ok_or(self.syntax())?;
        self.at += 1;
        Ok(next == b',')
    }

    /// The piece that was just stored, from `start` on, goes on the run if it is common and ends it if not.
    #[inline(always)]
    fn add_to_run(&mut self, run: &mut Run, start: Position, fit: Fit) {
        if fit == Fit::Apart {
            return self.end_run(run);
        }
        if run.pieces == 0 {
            run.start = start;
        }
        (run.pieces, run.end) = (run.pieces + 1, self.at);
        self.tape.extend_run();
    }

    #[inline(always)]
    fn end_run(&mut self, run: &mut Run) {
        run.was_broken = true;
        if std::mem::take(&mut run.pieces) > 1 && self.has_news_since(run.start) {
            self.merge(&self.json[run.start.at..run.end]);
        }
        self.tape.clear_run();
    }

    /// Replaces the pieces of a run by one, if their text is in the dictionary or has earned a place there.
    fn merge(&mut self, text: &[u8]) {
        self.lookups += 1;
        match self.tape.sight(text, Target::Run) {
            Sighting::Shared => {}
            // It is as valid as its pieces, and no deeper.
            Sighting::Due(hash) => _ = self.tape.admit(hash, text, false, Target::Run),
            Sighting::Rare(hash) => self.tape.credit(hash, text.len(), self.tape.run_len()),
        }
    }
}
