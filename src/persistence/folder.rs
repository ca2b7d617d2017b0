//! What the files of one folder share: the threads that work on them, their names, and the clean-up.

use super::{
    binding::Binding,
    disk,
    format::problem,
    title::{self, Title},
};
use crate::error::Error;
use futures::future::{Either, select};
use parking_lot::Mutex;
use std::{
    collections::{BTreeMap, HashSet, VecDeque},
    ffi::{OsStr, OsString},
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, Weak, atomic::AtomicBool},
    time::{Duration, Instant},
};
use tokio::sync::{Semaphore, oneshot};

const SUFFIX: &str = ".cache";
const HASH_DIGITS: usize = 32;
const MAX_HINT: usize = 64;
/// So many files of a folder are worked on at once. Each takes a thread and a few descriptors.
const TURNS: usize = 4;
/// One listing serves all the saves of so long, or a round of saves would cost the square of their number.
const LISTING_LIFE: Duration = Duration::from_secs(60);

static FOLDERS: Mutex<BTreeMap<PathBuf, Weak<Folder>>> = Mutex::new(BTreeMap::new());

/// Its caller owns it, so that a cancelled call drops the work at once.
type Job = Mutex<Option<Box<dyn FnOnce(&Folder) + Send>>>;

pub(super) struct Folder {
    path: PathBuf,
    turns: Arc<Semaphore>,
    jobs: Mutex<VecDeque<Weak<Job>>>,
    /// When the folder was last listed, and the temporary files that it had.
    listing: Mutex<Option<(Instant, Vec<PathBuf>)>>,
}

impl Folder {
    pub fn at(path: &Path) -> Arc<Self> {
        let mut folders = FOLDERS.lock();
        folders.get(path).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (turns, jobs) = (Arc::new(Semaphore::new(TURNS)), Mutex::default());
            let folder = Arc::new(Self { path: path.to_owned(), turns, jobs, listing: Mutex::default() });
            folders.insert(path.to_owned(), Arc::downgrade(&folder));
            folder
        })
    }

    /// Runs `work` on tokio's blocking pool, in its turn. Work that has begun goes on to its end.
    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let ((sender, mut outcome), folder) = (oneshot::channel(), self.clone());
        let job: Arc<Job> = Arc::new(Mutex::new(Some(Box::new(move |folder| drop(sender.send(work(folder)))))));
        self.jobs.lock().push_back(Arc::downgrade(&job));
        // A thread works off the whole queue. Given one job at a time, tokio starts threads faster than they go idle.
        let outcome = match select(&mut outcome, Box::pin(self.turns.clone().acquire_owned())).await {
            Either::Left((outcome, _)) => outcome,
            Either::Right((turn, outcome)) => {
                tokio::task::spawn_blocking(move || {
                    let (_turn, jobs) = (turn, std::iter::from_fn(|| folder.jobs.lock().pop_front()));
                    jobs.filter_map(|job| job.upgrade()?.lock().take()).for_each(|work| work(&folder));
                });
                outcome.await
            }
        };
        outcome.unwrap_or_else(|_| Err(problem("the work was cut off")))
    }

    /// Removes what killed processes have left of saves to `file`. A failure here is no reason not to save.
    pub fn remove_stale_temporaries(&self, file: &Path) {
        let list = || {
            let paths = fs::read_dir(&self.path).into_iter().flatten().flatten().map(|entry| entry.path());
            (Instant::now(), paths.filter(|path| disk::target_of_temporary(path).is_some()).collect())
        };
        let mut listing = self.listing.lock();
        listing.take_if(|(listed_at, _)| listed_at.elapsed() > LISTING_LIFE);
        let is_of_file = |path: &&PathBuf| disk::target_of_temporary(path) == file.file_name();
        listing.get_or_insert_with(list).1.iter().filter(is_of_file).for_each(|path| disk::remove_if_stale(path));
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let mut folders = FOLDERS.lock();
        if folders.get(&self.path).is_some_and(|folder| folder.strong_count() == 0) {
            folders.remove(&self.path);
        }
    }
}

/// Such as `configmaps-<hash>.cache`. The hash is part of the file format: another would orphan every file.
pub(super) fn file_name(binding: &Binding, plural: &str, informer_name: Option<&str>) -> String {
    const FNV_BASIS: u128 = 0x6c62_272e_07bb_0142_62b8_2175_6295_c58d;
    const FNV_PRIME: u128 = (1 << 88) + 0x13b;
    let identity = binding.to_bytes().into_iter().chain(informer_name.unwrap_or_default().bytes());
    let hash = identity.fold(FNV_BASIS, |hash, byte| (hash ^ u128::from(byte)).wrapping_mul(FNV_PRIME));
    let hint: String = plural.chars().filter(char::is_ascii_alphanumeric).take(MAX_HINT).collect();
    format!("{hint}-{hash:0HASH_DIGITS$x}{SUFFIX}")
}

/// Whether [`file_name`] could have made this.
fn is_folder_file(name: &OsStr) -> bool {
    let parts = name.to_str().and_then(|name| name.strip_suffix(SUFFIX)?.split_once('-'));
    parts.is_some_and(|(hint, hash)| {
        hint.bytes().all(|byte| byte.is_ascii_alphanumeric())
            && hash.len() == HASH_DIGITS
            && hash.bytes().all(|byte| byte.is_ascii_hexdigit())
    })
}

/// Deletes the cache files of `folder` that have no owner and whose names are not among `wanted`, with what their saves
/// have left beside them. Returns how many files went.
pub(crate) async fn remove_unused(folder: PathBuf, wanted: HashSet<OsString>) -> Result<usize, Error> {
    let failed = |verb: &str, path: &Path, error: io::Error| {
        problem(format!("cannot {verb} {}: {error}", path.display())).with_source(error)
    };
    let remove_all = move |Folder { path: folder, .. }: &Folder| {
        let entries = match fs::read_dir(folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(0),
            entries => entries.map_err(|error| failed("read", folder, error))?,
        };
        let is_leaving = Arc::new(AtomicBool::new(true));
        let remove = |entry: io::Result<fs::DirEntry>| {
            let path = entry.map_err(|error| failed("read", folder, error))?.path();
            let name = disk::cache_file_of(&path).filter(|name| is_folder_file(name) && !wanted.contains(*name));
            // An informer that comes for the file meanwhile waits for this title.
            let title = name.and_then(|name| Title::take(title::resolve(&folder.join(name)), &is_leaving));
            match title.as_ref().filter(|_| path.is_file()).map(|_| fs::remove_file(&path)) {
                Some(Ok(())) => Ok(1),
                Some(Err(error)) if error.kind() != io::ErrorKind::NotFound => Err(failed("remove", &path, error)),
                _ => Ok(0),
            }
        };
        // One failure does not spare the other files.
        entries.map(remove).collect::<Vec<_>>().into_iter().sum()
    };
    Folder::at(&folder).run(remove_all).await
}
