//! A queue of keys that deduplicates, delays, prioritizes and rate-limits, like client-go's `workqueue`.
//!
//! A key is with one worker at a time. However often it is added meanwhile, it is worked once more afterwards.
//!
//! ```
//! use kube_informer::workqueue::WorkQueue;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() {
//! let queue: WorkQueue = WorkQueue::builder().name("pods").build();
//! queue.add("default/web".into());
//!
//! let workers = queue.run(4, |key| async move {
//!     println!("reconciling {key}");
//!     Ok::<(), std::io::Error>(())
//! });
//! tokio::join!(workers, queue.shut_down_with_drain());
//! assert!(queue.is_empty());
//! # }
//! ```

mod keys;
mod limiter;
mod meter;
mod patrol;
mod queue;
mod run;
mod shared;

#[cfg(feature = "runtime")]
pub(crate) use limiter::Failures;
pub use limiter::{
    BucketRateLimiter, ItemExponentialFailureRateLimiter, ItemFastSlowRateLimiter, MaxOfRateLimiter, RateLimiter,
    WithMaxWaitRateLimiter, default_controller_rate_limiter, default_item_based_rate_limiter,
};
pub use queue::{AddOptions, Builder, Guard, LOW_PRIORITY, WorkQueue};
pub use run::Next;
pub(crate) use shared::Drain;

use std::{hash::Hash, time::Duration};
use tokio::time::Instant;

type Table<K, V> = std::collections::HashMap<K, V, ahash::RandomState>;

/// Gives back the memory of a table that a burst has left mostly empty, in amortized constant time.
fn shrink<K: Hash + Eq, V>(table: &mut Table<K, V>) {
    if table.capacity() > 256 && table.len() < table.capacity() / 8 {
        table.shrink_to(table.len() * 2);
    }
}

/// `now + delay`, with the delay cut to 30 years, which every platform's clock can represent.
fn deadline(now: Instant, delay: Duration) -> Instant {
    now + delay.min(Duration::from_secs(30 * 365 * 24 * 3600))
}
