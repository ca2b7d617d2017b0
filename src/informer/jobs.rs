//! The work that a shutdown waits for, and cuts off at its deadline.

use crate::{
    error::{Error, ErrorKind},
    sync::Mutex,
    time,
};
use std::{collections::BTreeMap, sync::Arc, time::Duration};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

/// When a job ends in the shutdown of a group.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    /// The user's handlers go first, since they feed the queues.
    Handler,
    /// What keeps the caches right goes last, since workers read those.
    Upkeep,
}

/// Everything of an informer or a group that is still running.
#[derive(Default)]
pub(crate) struct Jobs {
    /// The group's, which has each of these jobs too.
    parent: Option<Arc<Jobs>>,
    /// Tells handlers to take no further events.
    pub dismissed: CancellationToken,
    work: Mutex<Work>,
    ended: Notify,
}

#[derive(Default)]
struct Work {
    last_id: u64,
    /// The name of each job, and what cuts it off.
    running: BTreeMap<(Role, u64), (String, CancellationToken)>,
}

/// Counts as running until it is dropped.
pub(crate) struct Job {
    jobs: Arc<Jobs>,
    id: (Role, u64),
    _in_parent: Option<Box<Job>>,
}

impl Jobs {
    pub fn within(parent: &Arc<Self>) -> Self {
        Self { parent: Some(parent.clone()), dismissed: parent.dismissed.child_token(), ..Self::default() }
    }

    /// A shutdown that runs out of time cancels `abort`, and names the job unless `name` is empty.
    pub fn begin(self: &Arc<Self>, role: Role, name: &str, abort: &CancellationToken) -> Job {
        let _in_parent = self.parent.as_ref().map(|parent| Box::new(parent.begin(role, name, abort)));
        let mut work = self.work.lock();
        work.last_id += 1;
        let id = (role, work.last_id);
        work.running.insert(id, (name.to_owned(), abort.clone()));
        Job { jobs: self.clone(), id, _in_parent }
    }

    /// Waits until no handler is running.
    pub async fn handlers_ended(&self) {
        self.wait_until(|work| work.running.keys().next().is_none_or(|&(role, _)| role != Role::Handler)).await;
    }

    /// Waits until no more than `jobs` are running.
    pub async fn wind_down_to(&self, jobs: usize) {
        self.wait_until(|work| work.running.len() <= jobs).await;
    }

    async fn wait_until(&self, is_met: impl Fn(&Work) -> bool) {
        loop {
            let ended = self.ended.notified();
            if is_met(&self.work.lock()) {
                return;
            }
            ended.await;
        }
    }

    /// Cuts off the jobs up to those of this role at their next await, and returns their names.
    pub fn abort(&self, last: Role) -> Vec<String> {
        let jobs: Vec<_> = self.work.lock().running.range(..=(last, u64::MAX)).map(|(_, job)| job.clone()).collect();
        jobs.iter().for_each(|(_, abort)| abort.cancel());
        jobs.into_iter().map(|(name, _)| name).filter(|name| !name.is_empty()).collect()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.jobs.work.lock().running.remove(&self.id);
        self.jobs.ended.notify_waiters();
    }
}

/// Runs `shutdown`, and if it takes too long asks `cut_off` what held it up.
pub(crate) async fn within(
    deadline: Duration,
    shutdown: impl Future<Output = ()>,
    cut_off: impl FnOnce() -> Vec<String>,
) -> Result<(), Error> {
    let shutdown = std::pin::pin!(shutdown);
    tokio::time::timeout_at(time::after(deadline), shutdown).await.map_err(|_| {
        let mut stuck = cut_off();
        stuck.sort();
        stuck.dedup();
        let stuck = if stuck.is_empty() { "a future that is not being polled".into() } else { stuck.join(", ") };
        Error::new(ErrorKind::Timeout, format!("the shutdown was still waiting after {deadline:?} for {stuck}"))
    })
}
