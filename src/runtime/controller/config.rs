//! How a controller paces its reconciles.

use std::time::Duration;

/// The debounce and the concurrency of a [`Controller`](super::Controller) or an [`applier`](super::applier()).
#[derive(Clone, Debug, Default)]
pub struct Config {
    pub(super) debounce: Duration,
    pub(super) concurrency: u16,
}

impl Config {
    /// Starts a reconcile only once its object has had no request for this long. The default is zero.
    ///
    /// Requeues are later by as much. An object whose requests keep coming closer together than this is never
    /// reconciled, so keep it short.
    #[must_use]
    pub fn debounce(self, debounce: Duration) -> Self {
        Self { debounce, ..self }
    }

    /// Runs at most this many reconciles at once. The default, 0, sets no limit. One object never has two at once.
    #[must_use]
    pub fn concurrency(self, concurrency: u16) -> Self {
        Self { concurrency, ..self }
    }
}
