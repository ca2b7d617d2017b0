//! An operator that is compiled against both runtimes. It needs only a client, so it runs on real servers too.

use super::runtime::{
    Config, Controller,
    controller::{Action, Error},
    finalizer,
    reflector::ObjectRef,
    watcher,
};
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Secret, ServiceAccount};
use kube::{Api, Client, Resource, ResourceExt, core::ObjectMeta};
use std::{
    collections::BTreeSet,
    io,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::sync::{mpsc, oneshot};

pub const EXPECTED: [&str; 12] = [
    "made the child",
    "made the child",
    "found the account",
    "cleaned up",
    "failed",
    "the policy saw flaky",
    "requeued",
    "succeeded",
    "began slowly",
    "finished slowly",
    "reported flaky",
    "left flaky,slow",
];
const PAUSE: Duration = Duration::from_millis(100);

struct Context {
    client: Client,
    notes: mpsc::UnboundedSender<String>,
    said: Mutex<BTreeSet<String>>,
}

impl Context {
    /// Returns false if it has been said before.
    fn say_once(&self, note: &str) -> bool {
        self.said.lock().unwrap().insert(note.into()) && self.notes.send(note.into()).is_ok()
    }
}

fn named(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.into()), ..Default::default() }
}

async fn apply(object: &ConfigMap, context: &Context) -> io::Result<Action> {
    match &*object.name_any() {
        "parent" => {
            let metadata =
                ObjectMeta { owner_references: object.owner_ref(&()).map(|own| vec![own]), ..named("child") };
            let secrets = Api::default_namespaced(context.client.clone());
            if secrets.create(&Default::default(), &Secret { metadata, ..Default::default() }).await.is_ok() {
                context.notes.send("made the child".into()).unwrap();
            }
            if Api::<ServiceAccount>::default_namespaced(context.client.clone()).get("parent").await.is_ok() {
                context.say_once("found the account");
            }
        }
        "flaky" if context.say_once("failed") => return Err(io::Error::other("not yet")),
        "flaky" if context.say_once("requeued") => return Ok(Action::requeue(PAUSE)),
        "flaky" => _ = context.say_once("succeeded"),
        _ => {
            context.say_once("began slowly");
            tokio::time::sleep(PAUSE).await;
            context.say_once("finished slowly");
        }
    }
    Ok(Action::await_change())
}

async fn reconcile(object: Arc<ConfigMap>, context: Arc<Context>) -> Result<Action, finalizer::Error<io::Error>> {
    finalizer(&Api::default_namespaced(context.client.clone()), "example.com/tidy", object, |event| async {
        match event {
            finalizer::Event::Apply(object) => apply(&object, &context).await,
            finalizer::Event::Cleanup(_) => {
                context.say_once("cleaned up");
                Ok(Action::await_change())
            }
        }
    })
    .await
}

fn on_error(object: Arc<ConfigMap>, error: &finalizer::Error<io::Error>, context: Arc<Context>) -> Action {
    if matches!(error, finalizer::Error::ApplyFailed(_)) {
        context.say_once(&format!("the policy saw {}", object.name_any()));
    }
    Action::requeue(PAUSE)
}

/// Takes the operator through its paces, and returns what it did.
pub async fn run(client: Client) -> Vec<String> {
    let maps = Api::<ConfigMap>::default_namespaced(client.clone());
    let secrets = Api::<Secret>::default_namespaced(client.clone());
    let accounts = Api::<ServiceAccount>::default_namespaced(client.clone());
    let (notes, mut heard) = mpsc::unbounded_channel();
    let (stop, stopped) = oneshot::channel::<()>();
    let controller = Controller::new(maps.clone(), watcher::Config::default())
        .owns(secrets.clone(), watcher::Config::default())
        .watches(accounts.clone(), watcher::Config::default(), |account| {
            Some(ObjectRef::new(&account.name_any()).within(&account.namespace()?))
        })
        .with_config(Config::default().concurrency(2))
        .graceful_shutdown_on(stopped.map(drop));
    let store = controller.store();
    let context = Arc::new(Context { client, notes, said: Mutex::default() });
    let outcomes = tokio::spawn(controller.run(reconcile, on_error, context).collect::<Vec<_>>());

    let mut log = Vec::new();
    let mut hear = async |count| {
        for _ in 0..count {
            log.push(tokio::time::timeout(Duration::from_secs(20), heard.recv()).await.unwrap().unwrap());
        }
    };
    let post = Default::default();
    let create = async |name| maps.create(&post, &ConfigMap { metadata: named(name), ..Default::default() }).await;
    // The pauses let the reconciles of one step end, so that only the next step can cause the next note.
    create("parent").await.unwrap();
    hear(1).await;
    tokio::time::sleep(2 * PAUSE).await;
    secrets.delete("child", &Default::default()).await.unwrap();
    hear(1).await;
    tokio::time::sleep(2 * PAUSE).await;
    accounts.create(&post, &ServiceAccount { metadata: named("parent"), ..Default::default() }).await.unwrap();
    hear(1).await;
    maps.delete("parent", &Default::default()).await.unwrap();
    hear(1).await;
    create("flaky").await.unwrap();
    hear(4).await;
    create("slow").await.unwrap();
    hear(1).await;
    stop.send(()).unwrap();
    let outcomes = outcomes.await.unwrap();
    log.extend(heard.try_recv());
    log.extend(outcomes.iter().filter_map(|outcome| match outcome {
        Err(Error::ReconcilerFailed(finalizer::Error::ApplyFailed(_), key)) => Some(format!("reported {}", key.name)),
        _ => None,
    }));
    let left: BTreeSet<_> = store.state().iter().map(|object| object.name_any()).collect();
    log.push(format!("left {}", Vec::from_iter(left).join(",")));
    log
}
