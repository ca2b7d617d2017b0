//! How long a key waits before it is tried again.

use super::{Table, deadline, shrink};
use crate::sync::Mutex;
use std::{fmt, hash::Hash, sync::Arc, time::Duration};
use tokio::time::Instant;

/// Decides the delays of [`WorkQueue::add_rate_limited`](super::WorkQueue::add_rate_limited).
///
/// A queue never calls its limiter under its own lock. To share a limiter between queues, put it in an [`Arc`].
pub trait RateLimiter<T>: Send + Sync {
    /// Counts a failure of the key, and tells how long it should wait.
    fn when(&self, key: &T) -> Duration;

    /// Clears the key's count.
    fn forget(&self, key: &T);

    /// The key's count.
    fn num_requeues(&self, key: &T) -> u32;
}

macro_rules! forward_through {
    ($($pointer:ident),*) => {$(
        impl<T, L: RateLimiter<T> + ?Sized> RateLimiter<T> for $pointer<L> {
            fn when(&self, key: &T) -> Duration {
                L::when(self, key)
            }

            fn forget(&self, key: &T) {
                L::forget(self, key);
            }

            fn num_requeues(&self, key: &T) -> u32 {
                L::num_requeues(self, key)
            }
        }
    )*};
}
forward_through!(Arc, Box);

/// client-go's limiter for controllers: per key from 5 ms to 1000 s, and overall 10 a second after a burst of 100.
pub fn default_controller_rate_limiter<T>() -> MaxOfRateLimiter<ItemExponentialFailureRateLimiter<T>, BucketRateLimiter>
{
    MaxOfRateLimiter::new(
        ItemExponentialFailureRateLimiter::new(Duration::from_millis(5), Duration::from_secs(1000)),
        BucketRateLimiter::new(Duration::from_millis(100), 100),
    )
}

/// client-go's per-key limiter: from 1 ms to 1000 s.
pub fn default_item_based_rate_limiter<T>() -> ItemExponentialFailureRateLimiter<T> {
    ItemExponentialFailureRateLimiter::new(Duration::from_millis(1), Duration::from_secs(1000))
}

/// How long a count outlives its key's last delay. Without a limit, every key never forgotten would be a leak.
const RETENTION: Duration = Duration::from_secs(3600);

/// How often each key has failed in a row.
pub(crate) struct Failures<T> {
    /// Each key's count, and when that lapses.
    counts: Table<T, (u32, Instant)>,
    next_expiry: Option<Instant>,
}

impl<T> Default for Failures<T> {
    fn default() -> Self {
        Self { counts: Table::default(), next_expiry: None }
    }
}

impl<T: Hash + Eq + Clone> Failures<T> {
    pub fn count(&mut self, key: &T) -> u32 {
        let now = self.expire();
        self.counts.get(key).filter(|(_, lapses)| now < *lapses).map_or(0, |(count, _)| *count)
    }

    /// Counts a failure, whose delay follows from the number of earlier ones.
    pub fn record(&mut self, key: &T, delay: impl FnOnce(u32) -> Duration) -> Duration {
        let earlier = self.count(key);
        let delay = delay(earlier);
        let lapses = deadline(Instant::now(), delay.saturating_add(RETENTION));
        self.counts.insert(key.clone(), (earlier.saturating_add(1), lapses));
        delay
    }

    pub fn forget(&mut self, key: &T) {
        self.expire();
        self.counts.remove(key);
        shrink(&mut self.counts);
    }

    /// Drops lapsed counts now and then, and tells the time.
    fn expire(&mut self) -> Instant {
        let now = Instant::now();
        if self.next_expiry.is_none_or(|at| at <= now) {
            self.counts.retain(|_, (_, lapses)| now < *lapses);
            shrink(&mut self.counts);
            self.next_expiry = Some(now + RETENTION / 4);
        }
        now
    }
}

/// Doubles a key's delay with each failure, without jitter.
///
/// A key's count lapses if it has not failed again an hour after its delay ended.
pub struct ItemExponentialFailureRateLimiter<T = String> {
    base: Duration,
    max: Duration,
    failures: Mutex<Failures<T>>,
}

impl<T> ItemExponentialFailureRateLimiter<T> {
    /// Delays start at `base` and never exceed `max`.
    pub fn new(base: Duration, max: Duration) -> Self {
        Self { base, max, failures: Mutex::default() }
    }
}

impl<T: Hash + Eq + Clone + Send> RateLimiter<T> for ItemExponentialFailureRateLimiter<T> {
    fn when(&self, key: &T) -> Duration {
        self.failures
            .lock()
            .record(key, |earlier| from_nanos(self.base.as_nanos().saturating_mul(1 << earlier.min(127))).min(self.max))
    }

    fn forget(&self, key: &T) {
        self.failures.lock().forget(key);
    }

    fn num_requeues(&self, key: &T) -> u32 {
        self.failures.lock().count(key)
    }
}

impl<T> fmt::Debug for ItemExponentialFailureRateLimiter<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ItemExponentialFailureRateLimiter")
            .field("base", &self.base)
            .field("max", &self.max)
            .finish_non_exhaustive()
    }
}

/// Retries a key quickly a few times, and slowly after that.
///
/// A key's count lapses if it has not failed again an hour after its delay ended.
pub struct ItemFastSlowRateLimiter<T = String> {
    fast: Duration,
    slow: Duration,
    fast_attempts: u32,
    failures: Mutex<Failures<T>>,
}

impl<T> ItemFastSlowRateLimiter<T> {
    /// A key's first `fast_attempts` delays are `fast`, and the rest `slow`.
    pub fn new(fast: Duration, slow: Duration, fast_attempts: u32) -> Self {
        Self { fast, slow, fast_attempts, failures: Mutex::default() }
    }
}

impl<T: Hash + Eq + Clone + Send> RateLimiter<T> for ItemFastSlowRateLimiter<T> {
    fn when(&self, key: &T) -> Duration {
        self.failures.lock().record(key, |earlier| if earlier < self.fast_attempts { self.fast } else { self.slow })
    }

    fn forget(&self, key: &T) {
        self.failures.lock().forget(key);
    }

    fn num_requeues(&self, key: &T) -> u32 {
        self.failures.lock().count(key)
    }
}

impl<T> fmt::Debug for ItemFastSlowRateLimiter<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ItemFastSlowRateLimiter")
            .field("fast", &self.fast)
            .field("slow", &self.slow)
            .field("fast_attempts", &self.fast_attempts)
            .finish_non_exhaustive()
    }
}

/// One token bucket for all keys. Each failure reserves a token, so delays pile up once the bucket is empty.
///
/// It counts nothing per key.
#[derive(Debug)]
pub struct BucketRateLimiter {
    interval: Duration,
    burst: u32,
    /// The nanoseconds that the bucket needed to fill up, as of the last reservation.
    debt: Mutex<Option<(u128, Instant)>>,
}

impl BucketRateLimiter {
    /// A full bucket of `burst` tokens that gains one every `interval`.
    pub fn new(interval: Duration, burst: u32) -> Self {
        Self { interval, burst, debt: Mutex::new(None) }
    }
}

impl<T> RateLimiter<T> for BucketRateLimiter {
    fn when(&self, _: &T) -> Duration {
        let mut debt = self.debt.lock();
        let (now, token) = (Instant::now(), self.interval.as_nanos());
        let owed = debt.map_or(0, |(owed, at)| owed.saturating_sub((now - at).as_nanos())).saturating_add(token);
        *debt = Some((owed, now));
        from_nanos(owed.saturating_sub(token.saturating_mul(self.burst.into())))
    }

    fn forget(&self, _: &T) {}

    fn num_requeues(&self, _: &T) -> u32 {
        0
    }
}

/// Asks both of two limiters, and takes the longer delay and the higher count. Nest it to combine more.
#[derive(Debug)]
pub struct MaxOfRateLimiter<A, B>(A, B);

impl<A, B> MaxOfRateLimiter<A, B> {
    /// Combines two limiters.
    pub fn new(first: A, second: B) -> Self {
        Self(first, second)
    }
}

impl<T, A: RateLimiter<T>, B: RateLimiter<T>> RateLimiter<T> for MaxOfRateLimiter<A, B> {
    fn when(&self, key: &T) -> Duration {
        self.0.when(key).max(self.1.when(key))
    }

    fn forget(&self, key: &T) {
        self.0.forget(key);
        self.1.forget(key);
    }

    fn num_requeues(&self, key: &T) -> u32 {
        self.0.num_requeues(key).max(self.1.num_requeues(key))
    }
}

/// Caps the delays of another limiter.
#[derive(Debug)]
pub struct WithMaxWaitRateLimiter<L> {
    limiter: L,
    max: Duration,
}

impl<L> WithMaxWaitRateLimiter<L> {
    /// The delays of `limiter`, but never more than `max`.
    pub fn new(limiter: L, max: Duration) -> Self {
        Self { limiter, max }
    }
}

impl<T, L: RateLimiter<T>> RateLimiter<T> for WithMaxWaitRateLimiter<L> {
    fn when(&self, key: &T) -> Duration {
        self.limiter.when(key).min(self.max)
    }

    fn forget(&self, key: &T) {
        self.limiter.forget(key);
    }

    fn num_requeues(&self, key: &T) -> u32 {
        self.limiter.num_requeues(key)
    }
}

fn from_nanos(nanos: u128) -> Duration {
    Duration::from_nanos_u128(nanos.min(Duration::MAX.as_nanos()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn counts_shrink_back_whether_forgotten_or_lapsed() {
        let limiter = default_item_based_rate_limiter();
        let capacity = || limiter.failures.lock().counts.capacity();
        let burst = || (0..100_000).for_each(|key| _ = limiter.when(&key));
        burst();
        (0..100_000).for_each(|key| limiter.forget(&key));
        assert!(capacity() <= 256, "{}", capacity());

        burst();
        tokio::time::advance(2 * RETENTION).await;
        limiter.forget(&-1);
        assert!(capacity() <= 256, "{}", capacity());
    }
}
