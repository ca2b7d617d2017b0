//! Deserializes straight from the stored form, so that what a type ignores is neither expanded nor parsed.
//!
//! Its answer is serde_json's, or none. Along the plain way, each visitor gets the very calls that serde_json would
//! make, but for a hint of an array's length, and serde_json itself reads every scalar but a plain string. At anything
//! else the reader *gives up*, and the caller asks serde_json about the whole text. That includes every error, even one
//! that the type swallows, since what follows an error depends on where the parser had got to.

use super::{
    Stored,
    node::Node,
    tape::{Piece, Pieces},
};
use crate::json;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Visitor};
use serde_json::{Error, Result};

/// Less than serde_json's limit, so that serde_json decides what is too deep.
const MAX_DEPTH: usize = 120;
/// Room on the stack for unpacked strings. Most reads need no more.
const STACK_ROOM: usize = 1024;

/// A `BTreeMap` keeps up to so many entries in a node. One that is filled in order has about half that in each.
const NODE_ENTRIES: usize = 11;

/// What serde_json makes of the value, or `None` if it must be asked itself.
pub(super) fn read<T: DeserializeOwned>(object: &Stored, value: Node<'_>) -> Option<T> {
    read_and_weigh(object, value).map(|(value, _)| value)
}

/// Also estimates the memory that the value owns, as if its collections were `Vec`s and `BTreeMap`s.
#[inline]
pub(super) fn read_and_weigh<T: DeserializeOwned>(object: &Stored, value: Node<'_>) -> Option<(T, usize)> {
    let (mut room, mut more_room) = ([0; STACK_ROOM], Vec::new());
    let strings = Strings { room: &mut room, more_room: Some(&mut more_room), object };
    let mut reader = Reader::new(value, strings)?;
    let value = reader.value(std::marker::PhantomData::<T>);
    value.ok().filter(|_| !reader.has_given_up).map(|value| (value, reader.owned_bytes))
}

/// Keeps unpacked strings until the end, because serde_json would lend them for that long.
struct Strings<'de> {
    object: &'de Stored,
    room: &'de mut [u8],
    more_room: Option<&'de mut Vec<u8>>,
}

impl<'de> Strings<'de> {
    /// The string with its quotes.
    fn unpack(&mut self, string: Node<'_>) -> Option<&'de [u8]> {
        loop {
            let mut len = 0;
            let fits = self.object.unpack(string, |part, _| {
                self.room.get_mut(len..len + part.len())?.copy_from_slice(part);
                len += part.len();
                Some(())
            });
            if fits.is_some() {
                return self.room.split_off_mut(..len).map(|string| &*string);
            }
            let more_room = self.more_room.take()?;
            *more_room = vec![0; self.object.tape.json_len()];
            self.room = more_room;
        }
    }
}

struct Reader<'de> {
    /// What is left of the piece that is being read. It is valid and compact JSON.
    text: &'de [u8],
    pieces: Pieces<'de>,
    strings: Strings<'de>,
    depth: usize,
    /// A type has been handed the reader, and has not begun to read its value.
    is_value_due: bool,
    has_given_up: bool,
    owned_bytes: usize,
}

impl<'de> Reader<'de> {
    fn new(value: Node<'de>, mut strings: Strings<'de>) -> Option<Self> {
        let no_pieces = strings.object.tape.pieces().emptied();
        let (text, pieces) = match value {
            Node::Tree(_, pieces) => (&[][..], pieces),
            _ => (value.text().or_else(|| strings.unpack(value))?, no_pieces),
        };
        Some(Self { text, pieces, strings, depth: 0, is_value_due: false, has_given_up: false, owned_bytes: 0 })
    }

    #[cold]
    fn give_up(&mut self) -> Error {
        self.has_given_up = true;
        de::Error::custom("left to serde_json")
    }

    /// Every result of a visitor goes through here.
    #[inline(always)]
    fn watch<T>(&mut self, result: Result<T>) -> Result<T> {
        self.has_given_up |= result.is_err();
        result
    }

    /// Hands the next value to a type, which must read it.
    #[inline(always)]
    fn value<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        self.is_value_due = true;
        let result = seed.deserialize(&mut *self);
        self.has_given_up |= self.is_value_due;
        self.watch(result)
    }

    /// The next byte of the JSON, or zero at its end.
    #[inline(always)]
    fn peek(&mut self) -> u8 {
        self.text.first().copied().unwrap_or_else(|| self.peek_piece())
    }

    /// Makes the next piece the text, unless it is a bracket or a string that would have to be unpacked.
    #[inline]
    fn peek_piece(&mut self) -> u8 {
        let mut after = self.pieces;
        self.text = match after.next() {
            Some(Piece::Shared(fragment)) => fragment.text(),
            Some(Piece::Literal(text)) => text,
            Some(Piece::Open(bracket) | Piece::Close(bracket)) => return bracket,
            Some(Piece::Packed(packed)) if packed.first_byte() != b'"' => {
                return self.unpack().map_or(0, |()| packed.first_byte());
            }
            Some(Piece::Packed(_) | Piece::Own(_)) => return b'"',
            None => return 0,
        };
        self.pieces = after;
        self.text.first().copied().unwrap_or(0)
    }

    /// Consumes the bracket that `peek` has shown.
    #[inline]
    fn eat_bracket(&mut self) {
        if self.text.split_off_first().is_none() {
            self.pieces.next();
        }
    }

    /// Steps over a comma, and tells whether the container goes on. Once the reader has given up every container
    /// ends, so that a type which skips bad items does not loop for ever.
    #[inline(always)]
    fn has_item(&mut self) -> bool {
        self.text = self.text.strip_prefix(b",").unwrap_or(self.text);
        let next = self.text.first().copied().or_else(|| self.pieces.bracket());
        !self.has_given_up && !matches!(next, Some(b'}' | b']'))
    }

    /// Consumes the next value if it is a string with nothing to convert. Any other scalar is then at `text`.
    #[inline]
    fn plain_string(&mut self) -> Option<&'de str> {
        self.is_value_due = false;
        if self.peek() == b'"' && self.text.is_empty() {
            self.unpack()?;
        }
        let string = json::ascii_string(self.text)?;
        self.text = &self.text[string.len() + 2..];
        Some(string)
    }

    fn unpack(&mut self) -> Option<()> {
        self.text = self.strings.unpack(Node::read(&mut self.pieces)?)?;
        Some(())
    }

    /// Consumes a scalar, and returns its JSON.
    fn take_scalar(&mut self) -> Result<&'de [u8]> {
        self.is_value_due = false;
        if self.peek() == b'"' && self.text.is_empty() {
            self.unpack();
        }
        let len = json::checked_scalar_end(self.text);
        len.and_then(|len| self.text.split_off(..len)).ok_or_else(|| self.give_up())
    }

    #[inline]
    fn scalar<T>(&mut self, read: impl FnOnce(&mut Parser<'de>) -> Result<T>) -> Result<T> {
        let mut parser = serde_json::Deserializer::from_slice(self.take_scalar()?);
        let result = read(&mut parser);
        // As an `i128`, `1.5` is read only up to its point.
        self.has_given_up |= parser.end().is_err();
        self.watch(result)
    }

    fn skip(&mut self) -> Result<()> {
        self.is_value_due = false;
        if self.text.is_empty() {
            match self.pieces.next_shared() {
                Some(run) if !run.is_value() => self.text = run.text(),
                Some(_) => return Ok(()),
                None => return self.pieces.skip_item().map(drop).ok_or_else(|| self.give_up()),
            }
        }
        json::value_end(self.text).map(|len| self.text = &self.text[len..]).ok_or_else(|| self.give_up())
    }

    fn enter(&mut self, opener: u8) -> Result<()> {
        self.is_value_due = false;
        if self.peek() != opener || self.depth == MAX_DEPTH {
            return Err(self.give_up());
        }
        self.depth += 1;
        self.eat_bracket();
        Ok(())
    }

    /// A type that leaves items unread makes serde_json fail.
    fn leave(&mut self) {
        self.depth -= 1;
        if matches!(self.peek(), b'}' | b']') {
            self.eat_bracket();
        } else {
            self.has_given_up = true;
        }
    }

    #[inline(always)]
    fn container<T>(&mut self, opener: u8, visit: impl FnOnce(Contents<'_, 'de>) -> Result<T>) -> Result<T> {
        self.enter(opener)?;
        let result = visit(Contents { reader: self, is_after_key: false, items: 0, key_size: 0 });
        self.leave();
        self.watch(result)
    }
}

type Parser<'de> = serde_json::Deserializer<serde_json::de::SliceRead<'de>>;

/// serde_json's own types, such as `RawValue`, speak to it through a name.
fn is_private(name: &str) -> bool {
    name.starts_with("$serde_json")
}

macro_rules! scalars {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            self.scalar(|parser| parser.$method(visitor))
        }
    )*};
}

macro_rules! same_as {
    ($target:ident: $($method:ident($($unused:ty),*))*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $(_: $unused,)* visitor: V) -> Result<V::Value> {
            self.$target(visitor)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for &mut Reader<'de> {
    type Error = Error;

    scalars!(deserialize_bool deserialize_unit deserialize_f32 deserialize_f64);
    scalars!(deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128);
    scalars!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128);
    same_as!(deserialize_str: deserialize_char() deserialize_string() deserialize_identifier());
    same_as!(deserialize_seq: deserialize_tuple(usize) deserialize_tuple_struct(&'static str, usize));
    same_as!(deserialize_unit: deserialize_unit_struct(&'static str));
    same_as!(deserialize_bytes: deserialize_byte_buf());

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.peek() {
            b'{' => self.deserialize_map(visitor),
            b'[' => self.deserialize_seq(visitor),
            b'"' => self.deserialize_str(visitor),
            _ => self.scalar(|parser| parser.deserialize_any(visitor)),
        }
    }

    #[inline]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        // What is smaller than a `String`, such as the tag of a field or a time, does not keep the text.
        let (is_kept, before) = (size_of::<V::Value>() >= size_of::<String>(), self.text.len());
        let Some(string) = self.plain_string() else {
            let value = self.scalar(|parser| parser.deserialize_str(visitor));
            self.owned_bytes += if is_kept { before.saturating_sub(self.text.len()) } else { 0 };
            return value;
        };
        self.owned_bytes += if is_kept { string.len() } else { 0 };
        self.watch(visitor.visit_borrowed_str(string))
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.peek() {
            b'[' => self.deserialize_seq(visitor),
            _ => self.scalar(|parser| parser.deserialize_bytes(visitor)),
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let result = if self.peek() == b'n' {
            self.take_scalar()?;
            visitor.visit_none()
        } else {
            visitor.visit_some(&mut *self)
        };
        self.watch(result)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &'static str, visitor: V) -> Result<V::Value> {
        let result = if is_private(name) { Err(self.give_up()) } else { visitor.visit_newtype_struct(&mut *self) };
        self.watch(result)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.container(b'[', |elements| visitor.visit_seq(elements))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.container(b'{', |members| visitor.visit_map(members))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        if self.peek() == b'[' { self.deserialize_seq(visitor) } else { self.deserialize_map(visitor) }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        match self.peek() {
            b'{' => self.container(b'{', |variant| visitor.visit_enum(variant)),
            b'"' => {
                let result = visitor.visit_enum(UnitVariant(self));
                self.watch(result)
            }
            _ => Err(self.give_up()),
        }
    }

    #[inline]
    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.skip()?;
        self.watch(visitor.visit_unit())
    }
}

/// The inside of an array, an object, or an object that names a variant.
struct Contents<'r, 'de> {
    reader: &'r mut Reader<'de>,
    is_after_key: bool,
    /// The entries so far, if this is a map.
    items: usize,
    /// Of the latest key, if that is a map's. A struct's is a small tag.
    key_size: usize,
}

impl<'de> Contents<'_, 'de> {
    /// Gives up unless keys and values are asked for in turn.
    #[inline(always)]
    fn take_turn(&mut self, is_value: bool) {
        self.reader.has_given_up |= std::mem::replace(&mut self.is_after_key, !is_value) != is_value;
    }

    /// Consumes the colon, and returns the reader at the value.
    #[inline(always)]
    fn colon(&mut self) -> Result<&mut Reader<'de>> {
        self.take_turn(true);
        match self.reader.text.split_off_first() {
            Some(b':') => Ok(self.reader),
            _ => Err(self.reader.give_up()),
        }
    }
}

impl<'de> de::SeqAccess<'de> for Contents<'_, 'de> {
    type Error = Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if !self.reader.has_item() {
            return Ok(None);
        }
        self.reader.owned_bytes += size_of::<S::Value>();
        self.reader.value(seed).map(Some)
    }

    /// Without it a `Vec` has room for four elements at least, which makes a decoded Pod a seventh larger than its
    /// clone. It is known only if the rest of the array lies in the piece that is being read.
    fn size_hint(&self) -> Option<usize> {
        let (mut rest, mut count) = (self.reader.text, 0);
        while *rest.first()? != b']' {
            rest = rest.strip_prefix(b",").unwrap_or(rest);
            rest = rest.get(json::value_end(rest)?..)?;
            count += 1;
        }
        Some(count)
    }
}

impl<'de> de::MapAccess<'de> for Contents<'_, 'de> {
    type Error = Error;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if !self.reader.has_item() {
            return Ok(None);
        }
        self.take_turn(false);
        self.key_size = if size_of::<S::Value>() >= size_of::<String>() { size_of::<S::Value>() } else { 0 };
        let result = seed.deserialize(Key(self.reader));
        self.reader.watch(result).map(Some)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        if self.key_size > 0 {
            let is_new_node = self.items == 0 || (self.items >= NODE_ENTRIES && self.items % (NODE_ENTRIES / 2) == 1);
            self.reader.owned_bytes +=
                usize::from(is_new_node) * NODE_ENTRIES * (self.key_size + size_of::<S::Value>());
            self.items += 1;
        }
        self.colon()?.value(seed)
    }
}

impl<'de> de::EnumAccess<'de> for Contents<'_, 'de> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(mut self, seed: S) -> Result<(S::Value, Self)> {
        let variant = de::MapAccess::next_key_seed(&mut self, seed)?.ok_or_else(|| self.reader.give_up())?;
        self.colon()?;
        Ok((variant, self))
    }
}

impl<'de> de::VariantAccess<'de> for Contents<'_, 'de> {
    type Error = Error;

    fn unit_variant(self) -> Result<()> {
        self.reader.value(std::marker::PhantomData)
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        self.reader.value(seed)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        de::Deserializer::deserialize_seq(self.reader, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: &'static [&'static str], visitor: V) -> Result<V::Value> {
        de::Deserializer::deserialize_struct(self.reader, "", fields, visitor)
    }
}

/// A variant that is a string. It is not left to serde_json's parser, whose errors a visitor could swallow unseen.
struct UnitVariant<'r, 'de>(&'r mut Reader<'de>);

impl<'de> de::EnumAccess<'de> for UnitVariant<'_, 'de> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self)> {
        Ok((self.0.value(seed)?, self))
    }
}

impl<'de> de::VariantAccess<'de> for UnitVariant<'_, 'de> {
    type Error = Error;

    fn unit_variant(self) -> Result<()> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, _: S) -> Result<S::Value> {
        Err(self.0.give_up())
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, _: V) -> Result<V::Value> {
        Err(self.0.give_up())
    }

    fn struct_variant<V: Visitor<'de>>(self, _: &'static [&'static str], _: V) -> Result<V::Value> {
        Err(self.0.give_up())
    }
}

/// A key, which is a string whatever the type asks for. Keys that spell a number or a truth value are left to
/// serde_json.
struct Key<'r, 'de>(&'r mut Reader<'de>);

macro_rules! left_to_serde_json {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, _: V) -> Result<V::Value> {
            Err(self.0.give_up())
        }
    )*};
}

impl<'de> de::Deserializer<'de> for Key<'_, 'de> {
    type Error = Error;

    left_to_serde_json!(deserialize_bool deserialize_f32 deserialize_f64);
    left_to_serde_json!(deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128);
    left_to_serde_json!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128);
    same_as!(deserialize_bytes: deserialize_byte_buf());
    serde::forward_to_deserialize_any! {
        char str string unit unit_struct seq tuple tuple_struct map struct identifier ignored_any
    }

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.0.deserialize_str(visitor)
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.0.deserialize_bytes(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let result = visitor.visit_some(Key(self.0));
        self.0.watch(result)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &'static str, visitor: V) -> Result<V::Value> {
        let result = if is_private(name) { Err(self.0.give_up()) } else { visitor.visit_newtype_struct(Key(self.0)) };
        self.0.watch(result)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        self.0.deserialize_enum(name, variants, visitor)
    }
}
