//! The series that work queues report.

use crate::recorder::Recorder;
use kube_informer::workqueue::WorkQueue;
use metrics::set_default_local_recorder;
use std::{future::pending, time::Duration};
use tokio::time::{sleep, timeout};

const PODS: &[(&str, &str)] = &[("name", "pods")];
const SECOND: Duration = Duration::from_secs(1);

fn pods() -> WorkQueue<&'static str> {
    WorkQueue::builder().name("pods").build()
}

fn ages(recorder: &Recorder) -> (f64, f64) {
    let gauge = |name| recorder.gauge(name, PODS);
    (gauge("workqueue_unfinished_work_seconds"), gauge("workqueue_longest_running_processor_seconds"))
}

#[test]
fn only_named_queues_have_series_and_equal_names_share_them() {
    let recorder = Recorder::default();
    let _installed = set_default_local_recorder(&recorder);
    WorkQueue::new().add("a");
    WorkQueue::builder().name("").build().add("a");
    assert_eq!(recorder.series_count(), 0);
    (0..3).for_each(|_| pods().add("a"));
    assert_eq!(recorder.series_count(), 7);
}

#[tokio::test(start_paused = true)]
async fn adds_and_depth_rise_when_a_key_turns_dirty() {
    let recorder = Recorder::default();
    let _installed = set_default_local_recorder(&recorder);
    let read = || (recorder.counter("workqueue_adds_total", PODS), recorder.gauge("workqueue_depth", PODS));
    let queue = pods();
    queue.add("a");
    queue.add_with_priority("a", 1);
    queue.add_after("b", SECOND);
    assert_eq!(read(), (1, 1.0));
    let guard = queue.get().await;
    assert_eq!(read(), (1, 0.0));
    queue.add("a");
    assert_eq!(read(), (2, 1.0));
    drop(guard);
    assert_eq!(read(), (2, 1.0));
}

#[test]
fn retries_count_every_delayed_add_before_shutdown() {
    let recorder = Recorder::default();
    let _installed = set_default_local_recorder(&recorder);
    let queue = pods();
    queue.add("a");
    queue.add_after("a", Duration::ZERO);
    queue.add_after("a", SECOND);
    queue.add_rate_limited("a");
    queue.shut_down();
    queue.add_after("a", SECOND);
    assert_eq!(recorder.counter("workqueue_retries_total", PODS), 3);
}

#[tokio::test(start_paused = true)]
async fn durations_run_from_first_add_to_get_and_from_get_to_done() {
    let recorder = Recorder::default();
    let _installed = set_default_local_recorder(&recorder);
    let queue = pods();
    queue.add("a");
    queue.add_after("b", SECOND);
    sleep(SECOND * 2).await;
    queue.add_with_priority("a", 1);
    let guard = queue.get().await;
    sleep(SECOND * 3).await;
    drop(guard);
    drop(queue.get().await);
    assert_eq!(recorder.histogram("workqueue_queue_duration_seconds", PODS), [2.0, 4.0]);
    assert_eq!(recorder.histogram("workqueue_work_duration_seconds", PODS), [3.0, 0.0]);
}

#[tokio::test(start_paused = true)]
async fn a_waiting_getter_or_drain_refreshes_the_ages() {
    let recorder = Recorder::default();
    let _installed = set_default_local_recorder(&recorder);
    let queue = pods();
    queue.add("a");
    queue.add("b");
    let first = queue.get().await;
    sleep(SECOND).await;
    let second = queue.get().await;
    tokio::select! { _ = queue.get() => unreachable!(), () = sleep(SECOND * 8 / 5) => {} }
    assert_eq!(ages(&recorder), (4.0, 2.5));
    tokio::select! { () = queue.shut_down_with_drain() => unreachable!(), () = sleep(SECOND) => {} }
    assert_eq!(ages(&recorder), (6.0, 3.5));
    drop((first, second));
    assert_eq!(ages(&recorder), (0.0, 0.0));
}

#[tokio::test(start_paused = true)]
async fn run_refreshes_the_ages_while_every_worker_is_stuck() {
    let recorder = Recorder::default();
    let _installed = set_default_local_recorder(&recorder);
    let queue = pods();
    tokio::spawn(queue.run(1, |_| pending::<Result<(), ()>>()));
    sleep(SECOND).await;
    queue.add("a");
    sleep(SECOND * 101 / 10).await;
    assert_eq!(ages(&recorder), (10.0, 10.0));
}

#[tokio::test(start_paused = true)]
async fn a_dropped_queue_takes_back_its_share_and_no_more() {
    let recorder = Recorder::default();
    let _installed = set_default_local_recorder(&recorder);
    let (kept, dropped) = (pods(), pods());
    kept.add("a");
    ["a", "b", "c"].into_iter().for_each(|key| dropped.add(key));
    assert_eq!(recorder.gauge("workqueue_depth", PODS), 4.0);
    timeout(SECOND * 7 / 3, dropped.run(1, |_| pending::<Result<(), ()>>())).await.unwrap_err();
    drop(dropped);
    assert_eq!((recorder.gauge("workqueue_depth", PODS), ages(&recorder)), (1.0, (0.0, 0.0)));
}
