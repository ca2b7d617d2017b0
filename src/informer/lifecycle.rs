//! Starting and stopping: the informer's one future, and the handlers that a shutdown waits for.

use super::{
    cache_file::Keeper,
    jobs::{JobGuard, Jobs},
    mirror::Mirror,
    monitor::Monitor,
    pipeline::Pipeline,
};
use crate::{
    error::{Error, ErrorKind},
    listener::Hub,
    object::Interner,
    reflector::Pulse,
    sync::Mutex,
    time,
};
use futures::{
    StreamExt,
    future::{BoxFuture, select},
    stream::FuturesUnordered,
};
use std::{
    fmt,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};
use tokio_util::sync::CancellationToken;

/// What an informer's handles, its future and its handlers have in common.
pub(super) struct Shared {
    pub hub: Arc<Hub>,
    pub monitor: Arc<Monitor>,
    pub interner: Interner,
    pub pipeline: Pipeline,
    pub keeper: Option<Arc<Keeper>>,
    pub pulse: Arc<Pulse>,
    pub path: String,
    pub field_selector: String,
    pub name: Option<String>,
    pub resync: Duration,
    pub stopping: CancellationToken,
    /// Taken by the future when it is first polled, or by a stop that comes before that.
    unstarted: Mutex<Option<Box<Mirror>>>,
    pub jobs: Jobs,
    /// What its factory has to say of it. Health shows this in place of the last error.
    pub remark: Mutex<Option<Error>>,
    /// Cancelled once it has finished with its cache file.
    pub file_released: CancellationToken,
}

impl AsRef<Jobs> for Shared {
    fn as_ref(&self) -> &Jobs {
        &self.jobs
    }
}

impl Shared {
    pub fn new(
        mirror: Mirror,
        path: String,
        field_selector: String,
        name: Option<String>,
        resync: Duration,
    ) -> Arc<Self> {
        Arc::new(Self {
            hub: mirror.publisher.hub().clone(),
            monitor: mirror.monitor.clone(),
            interner: mirror.interner.clone(),
            pipeline: mirror.pipeline.clone(),
            keeper: mirror.keeper.clone(),
            pulse: mirror.driver.pulse(),
            path,
            field_selector,
            name,
            resync,
            stopping: CancellationToken::new(),
            unstarted: Mutex::new(Some(Box::new(mirror))),
            jobs: Jobs::default(),
            remark: Mutex::default(),
            file_released: CancellationToken::new(),
        })
    }

    /// The name, or else the path of the collection.
    pub fn label(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.path)
    }

    pub fn stop(&self) {
        self.keeper.iter().for_each(|keeper| keeper.release());
        self.stopping.cancel();
        let unstarted = self.unstarted.lock().take();
        if unstarted.is_some() {
            self.monitor.note_stopped();
        }
    }

    pub fn begin_job(self: &Arc<Self>, name: String, abort: CancellationToken) -> JobGuard {
        JobGuard::begin(self.clone(), name, abort)
    }
}

/// Runs `shutdown`, and if it takes too long asks `cut_off` what held it up.
pub(super) async fn within(
    deadline: Duration,
    shutdown: impl Future<Output = ()>,
    cut_off: impl FnOnce() -> Vec<String>,
) -> Result<(), Error> {
    tokio::time::timeout_at(time::after(deadline), shutdown).await.map_err(|_| {
        let mut stuck = cut_off();
        stuck.sort();
        stuck.dedup();
        let stuck = if stuck.is_empty() { "a future that is not being polled".into() } else { stuck.join(", ") };
        Error::new(ErrorKind::Timeout, format!("the shutdown was still waiting after {deadline:?} for {stuck}"))
    })
}

/// The future that runs an informer.
///
/// It ends when the informer has been stopped, or its last handle dropped, and its handlers have returned.
///
/// # Cancel safety
///
/// Dropping it stops the informer at once. The store is left in a consistent state, and stays readable. It is not
/// saved to a [`CacheFile`](crate::CacheFile).
#[must_use = "an informer does nothing unless this future is polled"]
pub struct Run {
    shared: Arc<Shared>,
    /// The `file_released` of an informer that had the same cache file, and may still be stopping.
    pub(super) predecessor: Option<CancellationToken>,
    future: Option<BoxFuture<'static, ()>>,
}

impl Run {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, predecessor: None, future: None }
    }

    pub(super) fn spawn(self) {
        self.spawn_after(Duration::ZERO);
    }

    /// The task counts as work from now on, so that no shutdown returns while it is alive.
    pub(super) fn spawn_after(mut self, delay: Duration) {
        self.start(delay);
        tokio::spawn(self);
    }

    fn start(&mut self, delay: Duration) -> &mut BoxFuture<'static, ()> {
        self.future.get_or_insert_with(|| {
            let job = self.shared.begin_job(String::new(), CancellationToken::new());
            let mirror = self.shared.unstarted.lock().take();
            Box::pin(run(self.shared.clone(), job, self.predecessor.take(), mirror, delay))
        })
    }
}

async fn run(
    shared: Arc<Shared>,
    _job: JobGuard,
    predecessor: Option<CancellationToken>,
    mirror: Option<Box<Mirror>>,
    delay: Duration,
) {
    let shared = &shared;
    // Even after a stop, so that a whole line of informers takes turns with the file.
    if let Some(predecessor) = predecessor {
        predecessor.cancelled().await;
    }
    if let Some(mut mirror) = mirror {
        // These are polled only when they are woken themselves, not for every event.
        let mut background = FuturesUnordered::<BoxFuture<'_, ()>>::new();
        background.push(Box::pin(shared.stopping.cancelled()));
        background.push(Box::pin(async { match shared.hub.cache.run_expiry().await {} }));
        if let Some(keeper) = &shared.keeper {
            background.push(Box::pin(async { match keeper.save_periodically(&shared.hub).await {} }));
        }
        #[cfg(feature = "metrics")]
        if let Some(meter) = mirror.meter.clone() {
            background.push(Box::pin(async { match meter.run(shared).await {} }));
        }
        let watch = async {
            mirror.warm_start().await;
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            mirror.run().await
        };
        select(background.next(), pin!(watch)).await;
        shared.monitor.note_stopped();
    }
    if let Some(keeper) = &shared.keeper {
        let _saving = shared.begin_job(format!("the cache file of {}", shared.label()), CancellationToken::new());
        Box::pin(keeper.save_at_shutdown(&shared.hub)).await;
    }
    shared.file_released.cancel();
    shared.jobs.wind_down_to(1).await;
}

impl Future for Run {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.start(Duration::ZERO).as_mut().poll(cx)
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.shared.monitor.note_stopped();
        self.shared.stop();
        self.shared.file_released.cancel();
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").field("path", &self.shared.path).finish_non_exhaustive()
    }
}
