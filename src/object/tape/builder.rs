//! Writes a tape piece by piece, under the lock of its dictionary.
//!
//! Calls in a wrong order give wrong JSON or a panic, and never a tape that is unsafe to read.

use super::{
    Account, Fragment, Own, OwnTexts, Packed, Pieces, Tape, Template, compressed, dictionary::Locked, format::*,
    packed, restamp::restamp, sightings, stakes::Stake, verify,
};
use std::{ops::Range, sync::Arc};

/// How many containers may be open at once.
pub(in crate::object) const MAX_OPEN: usize = 12;

/// Where a fragment goes.
#[derive(Clone, Copy)]
pub(in crate::object) enum Target {
    /// After the pieces so far.
    End,
    /// In place of the last piece, or of the whole container that was just closed.
    Last,
    /// In place of the run of the innermost open container.
    Run,
}

/// What the dictionary knew of a text.
#[derive(Clone, Copy)]
pub(in crate::object) enum Sighting {
    /// It is a fragment, which the tape now refers to.
    Shared,
    /// It has earned a place: validate it and call [`Builder::admit`].
    Due(Hash),
    /// Store it in the object and call [`Builder::credit`].
    Rare(Hash),
}

#[derive(Clone, Copy)]
pub(in crate::object) struct Hash {
    /// Places the text in the dictionary.
    keyed: u64,
    /// Places it among the sightings.
    fixed: u64,
}

/// A container that is not closed yet. Its offsets all lie between pieces.
#[derive(Clone, Default)]
struct Container {
    start: usize,
    /// Some of its items, side by side, that one fragment may replace.
    run: Range<usize>,
}

/// Dropping a tape of the same dictionary on this thread while a builder exists would deadlock.
pub(in crate::object) struct Builder<'a> {
    owner: &'a Arc<Account>,
    dictionary: Locked<'a>,
    bytes: Vec<u8>,
    prefix_len: u16,
    json_len: u32,
    /// Where the last item of the innermost container starts, or would.
    last: usize,
    /// The first stands for the outside of the root.
    open: [Container; MAX_OPEN + 1],
    depth: usize,
    earner: u8,
    /// New fragments. The builder holds one count on each, so those that end up unused are freed with it.
    admitted: Vec<u32>,
    admitted_len: usize,
}

impl<'a> Builder<'a> {
    /// `None` if the prefix or the JSON is too long for a tape.
    #[inline]
    pub fn new(owner: &'a Arc<Account>, prefix: Vec<u8>, key: &str, json_len: usize) -> Option<Self> {
        let (prefix_len, json_len32) = (prefix.len().try_into().ok()?, json_len.try_into().ok()?);
        let earner = sightings::hash(key.as_bytes()) as u8;
        let mut dictionary = owner.dictionary.lock();
        let json_bytes = dictionary.ledger.json_bytes + json_len;
        dictionary.ledger.sightings.grow_to(json_bytes);
        Some(Self {
            owner,
            dictionary,
            last: prefix.len(),
            bytes: prefix,
            prefix_len,
            json_len: json_len32,
            open: Default::default(),
            depth: 0,
            earner,
            admitted: Vec::new(),
            admitted_len: 0,
        })
    }

    fn pieces(&self) -> &[u8] {
        &self.bytes[self.prefix_len.into()..]
    }

    /// The bytes, to append one item to.
    #[inline(always)]
    fn next_item(&mut self) -> &mut Vec<u8> {
        self.last = self.bytes.len();
        &mut self.bytes
    }

    /// Appends one item with `write`, unless that declines.
    #[inline(always)]
    fn try_item<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> Option<T>) -> Option<T> {
        let start = self.bytes.len();
        let written = write(&mut self.bytes);
        match written {
            Some(_) => self.last = start,
            None => self.bytes.truncate(start),
        }
        written
    }

    /// What the last piece takes, or the whole container that was just closed.
    #[inline]
    pub fn last_len(&self) -> usize {
        self.bytes.len() - self.last
    }

    /// Takes back the last piece, or the whole container that was just closed.
    pub fn drop_last(&mut self) {
        self.bytes.truncate(self.last);
        if self.open[self.depth].run.end > self.last {
            self.clear_run();
        }
    }

    /// Makes the run of the innermost container end with the last item. An empty run also starts with it.
    #[inline(always)]
    pub fn extend_run(&mut self) {
        let run = &mut self.open[self.depth].run;
        *run = if Range::is_empty(run) { self.last } else { run.start }..self.bytes.len();
    }

    #[inline(always)]
    pub fn clear_run(&mut self) {
        self.open[self.depth].run = 0..0;
    }

    pub fn run_len(&self) -> usize {
        self.open[self.depth].run.len()
    }

    #[inline]
    pub fn open(&mut self, opener: u8) {
        self.open[self.depth + 1] = Container { start: self.bytes.len(), run: 0..0 };
        self.depth += 1;
        self.bytes.extend_from_slice(&[if opener == b'{' { OPEN } else { OPEN | IS_ARRAY }, 0]);
        self.last = self.bytes.len();
    }

    /// Closes the innermost container. Lookups trust `may_repeat_keys` to stop at the first match.
    #[inline]
    pub fn close(&mut self, may_repeat_keys: bool) {
        let start = self.open[self.depth].start;
        self.depth = self.depth.checked_sub(1).expect("a container is open");
        self.bytes.push(if opener(self.bytes[start]) == b'{' { CLOSE_OBJECT } else { CLOSE_ARRAY });
        self.bytes[start] |= if may_repeat_keys { MAY_REPEAT_KEYS } else { 0 };
        let len = self.bytes.len() - start - 2;
        if self.bytes[start] == OPEN && len <= usize::from(OPEN - SMALL_OBJECT) {
            self.bytes[start] = SMALL_OBJECT + (len - 1) as u8;
            self.bytes.remove(start + 1);
        } else if let Ok(len) = u8::try_from(len) {
            self.bytes[start + 1] = len;
        } else {
            let [low, high] = u16::try_from(len).unwrap_or(0).to_le_bytes();
            self.bytes[start] |= IS_LONG;
            self.bytes[start + 1] = low;
            self.bytes.insert(start + 2, high);
        }
        self.last = start;
    }

    /// Copies a piece of another tape of this dictionary.
    #[inline(always)]
    pub fn shared(&mut self, fragment: Fragment<'_>) {
        assert!(fragment.belongs_to(&self.owner.dictionary.fragments), "a fragment of another dictionary");
        write_shared(fragment.number(), self.next_item());
    }

    /// Copies a piece of another tape of this dictionary.
    #[inline]
    pub fn packed(&mut self, packed: Packed<'_>) {
        assert!(packed.piece().belongs_to(&self.owner.dictionary.fragments), "a piece of another dictionary");
        self.next_item().extend_from_slice(packed.piece().bytes());
    }

    /// Copies the container at `pieces` if `input` starts with it, and returns its length there.
    #[inline]
    pub fn restamp(&mut self, pieces: Pieces<'_>, input: &[u8], own: &OwnTexts<'_>, is_update: bool) -> Option<usize> {
        assert!(pieces.belongs_to(&self.owner.dictionary.fragments), "pieces of another dictionary");
        let restamp = if is_update { restamp::<true> } else { restamp::<false> };
        self.try_item(|bytes| restamp(pieces, input, own, bytes))
    }

    #[inline]
    pub fn literal(&mut self, text: &[u8]) {
        write_literal(text, self.next_item());
    }

    #[inline]
    pub fn own(&mut self, own: Own) {
        self.next_item().push(match own {
            Own::Name => OWN_NAME,
            Own::Uid => OWN_UID,
            Own::Version => OWN_VERSION,
        });
    }

    /// Packs the timestamp that `text` starts with, if any, and returns its length.
    #[inline]
    pub fn time(&mut self, text: &[u8]) -> Option<usize> {
        let piece = packed::pack_time(text)?;
        self.next_item().extend_from_slice(&piece);
        Some(packed::TIME_LEN)
    }

    /// Packs a quoted string if it is a UUID or an address.
    #[inline]
    pub fn regular(&mut self, text: &[u8]) -> bool {
        self.try_item(|bytes| packed::pack_regular(text, bytes)).is_some()
    }

    /// Packs the contents of a string that ends in a digest, unless they are too long.
    pub fn hex(&mut self, start: &[u8], digest: &[u8]) -> bool {
        self.try_item(|bytes| packed::pack_hex(start, digest, bytes)).is_some()
    }

    /// Stores a string by its template, if that is shared or has earned to be.
    pub fn template(&mut self, Template { text, words }: &Template) -> Result<(), Hash> {
        let id = match self.find(text) {
            Err(hash) if self.is_due(hash) => self.add(hash, text, false, false).ok_or(hash),
            found => found,
        }?;
        self.try_item(|bytes| write_template(id, words, bytes)).expect("a template has few words");
        Ok(())
    }

    /// Stores a string as its [delta](compressed::delta) from a fragment of another tape, unless that is too long.
    pub fn delta(&mut self, base: Fragment<'_>, delta: &[u8]) -> bool {
        assert!(base.belongs_to(&self.owner.dictionary.fragments), "a fragment of another dictionary");
        self.try_item(|bytes| write_based(DELTA, base.number(), delta, bytes)).is_some()
    }

    /// Stores a string in compressed form, if that is shorter.
    pub fn compressed(&mut self, text: &[u8]) -> bool {
        let payload = compressed::compress(text, text.len());
        payload.map(|payload| write_long(COMPRESSED, &payload, self.next_item())).is_some()
    }

    /// Replaces the container that was just closed by its compressed text, if that takes at most `max_len` bytes.
    pub fn compress_last(&mut self, text: &[u8], max_len: usize) {
        if let Some(payload) = compressed::compress(text, max_len) {
            self.drop_last();
            write_long(COMPRESSED, &payload, self.next_item());
        }
    }

    /// Stores a valid value as a fragment, whatever its credit, unless the dictionary is full.
    pub fn share(&mut self, text: &[u8]) -> bool {
        let id = self.find(text).map_or_else(|hash| self.add(hash, text, true, false), Some);
        id.map(|id| self.place(id, Target::End)).is_some()
    }

    /// Looks a text up, and puts its fragment at `target` if it has one.
    #[inline]
    pub fn sight(&mut self, text: &[u8], target: Target) -> Sighting {
        match self.find(text) {
            Ok(id) => {
                self.place(id, target);
                Sighting::Shared
            }
            Err(hash) if self.is_due(hash) => Sighting::Due(hash),
            Err(hash) => Sighting::Rare(hash),
        }
    }

    /// Adds a valid text to the dictionary and puts it at `target`, unless the dictionary is full.
    pub fn admit(&mut self, hash: Hash, text: &[u8], is_value: bool, target: Target) -> bool {
        self.add(hash, text, is_value, matches!(target, Target::Run)).map(|id| self.place(id, target)).is_some()
    }

    /// Notes that a rare text took `stored_len` bytes of this tape.
    #[inline]
    pub fn credit(&mut self, hash: Hash, text_len: usize, stored_len: usize) {
        self.dictionary.ledger.sightings.credit(hash.fixed, self.earner, text_len, stored_len.saturating_sub(2));
    }

    #[inline]
    fn find(&self, text: &[u8]) -> Result<u32, Hash> {
        let keyed = self.dictionary.hash(text);
        self.dictionary.find(keyed, text).ok_or_else(|| Hash { keyed, fixed: sightings::hash(text) })
    }

    #[inline]
    fn is_due(&mut self, hash: Hash) -> bool {
        self.dictionary.ledger.sightings.redeem(hash.fixed, self.earner)
    }

    fn add(&mut self, hash: Hash, text: &[u8], is_value: bool, is_run: bool) -> Option<u32> {
        debug_assert!(self.dictionary.hash(text) == hash.keyed, "the hash of another text");
        let id = self.dictionary.admit(hash.keyed, text, is_value, is_run)?;
        self.admitted.push(id);
        self.admitted_len += text.len();
        Some(id)
    }

    #[inline]
    fn place(&mut self, id: u32, target: Target) {
        match target {
            Target::End => {}
            Target::Last => self.drop_last(),
            Target::Run => return self.replace_run(id),
        }
        write_shared(id, self.next_item());
    }

    fn replace_run(&mut self, id: u32) {
        let run = std::mem::take(&mut self.open[self.depth].run);
        assert!(!run.is_empty(), "no run to replace");
        let (len, last_len) = (self.bytes.len(), self.last_len());
        write_shared(id, &mut self.bytes);
        let piece_len = self.bytes.len() - len;
        self.bytes[run.end..].rotate_right(piece_len);
        self.bytes.drain(run.clone());
        self.last = if self.last < run.end { run.start } else { self.bytes.len() - last_len };
    }

    /// How much text this builder has added to the dictionary.
    pub fn admitted_len(&self) -> usize {
        self.admitted_len
    }

    /// Records how deep a fragment is nested, and returns the greatest depth that any has had.
    pub fn note_depth(&mut self, depth: usize) -> usize {
        let deepest = &mut self.dictionary.ledger.deepest;
        *deepest = depth.max(*deepest);
        *deepest
    }

    pub fn finish(mut self) -> Tape {
        assert!(self.depth == 0, "a container is still open");
        let dictionary = &mut self.dictionary;
        for_each_id(&self.bytes[self.prefix_len.into()..], |id| dictionary.retain(id));
        let stake = dictionary.ledger.stakes.issue();
        self.tape(stake)
    }

    /// The whole tape, if `json` differs from the previous version only in timestamps and identity.
    /// The builder must be empty, and is so again afterwards.
    pub fn repeat(&mut self, previous: &Tape, json: &[u8], own: &OwnTexts<'_>) -> Option<Tape> {
        assert!(self.pieces().is_empty());
        let pieces = previous.pieces();
        // The prefix holds the resourceVersion, which is all that can change the length of a repeat.
        let is_repeat = json.len() + previous.prefix().len() == previous.json_len() + usize::from(self.prefix_len)
            && self.restamp(pieces, json, own, true) == Some(json.len())
            // A restamp changes no id and no length, so this says that it copied every id.
            && self.pieces().len() == pieces.bytes().len();
        let tape = is_repeat.then(|| {
            verify::same_ids(self.pieces(), pieces.bytes());
            self.dictionary.ledger.stakes.join(previous.stake);
            self.tape(previous.stake)
        });
        self.drop_last();
        tape
    }

    fn tape(&mut self, stake: Stake) -> Tape {
        verify::tape(&self.dictionary, self.pieces());
        self.owner.count(&mut self.dictionary, self.bytes.len(), self.json_len as usize, usize::strict_add);
        // A copy, since shrinking in place would leave a hole after every object.
        let bytes = self.bytes.as_slice().into();
        let Self { json_len, prefix_len, .. } = *self;
        Tape { account: Arc::clone(self.owner), bytes, stake, json_len, prefix_len, layout: Default::default() }
    }
}

impl Drop for Builder<'_> {
    fn drop(&mut self) {
        for &id in &self.admitted {
            // SAFETY: this is the count that the fragment was admitted with. A finished tape has taken its own.
            unsafe { self.dictionary.release(id) };
        }
        self.dictionary.settle();
    }
}

#[cfg(test)]
mod tests {
    use super::{super::Piece, *};

    fn builder(dictionary: &Arc<Account>) -> Builder<'_> {
        Builder::new(dictionary, Vec::new(), "key", 0).unwrap()
    }

    #[test]
    fn pieces_of_another_dictionary_are_refused() {
        let (ours, theirs) = (Arc::default(), Arc::default());
        let mut foreign = builder(&theirs);
        let Sighting::Rare(hash) = foreign.sight(b"12345678", Target::End) else { panic!("it is new") };
        foreign.open(b'[');
        assert!(foreign.admit(hash, b"12345678", true, Target::End));
        foreign.time(br#""2026-01-02T03:04:05Z""#).unwrap();
        foreign.close(false);
        let foreign = foreign.finish();
        for (position, as_base) in [(0, false), (1, false), (1, true), (2, false)] {
            let copy = || match foreign.pieces().nth(position).unwrap() {
                Piece::Shared(fragment) if as_base => _ = builder(&ours).delta(fragment, b""),
                Piece::Shared(fragment) => builder(&ours).shared(fragment),
                Piece::Packed(packed) => builder(&ours).packed(packed),
                _ => _ = builder(&ours).restamp(foreign.pieces(), b"[]", &OwnTexts::new("", "", ""), true),
            };
            assert!(crate::error::catch("a copy", copy).is_err(), "piece {position} was copied");
        }
    }
}
