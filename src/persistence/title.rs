//! Gives each cache file one owner in the process.
//!
//! A lock in the file system would need a second file, and would also shut out the next process of a rolling update.

use parking_lot::Mutex;
use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};
use tokio_util::sync::CancellationToken;

static OWNERS: Mutex<BTreeMap<PathBuf, Arc<Owner>>> = Mutex::new(BTreeMap::new());

struct Owner {
    /// The owner has been told to stop, and has at most its last save to make.
    is_leaving: Arc<AtomicBool>,
    has_left: CancellationToken,
}

/// The right to write and remove a file, until the title is dropped or a successor takes it.
pub(super) struct Title {
    path: PathBuf,
    owner: Arc<Owner>,
}

/// The one spelling of a path. This blocks, to see through links.
pub(super) fn resolve(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    // The file and its folder may have yet to be made.
    let through = |folder: &Path| Some(folder.canonicalize().ok()?.join(path.strip_prefix(folder).ok()?));
    path.ancestors().skip(1).find_map(through).unwrap_or(path)
}

/// If the file's owner is leaving, what says that it has left.
pub(super) fn departure(resolved: &Path) -> Option<CancellationToken> {
    let owners = OWNERS.lock();
    owners.get(resolved).filter(|owner| owner.is_leaving.load(Ordering::Acquire)).map(|owner| owner.has_left.clone())
}

impl Title {
    /// Succeeds if the file has no owner, or if its owner is leaving and the caller is not.
    pub fn take(resolved: PathBuf, is_leaving: &Arc<AtomicBool>) -> Option<Self> {
        let gives_way =
            |owner: &Arc<Owner>| owner.is_leaving.load(Ordering::Acquire) && !is_leaving.load(Ordering::Acquire);
        let mut owners = OWNERS.lock();
        owners.get(&resolved).is_none_or(gives_way).then(|| {
            let owner = Arc::new(Owner { is_leaving: is_leaving.clone(), has_left: CancellationToken::new() });
            owners.insert(resolved.clone(), owner.clone());
            Self { path: resolved, owner }
        })
    }

    pub fn is_held(&self) -> bool {
        self.is_in(&OWNERS.lock())
    }

    fn is_in(&self, owners: &BTreeMap<PathBuf, Arc<Owner>>) -> bool {
        owners.get(&self.path).is_some_and(|owner| Arc::ptr_eq(owner, &self.owner))
    }
}

impl Drop for Title {
    fn drop(&mut self) {
        let mut owners = OWNERS.lock();
        if self.is_in(&owners) {
            owners.remove(&self.path);
        }
        drop(owners);
        self.owner.has_left.cancel();
    }
}
