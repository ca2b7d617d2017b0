//! Says where the items of a fragment lie, so that only the first lookup has to scan its text.
//!
//! Every object that shares the fragment gains from it, and a program that looks nothing up pays nothing.

use crate::json::{self, Cursor, Summary};

/// How many levels of a fragment are outlined.
const LEVELS: usize = 4;
/// A container inside the fragment that is shorter than this is about as quick to scan.
const MIN_NESTED_LEN: usize = 128;

/// A member or an element. Its offsets are in the text of its container.
#[derive(Default)]
pub(super) struct Entry {
    key_start: u32,
    value_start: u32,
    end: u32,
    /// Of its key.
    pub summary: Summary,
    /// How far after this entry those of its own items lie, and how many there are.
    first_item: u32,
    items: u16,
    may_repeat_keys: bool,
}

impl Entry {
    /// With its quotes.
    #[inline]
    pub fn key<'a>(&self, container: &'a [u8]) -> &'a [u8] {
        &container[self.key_start as usize..self.value_start as usize - 1]
    }

    /// Empty for the key that a run ends in.
    #[inline]
    pub fn value<'a>(&self, container: &'a [u8]) -> &'a [u8] {
        &container[self.value_start as usize..self.end as usize]
    }
}

/// The outlines of a fragment and of the larger containers in it. The first entry stands for the fragment.
pub(super) struct Outlines(Box<[Entry]>);

impl Outlines {
    pub const MIN_TEXT_LEN: usize = 64;

    /// `text` is valid and compact: a container, or a run of members.
    pub fn new(text: &[u8]) -> Self {
        // Tiny items would cost many times their text. What does not fit this stays without an outline.
        let max_entries = 2 * text.len() / size_of::<Entry>();
        let (mut entries, mut containers) = (vec![Entry::default()], vec![(0, text)]);
        for _ in 0..LEVELS {
            for (parent, text) in std::mem::take(&mut containers) {
                let first = entries.len();
                let room = (max_entries - first).min(u16::MAX.into());
                entries.extend(scan(text).take(room + 1));
                if entries.len() - first > room {
                    entries.truncate(first);
                    continue;
                }
                let values = (first..).zip(&entries[first..]).map(|(index, entry)| (index, entry.value(text)));
                containers.extend(values.filter(|(_, value)| value.len() >= MIN_NESTED_LEN && is_container(value)));
                let items = (entries.len() - first) as u16;
                let entry = &mut entries[parent];
                (entry.first_item, entry.items) = ((first - parent) as u32, items);
                entry.may_repeat_keys = json::may_repeat_keys(text);
            }
        }
        Self(entries.into())
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.0)
    }

    #[inline]
    pub fn root(&self) -> Option<Outline<'_>> {
        Outline::at(&self.0)
    }
}

fn is_container(text: &[u8]) -> bool {
    matches!(text, [b'{' | b'[', ..])
}

fn scan(text: &[u8]) -> impl Iterator<Item = Entry> {
    let mut cursor = Cursor::new(text);
    let is_array = cursor.eat(b'[');
    if !is_array {
        cursor.eat(b'{');
    }
    let offset = |cursor: &Cursor<'_>| (text.len() - cursor.len()) as u32;
    std::iter::from_fn(move || {
        cursor.eat(b',');
        let key_start = offset(&cursor);
        let summary = if is_array { Summary::default() } else { Summary::of_key(cursor.key()?) };
        let value_start = offset(&cursor);
        cursor.value().or((!is_array).then_some(&[]))?;
        Some(Entry { key_start, value_start, end: offset(&cursor), summary, ..Entry::default() })
    })
}

/// The outline of one container or run: its own entry, and all that follow.
#[derive(Clone, Copy)]
pub(super) struct Outline<'a>(&'a [Entry]);

impl<'a> Outline<'a> {
    #[inline]
    fn at(entries: &'a [Entry]) -> Option<Self> {
        (entries.first()?.items > 0).then_some(Self(entries))
    }

    #[inline]
    pub fn may_repeat_keys(self) -> bool {
        self.0[0].may_repeat_keys
    }

    #[inline]
    pub fn items(self) -> &'a [Entry] {
        &self.0[self.0[0].first_item as usize..][..self.0[0].items.into()]
    }

    /// The outline of one of the items, if it has one.
    #[inline]
    pub fn of_item(self, index: usize) -> Option<Self> {
        Self::at(&self.0[self.0[0].first_item as usize + index..])
    }
}
