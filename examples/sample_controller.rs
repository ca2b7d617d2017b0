//! The operator that `docs/operator.md` builds. Each `Foo` gets a Deployment, whose Pods restart when the Secret that
//! the `Foo` names changes, and reports how many of those Pods are available.
//!
//! ```sh
//! cargo run --example sample_controller -- --crd | kubectl apply -f -
//! cargo run --example sample_controller
//! ```

use futures::{Stream, StreamExt};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Secret};
use kube::{
    Api, Client, CustomResource, CustomResourceExt, Resource, ResourceExt, api::Patch, core::PartialObjectMeta,
};
use kube_informer::{
    Index, Informer, Store,
    runtime::{
        Config, Controller,
        controller::{self, Action, backoff, track_writes},
        reflector::ObjectRef,
        watcher,
    },
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::{sync::Arc, time::Duration};

/// What a `Foo` asks for.
#[derive(Clone, Debug, CustomResource, Deserialize, JsonSchema, Serialize)]
#[kube(group = "samples.example.com", version = "v1alpha1", kind = "Foo", namespaced, status = "FooStatus")]
#[serde(rename_all = "camelCase")]
pub struct FooSpec {
    /// How many Pods it should have.
    pub replicas: i32,
    /// The Secret from which those take their environment, in the namespace of the `Foo`.
    pub secret_name: String,
}

/// What the operator last saw of the Deployment.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FooStatus {
    /// How many of its Pods are available.
    pub available_replicas: i64,
}

/// Why a reconcile failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The server refused a write, or could not be reached.
    #[error(transparent)]
    Server(#[from] kube::Error),
    /// A cache could not be read.
    #[error(transparent)]
    Cache(#[from] kube_informer::Error),
    /// What was built is not a Deployment.
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

struct Context {
    client: Client,
    deployments: Store<Deployment>,
    secrets: Store<PartialObjectMeta<Secret>>,
}

async fn reconcile(owner: Arc<Foo>, context: Arc<Context>) -> Result<Action, Error> {
    let (namespace, uid) = (owner.namespace().unwrap_or_default(), owner.uid().unwrap_or_default());
    // If the Secret is missing, its creation will request the next reconcile.
    let Some(secret) = context.secrets.get_in(&namespace, &owner.spec.secret_name) else {
        return Ok(Action::await_change());
    };
    let secret_version = secret.resource_version().unwrap_or_default();
    let wanted = deployment_for(&owner, &secret_version);
    let deployments = Api::<Deployment>::namespaced(context.client.clone(), &namespace);

    let Some(child) = context.deployments.by_index("owner", &uid)?.pop() else {
        deployments.create(&Default::default(), &serde_json::from_value(wanted)?).await?;
        return Ok(Action::await_change());
    };
    let number = |pointer| child.get(pointer).and_then(|field| field.as_i64()).unwrap_or(0);
    let started_with = child.get("/spec/template/metadata/annotations/secret").and_then(|field| field.as_str());
    if number("/spec/replicas") != i64::from(owner.spec.replicas) || started_with != Some(secret_version) {
        deployments.patch(child.name(), &Default::default(), &Patch::Merge(wanted)).await?;
    }

    let status = FooStatus { available_replicas: number("/status/availableReplicas") };
    if owner.status.as_ref() != Some(&status) {
        let foos = Api::<Foo>::namespaced(context.client.clone(), &namespace);
        foos.patch_status(&owner.name_any(), &Default::default(), &Patch::Merge(json!({"status": status}))).await?;
    }
    Ok(Action::await_change())
}

fn deployment_for(owner: &Foo, secret_version: &str) -> Value {
    let (prefix, labels) = (format!("{}-", owner.name_any()), json!({"samples.example.com/foo": owner.uid()}));
    let container =
        json!({"name": "web", "image": "nginx", "envFrom": [{"secretRef": {"name": owner.spec.secret_name}}]});
    json!({
        "metadata": {"generateName": prefix, "ownerReferences": [owner.controller_owner_ref(&())]},
        "spec": {
            "replicas": owner.spec.replicas,
            "selector": {"matchLabels": labels},
            "template": {
                "metadata": {"labels": labels, "annotations": {"secret": secret_version}},
                "spec": {"containers": [container]},
            },
        },
    })
}

/// The result of one reconcile, or an error of the controller's.
pub type Outcome = Result<(ObjectRef<Foo>, Action), controller::Error<Error, watcher::Error>>;

/// Runs for as long as it is polled. `with_stop` sets what shuts it down, so that a test need not handle signals.
pub fn operator(
    client: Client,
    with_stop: impl FnOnce(Controller<Foo>) -> Controller<Foo>,
) -> impl Stream<Item = Outcome> {
    let client = track_writes(client);
    let deployments = Informer::builder(Api::all(client.clone())).index("owner", Index::owner()).spawn();
    let secrets = Informer::builder(Api::all(client.clone())).spawn();
    let context = Context { client: client.clone(), deployments: deployments.store(), secrets: secrets.store() };
    with_stop(Controller::new(Api::<Foo>::all(client), watcher::Config::default()))
        .name("foo")
        .owns_informer(&deployments)
        .watches_named(&secrets, |owner| [owner.spec.secret_name.clone()])
        .with_config(Config::default().concurrency(4))
        .run(reconcile, backoff(Duration::from_millis(100), Duration::from_secs(300)), Arc::new(context))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt().init();
    if std::env::args().any(|argument| argument == "--crd") {
        println!("{}", serde_json::to_string_pretty(&Foo::crd())?);
        return Ok(());
    }
    let outcomes = operator(Client::try_default().await?, Controller::shutdown_on_signal);
    outcomes.for_each(async |outcome| _ = outcome.inspect_err(|error| tracing::warn!(%error))).await;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use kube_informer::testing::{ApiServer, fixture::run_until_idle};

    #[tokio::test(start_paused = true)]
    async fn the_pods_wait_for_their_secret_and_restart_when_it_changes() -> Result<(), Error> {
        let server = ApiServer::new();
        let mut controller = Box::pin(operator(server.client(), std::convert::identity));
        let mut shop = Foo::new("shop", FooSpec { replicas: 2, secret_name: "login".into() });
        shop.metadata.namespace = Some("default".into());
        server.create(&shop)?;
        run_until_idle(&mut controller).await;
        assert!(server.list::<Deployment>()?.is_empty());

        for password in ["first", "second"] {
            let login = json!({"metadata": {"namespace": "default", "name": "login"}, "stringData": {"p": password}});
            let version = server.apply::<Secret>(&serde_json::from_value(login)?)?;
            assert!(run_until_idle(&mut controller).await.iter().all(Result::is_ok));
            let children = server.list::<Deployment>()?;
            assert_eq!(children.len(), 1);
            assert_eq!(json!(children[0].spec)["template"]["metadata"]["annotations"]["secret"], version.to_string());
        }
        Ok(())
    }
}
