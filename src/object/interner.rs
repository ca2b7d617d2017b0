//! Makes objects out of JSON.

use super::{
    Decoded, Interned, Object, Stored,
    encode::{Similar, encode},
    stored::{Extras, Layout, SHALLOW},
    tape::{Account, Builder, Dictionary, Usage},
};
use crate::{
    error::{Error, ErrorKind},
    json::{self, Invalid},
    wire::Head,
};
use once_cell::race::OnceBox;
use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Weak},
};

/// API servers store 10,000 levels at most.
pub(crate) const DEFAULT_MAX_DEPTH: usize = 10_100;

/// Makes [`Object`]s that share what they have in common.
///
/// Every informer has one. Use one directly to keep objects from another source, such as a
/// [`Reflector`](crate::reflector::Reflector), or to make objects for a test. Clones share one dictionary.
///
/// ```
/// # use kube_informer::{Interner, Object};
/// # use k8s_openapi::api::core::v1::Pod;
/// let json = br#"{"metadata":{"name":"web","labels":{"app":"shop"}},"spec":{"nodeName":"edge-1"}}"#;
/// let pod: Object<Pod> = Interner::new().intern(json, None)?;
/// assert_eq!(pod.label("app"), Some("shop"));
/// assert_eq!(pod.to_json(), json);
/// # Ok::<(), kube_informer::Error>(())
/// ```
#[derive(Clone)]
pub struct Interner {
    account: Arc<Account>,
    max_depth: usize,
}

/// One dictionary for each kind. Different kinds have too little in common to be worth one lock.
///
/// A dictionary lasts only while an interner or an object uses it.
#[derive(Default)]
pub(crate) struct Dictionaries(BTreeMap<(String, String), Weak<Dictionary>>);

impl Dictionaries {
    /// An interner that counts its own objects, and its share of the dictionary.
    pub fn interner(&mut self, group: &str, plural: &str) -> Interner {
        self.0.retain(|_, dictionary| dictionary.strong_count() > 0);
        let known = self.0.entry((group.to_owned(), plural.to_owned())).or_default();
        let dictionary = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&dictionary);
        Interner { account: Arc::new(Account::of(dictionary)), max_depth: DEFAULT_MAX_DEPTH }
    }
}

impl Default for Interner {
    fn default() -> Self {
        Self::new()
    }
}

impl Interner {
    /// An interner with an empty dictionary.
    pub fn new() -> Self {
        Self { account: Arc::default(), max_depth: DEFAULT_MAX_DEPTH }
    }

    pub(crate) fn with_max_depth(self, max_depth: usize) -> Self {
        Self { max_depth, ..self }
    }

    /// Stores the JSON of one object.
    ///
    /// `similar` makes it faster and smaller: pass the object's previous version, or else any other of its kind.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidObject`] if the JSON is invalid or has no `metadata.name`, and
    /// [`ErrorKind::LimitExceeded`] if it is nested more than 10,100 levels.
    pub fn intern<K>(&self, json: &[u8], similar: Option<&Object<K>>) -> Result<Object<K>, Error> {
        let head = Head::read(json);
        self.intern_item(json, &head, head.key(), similar.map(|object| &*object.interned), None).map(Object::new)
    }

    pub(crate) fn intern_item(
        &self,
        json: &[u8],
        head: &Head,
        key: &str,
        similar: Option<&Stored>,
        pinned: Option<Decoded>,
    ) -> Result<Interned, Error> {
        if head.name().is_empty() {
            check(json, self.max_depth)?;
            return Err(Error::new(ErrorKind::InvalidObject, "an object has no metadata.name"));
        }
        let similar = match similar.filter(|similar| Arc::ptr_eq(similar.tape.dictionary(), &self.account.dictionary)) {
            Some(similar) if similar.key_bytes() == key.as_bytes() => Similar::PreviousVersion(similar),
            Some(similar) => Similar::Neighbour(similar),
            None => Similar::None,
        };
        let attempt = |json: &[u8]| {
            let (prefix, layout) = Layout::of(key, head);
            let builder = Builder::new(&self.account, prefix, key, json.len()).ok_or_else(|| {
                Error::new(ErrorKind::LimitExceeded, "its identity is past the limit of 64 KiB, or its JSON past 4 GiB")
            })?;
            let encoded = encode(builder, json, head, similar, self.max_depth, SHALLOW);
            let (mut tape, depth) = encoded.map_err(|invalid| explain(invalid, self.max_depth))?;
            tape.layout = layout.with_depth(depth);
            Ok(tape)
        };
        let mut spacing = Box::default();
        let encoded = attempt(json).or_else(|error: Error| {
            if !check(json, self.max_depth)? {
                return Err(error);
            }
            let compact;
            (compact, spacing) = json::compact(json);
            attempt(&compact)
        });
        let tape = encoded.map_err(|error| error.with_key(key))?;
        let extras = match (spacing.is_empty(), pinned) {
            (true, None) => OnceBox::new(),
            (_, pinned) => OnceBox::with_value(Box::new(Extras::new(spacing, pinned))),
        };
        Ok(Arc::new(Stored { tape, extras }))
    }

    /// An estimate from the objects that have been decoded whole, if any have.
    pub(crate) fn mean_decoded_bytes(&self) -> Option<usize> {
        self.account.decoded.get()
    }

    pub(crate) fn usage(&self) -> Usage {
        self.account.usage()
    }
}

impl Stored {
    /// The same version in fewer bytes, if the dictionary has since learned what that takes.
    pub fn encode_again(&self, neighbour: Option<&Self>) -> Option<Interned> {
        let json = self.extras.get().is_none().then(|| self.compact_json())?;
        // The object has passed the limit on depth before.
        let interner = Interner { account: self.tape.account().clone(), max_depth: usize::MAX };
        let again = interner.intern_item(&json, &self.head(), self.key(), neighbour, None).ok()?;
        (again.stored_len() < self.stored_len()).then_some(again)
    }

    /// That of the object's interner.
    pub fn mean_decoded_bytes(&self) -> Option<usize> {
        self.tape.account().decoded.get()
    }

    /// Tells the object's dictionary that a snapshot is complete, so that few new texts are to be expected.
    pub fn let_dictionary_rest(&self) {
        self.tape.dictionary().rest();
    }
}

/// Validates JSON, and returns whether it has whitespace between its tokens.
pub(crate) fn check(json: &[u8], max_depth: usize) -> Result<bool, Error> {
    json::validate(json, max_depth).map(|shape| shape.spaced).map_err(|invalid| explain(invalid, max_depth))
}

fn explain(invalid: Invalid, max_depth: usize) -> Error {
    match invalid {
        Invalid::Syntax { at } => Error::new(ErrorKind::InvalidObject, format!("invalid JSON at byte {at}")),
        Invalid::TooDeep => {
            Error::new(ErrorKind::LimitExceeded, format!("nested past the limit of {max_depth} levels"))
        }
    }
}

impl fmt::Debug for Interner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Interner").field("objects", &self.usage().tapes).finish_non_exhaustive()
    }
}
