//! The work that a shutdown waits for, and cuts off at its deadline.

use crate::sync::Mutex;
use std::{collections::HashMap, sync::Arc};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

/// Everything of an informer or a factory that is still running.
#[derive(Default)]
pub(super) struct Jobs {
    work: Mutex<Work>,
    ended: Notify,
}

#[derive(Default)]
struct Work {
    next_id: u64,
    running: HashMap<u64, Job>,
}

struct Job {
    name: String,
    abort: CancellationToken,
}

pub(super) type JobOwner = Arc<dyn AsRef<Jobs> + Send + Sync>;

/// Counts as work of its owner, and keeps that alive, until it is dropped.
pub(super) struct JobGuard {
    owner: JobOwner,
    id: u64,
}

impl Jobs {
    /// Waits until no more than `jobs` are running.
    pub async fn wind_down_to(&self, jobs: usize) {
        loop {
            let ended = self.ended.notified();
            if self.work.lock().running.len() <= jobs {
                return;
            }
            ended.await;
        }
    }

    /// Cuts off what is still running at its next await, and returns its names.
    pub fn abort(&self) -> Vec<String> {
        let jobs: Vec<_> = self.work.lock().running.values().map(|job| (job.name.clone(), job.abort.clone())).collect();
        jobs.into_iter().map(|(name, abort)| (abort.cancel(), name).1).filter(|name| !name.is_empty()).collect()
    }
}

impl AsRef<Self> for Jobs {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl JobGuard {
    /// Registers work that a shutdown waits for. When that runs out of time it cancels `abort`.
    pub fn begin(owner: JobOwner, name: String, abort: CancellationToken) -> Self {
        let mut work = (*owner).as_ref().work.lock();
        work.next_id += 1;
        let id = work.next_id;
        work.running.insert(id, Job { name, abort });
        drop(work);
        Self { owner, id }
    }
}

impl Drop for JobGuard {
    fn drop(&mut self) {
        let jobs = (*self.owner).as_ref();
        {
            let running = &mut jobs.work.lock().running;
            running.remove(&self.id);
            if running.len() <= running.capacity() / 8 {
                running.shrink_to(running.len() * 2);
            }
        }
        jobs.ended.notify_waiters();
    }
}
