//! Memory follows what is in the cache now, whatever was in it before.

use crate::{heap, support::*};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{Api, Client};
use kube_informer::{
    ErrorKind, Index, Informer, NAMESPACE_INDEX,
    testing::{ApiServer, Framing, WatchAction, Workload},
};

/// Each run of `sharers` objects has a namespace, a label and data that no other run has.
#[derive(Clone, Copy)]
struct Tenants {
    sharers: usize,
}

impl Tenants {
    fn create(self, server: &ApiServer, index: usize) {
        let group = index / self.sharers;
        let json = format!(
            r#"{{"kind":"ConfigMap","apiVersion":"v1","metadata":{{"name":"map-{index}","namespace":"tenant-{group}","uid":"{index}","labels":{{"example.com/tenant-{group}":"yes","job":"nightly-report-for-tenant-{group}"}}}},"data":{{"url":"https://storage.example.com/tenants/{group}/reports"}}}}"#
        );
        server.put_raw(&config_maps(), json).unwrap();
    }

    fn delete(self, server: &ApiServer, index: usize) {
        let namespace = format!("tenant-{}", index / self.sharers);
        server.delete_raw(&config_maps(), Some(&namespace), &format!("map-{index}")).unwrap();
    }
}

async fn indexed(client: &Client) -> Informer<ConfigMap> {
    synced(builder(client).index(NAMESPACE_INDEX, Index::namespace()).index("job", Index::label("job"))).await
}

async fn create_and_delete(tenants: Tenants, waves: usize, wave: usize) {
    let (server, client) = server();
    let idle = Mark::now().await;
    let informer = indexed(&client).await;
    let (store, empty) = (informer.store(), Mark::now().await);
    for objects in (0..waves).map(|number| number * wave..(number + 1) * wave) {
        paced(objects.clone(), |index| tenants.create(&server, index)).await;
        assert_eq!((store.len(), store.index_values("job").unwrap().len()), (wave, wave / tenants.sharers));
        if tenants.sharers > 1 {
            assert!(
                informer.stats().dictionary_entries >= wave / tenants.sharers,
                "little is shared: {:?}",
                informer.stats()
            );
        }
        paced(objects, |index| tenants.delete(&server, index)).await;
    }

    Mark::now().await.assert_flat_since(empty, idle);
    assert_eq!((informer.stats().versions, informer.stats().dictionary_entries), (0, 0));
    assert!(store.index_values("job").unwrap().is_empty() && store.index_values(NAMESPACE_INDEX).unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn tables_shrink_back_after_unique_objects() {
    create_and_delete(Tenants { sharers: 1 }, 1, 15_000).await;
}

#[tokio::test(start_paused = true)]
async fn the_dictionary_shrinks_back_after_objects_that_share_names_and_labels() {
    create_and_delete(Tenants { sharers: 5 }, 1, 15_000).await;
}

#[tokio::test(start_paused = true)]
#[ignore = "slow: run with --ignored"]
async fn tables_shrink_back_after_a_million_unique_objects() {
    create_and_delete(Tenants { sharers: 1 }, 1, 1_000_000).await;
}

#[tokio::test(start_paused = true)]
#[ignore = "slow: run with --ignored"]
async fn the_dictionary_shrinks_back_after_a_million_objects_that_share_names_and_labels() {
    create_and_delete(Tenants { sharers: 5 }, 10, 100_000).await;
}

#[tokio::test(start_paused = true)]
async fn the_last_objects_of_a_crowd_do_not_keep_its_store_and_index_tables() {
    let (server, client) = server();
    let (informer, tenants) = (indexed(&client).await, Tenants { sharers: 5 });
    paced(0..15_000, |index| tenants.create(&server, index)).await;
    let crowded = informer.stats().dictionary_entries as isize;
    paced(0..14_990, |index| tenants.delete(&server, index)).await;

    let stats = informer.stats();
    assert!(stats.objects == 10 && stats.dictionary_entries < 100, "{stats:?}");
    // A shared text cannot move, so the survivors keep the dictionary's last blocks of slots, though not its texts.
    let dictionary = stats.dictionary_bytes as isize;
    assert_at_most("the dictionary", dictionary, 48 * crowded);
    assert_at_most("the store and its indexes", freed_by_dropping(informer).await - dictionary, 48 * KB);
}

#[tokio::test(start_paused = true)]
async fn an_index_function_that_fails_once_leaves_no_entry_behind() {
    let (server, client) = server();
    let by_step = Index::new(|map: &kube_informer::Object<ConfigMap>| {
        let step = map.get("/data/step").unwrap().as_str().unwrap().into_owned();
        assert_ne!(step, "000000150", "the index fails on purpose");
        [step]
    });
    let (report, errors) = std::sync::mpsc::channel();
    let informer = builder(&client).index("step", by_step).on_error(move |error| _ = report.send(error.kind()));
    let store = synced(informer).await.store();
    paced(0..300, |step| touch(&server, 100, step)).await;
    assert_eq!(errors.try_iter().collect::<Vec<_>>(), [ErrorKind::Panic]);
    assert_eq!(store.index_values("step").unwrap().len(), 100);

    paced(0..100, |key| delete(&server, &format!("map-{key}"))).await;
    assert!(store.index_values("step").unwrap().is_empty());
    assert_at_most("what the empty informer holds", freed_by_dropping(store).await, 32 * KB);
}

async fn survivors_of_a_list(objects: usize, bytes: usize) {
    for streaming in [false, true] {
        let (server, client) = server();
        server.set_framing(Framing::Fixed(20 * bytes));
        let text = random_text(&mut fastrand::Rng::with_seed(1), bytes);
        (0..objects).for_each(|key| put(&server, &format!("map-{key}"), &format!(r#"{{"blob":"{key}{text}"}}"#)));
        let informer = synced(builder(&client).watch(|watch| watch.streaming_lists(streaming))).await;
        assert_eq!(informer.store().len(), objects);
        paced((0..objects).filter(|key| key % 100 != 50), |key| match key % 2 {
            0 => delete(&server, &format!("map-{key}")),
            _ => put(&server, &format!("map-{key}"), "{}"),
        })
        .await;

        let stats = informer.stats();
        assert!(stats.json_bytes < objects * bytes / 50);
        let allowed = (stats.json_bytes * 115 / 100 + 200 * stats.objects) as isize + 32 * KB;
        assert_at_most("what the survivors hold", freed_by_dropping(informer).await, allowed);
    }
}

#[tokio::test(start_paused = true)]
async fn the_survivors_of_a_list_do_not_pin_its_buffers() {
    survivors_of_a_list(200, 50_000).await;
}

#[tokio::test(start_paused = true)]
#[ignore = "slow: run with --ignored"]
async fn the_survivors_of_a_list_of_a_gigabyte_do_not_pin_its_buffers() {
    survivors_of_a_list(1000, 1_000_000).await;
}

async fn relist_of_stripped_pods(pods: usize) {
    let (server, client) = server();
    Workload::pods(1, pods).load(&server);
    for streaming in [false, true] {
        let idle = Mark::now().await;
        heap::take_peak();
        let builder = Informer::builder(Api::<Pod>::all(client.clone())).strip_managed_fields();
        let informer = synced(builder.watch(|watch| watch.streaming_lists(streaming).page_size(100))).await;
        let (sync_peak, steady) = (heap::take_peak() - idle.heap, heap::live() - idle.heap);
        // The server builds a page of 100 Pods on this thread.
        let allowed = steady + steady / 4 + if streaming { 100 * KB } else { MB };
        assert_at_most("the peak of the first list", sync_peak, allowed);

        let mut listener = informer.subscribe();
        drain(&mut listener);
        let (warm, requests) = (Mark::now().await, server.request_count());
        server.on_watches(WatchAction::Expire);
        tokio::time::sleep(MINUTE).await;
        assert!(server.request_count() > requests && informer.health().is_current());
        assert_at_most("the peak of the relist", heap::take_peak() - idle.heap, allowed);
        Mark::now().await.assert_flat_since(warm, idle);
        assert_eq!((drain(&mut listener), informer.stats().versions), (0, pods));
    }
}

#[tokio::test(start_paused = true)]
async fn a_relist_stays_near_the_steady_state() {
    relist_of_stripped_pods(1_000).await;
}

#[tokio::test(start_paused = true)]
#[ignore = "slow: run with --ignored"]
async fn a_relist_of_fifty_thousand_pods_stays_near_the_steady_state() {
    relist_of_stripped_pods(50_000).await;
}
