//! Serializes an object as the JSON that it holds, with no `K` in between.

use super::{Field, Object, stored::SHALLOW};
use serde::ser::{Error, Serialize, SerializeMap, SerializeSeq, Serializer};

/// It writes every member in its order, unknown ones included. Strings are read as [`Field`] reads them, and a number
/// that is not a 64-bit integer becomes the nearest float; [`Object::to_json`] has the exact bytes.
///
/// It fails on an object that is nested more than 127 levels, or has a number too large for a float.
impl<K> Serialize for Object<K> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if !self.interned.is_shallow() {
            return Err(S::Error::custom(format_args!("object {:?} is nested past {SHALLOW} levels", self.key())));
        }
        Shallow(self.interned.root()).serialize(serializer)
    }
}

/// A value that is safe to recurse into.
struct Shallow<'a>(Field<'a>);

impl Serialize for Shallow<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.with_text(|field| Shallow(field).write(serializer))
    }
}

impl Shallow<'_> {
    fn write<S: Serializer>(self, serializer: S) -> Result<S::Ok, S::Error> {
        let field = self.0;
        // Lengths are counted first, since some formats write them before the items.
        match field.first_byte() {
            b'{' => {
                let mut map = serializer.serialize_map(Some(field.members().count()))?;
                field.members().try_for_each(|(key, value)| map.serialize_entry(&key, &Shallow(value)))?;
                map.end()
            }
            b'[' => {
                let mut list = serializer.serialize_seq(Some(field.elements().count()))?;
                field.elements().try_for_each(|value| list.serialize_element(&Shallow(value)))?;
                list.end()
            }
            b'"' => serializer.serialize_str(&field.as_str().unwrap_or_default()),
            b'n' => serializer.serialize_unit(),
            first @ (b't' | b'f') => serializer.serialize_bool(first == b't'),
            _ if let Some(number) = field.parse::<u64>() => serializer.serialize_u64(number),
            // An integer would lose the sign of `-0`.
            _ if let Some(number @ ..0) = field.as_i64() => serializer.serialize_i64(number),
            _ => match field.as_f64() {
                Some(number) if number.is_finite() => serializer.serialize_f64(number),
                _ => Err(S::Error::custom("a number is too large for a float")),
            },
        }
    }
}
