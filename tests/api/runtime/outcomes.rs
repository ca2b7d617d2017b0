//! What follows from a reconcile's result: its retry, its metrics, and whether a test finds the controller idle.

use super::{
    config_map,
    controller::{maps, server_with},
};
use crate::recorder::Recorder;
use futures::{StreamExt, future};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, ResourceExt};
use kube_informer::{
    Informer,
    runtime::{
        Config,
        controller::{Action, backoff},
    },
    testing::{Fault, fixture::run_until_idle},
};
use std::{io, pin::pin, sync::Arc, time::Duration};
use tokio::time::{Instant, advance, sleep};

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn each_object_backs_off_by_itself_and_starts_over_after_a_success() {
    let (server, start) = (server_with(1), Instant::now());
    let mut attempts = Vec::<(String, u64)>::new();
    let reconcile = |map: Arc<ConfigMap>, _| {
        attempts.push((map.name_any(), start.elapsed().as_secs()));
        let succeeds = attempts.last() == Some(&("0".into(), 27));
        future::ready(if succeeds { Ok(Action::requeue(3 * SECOND)) } else { Err(io::Error::other("no")) })
    };
    let outcomes = maps(&server).run(reconcile, backoff(SECOND, 6 * SECOND), Arc::new(()));
    let meanwhile = async {
        sleep(15 * SECOND).await;
        ["0", "1"].iter().for_each(|name| _ = server.apply(&config_map(name, "2")).unwrap());
    };
    tokio::join!(outcomes.take_until(sleep(35 * SECOND)).count(), meanwhile);
    let of = |name: &str| attempts.iter().filter(|(of, _)| of == name).map(|(_, at)| *at).collect::<Vec<_>>();
    assert_eq!(of("0"), [0, 1, 3, 7, 13, 15, 21, 27, 30, 31, 33]);
    assert_eq!(of("1"), [15, 16, 18, 22, 28, 34]);
}

#[tokio::test(start_paused = true)]
async fn a_backoff_reaches_a_limit_of_many_hours_and_stays_there() {
    let outcomes = maps(&server_with(1)).run(
        |_, _| future::err(io::Error::other("no")),
        backoff(Duration::from_millis(1), 36_000 * SECOND),
        Arc::new(()),
    );
    let times: Vec<_> = outcomes.map(|_| Instant::now()).take(40).collect().await;
    assert!(times[27..].windows(2).all(|pair| (pair[1] - pair[0]).as_secs() == 36_000));
}

#[tokio::test(start_paused = true)]
async fn reconciles_and_the_queue_report_under_the_names_of_controller_runtime() {
    let (server, recorder) = (server_with(4), Recorder::default());
    let _installed = metrics::set_default_local_recorder(&recorder);
    let reconcile = async |map: Arc<ConfigMap>, _| {
        sleep(SECOND).await;
        match &*map.name_any() {
            "0" => Ok(Action::await_change()),
            "1" => Ok(Action::requeue(3600 * SECOND)),
            "2" => Err(io::Error::other("no")),
            _ => future::pending().await,
        }
    };
    let controller = maps(&server).with_config(Config::default().concurrency(1));
    let mut outcomes = controller.run(reconcile, |_, _, _| Action::await_change(), Arc::new(())).boxed();
    outcomes.by_ref().take_until(sleep(13 * SECOND)).count().await;

    let (controller, queue) = (("controller", "configmap"), [("name", "configmap")]);
    let total = |result| recorder.counter("controller_runtime_reconcile_total", &[controller, ("result", result)]);
    assert_eq!(["success", "requeue_after", "error"].map(total), [1, 1, 1]);
    assert_eq!(recorder.counter("controller_runtime_reconcile_errors_total", &[controller]), 1);
    assert_eq!(recorder.histogram("controller_runtime_reconcile_time_seconds", &[controller]), [1.0; 3]);
    assert_eq!(recorder.gauge("controller_runtime_max_concurrent_reconciles", &[controller]), 1.0);
    assert_eq!(recorder.gauge("controller_runtime_active_workers", &[controller]), 1.0);
    assert_eq!(["workqueue_adds_total", "workqueue_retries_total"].map(|name| recorder.counter(name, &queue)), [4, 1]);
    assert!(recorder.gauge("workqueue_longest_running_processor_seconds", &queue) >= 9.0);
    drop(outcomes);
    assert_eq!(recorder.gauge("controller_runtime_active_workers", &[controller]), 0.0);

    let series = recorder.series_count();
    let run = |name| maps(&server).name(name).run(reconcile, |_, _, _| Action::await_change(), Arc::new(()));
    drop(run(""));
    assert_eq!(recorder.series_count(), series);
    drop(run("second"));
    assert_eq!(recorder.gauge("controller_runtime_active_workers", &[("controller", "second")]), 0.0);
}

#[tokio::test(start_paused = true)]
async fn a_controller_is_idle_only_after_its_syncs_debounces_and_slow_reconciles_but_before_its_requeues() {
    let server = server_with(3);
    server.inject(Fault::none().delayed(5 * SECOND).times(2));
    let reconcile = async |_, _| {
        sleep(20 * SECOND).await;
        Ok::<_, io::Error>(Action::requeue(600 * SECOND))
    };
    let controller = maps(&server)
        .owns_informer(&Informer::builder(Api::<Secret>::all(server.client())).spawn())
        .with_config(Config::default().debounce(7 * SECOND).concurrency(1));
    let mut outcomes = pin!(controller.run(reconcile, |_, _, _| Action::await_change(), Arc::new(())));
    assert_eq!(run_until_idle(&mut outcomes).await.len(), 3);
    let idle_since = Instant::now();
    assert!(run_until_idle(&mut outcomes).await.is_empty() && idle_since.elapsed() <= Duration::from_millis(2));
    server.apply(&config_map("new", "1")).unwrap();
    assert_eq!(run_until_idle(&mut outcomes).await.len(), 1);
    advance(700 * SECOND).await;
    assert_eq!(run_until_idle(&mut outcomes).await.len(), 4);
}

#[tokio::test(start_paused = true)]
#[should_panic = "0.default is reconciled again and again"]
async fn a_controller_that_never_settles_fails_its_test() {
    let reconcile = |_, _| future::ok::<_, io::Error>(Action::requeue(Duration::ZERO));
    run_until_idle(&mut pin!(maps(&server_with(1)).run(reconcile, |_, _, _| Action::await_change(), Arc::new(()))))
        .await;
}

#[tokio::test]
#[should_panic = "needs a paused clock"]
async fn idleness_is_not_guessed_on_a_running_clock() {
    let reconcile = |_, _| future::ok::<_, io::Error>(Action::await_change());
    run_until_idle(&mut pin!(maps(&server_with(1)).run(reconcile, |_, _, _| Action::await_change(), Arc::new(()))))
        .await;
}
