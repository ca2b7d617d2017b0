//! Keeps two live informers of one process from saving to one file.
//!
//! A lock in the file system would need a second file, and would also shut out the next process of a rolling update.
//! So this is the library's one global. It holds nothing but the paths of running informers.

use parking_lot::Mutex;
use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

static CLAIMED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// The right to save to a file, until it is dropped.
pub(super) struct Claim(PathBuf);

impl Claim {
    /// It blocks, to see through links and relative paths.
    pub fn take(path: &Path) -> Option<Self> {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        // The file and its folder may have yet to be made.
        let resolve = |folder: &Path| Some(folder.canonicalize().ok()?.join(path.strip_prefix(folder).ok()?));
        let path = path.ancestors().skip(1).find_map(resolve).unwrap_or(path);
        let is_free = CLAIMED.lock().insert(path.clone());
        is_free.then(|| Self(path))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        CLAIMED.lock().remove(&self.0);
    }
}
