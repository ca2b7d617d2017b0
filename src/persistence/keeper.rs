//! Owns one cache file: knows how old the cache's data is, and saves it when that is due.

use super::{
    CacheFile,
    binding::{Binding, Contents},
    disk,
    folder::{self, Folder},
    format::{Header, problem},
    notes::Notes,
    reader::Reader,
    title::{self, Title},
    writer,
};
use crate::{error::Error, listener::Hub, sync::Mutex, time};
use std::{
    convert::Infallible,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, SystemTime},
};
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until, timeout, timeout_at},
};

/// A file whose objects are still right is rewritten when it would overstate their age by this much.
const MAX_OVERSTATED_AGE: Duration = Duration::from_secs(3600);
/// A save that is urged waits this long, for the changes that come right after a start.
const URGED_DELAY: Duration = Duration::from_secs(5);
/// A link that keeps failing must not wear out the disk.
const URGED_INTERVAL: Duration = Duration::from_secs(60);
/// How long a new owner of a file waits for the last save of the old one, whose future may never be polled again.
const HANDOVER: Duration = Duration::from_secs(5);

pub(crate) struct Keeper {
    options: CacheFile,
    pub path: PathBuf,
    folder: Arc<Folder>,
    binding: Binding,
    hub: Arc<Hub>,
    stale_keys: Box<dyn Fn() -> Vec<String> + Send + Sync>,
    max_object_bytes: usize,
    pub is_metered: bool,
    /// The informer has transforms or a key function, whose behaviour no file can record.
    has_code: bool,
    retains: bool,
    is_forbidden: bool,
    urged: Notify,
    is_leaving: Arc<AtomicBool>,
    is_removed: AtomicBool,
    /// Held from the informer's start to its last save, unless another informer has the file.
    title: Mutex<Option<Title>>,
    /// When the objects last came in a whole list, in milliseconds since the Unix epoch.
    listed_millis: Mutex<Option<u64>>,
    data: Mutex<Option<Data>>,
    /// Until a server has confirmed the objects, nothing more can be said of them than their file did.
    inherited: Mutex<Option<Notes>>,
    /// Whoever works on the file holds this lock, until the work has really ended.
    saved: Arc<tokio::sync::Mutex<Option<Saved>>>,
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
        // A file that misses the last whole list would make the next start take another.
        let missed_list = notes.listed_millis.unwrap_or(0).saturating_sub(self.notes.listed_millis.unwrap_or(0));
        let missed = data.confirmed.saturating_sub(self.data.confirmed).max(Duration::from_millis(missed_list));
        let essence = |notes: &Notes| Notes { listed_millis: None, ..notes.clone() };
        (self.data.changes, self.objects, essence(&self.notes)) == (data.changes, objects, essence(notes))
            && in_this_run.max(missed) < MAX_OVERSTATED_AGE
    }
}

impl Keeper {
    /// Errors that no caller waits for are reported through the hub's cache.
    pub fn new(
        options: CacheFile,
        contents: &Contents<'_>,
        informer_name: Option<&str>,
        hub: Arc<Hub>,
        stale_keys: impl Fn() -> Vec<String> + Send + Sync + 'static,
    ) -> Arc<Self> {
        let (binding, location) = (Binding::new(&options.cluster, contents), &contents.source.location);
        let mut path = options.path.clone();
        path.extend(options.is_folder.then(|| folder::file_name(&binding, &location.plural, informer_name)));
        Arc::new(Self {
            folder: Folder::at(disk::folder_of(&path)),
            path,
            binding,
            hub,
            stale_keys: Box::new(stale_keys),
            max_object_bytes: contents.watch.max_object_bytes,
            is_metered: contents.watch.metered,
            has_code: contents.has_key_function || contents.has_transform,
            retains: contents.pruning.retained.is_some(),
            is_forbidden: location.is_of(&[""], "secrets") && !options.allows_secrets,
            options,
            urged: Notify::new(),
            is_leaving: Arc::default(),
            is_removed: false.into(),
            title: Mutex::default(),
            listed_millis: Mutex::default(),
            data: Mutex::default(),
            inherited: Mutex::default(),
            saved: Arc::default(),
        })
    }

    /// Call it as a snapshot from the server is committed, for whoever the commit wakes.
    pub fn expect_snapshot(&self) {
        let mut data = self.data.lock();
        if data.is_none_or(|data| data.is_from_disk) {
            self.urge();
        }
        data.get_or_insert_with(|| Data::fresh(0)).is_from_disk = false;
        *self.inherited.lock() = None;
    }

    /// Asks for a save soon, because the file may be all that the next start has.
    pub fn urge(&self) {
        self.urged.notify_one();
    }

    /// Call it once a whole list has been committed.
    pub fn note_whole_list(&self) {
        *self.listed_millis.lock() = Some(wall_clock().as_millis() as u64);
    }

    /// How long ago the last whole list was, if that is known.
    pub fn whole_list_age(&self) -> Option<Duration> {
        // A device with no battery for its clock may wake up at a time before the save.
        let now = wall_clock().max(self.data.lock().as_ref()?.confirmed);
        now.checked_sub(Duration::from_millis((*self.listed_millis.lock())?))
    }

    /// Call it after applying anything that shows the cache to be in step with the server.
    pub fn note_confirmed(&self, is_change: bool) {
        if let Some(data) = &mut *self.data.lock() {
            *data = Data::fresh(data.changes + u64::from(is_change));
        }
    }

    pub async fn note_loaded(&self, header: &Header, notes: Notes, objects: usize) {
        let mut saved = self.saved.lock().await;
        let confirmed = Duration::from_millis(header.confirmed_millis);
        let data = Data { confirmed, noted_at: Instant::now(), is_from_disk: true, changes: 0 };
        *self.inherited.lock() = Some(notes.clone());
        *self.listed_millis.lock() = notes.listed_millis;
        (*self.data.lock(), *saved) = (Some(data), Some(Saved { data, objects, notes }));
    }

    /// Whether this informer would make the same of the server's bytes as the one that wrote these notes.
    pub fn has_same_code(&self, notes: &Notes) -> bool {
        let is_same_version = notes.code_version.is_some() && notes.code_version == self.options.code_version;
        (is_same_version || !self.has_code) && notes.retains_links == self.retains
    }

    /// Read them after the cache: a key becomes stale before the cache's version moves past it.
    fn notes(&self) -> Notes {
        if let Some(notes) = &*self.inherited.lock() {
            return notes.clone();
        }
        // A stale key keeps what older code made of it, so a code version does not hold without them either.
        let code_version = self.options.code_version.clone();
        let stale = if self.is_metered || code_version.is_some() { (self.stale_keys)() } else { Vec::new() };
        let listed_millis = self.listed_millis.lock().filter(|_| self.is_metered);
        Notes { code_version, listed_millis, retains_links: self.retains, stale }
    }

    pub fn disk_age(&self) -> Option<Duration> {
        let data = self.data.lock().filter(|data| data.is_from_disk)?;
        // A device with no battery for its clock may wake up at a time before the save.
        Some(wall_clock().saturating_sub(data.confirmed).max(data.noted_at.elapsed()))
    }

    pub fn explain(&self, verb: &str, error: Error) -> Error {
        error.context(format_args!("cannot {verb} the cache file {}", self.path.display()))
    }

    fn check_allowed(&self) -> Result<(), Error> {
        if self.is_forbidden {
            return Err(problem("Secrets are kept on disk only with `CacheFile::allow_secrets`"));
        }
        Ok(())
    }

    /// Becomes the file's owner, if need be after the last save of an earlier one.
    async fn own(&self, saved: &mut Option<Saved>) -> Result<(), Error> {
        if self.title.lock().as_ref().is_some_and(Title::is_held) {
            return Ok(());
        }
        let path = self.path.clone();
        let path = self.folder.run(move |_| Ok(title::resolve(&path))).await?;
        if let Some(departure) = title::departure(&path) {
            _ = timeout(HANDOVER, departure.cancelled()).await;
        }
        let title = Title::take(path, &self.is_leaving).ok_or_else(|| {
            let advice = "give each its own, or use `CacheFile::in_folder` and tell equal informers apart by a name";
            problem(format!("another running informer saves to it: {advice}"))
        })?;
        // Whoever had the file meanwhile may have replaced or removed it.
        (*self.title.lock(), *saved) = (Some(title), None);
        Ok(())
    }

    /// The body of the file, if there is one. Another informer's file may be read, too.
    pub async fn open(&self) -> Result<Option<Vec<u8>>, Error> {
        self.check_allowed()?;
        let (mut saved, path) = (self.saved.lock().await, self.path.clone());
        self.own(&mut saved).await.unwrap_or_else(|error| self.hub.cache.report(self.explain("save", error)));
        self.folder.run(move |_| disk::read(&path)).await
    }

    /// Starts to read a body, unless it was saved under other settings.
    pub fn read<'a>(&self, body: &'a [u8]) -> Result<(Header, Notes, Reader<'a>), Error> {
        let (mut header, reader) = Reader::new(body, self.max_object_bytes)?;
        let notes = Notes::take_from(&mut header.binding);
        self.binding.check(&header.binding).map(|()| (header, notes, reader))
    }

    pub async fn save(&self) -> Result<(), Error> {
        let outcome = self.save_for(Occasion::Request).await;
        if self.is_leaving.load(Ordering::Acquire) {
            self.release();
        }
        outcome.map_err(|error| self.explain("save", error))
    }

    /// Also waits for any save that is under way.
    pub async fn save_if_changed(&self) {
        self.save_for(Occasion::Routine)
            .await
            .unwrap_or_else(|error| self.hub.cache.report(self.explain("save", error)));
    }

    pub async fn save_when_due(&self) -> Infallible {
        let period = self.options.period;
        if period.is_zero() {
            return std::future::pending().await;
        }
        let (mut tick, mut next_urged) = (time::after(period), Instant::now());
        loop {
            let urged = async {
                self.urged.notified().await;
                sleep_until(time::after(URGED_DELAY).max(next_urged)).await;
            };
            match timeout_at(tick, urged).await {
                Ok(()) => next_urged = time::after(URGED_INTERVAL),
                Err(_) => tick = time::after(period),
            }
            Box::pin(self.save_if_changed()).await;
        }
    }

    /// From now on, another informer that wants the file waits for it and is not refused.
    pub fn leave(&self) {
        self.is_leaving.store(true, Ordering::Release);
    }

    pub fn release(&self) {
        *self.title.lock() = None;
    }

    /// Removes the file for good, unless another informer has it by now.
    pub async fn remove(&self) {
        self.is_removed.store(true, Ordering::Release);
        let (mut saved, path) = (self.saved.lock().await, self.path.clone());
        if self.own(&mut saved).await.is_ok() {
            let remove = move |folder: &Folder| {
                folder.remove_stale_temporaries(&path);
                disk::remove(&path)
            };
            self.folder.run(remove).await.unwrap_or_else(|error| self.hub.cache.report(self.explain("remove", error)));
        }
        self.release();
    }

    async fn save_for(&self, occasion: Occasion) -> Result<(), Error> {
        let mut saved = self.saved.clone().lock_owned().await;
        let is_routine = occasion == Occasion::Routine;
        let data = match self.data_to_save() {
            Err(_) if is_routine => return Ok(()),
            data => data?,
        };
        if is_routine
            && saved.as_ref().is_some_and(|saved| saved.is_as_good_as(data, self.hub.cache.len(), &self.notes()))
        {
            return Ok(());
        }
        match self.own(&mut saved).await {
            // A successor has the file already.
            Err(_) if is_routine && self.is_leaving.load(Ordering::Acquire) => return Ok(()),
            owned => owned?,
        }
        let (slots, resource_version) = self.hub.cache.versioned_snapshot();
        let (notes, path, is_folder) = (self.notes(), self.path.clone(), self.options.is_folder);
        let mut binding = self.binding.clone();
        // The lock goes with the work, which outlives this future if that is dropped.
        let save = move |folder: &Folder| {
            if is_folder {
                disk::create_folder_of(&path)?;
            }
            folder.remove_stale_temporaries(&path);
            let (objects, confirmed_millis) = (slots.iter().count(), data.confirmed.as_millis() as u64);
            let settings = binding.to_bytes();
            notes.add_to(&mut binding);
            let header = Header { binding, confirmed_millis, resource_version, records: objects as u64 };
            disk::replace(&path, &settings, |file| {
                writer::write(file, &header, slots.iter().map(|(_, entry)| &*entry.interned))
            })?;
            *saved = Some(Saved { data, objects, notes });
            Ok(())
        };
        self.folder.run(save).await
    }

    /// Read it before the cache, so that the file never claims to be fresher than it is.
    fn data_to_save(&self) -> Result<Data, Error> {
        self.check_allowed()?;
        if self.is_removed.load(Ordering::Acquire) {
            return Err(problem("the informer's last hold has been dropped, and its file with it"));
        }
        let data = self.hub.has_synced().then(|| *self.data.lock()).flatten();
        data.ok_or_else(|| problem("the informer has not synced"))
    }
}
