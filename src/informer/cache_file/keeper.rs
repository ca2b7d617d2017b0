//! Knows how old an informer's data is, and saves it when that is due.

use super::{
    CacheFile,
    binding::Binding,
    disk,
    format::{Header, problem},
    writer,
};
use crate::{
    error::Error,
    informer::pipeline::Pipeline,
    listener::Hub,
    reflector::{Source, WatchOptions},
    sync::Mutex,
    time,
};
use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, SystemTime},
};
use tokio::{sync::OwnedMutexGuard, time::Instant};

/// A file whose objects are still right is rewritten when it would overstate their age by this much.
const MAX_OVERSTATED_AGE: Duration = Duration::from_secs(3600);

pub(in crate::informer) struct Keeper {
    options: CacheFile,
    pub(super) binding: Binding,
    pub(super) max_object_bytes: usize,
    is_forbidden: bool,
    data: Mutex<Option<Data>>,
    /// What the file is known to hold. Whoever works on the file holds this lock, until the work has really ended.
    file: Arc<tokio::sync::Mutex<Option<Saved>>>,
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

#[derive(Clone, Copy)]
pub(super) struct Saved {
    data: Data,
    /// An object that passes to another shard leaves without counting as a change.
    objects: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Occasion {
    Request,
    Timer,
    Shutdown,
}

fn wall_clock() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl Data {
    fn fresh(changes: u64) -> Self {
        Self { confirmed: wall_clock(), noted_at: Instant::now(), is_from_disk: false, changes }
    }
}

impl Keeper {
    pub fn new(options: CacheFile, source: &Source, watch: &WatchOptions, pipeline: &Pipeline) -> Arc<Self> {
        let is_secrets = source.path.starts_with("/api/") && source.path.ends_with("/secrets");
        Arc::new(Self {
            binding: Binding::new(&options.cluster, source, watch, pipeline),
            max_object_bytes: watch.max_object_bytes,
            is_forbidden: is_secrets && !options.allows_secrets,
            options,
            data: Mutex::default(),
            file: Arc::default(),
        })
    }

    /// Call it before a snapshot from the server is committed, for whoever the commit wakes.
    pub fn expect_snapshot(&self) {
        self.data.lock().get_or_insert_with(|| Data::fresh(0)).is_from_disk = false;
    }

    /// Call it after applying anything that shows the cache to be in step with the server.
    pub fn note_confirmed(&self, is_change: bool) {
        if let Some(data) = &mut *self.data.lock() {
            *data = Data::fresh(data.changes + u64::from(is_change));
        }
    }

    pub(super) async fn note_loaded(&self, header: &Header, objects: usize) {
        let mut file = self.file.lock().await;
        let confirmed = Duration::from_millis(header.confirmed_millis);
        let data = Data { confirmed, noted_at: Instant::now(), is_from_disk: true, changes: 0 };
        (*self.data.lock(), *file) = (Some(data), Some(Saved { data, objects }));
    }

    pub fn disk_age(&self) -> Option<Duration> {
        let data = self.data.lock().filter(|data| data.is_from_disk)?;
        // A device with no battery for its clock may wake up at a time before the save.
        Some(wall_clock().saturating_sub(data.confirmed).max(data.noted_at.elapsed()))
    }

    pub(super) fn explain(&self, verb: &str, error: Error) -> Error {
        error.context(format_args!("cannot {verb} the cache file {}", self.options.path.display()))
    }

    fn check_allowed(&self) -> Result<(), Error> {
        if self.is_forbidden {
            return Err(problem("Secrets are kept on disk only with `CacheFile::allow_secrets`"));
        }
        Ok(())
    }

    /// The body of the file, if there is one.
    pub(super) async fn read(&self) -> Result<Option<Vec<u8>>, Error> {
        self.check_allowed()?;
        let path = self.options.path.clone();
        blocking(self.file.clone().lock_owned().await, move |_| disk::read(&path)).await
    }

    pub async fn save(&self, hub: &Hub) -> Result<(), Error> {
        self.save_if_due(hub, Occasion::Request).await
    }

    pub async fn save_periodically(&self, hub: &Hub) -> Infallible {
        loop {
            let period = if self.options.period.is_zero() { time::FOREVER } else { self.options.period };
            tokio::time::sleep_until(time::after(period)).await;
            self.save_if_due(hub, Occasion::Timer).await.unwrap_or_else(|error| hub.cache.report(error));
        }
    }

    /// Also waits for any read or save that is under way.
    pub async fn save_at_shutdown(&self, hub: &Hub) {
        self.save_if_due(hub, Occasion::Shutdown).await.unwrap_or_else(|error| hub.cache.report(error));
    }

    async fn save_if_due(&self, hub: &Hub, occasion: Occasion) -> Result<(), Error> {
        let file = self.file.clone().lock_owned().await;
        // Read before the snapshot is taken, so that the file never claims to be fresher than it is.
        let data = self.check_allowed().and_then(|()| {
            let data = hub.has_synced().then(|| *self.data.lock()).flatten();
            data.ok_or_else(|| problem("the informer has not synced"))
        });
        let data = match data {
            Ok(data) => data,
            Err(error) if occasion == Occasion::Request => return Err(self.explain("save", error)),
            Err(_) => return Ok(()),
        };
        let is_good_enough = |saved: Saved| match occasion {
            Occasion::Request => false,
            Occasion::Shutdown => saved.data == data,
            Occasion::Timer => {
                (saved.data.changes, saved.objects) == (data.changes, hub.cache.len())
                    && data.noted_at.duration_since(saved.data.noted_at) < MAX_OVERSTATED_AGE
            }
        };
        if file.is_some_and(is_good_enough) {
            return Ok(());
        }
        let (slots, resource_version) = hub.cache.versioned_snapshot();
        let (path, binding) = (self.options.path.clone(), self.binding.clone());
        let save = move |saved: &mut Option<Saved>| {
            let (objects, confirmed_millis) = (slots.iter().count(), data.confirmed.as_millis() as u64);
            let header = Header { binding, confirmed_millis, resource_version, records: objects as u64 };
            disk::replace(&path, &header.binding.to_bytes(), |file| {
                writer::write(file, &header, slots.iter().map(|(_, entry)| &*entry.interned))
            })?;
            *saved = Some(Saved { data, objects });
            Ok(())
        };
        blocking(file, save).await.map_err(|error| self.explain("save", error))
    }
}

/// Runs `work` on tokio's blocking pool. It keeps the lock to its end, even if this future is dropped.
async fn blocking<T: Send + 'static>(
    mut file: OwnedMutexGuard<Option<Saved>>,
    work: impl FnOnce(&mut Option<Saved>) -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let outcome = tokio::task::spawn_blocking(move || work(&mut file)).await;
    outcome.unwrap_or_else(|error| Err(problem("the work was cut off").with_source(error)))
}
