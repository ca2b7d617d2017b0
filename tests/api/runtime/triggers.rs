//! Which changes request which reconciles, and in what order.

use super::{
    Counted, DECODES, Strict, Warnings, config_map,
    controller::{child_of, maps, names, reconciled, server_with},
};
use futures::{Stream, StreamExt, channel::mpsc, future, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube::{Api, ResourceExt, core::ApiResource};
use kube_informer::{
    Collection, Informer, InformerFactory, ListenerOptions, Paths,
    runtime::{
        Config, Controller, WatchStreamExt,
        controller::Action,
        reflector::{self, ObjectRef},
        watcher,
    },
    testing::{ApiServer, Fault, RequestKind, WatchAction},
};
use serde_json::{from_value, json};
use std::{io, sync::Arc, time::Duration};
use tokio::time::sleep;

const SECOND: Duration = Duration::from_secs(1);
const NOTHING: [&str; 0] = [];

fn secrets(server: &ApiServer) -> Api<Secret> {
    Api::all(server.client())
}

fn secret(namespace: &str, name: &str, r#type: &str) -> Secret {
    from_value(json!({"metadata": {"namespace": namespace, "name": name}, "type": r#type})).unwrap()
}

fn map_in(namespace: &str, name: &str, value: &str) -> ConfigMap {
    let mut map = config_map(name, value);
    map.metadata.namespace = Some(namespace.into());
    map
}

/// The ConfigMap that a Secret names outside its metadata.
fn named_by_type(secret: Secret) -> Option<ObjectRef<ConfigMap>> {
    Some(ObjectRef::new(&secret.type_?).within("default"))
}

async fn within_an_hour(names: &mut (impl Stream<Item = String> + Unpin)) -> Vec<String> {
    let good = names.filter(|name| future::ready(name != "error"));
    let mut names: Vec<_> = good.take_until(sleep(3600 * SECOND)).collect().await;
    names.sort();
    names
}

#[tokio::test(start_paused = true)]
async fn a_delete_in_any_outage_reaches_the_owner_and_the_mapper() {
    let outages = [
        (Fault::refuse_connection().times(3), false),
        (Fault::refuse_connection().times(3), true),
        (Fault::status(500, "InternalError").on(RequestKind::Watch), false),
        (Fault::status(403, "Forbidden").on(RequestKind::Watch), false),
        (Fault::empty().on(RequestKind::Watch).times(3), false),
    ];
    for (case, (outage, is_history_lost)) in outages.into_iter().enumerate() {
        // A stream keeps no objects, so only the server's history can tell it of a delete.
        let ways = ["0", "1", "0", "1", "0", "1"].into_iter().chain((!is_history_lost).then_some("0"));
        for (way, expected) in ways.enumerate() {
            let (server, kind) = (server_with(2), ApiResource::erase::<Secret>(&()));
            server.apply(&Secret { type_: Some("1".into()), ..child_of::<ConfigMap>("0") }).unwrap();
            let factory = InformerFactory::new(server.client());
            let set = || factory.informer_set(&Collection::<Secret>::new().namespaces(["default"])).unwrap();
            let mut names = names(match way {
                0 => maps(&server).owns(secrets(&server), Default::default()),
                1 => maps(&server).watches(secrets(&server), Default::default(), named_by_type),
                2 => maps(&server).owns_informer(&factory.informer::<Secret>().unwrap()),
                3 => maps(&server).watches_informer(&set(), |secret| named_by_type(secret.decode().unwrap())),
                4 => maps(&server)
                    .owns(secrets(&server), Default::default())
                    .trigger_options(ListenerOptions::<Secret>::new().only(Paths::new(["/data"]).unwrap())),
                5 => maps(&server).watches_named(&set(), |map| (map.name_any() == "1").then(|| "child".into())),
                _ => maps(&server).owns_stream(watcher(secrets(&server), Default::default()).touched_objects()),
            });
            factory.start();
            reconciled(&mut names).await;
            server.inject(outage.clone().for_resource(&kind));
            server.on_watches_of(&kind, WatchAction::Close);
            let delete = async {
                sleep(SECOND / 10).await;
                server.delete::<Secret>(Some("default"), "child").unwrap();
                if is_history_lost {
                    server.on_watches(WatchAction::Bookmark);
                    sleep(SECOND / 10).await;
                    server.compact();
                }
            };
            assert_eq!(future::join(within_an_hour(&mut names), delete).await.0, [expected], "case {case}, way {way}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_owner_hears_that_its_child_has_left_it() {
    let server = server_with(2);
    server.apply(&child_of::<ConfigMap>("0")).unwrap();
    let mut names = names(maps(&server).owns(secrets(&server), Default::default()));
    reconciled(&mut names).await;
    server.apply(&child_of::<ConfigMap>("1")).unwrap();
    assert_eq!(reconciled(&mut names).await, ["0", "1"]);
    server.apply(&secret("default", "child", "orphan")).unwrap();
    assert_eq!(reconciled(&mut names).await, ["1"]);
    server.delete::<Secret>(Some("default"), "child").unwrap();
    assert_eq!(reconciled(&mut names).await, NOTHING);
}

#[tokio::test(start_paused = true)]
async fn a_watched_object_that_stops_decoding_is_reported_once_and_its_delete_is_still_mapped() {
    let (server, others, warnings) = (server_with(2), ApiServer::new(), Warnings::capture());
    let mapper = |other: Strict| [ObjectRef::new(&other.number.to_string()).within("default")];
    let mut names = names(maps(&server).watches(Api::all(others.client()), Default::default(), mapper));
    reconciled(&mut names).await;
    for (value, expected) in [("1", &["1"][..]), ("bad", &["error"]), ("worse", &[])] {
        others.apply(&config_map("other", value)).unwrap();
        assert_eq!(reconciled(&mut names).await, expected);
    }
    others.delete::<ConfigMap>(Some("default"), "other").unwrap();
    assert_eq!((reconciled(&mut names).await, warnings.take().len()), (vec!["1".into()], 1));
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_trigger_matches_owners_by_group_and_kind() {
    for way in 0..4 {
        let server = server_with(1);
        let events = watcher(secrets(&server), Default::default());
        let mut names = names(match way {
            0 => maps(&server).owns(secrets(&server), Default::default()),
            1 => maps(&server).owns_informer(&Arc::new(Informer::builder(secrets(&server)).spawn())),
            2 => maps(&server).owns_stream(events.touched_objects()),
            _ => {
                let (_, writer) = reflector::store_shared(8);
                let controller = maps(&server).owns_shared_stream(writer.subscribe().unwrap());
                tokio::spawn(events.reflect_shared(writer).count());
                controller
            }
        });
        reconciled(&mut names).await;
        for (name, api_version, expected) in [("a", "v1alpha1", &["0"][..]), ("b", "example.com/v1", &[])] {
            let mut child = child_of::<ConfigMap>("0");
            child.metadata.name = Some(name.into());
            child.owner_references_mut()[0].api_version = api_version.into();
            server.apply(&child).unwrap();
            assert_eq!(reconciled(&mut names).await, expected, "way {way}, {api_version}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_fresh_change_goes_before_the_initial_list_a_relist_and_a_bulk_request() {
    for way in 0..4 {
        let (server, (all, on_all)) = (server_with(100), mpsc::unbounded());
        let api = Api::<ConfigMap>::all(server.client());
        let controller = match way {
            0 => maps(&server),
            1 => Controller::for_informer(&Informer::builder(api).spawn()),
            2 => {
                let (reader, writer) = reflector::store();
                Controller::for_stream(watcher(api, Default::default()).reflect(writer).applied_objects(), reader)
            }
            _ => {
                let (reader, writer) = reflector::store_shared(256);
                let subscriber = writer.subscribe().unwrap();
                tokio::spawn(watcher(api, Default::default()).reflect_shared(writer).count());
                Controller::for_shared_stream(subscriber, reader)
            }
        };
        let reconcile = async |_, _| {
            sleep(SECOND / 100).await;
            Ok::<_, io::Error>(Action::await_change())
        };
        let controller = controller.reconcile_all_on(on_all).with_config(Config::default().concurrency(1));
        let outcomes = controller.run(reconcile, |_, _, _| Action::await_change(), Arc::new(()));
        let mut names = outcomes.filter_map(|outcome| future::ready(outcome.ok().map(|(key, _)| key.name))).boxed();
        // A listener is not told of the objects that a relist leaves unchanged.
        for round in 0..if way % 2 == 0 { 3 } else { 2 } {
            match round {
                0 => {}
                1 => all.unbounded_send(()).unwrap(),
                _ => server.on_watches(WatchAction::Expire),
            }
            names.next().await.unwrap();
            server.apply(&config_map("new", &round.to_string())).unwrap();
            let rest = super::drain(&mut names).await;
            assert!(rest.len() == 100 && rest[..2].contains(&"new".into()), "way {way}, round {round}: {rest:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn options_apply_to_the_trigger_before_them_whatever_it_is() {
    let of_maps = || {
        let options = ListenerOptions::<ConfigMap>::new().only(Paths::new(["/data"]).unwrap());
        options.filter(|map| map.name() != "2")
    };
    let of_secrets = || ListenerOptions::<Secret>::new().only(Paths::new(["/type"]).unwrap());
    for way in 0..4 {
        let server = server_with(3);
        let factory = InformerFactory::new(server.client());
        let controller = match way {
            0 | 1 => maps(&server),
            2 => Controller::for_informer(&factory.informer::<ConfigMap>().unwrap()),
            _ => Controller::for_informer(&factory.informer_set(&Collection::new().namespaces(["default"])).unwrap()),
        };
        let controller = controller.trigger_options(of_maps());
        let controller = match way {
            0 => controller.owns(secrets(&server), Default::default()),
            1 => controller.watches(secrets(&server), Default::default(), named_by_type),
            2 => controller.owns_informer(&factory.informer::<Secret>().unwrap()),
            _ => controller
                .owns_informer(&factory.informer_set(&Collection::<Secret>::new().namespaces(["default"])).unwrap()),
        };
        factory.start();
        let mut child = Secret { type_: Some("other".into()), ..child_of::<ConfigMap>("2") };
        child.labels_mut().insert("muted".into(), "yes".into());
        server.apply(&child).unwrap();
        let is_heard = ListenerOptions::<Secret>::new().filter(|secret| secret.label("muted").is_none());
        let mut names = names(controller.trigger_options(of_secrets()).trigger_options(is_heard));
        assert_eq!(reconciled(&mut names).await, ["0", "1"], "way {way}");

        server.apply(&ConfigMap { immutable: Some(false), ..config_map("0", "1") }).unwrap();
        ["1", "2"].iter().for_each(|name| _ = server.apply(&config_map(name, "changed")).unwrap());
        assert_eq!(reconciled(&mut names).await, ["1"], "way {way}");

        let mut child = Secret { type_: Some("2".into()), ..child_of::<ConfigMap>("2") };
        server.apply(&child).unwrap();
        assert_eq!(reconciled(&mut names).await, ["2"], "way {way}");
        child.immutable = Some(false);
        server.apply(&child).unwrap();
        assert_eq!(reconciled(&mut names).await, NOTHING, "way {way}");
        server.apply(&Secret { type_: Some("0".into()), ..child }).unwrap();
        assert_eq!(reconciled(&mut names).await, [if way == 1 { "0" } else { "2" }], "way {way}");
    }
}

#[tokio::test(start_paused = true)]
#[should_panic = "is not a watch, an informer or a set of k8s_openapi"]
async fn options_for_a_stream_are_refused() {
    let controller = maps(&server_with(0)).owns_stream(stream::pending::<watcher::Result<Secret>>());
    _ = controller.trigger_options(ListenerOptions::<ConfigMap>::new());
}

#[tokio::test(start_paused = true)]
async fn a_secret_requests_the_objects_that_name_it_and_decodes_no_other() {
    let server = server_with(200);
    for (namespace, name, names) in [("a", "near", "tls"), ("b", "far", "a/tls"), ("b", "namesake", "tls")] {
        server.apply(&map_in(namespace, name, names)).unwrap();
    }
    let controller = Controller::new(Api::<Counted>::all(server.client()), Default::default())
        .watches_named(&Informer::builder(secrets(&server)).spawn(), |map| [map.data.value.clone()]);
    let mut names = names(controller);
    assert_eq!(reconciled(&mut names).await.len(), 203);
    DECODES.take();
    server.apply(&secret("a", "tls", "1")).unwrap();
    assert_eq!((reconciled(&mut names).await, DECODES.take()), (vec!["far".into(), "near".into()], 2));

    server.apply(&map_in("a", "near", "another")).unwrap();
    assert_eq!(reconciled(&mut names).await, ["near"]);
    server.delete::<Secret>(Some("a"), "tls").unwrap();
    assert_eq!(reconciled(&mut names).await, ["far"]);
}

#[tokio::test(start_paused = true)]
async fn a_cluster_scoped_object_is_named_from_any_namespace() {
    let server = server_with(1);
    ["a", "b"].iter().for_each(|namespace| _ = server.apply(&map_in(namespace, namespace, "shop")).unwrap());
    let namespaces = Informer::builder(Api::<Namespace>::all(server.client())).spawn();
    let mut names = names(maps(&server).watches_named(&namespaces, |map| map.labels().get("value").cloned()));
    reconciled(&mut names).await;
    server.apply::<Namespace>(&from_value(json!({"metadata": {"name": "shop"}})).unwrap()).unwrap();
    assert_eq!(reconciled(&mut names).await, ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn a_controller_follows_a_set_as_its_namespaces_come_and_go() {
    let server = server_with(0);
    ["a", "b", "c"].iter().for_each(|namespace| _ = server.apply(&map_in(namespace, namespace, "tls")).unwrap());
    let factory = InformerFactory::new(server.client());
    let (maps, secrets) = (factory.dynamic_set::<ConfigMap>(), factory.dynamic_set::<Secret>());
    let hold = |namespace: &str| {
        let holds = (
            maps.hold(&Collection::new().namespaces([namespace])),
            secrets.hold(&Collection::new().namespaces([namespace])),
        );
        (holds.0.unwrap(), holds.1.unwrap())
    };
    let first = hold("a");
    let controller = Controller::for_informer(&maps).watches_named(&secrets, |map| map.labels().get("value").cloned());
    let (store, mut names) = (controller.store(), names(controller));
    assert_eq!(reconciled(&mut names).await, ["a"]);
    let _second = hold("b");
    assert_eq!((reconciled(&mut names).await, store.len()), (vec!["b".into()], 2));
    drop(first);
    assert_eq!((reconciled(&mut names).await, store.len()), (vec![], 1));
    ["a", "b", "c"].iter().for_each(|namespace| _ = server.apply(&secret(namespace, "tls", "1")).unwrap());
    assert_eq!(reconciled(&mut names).await, ["b"]);
    assert!(store.get(&ObjectRef::new("b").within("b")).is_some());
    factory.shutdown().await;
    assert_eq!(names.next().await, None);
}

#[tokio::test(start_paused = true)]
async fn the_resyncs_of_a_set_pass_through_the_filter() {
    let server = server_with(2);
    let factory = InformerFactory::new(server.client());
    let set = factory.informer_set(&Collection::<ConfigMap>::new().namespaces(["default"])).unwrap();
    factory.start();
    let options = ListenerOptions::<ConfigMap>::new().resync(1500 * SECOND).filter(|map| map.name() == "1");
    assert_eq!(within_an_hour(&mut names(Controller::for_informer(&set).trigger_options(options))).await, ["1"; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_stream_s_requests_in_a_relist_wait_for_their_objects() {
    let ((reader, writer), (events, received)) = (reflector::store(), mpsc::unbounded());
    let controller = Controller::for_stream(received.map(Ok).reflect(writer).applied_objects(), reader);
    let mut names = names(controller);
    let versioned = |name, version: &str| {
        let mut map = config_map(name, "1");
        map.metadata.resource_version = Some(version.into());
        watcher::Event::InitApply(map)
    };
    let first = [watcher::Event::Init, versioned("old", "1"), watcher::Event::InitDone];
    let relist = [watcher::Event::Init, versioned("new", "2"), versioned("old", "3")];
    for (batch, expected) in [(&first[..], &["old"][..]), (&relist, &[]), (&first[2..], &["new", "old"])] {
        batch.iter().for_each(|event| events.unbounded_send(event.clone()).unwrap());
        assert_eq!(super::drain(&mut names).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_fresh_change_goes_before_a_round_of_periodic_requeues() {
    let server = server_with(0);
    let reconcile = async |_, _| {
        sleep(SECOND / 100).await;
        Ok::<_, io::Error>(Action::requeue(300 * SECOND))
    };
    let controller = maps(&server).with_config(Config::default().debounce(SECOND).concurrency(1));
    let outcomes = controller.run(reconcile, |_, _, _| Action::await_change(), Arc::new(()));
    let mut names = outcomes.map(|outcome| outcome.unwrap().0.name).boxed();
    super::drain(&mut names).await;
    (0..300).for_each(|name| _ = server.apply(&config_map(&name.to_string(), "1")).unwrap());
    assert_eq!(names.by_ref().take(300).count().await, 300);
    // The whole round is due before any of it is worked on.
    sleep(400 * SECOND).await;
    server.apply(&config_map("new", "1")).unwrap();
    let before = names.take_while(|name| future::ready(name != "new")).count().await;
    assert!((99..110).contains(&before), "{before} went first, though the debounce leaves time for 100");
}
