//! The delays that rate limiters give.

use kube_informer::workqueue::*;
use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};
use tokio::time::advance;

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn delays(limiter: &impl RateLimiter<u32>, keys: impl IntoIterator<Item = u32>) -> Vec<u128> {
    keys.into_iter().map(|key| limiter.when(&key).as_millis()).collect()
}

#[test]
fn exponential_delays_double_per_key_up_to_the_maximum() {
    let limiter = ItemExponentialFailureRateLimiter::new(ms(1), ms(10));
    assert_eq!(delays(&limiter, [1, 1, 1, 2, 1, 1]), [1, 2, 4, 1, 8, 10]);
    assert_eq!(limiter.num_requeues(&1), 5);
    limiter.forget(&1);
    assert_eq!(delays(&limiter, [1, 2]), [1, 2]);
}

#[test]
fn delays_that_overflow_saturate() {
    for (base, last) in [(Duration::from_nanos(1), Duration::MAX), (Duration::MAX, Duration::MAX), (ms(0), ms(0))] {
        let limiter = ItemExponentialFailureRateLimiter::new(base, Duration::MAX);
        let delays: Vec<_> = (0..300).map(|_| limiter.when(&1)).collect();
        assert!(delays.is_sorted());
        assert_eq!(delays[299], last);
    }
    let bucket = BucketRateLimiter::new(Duration::MAX, 1);
    let delays = delays(&bucket, 0..3);
    assert_eq!((delays[0], delays[2]), (0, Duration::MAX.as_millis()));
}

#[tokio::test(start_paused = true)]
async fn a_count_lapses_an_hour_after_its_delay() {
    let hour = Duration::from_secs(3600);
    let limiter = ItemExponentialFailureRateLimiter::new(hour * 5, hour * 100);
    limiter.when(&1);
    advance(hour * 6 - ms(1)).await;
    assert_eq!(limiter.num_requeues(&1), 1);
    advance(ms(1)).await;
    assert_eq!(limiter.when(&1), hour * 5);
}

#[tokio::test(start_paused = true)]
async fn bucket_delays_pile_up_across_keys_and_the_bucket_refills_to_its_burst() {
    let limiter = BucketRateLimiter::new(ms(100), 2);
    assert_eq!(delays(&limiter, 0..4), [0, 0, 100, 200]);
    limiter.forget(&0);
    assert_eq!(limiter.num_requeues(&1), 0);
    advance(ms(150)).await;
    assert_eq!(delays(&limiter, [0]), [150]);
    advance(ms(60_000)).await;
    assert_eq!(delays(&limiter, 0..3), [0, 0, 100]);
}

#[test]
fn fast_slow_turns_slow_after_the_fast_attempts() {
    let limiter = ItemFastSlowRateLimiter::new(ms(5), ms(900), 2);
    assert_eq!(delays(&limiter, [1, 1, 1, 2]), [5, 5, 900, 5]);
    assert_eq!(limiter.num_requeues(&1), 3);
    limiter.forget(&1);
    assert_eq!(delays(&limiter, [1]), [5]);
}

#[test]
fn max_of_asks_every_member_and_max_wait_caps_it() {
    let fast_slow = Arc::new(ItemFastSlowRateLimiter::new(ms(3), ms(900), 4));
    fast_slow.when(&1);
    let both = MaxOfRateLimiter::new(default_item_based_rate_limiter(), fast_slow);
    let limiter = WithMaxWaitRateLimiter::new(both, ms(50));
    assert_eq!(delays(&limiter, [1; 4]), [3, 3, 4, 50]);
    assert_eq!(limiter.num_requeues(&1), 5);
    limiter.forget(&1);
    assert_eq!(limiter.num_requeues(&1), 0);
}

#[tokio::test(start_paused = true)]
async fn the_defaults_have_client_gos_constants() {
    assert_eq!(delays(&default_controller_rate_limiter(), 0..102)[98..], [5, 5, 100, 200]);
    assert_eq!(delays(&default_controller_rate_limiter(), [1; 19])[17..], [655_360, 1_000_000]);
    assert_eq!(delays(&default_item_based_rate_limiter(), [1; 21])[19..], [524_288, 1_000_000]);
}

#[tokio::test(start_paused = true)]
async fn a_queues_own_limiter_has_no_bucket() {
    let queue = WorkQueue::new();
    (0..500).for_each(|key| queue.add_rate_limited(key));
    advance(ms(5)).await;
    assert_eq!(queue.len(), 500);
}

#[test]
fn a_limiter_may_use_its_queue() {
    struct Reentrant(OnceLock<WorkQueue<u32>>);
    impl RateLimiter<u32> for Reentrant {
        fn when(&self, key: &u32) -> Duration {
            self.forget(key);
            Duration::ZERO
        }

        fn forget(&self, key: &u32) {
            self.0.get().unwrap().add(key + 10);
        }

        fn num_requeues(&self, _: &u32) -> u32 {
            self.0.get().unwrap().len() as u32
        }
    }
    let limiter = Arc::new(Reentrant(OnceLock::new()));
    let queue = limiter.0.get_or_init(|| WorkQueue::builder().rate_limiter(limiter.clone()).build());
    queue.add_rate_limited(1);
    queue.forget(&2);
    assert_eq!(queue.num_requeues(&1), 3);
}
