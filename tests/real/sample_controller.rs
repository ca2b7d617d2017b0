//! The sample controller, put through one story on the in-process server and on a real one.

#[path = "../../examples/sample_controller.rs"]
#[expect(dead_code, reason = "its `main` is not called")]
mod example;

use crate::cluster::Cluster;
use example::{Foo, FooSpec};
use k8s_openapi::{
    api::apps::v1::Deployment, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{Api, Client, CustomResourceExt, api::Patch};
use kube_informer::{
    Informer, Object,
    testing::{ApiServer, Fault, RequestKind},
};
use serde_json::{Value, json};
use std::time::Duration;

/// Shorter than the controller's resync period, so that each step depends on an event.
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
    let controller = tokio::spawn(example::run(client, async { _ = stopped.await }));
    let (params, asking_for) = (Default::default(), |replicas| FooSpec { deployment_name: "web".into(), replicas });

    // A Foo gets its Deployment, which follows its replicas.
    let shop = foo_api.create(&Default::default(), &Foo::new("shop", asking_for(2))).await.unwrap();
    let web = wait_for(&deployments, "default/web", has("/spec/replicas", 2)).await;
    assert_eq!(web.owners().map(|owner| owner.uid).next(), shop.metadata.uid);
    foo_api.patch("shop", &params, &merge("spec", json!({"replicas": 3}))).await.unwrap();
    wait_for(&deployments, "default/web", has("/spec/replicas", 3)).await;

    // Changes to the Deployment reach its owner: the status is copied, and drift and deletion are undone.
    let status = merge("status", json!({"replicas": 3, "readyReplicas": 1, "availableReplicas": 1}));
    deployment_api.patch_status("web", &params, &status).await.unwrap();
    wait_for(&foos, "default/shop", has("/status/availableReplicas", 1)).await;
    let drifted = deployment_api.patch("web", &params, &merge("spec", json!({"replicas": 9}))).await.unwrap();
    let is_mended = |web: &Object<_>| web.generation() > drifted.metadata.generation && has("/spec/replicas", 3)(web);
    wait_for(&deployments, "default/web", is_mended).await;
    deployment_api.delete("web", &Default::default()).await.unwrap();
    wait_for(&deployments, "default/web", |new| new.uid() != web.uid()).await;

    // A Deployment of another Foo is left alone. The third Foo shows that the controller has seen the second.
    foo_api.create(&Default::default(), &Foo::new("rival", asking_for(7))).await.unwrap();
    let third = Foo::new("third", FooSpec { deployment_name: "other".into(), replicas: 1 });
    foo_api.create(&Default::default(), &third).await.unwrap();
    wait_for(&foos, "default/third", has("/status/availableReplicas", 0)).await;
    drop(stop);
    tokio::time::timeout(PATIENCE, controller).await.unwrap().unwrap().unwrap();
    assert_eq!(deployment_api.get("web").await.unwrap().spec.unwrap().replicas, Some(3));
    assert_eq!(foo_api.get("rival").await.unwrap().status, None);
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
