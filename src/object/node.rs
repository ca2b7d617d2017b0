//! Walks a stored object as a tree, whether a value lies in the tape or inside a piece of text.

use super::{
    outline::Outline,
    tape::{Fragment, Own, Packed, Piece, Pieces},
};
use crate::json::Cursor;

/// One JSON value.
#[derive(Clone, Copy)]
pub(super) enum Node<'a> {
    /// A whole fragment.
    Shared(Fragment<'a>),
    /// A part of a fragment.
    Part(&'a [u8]),
    /// A part of a fragment that a lookup has come to.
    Outlined(&'a [u8], Outline<'a>),
    /// Text that only this object has.
    Literal(&'a [u8]),
    Packed(Packed<'a>),
    Own(Own),
    /// A container of pieces, at its opening bracket.
    Tree(u8, Pieces<'a>),
}

impl<'a> Node<'a> {
    /// The value that starts at `pieces`.
    #[inline(always)]
    pub fn at(mut pieces: Pieces<'a>) -> Option<Self> {
        match pieces.bracket() {
            Some(opener @ (b'{' | b'[')) => Some(Self::Tree(opener, pieces)),
            _ => Self::read(&mut pieces),
        }
    }

    /// Consumes the value that starts at `pieces`.
    #[inline(always)]
    pub fn read(pieces: &mut Pieces<'a>) -> Option<Self> {
        let start = *pieces;
        Some(match pieces.next()? {
            Piece::Shared(fragment) => Self::Shared(fragment),
            Piece::Literal(text) => Self::Literal(text),
            Piece::Packed(packed) => Self::Packed(packed),
            Piece::Own(own) => Self::Own(own),
            Piece::Open(opener) => {
                *pieces = start;
                pieces.skip_item();
                Self::Tree(opener, start)
            }
            Piece::Close(_) => {
                *pieces = start;
                return None;
            }
        })
    }

    /// The value's JSON, if it is stored in one stretch.
    #[inline]
    pub fn text(self) -> Option<&'a [u8]> {
        match self {
            Self::Shared(fragment) => Some(fragment.text()),
            Self::Part(text) | Self::Outlined(text, _) | Self::Literal(text) => Some(text),
            _ => None,
        }
    }

    /// The contents, if the value is a container that opens with `opener`.
    #[inline]
    pub fn items(self, opener: u8) -> Option<Items<'a>> {
        if let Self::Tree(found, mut pieces) = self {
            pieces.next();
            return (found == opener).then_some(Items { pieces: Some(pieces), ..Items::default() });
        }
        let mut text = Cursor::new(self.text()?);
        text.eat(opener).then_some(Items { text, text_is_literal: matches!(self, Self::Literal(_)), pieces: None })
    }
}

/// The members or elements that are left in a container.
#[derive(Clone, Copy, Default)]
pub(super) struct Items<'a> {
    /// What is left of the piece that is being taken apart.
    text: Cursor<'a>,
    text_is_literal: bool,
    pieces: Option<Pieces<'a>>,
}

impl<'a> Items<'a> {
    /// Consumes the next piece, unless one is being taken apart or `accept` declines it.
    #[inline(always)]
    pub fn take_piece<T>(&mut self, accept: impl FnOnce(Piece<'a>) -> Option<T>) -> Option<T> {
        let mut pieces = self.pieces.filter(|_| self.text.is_empty())?;
        let taken = accept(pieces.next()?)?;
        self.pieces = Some(pieces);
        Some(taken)
    }

    /// The value after a piece that ends in a key.
    #[inline(always)]
    pub fn take_value(&mut self) -> Option<Node<'a>> {
        Node::read(self.pieces.as_mut()?)
    }

    /// The next quoted key and its value.
    #[inline]
    pub fn next_member(&mut self) -> Option<(&'a [u8], Node<'a>)> {
        if self.text.is_empty() {
            let node = self.take_value()?;
            (self.text, self.text_is_literal) = (Cursor::new(node.text()?), matches!(node, Node::Literal(_)));
        }
        let key = self.text.key()?;
        Some((key, if self.text.is_empty() { self.take_value()? } else { self.text_value()? }))
    }

    #[inline]
    pub fn next_element(&mut self) -> Option<Node<'a>> {
        if self.text.is_empty() {
            match self.take_value()? {
                Node::Shared(run) if !run.is_value() => {
                    (self.text, self.text_is_literal) = (Cursor::new(run.text()), false)
                }
                node => return Some(node),
            }
        }
        self.text_value()
    }

    fn text_value(&mut self) -> Option<Node<'a>> {
        self.text.value().map(if self.text_is_literal { Node::Literal } else { Node::Part })
    }
}
