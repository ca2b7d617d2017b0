use super::{ALIVE, Counted, DECODES, MOST_ALIVE, Strict, Warnings, config_map, drain};
use futures::{Stream, StreamExt, channel::mpsc, future, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube::{
    Api, Resource, ResourceExt,
    core::{ApiResource, DeserializeGuard, DynamicObject},
};
use kube_informer::{
    Informer,
    runtime::{
        Config, Controller, WatchStreamExt,
        controller::{Action, Error},
        reflector::{self, ObjectRef},
        utils::Backoff,
        watcher,
    },
    testing::{ApiServer, Fault, WatchAction},
};
use serde::de::DeserializeOwned;
use serde_json::json;
use std::{
    fmt::Debug,
    io,
    pin::pin,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::time::{Instant, sleep};

pub fn server_with(count: usize) -> ApiServer {
    let server = crate::seeded::server();
    (0..count).for_each(|name| _ = server.apply(&config_map(&name.to_string(), "1")).unwrap());
    server
}

#[allow(dead_code, reason = "`tests/ported` has only this file")]
pub fn maps(server: &ApiServer) -> Controller<ConfigMap> {
    Controller::new(Api::all(server.client()), Default::default())
}

pub fn child_of<K: Resource<DynamicType = ()>>(owner: &str) -> Secret {
    let owner = json!({"apiVersion": K::api_version(&()), "kind": K::kind(&()), "name": owner, "uid": "1"});
    let metadata = json!({"name": "child", "namespace": "default", "ownerReferences": [owner]});
    serde_json::from_value(json!({ "metadata": metadata })).unwrap()
}

/// Runs a reconciler that does nothing. Each item is the name of an object, or says what went wrong.
pub fn names<K>(controller: Controller<K>) -> impl Stream<Item = String> + Unpin
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static,
{
    let reconcile = |_, _| future::ok::<_, io::Error>(Action::await_change());
    let outcomes = controller.run(reconcile, |_, _, _| unreachable!("no reconcile fails"), Arc::new(()));
    outcomes
        .map(|outcome| match outcome {
            Ok((key, _)) => key.name,
            Err(Error::ObjectNotFound(key)) => format!("no {key}"),
            Err(_) => "error".into(),
        })
        .boxed()
}

pub async fn reconciled(names: &mut (impl Stream<Item = String> + Unpin)) -> Vec<String> {
    let mut names = drain(names).await;
    names.sort();
    names
}

#[tokio::test(start_paused = true)]
async fn limited_concurrency_bounds_the_decoded_objects_and_requeues_keep_none() {
    let server = server_with(200);
    let controller = Controller::new(Api::<Counted>::all(server.client()), Default::default());
    let reconcile = async |_object, _| {
        sleep(Duration::from_millis(10)).await;
        Ok::<_, io::Error>(Action::requeue(Duration::from_secs(5)))
    };
    let controller = controller.with_config(Config::default().concurrency(3));
    let mut outcomes = pin!(controller.run(reconcile, |_, _, _| Action::await_change(), Arc::new(())));
    assert!(outcomes.as_mut().take(600).all(|outcome| future::ready(outcome.is_ok())).await);
    assert_eq!((MOST_ALIVE.get(), ALIVE.get()), (3, 0));
}

#[tokio::test(start_paused = true)]
async fn the_error_policy_gets_the_very_object_that_failed() {
    let server = server_with(1);
    let reconcile = async |object: Arc<DeserializeGuard<Strict>>, last: Arc<Mutex<_>>| {
        *last.lock().unwrap() = Some(object);
        sleep(Duration::from_millis(100)).await;
        Err(io::Error::other("failed"))
    };
    let policy = |object, _: &_, last: Arc<Mutex<Option<_>>>| {
        assert!(Arc::ptr_eq(&object, &last.lock().unwrap().take().unwrap()));
        server.delete::<ConfigMap>(Some("default"), "0").unwrap();
        Action::requeue(Duration::from_millis(100))
    };
    let controller = Controller::new(Api::all(server.client()), Default::default());
    let outcomes = drain(&mut pin!(controller.run(reconcile, policy, Arc::default()))).await;
    assert!(matches!(outcomes[..], [Err(Error::ReconcilerFailed(..)), Err(Error::ObjectNotFound(_))]), "{outcomes:?}");
}

#[tokio::test(start_paused = true)]
async fn a_relist_reconciles_what_is_there_and_a_bad_object_costs_only_itself() {
    let server = server_with(2);
    let mut names = names(Controller::new(Api::<Strict>::all(server.client()), Default::default()));
    assert_eq!(reconciled(&mut names).await, ["0", "1"]);
    server.on_watches(WatchAction::Expire);
    server.apply(&config_map("1", "bad")).unwrap();
    server.apply(&config_map("2", "1")).unwrap();
    let mut seen: Vec<_> = names.take_until(sleep(Duration::from_secs(10))).collect().await;
    seen.sort();
    assert_eq!(seen, ["0", "1", "2", "error", "error"]);
}

#[tokio::test(start_paused = true)]
async fn requests_can_come_from_anywhere() {
    let server = server_with(2);
    let ((all, on_all), (one, on_one)) = (mpsc::unbounded(), mpsc::unbounded());
    let (_, writer) = reflector::store_shared::<Secret>(8);
    let controller = Controller::new(Api::<ConfigMap>::all(server.client()), Default::default())
        .reconcile_all_on(on_all)
        .reconcile_on(on_one)
        .owns_shared_stream(writer.subscribe().unwrap())
        .watches_shared_stream(writer.subscribe().unwrap(), |_| [ObjectRef::new("1").within("default")]);
    tokio::spawn(watcher(Api::all(server.client()), Default::default()).reflect_shared(writer).count());
    let mut names = names(controller);
    assert_eq!(reconciled(&mut names).await, ["0", "1"]);
    all.unbounded_send(()).unwrap();
    assert_eq!(reconciled(&mut names).await, ["0", "1"]);
    one.unbounded_send(ObjectRef::new("7").within("default")).unwrap();
    assert_eq!(reconciled(&mut names).await, ["no ConfigMap.v1./7.default"]);
    one.unbounded_send(ObjectRef::new("default/0")).unwrap();
    assert_eq!(reconciled(&mut names).await, ["no ConfigMap.v1./default/0"]);
    server.apply(&child_of::<ConfigMap>("0")).unwrap();
    assert_eq!(reconciled(&mut names).await, ["0", "1"]);
}

#[tokio::test(start_paused = true)]
async fn a_namespaced_child_wakes_its_cluster_scoped_owner() {
    let server = crate::seeded::server();
    server.apply::<Namespace>(&serde_json::from_value(json!({"metadata": {"name": "owner"}})).unwrap()).unwrap();
    let controller = Controller::new(Api::<Namespace>::all(server.client()), Default::default());
    let mut names = names(controller.owns(Api::<Secret>::all(server.client()), Default::default()));
    assert_eq!(reconciled(&mut names).await, ["owner"]);
    server.apply(&child_of::<Namespace>("owner")).unwrap();
    assert_eq!(reconciled(&mut names).await, ["owner"]);
}

/// Runs reconciles that take a second and ask for another, and returns how many ran at once at most.
async fn overlap<K>(controller: Controller<K>, meanwhile: impl Future) -> usize
where
    K: Resource<DynamicType: Eq + std::hash::Hash + Clone + Debug + Unpin>,
    K: Clone + DeserializeOwned + Debug + Send + Sync + 'static,
{
    let reconcile = async |_object, counts: Arc<Mutex<(usize, usize)>>| {
        counts.lock().map(|mut counts| *counts = (counts.0 + 1, counts.1.max(counts.0 + 1))).unwrap();
        sleep(Duration::from_secs(1)).await;
        counts.lock().unwrap().0 -= 1;
        Ok::<_, io::Error>(Action::requeue(Duration::from_millis(1)))
    };
    let counts = Arc::new(Mutex::default());
    let outcomes = controller.run(reconcile, |_, _, _| Action::await_change(), counts.clone());
    let (outcomes, _) = future::join(outcomes.take(10).collect::<Vec<_>>(), meanwhile).await;
    assert!(outcomes.iter().all(|outcome| matches!(outcome, Ok((key, _)) if key.namespace.is_none())), "{outcomes:?}");
    counts.lock().unwrap().1
}

#[tokio::test(start_paused = true)]
async fn a_cluster_scoped_owner_is_reconciled_one_at_a_time_whenever_its_children_are_heard_of() {
    let owner: Namespace = serde_json::from_value(json!({"metadata": {"name": "owner"}})).unwrap();
    let add_children = |server: &ApiServer| {
        for namespace in ["a", "b", "c"] {
            let mut child = child_of::<Namespace>("owner");
            child.metadata.namespace = Some(namespace.into());
            server.apply(&child).unwrap();
        }
    };
    let kind = ApiResource::erase::<Namespace>(&());
    for children_come_first in [true, false] {
        let server = crate::seeded::server();
        server.apply(&owner).unwrap();
        let (owners, children) =
            (Api::<DynamicObject>::all_with(server.client(), &kind), Api::<Secret>::all(server.client()));
        server.inject(Fault::none().for_resource(&kind).delayed(Duration::from_secs(2)));
        let controller =
            Controller::new_with(owners, Default::default(), kind.clone()).owns(children, Default::default());
        let meanwhile = async {
            sleep(Duration::from_millis(if children_come_first { 0 } else { 2500 })).await;
            add_children(&server);
        };
        assert_eq!(overlap(controller, meanwhile).await, 1);
    }

    // Nothing but its children requests this one, and they do so before it is there.
    let (reader, mut writer) = reflector::store::<Namespace>();
    let requests = stream::iter(["a", "b"].map(|namespace| ObjectRef::new("owner").within(namespace)));
    let controller = Controller::for_stream(stream::pending(), reader).reconcile_on(requests);
    let meanwhile = async {
        sleep(Duration::from_secs(1)).await;
        writer.apply_watcher_event(&watcher::Event::InitApply(owner));
        writer.apply_watcher_event(&watcher::Event::InitDone);
    };
    assert_eq!(overlap(controller, meanwhile).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_forbidden_watch_holds_up_no_other() {
    let server = server_with(0);
    server.inject(Fault::status(403, "Forbidden").for_resource(&ApiResource::erase::<Secret>(&())).always());
    let controller = Controller::new(Api::<ConfigMap>::all(server.client()), Default::default());
    let mut names = names(controller.owns(Api::<Secret>::all(server.client()), Default::default()));
    let mut errors = 0;
    for second in 0..120 {
        server.apply(&config_map("busy", &second.to_string())).unwrap();
        let seen: Vec<_> = names.by_ref().take_until(sleep(Duration::from_secs(1))).collect().await;
        assert_eq!(seen.iter().filter(|name| *name == "busy").count(), 1, "at {second} s");
        errors += seen.len() - 1;
    }
    assert!((5..=10).contains(&errors), "{errors} errors: the healthy watch must not reset the other's backoff");
}

#[tokio::test(start_paused = true)]
async fn each_trigger_goes_through_a_given_backoff_by_itself_and_one_that_gives_up_ends_the_controller() {
    /// 10, 20 and 30 s.
    struct Thrice(u64);
    impl Iterator for Thrice {
        type Item = Duration;
        fn next(&mut self) -> Option<Duration> {
            self.0 += 1;
            (self.0 <= 3).then(|| Duration::from_secs(10 * self.0))
        }
    }
    impl Backoff for Thrice {
        fn reset(&mut self) {
            self.0 = 0;
        }
    }
    let failing_from = |second| {
        let errors = stream::repeat_with(|| Err::<Secret, _>(watcher::Error::NoResourceVersion));
        stream::once(sleep(Duration::from_secs(second))).filter_map(|()| future::ready(None)).chain(errors)
    };
    let (server, start) = (server_with(0), Instant::now());
    let controller = Controller::new(Api::<ConfigMap>::all(server.client()), Default::default())
        .owns_stream(failing_from(1))
        .owns_stream(failing_from(15))
        .trigger_backoff(Thrice(0));
    let seconds: Vec<_> = names(controller).map(|_| start.elapsed().as_secs()).collect().await;
    assert_eq!(seconds, [1, 11, 15, 25, 31, 45, 61]);
}

#[tokio::test(start_paused = true)]
async fn a_reconcile_shares_the_decode_that_proves_a_change() {
    let server = server_with(3);
    let controller = Controller::new(Api::<Counted>::all(server.client()), Default::default());
    let mut names = names(controller.with_config(Config::default().debounce(Duration::from_millis(100))));
    assert_eq!((reconciled(&mut names).await.len(), DECODES.take()), (3, 3));
    (0..10).for_each(|value| _ = server.apply(&config_map("0", &value.to_string())).unwrap());
    server.delete::<ConfigMap>(Some("default"), "1").unwrap();
    assert_eq!((reconciled(&mut names).await, DECODES.take()), (vec!["0".into()], 10));
}

#[tokio::test(start_paused = true)]
async fn an_object_that_does_not_decode_is_named_but_not_quoted_and_is_reconciled_once_it_is_mended() {
    let (server, warnings) = (server_with(1), Warnings::capture());
    server.apply(&config_map("bad", "hunter2")).unwrap();
    let controller = Controller::new(Api::<Strict>::all(server.client()), Default::default());
    let (store, reconcile) = (controller.store(), |_, _| future::ok::<_, io::Error>(Action::await_change()));
    let mut outcomes = pin!(controller.run(reconcile, |_, _, _| unreachable!("no reconcile fails"), Arc::new(())));
    let (good, bad): (Vec<_>, Vec<_>) = drain(&mut outcomes).await.into_iter().partition(Result::is_ok);
    let [Err(Error::QueueError(error))] = &bad[..] else { panic!("{bad:?}") };
    assert_eq!((good.len(), store.state().len(), store.state().len()), (1, 1, 1));
    let [warning] = warnings.take().try_into().unwrap();
    assert!(
        [warning, format!("{error:?}")].iter().all(|text| text.contains("default/bad") && !text.contains("hunter2"))
    );

    server.apply(&config_map("bad", "2")).unwrap();
    assert!(matches!(&drain(&mut outcomes).await[..], [Ok((key, _))] if key.name == "bad"));
}

#[tokio::test(start_paused = true)]
async fn a_key_function_changes_neither_what_is_reconciled_nor_what_it_is_called() {
    let server = server_with(2);
    server.apply(&child_of::<ConfigMap>("0")).unwrap();
    // Each object gets the default key of the other.
    let swap = |object: kube_informer::Field<'_>| {
        format!("default/{}", u8::from(object.get("/metadata/name").unwrap().as_str().unwrap() == "0"))
    };
    let maps = Informer::builder(Api::<ConfigMap>::all(server.client())).key(swap).spawn();
    let (one, on_one) = mpsc::unbounded();
    let controller = Controller::for_informer(&maps).owns(Api::<Secret>::all(server.client()), Default::default());
    let (store, key) = (controller.store(), |name| ObjectRef::<ConfigMap>::new(name).within("default"));
    let reconcile = |object: Arc<ConfigMap>, _| future::err::<Action, _>(io::Error::other(object.name_any()));
    let outcomes = controller.reconcile_on(on_one).run(reconcile, |_, _, _| Action::await_change(), Arc::new(()));
    let describe = |outcome| match outcome {
        Err(Error::ReconcilerFailed(name, key)) => format!("{name} as {key}"),
        other => format!("{}", Result::<_, Error<io::Error, _>>::unwrap_err(other)),
    };
    let mut names = outcomes.map(describe).boxed();
    let mut first = reconciled(&mut names).await;
    first.dedup();
    assert_eq!(first, ["0 as ConfigMap.v1./0.default", "1 as ConfigMap.v1./1.default"]);
    one.unbounded_send(key("1")).unwrap();
    assert_eq!(reconciled(&mut names).await, ["1 as ConfigMap.v1./1.default"]);
    one.unbounded_send(key("7")).unwrap();
    assert!(matches!(&reconciled(&mut names).await[..], [missing] if missing.contains("ConfigMap.v1./7.default that")));
    assert_eq!((store.get(&key("0")).unwrap().name_any(), store.get(&key("7"))), ("0".into(), None));
}

#[tokio::test(start_paused = true)]
async fn objects_that_share_a_name_under_different_keys_are_reconciled_apart() {
    let server = crate::seeded::server();
    let twin = |uid| json!({"metadata": {"name": "a", "namespace": "n", "uid": uid, "resourceVersion": "1"}});
    let list = json!({"kind": "ConfigMapList", "apiVersion": "v1", "metadata": {"resourceVersion": "1"}, "items": [twin("x"), twin("y")]});
    server.inject(Fault::raw(200, [list.to_string()]));
    let maps = Informer::builder(Api::<ConfigMap>::all(server.client()))
        .watch(|watch| watch.streaming_lists(false))
        .key(|object| object.get("/metadata/uid").unwrap().as_str().unwrap().into())
        .spawn();
    let ((one, on_one), (uids, mut heard)) = (mpsc::unbounded(), mpsc::unbounded());
    let reconcile = move |object: Arc<ConfigMap>, _| {
        uids.unbounded_send(object.uid().unwrap()).unwrap();
        future::ok::<_, io::Error>(Action::await_change())
    };
    let outcomes = Controller::for_informer(&maps).reconcile_on(on_one).run(
        reconcile,
        |_, _, _| Action::await_change(),
        Arc::new(()),
    );
    let mut keys = outcomes.map(|outcome| outcome.unwrap().0.to_string()).boxed();
    let mut request = ObjectRef::new("a").within("n");
    for expected in [&["x", "y"][..], &["x", "y"], &["y"]] {
        assert_eq!(reconciled(&mut keys).await, vec!["ConfigMap.v1./a.n"; expected.len()]);
        assert_eq!(reconciled(&mut heard).await, expected);
        one.unbounded_send(request.clone()).unwrap();
        request.extra.uid = Some("y".into());
    }
}

#[tokio::test(start_paused = true)]
async fn informers_drive_a_controller() {
    let server = server_with(3);
    let maps = Informer::builder(Api::<ConfigMap>::all(server.client())).spawn();
    let secrets = Informer::builder(Api::<Secret>::all(server.client())).spawn();
    let controller = Controller::for_informer(&maps)
        .owns_informer(&secrets)
        .watches_informer(&secrets, |secret| secret.label("for").map(|name| ObjectRef::new(name).within("default")));
    let mut names = names(controller);
    assert_eq!(reconciled(&mut names).await, ["0", "1", "2"]);
    server.apply(&config_map("1", "2")).unwrap();
    assert_eq!(reconciled(&mut names).await, ["1"]);
    server.apply(&child_of::<ConfigMap>("0")).unwrap();
    assert_eq!(reconciled(&mut names).await, ["0"]);
    let mut moved = child_of::<ConfigMap>("1");
    moved.labels_mut().insert("for".into(), "2".into());
    server.apply(&moved).unwrap();
    assert_eq!(reconciled(&mut names).await, ["0", "1", "2"]);
    server.delete::<Secret>(Some("default"), "child").unwrap();
    assert_eq!(reconciled(&mut names).await, ["1", "2"]);
    future::join(maps.shutdown(), secrets.shutdown()).await;
    assert_eq!(names.next().await, None);
}

#[tokio::test(start_paused = true)]
async fn dropping_the_stream_aborts_the_running_reconciles() {
    let (server, context) = (server_with(2), Arc::new(()));
    let reconcile = async |_object, _context| future::pending::<io::Result<Action>>().await;
    let controller = Controller::new(Api::<ConfigMap>::all(server.client()), Default::default());
    let mut outcomes = Box::pin(controller.run(reconcile, |_, _, _| Action::await_change(), context.clone()));
    assert!(drain(&mut outcomes).await.is_empty() && Arc::strong_count(&context) > 3);
    drop(outcomes);
    sleep(Duration::from_secs(1)).await;
    assert_eq!((Arc::strong_count(&context), server.open_watches()), (1, 0));
}

/// Signal handlers last as long as their process, so the test runs itself again in a process of its own.
#[cfg(unix)]
#[tokio::test]
async fn the_first_signal_stops_new_reconciles_and_the_second_aborts_running_ones() {
    use std::{env, process::Command};
    const IS_CHILD: &str = "KUBE_INFORMER_TEST_SIGNALS";
    if env::var_os(IS_CHILD).is_none() {
        let mut child = Command::new(env::current_exe().unwrap());
        let output = child.arg("the_first_signal_stops_new_reconciles").env(IS_CHILD, "1").output().unwrap();
        return assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
    }
    let signal = async |name| {
        let own_id = std::process::id();
        assert!(Command::new("sh").arg("-c").arg(format!("kill -{name} {own_id}")).status().unwrap().success());
        sleep(Duration::from_millis(300)).await;
    };
    let (server, (starts, mut started)) = (server_with(1), mpsc::unbounded());
    let reconcile = async |object: Arc<ConfigMap>, starts: Arc<mpsc::UnboundedSender<_>>| {
        starts.unbounded_send(object.name_any()).unwrap();
        future::pending::<io::Result<Action>>().await
    };
    let controller = Controller::new(Api::all(server.client()), Default::default()).shutdown_on_signal();
    let task = tokio::spawn(controller.run(reconcile, |_, _, _| Action::await_change(), Arc::new(starts)).count());
    assert_eq!(started.next().await.unwrap(), "0");
    signal("TERM").await;
    server.apply(&config_map("late", "1")).unwrap();
    sleep(Duration::from_millis(100)).await;
    assert!(!task.is_finished());
    signal("INT").await;
    assert_eq!(tokio::time::timeout(Duration::from_secs(10), started.next()).await, Ok(None));
}
