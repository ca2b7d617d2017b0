//! Writes a tape piece by piece, under the lock of its dictionary.

use super::{dictionary::Ledger, *};
use crate::sync::MutexGuard;

/// A place between two pieces. Replacing or cutting what lies before it makes it invalid.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::object) struct Mark(usize);

/// What the dictionary knows of a text.
#[derive(Clone, Copy)]
pub(in crate::object) enum Sighting<'a> {
    Shared(FragmentId<'a>),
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

/// No tape of the same dictionary may be dropped by this thread while a builder exists.
pub(in crate::object) struct Builder<'a> {
    dictionary: &'a Arc<Dictionary>,
    ledger: MutexGuard<'a, Ledger>,
    bytes: Vec<u8>,
    prefix_len: u16,
    json_len: u32,
    witness: u8,
    /// New fragments. The builder holds one count on each, so those that end up unused are freed with it.
    admitted: Vec<u32>,
    admitted_len: usize,
}

impl<'a> Builder<'a> {
    /// `None` if the prefix or the JSON is too long for a tape.
    pub fn new(dictionary: &'a Arc<Dictionary>, prefix: Vec<u8>, key: &str, json_len: usize) -> Option<Self> {
        let (prefix_len, json_len32) = (prefix.len().try_into().ok()?, json_len.try_into().ok()?);
        let witness = sightings::hash(key.as_bytes()) as u8;
        let mut ledger = dictionary.ledger.lock();
        let json_bytes = ledger.usage.json_bytes + json_len;
        ledger.sightings.grow_to(json_bytes);
        Some(Self {
            dictionary,
            ledger,
            bytes: prefix,
            prefix_len,
            json_len: json_len32,
            witness,
            admitted: Vec::new(),
            admitted_len: 0,
        })
    }

    #[inline]
    pub fn mark(&self) -> Mark {
        Mark(self.bytes.len())
    }

    #[inline]
    pub fn len_between(&self, start: Mark, end: Mark) -> usize {
        end.0 - start.0
    }

    pub fn cut(&mut self, mark: Mark) {
        self.bytes.truncate(mark.0);
    }

    #[inline]
    pub fn open(&mut self, opener: u8) {
        self.bytes.extend_from_slice(&[if opener == b'{' { OPEN_OBJECT } else { OPEN_ARRAY }, UNKNOWN_LEN]);
    }

    /// Closes the container that was opened at `start`.
    #[inline]
    pub fn close(&mut self, start: Mark) {
        self.bytes.push(if self.bytes[start.0] == OPEN_OBJECT { CLOSE_OBJECT } else { CLOSE_ARRAY });
        self.bytes[start.0 + 1] = u8::try_from(self.bytes.len() - start.0 - 2).unwrap_or(UNKNOWN_LEN);
    }

    #[inline]
    pub fn shared(&mut self, fragment: FragmentId<'_>) {
        assert!(std::ptr::eq(fragment.owner, &self.dictionary.fragments), "a fragment of another dictionary");
        match u16::try_from(fragment.id).map(u16::to_be_bytes) {
            Ok(piece @ [..SHORT_LITERAL, _]) => self.bytes.extend_from_slice(&piece),
            _ => {
                self.bytes.push(LONG_SHARED);
                self.bytes.extend_from_slice(&fragment.id.to_le_bytes());
            }
        }
    }

    /// Copies the container at `pieces` if `input` starts with it, and returns its length there.
    #[inline]
    pub fn replay(&mut self, pieces: Pieces<'_>, input: &[u8], own: &OwnTexts<'_>, is_update: bool) -> Option<usize> {
        assert!(std::ptr::eq(pieces.fragments, &self.dictionary.fragments), "pieces of another dictionary");
        let start = self.bytes.len();
        let replay = if is_update { Pieces::replay::<true> } else { Pieces::replay::<false> };
        let len = replay(pieces, input, own, &mut self.bytes);
        if len.is_none() {
            self.bytes.truncate(start);
        }
        len
    }

    /// How much text this builder has added to the dictionary.
    pub fn admitted_len(&self) -> usize {
        self.admitted_len
    }

    /// Puts one fragment in place of the pieces between two marks.
    pub fn replace(&mut self, start: Mark, end: Mark, fragment: FragmentId<'_>) {
        let len = self.bytes.len();
        self.shared(fragment);
        let piece_len = self.bytes.len() - len;
        self.bytes[end.0..].rotate_right(piece_len);
        self.bytes.drain(start.0..end.0);
    }

    #[inline]
    pub fn literal(&mut self, text: &[u8]) {
        if (1..=MAX_SHORT_LITERAL).contains(&text.len()) {
            self.bytes.push(SHORT_LITERAL + (text.len() - 1) as u8);
        } else {
            assert!(text.len() <= self.json_len as usize, "a literal longer than its object");
            self.bytes.push(LONG_LITERAL);
            self.bytes.extend_from_slice(&(text.len() as u32).to_le_bytes());
        }
        self.bytes.extend_from_slice(text);
    }

    #[inline]
    pub fn own(&mut self, own: Own) {
        self.bytes.push(match own {
            Own::Name => OWN_NAME,
            Own::Uid => OWN_UID,
            Own::Version => OWN_VERSION,
        });
    }

    /// The piece must be of a tape of this dictionary.
    #[inline]
    pub fn packed(&mut self, packed: Packed<'_>) {
        self.bytes.extend_from_slice(packed.bytes());
    }

    /// Packs the timestamp that `text` starts with, if any, and returns its length.
    #[inline]
    pub fn time(&mut self, text: &[u8]) -> Option<usize> {
        self.bytes.extend_from_slice(&packed::pack_time(text)?);
        Some(packed::TIME_LEN)
    }

    /// Stores a valid string by its template, if that is shared or has earned to be.
    pub fn template(&mut self, text: &[u8], name: Option<&[u8]>) -> bool {
        let Some((template, words)) = template::split(text, name) else { return false };
        let shared = match self.sight(&template) {
            Sighting::Shared(fragment) => Some(fragment),
            Sighting::Due(hash) => self.admit(hash, &template, false),
            Sighting::Rare(hash) => {
                self.credit(hash, template.len(), text.len() - words.len());
                None
            }
        };
        if let Some(fragment) = shared {
            self.bytes.push(TEMPLATE);
            self.bytes.extend_from_slice(&fragment.id.to_le_bytes());
            self.bytes.push(words.len() as u8);
            self.bytes.extend_from_slice(&words);
        }
        shared.is_some()
    }

    /// Packs `text` if it is a UUID or ends in a digest.
    pub fn hex(&mut self, text: &[u8]) -> bool {
        packed::pack_hex(text, &mut self.bytes)
    }

    #[inline]
    pub fn sight(&mut self, text: &[u8]) -> Sighting<'a> {
        let keyed = self.dictionary.hasher.hash_one(text);
        if let Some(id) = self.ledger.find(self.dictionary, keyed, text) {
            return Sighting::Shared(self.fragment(id));
        }
        let hash = Hash { keyed, fixed: sightings::hash(text) };
        if self.ledger.sightings.redeem(hash.fixed, self.witness) { Sighting::Due(hash) } else { Sighting::Rare(hash) }
    }

    fn fragment(&self, id: u32) -> FragmentId<'a> {
        FragmentId { owner: &self.dictionary.fragments, id }
    }

    /// Notes that a rare text took `stored_len` bytes of this tape.
    #[inline]
    pub fn credit(&mut self, hash: Hash, text_len: usize, stored_len: usize) {
        self.ledger.sightings.credit(hash.fixed, self.witness, text_len, stored_len.saturating_sub(2));
    }

    /// Adds a valid text to the dictionary, unless that is full.
    pub fn admit(&mut self, hash: Hash, text: &[u8], is_value: bool) -> Option<FragmentId<'a>> {
        let id = self.ledger.admit(self.dictionary, hash.keyed, text, is_value)?;
        self.admitted.push(id);
        self.admitted_len += text.len();
        Some(self.fragment(id))
    }

    /// Records how deep a value is nested that is stored as text, and returns the greatest depth so far.
    pub fn note_depth(&mut self, depth: usize) -> usize {
        self.ledger.deepest = self.ledger.deepest.max(depth);
        self.ledger.deepest
    }

    pub fn finish(mut self) -> Tape {
        let ledger = &mut *self.ledger;
        for_each_id(&self.bytes[self.prefix_len.into()..], |id| ledger.retain(id));
        let claim = ledger.claims.issue();
        self.tape(claim)
    }

    /// The whole tape, if `json` differs from the previous version only in timestamps and identity.
    /// Either way the builder is left empty.
    pub fn repeat(&mut self, previous: &Tape, json: &[u8], own: &OwnTexts<'_>) -> Option<Tape> {
        let (start, pieces) = (Mark(self.prefix_len.into()), previous.pieces());
        self.cut(start);
        // The prefix holds the resourceVersion, which is all that can change the length of a repeat.
        let is_repeat = json.len() + previous.prefix().len() == previous.json_len() + start.0
            && pieces.rest.first() == Some(&OPEN_OBJECT)
            && self.replay(pieces, json, own, true) == Some(json.len())
            // A replay changes no id and no length, so this says that it copied every id.
            && self.len_between(start, self.mark()) == pieces.rest.len();
        let tape = is_repeat.then(|| {
            self.ledger.claims.join(previous.claim);
            self.tape(previous.claim)
        });
        self.cut(start);
        tape
    }

    fn tape(&mut self, claim: Claim) -> Tape {
        let ledger = &mut *self.ledger;
        ledger.usage.tapes += 1;
        ledger.usage.tape_bytes += self.bytes.len();
        ledger.usage.json_bytes += self.json_len as usize;
        // A copy, since shrinking in place would leave a hole after every object.
        let bytes = self.bytes.as_slice().into();
        let Self { json_len, prefix_len, .. } = *self;
        Tape { dictionary: Arc::clone(self.dictionary), bytes, claim, json_len, prefix_len }
    }
}

impl Drop for Builder<'_> {
    fn drop(&mut self) {
        for &id in &self.admitted {
            self.ledger.release(self.dictionary, id);
        }
        let json_bytes = self.ledger.usage.json_bytes;
        self.ledger.sightings.shrink_to(json_bytes);
    }
}
