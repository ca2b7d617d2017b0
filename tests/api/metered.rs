//! Metered links.

mod compression;
mod difference;
mod restarts;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client, api::ApiResource};
use kube_informer::{
    CacheFile, Error, Event, Informer, InformerBuilder, Listener,
    testing::{ApiServer, BodyEnd, Fault, LoggedRequest, RequestKind, WatchAction},
};
use std::{
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::time::sleep;

const MINUTE: Duration = Duration::from_secs(60);
/// With `OBJECT_BYTES`, a whole list costs as much as about twelve fetches.
const OBJECTS: usize = 100;
const OBJECT_BYTES: usize = 12_000;

fn maps() -> ApiResource {
    ApiResource::erase::<ConfigMap>(&())
}

fn put(server: &ApiServer, name: &str, value: &str) {
    put_as(server, name, &format!("uid-{name}"), value);
}

fn put_as(server: &ApiServer, name: &str, uid: &str, value: &str) {
    let metadata = format!(r#"{{"name":{name:?},"namespace":"ns","uid":"{uid}","labels":{{"value":"{value:.9}"}}}}"#);
    let data = format!(r#"{{"padding":"{}","value":"{value}"}}"#, "x".repeat(OBJECT_BYTES));
    let json = format!(r#"{{"kind":"ConfigMap","apiVersion":"v1","metadata":{metadata},"data":{data}}}"#);
    server.put_raw(&maps(), json).unwrap();
}

fn delete(server: &ApiServer, name: &str) {
    server.delete_raw(&maps(), Some("ns"), name).unwrap();
}

/// A server with `n0` to `n99`, a folder for cache files, and the errors of the informers that use them.
struct Site {
    server: ApiServer,
    folder: tempfile::TempDir,
    errors: Arc<Mutex<Vec<Error>>>,
}

impl Site {
    fn new() -> Self {
        Self { server: Self::server("first"), folder: crate::seeded::folder(), errors: Arc::default() }
    }

    fn server(value: &str) -> ApiServer {
        let server = crate::seeded::server();
        (0..OBJECTS).for_each(|number| put(&server, &format!("n{number}"), value));
        server
    }

    fn file(&self) -> CacheFile {
        CacheFile::in_folder(self.folder.path(), "test")
    }

    fn builder_on(&self, client: Client) -> InformerBuilder<ConfigMap> {
        let errors = self.errors.clone();
        Informer::builder(Api::all(client)).metered().on_error(move |error| errors.lock().unwrap().push(error))
    }

    fn builder(&self) -> InformerBuilder<ConfigMap> {
        self.builder_on(self.server.client())
    }

    fn saving(&self) -> InformerBuilder<ConfigMap> {
        self.builder().cache_file(self.file())
    }

    /// The informer after a minute, in which no request is forgotten.
    async fn start(&self, builder: InformerBuilder<ConfigMap>) -> Informer<ConfigMap> {
        self.server.take_requests();
        let informer = builder.spawn();
        sleep(MINUTE).await;
        informer
    }

    /// Makes changes that no watch can bring, and gives the informers a minute to relist.
    async fn outage(&self, changes: impl FnOnce(&ApiServer)) {
        self.server.take_requests();
        self.server.on_watches(WatchAction::Expire);
        changes(&self.server);
        sleep(MINUTE).await;
    }

    /// Such as `metadata fetch*3 watch`.
    fn requests(&self) -> String {
        let words: Vec<_> = self.server.take_requests().iter().map(word_for).collect();
        let run = |run: &[&str]| if run.len() > 1 { format!("{}*{}", run[0], run.len()) } else { run[0].to_owned() };
        words.chunk_by(PartialEq::eq).map(run).collect::<Vec<_>>().join(" ")
    }

    fn take_errors(&self) -> Vec<String> {
        self.errors.lock().unwrap().drain(..).map(|error| error.to_string()).collect()
    }

    #[track_caller]
    fn assert_mirrored_by(&self, informer: &Informer<ConfigMap>) {
        let (mut cached, mut stored) = (Vec::new(), self.server.list_raw(&maps()));
        cached.extend(informer.store().list().iter().map(|object| object.to_json()));
        cached.sort();
        stored.sort();
        assert!(cached == stored, "the cache differs from the server");
        assert!(informer.health().is_current(), "{:?}", informer.health());
    }
}

fn word_for(request: &LoggedRequest) -> &'static str {
    let is_metadata = request.header("accept").unwrap().contains("PartialObjectMetadata");
    match request.kind {
        RequestKind::Watch => "watch",
        RequestKind::List if request.param("resourceVersionMatch") == Some("Exact") => "fetch",
        RequestKind::List if is_metadata && request.param("limit") == Some("1") => "check",
        RequestKind::List | RequestKind::ContinuedList if is_metadata => "metadata",
        RequestKind::List | RequestKind::ContinuedList => "list",
        _ => "other",
    }
}

/// The whole snapshots, and the differences.
fn snapshots(informer: &Informer<ConfigMap>) -> [u64; 2] {
    let stats = informer.stats();
    [stats.whole_snapshots, stats.difference_snapshots]
}

/// The events that are waiting, sorted, leaving out the initial ones.
fn changes(listener: &mut Listener<ConfigMap>) -> Vec<String> {
    let describe = |event| match event {
        Event::Added { initial: true, .. } | Event::Synced => None,
        Event::Added { object, .. } => Some(format!("added {}", object.name())),
        Event::Updated { new, .. } => Some(format!("updated {}", new.name())),
        Event::Deleted { object, .. } => Some(format!("deleted {}", object.name())),
        other => Some(format!("{other:?}")),
    };

    let mut events: Vec<_> = std::iter::from_fn(|| listener.try_recv()).filter_map(describe).collect();
    events.sort();
    events
}
