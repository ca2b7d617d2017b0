//! Order, delays, priorities, wake-ups, shutdown and the worker loop.

use futures::{FutureExt, task::ArcWake};
use kube_informer::workqueue::{AddOptions, LOW_PRIORITY, WorkQueue};
use std::{
    cell::{Cell, RefCell},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering::SeqCst},
    },
    task::Context,
    time::Duration,
};
use tokio::{
    task::{JoinHandle, yield_now},
    time::{Instant, sleep, timeout},
};

type Queue = WorkQueue<&'static str>;

const SECOND: Duration = Duration::from_secs(1);

fn queue_of(keys: &[&'static str]) -> Queue {
    let queue = Queue::new();
    keys.iter().for_each(|key| queue.add(key));
    queue
}

/// Finishes every key that comes within a minute of the last, and tells the second at which each came.
async fn timeline(queue: &Queue) -> Vec<(&'static str, u64)> {
    let (start, mut seen) = (Instant::now(), Vec::new());
    while let Ok(Some(key)) = timeout(SECOND * 60, queue.get()).await {
        seen.push((*key, start.elapsed().as_secs()));
    }
    seen
}

async fn order(queue: &Queue) -> String {
    timeline(queue).await.into_iter().map(|(key, _)| key).collect()
}

async fn waiting_getter(queue: &Queue) -> JoinHandle<Option<&'static str>> {
    let queue = queue.clone();
    let getter = tokio::spawn(async move { queue.get().await.map(|key| *key) });
    yield_now().await;
    getter
}

async fn waiting_drain(queue: &Queue) -> JoinHandle<()> {
    let queue = queue.clone();
    let drain = tokio::spawn(async move { queue.shut_down_with_drain().await });
    yield_now().await;
    drain
}

async fn soon<T>(task: JoinHandle<T>) -> T {
    timeout(SECOND * 10, task).await.expect("the task was not woken").unwrap()
}

#[derive(Default)]
struct Woken(AtomicBool);

impl ArcWake for Woken {
    fn wake_by_ref(this: &Arc<Self>) {
        this.0.store(true, SeqCst);
    }
}

fn park(future: Pin<&mut impl Future>) -> Arc<Woken> {
    let woken = Arc::new(Woken::default());
    assert!(future.poll(&mut Context::from_waker(&futures::task::waker(woken.clone()))).is_pending());
    woken
}

#[tokio::test(start_paused = true)]
async fn a_waiting_key_is_neither_duplicated_nor_moved() {
    assert_eq!(order(&queue_of(&["a", "b", "c", "a", "b"])).await, "abc");
}

#[tokio::test(start_paused = true)]
async fn a_key_added_in_progress_waits_for_done_and_then_goes_to_the_back_once() {
    let queue = queue_of(&["a"]);
    let guard = queue.get().await;
    queue.add("a");
    queue.add_with_priority("a", 0);
    assert_eq!(order(&queue).await, "");
    queue.add("b");
    drop(guard);
    assert_eq!(order(&queue).await, "ba");
}

#[tokio::test(start_paused = true)]
async fn len_counts_only_ready_keys() {
    let queue = queue_of(&["a", "b"]);
    let _guard = queue.get().await;
    queue.add("a");
    queue.add_after("c", SECOND);
    assert_eq!((queue.len(), queue.is_empty()), (1, false));
    sleep(SECOND).await;
    assert_eq!(queue.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_finished_key_is_not_retained() {
    let (queue, key) = (WorkQueue::new(), Arc::new(1));
    queue.add_rate_limited(key.clone());
    queue.forget(&queue.get().await.unwrap());
    assert_eq!(Arc::strong_count(&key), 1);
}

#[tokio::test(start_paused = true)]
async fn delayed_keys_come_earliest_first_and_the_earlier_deadline_wins() {
    let queue = Queue::new();
    for (key, seconds) in [("a", 9), ("b", 2), ("a", 3), ("b", 7), ("c", 0), ("d", 2)] {
        queue.add_after(key, SECOND * seconds);
    }
    assert_eq!(timeline(&queue).await, [("c", 0), ("b", 2), ("d", 2), ("a", 3)]);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_fell_due_unobserved_goes_before_a_later_add() {
    let queue = Queue::new();
    queue.add_after("a", SECOND);
    sleep(SECOND * 2).await;
    queue.add("b");
    assert_eq!(order(&queue).await, "ab");
}

#[tokio::test(start_paused = true)]
async fn add_done_and_forget_leave_a_timer_running() {
    let queue = Queue::new();
    queue.add_after("a", SECOND * 5);
    queue.add("a");
    queue.forget(&"a");
    assert_eq!(timeline(&queue).await, [("a", 0), ("a", 5)]);
}

#[tokio::test(start_paused = true)]
async fn the_longest_delay_neither_panics_nor_fires() {
    let queue = Queue::new();
    queue.add_after("a", Duration::MAX);
    assert_eq!(order(&queue).await, "");
}

#[tokio::test(start_paused = true)]
async fn retries_back_off_until_the_key_is_forgotten() {
    let queue = Queue::new();
    for millis in [5, 10, 20] {
        let start = Instant::now();
        queue.add_rate_limited("a");
        drop(queue.get().await);
        assert_eq!(start.elapsed().as_millis(), millis);
    }
    assert_eq!(queue.num_requeues(&"a"), 3);
    queue.forget(&"a");
    assert_eq!(queue.num_requeues(&"a"), 0);
}

#[tokio::test(start_paused = true)]
async fn higher_priority_goes_first_and_a_re_add_only_raises_it() {
    let queue = Queue::new();
    for (key, priority) in [("a", LOW_PRIORITY), ("b", LOW_PRIORITY), ("c", 0), ("d", 5), ("d", i32::MIN), ("e", 0)] {
        queue.add_with_priority(key, priority);
    }
    queue.add("b");
    assert_eq!(order(&queue).await, "dceba");
}

#[tokio::test(start_paused = true)]
async fn add_with_keeps_the_earlier_time_and_the_higher_priority() {
    let queue = queue_of(&["a", "b"]);
    let later = AddOptions::new().delay(SECOND * 5);
    queue.add_with("b", later.priority(1));
    queue.add_with("c", later.priority(2));
    queue.add_with("c", AddOptions::new());
    queue.add_with("d", later);
    queue.add_with("e", later);
    queue.add_with("e", later.delay(SECOND * 9).priority(1));
    assert_eq!(timeline(&queue).await, [("c", 0), ("b", 0), ("a", 0), ("e", 5), ("d", 5)]);
}

#[tokio::test(start_paused = true)]
async fn the_shorter_of_delay_and_rate_limit_wins() {
    let queue = Queue::new();
    for (key, delay, expected) in [("a", 2, 2), ("b", 900, 5)] {
        let start = Instant::now();
        queue.add_with(key, AddOptions::new().delay(Duration::from_millis(delay)).rate_limited());
        drop(queue.get().await);
        assert_eq!(start.elapsed().as_millis(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn one_key_wakes_one_getter_which_passes_the_turn_on_if_dropped() {
    let queue = Queue::new();
    let (mut first, mut second) = (Box::pin(queue.get()), Box::pin(queue.get()));
    let woken = [park(first.as_mut()), park(second.as_mut())];
    queue.add("a");
    assert_eq!(woken.each_ref().map(|woken| woken.0.load(SeqCst)), [true, false]);
    drop(first);
    assert!(woken[1].0.load(SeqCst));
    assert_eq!(*second.await.unwrap(), "a");
}

#[tokio::test(start_paused = true)]
async fn a_timer_outlives_the_getters_that_slept_on_it() {
    let queue = Queue::new();
    let (dropped, second, third) =
        (waiting_getter(&queue).await, waiting_getter(&queue).await, waiting_getter(&queue).await);
    queue.add_after("late", SECOND * 1000);
    yield_now().await;
    queue.add_after("a", SECOND);
    queue.add_after("b", SECOND * 2);
    yield_now().await;
    dropped.abort();
    assert_eq!((soon(second).await, soon(third).await), (Some("a"), Some("b")));
}

#[tokio::test(start_paused = true)]
async fn shutdown_hands_out_queued_keys_but_drops_timers_and_later_adds() {
    let queue = queue_of(&["a"]);
    queue.add_after("b", SECOND);
    assert!(!queue.is_shutting_down());
    queue.shut_down();
    queue.add("c");
    queue.add_rate_limited("d");
    sleep(SECOND * 2).await;
    assert_eq!((queue.is_shutting_down(), queue.num_requeues(&"d")), (true, 0));
    assert_eq!(order(&queue).await, "a");
}

#[tokio::test(start_paused = true)]
async fn shutdown_wakes_every_getter_without_waiting_for_workers() {
    let queue = queue_of(&["a"]);
    let _guard = queue.get().await;
    let (first, second) = (waiting_getter(&queue).await, waiting_getter(&queue).await);
    queue.shut_down();
    assert_eq!((soon(first).await, soon(second).await), (None, None));
}

#[tokio::test(start_paused = true)]
async fn a_key_made_dirty_before_shutdown_is_still_handed_out() {
    let queue = queue_of(&["a"]);
    let guard = queue.get().await;
    queue.add("a");
    queue.shut_down();
    let (first, second) = (waiting_getter(&queue).await, waiting_getter(&queue).await);
    drop(guard);
    assert_eq!((soon(first).await, soon(second).await), (Some("a"), None));
}

#[tokio::test(start_paused = true)]
async fn a_drain_waits_for_queued_dirty_retried_and_running_keys_but_fires_no_other_timer() {
    let queue = queue_of(&["a", "b"]);
    let guard = queue.get().await;
    queue.add("a");
    queue.add_rate_limited("c");
    queue.add_after("periodic", SECOND * 1000);
    let drain = waiting_drain(&queue).await;
    drop(guard);
    for expected in ["b", "c", "a"] {
        yield_now().await;
        let guard = queue.get().now_or_never().flatten().unwrap();
        yield_now().await;
        assert_eq!((*guard, drain.is_finished()), (expected, false));
    }
    soon(drain).await;
}

#[tokio::test(start_paused = true)]
async fn a_stuck_drain_names_its_keys_and_a_plain_shutdown_releases_it() {
    let queue = queue_of(&["b", "a"]);
    let _older = queue.get().await;
    sleep(SECOND).await;
    let _newer = queue.get().await;
    let drain = waiting_drain(&queue).await;
    assert_eq!((drain.is_finished(), queue.in_progress()), (false, vec!["b", "a"]));
    queue.shut_down();
    soon(drain).await;
}

#[tokio::test(start_paused = true)]
async fn run_retries_errors_and_panics_and_forgets_on_success() {
    let (queue, start, calls) = (queue_of(&["a"]), Instant::now(), RefCell::new(Vec::new()));
    let run = queue.run(1, |_| {
        calls.borrow_mut().push(start.elapsed().as_millis());
        let call = calls.borrow().len();
        assert_ne!(call, 1, "a panic before the future exists");
        async move {
            assert_ne!(call, 2, "a panic in the future");
            if call == 3 { Err("failed") } else { Ok(()) }
        }
    });
    timeout(SECOND, run).await.unwrap_err();
    assert_eq!((calls.take(), queue.num_requeues(&"a")), (vec![0, 5, 15, 35], 0));
}

#[tokio::test(start_paused = true)]
async fn run_keeps_the_priority_of_a_failed_key() {
    let queue = Queue::new();
    queue.add_with_priority("a", LOW_PRIORITY);
    timeout(Duration::from_millis(1), queue.run(1, |_| async { Err::<(), _>(()) })).await.unwrap_err();
    assert_eq!(queue.get().await.unwrap().priority(), LOW_PRIORITY);
}

#[tokio::test(start_paused = true)]
async fn run_keeps_to_its_concurrency_and_a_drain_outlasts_failing_keys() {
    for (concurrency, seconds) in [(1, 5), (2, 3), (0, 1), (usize::MAX, 1)] {
        let (queue, start) = (queue_of(&["a", "b", "c", "d", "e"]), Instant::now());
        let run = queue.run(concurrency, |_| sleep(SECOND).map(Err::<(), _>));
        tokio::join!(run, queue.shut_down_with_drain());
        assert_eq!(start.elapsed(), SECOND * seconds);
    }
}

#[tokio::test]
async fn run_yields_though_the_worker_never_awaits() {
    for concurrency in [0, 1, 4] {
        let (queue, calls) = (queue_of(&["a"]), Cell::new(0));
        let stopper = queue.clone();
        tokio::spawn(async move { stopper.shut_down() });
        let worker = |key| {
            if calls.replace(calls.get() + 1) < 10_000 {
                queue.add(key);
            }
            async { Ok::<(), ()>(()) }
        };
        queue.run(concurrency, worker).await;
        assert!(calls.get() < 1000, "{} calls before another task ran", calls.get());
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn across_threads_no_key_is_worked_twice_at_once_and_no_add_is_lost() {
    #[derive(Default)]
    struct Object {
        version: AtomicU32,
        seen: AtomicU32,
        busy: AtomicBool,
        overlapped: AtomicBool,
    }
    let (queue, objects) = (WorkQueue::<usize>::new(), Arc::new(<[Object; 8]>::default()));
    let runs = [(); 3].map(|()| {
        let objects = objects.clone();
        tokio::spawn(queue.run(2, move |key| {
            let objects = objects.clone();
            async move {
                let object = &objects[key];
                object.overlapped.fetch_or(object.busy.swap(true, SeqCst), SeqCst);
                object.seen.store(object.version.load(SeqCst), SeqCst);
                yield_now().await;
                object.busy.store(false, SeqCst);
                Ok::<(), ()>(())
            }
        }))
    });
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let key = random.usize(..8);
        objects[key].version.fetch_add(1, SeqCst);
        match random.u8(..3) {
            0 => queue.add(key),
            1 => queue.add_with_priority(key, random.i32(-2..3)),
            _ => queue.add_after(key, Duration::from_micros(random.u64(..2000))),
        }
    }
    timeout(SECOND * 60, queue.shut_down_with_drain()).await.unwrap();
    for object in objects.iter() {
        assert_eq!((object.seen.load(SeqCst), object.overlapped.load(SeqCst)), (object.version.load(SeqCst), false));
    }
    for run in runs {
        soon(run).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_of_low_priority_waits_a_bounded_time_behind_keys_that_keep_coming_back() {
    // With no time passing, the bound is in takes.
    for (work, expected_takes) in [(Duration::from_secs(1), 15), (Duration::ZERO, 1000)] {
        let queue = WorkQueue::new();
        queue.add_with_priority("patient", LOW_PRIORITY);
        let mut takes = 1;
        loop {
            queue.add("busy");
            if *queue.get().await.unwrap() == "patient" {
                break;
            }
            tokio::time::advance(work).await;
            takes += 1;
            assert!(takes <= expected_takes);
        }
        assert_eq!(takes, expected_takes);
    }
}

#[tokio::test(start_paused = true)]
async fn many_timers_that_fall_due_together_are_counted_and_come_in_order_and_a_drain_waits_for_all() {
    for is_drain in [false, true] {
        let queue = WorkQueue::new();
        (0..5000).for_each(|key| queue.add_rate_limited(key));
        if is_drain {
            assert!(queue.shut_down_with_drain().now_or_never().is_none());
        } else {
            tokio::time::advance(Duration::from_secs(60)).await;
        }
        assert_eq!(queue.len(), 5000);
        for key in 0..5000 {
            assert_eq!(*queue.get().await.unwrap(), key);
        }
        assert!(queue.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_stopped_queue_does_not_go_back_to_draining() {
    let queue = WorkQueue::new();
    queue.add("a");
    queue.shut_down();
    assert!(queue.shut_down_with_drain().now_or_never().is_some());
}

#[tokio::test(start_paused = true)]
async fn an_urgent_timer_does_not_wait_behind_a_crowd_of_due_ones() {
    use kube_informer::workqueue::{AddOptions, LOW_PRIORITY};
    let (queue, second) = (WorkQueue::<u32>::new(), std::time::Duration::from_secs(1));
    (1..5000).for_each(|key| queue.add_with(key, AddOptions::new().priority(LOW_PRIORITY).delay(second)));
    queue.add_after(0, 2 * second);
    tokio::time::advance(2 * second).await;
    assert_eq!(*queue.get().await.unwrap(), 0);
}
