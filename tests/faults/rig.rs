//! A server with three ConfigMaps, and a subject that mirrors it.

use crate::{
    link::Link,
    subject::{Mirror, Settings, Subject, View, view_of},
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::ApiResource;
use kube_informer::{
    Error, ErrorKind, Event, Informer, Listener, WatchOptions,
    testing::{ApiServer, Fault, LoggedRequest, RequestKind, WatchAction},
};
use std::time::Duration;

pub fn maps() -> ApiResource {
    ApiResource::erase::<ConfigMap>(&())
}

/// `members` come before the metadata, each with a comma after it.
pub fn object(name: &str, uid: &str, members: &str) -> String {
    let metadata = format!(r#"{{"name":"{name}","namespace":"ns","uid":"{uid}","resourceVersion":"90"}}"#);
    format!(r#"{{"kind":"ConfigMap","apiVersion":"v1",{members}"metadata":{metadata}}}"#)
}

pub fn event(kind: &str, object: &str) -> String {
    format!("{{\"type\":\"{kind}\",\"object\":{object}}}\n")
}

pub fn bookmark(version: u64) -> String {
    event("BOOKMARK", &format!(r#"{{"metadata":{{"resourceVersion":"{version}"}}}}"#))
}

pub fn put(server: &ApiServer, name: &str, value: &str) {
    put_members(server, name, &format!(r#""data":{{"value":"{value}"}},"#));
}

pub fn put_members(server: &ApiServer, name: &str, members: &str) {
    server.put_raw(&maps(), object(name, name, members)).unwrap();
}

pub fn delete(server: &ApiServer, name: &str) {
    server.delete_raw(&maps(), Some("ns"), name).unwrap();
}

/// Holds `a`, `b` and `c`, and is at version 4.
pub fn server() -> ApiServer {
    let server = crate::seeded::server();
    ["a", "b", "c"].iter().for_each(|name| put(&server, name, "first"));
    server
}

/// Holds this many objects of about `size` bytes.
pub fn filled(objects: usize, size: usize) -> ApiServer {
    let (server, value) = (crate::seeded::server(), "x".repeat(size));
    (0..objects).for_each(|number| put(&server, &format!("n{number:05}"), &value));
    server
}

pub const LISTS: Settings = Settings { lists_only: true, page_size: None, any_version: false, labels: "" };
pub const BOTH: [Settings; 2] = [LISTS, Settings { lists_only: false, ..LISTS }];

pub fn server_with(faults: impl IntoIterator<Item = Fault>) -> ApiServer {
    let server = server();
    faults.into_iter().for_each(|fault| server.inject(fault));
    server
}

pub async fn pass(seconds: f64) {
    tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
}

/// Whether it asks for the server's version, and for no object.
pub fn is_check(request: &LoggedRequest) -> bool {
    let asks_for_nothing = |fields: &str| fields.contains("version-check") || fields.contains("metadata.name!=");
    request.param("fieldSelector").is_some_and(asks_for_nothing)
}

/// Whether it is one of the short watches that bring the evidence for being current.
pub fn is_brief(request: &LoggedRequest) -> bool {
    matches!(request.param("timeoutSeconds"), Some("1" | "3"))
}

/// Such as `list@4/500`: the kind, the resourceVersion and the limit.
pub fn summary(request: &LoggedRequest) -> String {
    let kind = match request.kind {
        RequestKind::StreamingList if request.param("resourceVersionMatch").is_none() => "probe",
        RequestKind::StreamingList => "stream",
        RequestKind::ContinuedList => "page",
        RequestKind::List if is_check(request) => {
            return if request.param("resourceVersion").is_some() { "check" } else { "recheck" }.into();
        }
        RequestKind::List => "list",
        RequestKind::Watch if is_brief(request) => "brief",
        RequestKind::Watch => "watch",
        _ => "other",
    };
    let part = |sign, name| request.param(name).map(|value| format!("{sign}{value}")).unwrap_or_default();
    format!("{kind}{}{}", part('@', "resourceVersion"), part('/', "limit"))
}

/// Seconds from each request to the next.
pub fn gaps(requests: &[LoggedRequest]) -> Vec<f64> {
    requests.windows(2).map(|pair| (pair[1].at - pair[0].at).as_secs_f64()).collect()
}

/// What a listener has ready, such as `added a` or `tombstone b`.
pub fn drain(listener: &mut Listener<ConfigMap>) -> Vec<String> {
    let describe = |event: Event<ConfigMap>| {
        let word = match event {
            Event::Added { .. } => "added",
            Event::Updated { .. } => "updated",
            Event::Deleted { final_state_unknown: true, .. } => "tombstone",
            Event::Deleted { .. } => "deleted",
            Event::Resync { .. } => "resync",
            _ => return None,
        };
        Some(format!("{word} {}", event.object()?.name()))
    };
    std::iter::from_fn(|| listener.try_recv()).filter_map(describe).collect()
}

pub struct Rig {
    pub server: ApiServer,
    pub mirror: Mirror,
}

impl Rig {
    pub fn start(subject: Subject, server: ApiServer, settings: Settings) -> Self {
        Self { mirror: Mirror::start(subject, server.client(), settings), server }
    }

    pub fn behind(link: Link, subject: Subject, server: ApiServer, settings: Settings) -> Self {
        Self { mirror: Mirror::start(subject, link.before(server.client()), settings), server }
    }

    pub fn informer_with(server: ApiServer, options: WatchOptions) -> Self {
        Self { mirror: Mirror::informer_with(server.client(), options), server }
    }

    /// Has been watching the usual server for 2 s.
    pub async fn watching(subject: Subject) -> Self {
        Self::start(subject, server(), Settings::default()).settled().await
    }

    /// Waits for the sync and 2 s more, and forgets the requests so far.
    pub async fn settled(self) -> Self {
        self.converges_within(600.0).await;
        pass(2.0).await;
        self.server.take_requests();
        self
    }

    pub fn informer(&self) -> &Informer<ConfigMap> {
        self.mirror.informer().expect("the subject is an informer")
    }

    /// A listener that has taken the initial objects.
    pub fn listener(&self) -> Listener<ConfigMap> {
        let mut listener = self.informer().subscribe();
        drain(&mut listener);
        listener
    }

    pub fn truth(&self) -> View {
        view_of(&self.server.list::<ConfigMap>().unwrap())
    }

    pub fn names(&self) -> Vec<String> {
        self.mirror.view().into_keys().collect()
    }

    pub async fn converges_within(&self, seconds: f64) {
        let (truth, start) = (self.truth(), tokio::time::Instant::now());
        loop {
            pass(0.01 + start.elapsed().as_secs_f64() / 50.0).await;
            if self.mirror.view() == truth {
                return;
            }
            let requests = || self.server.requests().iter().map(summary).collect::<Vec<_>>();
            assert!(start.elapsed().as_secs_f64() < seconds, "still {:?} after {:?}", self.mirror.view(), requests());
        }
    }

    /// Takes the requests so far.
    pub fn requests(&self) -> String {
        self.server.take_requests().iter().map(summary).collect::<Vec<_>>().join(" ")
    }

    pub fn error_kinds(&self) -> Vec<ErrorKind> {
        self.mirror.errors().iter().map(Error::kind).collect()
    }

    /// Ends the open watch cleanly, lets the check pass, and has the requests that follow meet these faults.
    pub fn reconnect_into(&self, faults: impl IntoIterator<Item = Fault>) {
        self.server.inject(Fault::none().on(RequestKind::List));
        self.check_into(faults);
    }

    /// The same, but the check is the first to meet the faults.
    pub fn check_into(&self, faults: impl IntoIterator<Item = Fault>) {
        faults.into_iter().for_each(|fault| self.server.inject(fault));
        self.server.on_watches(WatchAction::Close);
    }

    /// Sends bytes on the open watch.
    pub async fn send(&self, bytes: impl Into<Vec<u8>>) {
        self.server.on_watches(WatchAction::Send(bytes.into()));
        pass(0.01).await;
    }
}
