//! Starting and stopping: the informer's one future, and what its handles have in common.

use super::{
    jobs::{Job, Jobs, Role},
    mirror::Mirror,
    monitor::Monitor,
    plan::Settings,
    stop::Stop,
};
use crate::{
    listener::Hub,
    persistence::Keeper,
    reflector::{Location, Pulse},
    sync::Mutex,
};
use futures::{
    StreamExt,
    future::{BoxFuture, select},
    stream::FuturesUnordered,
};
use std::{
    fmt,
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll},
    time::Duration,
};
use tokio_util::sync::CancellationToken;

/// Tells an informer's group of a stop. The group calls the second argument when the stop is to show.
pub(crate) type OnStop = Box<dyn Fn(&Shared, &dyn Fn()) + Send + Sync>;

/// What an informer's handles, its future and its handlers have in common.
pub(crate) struct Shared {
    pub hub: Arc<Hub>,
    pub monitor: Arc<Monitor>,
    pub keeper: Option<Arc<Keeper>>,
    pub jobs: Arc<Jobs>,
    pub stopping: CancellationToken,
    /// The path of the collection, with any selectors.
    pub description: String,
    pub(super) pulse: Arc<Pulse>,
    pub(super) settings: Settings,
    pub(super) location: Location,
    pub(super) is_namespaced: Option<bool>,
    /// Taken by the future when it is first polled, or by a stop that comes before that.
    pub(super) unstarted: Mutex<Option<Box<Mirror>>>,
    pub(super) is_stopped: AtomicBool,
    pub(super) on_stop: Option<OnStop>,
}

impl Shared {
    /// The name, or else the path of the collection.
    pub fn label(&self) -> &str {
        self.settings.name.as_deref().unwrap_or(&self.location.path)
    }

    /// Only the first reason counts. This may run user code, so no lock may be held.
    pub fn stop(&self, reason: Stop) {
        self.keeper.iter().for_each(|keeper| keeper.leave());
        let show_stop = || self.monitor.note_stopped(&reason);
        match &self.on_stop {
            _ if self.is_stopped.swap(true, Ordering::AcqRel) => return,
            Some(on_stop) => on_stop(self, &show_stop),
            None => show_stop(),
        }
        self.jobs.dismissed.cancel();
        self.stopping.cancel();
        let unstarted = self.unstarted.lock().take();
        drop(unstarted);
    }

    /// Work on the cache file, which a shutdown waits for.
    pub fn begin_file_job(&self) -> Job {
        self.jobs.begin(Role::Upkeep, &format!("the cache file of {}", self.label()), &CancellationToken::new())
    }
}

/// Keeps an informer running. The handles of a lone informer share one, and so do the users of a factory's.
pub(crate) struct Claim(pub Arc<Shared>);

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.stop(Stop::Unwanted);
    }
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
    future: Option<BoxFuture<'static, ()>>,
}

impl Run {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, future: None }
    }

    /// The first request waits for `delay`. The task counts as a job from now on, so that no shutdown returns while
    /// it is alive.
    pub(crate) fn spawn_on(mut self, runtime: &tokio::runtime::Handle, delay: Duration) {
        self.start(delay);
        runtime.spawn(self);
    }

    fn start(&mut self, delay: Duration) -> &mut BoxFuture<'static, ()> {
        self.future.get_or_insert_with(|| {
            let job = self.shared.jobs.begin(Role::Upkeep, "", &CancellationToken::new());
            let mirror = self.shared.unstarted.lock().take();
            self.shared.monitor.note_unstarted(false);
            Box::pin(run(self.shared.clone(), job, mirror, delay))
        })
    }
}

async fn run(shared: Arc<Shared>, _job: Job, mirror: Option<Box<Mirror>>, delay: Duration) {
    let shared = &shared;
    if let Some(mut mirror) = mirror {
        // These are polled only when they are woken themselves, not for every event.
        let mut background = FuturesUnordered::<BoxFuture<'_, ()>>::new();
        background.push(Box::pin(shared.stopping.cancelled()));
        background.push(Box::pin(async { match shared.hub.cache.run_expiry().await {} }));
        if let Some(keeper) = &shared.keeper {
            background.push(Box::pin(async { match keeper.save_when_due().await {} }));
        }
        #[cfg(feature = "metrics")]
        if let Some(meter) = mirror.meter.clone() {
            let is_current = || shared.monitor.state() == super::State::Current;
            background.push(Box::pin(async move { match meter.run(&shared.hub, &shared.pulse, is_current).await {} }));
        }
        let watch = async {
            mirror.warm_start().await;
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            mirror.run().await
        };
        select(background.next(), pin!(watch)).await;
    }
    if let Some(keeper) = &shared.keeper {
        let _saving = shared.begin_file_job();
        Box::pin(keeper.save_if_changed()).await;
        keeper.release();
    }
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
        self.shared.stop(Stop::Abandoned);
        self.shared.keeper.iter().for_each(|keeper| keeper.release());
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").field("path", &self.shared.location.path).finish_non_exhaustive()
    }
}
