//! Waiting for a listener from outside.

use super::hub::{Hub, Queue};
use crate::error::{Error, ErrorKind};
use std::{
    fmt,
    sync::{Arc, Weak},
};

/// Lets another task wait for a [`Listener`](super::Listener). It keeps neither the listener nor its informer alive.
#[derive(Clone)]
pub struct Progress {
    hub: Weak<Hub>,
    queue: Arc<Queue>,
}

impl Progress {
    pub(super) fn new(hub: &Arc<Hub>, queue: &Arc<Queue>) -> Self {
        Self { hub: Arc::downgrade(hub), queue: queue.clone() }
    }

    /// Waits until the listener has handled everything that is in the cache at the first poll, or a later state of it.
    /// An event counts as handled when the listener is asked for the next. It is cancel safe.
    ///
    /// After [`Informer::wait_for_version`](crate::Informer::wait_for_version), that includes the write with that
    /// version. It ends even if the listener never gets through its backlog, since a catch-up reaches every key.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Stopped`] if the listener is dropped first.
    pub async fn flush(&self) -> Result<(), Error> {
        let gone = || Error::new(ErrorKind::Stopped, "the listener is gone");
        let goal = {
            // A change is in the store a moment before it is in the backlog, and the registry is locked for both.
            let hub = self.hub.upgrade().ok_or_else(gone)?;
            let _registry = hub.registry.lock();
            let backlog = self.queue.backlog.lock();
            (!backlog.is_dropped).then_some(backlog.sent).ok_or_else(gone)?
        };
        loop {
            let handled = self.queue.handled.notified();
            {
                let mut backlog = self.queue.backlog.lock();
                if backlog.handled >= goal {
                    return Ok(());
                }
                if backlog.is_dropped {
                    return Err(gone());
                }
                backlog.is_flushing = true;
            }
            handled.await;
        }
    }
}

impl fmt::Debug for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Progress").finish_non_exhaustive()
    }
}
