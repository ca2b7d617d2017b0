//! Turns the objects of one store back into `K`.

use crate::{
    error::{Error, ErrorKind},
    object::{Decoded, Describer, Interned, Stored},
};
use parking_lot::Mutex;
use std::sync::{Arc, OnceLock, Weak};

pub(in crate::runtime) type Decode<K> = fn(&Stored) -> Result<K, Error>;

/// It holds whatever needs more of `K` than kube's methods ask for, and is shared by a store's readers and its writer.
pub(super) struct Decoder<K> {
    /// Set before the first object that is not pinned is stored.
    pub decode: OnceLock<Decode<K>>,
    pub erase: fn(Arc<K>) -> Decoded,
    pub downcast: fn(Decoded) -> Option<Arc<K>>,
    pub describer: Arc<Describer>,
    /// The version that is being written, or was written last. Its indexes and its first read share this one copy.
    latest: Mutex<Option<(Weak<Stored>, Decoded)>>,
}

impl<K: Send + Sync + 'static> Decoder<K> {
    pub fn new(decode: Option<Decode<K>>) -> Self {
        let decode = decode.map_or_else(OnceLock::new, OnceLock::from);
        Self {
            decode,
            erase: |copy| copy,
            downcast: |copy| copy.downcast().ok(),
            describer: Arc::default(),
            latest: Mutex::new(None),
        }
    }
}

impl<K> Decoder<K> {
    /// The copy for a read, of an object that is not pinned.
    pub fn take(&self, object: &Interned) -> Result<Decoded, Error> {
        let latest = self.latest.lock().take_if(|(version, _)| version.as_ptr() == Arc::as_ptr(object));
        if let Some((_, copy)) = latest {
            return Ok(copy);
        }
        let decode = self.decode.get().ok_or_else(|| Error::new(ErrorKind::Decode, "has no decoded copy"));
        Ok((self.erase)(Arc::new(decode.map_err(|error| error.with_key(object.key()))?(object)?)))
    }

    /// A copy that is left for whoever next needs this version.
    pub fn share(&self, object: &Interned) -> Result<Decoded, Error> {
        if let Some(pinned) = object.pinned() {
            return Ok(pinned.clone());
        }
        self.take(object).inspect(|copy| self.set_latest(Some((object, copy.clone()))))
    }

    pub fn set_latest(&self, latest: Option<(&Interned, Decoded)>) {
        let latest = latest.map(|(object, copy)| (Arc::downgrade(object), copy));
        let previous = std::mem::replace(&mut *self.latest.lock(), latest);
        // Dropping a copy runs user code, so the lock must be gone by now.
        drop(previous);
    }
}
