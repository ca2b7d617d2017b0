//! Keys as lookups see them: by the text that they spell, however it is escaped.

use super::{Cursor, is_key, same, string::contents, string::is_plain, unescape};
use std::borrow::Cow;

/// The key is fixed, since a collision costs no more than one comparison.
#[inline]
fn hash(text: &[u8]) -> u64 {
    const HASHER: ahash::RandomState = ahash::RandomState::with_seeds(5, 6, 7, 8);
    let mut hasher = std::hash::BuildHasher::build_hasher(&HASHER);
    std::hash::Hasher::write(&mut hasher, text);
    std::hash::Hasher::finish(&hasher)
}

fn hash_quoted(quoted: &[u8]) -> u64 {
    match contents(quoted) {
        Some(text) if is_plain(text) => hash(text),
        _ => hash(unescape(quoted).unwrap_or_default().as_bytes()),
    }
}

/// A Bloom filter of some keys, with two bits for each.
#[derive(Clone, Copy, Default)]
pub(crate) struct Summary(u32);

impl Summary {
    #[inline]
    fn of_hash(hash: u64) -> Self {
        Self(1 << (hash >> 59) | 1 << (hash >> 54 & 31))
    }

    pub fn of_key(quoted: &[u8]) -> Self {
        Self::of_hash(hash_quoted(quoted))
    }

    /// Of the keys of an object, or of a run of members. Any other text has none.
    pub fn of_members(text: &[u8]) -> Self {
        Self(keys(text).fold(0, |bits, key| bits | Self::of_key(key).0))
    }

    #[inline]
    pub fn may_have(self, name: &Name<'_>) -> bool {
        self.0 & name.summary.0 == name.summary.0
    }
}

fn keys(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut cursor = Cursor::new(text);
    cursor.eat(b'{');
    std::iter::from_fn(move || cursor.key().inspect(|_| _ = cursor.value()))
}

/// Whether an object may have a key twice. It errs only towards `true`, and hardly ever.
pub(crate) fn may_repeat_keys(object: &[u8]) -> bool {
    let mut hashes: Vec<_> = keys(object).map(hash_quoted).collect();
    hashes.sort_unstable();
    hashes.windows(2).any(|pair| pair[0] == pair[1])
}

/// A key to look for.
#[derive(Clone)]
pub(crate) struct Name<'a> {
    text: Cow<'a, str>,
    summary: Summary,
}

impl<'a> Name<'a> {
    #[inline]
    pub fn new(text: impl Into<Cow<'a, str>>) -> Self {
        let text = text.into();
        Self { summary: Summary::of_hash(hash(text.as_bytes())), text }
    }

    pub fn into_owned(self) -> Name<'static> {
        Name { text: self.text.into_owned().into(), summary: self.summary }
    }

    #[inline]
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Whether a quoted key spells this name.
    #[inline]
    pub fn is(&self, quoted: &[u8]) -> bool {
        is_key(quoted, &self.text)
    }

    /// Whether a valid and compact run of members ends in this key, plainly spelled, and its colon.
    #[inline]
    pub fn ends(&self, run: &[u8]) -> bool {
        let name = self.text.as_bytes();
        let Some((before, key)) = run.len().checked_sub(name.len() + 3).map(|at| run.split_at(at)) else {
            return false;
        };
        // With no quote or backslash in the name, the quote before it can only be the one that opens the last key.
        matches!(key, [b'"', text @ .., b'"', b':'] if same(text, name))
            && matches!(before, [] | [.., b','])
            && name.iter().fold(true, |plain, byte| plain & !matches!(byte, b'"' | b'\\'))
    }
}
