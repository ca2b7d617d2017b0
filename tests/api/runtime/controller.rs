use super::{ALIVE, Counted, MOST_ALIVE, Strict, config_map, drain};
use futures::{Stream, StreamExt, channel::mpsc, future};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube::{Api, Resource, ResourceExt, core::DeserializeGuard};
use kube_informer::{
    Informer,
    runtime::{
        Config, Controller, WatchStreamExt,
        controller::{Action, Error},
        reflector::{self, ObjectRef},
        watcher,
    },
    testing::{ApiServer, WatchAction},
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
use tokio::time::sleep;

fn server_with(count: usize) -> ApiServer {
    let server = crate::seeded::server();
    (0..count).for_each(|name| _ = server.apply(&config_map(&name.to_string(), "1")).unwrap());
    server
}

fn child_of<K: Resource<DynamicType = ()>>(owner: &str) -> Secret {
    let owner = json!({"apiVersion": K::api_version(&()), "kind": K::kind(&()), "name": owner, "uid": "1"});
    let metadata = json!({"name": "child", "namespace": "default", "ownerReferences": [owner]});
    serde_json::from_value(json!({ "metadata": metadata })).unwrap()
}

/// Runs a reconciler that does nothing. Each item is the name of an object, or says what went wrong.
fn names<K>(controller: Controller<K>) -> impl Stream<Item = String> + Unpin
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

async fn reconciled(names: &mut (impl Stream<Item = String> + Unpin)) -> Vec<String> {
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
    assert_eq!(seen, ["0", "2", "error", "error"]);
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
