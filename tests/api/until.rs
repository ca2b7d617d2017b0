//! Waiting for conditions on one object.

use crate::scene::*;
use futures::FutureExt;
use k8s_openapi::api::core::v1::Pod;
use kube_informer::{ErrorKind, Object};
use std::time::Duration;
use tokio::time::timeout;

const MINUTE: Duration = Duration::from_secs(60);

/// A condition that logs the states it is shown.
fn reaches(goal: &'static str, log: &Log) -> impl FnMut(Option<&Object<Pod>>) -> bool + use<> {
    let log = log.clone();
    move |pod| {
        let state = pod.map_or("absent".into(), tag);
        log.push(state.clone());
        state == goal
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_state_is_that_of_the_synced_cache_and_needs_no_event() {
    let (scene, log) = (Scene::with(&["a", "b"]), Log::new());
    let informer = scene.builder().spawn();
    let found = informer.follow("ns/b").until(reaches("b1", &log)).await.unwrap();
    assert_eq!(found, informer.store().get("ns/b"));
    assert_eq!(informer.follow("ns/c").until(reaches("absent", &log)).await.unwrap(), None);
    assert_eq!(log.take(), ["b1", "absent"]);
    assert_eq!(informer.stats().listeners, 0);
}

#[tokio::test(start_paused = true)]
async fn conditions_in_sequence_see_every_state_and_share_the_one_between_them() {
    let (scene, log) = (Scene::with(&[]), Log::new());
    let mut follower = scene.informer().await.follow("ns/a");
    for (key, step) in [("a", 1), ("b", 1), ("a", 2), ("a", 3)] {
        scene.put(key, step);
    }
    scene.delete("a");
    settle().await;
    for goal in ["a2", "a2", "absent"] {
        follower.until(reaches(goal, &log)).await.unwrap();
    }
    assert_eq!(log.take(), ["absent", "a1", "a2", "a2", "a2", "a3", "absent"]);
}

#[tokio::test(start_paused = true)]
async fn a_wait_survives_expiry_and_sees_a_missed_replacement_as_absence() {
    let (scene, log) = (Scene::with(&["a"]), Log::new());
    let informer = synced(scene.builder().resync(Duration::from_secs(1))).await;
    let mut follower = informer.follow("ns/a");
    let condition = reaches("a2", &log);
    let waiting = tokio::spawn(async move { follower.until(condition).await });
    pass(5.0).await;
    scene.relist_after(|| _ = (scene.delete("a"), scene.put("a", 2))).await;
    assert_eq!(log.take(), ["a1", "absent", "a2"]);
    assert_eq!(tags(waiting.await.unwrap().unwrap()), ["a2"]);
}

#[tokio::test(start_paused = true)]
async fn an_error_of_the_condition_ends_the_wait() {
    let scene = Scene::with(&["a"]);
    let mut follower = scene.informer().await.follow("ns/a");
    scene.put("a", 2);
    let fails = |pod: Option<&Object<Pod>>| -> Result<bool, Box<dyn std::error::Error>> {
        if pod.is_some_and(|pod| tag(pod) == "a2") { Err("it failed".into()) } else { Ok(false) }
    };
    assert_eq!(follower.try_until(fails).await.unwrap_err().to_string(), "it failed");
    assert_eq!(tags(follower.until(|_| true).await.unwrap()), ["a2"]);
}

#[tokio::test(start_paused = true)]
async fn a_stop_ends_the_wait_and_an_unsynced_cache_proves_no_absence() {
    let scene = Scene::with(&["a"]);
    let informer = scene.informer().await;
    let mut follower = informer.follow("ns/a");
    let (outcome, ()) = tokio::join!(follower.until(|pod| pod.is_none()), informer.shutdown());
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Stopped);

    let (unsynced, run) = scene.builder().build();
    let mut follower = unsynced.follow("ns/a");
    assert!(timeout(MINUTE, follower.until(|pod| pod.is_none())).await.is_err());
    drop(run);
    assert_eq!(follower.until(|pod| pod.is_none()).await.unwrap_err().kind(), ErrorKind::Stopped);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_wait_loses_no_state() {
    let (scene, log) = (Scene::with(&["a"]), Log::new());
    let mut follower = scene.informer().await.follow("ns/a");
    assert!(timeout(MINUTE, follower.until(reaches("a2", &log))).await.is_err());
    [2, 3].into_iter().for_each(|step| _ = scene.put("a", step));
    assert!(follower.until(reaches("a2", &log)).now_or_never().is_none());
    settle().await;
    follower.until(reaches("a2", &log)).await.unwrap();
    assert_eq!(log.take(), ["a1", "a1", "a1", "a2"]);
}
