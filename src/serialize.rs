//! Typed objects to JSON that is the same for equal objects, and the check that it gives them back.

mod stable;
mod string;
mod transform;

pub(crate) use transform::{Transform, transform_of};

use crate::{error::catch, object::decode_slice};
use serde::{Serialize, de::DeserializeOwned};
use std::{any::type_name, collections::HashSet};

/// A hash map of two entries comes out sorted every other time. This often in a row, it is no hash map.
const SORTED_BY_CHANCE: usize = 32;

/// An object as serde_json writes it, but with the entries of hash maps and hash sets sorted.
pub(crate) struct Serialized {
    pub json: Vec<u8>,
    /// Sums up what serde tells and JSON does not: each `Some`, and the names of types.
    marks: u64,
    /// It has something that even a faithful type may not get back: a float, a `Some` that is written as `null`, a
    /// time before the year 0, or deep nesting.
    is_delicate: bool,
    /// A hash of each flattened map that was put in order. serde does not tell whether one keeps an order of its own.
    reordered: Vec<u64>,
    /// How many of k8s-openapi's times it has. Those are written without their finest digits.
    pub times: usize,
}

impl Serialized {
    /// `None` if the object's `Serialize` fails or panics. `expected_len` only saves allocations.
    pub fn of<K: Serialize>(object: &K, expected_len: usize) -> Option<Self> {
        catch("a Serialize implementation", || stable::write(object, expected_len).ok()).ok()?
    }

    /// Whether the JSON decodes to the object that it was made from, as far as serde can tell.
    pub fn round_trips<K: Serialize + DeserializeOwned>(&self) -> bool {
        // These read whatever they write. Taking their word for it saves half of the time that an event takes.
        let is_faithful = ["k8s_openapi::", "kube_core::metadata::PartialObjectMeta<"]
            .iter()
            .any(|prefix| type_name::<K>().starts_with(prefix));
        (is_faithful && self.is_plain()) || self.is_decoded_from::<K>(&self.json)
    }

    /// Whether a type that reads whatever it writes is sure to get this back.
    pub fn is_plain(&self) -> bool {
        !self.is_delicate && self.reordered.is_empty()
    }

    /// Whether `json` decodes to the object that this was made from. `K` need not be `PartialEq`, so the two are
    /// compared by what they serialize to.
    pub fn is_decoded_from<K: Serialize + DeserializeOwned>(&self, json: &[u8]) -> bool {
        let equal_copy = || {
            let copy: K = catch("a Deserialize implementation", || decode_slice(json).ok()).ok()??;
            Self::of(&copy, self.json.len()).filter(|copy| (&copy.json, copy.marks) == (&self.json, self.marks))
        };
        // A map that had to be sorted in the original and in no copy keeps its order, and has been given another.
        let mut copies = std::iter::from_fn(equal_copy).take(SORTED_BY_CHANCE);
        let mut suspects: HashSet<_> = self.reordered.iter().copied().collect();
        copies.any(|copy| {
            copy.reordered.iter().for_each(|map| _ = suspects.remove(map));
            suspects.is_empty()
        })
    }
}
