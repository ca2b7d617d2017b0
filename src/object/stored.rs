//! One version of an object, with no Rust type attached.

use super::{
    Field,
    description::Description,
    node::Node,
    tape::{Own, Packed, Piece, Pieces, Tape},
};
use crate::{json, wire::Head};
use once_cell::race::OnceBox;
use std::{
    any::Any,
    borrow::Cow,
    collections::BTreeMap,
    ops::Range,
    sync::{Arc, OnceLock, atomic::Ordering::Relaxed},
};

/// The deepest nesting that serde_json reads.
pub(super) const SHALLOW: usize = 127;

/// A shared [`Stored`].
pub(crate) type Interned = Arc<Stored>;
/// A decoded copy.
pub(crate) type Decoded = Arc<dyn Any + Send + Sync>;

pub(crate) struct Stored {
    pub(super) tape: Tape,
    pub(super) extras: OnceBox<Extras>,
}

// With the counts of its `Arc` it just fills a block of 80 bytes. Any more would cost each object another 16.
const _: () = assert!(size_of::<Stored>() <= 56);

/// Where the identity lies in the prefix of the tape: the key; `namespace/name` if that is not the key; the
/// resourceVersion; the UID. It is what the server sent, whatever a transform did to the JSON.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Layout {
    key_end: u16,
    name_start: u16,
    name_end: u16,
    version_end: u16,
    flags: u8,
    /// The object is nested no deeper, unless this is the greatest value. Past `SHALLOW` it is exact.
    depth: u8,
}

/// The flags of a layout.
const KEY_IS_CUSTOM: u8 = 1;
const UID_IS_PACKED: u8 = 2;

/// What few objects need.
#[derive(Default)]
pub(super) struct Extras {
    pub spacing: Box<[u8]>,
    /// The copy that readers get, where the JSON cannot reproduce it.
    pub pinned: Option<Decoded>,
    /// Only if the tape has nothing but the identity of the pinned copy.
    pub description: OnceLock<Description>,
    /// Only if a label has an escape or invalid UTF-8, and so cannot be borrowed from the JSON.
    labels: OnceLock<BTreeMap<String, String>>,
    /// Only once a lookup has entered a compressed container. It has a place for each, in the order of the tape.
    expanded: OnceLock<Box<[Expanded]>>,
}

/// The address of a compressed piece, and its text.
type Expanded = (usize, OnceLock<Box<[u8]>>);

impl Drop for Stored {
    fn drop(&mut self) {
        if let Some(places) = self.extras.get().and_then(|extras| extras.expanded.get()) {
            let bytes = places.iter().filter_map(|(_, text)| text.get()).map(|text| text.len()).sum();
            self.tape.account().expanded_bytes.fetch_sub(bytes, Relaxed);
        }
    }
}

impl Extras {
    pub fn new(spacing: Box<[u8]>, pinned: Option<Decoded>) -> Self {
        Self { spacing, pinned, ..Self::default() }
    }
}

impl Layout {
    #[inline]
    fn has(self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    pub fn with_depth(self, depth: usize) -> Self {
        Self { depth: depth.try_into().unwrap_or(u8::MAX), ..self }
    }

    /// The prefix for an identity. The layout is good only if the prefix is shorter than 64 KiB.
    pub fn of(key: &str, head: &Head) -> (Vec<u8>, Self) {
        // The pieces are written after the prefix, and most objects need no more room than this.
        let mut prefix = Vec::with_capacity(1024);
        let key_is_custom = key != head.key();
        if key_is_custom {
            prefix.extend_from_slice(key.as_bytes());
        }
        prefix.extend_from_slice(head.key().as_bytes());
        let (name_start, name_end) = ((prefix.len() - head.name().len()) as u16, prefix.len() as u16);
        prefix.extend_from_slice(head.version().as_bytes());
        let version_end = prefix.len() as u16;
        let packed = json::hex::pack_uuid(head.uid().as_bytes());
        prefix.extend_from_slice(packed.as_ref().map_or(head.uid().as_bytes(), |bytes| bytes));
        let flags = (KEY_IS_CUSTOM * u8::from(key_is_custom)) | (UID_IS_PACKED * u8::from(packed.is_some()));
        (prefix, Self { key_end: key.len() as u16, name_start, name_end, version_end, flags, depth: 0 })
    }
}

impl Stored {
    #[inline]
    fn bytes(&self, range: Range<u16>) -> &[u8] {
        self.tape.prefix().get(range.start.into()..range.end.into()).unwrap_or_default()
    }

    fn text(&self, range: Range<u16>) -> &str {
        str::from_utf8(self.bytes(range)).unwrap_or_default()
    }

    #[inline]
    pub fn key_bytes(&self) -> &[u8] {
        self.bytes(0..self.tape.layout.key_end)
    }

    pub fn key(&self) -> &str {
        self.text(0..self.tape.layout.key_end)
    }

    /// Whether a key function has given it a key other than `namespace/name`.
    pub fn has_custom_key(&self) -> bool {
        self.tape.layout.has(KEY_IS_CUSTOM)
    }

    pub fn name(&self) -> &str {
        self.text(self.tape.layout.name_start..self.tape.layout.name_end)
    }

    /// Empty for a cluster-scoped object.
    pub fn namespace(&self) -> &str {
        let start = if self.has_custom_key() { self.tape.layout.key_end } else { 0 };
        self.text(start..self.tape.layout.name_start.saturating_sub(1))
    }

    pub fn version(&self) -> &str {
        self.text(self.tape.layout.name_end..self.tape.layout.version_end)
    }

    fn uid_bytes(&self) -> &[u8] {
        &self.tape.prefix()[self.tape.layout.version_end.into()..]
    }

    pub fn uid(&self) -> Cow<'_, str> {
        if self.tape.layout.has(UID_IS_PACKED) {
            String::from_utf8_lossy(&json::hex::unpack_uuid(self.uid_bytes())[1..37]).into_owned().into()
        } else {
            String::from_utf8_lossy(self.uid_bytes())
        }
    }

    pub fn has_uid_of(&self, other: &Self) -> bool {
        self.uid_bytes() == other.uid_bytes()
            && self.tape.layout.has(UID_IS_PACKED) == other.tape.layout.has(UID_IS_PACKED)
    }

    pub fn head(&self) -> Head {
        Head::new(self.namespace(), self.name(), &self.uid(), self.version())
    }

    #[inline]
    pub(super) fn root_node(&self) -> Node<'_> {
        Node::at(self.tape.pieces()).unwrap_or(Node::Literal(b"null"))
    }

    #[inline]
    pub fn root(&self) -> Field<'_> {
        Field::new(self.root_node(), Some(self))
    }

    /// Whether it is nested no deeper than serde_json reads.
    pub fn is_shallow(&self) -> bool {
        self.depth_bound() <= SHALLOW
    }

    pub(super) fn depth_bound(&self) -> usize {
        if self.tape.layout.depth == u8::MAX { usize::MAX } else { self.tape.layout.depth.into() }
    }

    pub fn pinned(&self) -> Option<&Decoded> {
        self.extras.get()?.pinned.as_ref()
    }

    pub(super) fn spacing(&self) -> &[u8] {
        self.extras.get().map_or(&[], |extras| &extras.spacing)
    }

    pub fn json_len(&self) -> usize {
        self.tape.json_len() + json::spacing_len(self.spacing())
    }

    /// What each object takes besides its tape, the counts of its `Arc` included.
    pub const OVERHEAD: usize = size_of::<Self>() + 2 * size_of::<usize>();

    pub fn stored_len(&self) -> usize {
        Self::OVERHEAD + self.tape.len() + self.spacing().len()
    }

    /// The JSON without whitespace between its tokens.
    pub fn compact_json(&self) -> Vec<u8> {
        let mut json = Vec::with_capacity(self.tape.json_len());
        self.write_pieces(self.tape.pieces(), &mut json, |_, _| {});
        json
    }

    pub fn json(&self) -> Vec<u8> {
        match self.spacing() {
            [] => self.compact_json(),
            spacing => json::restore_spacing(&self.compact_json(), spacing),
        }
    }

    /// Whether the two have the same identity and the same JSON, whitespace aside.
    pub fn is_equal(&self, other: &Self) -> bool {
        self.tape.json_len() == other.tape.json_len()
            && self.tape.prefix() == other.tape.prefix()
            && self.pinned().or(other.pinned()).is_none()
            && ((self.tape.is_identical(&other.tape)
                && self.tape.layout.with_depth(0) == other.tape.layout.with_depth(0))
                || self.compact_json() == other.compact_json())
    }

    /// The JSON of a value that is not stored as text.
    pub(super) fn expand(&self, value: Node<'_>) -> Vec<u8> {
        let mut json = Vec::with_capacity(64);
        match value {
            Node::Tree(_, pieces) => self.write_pieces(pieces, &mut json, |_, _| {}),
            string => self.write_string(string, &mut json, |_, _| {}),
        }
        json
    }

    /// The text of a compressed container. Fields borrow from it, so it is kept for as long as this version lives.
    #[cold]
    pub(super) fn keep_expanded(&self, container: Packed<'_>) -> &[u8] {
        let places = self.extras.get_or_init(Box::default).expanded.get_or_init(|| {
            let place = |piece| match piece {
                Piece::Packed(packed) if packed.first_byte() != b'"' => Some((packed.address(), OnceLock::new())),
                _ => None,
            };
            self.tape.pieces().filter_map(place).collect()
        });
        places[places.partition_point(|(address, _)| *address < container.address())].1.get_or_init(|| {
            let text = self.expand(Node::Packed(container));
            self.tape.account().expanded_bytes.fetch_add(text.len(), Relaxed);
            text.into()
        })
    }

    /// Appends the JSON, and reports where in `out` each shared text went, with a number that stands for that text.
    /// The number keeps its meaning while any object that was reported with it is alive.
    pub fn write_json_noting_shared(&self, out: &mut Vec<u8>, mut note: impl FnMut(u64, Range<usize>)) {
        match self.spacing() {
            [] => self.write_pieces(self.tape.pieces(), out, &mut note),
            _ => out.extend(self.json()),
        }
    }

    #[inline]
    fn write_pieces(&self, pieces: Pieces<'_>, out: &mut Vec<u8>, mut note_shared: impl FnMut(u64, Range<usize>)) {
        let (mut depth, mut after_value) = (0usize, false);
        for piece in pieces {
            if after_value && !matches!(piece, Piece::Close(_)) {
                out.push(b',');
            }
            match piece {
                Piece::Shared(fragment) => {
                    note_shared(fragment.number().into(), out.len()..out.len() + fragment.text().len());
                    out.extend_from_slice(fragment.text());
                }
                Piece::Literal(text) => out.extend_from_slice(text),
                Piece::Packed(packed) => self.write_string(Node::Packed(packed), out, &mut note_shared),
                Piece::Own(own) => self.write_string(Node::Own(own), out, &mut note_shared),
                Piece::Open(opener) => {
                    depth += 1;
                    out.push(opener);
                }
                Piece::Close(closer) => {
                    depth -= 1;
                    out.push(closer);
                }
            }
            if depth == 0 {
                return;
            }
            after_value = !matches!(out.last(), Some(b':' | b'{' | b'['));
        }
    }

    #[inline]
    pub(super) fn own_bytes(&self, own: Own) -> &[u8] {
        match own {
            Own::Name => self.bytes(self.tape.layout.name_start..self.tape.layout.name_end),
            Own::Version => self.bytes(self.tape.layout.name_end..self.tape.layout.version_end),
            Own::Uid => self.uid_bytes(),
        }
    }

    #[inline(always)]
    fn write_string(&self, string: Node<'_>, out: &mut Vec<u8>, mut note_shared: impl FnMut(u64, Range<usize>)) {
        let unpacked = self.unpack(string, |part, number| {
            if let Some(number) = number {
                note_shared(number, out.len()..out.len() + part.len());
            }
            out.extend_from_slice(part);
            Some(())
        });
        debug_assert!(unpacked.is_some(), "a piece does not unpack");
    }

    /// Like [`Packed::unpack`](super::tape::Packed::unpack), for any scalar or compressed container that is not stored as text.
    #[inline(always)]
    pub(super) fn unpack(
        &self,
        string: Node<'_>,
        mut write: impl FnMut(&[u8], Option<u64>) -> Option<()>,
    ) -> Option<()> {
        match string {
            Node::Packed(packed) => packed.unpack(self.own_bytes(Own::Name), write),
            Node::Own(Own::Uid) if self.tape.layout.has(UID_IS_PACKED) => {
                write(&json::hex::unpack_uuid(self.uid_bytes()), None)
            }
            Node::Own(own) => [b"\"", self.own_bytes(own), b"\""].into_iter().try_for_each(|part| write(part, None)),
            _ => None,
        }
    }

    /// One member of `metadata`.
    #[inline]
    pub fn metadata(&self, key: &str) -> Option<Field<'_>> {
        self.root().member("metadata")?.member(key)
    }

    fn label_field(&self) -> Option<Field<'_>> {
        self.metadata("labels")
    }

    fn copied_labels(&self) -> &BTreeMap<String, String> {
        self.extras.get_or_init(Box::default).labels.get_or_init(|| {
            let members = self.label_field().into_iter().flat_map(Field::members);
            members.filter_map(|(key, value)| Some((key.into_owned(), value.as_str()?.into_owned()))).collect()
        })
    }

    fn borrowed_label<'a>(&'a self, key: Cow<'a, str>, value: Field<'a>) -> Option<(&'a str, &'a str)> {
        match (key, value.as_str()?) {
            (Cow::Borrowed(key), Cow::Borrowed(value)) => Some((key, value)),
            (key, _) => self.copied_labels().get_key_value(&*key).map(|(key, value)| (&**key, &**value)),
        }
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.label_finder()(key)
    }

    /// Like `label`, but finds the labels once for any number of keys.
    #[inline]
    pub fn label_finder<'a>(&'a self) -> impl Fn(&str) -> Option<&'a str> {
        let labels = self.label_field();
        move |key| match labels?.member(key)?.as_str()? {
            Cow::Borrowed(value) => Some(value),
            Cow::Owned(_) => self.copied_labels().get(key).map(String::as_str),
        }
    }

    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.label_field()
            .into_iter()
            .flat_map(Field::members)
            .filter_map(|(key, value)| self.borrowed_label(key, value))
    }
}
