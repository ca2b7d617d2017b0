//! Workers that stop without draining, and what a worker can answer.

use futures::FutureExt;
use kube_informer::workqueue::{Next, WorkQueue};
use std::{
    cell::{Cell, RefCell},
    future::{pending, poll_fn},
    task::Poll,
    time::Duration,
};
use tokio::time::{Instant, sleep, timeout};

const SECOND: Duration = Duration::from_secs(1);

fn queue_of(keys: &str) -> WorkQueue<char> {
    let queue = WorkQueue::new();
    keys.chars().for_each(|key| queue.add(key));
    queue
}

#[tokio::test(start_paused = true)]
async fn a_stop_finishes_the_keys_in_progress_and_leaves_the_rest_for_the_next_run() {
    let (queue, done, began) = (queue_of("abcde"), RefCell::new(String::new()), Instant::now());
    queue.add_after('z', 600 * SECOND);
    let worker = async |key| {
        sleep(2 * SECOND).await;
        done.borrow_mut().push(key);
        Ok::<(), ()>(())
    };
    queue.run_until(2, sleep(SECOND), worker).await;
    assert_eq!((began.elapsed(), done.take(), queue.len()), (2 * SECOND, "ab".into(), 3));
    queue.run_until(2, async {}, worker).await;
    queue.add('f');
    queue.run_until(1, sleep(700 * SECOND), worker).await;
    assert_eq!(done.take(), "cdefz");
}

#[tokio::test(start_paused = true)]
async fn the_stop_is_seen_between_quick_keys_and_runs_while_all_workers_are_busy() {
    let (queue, is_due) = (queue_of("abc"), Cell::new(false));
    let stop = poll_fn(|_| if is_due.get() { Poll::Ready(()) } else { Poll::Pending });
    let quick = async |_| {
        is_due.set(true);
        Ok::<(), ()>(())
    };
    queue.run_until(1, stop, quick).await;
    assert_eq!(queue.len(), 2);

    let (began, stopped_after) = (Instant::now(), Cell::new(None));
    let stop = sleep(SECOND).map(|()| stopped_after.set(Some(began.elapsed())));
    queue.run_until(1, stop, |_| sleep(9 * SECOND).map(Ok::<(), ()>)).await;
    assert_eq!((stopped_after.get(), queue.len()), (Some(SECOND), 1));
}

#[tokio::test(start_paused = true)]
async fn workers_that_are_dropped_give_their_keys_back_at_their_priority() {
    let queue = queue_of("a");
    queue.add_with_priority('b', 7);
    assert!(timeout(SECOND, queue.run(0, |_| pending::<Result<(), ()>>())).await.is_err());
    let key = queue.get().await.unwrap();
    assert_eq!((*key, key.priority(), queue.len()), ('b', 7, 1));
}

#[tokio::test(start_paused = true)]
async fn a_worker_can_ask_for_a_later_turn_or_give_up() {
    let (queue, turns, began) = (queue_of("agd"), RefCell::new(Vec::new()), Instant::now());
    let worker = async |key| {
        turns.borrow_mut().push((key, began.elapsed().as_secs()));
        match key {
            'd' => Ok(Next::Done),
            _ if began.elapsed().is_zero() => Err("a failure that is retried"),
            'a' => Ok(Next::After(10 * SECOND)),
            _ => Ok(Next::GiveUp("a failure that is not".into())),
        }
    };
    queue.run_until(1, sleep(25 * SECOND), worker).await;
    assert_eq!(turns.take(), [('a', 0), ('g', 0), ('d', 0), ('a', 0), ('g', 0), ('a', 10), ('a', 20)]);
    assert_eq!((queue.num_requeues(&'a'), queue.num_requeues(&'g')), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_without_a_drain_waits_only_for_the_keys_in_progress_and_is_final() {
    let (queue, began) = (queue_of("a"), Instant::now());
    let held = queue.get().await;
    let finish = async {
        queue.add('b');
        sleep(SECOND).await;
        drop(held);
    };
    let (one, other, ..) =
        tokio::join!(biased; queue.get(), queue.get(), queue.shut_down_without_drain(), finish, queue.flush());
    assert!(one.is_none() && other.is_none() && queue.is_shutting_down());
    queue.shut_down_with_drain().await;
    assert!(queue.get().await.is_none());
    assert_eq!((began.elapsed(), queue.len()), (SECOND, 1));
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_keeps_every_key_that_is_due() {
    let queue = WorkQueue::new();
    (0..5000).for_each(|key| queue.add_after(key, std::time::Duration::from_secs(60 + key / 4000)));
    tokio::time::advance(std::time::Duration::from_secs(60)).await;
    queue.shut_down();
    let mut taken = 0;
    while queue.get().await.is_some() {
        taken += 1;
    }
    assert_eq!(taken, 4000);
}

#[tokio::test(start_paused = true)]
async fn a_plain_shutdown_ends_the_wait_of_one_without_a_drain() {
    let queue = queue_of("a");
    let _stuck = queue.get().await;
    let mut waiting = std::pin::pin!(queue.shut_down_without_drain());
    assert!(futures::poll!(&mut waiting).is_pending());
    queue.shut_down();
    assert!(futures::poll!(waiting).is_ready());
}
