//! What a store keeps of a watcher's objects, by what lies between the two.

use super::{Counted, DECODES, Strict, Warnings, config_map};
use futures::{Stream, StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Resource, ResourceExt,
    core::{DeserializeGuard, ObjectMeta, PartialObjectMeta},
};
use kube_informer::{
    runtime::{
        Controller, WatchStreamExt,
        controller::Action,
        reflector::{self, ObjectRef, Store, reflector},
        watcher,
        watcher::Event,
    },
    testing::{ApiServer, WatchAction},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{collections::BTreeMap, fmt::Debug, future::ready, io, sync::Arc, time::Duration};
use tokio::time::sleep;

/// It does not write all that it reads.
#[derive(Clone, Debug, Resource, Serialize, Deserialize)]
#[resource(inherit = ConfigMap)]
struct Secretive {
    metadata: ObjectMeta,
    #[serde(default, skip_serializing)]
    data: BTreeMap<String, String>,
}

fn server_with(objects: &[(&str, &str)]) -> ApiServer {
    let server = crate::seeded::server();
    objects.iter().for_each(|(name, value)| _ = server.apply(&config_map(name, value)).unwrap());
    server
}

fn watch<K>(server: &ApiServer) -> impl Stream<Item = watcher::Result<Event<K>>> + Send + use<K>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    watcher(Api::all(server.client()), Default::default())
}

/// The one object of a store, once the stream has run for a while, and whether it is interned.
async fn only<K>(store: Store<K>, stream: impl Stream) -> (Arc<K>, bool) {
    stream.take_until(sleep(Duration::from_secs(1))).count().await;
    store.set_decoded_limit(0);
    let [first, second] = [(); 2].map(|()| store.state().pop().unwrap());
    let is_interned = !Arc::ptr_eq(&first, &second);
    (first, is_interned)
}

macro_rules! stored {
    ($kind:ty, |$events:ident, $writer:ident| $stream:expr) => {{
        let server = server_with(&[("a", "1")]);
        let ((store, $writer), $events) = (reflector::store::<$kind>(), watch::<$kind>(&server));
        only(store, $stream).await
    }};
}

#[tokio::test(start_paused = true)]
async fn any_type_is_interned_and_exact_if_nothing_can_have_changed_it() {
    let results = [
        stored!(Secretive, |events, writer| reflector(writer, events)),
        stored!(Secretive, |events, writer| events.default_backoff().reflect(writer)),
        stored!(Secretive, |events, writer| reflector(writer, &mut Box::pin(events.default_backoff()))),
        stored!(Secretive, |events, writer| {
            events.inspect_err(|_| ()).take_until(std::future::pending::<()>()).reflect_shared(writer)
        }),
    ];
    assert_eq!(results.map(|(object, is_interned)| is_interned && object.data["value"] == "1"), [true; 4]);

    let (guard, is_interned) = stored!(DeserializeGuard<Strict>, |events, writer| events.reflect(writer));
    assert_eq!((guard.0.as_ref().unwrap().number, is_interned), (1, true));
}

#[tokio::test(start_paused = true)]
async fn a_name_with_a_slash_finds_no_object_of_another_namespace() {
    let (server, (store, writer)) = (server_with(&[("admin", "1")]), reflector::store::<ConfigMap>());
    only(store.clone(), watch(&server).reflect(writer)).await;
    assert!(store.get(&ObjectRef::new("admin").within("default")).is_some());
    assert!(store.get(&ObjectRef::new("default/admin").within("tenant")).is_none());
    assert!(store.get(&ObjectRef::new("default/admin")).is_none());
}

#[tokio::test(start_paused = true)]
async fn an_edit_on_the_way_is_never_lost() {
    let log = Warnings::down_to(tracing::Level::INFO);
    let edit = |object: &mut Secretive| _ = object.data.insert("value".into(), "edited".into());
    let results = [
        stored!(Secretive, |events, writer| events.modify(edit).reflect(writer)),
        stored!(Secretive, |events, writer| events.modify(edit).default_backoff().reflect(writer)),
        stored!(Secretive, |events, writer| reflector(writer, events.map_ok(|event| event.modify(edit)))),
        stored!(Secretive, |events, writer| events.modify(edit).boxed().reflect(writer)),
    ];
    assert_eq!(results.map(|(object, is_interned)| !is_interned && object.data["value"] == "edited"), [true; 4]);
    assert_eq!(log.take().iter().filter(|line| line.starts_with("INFO") && line.contains("with_serde")).count(), 4);
}

#[tokio::test(start_paused = true)]
async fn built_in_types_and_those_that_opt_in_are_interned_after_an_edit() {
    fn edit<K: Resource>(object: &mut K) {
        object.labels_mut().clear();
    }
    fn holds<K: Resource>((object, is_interned): (Arc<K>, bool)) -> bool {
        is_interned && object.labels().is_empty()
    }
    assert!(holds(stored!(ConfigMap, |events, writer| events.modify(edit).reflect(writer))));
    assert!(holds(stored!(PartialObjectMeta<ConfigMap>, |events, writer| events.modify(edit).reflect(writer))));
    assert!(holds(stored!(Counted, |events, writer| events.modify(edit).reflect(writer.with_serde()))));
}

#[tokio::test(start_paused = true)]
async fn the_watchers_decode_serves_the_store_and_its_indexes() {
    let (server, (store, writer)) = (server_with(&[("a", "1")]), reflector::store::<Counted>());
    let indexes = [(); 2].map(|()| store.index(|object| [object.data.value.clone()]));
    tokio::spawn(watch(&server).reflect(writer).count());
    sleep(Duration::from_secs(1)).await;
    server.apply(&config_map("a", "2")).unwrap();
    sleep(Duration::from_secs(1)).await;
    assert_eq!((indexes.map(|index| index.refs("2").len()), DECODES.get()), ([1; 2], 2));
}

#[tokio::test(start_paused = true)]
async fn an_object_that_no_longer_decodes_stays_in_its_last_good_version_until_it_is_gone() {
    let names = ["seen", "unseen", "reborn", "fine"];
    let (server, _warnings) = (server_with(&names.map(|name| (name, "1"))), Warnings::capture());
    let [direct, edited, by_hand] = [(); 3].map(|()| reflector::store::<Strict>());
    let controller = Controller::new(Api::all(server.client()), Default::default());
    let stores = [direct.0, edited.0, by_hand.0, controller.store()];
    tokio::spawn(watch(&server).default_backoff().reflect(direct.1).count());
    tokio::spawn(watch(&server).modify(|object: &mut Strict| object.metadata.uid = None).reflect(edited.1).count());
    let mut writer = by_hand.1;
    tokio::spawn(
        watch(&server).for_each(move |event| ready(_ = event.map(|event| writer.apply_watcher_event(&event)))),
    );
    let reconcile = async |_, _| Ok::<_, io::Error>(Action::await_change());
    tokio::spawn(controller.run(reconcile, |_, _, _| Action::await_change(), Arc::new(())).count());
    let numbers = async || {
        sleep(Duration::from_secs(300)).await;
        let number = |store: &Store<Strict>, name| Some(store.get(&ObjectRef::new(name).within("default"))?.number);
        stores.each_ref().map(|store| names.map(|name| number(store, name)))
    };
    let put = |name, value| _ = server.apply(&config_map(name, value)).unwrap();
    assert_eq!(numbers().await, [[Some(1); 4]; 4]);

    put("seen", "x");
    assert_eq!(numbers().await, [[Some(1); 4]; 4]);

    server.on_watches(WatchAction::Expire);
    server.delete::<ConfigMap>(Some("default"), "reborn").unwrap();
    [("unseen", "x"), ("reborn", "x"), ("fine", "2")].into_iter().for_each(|(name, value)| put(name, value));
    let (with_uids, without) = ([Some(1), Some(1), None, Some(2)], [Some(1), Some(1), Some(1), Some(2)]);
    assert_eq!(numbers().await, [with_uids, without, with_uids, with_uids]);

    ["unseen", "reborn"].iter().for_each(|name| _ = server.delete::<ConfigMap>(Some("default"), name).unwrap());
    assert_eq!(numbers().await, [[Some(1), None, None, Some(2)]; 4]);
    put("seen", "3");
    assert_eq!(numbers().await, [[Some(3), None, None, Some(2)]; 4]);
}

#[tokio::test(start_paused = true)]
async fn a_type_that_ignores_most_of_an_object_does_not_keep_that() {
    #[derive(Clone, Debug, Resource, Deserialize)]
    #[resource(inherit = ConfigMap)]
    struct Narrow {
        metadata: ObjectMeta,
    }
    let (server, mut random) = (crate::seeded::server(), fastrand::Rng::with_seed(1));
    for name in 0..20 {
        let text = String::from_iter((0..20_000).map(|_| random.alphanumeric()));
        let data = Some([("text".into(), text)].into());
        server.apply(&ConfigMap { data, ..config_map(&name.to_string(), "1") }).unwrap();
    }
    let (narrow, writer) = reflector::store::<Narrow>();
    let (_, is_interned) = only(narrow.clone(), watch(&server).reflect(writer)).await;
    assert!(!is_interned && narrow.len() == 20 && narrow.report().total_bytes < 20 * 3000, "{}", narrow.report());
    let (wide, writer) = reflector::store::<Secretive>();
    assert!(only(wide, watch(&server).reflect(writer)).await.1);
}
