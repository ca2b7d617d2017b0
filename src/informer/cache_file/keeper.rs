//! Knows how old an informer's data is, and saves it when that is due.

use super::{
    CacheFile,
    binding::Binding,
    claim::{Claim, Holder},
    disk, folder,
    format::{Header, problem},
    notes::Notes,
    writer,
};
use crate::{
    error::Error,
    informer::{monitor::Monitor, pipeline::Pipeline},
    listener::Hub,
    reflector::{Source, WatchOptions},
    sync::Mutex,
    time,
};
use std::{
    convert::Infallible,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, SystemTime},
};
use tokio::{sync::OwnedMutexGuard, time::Instant};

/// A file whose objects are still right is rewritten when it would overstate their age by this much.
const MAX_OVERSTATED_AGE: Duration = Duration::from_secs(3600);

pub(in crate::informer) struct Keeper {
    options: CacheFile,
    path: PathBuf,
    pub(super) binding: Binding,
    pub(super) max_object_bytes: usize,
    pub(super) is_metered: bool,
    /// The informer has transforms or a key function, whose behaviour no file can record.
    has_code: bool,
    is_forbidden: bool,
    is_discarded: AtomicBool,
    holder: Arc<Holder>,
    /// When the objects last came in a whole list, in milliseconds since the Unix epoch.
    listed_millis: Mutex<Option<u64>>,
    monitor: Arc<Monitor>,
    data: Mutex<Option<Data>>,
    /// Until a server has confirmed the objects, nothing more can be said of them than their file did.
    inherited: Mutex<Option<Notes>>,
    /// Whoever works on the file holds this lock, until the work has really ended.
    file: Arc<tokio::sync::Mutex<FileState>>,
}

/// What is known about the contents of the cache.
#[derive(Clone, Copy, PartialEq)]
struct Data {
    /// When the server last confirmed them, since the Unix epoch.
    confirmed: Duration,
    /// The same moment on a clock that does not jump; for data from disk, when it was loaded.
    noted_at: Instant,
    is_from_disk: bool,
    changes: u64,
}

#[derive(Default)]
struct FileState {
    /// Held from the informer's start to its last save, unless another informer has it.
    claim: Option<Claim>,
    saved: Option<Saved>,
}

/// What the file is known to hold.
struct Saved {
    data: Data,
    /// An object that passes to another shard leaves without counting as a change.
    objects: usize,
    notes: Notes,
}

#[derive(Clone, Copy, PartialEq)]
enum Occasion {
    Request,
    Routine,
}

fn wall_clock() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl Data {
    fn fresh(changes: u64) -> Self {
        Self { confirmed: wall_clock(), noted_at: Instant::now(), is_from_disk: false, changes }
    }
}

impl Saved {
    /// Writing wears flash, so a newer resourceVersion or a little more freshness is no reason to.
    fn is_as_good_as(&self, data: Data, objects: usize, notes: &Notes) -> bool {
        let in_this_run = data.noted_at.duration_since(self.data.noted_at);
        let overstated_age = in_this_run.max(data.confirmed.saturating_sub(self.data.confirmed));
        let essence = |notes: &Notes| Notes { listed_millis: None, ..notes.clone() };
        (self.data.changes, self.objects, essence(&self.notes)) == (data.changes, objects, essence(notes))
            && overstated_age < MAX_OVERSTATED_AGE
    }
}

impl FileState {
    fn claim(&mut self, path: &Path, holder: &Arc<Holder>) -> Result<(), Error> {
        self.claim.take_if(|claim| !claim.is_held());
        if self.claim.is_none() {
            let advice = "give each its own, or use `CacheFile::in_folder` and tell equal informers apart by a name";
            let in_use = || problem(format!("another running informer saves to it: {advice}"));
            // Whoever had it meanwhile may have replaced or removed the file.
            (self.claim, self.saved) = (Some(Claim::take(path, holder).ok_or_else(in_use)?), None);
        }
        Ok(())
    }
}

impl Keeper {
    pub fn new(
        options: CacheFile,
        (source, watch, pipeline): (&Source, &WatchOptions, &Pipeline),
        name: Option<&str>,
        monitor: Arc<Monitor>,
    ) -> Arc<Self> {
        let is_secrets = source.location.path.starts_with("/api/") && source.location.path.ends_with("/secrets");
        let binding = Binding::new(&options.cluster, source, watch, pipeline);
        let mut path = options.path.clone();
        path.extend(options.is_folder.then(|| folder::file_name(&binding, &source.location.path, name)));
        Arc::new(Self {
            path,
            binding,
            max_object_bytes: watch.max_object_bytes,
            is_metered: watch.metered,
            has_code: pipeline.key.is_some() || !pipeline.transforms.is_empty(),
            is_forbidden: is_secrets && !options.allows_secrets,
            is_discarded: false.into(),
            holder: Arc::default(),
            listed_millis: Mutex::default(),
            options,
            monitor,
            data: Mutex::default(),
            inherited: Mutex::default(),
            file: Arc::default(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Call it as a snapshot from the server is committed, for whoever the commit wakes.
    pub fn expect_snapshot(&self) {
        self.data.lock().get_or_insert_with(|| Data::fresh(0)).is_from_disk = false;
        *self.inherited.lock() = None;
    }

    /// Call it once a whole list has been committed.
    pub fn note_whole_list(&self) {
        *self.listed_millis.lock() = Some(wall_clock().as_millis() as u64);
    }

    /// How long ago the last whole list was, unless that is not known or the clock has gone back since.
    pub(super) fn whole_list_age(&self) -> Option<Duration> {
        wall_clock().checked_sub(Duration::from_millis((*self.listed_millis.lock())?))
    }

    /// Call it after applying anything that shows the cache to be in step with the server.
    pub fn note_confirmed(&self, is_change: bool) {
        if let Some(data) = &mut *self.data.lock() {
            if data.is_from_disk {
                *self.inherited.lock() = None;
            }
            *data = Data::fresh(data.changes + u64::from(is_change));
        }
    }

    pub(super) async fn note_loaded(&self, header: &Header, notes: Notes, objects: usize) {
        let mut file = self.file.lock().await;
        let confirmed = Duration::from_millis(header.confirmed_millis);
        let data = Data { confirmed, noted_at: Instant::now(), is_from_disk: true, changes: 0 };
        *self.inherited.lock() = Some(notes.clone());
        *self.listed_millis.lock() = notes.listed_millis;
        (*self.data.lock(), file.saved) = (Some(data), Some(Saved { data, objects, notes }));
    }

    /// Whether this informer would make the same of the server's bytes as the one that wrote these notes.
    pub(super) fn has_same_code(&self, notes: &Notes) -> bool {
        !self.has_code || (notes.code_version.is_some() && notes.code_version == self.options.code_version)
    }

    /// Read them after the cache: a key becomes stale before the cache's version moves past it.
    fn notes(&self) -> Notes {
        if let Some(notes) = &*self.inherited.lock() {
            return notes.clone();
        }
        let stale = || self.monitor.read(|condition| condition.stale.keys().cloned().collect());
        // A stale key keeps what older code made of it, so a code version does not hold without them either.
        let code_version = self.options.code_version.clone();
        let stale = if self.is_metered || code_version.is_some() { stale() } else { Vec::new() };
        let listed_millis = self.listed_millis.lock().filter(|_| self.is_metered);
        Notes { code_version, listed_millis, is_resumable: self.is_metered, stale }
    }

    pub fn disk_age(&self) -> Option<Duration> {
        let data = self.data.lock().filter(|data| data.is_from_disk)?;
        // A device with no battery for its clock may wake up at a time before the save.
        Some(wall_clock().saturating_sub(data.confirmed).max(data.noted_at.elapsed()))
    }

    pub(super) fn explain(&self, verb: &str, error: Error) -> Error {
        error.context(format_args!("cannot {verb} the cache file {}", self.path.display()))
    }

    fn check_allowed(&self) -> Result<(), Error> {
        if self.is_forbidden {
            return Err(problem("Secrets are kept on disk only with `CacheFile::allow_secrets`"));
        }
        Ok(())
    }

    /// Claims the file, and returns its body if there is one. Another informer's file may be read, too.
    pub(super) async fn open(&self) -> Result<Option<Vec<u8>>, Error> {
        self.check_allowed()?;
        let (path, holder) = (self.path.clone(), self.holder.clone());
        let open = move |file: &mut FileState| Ok((file.claim(&path, &holder), disk::read(&path)));
        let (claimed, body) = blocking(self.file.clone().lock_owned().await, open).await?;
        claimed.unwrap_or_else(|error| self.monitor.report(self.explain("save", error)));
        body
    }

    pub async fn save(&self, hub: &Hub) -> Result<(), Error> {
        self.save_if_due(hub, Occasion::Request).await
    }

    pub async fn save_periodically(&self, hub: &Hub) -> Infallible {
        loop {
            let period = if self.options.period.is_zero() { time::FOREVER } else { self.options.period };
            tokio::time::sleep_until(time::after(period)).await;
            self.save_if_due(hub, Occasion::Routine).await.unwrap_or_else(|error| hub.cache.report(error));
        }
    }

    /// Also waits for any read or save that is under way, and then leaves the file to other informers.
    pub async fn save_at_shutdown(&self, hub: &Hub) {
        if self.is_discarded.load(Ordering::Acquire) {
            self.remove_now().await;
        } else {
            self.save_if_due(hub, Occasion::Routine).await.unwrap_or_else(|error| hub.cache.report(error));
        }
        self.file.lock().await.claim = None;
    }

    /// Lets another informer take the file from now on, so that one can be replaced without waiting for its last save.
    pub fn release(&self) {
        self.holder.stop();
    }

    /// Nothing more is saved, and the shutdown removes the file.
    pub fn discard(&self) {
        self.is_discarded.store(true, Ordering::Release);
    }

    /// Removes the file, unless another informer is using it. A failure is reported.
    pub async fn remove_now(&self) {
        self.discard();
        let (path, holder) = (self.path.clone(), self.holder.clone());
        let remove = move |file: &mut FileState| file.claim(&path, &holder).map_or(Ok(()), |()| disk::remove(&path));
        if let Err(error) = blocking(self.file.clone().lock_owned().await, remove).await {
            self.monitor.report(self.explain("remove", error));
        }
    }

    async fn save_if_due(&self, hub: &Hub, occasion: Occasion) -> Result<(), Error> {
        let file = self.file.clone().lock_owned().await;
        let data = match self.data_to_save(hub) {
            Ok(data) => data,
            Err(error) if occasion == Occasion::Request => return Err(self.explain("save", error)),
            Err(_) => return Ok(()),
        };
        let is_good_enough = |saved: &Saved| saved.is_as_good_as(data, hub.cache.len(), &self.notes());
        if occasion == Occasion::Routine && file.saved.as_ref().is_some_and(is_good_enough) {
            return Ok(());
        }
        let (slots, resource_version) = hub.cache.versioned_snapshot();
        let (notes, path, is_folder) = (self.notes(), self.path.clone(), self.options.is_folder);
        let (mut binding, holder) = (self.binding.clone(), self.holder.clone());
        let save = move |file: &mut FileState| {
            match file.claim(&path, &holder) {
                // Its successor has the file already.
                Err(_) if occasion == Occasion::Routine && holder.is_stopped() => return Ok(()),
                claimed => claimed?,
            }
            if is_folder {
                disk::create_folder_of(&path)?;
            }
            let (objects, confirmed_millis) = (slots.iter().count(), data.confirmed.as_millis() as u64);
            let settings = binding.to_bytes();
            notes.add_to(&mut binding);
            let header = Header { binding, confirmed_millis, resource_version, records: objects as u64 };
            disk::replace(&path, &settings, |file| {
                writer::write(file, &header, slots.iter().map(|(_, entry)| &*entry.interned))
            })?;
            file.saved = Some(Saved { data, objects, notes });
            Ok(())
        };
        blocking(file, save).await.map_err(|error| self.explain("save", error))
    }

    /// Read it before the cache, so that the file never claims to be fresher than it is.
    fn data_to_save(&self, hub: &Hub) -> Result<Data, Error> {
        self.check_allowed()?;
        if self.is_discarded.load(Ordering::Acquire) {
            return Err(problem("the informer has been removed, and its file with it"));
        }
        hub.has_synced().then(|| *self.data.lock()).flatten().ok_or_else(|| problem("the informer has not synced"))
    }
}

/// Runs `work` on tokio's blocking pool. It keeps the lock to its end, even if this future is dropped.
async fn blocking<T: Send + 'static>(
    mut file: OwnedMutexGuard<FileState>,
    work: impl FnOnce(&mut FileState) -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let outcome = tokio::task::spawn_blocking(move || work(&mut file));
    outcome.await.unwrap_or_else(|error| Err(problem("the work was cut off").with_source(error)))
}
