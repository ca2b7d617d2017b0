//! Types that use a deserializer in every way that there is, each held to serde_json. The fuzzers use them too.
#![expect(dead_code, reason = "fields are read through `Debug`")]

use fastrand::Rng;
use kube_informer::{Field, Object};
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeOwned, DeserializeSeed, IgnoredAny, VariantAccess, Visitor},
};
use serde_json::Value;
use std::{cell::Cell, collections::BTreeMap, fmt, fmt::Debug};

#[derive(Debug, Deserialize)]
enum External {
    Off,
    Level(u8),
    Pair(i8, f32),
    Range { from: u8 },
}

#[derive(Debug, Deserialize)]
#[serde(tag = "type")]
enum Internal {
    Off,
    Range { from: u8 },
}

#[derive(Debug, Deserialize)]
#[serde(tag = "a", content = "b")]
enum Adjacent {
    Off,
    Level(f64),
}

/// Which variant it becomes depends on whether the deserializer lends its strings.
#[derive(Debug, Deserialize)]
#[serde(untagged)]
enum Untagged {
    Lent(#[serde(deserialize_with = "lent")] String),
    Number(f64),
    List(Vec<Untagged>),
    Map(BTreeMap<String, Untagged>),
    Other(Value),
}

fn lent<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    <&str>::deserialize(from).map(String::from)
}

#[derive(Debug, Deserialize)]
struct Flattened {
    a: Option<Value>,
    #[serde(flatten)]
    rest: BTreeMap<String, Untagged>,
}

#[derive(Debug, Deserialize)]
struct Lenient {
    #[serde(default, deserialize_with = "lenient")]
    a: Option<String>,
    #[serde(default, deserialize_with = "lenient")]
    b: Option<Vec<u8>>,
    name: Option<Value>,
}

fn lenient<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<T>, D::Error> {
    Ok(T::deserialize(from).ok())
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Strict {
    a: Option<IgnoredAny>,
    b: Option<(u8, char)>,
}

thread_local! {
    static SEED: Cell<u64> = const { Cell::new(0) };
}

/// A log of every call that a deserializer made to a type which asks for things at random, swallows some errors, and
/// leaves some values unread.
#[derive(Debug)]
struct Erratic(Vec<String>);

impl<'de> Deserialize<'de> for Erratic {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut rng = Rng::with_seed(SEED.get());
        let mut walk = Walk { rarity: 1 << rng.u32(1..9), rng, log: Vec::new(), steps_left: 2_000 };
        walk.deserialize(from).map(|()| Self(walk.log))
    }
}

struct Walk {
    rng: Rng,
    /// One choice in this many is odd.
    rarity: u32,
    log: Vec<String>,
    steps_left: usize,
}

impl Walk {
    fn is_odd(&mut self) -> bool {
        self.rng.u32(..self.rarity) == 0
    }

    fn note(&mut self, what: impl Debug) {
        self.log.push(format!("{what:?}"));
    }

    /// Whether to ask for another item.
    fn goes_on(&mut self) -> bool {
        self.steps_left = self.steps_left.saturating_sub(1);
        self.steps_left > 0 && !(self.is_odd() && self.is_odd())
    }

    fn forgive<T, E: de::Error>(&mut self, result: Result<T, E>, instead: T) -> Result<T, E> {
        result.or_else(|error| {
            self.note(error.to_string());
            if self.rng.bool() { Ok(instead) } else { Err(error) }
        })
    }
}

impl<'de> DeserializeSeed<'de> for &mut Walk {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        let (choice, walk) = (if self.is_odd() { self.rng.u8(..24) } else { u8::MAX }, &mut *self);
        let result = match choice {
            0 => from.deserialize_bool(walk),
            1 => from.deserialize_i8(walk),
            2 => from.deserialize_u64(walk),
            3 => from.deserialize_i128(walk),
            4 => from.deserialize_u128(walk),
            5 => from.deserialize_f32(walk),
            6 => from.deserialize_f64(walk),
            7 => from.deserialize_char(walk),
            8 => from.deserialize_string(walk),
            9 => from.deserialize_byte_buf(walk),
            10 => from.deserialize_unit_struct("", walk),
            11 => from.deserialize_tuple(2, walk),
            12 => from.deserialize_map(walk),
            13 => from.deserialize_struct("", &[], walk),
            14 => from.deserialize_enum("", &[], walk),
            15 => from.deserialize_identifier(walk),
            16 => from.deserialize_newtype_struct("", walk),
            17 => from.deserialize_newtype_struct("$serde_json::private::RawValue", walk),
            18 => from.deserialize_option(walk),
            19 => Ok(()),
            20..24 => from.deserialize_ignored_any(walk),
            _ => from.deserialize_any(walk),
        };
        self.forgive(result, ())
    }
}

macro_rules! note_scalars {
    ($($method:ident($type:ty))*) => {$(
        fn $method<E>(self, value: $type) -> Result<(), E> {
            self.note((stringify!($method), value));
            Ok(())
        }
    )*};
}

impl<'de> Visitor<'de> for &mut Walk {
    type Value = ();

    note_scalars!(visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_i128(i128) visit_u128(u128) visit_f64(f64));
    note_scalars!(visit_str(&str) visit_borrowed_str(&'de str) visit_bytes(&[u8]) visit_borrowed_bytes(&'de [u8]));

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("anything")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.note("unit");
        Ok(())
    }

    fn visit_none<E>(self) -> Result<(), E> {
        self.note("none");
        Ok(())
    }

    fn visit_some<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        self.note("some");
        self.deserialize(from)
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        self.note("newtype");
        self.deserialize(from)
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut elements: A) -> Result<(), A::Error> {
        self.note("seq");
        while self.goes_on() {
            let element = elements.next_element_seed(&mut *self);
            let Some(()) = self.forgive(element, Some(()))? else { break };
        }
        self.note("end");
        Ok(())
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        self.note(("map", members.size_hint()));
        while self.goes_on() && members.next_key_seed(&mut *self)?.is_some() {
            if self.goes_on() {
                let value = members.next_value_seed(&mut *self);
                self.forgive(value, ())?;
            }
        }
        self.note("end");
        Ok(())
    }

    fn visit_enum<A: de::EnumAccess<'de>>(self, choice: A) -> Result<(), A::Error> {
        let ((), variant) = choice.variant_seed(&mut *self)?;
        match self.rng.u8(..5) {
            0 => variant.unit_variant(),
            1 => variant.newtype_variant_seed(self),
            2 => variant.tuple_variant(2, self),
            3 => variant.struct_variant(&[], self),
            _ => Ok(()),
        }
    }
}

/// `Debug` shows every bit of a float.
fn assert_as_serde_json<T: DeserializeOwned + Debug>(found: Option<T>, json: &[u8]) -> bool {
    let expected = serde_json::from_slice::<T>(json).ok();
    let (kind, seed) = (std::any::type_name::<T>(), SEED.get());
    assert_eq!(format!("{found:?}"), format!("{expected:?}"), "{} as {kind}, seed {seed}", json.escape_ascii());
    expected.is_some()
}

/// Decodes a value as each type. Returns how many of them it fits.
pub fn check_field(field: Field<'_>, seed: u64) -> usize {
    fn check<T: DeserializeOwned + Debug>(field: Field<'_>) -> bool {
        assert_as_serde_json(field.decode::<T>().ok(), &field.to_json())
    }
    SEED.set(seed);
    let checks = [
        check::<Value>,
        check::<External>,
        check::<Internal>,
        check::<Adjacent>,
        check::<Untagged>,
        check::<Flattened>,
        check::<Lenient>,
        check::<Strict>,
        check::<Vec<Option<IgnoredAny>>>,
        check::<BTreeMap<i16, IgnoredAny>>,
        check::<Erratic>,
    ];
    checks.into_iter().filter(|check| check(field)).count()
}

/// Decodes a whole object, whose whitespace must make no more difference than it does to serde_json.
pub fn check_object<K>(object: &Object<K>, seed: u64) {
    let json = object.to_json();
    assert_as_serde_json(object.decode_as::<Value>().ok(), &json);
    assert_as_serde_json(object.decode_as::<Flattened>().ok(), &json);
    for round in 0..4 {
        SEED.set(seed.wrapping_add(round));
        assert_as_serde_json(object.decode_as::<Erratic>().ok(), &json);
    }
}
