//! The immutable, interned object and its dictionary.

mod decode;
mod description;
mod deserializer;
mod diff;
mod encode;
mod excerpt;
mod field;
mod interner;
mod lookup;
mod mean;
mod node;
mod outline;
mod serializer;
mod stored;
mod tape;

#[cfg(feature = "runtime")]
pub(crate) use decode::weigh;
pub(crate) use decode::{from_expanded as decode_whole, from_slice as decode_slice};
#[cfg(feature = "runtime")]
pub(crate) use description::Describer;
pub(crate) use diff::{differs, differs_in_both};
pub(crate) use excerpt::Excerpts;
pub use field::Field;
pub use interner::Interner;
pub(crate) use interner::{DEFAULT_MAX_DEPTH, Dictionaries, check};
use mean::Mean;
pub(crate) use stored::{Decoded, Interned, Stored};

use crate::{
    error::Error,
    json::{self, Paths, Pointer, Selection},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use serde::de::DeserializeOwned;
use std::{borrow::Cow, fmt, marker::PhantomData};

/// One version of a Kubernetes object, held as interned JSON.
///
/// It is a pointer-sized handle that is cheap to clone, and it stays valid after the informer has moved on or
/// stopped. Only [`decode`](Self::decode) builds a `K`; every other read works on the stored form. `Debug` prints
/// the key and the resourceVersion, and nothing of the contents.
#[repr(transparent)]
pub struct Object<K> {
    pub(crate) interned: Interned,
    kind: PhantomData<fn() -> K>,
}

impl<K> Object<K> {
    pub(crate) fn new(interned: Interned) -> Self {
        let interned = if interned.pinned().is_some() { interned.described().clone() } else { interned };
        Self { interned, kind: PhantomData }
    }

    /// Borrows a version as a handle, which spares a scan two atomic operations for each object.
    #[allow(unsafe_code)]
    pub(crate) fn from_ref(interned: &Interned) -> &Self {
        let interned = interned.described();
        // SAFETY: `Object` is a transparent wrapper of `Interned`, and has no invariant of its own.
        unsafe { &*std::ptr::from_ref(interned).cast::<Self>() }
    }

    fn metadata(&self, member: &'static str) -> Option<Field<'_>> {
        self.interned.note_read(|paths| paths.touches(&["metadata", member]));
        self.interned.metadata(member)
    }

    /// The key in the store: `namespace/name`, or just the name, unless the informer has a key function.
    pub fn key(&self) -> &str {
        self.interned.key()
    }

    /// `metadata.name`.
    pub fn name(&self) -> &str {
        self.interned.name()
    }

    /// `metadata.namespace`, unless the object is cluster-scoped.
    pub fn namespace(&self) -> Option<&str> {
        Some(self.interned.namespace()).filter(|namespace| !namespace.is_empty())
    }

    /// `metadata.uid`, as the server sent it.
    pub fn uid(&self) -> Option<Cow<'_, str>> {
        Some(self.interned.uid()).filter(|uid| !uid.is_empty())
    }

    /// `metadata.resourceVersion`, as the server sent it.
    pub fn resource_version(&self) -> Option<Cow<'_, str>> {
        self.interned.note_read(|paths| paths.touches(&["metadata", "resourceVersion"]));
        Some(self.interned.version()).filter(|version| !version.is_empty()).map(Cow::Borrowed)
    }

    /// `metadata.generation`.
    pub fn generation(&self) -> Option<i64> {
        self.metadata("generation")?.as_i64()
    }

    /// `metadata.deletionTimestamp`, which the server sets when it begins to delete the object.
    pub fn deletion_timestamp(&self) -> Option<Time> {
        self.metadata("deletionTimestamp")?.decode().ok()
    }

    /// `metadata.finalizers`.
    pub fn finalizers(&self) -> impl Iterator<Item = Cow<'_, str>> {
        self.metadata("finalizers").into_iter().flat_map(Field::elements).filter_map(Field::as_str)
    }

    /// The first entry of `status.conditions` with this `type`.
    ///
    /// Each kind has its own Rust type for conditions, so [decode](Field::decode) the entry or read one member:
    ///
    /// ```
    /// # let json = br#"{"metadata":{"name":"a"},"status":{"conditions":[{"type":"Ready","status":"True"}]}}"#;
    /// # let node = kube_informer::Interner::new().intern::<()>(json, None)?;
    /// let status = node.condition("Ready").and_then(|ready| ready.member("status")?.as_str());
    /// assert_eq!(status.as_deref(), Some("True"));
    /// # Ok::<(), kube_informer::Error>(())
    /// ```
    pub fn condition(&self, r#type: &str) -> Option<Field<'_>> {
        self.interned.note_read(|paths| paths.touches(&["status", "conditions"]));
        let mut conditions = self.interned.root().member("status")?.member("conditions")?.elements();
        conditions.find(|entry| entry.member("type").and_then(Field::as_str).is_some_and(|found| found == r#type))
    }

    /// The value of one label.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.interned.note_read(|paths| paths.touches(&["metadata", "labels", key]));
        self.interned.label(key)
    }

    /// All labels.
    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.interned.note_read(|paths| paths.touches(&["metadata", "labels"]));
        self.interned.labels()
    }

    /// The value of one annotation.
    pub fn annotation(&self, key: &str) -> Option<Cow<'_, str>> {
        self.interned.note_read(|paths| paths.touches(&["metadata", "annotations", key]));
        self.interned.metadata("annotations")?.member(key)?.as_str()
    }

    /// All annotations.
    pub fn annotations(&self) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, str>)> {
        let members = self.metadata("annotations").into_iter().flat_map(Field::members);
        members.filter_map(|(key, value)| Some((key, value.as_str()?)))
    }

    /// `metadata.ownerReferences`, without any entry that is malformed.
    pub fn owners(&self) -> impl Iterator<Item = OwnerReference> {
        let entries = self.metadata("ownerReferences").into_iter().flat_map(Field::elements);
        entries.filter_map(|entry| entry.decode().ok())
    }

    /// The value at a JSON Pointer, such as `/spec/nodeName`. The empty pointer is the whole object.
    ///
    /// Text that is not a pointer, such as `spec/nodeName`, finds nothing. [`at`](Self::at) takes one that has been
    /// checked. A `*` is a wildcard, as in [`Paths`], and one of the values that it names is given.
    pub fn get(&self, pointer: &str) -> Option<Field<'_>> {
        self.interned.note_read(|paths| paths.touches_pointer(pointer));
        self.interned.root().get(pointer)
    }

    /// The value at a checked pointer.
    pub fn at(&self, pointer: &Pointer) -> Option<Field<'_>> {
        self.interned.note_read(|paths| paths.touches_pointer(pointer.as_ref()));
        self.interned.root().at(pointer)
    }

    /// The values that `paths` name, which may have wildcards.
    pub fn select(&self, paths: &Paths) -> Vec<Field<'_>> {
        self.interned.note_read(|own| paths.pointers().all(|pointer| own.touches_pointer(pointer)));
        self.interned.root().select(paths)
    }

    /// Reads several paths in one pass. Each value comes with the path that names it: see [`Field::select_with_paths`].
    pub fn select_with_paths<'p>(&self, paths: &'p Paths) -> Vec<(&'p str, Field<'_>)> {
        self.interned.note_read(|own| paths.pointers().all(|pointer| own.touches_pointer(pointer)));
        self.interned.root().select_with_paths(paths)
    }

    /// Whether the JSON at a pointer differs from that in `other`, or is in only one of the two.
    ///
    /// A `*` is a wildcard, as in [`Paths`]. Text that is not a pointer always differs, so that a typing error cannot
    /// hide a change.
    pub fn differs_at(&self, other: &Self, pointer: &str) -> bool {
        if json::has_wildcard(pointer) {
            return Paths::new([pointer]).map_or(true, |paths| self.differs_within(other, &paths));
        }
        json::segments(pointer).is_none() || self.get(pointer) != other.get(pointer)
    }

    /// Whether anything that `paths` cover differs from `other`.
    pub fn differs_within(&self, other: &Self, paths: &Paths) -> bool {
        differs(&self.interned, &other.interned, &Selection::Only(paths.clone()))
    }

    /// Whether anything that `paths` do not cover differs from `other`.
    pub fn differs_outside(&self, other: &Self, paths: &Paths) -> bool {
        differs(&self.interned, &other.interned, &Selection::Except(paths.clone()))
    }

    /// Builds the typed object. Each call decodes anew; [`Store::get_decoded`](crate::Store::get_decoded) keeps copies.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Decode`](crate::ErrorKind::Decode) if the JSON does not fit `K`, or if a part that `K` keeps is
    /// nested more than 127 levels or is not valid Unicode.
    pub fn decode(&self) -> Result<K, Error>
    where
        K: DeserializeOwned,
    {
        decode_whole(&self.interned).inspect_err(|_| self.interned.note_read(|_| false))
    }

    /// Deserializes the whole object into another type, such as a struct with just the fields that you need.
    ///
    /// What the type ignores is stepped over unread. The result is what serde_json makes of [`to_json`](Self::to_json).
    /// Where the stored form cannot promise that, `Deserialize` is given an error and then run again on the JSON, so it
    /// should have no side effects.
    ///
    /// # Errors
    ///
    /// As for [`decode`](Self::decode).
    pub fn decode_as<T: DeserializeOwned>(&self) -> Result<T, Error> {
        decode::from_stored(&self.interned).inspect_err(|_| self.interned.note_read(|_| false))
    }

    /// The bytes that the server sent, after any pruning or transform. A listed item has its type filled in.
    pub fn to_json(&self) -> Vec<u8> {
        self.interned.json()
    }

    /// The length of [`to_json`](Self::to_json).
    pub fn json_len(&self) -> usize {
        self.interned.json_len()
    }

    /// The bytes that this version takes in memory, not counting what it shares with other objects.
    pub fn cached_len(&self) -> usize {
        self.interned.stored_len()
    }
}

impl<K> Clone for Object<K> {
    fn clone(&self) -> Self {
        Self::new(self.interned.clone())
    }
}

/// Objects are equal if their keys and their JSON are, whitespace aside.
impl<K> PartialEq for Object<K> {
    fn eq(&self, other: &Self) -> bool {
        Interned::ptr_eq(&self.interned, &other.interned) || self.interned.is_equal(&other.interned)
    }
}

impl<K> Eq for Object<K> {}

impl<K> fmt::Debug for Object<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Object({:?} at {:?})", self.key(), self.interned.version())
    }
}
