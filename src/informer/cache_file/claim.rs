//! Keeps two live informers of one process from saving to one file.
//!
//! A lock in the file system would need a second file, and would also shut out the next process of a rolling update.
//! So this is the library's one global. It holds nothing but the paths of informers that still have a handle.

use parking_lot::Mutex;
use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

static CLAIMED: Mutex<BTreeMap<PathBuf, Arc<Holder>>> = Mutex::new(BTreeMap::new());

/// An informer, as far as claims go. Once it has been told to stop, any other may take its file.
#[derive(Default)]
pub(super) struct Holder {
    is_stopped: AtomicBool,
}

impl Holder {
    pub fn stop(&self) {
        self.is_stopped.store(true, Ordering::Release);
    }

    pub fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::Acquire)
    }
}

/// The right to save to a file, until it is dropped or passes to another holder.
pub(super) struct Claim {
    path: PathBuf,
    holder: Arc<Holder>,
}

impl Claim {
    /// It blocks, to see through links and relative paths.
    pub fn take(path: &Path, holder: &Arc<Holder>) -> Option<Self> {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        // The file and its folder may have yet to be made.
        let resolve = |folder: &Path| Some(folder.canonicalize().ok()?.join(path.strip_prefix(folder).ok()?));
        let path = path.ancestors().skip(1).find_map(resolve).unwrap_or(path);
        let mut claimed = CLAIMED.lock();
        claimed.get(&path).is_none_or(|other| other.is_stopped()).then(|| {
            claimed.insert(path.clone(), holder.clone());
            Self { path, holder: holder.clone() }
        })
    }

    pub fn is_held(&self) -> bool {
        self.is_in(&CLAIMED.lock())
    }

    fn is_in(&self, claimed: &BTreeMap<PathBuf, Arc<Holder>>) -> bool {
        claimed.get(&self.path).is_some_and(|holder| Arc::ptr_eq(holder, &self.holder))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut claimed = CLAIMED.lock();
        if self.is_in(&claimed) {
            claimed.remove(&self.path);
        }
    }
}
