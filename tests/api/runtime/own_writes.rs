//! A reconcile never runs on a cache that lacks what the one before it wrote.

use super::{
    Warnings, config_map,
    controller::{maps, server_with},
};
use crate::late_watches;
use futures::{FutureExt, StreamExt, future::BoxFuture};
use k8s_openapi::api::core::v1::{ConfigMap, Secret, ServiceAccount};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PostParams},
    core::ApiResource,
};
use kube_informer::{
    Collection, Informer, InformerBuilder, InformerFactory, Shard,
    runtime::{
        Controller, WatchStreamExt,
        controller::{Action, track_writes},
        reflector, watcher,
    },
    testing::{ApiServer, Fault, RequestKind, WatchAction},
};
use serde_json::{Value, from_value, json};
use std::{sync::Arc, time::Duration};
use tokio::time::{Instant, sleep};

const SECOND: Duration = Duration::from_secs(1);
const LAG: Duration = Duration::from_secs(2);

type Write = fn(Client) -> BoxFuture<'static, kube::Result<()>>;

fn secret(metadata: Value) -> Secret {
    from_value(json!({ "metadata": metadata })).unwrap()
}

fn secrets(client: Client) -> Api<Secret> {
    Api::namespaced(client, "default")
}

fn patch(metadata: Value) -> Patch<Value> {
    Patch::Merge(json!({ "metadata": metadata }))
}

/// Makes a [`Write`] of an expression over the Secrets of `default`.
macro_rules! write {
    ($api:ident => $request:expr) => {
        (|client| {
            let $api = secrets(client);
            async move { $request.await.map(drop) }.boxed()
        }) as Write
    };
}

fn create() -> Write {
    write!(api => api.create(&Default::default(), &secret(json!({"name": "new"}))))
}

fn relabel() -> Write {
    |client| {
        let api = Api::<ConfigMap>::namespaced(client, "default");
        async move { api.patch("0", &Default::default(), &patch(json!({"labels": null}))).await.map(drop) }.boxed()
    }
}

/// A server with one ConfigMap, and with the Secrets `plain`, `held` by a finalizer, and `leaving`, which is being deleted.
fn scene() -> ApiServer {
    let server = server_with(1);
    for (name, finalizers) in [("plain", None), ("held", Some(["a/b"])), ("leaving", Some(["a/b"]))] {
        let metadata = json!({"namespace": "default", "name": name, "finalizers": finalizers, "labels": {"on": "1"}});
        server.create(&secret(metadata)).unwrap();
    }
    server.delete::<Secret>(Some("default"), "leaving").unwrap();
    server
}

/// The whole seconds from a reconcile that writes, and asks for another at once, to that other.
async fn wait_after(controller: Controller<ConfigMap>, client: Client, write: Write) -> u64 {
    let mut first = Some(write(track_writes(client)));
    let reconcile = move |_, _| {
        let first = first.take();
        async move {
            let Some(write) = first else { return Ok(Action::await_change()) };
            // By now every watch is open.
            sleep(10 * SECOND).await;
            write.await.map(|()| Action::requeue(Duration::ZERO))
        }
    };
    let outcomes = controller.run(reconcile, |_, _, _| Action::requeue(Duration::ZERO), Arc::new(()));
    let is_reconcile = |outcome: &_| !matches!(outcome, Err(kube_informer::runtime::controller::Error::QueueError(_)));
    let times = outcomes.filter(|outcome| std::future::ready(is_reconcile(outcome))).map(|_| Instant::now());
    let times: Vec<_> = times.take(2).collect().await;
    (times[1] - times[0]).as_secs()
}

fn late_secrets(server: &ApiServer) -> InformerBuilder<Secret> {
    Informer::builder(Api::all(late_watches::client(server.client(), LAG)))
}

async fn wait_with(configure: fn(InformerBuilder<Secret>) -> InformerBuilder<Secret>, write: Write) -> u64 {
    let server = scene();
    wait_after(maps(&server).owns_informer(&configure(late_secrets(&server)).spawn()), server.client(), write).await
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_write_is_waited_for() {
    let writes = [
        create(),
        write!(api => api.patch("plain", &Default::default(), &patch(json!({"labels": {"a": "b"}})))),
        write!(api => api.patch_metadata("plain", &Default::default(), &patch(json!({"labels": {"a": "b"}})))),
        write!(api => api.patch_status("plain", &Default::default(), &Patch::Merge(json!({"status": {"a": 1}})))),
        write!(api => api.replace("plain", &Default::default(), &secret(json!({"name": "plain"})))),
        write!(api => api.delete("plain", &Default::default())),
        write!(api => api.delete("held", &Default::default())),
        write!(api => api.patch("leaving", &Default::default(), &patch(json!({"finalizers": null})))),
        write!(api => async {
            api.create(&Default::default(), &secret(json!({"name": "brief"}))).await?;
            api.delete("brief", &Default::default()).await
        }),
    ];
    for (case, write) in writes.into_iter().enumerate() {
        assert_eq!(wait_with(|all| all, write).await, 2, "case {case}");
        let by_uid =
            |all: InformerBuilder<_>| all.key(|json| json.get("/metadata/uid").unwrap().as_str().unwrap().into());
        assert_eq!(wait_with(by_uid, write).await, 2, "case {case}, with a key function");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_enters_or_leaves_a_selector_is_waited_for() {
    let enter = write!(api => api.create(&Default::default(), &secret(json!({"name": "new", "labels": {"on": "1"}}))));
    let leave = write!(api => api.patch("plain", &Default::default(), &patch(json!({"labels": null}))));
    assert_eq!(wait_with(|all| all.labels("on=1"), enter).await, 2);
    assert_eq!(wait_with(|all| all.labels("on=1"), leave).await, 2);
    assert_eq!(wait_with(|all| all.fields("metadata.name=new,immutable=false,type="), enter).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_no_cache_will_see_holds_nothing_up() {
    assert_eq!(wait_with(|all| all.labels("on=1"), create()).await, 0);
    assert_eq!(wait_with(|all| all.fields("metadata.name=plain"), create()).await, 0);
    assert_eq!(wait_with(|all| all.fields("type=tls"), create()).await, 0);
    let other_shard = |all: InformerBuilder<_>| {
        let mut shards = (0..2).map(|index| Shard::by_namespace(index, 2).unwrap());
        let shard = shards.find(|shard| !shard.contains("default")).unwrap();
        all.watch(move |watch| watch.shard(shard))
    };
    assert_eq!(wait_with(other_shard, create()).await, 0);

    let of_metadata =
        write!(api => api.patch_metadata("plain", &Default::default(), &patch(json!({"labels": {"a": "b"}}))));
    for (selector, expected) in [("type!=release", 0), ("type!=tls", 2)] {
        let server = scene();
        let plain = server.get::<Secret>(Some("default"), "plain").unwrap().unwrap();
        server.apply(&Secret { type_: Some("release".into()), ..plain }).unwrap();
        let controller = maps(&server).owns_informer(&late_secrets(&server).fields(selector).spawn());
        assert_eq!(wait_after(controller, server.client(), of_metadata).await, expected, "{selector}");
    }

    let unchanged = write!(api => api.patch("plain", &Default::default(), &patch(json!({}))));
    let failed = write!(api => api.delete("absent", &Default::default()));
    let of_other_kind: Write = |client| {
        let account: ServiceAccount = from_value(json!({"metadata": {"name": "new"}})).unwrap();
        async move { Api::namespaced(client, "default").create(&Default::default(), &account).await.map(drop) }.boxed()
    };
    for (case, write) in [unchanged, failed, of_other_kind].into_iter().enumerate() {
        assert_eq!(wait_with(|all| all, write).await, 0, "case {case}");
    }

    let server = scene();
    let elsewhere = Informer::builder(Api::<Secret>::namespaced(server.client(), "other")).spawn();
    assert_eq!(wait_after(maps(&server).owns_informer(&elsewhere), server.client(), create()).await, 0);

    let (server, forbidding) = (scene(), ApiServer::new());
    forbidding.inject(Fault::status(403, "Forbidden").always());
    let controller = maps(&server).owns(secrets(forbidding.client()), Default::default());
    assert_eq!(wait_after(controller, server.client(), create()).await, 0);
}

/// The in-process server does not give these answers by itself. The tests on a real server have them too.
#[tokio::test(start_paused = true)]
async fn dry_runs_and_the_answers_that_are_not_the_object_are_understood() {
    let dry_delete = write!(api => api.delete("plain", &DeleteParams::default().dry_run()));
    let dry_create = write!(api => api.create(&PostParams { dry_run: true, field_manager: None }, &Secret::default()));
    let delete = write!(api => api.delete("plain", &Default::default()));
    let delete_all = write!(api => api.delete_collection(&Default::default(), &Default::default()));
    let plain = scene().get::<Secret>(Some("default"), "plain").unwrap().unwrap();
    let status = |uid| json!({"kind": "Status", "status": "Success", "details": {"name": "plain", "uid": uid}});
    let cases = [
        (dry_delete, status(plain.uid()), 0),
        (dry_create, json!({"metadata": {"namespace": "default", "name": "new", "resourceVersion": "999"}}), 0),
        (delete, status(plain.uid()), 7),
        (delete, status(None), 7),
        (delete_all, json!({"kind": "SecretList", "metadata": {}, "items": [plain]}), 7),
    ];
    for (case, (write, answer, expected)) in cases.into_iter().enumerate() {
        let server = scene();
        server.inject(Fault::raw(200, [answer.to_string()]).on(RequestKind::Write));
        let controller = maps(&server).owns_informer(&Informer::builder(secrets(server.client())).spawn());
        let delete_later =
            sleep(Duration::from_millis(17_500)).map(|()| server.delete::<Secret>(Some("default"), "plain"));
        assert_eq!(
            tokio::join!(wait_after(controller, server.client(), write), delete_later).0,
            expected,
            "case {case}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_cache_is_waited_for() {
    let relabel = relabel();
    for way in 0..7 {
        let server = scene();
        let late = late_watches::client(server.client(), LAG);
        let factory = InformerFactory::new(late.clone());
        let (controller, write) = match way {
            0 => (Controller::new(Api::all(late), Default::default()), relabel),
            1 => (Controller::for_informer(&factory.informer().unwrap()), relabel),
            2 => (
                Controller::for_informer(&factory.informer_set(&Collection::new().namespaces(["default"])).unwrap()),
                relabel,
            ),
            3 => {
                let (reader, writer) = reflector::store();
                let events = watcher(Api::all(late), Default::default()).reflect(writer);
                (Controller::for_stream(events.applied_objects(), reader), relabel)
            }
            4 => (maps(&server).owns(secrets(late), Default::default()), create()),
            5 => (maps(&server).watches(secrets(late), Default::default(), |_| None), create()),
            _ => {
                let set = factory.informer_set(&Collection::<Secret>::new().namespaces(["other", "default"])).unwrap();
                (maps(&server).owns_informer(&set), create())
            }
        };
        factory.start();
        assert_eq!(wait_after(controller, server.client(), write).await, 2, "way {way}");
    }
}

/// The store over a set is filled in this way too, by a watch for each namespace.
#[tokio::test(start_paused = true)]
async fn a_later_change_from_another_watch_does_not_stand_for_a_write() {
    let (server, (reader, mut writer)) = (scene(), reflector::store());
    let current = |name| server.get::<ConfigMap>(Some("default"), name).unwrap().unwrap();
    writer.apply_watcher_event(&watcher::Event::InitApply(current("0")));
    writer.apply_watcher_event(&watcher::Event::InitDone);
    let requests = futures::stream::iter([Ok(current("0"))]).chain(futures::stream::pending());
    let fill = async {
        sleep(11 * SECOND).await;
        server.apply(&config_map("later", "1")).unwrap();
        writer.apply_watcher_event(&watcher::Event::Apply(current("later")));
        sleep(3 * SECOND).await;
        writer.apply_watcher_event(&watcher::Event::Apply(current("0")));
    };
    assert_eq!(
        tokio::join!(wait_after(Controller::for_stream(requests, reader), server.client(), relabel()), fill).0,
        4
    );
}

#[tokio::test(start_paused = true)]
async fn a_write_that_a_relist_overtakes_is_not_waited_for_any_longer() {
    let (server, kind) = (scene(), ApiResource::erase::<Secret>(&()));
    let controller = maps(&server).watches(secrets(server.client()), Default::default(), |_| None);
    let lose_the_write = async {
        sleep(5 * SECOND).await;
        server.inject(Fault::none().delayed(11 * SECOND).on(RequestKind::Watch).for_resource(&kind));
        server.on_watches_of(&kind, WatchAction::Close);
        sleep(10 * SECOND).await;
        server.delete::<Secret>(Some("default"), "new").unwrap();
        server.compact();
    };
    let (waited, ()) = tokio::join!(wait_after(controller, server.client(), create()), lose_the_write);
    assert!((5..10).contains(&waited), "{waited} s");
}

#[tokio::test(start_paused = true)]
async fn a_wait_is_logged_and_ends_after_five_minutes() {
    let (server, warnings) = (scene(), Warnings::capture());
    let never_written = Informer::builder(secrets(ApiServer::new().client())).spawn();
    assert_eq!(wait_after(maps(&server).owns_informer(&never_written), server.client(), create()).await, 300);
    let warnings = warnings.take();
    let is_clear = |line: &String| ["0.default", "default/new", "/secrets"].iter().all(|part| line.contains(part));
    assert!(
        warnings.len() == 6 && warnings[5].contains("never reached") && warnings.iter().all(is_clear),
        "{warnings:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn an_object_that_waits_takes_no_worker_and_loses_no_request() {
    let server = scene();
    let (client, start) = (track_writes(server.client()), Instant::now());
    let mut first = Some(create()(client));
    let reconcile = move |_, _| {
        futures::future::OptionFuture::from(first.take())
            .map(|written| written.transpose().map(|_| Action::await_change()))
    };
    let controller =
        maps(&server).owns_informer(&late_secrets(&server).watch(|watch| watch.streaming_lists(false)).spawn());
    let controller = controller.with_config(kube_informer::runtime::Config::default().concurrency(1));
    let outcomes = controller.run(reconcile, |_, _, _| unreachable!("no write fails"), Arc::new(()));
    let seen = outcomes.map(|outcome| (outcome.unwrap().0.name, start.elapsed().as_secs())).take(3).collect::<Vec<_>>();
    let change_both = sleep(SECOND).map(|()| ["0", "1"].map(|name| server.apply(&config_map(name, "2")).unwrap()));
    assert_eq!(tokio::join!(seen, change_both).0, [("0".into(), 0), ("1".into(), 1), ("0".into(), 2)]);
}
