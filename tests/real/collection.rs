//! Writes to one collection of a real server, and holds an informer to what the server lists.

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Namespace, Node};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, Patch},
};
use kube_informer::{Event, Informer, InformerBuilder, Listener, Object, testing::Workload};
use serde_json::{Value, json};
use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

const PATIENCE: Duration = Duration::from_secs(60);

/// Objects by name.
pub type Contents = BTreeMap<String, Value>;

pub struct Collection {
    api: Api<DynamicObject>,
    resource: ApiResource,
}

impl Collection {
    pub fn nodes(client: Client) -> Self {
        let resource = ApiResource::erase::<Node>(&());
        Self { api: Api::all_with(client, &resource), resource }
    }

    pub fn in_default_namespace(client: Client, resource: &ApiResource) -> Self {
        Self { api: Api::namespaced_with(client, "default", resource), resource: resource.clone() }
    }

    /// The same resource in a new namespace.
    pub async fn in_namespace(&self, name: &str) -> Self {
        let (client, namespaces) = (self.api.clone().into_client(), ApiResource::erase::<Namespace>(&()));
        Self { api: Api::all_with(client.clone(), &namespaces), resource: namespaces }.create(name).await;
        Self { api: Api::namespaced_with(client, name, &self.resource), resource: self.resource.clone() }
    }

    pub fn informer(&self) -> InformerBuilder<DynamicObject> {
        impatient(Informer::builder(self.api.clone()))
    }

    pub async fn create(&self, name: &str) {
        self.create_with(name, json!({})).await;
    }

    pub async fn create_with(&self, name: &str, fields: Value) {
        self.post(DynamicObject::new(name, &self.resource).data(fields)).await;
    }

    /// Creates `object-0`, `object-1` and so on.
    pub async fn create_many(&self, count: usize) {
        let create = async |number| self.create(&format!("object-{number}")).await;
        stream::iter(0..count).for_each_concurrent(16, create).await;
    }

    /// Creates Nodes of a realistic size, under the same names as [`Self::create_many`].
    pub async fn create_nodes(&self, count: usize) {
        for (number, json) in Workload::nodes(1, count).objects().enumerate() {
            let mut node: DynamicObject = serde_json::from_slice(json).unwrap();
            node.metadata.name = Some(format!("object-{number}"));
            (node.metadata.resource_version, node.metadata.managed_fields) = (None, None);
            self.post(node).await;
        }
    }

    async fn post(&self, object: DynamicObject) {
        self.api.create(&Default::default(), &object).await.unwrap();
    }

    pub async fn update(&self, name: &str) {
        let patch = json!({"metadata": {"labels": {"change": format!("x{}", fastrand::u64(..))}}});
        self.api.patch(name, &Default::default(), &Patch::Merge(patch)).await.unwrap();
    }

    pub async fn delete(&self, name: &str) {
        self.api.delete(name, &Default::default()).await.unwrap();
    }

    /// A consistent list, with each item's type filled in as an informer does it.
    pub async fn fresh_list(&self) -> Contents {
        let request = http::Request::get(self.api.resource_url()).body(Vec::new()).unwrap();
        let mut list: Value = self.api.clone().into_client().request(request).await.unwrap();
        let named = |mut item: Value| {
            (item["kind"], item["apiVersion"]) = (json!(self.resource.kind), json!(self.resource.api_version));
            (item["metadata"]["name"].as_str().unwrap().to_owned(), item)
        };
        list["items"].as_array_mut().unwrap().drain(..).map(named).collect()
    }

    /// Waits until the informer is current and equal to a fresh list.
    pub async fn assert_mirrored_by<K>(&self, informer: &Informer<K>) {
        let (listed, since) = (self.fresh_list().await, Instant::now());
        while !(informer.health().is_current() && contents(informer.store().list()) == listed) {
            assert!(since.elapsed() < PATIENCE, "not equal to a fresh list: {:?}", informer.health());
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

/// With a short backoff, so that a test does not sit one out after a restart.
pub fn impatient<K>(builder: InformerBuilder<K>) -> InformerBuilder<K> {
    builder.watch(|watch| watch.backoff(Duration::from_millis(200), Duration::from_secs(1)))
}

pub fn contents<K>(objects: impl IntoIterator<Item = Object<K>>) -> Contents {
    let parse = |object: Object<K>| (object.name().to_owned(), serde_json::from_slice(&object.to_json()).unwrap());
    objects.into_iter().map(parse).collect()
}

/// The next event, such as `added object-1` or `Synced`.
pub async fn next_event<K>(listener: &mut Listener<K>) -> String {
    match tokio::time::timeout(PATIENCE, listener.next()).await.expect("an event comes").unwrap() {
        Event::Added { object, .. } => format!("added {}", object.name()),
        Event::Updated { new, .. } => format!("updated {}", new.name()),
        Event::Deleted { object, .. } => format!("deleted {}", object.name()),
        other => format!("{other:?}"),
    }
}

/// The events before `last`, sorted.
pub async fn events_before<K>(listener: &mut Listener<K>, last: &str) -> Vec<String> {
    let mut events = Vec::new();
    while events.last().is_none_or(|event| event != last) {
        events.push(next_event(listener).await);
    }
    events.pop();
    events.sort();
    events
}
