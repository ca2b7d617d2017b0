//! What collections of the shapes that clusters have come to, all told.

use crate::support::*;
use base64::{Engine, engine::general_purpose::STANDARD};
use fastrand::Rng;
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::Api;
use kube_informer::{
    Collection, Event, Informer, InformerFactory,
    testing::{WatchAction, Workload},
};

/// The heap of an informer of ConfigMaps with this data, in percent of their JSON.
async fn percent_of_json(data: impl Iterator<Item = String>) -> isize {
    let (server, client) = server();
    data.enumerate().for_each(|(number, data)| put(&server, &format!("map-{number}"), &data));
    let informer = synced(builder(&client)).await;
    let json_bytes = informer.stats().json_bytes as isize;
    freed_by_dropping(informer).await * 100 / json_bytes
}

#[tokio::test(start_paused = true)]
async fn helm_releases_cost_less_than_decoded_ones() {
    let mut rng = Rng::with_seed(1);
    let mut release = || STANDARD.encode(STANDARD.encode((0..24_000).map(|_| rng.u8(..)).collect::<Vec<_>>()));
    let percent = percent_of_json((0..50).map(|_| format!(r#"{{"release":"{}"}}"#, release()))).await;
    // Decoded, they take 75.
    assert!(percent <= 60, "{percent}");
}

#[tokio::test(start_paused = true)]
async fn a_small_collection_does_not_pay_for_its_first_objects_and_sends_no_event_for_that() {
    let (server, client) = server();
    Workload::nodes(1, 100).load(&server);
    let informer = Informer::builder(Api::<Node>::all(client)).spawn();
    let mut listener = informer.subscribe();
    informer.wait_for_sync().await.unwrap();
    server.on_watches(WatchAction::Expire);
    tokio::time::sleep(MINUTE).await;

    let events: Vec<_> = std::iter::from_fn(|| listener.try_recv()).collect();
    assert_eq!(events.len(), 101);
    assert!(events.iter().all(|event| matches!(event, Event::Added { initial: true, .. } | Event::Synced)));
    let first = events[0].object().unwrap();
    assert_at_most("the first Node", first.cached_len() as isize, first.json_len() as isize / 3);
}

#[tokio::test(start_paused = true)]
async fn a_container_that_was_looked_into_is_counted_until_its_version_goes() {
    let (server, client) = server();
    let members: Vec<_> = (0..2000).map(|number| format!(r#""field-{number}":{{"type":"string"}}"#)).collect();
    let data = format!(r#"{{"versions":[{{"name":"v1","schema":{{{}}}}}]}}"#, members.join(","));
    put(&server, "definition", &data);
    let informer = synced(builder(&client)).await;
    let read = |pointer| informer.store().list()[0].get(pointer).unwrap().as_str().unwrap().into_owned();
    let unread = informer.stats().dictionary_bytes;
    assert!(unread + informer.store().list()[0].cached_len() < data.len() / 3);

    assert_eq!(read("/data/versions/0/name"), "v1");
    serde_json::to_vec(&informer.store().list()[0]).unwrap();
    informer.store().list()[0].decode_as::<serde_json::Value>().unwrap();
    assert_eq!(informer.stats().dictionary_bytes, unread);
    assert_eq!(read("/data/versions/0/schema/field-7/type"), "string");
    assert!(informer.stats().dictionary_bytes > data.len() / 10 * 9);
    put(&server, "definition", &data.replace("v1", "v2"));
    settle().await;
    assert!(informer.stats().dictionary_bytes < data.len() / 10);
}

#[tokio::test(start_paused = true)]
async fn the_members_of_a_set_keep_one_copy_of_what_they_have_in_common_and_count_it_once() {
    let (server, client) = server();
    let (text, namespaces) = (random_text(&mut Rng::with_seed(1), 50_001), (0..20).map(|number| format!("n{number}")));
    for (namespace, name) in namespaces.clone().flat_map(|namespace| ["a", "b"].map(|name| (namespace.clone(), name))) {
        let json = config_map(name, &format!(r#"{{"bundle":"{text}"}}"#)).replace("default", &namespace);
        server.put_raw(&config_maps(), json).unwrap();
    }
    let factory = InformerFactory::new(client);
    let set = factory.dynamic_set::<ConfigMap>();
    let hold = set.hold(&Collection::new().namespaces(namespaces)).unwrap();
    hold.wait_for_sync().await.unwrap();

    let counted: usize = set.informers().iter().map(|(_, member)| member.stats().dictionary_bytes).sum();
    assert!((49_900..75_000).contains(&counted), "{counted}");
    // Each member has a watch and a task.
    assert_at_most("the set", freed_by_dropping((hold, set, factory)).await, 75 * KB + 20 * 25 * KB);
}

#[tokio::test(start_paused = true)]
async fn the_few_that_outlive_a_crowd_keep_little_of_its_memory() {
    let (server, client) = server();
    // Four objects at a time have texts in common, as the Pods of a Job do.
    let data = |job: usize| format!("{:?}", ["a", "b", "c", "d"].map(|key| format!("{key}-{job}/").repeat(6)));
    (0..20_000).for_each(|number| put(&server, &format!("map-{number:05}"), &data(number / 4)));
    let informer = synced(builder(&client)).await;
    let leavers = (0..20_000).filter(|number| number % 2000 != 1999);
    paced(leavers, |number| delete(&server, &format!("map-{number:05}"))).await;

    // The server's side of the first watch still has room for all of them.
    server.on_watches(WatchAction::Expire);
    tokio::time::sleep(MINUTE).await;
    assert_eq!(informer.store().len(), 10);
    assert_at_most("ten objects after a crowd", freed_by_dropping(informer).await, 80 * KB);
}
