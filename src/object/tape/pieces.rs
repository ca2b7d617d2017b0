//! Reads a tape. The fields here are private, so that the rest of the module cannot forge a position either.

use super::{
    Own, Packed,
    format::*,
    fragments::{Fragments, Slot},
};
use crate::{json::Summary, object::outline::Outline};

#[derive(Clone, Copy)]
pub(in crate::object) enum Piece<'a> {
    Shared(Fragment<'a>),
    /// One value, or one key with its colon.
    Literal(&'a [u8]),
    Packed(Packed<'a>),
    Own(Own),
    Open(u8),
    Close(u8),
}

/// Text in the dictionary, borrowed from a tape.
#[derive(Clone, Copy)]
pub(in crate::object) struct Fragment<'a> {
    owner: &'a Fragments,
    slot: &'a Slot,
    id: u32,
}

impl<'a> Fragment<'a> {
    #[inline(always)]
    pub fn text(self) -> &'a [u8] {
        self.slot.text()
    }

    /// Whether the text is exactly one value.
    #[inline(always)]
    pub fn is_value(self) -> bool {
        self.slot.is_value()
    }

    /// Whether the next piece is the value of the text's last key.
    #[inline(always)]
    pub fn ends_in_key(self) -> bool {
        self.slot.ends_in_key()
    }

    /// Of its keys, if it is an object or a run of members.
    #[inline(always)]
    pub fn summary(self) -> Summary {
        self.slot.summary()
    }

    /// Made by the first call, and kept as long as the fragment.
    #[inline]
    pub fn outline(self) -> Option<Outline<'a>> {
        self.owner.outline(self.slot)
    }

    /// It stands for this text for as long as any tape has the fragment.
    pub fn number(self) -> u32 {
        self.id
    }

    #[inline(always)]
    pub(super) fn belongs_to(self, fragments: &Fragments) -> bool {
        std::ptr::eq(self.owner, fragments)
    }
}

/// A position between two pieces of a tape.
#[derive(Clone, Copy)]
pub(in crate::object) struct Pieces<'a> {
    fragments: &'a Fragments,
    rest: &'a [u8],
}

impl<'a> Pieces<'a> {
    /// # Safety
    ///
    /// `pieces` must be whole pieces, each container must state its true length, and every id must stay in use in
    /// `fragments` for `'a`.
    #[inline(always)]
    pub(super) unsafe fn new(fragments: &'a Fragments, pieces: &'a [u8]) -> Self {
        Self { fragments, rest: pieces }
    }

    /// The same position with nothing after it.
    pub fn emptied(self) -> Self {
        Self { rest: &[], ..self }
    }

    #[inline(always)]
    pub(super) fn bytes(self) -> &'a [u8] {
        self.rest
    }

    #[inline(always)]
    pub(super) fn belongs_to(self, fragments: &Fragments) -> bool {
        std::ptr::eq(self.fragments, fragments)
    }

    /// The fragment that the next piece refers to, and the bytes after its id.
    #[inline(always)]
    pub(super) fn fragment(self) -> Option<(Fragment<'a>, &'a [u8])> {
        let (id, after) = split_id(self.rest)?;
        // SAFETY: `rest` starts at a piece, so this is one of the ids that stay in use for 'a.
        let slot = unsafe { self.fragments.slot(id) };
        Some((Fragment { owner: self.fragments, slot, id }, after))
    }

    /// Consumes the next piece if it is shared text, as most are.
    #[inline(always)]
    pub fn next_shared(&mut self) -> Option<Fragment<'a>> {
        let fragment;
        (fragment, self.rest) = self.fragment().filter(|_| self.rest[0] < TEMPLATE)?;
        Some(fragment)
    }

    /// Consumes one piece, and returns its bytes.
    #[inline(always)]
    pub(super) fn skip_piece(&mut self) -> Option<&'a [u8]> {
        self.rest.first()?;
        self.rest.split_off(..piece_len(self.rest))
    }

    /// Consumes one piece or one whole container, unless the container around it ends here. Returns bytes that are
    /// equal, within one dictionary, only for equal pieces.
    #[inline(always)]
    pub fn skip_item(&mut self) -> Option<&'a [u8]> {
        self.rest.split_off(..item_len(self.rest)?)
    }

    /// The next bracket, if the next piece is one.
    #[inline(always)]
    pub fn bracket(self) -> Option<u8> {
        match *self.rest.first()? {
            tag @ SMALL_OBJECT..=OPEN_LAST => Some(opener(tag)),
            CLOSE_OBJECT => Some(b'}'),
            CLOSE_ARRAY => Some(b']'),
            _ => None,
        }
    }

    /// Whether an object opens here that is known to have no key twice.
    #[inline(always)]
    pub fn opens_unique_keys(self) -> bool {
        self.rest.first().is_some_and(|tag| (SMALL_OBJECT..=OPEN).contains(tag) || *tag == OPEN | IS_LONG)
    }
}

impl<'a> Iterator for Pieces<'a> {
    type Item = Piece<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Piece<'a>> {
        if let Some(fragment) = self.next_shared() {
            return Some(Piece::Shared(fragment));
        }
        let piece = self.skip_piece()?;
        Some(match piece[0] {
            SHORT_LITERAL..=SHORT_LITERAL_LAST => Piece::Literal(&piece[1..]),
            LITERAL | LONG_LITERAL => Piece::Literal(payload(piece)),
            tag @ SMALL_OBJECT..=OPEN_LAST => Piece::Open(opener(tag)),
            CLOSE_OBJECT => Piece::Close(b'}'),
            CLOSE_ARRAY => Piece::Close(b']'),
            OWN_NAME => Piece::Own(Own::Name),
            OWN_UID => Piece::Own(Own::Uid),
            OWN_VERSION => Piece::Own(Own::Version),
            _ => Piece::Packed(Packed::new(Self { rest: piece, ..*self })),
        })
    }
}
