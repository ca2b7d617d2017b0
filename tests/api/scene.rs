//! A server with a few Pods, and logs for what an informer makes of them.

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::ApiResource};
use kube_informer::{
    Error, ErrorKind, Event, EventHandler, Informer, InformerBuilder, Listener, Object, Paths, split_key,
    testing::{ApiServer, WatchAction},
};
use serde_json::{Value, json};
use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

pub const NOTHING: [&str; 0] = [];

pub struct Log<T = String>(Arc<Mutex<Vec<T>>>);

impl<T> Log<T> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub fn push(&self, entry: T) {
        self.0.lock().unwrap().push(entry);
    }

    pub fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

impl<T> Clone for Log<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl Log {
    /// A handler that logs its calls in the form of [`describe`].
    pub fn handler<K>(&self) -> EventHandler<K> {
        let [add, update, delete] = [(); 3].map(|()| self.clone());
        EventHandler::new()
            .on_add(move |object, initial| add.push(added(&object, initial)))
            .on_update(move |old, new| update.push(updated(&old, &new)))
            .on_delete(move |object, unknown| delete.push(deleted(&object, unknown)))
    }
}

pub struct Scene {
    pub server: ApiServer,
    pub errors: Log<Error>,
}

impl Scene {
    /// Starts with these Pods at step 1.
    pub fn with(keys: &[&str]) -> Self {
        let scene = Self { server: crate::seeded::server(), errors: Log::new() };
        scene.server.install_resource(&pods());
        keys.iter().for_each(|key| _ = scene.put(key, 1));
        scene
    }

    pub fn builder(&self) -> InformerBuilder<Pod> {
        let errors = self.errors.clone();
        Informer::builder(Api::all(self.server.client())).on_error(move |error| errors.push(error))
    }

    pub async fn informer(&self) -> Informer<Pod> {
        synced(self.builder()).await
    }

    /// Creates or replaces a Pod. Its label `step` tells its versions apart.
    pub fn put(&self, key: &str, step: u32) -> Pod {
        self.put_with(key, step, json!({}))
    }

    pub fn put_with(&self, key: &str, step: u32, mut fields: Value) -> Pod {
        let (namespace, name) = place(key);
        fields["metadata"]["namespace"] = namespace.into();
        fields["metadata"]["name"] = name.into();
        fields["metadata"]["labels"]["step"] = step.to_string().into();
        self.server.apply_json(&pods(), fields).unwrap();
        self.server.get(Some(namespace), name).ok().flatten().unwrap_or_default()
    }

    pub fn delete(&self, key: &str) {
        let (namespace, name) = place(key);
        self.server.delete::<Pod>(Some(namespace), name).unwrap();
    }

    /// Expires the watches, makes changes that they miss, and waits for the new snapshot.
    pub async fn relist_after(&self, changes: impl FnOnce()) {
        settle().await;
        self.server.on_watches(WatchAction::Expire);
        settle().await;
        changes();
        self.server.compact();
        let since = tokio::time::Instant::now();
        while self.server.open_watches() == 0 {
            assert!(since.elapsed() < Duration::from_secs(120), "no watch came back: {:?}", self.errors.take());
            pass(0.1).await;
        }
    }

    /// The keys of the errors of one kind since the last call.
    pub fn reported(&self, kind: ErrorKind) -> Vec<String> {
        let errors = self.errors.take().into_iter().filter(|error| error.kind() == kind);
        errors.map(|error| error.key().unwrap_or_default().to_owned()).collect()
    }
}

/// A bare name is in the namespace `ns`.
fn place(key: &str) -> (&str, &str) {
    let (namespace, name) = split_key(key).unwrap();
    (namespace.unwrap_or("ns"), name)
}

pub fn pods() -> ApiResource {
    ApiResource::erase::<Pod>(&())
}

pub fn paths<const N: usize>(pointers: [&str; N]) -> Paths {
    Paths::new(pointers).unwrap()
}

pub fn on_node(node: &str) -> Value {
    json!({"spec": {"nodeName": node, "containers": []}})
}

pub async fn synced<K>(builder: InformerBuilder<K>) -> Informer<K> {
    let informer = builder.spawn();
    informer.wait_for_sync_within(Duration::from_secs(60)).await.unwrap();
    informer
}

/// On paused time, returns once every task is idle.
pub async fn settle() {
    pass(0.001).await;
}

pub async fn pass(seconds: f64) {
    tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
}

/// The name and the step, such as `a1`.
pub fn tag<K>(object: &Object<K>) -> String {
    format!("{}{}", object.name(), object.label("step").unwrap_or_default())
}

pub fn tags<K>(objects: impl IntoIterator<Item = Object<K>>) -> Vec<String> {
    sorted(objects.into_iter().map(|object| tag(&object)).collect())
}

pub fn sorted(mut texts: Vec<String>) -> Vec<String> {
    texts.sort();
    texts
}

pub fn added<K>(object: &Object<K>, initial: bool) -> String {
    format!("{} {}", if initial { "initial" } else { "add" }, tag(object))
}

pub fn updated<K>(old: &Object<K>, new: &Object<K>) -> String {
    format!("update {} {}", tag(old), tag(new))
}

pub fn deleted<K>(object: &Object<K>, unknown: bool) -> String {
    format!("{} {}", if unknown { "tombstone" } else { "delete" }, tag(object))
}

pub fn describe<K>(event: Event<K>) -> String {
    match event {
        Event::Added { object, initial, .. } => added(&object, initial),
        Event::Updated { old, new, .. } => updated(&old, &new),
        Event::Deleted { object, final_state_unknown, .. } => deleted(&object, final_state_unknown),
        Event::Resync { object, .. } => format!("resync {}", tag(&object)),
        Event::Synced => "synced".into(),
        Event::Lagged { .. } => "lagged".into(),
        other => panic!("{other:?} is unknown"),
    }
}

/// Lets the informer catch up with the server, and takes all that the listener has.
pub async fn drain<K>(listener: &mut Listener<K>) -> Vec<String> {
    settle().await;
    std::iter::from_fn(|| listener.try_recv()).map(describe).collect()
}
