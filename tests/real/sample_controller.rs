//! The sample controller, put through one story on the in-process server and on a real one.

#[path = "../../examples/sample_controller.rs"]
#[expect(dead_code, reason = "its `main` is not called")]
mod example;

use crate::cluster::Cluster;
use example::{Foo, FooSpec};
use futures::StreamExt;
use k8s_openapi::{
    api::{apps::v1::Deployment, core::v1::Secret},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{Api, Client, CustomResourceExt, api::Patch};
use kube_informer::{
    Event, Informer, Object,
    testing::{ApiServer, Fault, RequestKind},
};
use serde_json::{Value, json};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(20);

async fn wait_for<K>(informer: &Informer<K>, key: &str, condition: impl Fn(&Object<K>) -> bool) -> Object<K> {
    let mut follower = informer.follow(key);
    let met = tokio::time::timeout(PATIENCE, follower.until(|object| object.is_some_and(&condition))).await;
    met.unwrap_or_else(|_| panic!("{key} never met the condition")).unwrap().unwrap()
}

fn has<K>(pointer: &str, number: i64) -> impl Fn(&Object<K>) -> bool {
    move |object| object.get(pointer).and_then(|field| field.as_i64()) == Some(number)
}

fn merge(part: &str, fields: Value) -> Patch<Value> {
    Patch::Merge(json!({part: fields}))
}

async fn story(client: Client) {
    let foo_api = Api::<Foo>::namespaced(client.clone(), "default");
    let deployment_api = Api::<Deployment>::namespaced(client.clone(), "default");
    let (foos, deployments) =
        (Informer::builder(foo_api.clone()).spawn(), Informer::builder(deployment_api.clone()).spawn());
    foos.wait_for_sync_within(PATIENCE).await.unwrap();
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let secret_api = Api::<Secret>::namespaced(client.clone(), "default");
    let outcomes = example::operator(client, |controller| controller.graceful_shutdown_on(async { _ = stopped.await }));
    let controller = tokio::spawn(outcomes.count());
    let (post, params, mut events) = (Default::default(), Default::default(), deployments.subscribe());
    let mut next_child = async || loop {
        let event = tokio::time::timeout(PATIENCE, events.next()).await.unwrap().unwrap();
        if let Event::Added { object, .. } = event {
            return object;
        }
    };

    // A Foo gets its Deployment once its Secret is there. That follows its replicas and the Secret.
    let shop = Foo::new("shop", FooSpec { replicas: 2, secret_name: "login".into() });
    let shop = foo_api.create(&post, &shop).await.unwrap();
    secret_api.create(&post, &serde_json::from_value(json!({"metadata": {"name": "login"}})).unwrap()).await.unwrap();
    let web = next_child().await;
    assert!(has("/spec/replicas", 2)(&web) && web.owners().map(|owner| owner.uid).next() == shop.metadata.uid);
    foo_api.patch("shop", &params, &merge("spec", json!({"replicas": 3}))).await.unwrap();
    wait_for(&deployments, web.key(), has("/spec/replicas", 3)).await;
    let rotated = secret_api.patch("login", &params, &merge("data", json!({"password": "bmV3"}))).await.unwrap();
    let is_restarted = |web: &Object<_>| {
        let version = web.get("/spec/template/metadata/annotations/secret").and_then(|field| field.as_str());
        version.as_deref() == rotated.metadata.resource_version.as_deref()
    };
    wait_for(&deployments, web.key(), is_restarted).await;

    // Changes to the Deployment reach its owner: the status is copied, and drift and deletion are undone.
    let status = merge("status", json!({"replicas": 3, "readyReplicas": 1, "availableReplicas": 1}));
    deployment_api.patch_status(web.name(), &params, &status).await.unwrap();
    wait_for(&foos, "default/shop", has("/status/availableReplicas", 1)).await;
    let drifted = deployment_api.patch(web.name(), &params, &merge("spec", json!({"replicas": 9}))).await.unwrap();
    let is_mended = |web: &Object<_>| web.generation() > drifted.metadata.generation && has("/spec/replicas", 3)(web);
    wait_for(&deployments, web.key(), is_mended).await;
    deployment_api.delete(web.name(), &Default::default()).await.unwrap();
    assert_ne!(next_child().await.uid(), web.uid());
    wait_for(&foos, "default/shop", has("/status/availableReplicas", 0)).await;

    drop(stop);
    tokio::time::timeout(PATIENCE, controller).await.unwrap().unwrap();
    assert_eq!(deployment_api.list(&Default::default()).await.unwrap().items.len(), 1);
}

/// The guide's parts do not compile one by one, so this holds them to a program that does.
#[test]
fn the_guide_quotes_the_example() {
    let (guide, example) =
        (include_str!("../../docs/operator.md"), include_str!("../../examples/sample_controller.rs"));
    let quotes: Vec<_> =
        guide.split("```rust,ignore\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    assert!(quotes.len() >= 5);
    for quote in quotes {
        assert!(example.contains(quote), "the example lacks:\n{quote}");
    }
}

#[tokio::test(start_paused = true)]
async fn keeps_deployments_in_step_on_the_in_process_server_through_failed_writes() {
    let server = ApiServer::new();
    let deployments = kube::api::ApiResource::erase::<Deployment>(&());
    server.install_resource(&Foo::api_resource());
    server.install_resource(&deployments);
    server.inject(Fault::status(500, "InternalError").on(RequestKind::Write).for_resource(&deployments).times(3));
    story(server.client()).await;
    assert_eq!(server.pending_faults(), 0);
}

#[tokio::test]
#[ignore = "needs KUBEBUILDER_ASSETS"]
async fn keeps_deployments_in_step_on_a_real_server() {
    let cluster = Cluster::new().await;
    let definitions = Api::<CustomResourceDefinition>::all(cluster.client());
    definitions.create(&Default::default(), &Foo::crd()).await.unwrap();
    story(cluster.client()).await;
}
