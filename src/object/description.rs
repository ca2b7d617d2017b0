//! The JSON of objects that are kept decoded, made only if somebody reads it.
//!
//! Whoever stores such an object may be unable to serialize it, so its tape has only its identity. A reader that can
//! serialize it says how, before it is shown any [`Object`](super::Object).

use super::{Decoded, Interned, Interner, Stored};
use std::sync::{Arc, OnceLock};

pub(crate) type ToJson = fn(&Decoded) -> Option<Vec<u8>>;

/// One for each store.
#[derive(Default)]
pub(crate) struct Describer {
    pub to_json: OnceLock<ToJson>,
    interner: OnceLock<Interner>,
}

pub(super) struct Description {
    describer: Arc<Describer>,
    /// `None` if the object cannot be serialized.
    object: OnceLock<Option<Interned>>,
}

impl Describer {
    /// Gives a description to an object that has just been interned with a pinned copy.
    #[cfg(feature = "runtime")]
    pub fn adopt(self: &Arc<Self>, object: Interned) -> Interned {
        let description = || Description { describer: self.clone(), object: OnceLock::new() };
        object.extras.get().expect("it is pinned").description.get_or_init(description);
        object
    }

    fn describe(&self, object: &Stored, to_json: ToJson) -> Option<Interned> {
        let (copy, interner) = (object.pinned()?, self.interner.get_or_init(Interner::new));
        let intern =
            |json: Vec<u8>| interner.intern_item(&json, &object.head(), object.key(), None, Some(copy.clone())).ok();
        to_json(copy).and_then(intern).or_else(|| {
            tracing::warn!(object = object.key(), "an object does not serialize, so its JSON has only its identity");
            None
        })
    }
}

impl Stored {
    /// The same version, with all of its JSON. The first call may run a `Serialize` of the user's.
    #[inline]
    pub fn described(self: &Arc<Self>) -> &Interned {
        let Some(Description { describer, object }) = self.extras.get().and_then(|extras| extras.description.get())
        else {
            return self;
        };
        let described =
            describer.to_json.get().map(|&to_json| object.get_or_init(|| describer.describe(self, to_json)));
        described.and_then(Option::as_ref).unwrap_or(self)
    }
}
