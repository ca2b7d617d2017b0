//! Saving the cache to a file, and starting from it.

mod bad_files;
mod crashes;
mod format;
mod sharing;

use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Node, Secret};
use kube::{Api, Client, Resource, api::ApiResource, core::PartialObjectMeta};
use kube_informer::{
    CacheFile, Error, ErrorKind, Event, Index, Informer, InformerBuilder, Listener, State,
    testing::{ApiServer, Fault, RequestKind, WatchAction, Workload},
};
use serde_json::json;
use std::{
    collections::BTreeMap,
    fs,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::time::sleep;

const MINUTE: Duration = Duration::from_secs(60);

/// A folder for one cache file, and the errors of the informers that use it, other than failures to connect.
struct Disk {
    folder: tempfile::TempDir,
    path: PathBuf,
    errors: Arc<Mutex<Vec<Error>>>,
}

impl Disk {
    fn new() -> Self {
        let folder = crate::seeded::folder();
        Self { path: folder.path().join("cache"), folder, errors: Arc::default() }
    }

    fn file(&self) -> CacheFile {
        CacheFile::new(&self.path, "test")
    }

    fn builder<K: Resource<DynamicType = ()>>(&self, client: Client) -> InformerBuilder<K> {
        self.builder_of(Api::all(client))
    }

    fn builder_of<K: Resource<DynamicType = ()>>(&self, api: Api<K>) -> InformerBuilder<K> {
        let errors = self.errors.clone();
        Informer::builder(api).cache_file(self.file()).on_error(move |error| {
            errors.lock().unwrap().extend((error.kind() != ErrorKind::Transport).then_some(error));
        })
    }

    fn take_errors(&self) -> Vec<Error> {
        std::mem::take(&mut self.errors.lock().unwrap())
    }

    #[track_caller]
    fn assert_one_error(&self, cause: &str) {
        let errors = self.take_errors();
        let [error] = &errors[..] else { panic!("not one error about {cause:?}: {errors:?}") };
        assert_eq!(error.kind(), ErrorKind::CacheFile);
        assert!(error.to_string().contains(cause), "{error} does not say {cause:?}");
        assert!(error.to_string().contains(self.path.to_str().unwrap()), "{error} does not name the file");
    }

    fn bytes(&self) -> Vec<u8> {
        fs::read(&self.path).unwrap()
    }

    fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.folder.path()).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

/// A client whose every connection is refused.
fn offline() -> Client {
    let server = crate::seeded::server();
    server.inject(Fault::refuse_connection().always());
    server.client()
}

async fn synced<K>(builder: InformerBuilder<K>) -> Informer<K> {
    let informer = builder.spawn();
    informer.wait_for_sync_within(MINUTE).await.unwrap();
    informer
}

/// Runs the informer until it has synced, and returns what it held when it was shut down.
async fn run_once<K>(builder: InformerBuilder<K>) -> Contents {
    let informer = synced(builder).await;
    informer.shutdown().await;
    contents(&informer)
}

/// The identity and the JSON under each key.
type Contents = BTreeMap<String, (String, Vec<u8>)>;

fn contents<K>(informer: &Informer<K>) -> Contents {
    let objects = informer.store().list().into_iter().map(|object| {
        let identity = format!("{:?}", (object.namespace(), object.name(), object.uid(), object.resource_version()));
        (object.key().to_owned(), (identity, object.to_json()))
    });
    objects.collect()
}

fn put(server: &ApiServer, name: &str, value: &str) {
    let object = json!({"metadata": {"namespace": "shop", "name": name}, "data": {"value": value}});
    server.apply_json(&ApiResource::erase::<ConfigMap>(&()), object).unwrap();
}

fn server_with(names: &[&str]) -> ApiServer {
    let server = crate::seeded::server();
    names.iter().for_each(|name| put(&server, name, "first"));
    server
}

/// The events that are waiting, sorted.
fn drain<K>(listener: &mut Listener<K>) -> Vec<String> {
    let describe = |event| match event {
        Event::Added { object, initial, .. } => {
            format!("{} {}", if initial { "initial" } else { "added" }, object.name())
        }
        Event::Updated { new, .. } => format!("updated {}", new.name()),
        Event::Deleted { object, final_state_unknown: true, .. } => format!("tombstone {}", object.name()),
        other => format!("{other:?}"),
    };
    let mut events: Vec<_> = std::iter::from_fn(|| listener.next().now_or_never()?).map(describe).collect();
    events.sort();
    events
}

#[tokio::test(start_paused = true)]
async fn starts_with_no_server_and_later_delivers_only_the_differences() {
    let (disk, server) = (Disk::new(), server_with(&["changed", "deleted", "replaced", "same"]));
    let saved = run_once(disk.builder::<ConfigMap>(server.client())).await;
    let saved_version = server.resource_version().to_string();
    put(&server, "changed", "second");
    server.delete::<ConfigMap>(Some("shop"), "deleted").unwrap();
    server.delete::<ConfigMap>(Some("shop"), "replaced").unwrap();
    put(&server, "replaced", "first");
    put(&server, "new", "first");
    server.inject(Fault::refuse_connection().always());

    let builder = disk.builder::<ConfigMap>(server.client());
    let informer = synced(builder.index("name", Index::new(|object| vec![object.name().to_owned()]))).await;
    let mut listener = informer.subscribe();
    assert_eq!(contents(&informer), saved);
    assert_eq!(informer.store().resource_version(), Some(saved_version));
    assert_eq!(informer.store().index_keys("name", "same").unwrap(), ["shop/same"]);
    assert_eq!(
        drain(&mut listener),
        ["Synced", "initial changed", "initial deleted", "initial replaced", "initial same"]
    );
    sleep(10 * MINUTE).await;
    let health = informer.health();
    assert!(health.has_synced && !health.is_current());
    assert!((10 * MINUTE..11 * MINUTE).contains(&health.disk_age.unwrap()));

    server.clear_faults();
    sleep(2 * MINUTE).await;
    let differences = ["added new", "added replaced", "tombstone deleted", "tombstone replaced", "updated changed"];
    assert_eq!(drain(&mut listener), differences);
    assert!(informer.health().is_current());
    assert_eq!(informer.health().disk_age, None);
    assert!(disk.take_errors().is_empty());
}

#[tokio::test(start_paused = true)]
async fn the_first_snapshot_after_a_warm_start_is_a_consistent_read() {
    let (disk, server) = (Disk::new(), server_with(&["a"]));
    for expected in [Some("0"), None] {
        let informer = disk.builder::<ConfigMap>(server.client()).watch(|watch| watch.any_version(true)).spawn();
        sleep(MINUTE).await;
        informer.shutdown().await;
        assert_eq!(server.take_requests()[0].param("resourceVersion"), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn workloads_come_back_byte_for_byte_from_a_file_about_as_small_as_the_cache() {
    for workload in [Workload::nodes(1, 150), Workload::pods(2, 150), Workload::custom_resources(3, 150)] {
        let (disk, server) = (Disk::new(), crate::seeded::server());
        workload.load(&server);
        let builder = |client| {
            Informer::builder(Api::<kube::api::DynamicObject>::all_with(client, workload.resource()))
                .cache_file(disk.file())
        };
        let informer = synced(builder(server.client())).await;
        informer.save().await.unwrap();
        let (file, cache) = (disk.bytes().len(), informer.stats().cached_bytes);
        println!("{}: a file of {file} bytes for a cache of {cache}", workload.resource().plural);
        assert!(file <= cache * 3 / 2, "a file of {file} bytes for a cache of {cache}");
        assert!(run_once(builder(offline())).await == contents(&informer));
    }
}

#[tokio::test(start_paused = true)]
async fn odd_objects_come_back_byte_for_byte() {
    let (disk, server) = (Disk::new(), crate::seeded::server());
    let deep = "[".repeat(9000) + &"]".repeat(9000);
    let values: [&[u8]; 7] = [
        br#"{ "spaced" :	[1.0e0 , "" ] }"#,
        b"\"\xff\xfe\"",
        br#"{"a":"\\","a":"\"object-2\"","b":"object-2","":"\u00e9"}"#,
        br#"["2026-13-99T99:99:99Z","2026-01-02T03:04:05z","6F1C2A9E-3B7D-4E58-9A10-C4D2E8F7B356"]"#,
        br#"["0123456789abcdef","f0123456789abcdef","sha256:0123456789abcdef0123456789abcdef"]"#,
        br#"[",",",\"",["6f1c2a9e-3b7d-4e58-9a10-c4d2e8f7b356"],"2026-01-02T03:04:05Z",""]"#,
        deep.as_bytes(),
    ];
    for (number, value) in values.iter().enumerate() {
        let start = format!(r#"{{"metadata":{{"namespace":"é","name":"object-{number}","uid":"u{number}"}},"odd":"#);
        server.put_raw(&ApiResource::erase::<ConfigMap>(&()), [start.as_bytes(), value, b"}"].concat()).unwrap();
    }
    let saved = run_once(disk.builder::<ConfigMap>(server.client())).await;
    assert_eq!(saved.len(), values.len());
    assert!(run_once(disk.builder::<ConfigMap>(offline())).await == saved);
}

#[tokio::test(start_paused = true)]
async fn objects_that_share_nearly_everything_still_make_a_file_that_loads() {
    let (disk, server) = (Disk::new(), crate::seeded::server());
    // Sharing alone would make the file more than 256 times smaller than the JSON.
    let large = "shared text ".repeat(4000);
    let keys = (0..1500).map(|number| format!("object-{number}"));
    keys.for_each(|name| {
        let json = format!(r#"{{"metadata":{{"namespace":"shop","name":"{name}"}},"data":{{"value":"{large}"}}}}"#);
        server.put_raw(&ApiResource::erase::<ConfigMap>(&()), json).unwrap();
    });
    let saved = run_once(disk.builder::<ConfigMap>(server.client())).await;
    let json_bytes: usize = saved.values().map(|(_, json)| json.len()).sum();
    assert!((150..=256).contains(&(json_bytes / disk.bytes().len())), "{}", json_bytes / disk.bytes().len());
    assert!(run_once(disk.builder::<ConfigMap>(offline())).await == saved);
}

#[tokio::test(start_paused = true)]
async fn keys_and_identities_survive_and_transforms_do_not_run_again() {
    let (disk, server) = (Disk::new(), server_with(&["long-name"]));
    put(&server, "short", "");
    let builder = |client| {
        let key = |object: kube_informer::Field<'_>| object.get("/data/value").unwrap().as_str().unwrap().into_owned();
        disk.builder::<ConfigMap>(client).key(key).transform(|map| {
            map.metadata = Default::default();
            map.data.get_or_insert_default().entry("runs".into()).or_default().push('x');
        })
    };
    let saved = run_once(builder(server.client())).await;
    assert_eq!(saved.keys().collect::<Vec<_>>(), ["", "first"]);
    assert_eq!(run_once(builder(offline())).await, saved);
}

#[tokio::test(start_paused = true)]
async fn an_empty_collection_is_data_too() {
    let disk = Disk::new();
    run_once(disk.builder::<Node>(crate::seeded::server().client())).await;
    let informer = synced(disk.builder::<Node>(offline())).await;
    assert!(informer.store().is_empty() && informer.health().disk_age.is_some());
}

#[tokio::test(start_paused = true)]
async fn nothing_is_saved_before_there_is_data_and_a_missing_file_is_no_error() {
    let disk = Disk::new();
    let informer = disk.builder::<Node>(offline()).spawn();
    sleep(20 * MINUTE).await;
    assert!(informer.save().await.unwrap_err().to_string().contains("has not synced"));
    informer.shutdown().await;
    assert!(!informer.has_synced() && disk.names().is_empty() && disk.take_errors().is_empty());

    let without_file = Informer::builder(Api::<Node>::all(offline())).spawn();
    assert_eq!(without_file.save().await.unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[tokio::test(start_paused = true)]
async fn periodic_saves_follow_changes_and_refresh_the_age_hourly() {
    let (disk, server) = (Disk::new(), server_with(&["a"]));
    let informer = synced(disk.builder::<ConfigMap>(server.client()).cache_file(disk.file().save_every(MINUTE))).await;
    let is_saved_within = async |time| {
        sleep(time).await;
        fs::remove_file(&disk.path).is_ok()
    };
    assert!(is_saved_within(MINUTE / 2).await);
    assert!(!is_saved_within(10 * MINUTE).await);
    put(&server, "a", "second");
    assert!(is_saved_within(MINUTE).await);
    assert!(!is_saved_within(55 * MINUTE).await);
    assert!(is_saved_within(10 * MINUTE).await, "quiet watches have confirmed the data for an hour");

    server.inject(Fault::refuse_connection().always());
    server.on_watches(WatchAction::Cut);
    assert!(!is_saved_within(180 * MINUTE).await, "nothing has confirmed the data");
    assert_eq!(informer.health().state, State::Retrying);
}

#[tokio::test(start_paused = true)]
async fn a_change_is_saved_soon_after_the_link_goes_but_at_most_once_a_minute() {
    let (disk, server) = (Disk::new(), server_with(&["a"]));
    let _informer = synced(disk.builder::<ConfigMap>(server.client())).await;
    sleep(MINUTE * 3 / 2).await;
    fs::remove_file(&disk.path).unwrap();
    let mut saves = Vec::new();
    for round in 0..4 {
        put(&server, "a", &round.to_string());
        sleep(MINUTE / 6).await;
        server.inject(Fault::refuse_connection());
        server.on_watches(WatchAction::Cut);
        sleep(MINUTE / 5).await;
        saves.push(fs::remove_file(&disk.path).is_ok());
    }
    assert_eq!(saves, [true, false, false, true]);
}

#[tokio::test(start_paused = true)]
async fn a_follower_takes_no_absence_from_a_file() {
    let (disk, server) = (Disk::new(), server_with(&["a"]));
    run_once(disk.builder::<ConfigMap>(server.client())).await;
    put(&server, "new", "first");
    server.inject(Fault::none().delayed(MINUTE / 6));
    let informer = synced(disk.builder::<ConfigMap>(server.client())).await;
    let namespace = informer.store().list()[0].namespace().unwrap().to_owned();
    let first_state =
        async |name| informer.follow(format!("{namespace}/{name}")).until(|_| true).await.unwrap().is_some();
    assert!(first_state("a").await && informer.health().disk_age.is_some());
    assert_eq!(tokio::join!(first_state("new"), first_state("never")), (true, false));
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_opens_and_fails_does_not_make_the_data_younger() {
    let (disk, server) = (Disk::new(), server_with(&["a"]));
    let informer = synced(disk.builder::<ConfigMap>(server.client()).watch(|watch| watch.streaming_lists(false))).await;
    sleep(Duration::from_secs(5)).await;
    informer.save().await.unwrap();
    let before = disk.bytes();
    // The file has the time on the wall clock, in milliseconds.
    std::thread::sleep(Duration::from_millis(3));
    server.inject(Fault::expired().as_event().on(RequestKind::Watch));
    // The list that checks the server's version gets through.
    server.inject(Fault::none().on(RequestKind::List));
    server.inject(Fault::status(500, "InternalError").always());
    server.on_watches(WatchAction::Cut);
    sleep(10 * MINUTE).await;
    assert_eq!(server.pending_faults(), 1);
    informer.save().await.unwrap();
    assert_eq!(disk.bytes(), before);
}

#[tokio::test(start_paused = true)]
async fn dropping_the_last_handle_saves_and_a_period_of_zero_does_not() {
    let (disk, server) = (Disk::new(), server_with(&["a"]));
    let builder = disk.builder::<ConfigMap>(server.client()).cache_file(disk.file().save_every(Duration::ZERO));
    let (informer, run) = builder.build();
    let run = tokio::spawn(run);
    sleep(120 * MINUTE).await;
    assert!(informer.has_synced() && disk.names().is_empty());
    drop(informer);
    run.await.unwrap();
    assert_eq!(run_once(disk.builder::<ConfigMap>(offline())).await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn overlapping_and_cancelled_saves_end_with_the_latest_data() {
    let (disk, server) = (Disk::new(), server_with(&["a"]));
    let informer = synced(disk.builder::<ConfigMap>(server.client())).await;
    futures::future::try_join_all((0..5).map(|_| informer.save())).await.unwrap();
    put(&server, "b", "first");
    sleep(Duration::from_secs(1)).await;
    _ = informer.save().now_or_never();
    informer.shutdown().await;
    assert_eq!(disk.names(), ["cache"]);
    assert_eq!(run_once(disk.builder::<ConfigMap>(offline())).await.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_during_the_load_leaves_the_file_alone() {
    let (disk, server) = (Disk::new(), server_with(&["a"]));
    run_once(disk.builder::<ConfigMap>(server.client())).await;
    let before = disk.bytes();
    for turns in 0..4 {
        let informer = disk.builder::<ConfigMap>(offline()).spawn();
        for _ in 0..turns {
            tokio::task::yield_now().await;
        }
        informer.shutdown().await;
        assert_eq!(disk.bytes(), before);
    }
}

#[tokio::test(start_paused = true)]
async fn secrets_and_their_metadata_reach_the_disk_only_by_opt_in() {
    async fn check<K: Resource<DynamicType = ()>>(api: impl Fn(Client) -> Api<K>) {
        let (disk, server) = (Disk::new(), crate::seeded::server());
        let secret = json!({"metadata": {"namespace": "shop", "name": "token"}});
        server.create_json(&ApiResource::erase::<Secret>(&()), secret).unwrap();
        let informer = synced(disk.builder_of(api(server.client()))).await;
        sleep(20 * MINUTE).await;
        assert!(informer.save().await.unwrap_err().to_string().contains("allow_secrets"));
        informer.shutdown().await;
        disk.assert_one_error("allow_secrets");
        assert!(disk.names().is_empty());

        let allowed = |client| disk.builder_of(api(client)).cache_file(disk.file().allow_secrets(true));
        run_once(allowed(server.client())).await;
        assert_eq!(run_once(allowed(offline())).await.len(), 1);
    }
    check(Api::<Secret>::all).await;
    check(|client| Api::<Secret>::namespaced(client, "shop")).await;
    check(Api::<PartialObjectMeta<Secret>>::all).await;

    let disk = Disk::new();
    run_once(disk.builder_of(Api::<ConfigMap>::namespaced(crate::seeded::server().client(), "secrets"))).await;
    assert_eq!(disk.names(), ["cache"]);
}

#[tokio::test(start_paused = true)]
async fn a_version_from_a_file_says_nothing_about_a_write_to_a_restored_server() {
    let (disk, server) = (Disk::new(), server_with(&["old"]));
    let backup = server.checkpoint();
    (0..20).for_each(|round| put(&server, "old", &round.to_string()));
    run_once(disk.builder::<ConfigMap>(server.client())).await;
    server.restore(&backup);
    server.inject(Fault::none().delayed(Duration::from_secs(2)));

    let informer = synced(disk.builder::<ConfigMap>(server.client())).await;
    let overlay = kube_informer::MutationCache::new(&informer);
    for name in ["old", "new"] {
        put(&server, name, "mine");
        overlay.mutation(&server.get::<ConfigMap>(Some("shop"), name).unwrap().unwrap()).unwrap();
        let shown = overlay.get(&format!("shop/{name}")).unwrap().decode().unwrap();
        assert_eq!(shown.data.unwrap()["value"], "mine");
    }
    informer.wait_for_version(&server.resource_version().to_string()).await.unwrap();
    assert!(informer.store().get("shop/new").is_some());
}
