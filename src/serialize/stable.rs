//! A JSON serializer that sorts what has no order of its own.
//!
//! Two equal hash maps list their entries differently, which would look like a change and share nothing. Everything
//! else keeps its order, since that may be part of its value. serde does not say which is which, so they are told apart
//! by the name of their type. A miss costs memory, and never a value.

use super::{Serialized, string::write_if_plain};
use serde::{Serialize, Serializer, ser, ser::Error as _};
use serde_json::{Error, Result};
use std::any::type_name;

/// Somewhat less than serde_json reads.
const SAFE_DEPTH: usize = 120;
const NAME_HASHER: ahash::RandomState = ahash::RandomState::with_seeds(0, 0, 0, 0);

pub(super) fn write(object: &impl Serialize, expected_len: usize) -> Result<Serialized> {
    let json = Vec::with_capacity(expected_len + expected_len / 4);
    let mut writer =
        Writer { out: Serialized { json, marks: 0, is_delicate: false, reordered: Vec::new(), times: 0 }, depth: 0 };
    object.serialize(&mut writer)?;
    Ok(writer.out)
}

fn is_hashed<Collection>() -> bool {
    let name = type_name::<Collection>();
    let name = name.strip_prefix("&").unwrap_or(name);
    name.starts_with("std::collections::hash::") || name.starts_with("hashbrown::")
}

struct Writer {
    out: Serialized,
    depth: usize,
}

impl Writer {
    #[inline]
    fn push(&mut self, byte: u8) {
        self.out.json.push(byte);
    }

    fn scalar(&mut self, value: impl Serialize) -> Result<()> {
        serde_json::to_writer(&mut self.out.json, &value)
    }

    fn string(&mut self, text: &str) -> Result<()> {
        if write_if_plain(&mut self.out.json, text.as_bytes()) { Ok(()) } else { self.scalar(text) }
    }

    /// A sum, so that it does not depend on the order of a hash map.
    #[inline]
    fn mark(&mut self, name: &str) {
        self.out.marks = self.out.marks.wrapping_add(NAME_HASHER.hash_one(name));
    }

    /// Writes a value, and returns its text.
    #[inline]
    fn value(&mut self, value: &(impl Serialize + ?Sized)) -> Result<&[u8]> {
        let start = self.out.json.len();
        value.serialize(&mut *self)?;
        Ok(&self.out.json[start..])
    }

    #[inline]
    fn open(&mut self, opener: u8, closers: &'static [u8]) -> Container<'_> {
        self.push(opener);
        self.depth += closers.len();
        self.out.is_delicate |= self.depth > SAFE_DEPTH;
        Container { writer: self, closers, may_be_flattened: false, unordered: Vec::new() }
    }

    fn open_variant(&mut self, variant: &str, opener: u8, closers: &'static [u8]) -> Result<Container<'_>> {
        self.push(b'{');
        self.string(variant)?;
        self.push(b':');
        Ok(self.open(opener, closers))
    }
}

/// An array or an object. Each entry is followed by a comma until the end, so that entries can change places.
struct Container<'a> {
    writer: &'a mut Writer,
    /// Empty for serde_json's raw values and long numbers, which pose as structs with their text for a field.
    closers: &'static [u8],
    may_be_flattened: bool,
    /// Where each of the latest entries starts, if they are yet to be sorted.
    unordered: Vec<usize>,
}

impl Container<'_> {
    #[inline]
    fn start_entry(&mut self, is_unordered: bool) {
        if is_unordered {
            self.unordered.push(self.writer.out.json.len());
        } else if !self.unordered.is_empty() {
            self.sort();
        }
    }

    fn sort(&mut self) {
        let (starts, out) = (std::mem::take(&mut self.unordered), &mut self.writer.out);
        let ends = starts[1..].iter().copied().chain([out.json.len()]);
        let mut entries: Vec<_> = starts.iter().zip(ends).map(|(&start, end)| &out.json[start..end]).collect();
        if !entries.is_sorted() {
            entries.sort_unstable();
            let sorted = entries.concat();
            out.json[starts[0]..].copy_from_slice(&sorted);
            out.reordered.extend(self.may_be_flattened.then(|| NAME_HASHER.hash_one(&sorted)));
        }
    }

    #[inline]
    fn key(&mut self, key: &(impl Serialize + ?Sized)) -> Result<()> {
        let start = self.writer.out.json.len();
        match self.writer.value(key)? {
            [b'"', ..] => {}
            [b'-' | b'0'..=b'9' | b't' | b'f', ..] => {
                self.writer.out.json.insert(start, b'"');
                self.writer.push(b'"');
            }
            _ => return Err(Error::custom("a key is not a string")),
        }
        self.writer.push(b':');
        Ok(())
    }

    #[inline]
    fn element(&mut self, value: &(impl Serialize + ?Sized)) -> Result<()> {
        value.serialize(&mut *self.writer)?;
        self.writer.push(b',');
        Ok(())
    }

    #[inline]
    fn field(&mut self, key: &str, value: &(impl Serialize + ?Sized)) -> Result<()> {
        if self.closers.is_empty() {
            let text = serde_json::to_value(value)?;
            self.writer.out.json.extend(text.as_str().unwrap_or_default().bytes());
            return Ok(());
        }
        self.writer.string(key)?;
        self.writer.push(b':');
        self.element(value)
    }

    #[inline]
    fn close(mut self) -> Result<()> {
        self.start_entry(false);
        self.writer.depth -= self.closers.len();
        self.writer.out.json.pop_if(|last| *last == b',');
        self.writer.out.json.extend_from_slice(self.closers);
        Ok(())
    }
}

macro_rules! scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method(self, value: $type) -> Result<()> {
            self.scalar(value)
        }
    )*};
}

impl<'a> Serializer for &'a mut Writer {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Container<'a>;
    type SerializeTuple = Container<'a>;
    type SerializeTupleStruct = Container<'a>;
    type SerializeTupleVariant = Container<'a>;
    type SerializeMap = Container<'a>;
    type SerializeStruct = Container<'a>;
    type SerializeStructVariant = Container<'a>;

    scalars!(serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64, serialize_i128: i128);
    scalars!(serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64, serialize_u128: u128);
    scalars!(serialize_bool: bool, serialize_char: char, serialize_bytes: &[u8]);

    fn serialize_f32(self, value: f32) -> Result<()> {
        self.out.is_delicate = true;
        self.scalar(value)
    }

    fn serialize_f64(self, value: f64) -> Result<()> {
        self.out.is_delicate = true;
        self.scalar(value)
    }

    #[inline]
    fn serialize_str(self, text: &str) -> Result<()> {
        self.string(text)
    }

    fn serialize_unit(self) -> Result<()> {
        self.scalar(())
    }

    fn serialize_none(self) -> Result<()> {
        self.scalar(())
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<()> {
        self.mark("Some");
        self.out.is_delicate |= self.value(value)? == b"null";
        Ok(())
    }

    fn serialize_unit_struct(self, name: &'static str) -> Result<()> {
        self.mark(name);
        self.scalar(())
    }

    fn serialize_unit_variant(self, name: &'static str, _: u32, variant: &'static str) -> Result<()> {
        self.mark(name);
        self.string(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: &'static str, value: &T) -> Result<()> {
        self.mark(name);
        let is_time = name.ends_with("Time");
        self.out.times += usize::from(is_time);
        let text = self.value(value)?;
        // k8s-openapi writes what is in a `Some` directly, and only its newtypes can be `null`.
        self.out.is_delicate |= text == b"null" || (is_time && text.starts_with(b"\"-"));
        Ok(())
    }

    fn serialize_newtype_variant<T>(self, name: &'static str, _: u32, variant: &'static str, value: &T) -> Result<()>
    where
        T: Serialize + ?Sized,
    {
        let mut object = self.serialize_struct(name, 1)?;
        object.field(variant, value)?;
        object.close()
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Container<'a>> {
        Ok(self.open(b'[', b"]"))
    }

    fn serialize_tuple(self, _: usize) -> Result<Container<'a>> {
        Ok(self.open(b'[', b"]"))
    }

    fn serialize_tuple_struct(self, name: &'static str, _: usize) -> Result<Container<'a>> {
        self.mark(name);
        Ok(self.open(b'[', b"]"))
    }

    fn serialize_tuple_variant(self, _: &str, _: u32, variant: &str, _: usize) -> Result<Container<'a>> {
        self.open_variant(variant, b'[', b"]}")
    }

    /// A struct with a flattened field is a map of unknown length.
    #[inline]
    fn serialize_map(self, len: Option<usize>) -> Result<Container<'a>> {
        Ok(Container { may_be_flattened: len.is_none(), ..self.open(b'{', b"}") })
    }

    #[inline]
    fn serialize_struct(self, name: &'static str, _: usize) -> Result<Container<'a>> {
        if name.starts_with("$serde_json::") {
            self.out.is_delicate = true;
            return Ok(Container { writer: self, closers: b"", may_be_flattened: false, unordered: Vec::new() });
        }
        self.mark(name);
        Ok(self.open(b'{', b"}"))
    }

    fn serialize_struct_variant(self, _: &str, _: u32, variant: &str, _: usize) -> Result<Container<'a>> {
        self.open_variant(variant, b'{', b"}}")
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, elements: I) -> Result<()> {
        let mut array = self.open(b'[', b"]");
        for element in elements {
            array.start_entry(is_hashed::<I>());
            array.element(&element)?;
        }
        array.close()
    }

    fn collect_map<K: Serialize, V: Serialize, I: IntoIterator<Item = (K, V)>>(self, entries: I) -> Result<()> {
        let mut object = self.open(b'{', b"}");
        for (key, value) in entries {
            object.start_entry(is_hashed::<I>());
            object.key(&key)?;
            object.element(&value)?;
        }
        object.close()
    }
}

impl ser::SerializeMap for Container<'_> {
    type Ok = ();
    type Error = Error;

    /// The keys of a flattened map come by reference, unlike the names of the fields around them.
    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<()> {
        self.start_entry(self.may_be_flattened && type_name::<T>().starts_with("&"));
        self.key(key)
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        self.element(value)
    }

    #[inline]
    fn end(self) -> Result<()> {
        self.close()
    }
}

macro_rules! containers {
    ($($trait:ident::$method:ident($($key:ident)?) is $own:ident;)*) => {$(
        impl ser::$trait for Container<'_> {
            type Ok = ();
            type Error = Error;

            fn $method<T: Serialize + ?Sized>(&mut self, $($key: &'static str,)? value: &T) -> Result<()> {
                self.$own($($key,)? value)
            }

            #[inline]
            fn end(self) -> Result<()> {
                self.close()
            }
        }
    )*};
}

containers! {
    SerializeSeq::serialize_element() is element;
    SerializeTuple::serialize_element() is element;
    SerializeTupleStruct::serialize_field() is element;
    SerializeTupleVariant::serialize_field() is element;
    SerializeStruct::serialize_field(key) is field;
    SerializeStructVariant::serialize_field(key) is field;
}
