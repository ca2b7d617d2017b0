//! A controller in the style of Kubernetes' sample controller: each `Foo` gets a Deployment with its number of
//! replicas, and reports how many of them are available.
//!
//! ```sh
//! cargo run --example sample_controller -- --crd | kubectl apply -f -
//! cargo run --example sample_controller
//! ```

use k8s_openapi::api::apps::v1::Deployment;
use kube::{
    Api, Client, CustomResource, CustomResourceExt, Resource, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use kube_informer::{EventHandler, Informer, Object, Owner, Store, object_key, workqueue::WorkQueue};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::{pin::pin, time::Duration};

type Failure = Box<dyn std::error::Error + Send + Sync>;

const WORKERS: usize = 2;

/// The Deployment that a `Foo` asks for.
#[derive(Clone, Debug, CustomResource, Deserialize, JsonSchema, Serialize)]
#[kube(group = "samples.example.com", version = "v1alpha1", kind = "Foo", namespaced, status = "FooStatus")]
#[serde(rename_all = "camelCase")]
pub struct FooSpec {
    /// Its name, in the namespace of the `Foo`.
    pub deployment_name: String,
    /// How many Pods it should have.
    pub replicas: i32,
}

/// What the controller last saw of the Deployment.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FooStatus {
    /// How many of its Pods are available.
    pub available_replicas: i64,
}

struct Controller {
    client: Client,
    foos: Store<Foo>,
    deployments: Store<Deployment>,
}

impl Controller {
    /// Takes one step towards what a `Foo` asks for. Each write comes back as an event, which queues the next step,
    /// and an error queues the key again after a backoff.
    async fn reconcile(&self, key: String) -> Result<(), Failure> {
        // The garbage collector removes the Deployment of a Foo that is gone.
        let Some(owner) = self.foos.get_decoded(&key)? else { return Ok(()) };
        let namespace = owner.metadata.namespace.as_deref().ok_or("a Foo has no namespace")?;
        let (api, name) = (Api::<Deployment>::namespaced(self.client.clone(), namespace), &owner.spec.deployment_name);

        let Some(deployment) = self.deployments.get_in(namespace, name) else {
            api.create(&PostParams::default(), &deployment_for(&owner)?).await?;
            return Ok(());
        };
        if !deployment.owners().any(|one| one.controller == Some(true) && owner.metadata.uid == Some(one.uid)) {
            return Err(
                format!("the Deployment {} belongs to something else", object_key(Some(namespace), name)).into()
            );
        }
        if number(&deployment, "/spec/replicas") != i64::from(owner.spec.replicas) {
            // The version makes the patch fail if the cache is behind.
            let patch = json!({
                "metadata": {"resourceVersion": deployment.resource_version()},
                "spec": {"replicas": owner.spec.replicas},
            });
            api.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await?;
        }

        let status = FooStatus { available_replicas: number(&deployment, "/status/availableReplicas") };
        if owner.status.as_ref() != Some(&status) {
            let (api, name) = (Api::<Foo>::namespaced(self.client.clone(), namespace), owner.name_any());
            api.patch_status(&name, &PatchParams::default(), &Patch::Merge(json!({"status": status}))).await?;
        }
        Ok(())
    }
}

/// Reads one field, without decoding the Deployment.
fn number(deployment: &Object<Deployment>, pointer: &str) -> i64 {
    deployment.get(pointer).and_then(|field| field.as_i64()).unwrap_or(0)
}

fn deployment_for(owner: &Foo) -> serde_json::Result<Deployment> {
    let labels = json!({"samples.example.com/foo": owner.metadata.uid});
    serde_json::from_value(json!({
        "metadata": {"name": owner.spec.deployment_name, "ownerReferences": [owner.controller_owner_ref(&())]},
        "spec": {
            "replicas": owner.spec.replicas,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "web", "image": "nginx"}]}},
        },
    }))
}

/// Runs the controller until `stop` ends, and then finishes the work that is queued.
///
/// # Errors
///
/// If the caches do not fill within a minute, as when the definition of `Foo` is not installed.
pub async fn run(client: Client, stop: impl Future<Output = ()>) -> Result<(), Failure> {
    let resync = Duration::from_secs(30);
    let foos = Informer::builder(Api::<Foo>::all(client.clone())).resync(resync).spawn();
    let deployments = Informer::builder(Api::<Deployment>::all(client.clone())).strip_managed_fields().spawn();

    let queue = WorkQueue::builder().name("foos").build();
    let _registrations = [
        foos.add_event_handler(EventHandler::enqueue(&queue))?,
        deployments.add_event_handler(EventHandler::enqueue_owner(&queue, Owner::of::<Foo>().controller_only()))?,
    ];

    let (mut stop, patience) = (pin!(stop), Duration::from_secs(60));
    let synced =
        async { tokio::try_join!(foos.wait_for_sync_within(patience), deployments.wait_for_sync_within(patience)) };
    tokio::select! {
        synced = synced => synced?,
        () = &mut stop => return Ok(()),
    };

    let controller = Controller { client, foos: foos.store(), deployments: deployments.store() };
    tokio::join!(queue.run(WORKERS, |key| controller.reconcile(key)), async {
        stop.await;
        queue.shut_down_with_drain().await;
    });
    tokio::join!(foos.shutdown(), deployments.shutdown());
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Failure> {
    tracing_subscriber::fmt().init();
    match std::env::args().nth(1).as_deref() {
        None => run(Client::try_default().await?, async { _ = tokio::signal::ctrl_c().await }).await?,
        Some("--crd") => println!("{}", serde_json::to_string_pretty(&Foo::crd())?),
        Some(other) => return Err(format!("the only argument is --crd, not {other}").into()),
    }
    Ok(())
}
