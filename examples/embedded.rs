//! Three controllers over one factory on one thread, as on an edge device. It only reads the cluster in `KUBECONFIG`.
//!
//! SIGTERM or Ctrl-C stops intake, finishes the work in progress, drains the queues and exits. SIGHUP restarts one
//! controller and its informer. `--stuck` adds a handler that never returns, for the deadline to name.

#[expect(dead_code, reason = "only the peak RSS is reported")]
#[path = "common/process.rs"]
mod process;

use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use kube::{Client, core::PartialObjectMeta};
use kube_informer::{
    Collection, Error, EventHandler, Index, Informer, InformerFactory, ListenerOptions, Object, Paths, Registration,
    workqueue::WorkQueue,
};
use std::{pin::pin, process::ExitCode, sync::Arc, time::Duration};
use tokio::task::JoinHandle;

/// Within the 30 s that Kubernetes allows between SIGTERM and SIGKILL.
pub const DEADLINE: Duration = Duration::from_secs(10);

/// Where the controllers put their findings.
pub type Report = Arc<dyn Fn(String) + Send + Sync>;

/// What a signal asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Command {
    /// Restarts the config controller and its informer.
    RestartConfig,
    /// Shuts everything down.
    Stop,
}

/// A handler that fills a queue, and the workers that empty it.
struct Controller {
    queue: WorkQueue,
    handler: Registration,
    workers: JoinHandle<()>,
}

impl Controller {
    fn start<K: 'static>(
        factory: &InformerFactory,
        name: &'static str,
        informer: &Informer<K>,
        handler: impl FnOnce(&WorkQueue) -> EventHandler<K>,
        options: ListenerOptions<K>,
        reconcile: impl Fn(&str) -> Result<(), Error> + Send + 'static,
    ) -> Result<Self, Error> {
        let queue = WorkQueue::builder().name(name).build();
        factory.attach(&queue);
        // No event comes before the informer has synced, so a controller that reads only that one need not wait.
        let handler = informer.add_event_handler(handler(&queue).options(options.name(name)))?;
        let workers = tokio::spawn(queue.run(2, move |key| std::future::ready(reconcile(&key))));
        Ok(Self { queue, handler, workers })
    }

    /// The same order as the factory's shutdown, for this controller alone.
    async fn stop(self) {
        self.handler.shutdown().await;
        self.queue.shut_down_with_drain().await;
        _ = self.workers.await;
    }
}

fn text<K>(object: &Object<K>, pointer: &str) -> Option<String> {
    Some(object.get(pointer)?.as_str()?.into_owned())
}

/// Says whether each Node takes new Pods. Heartbeats never wake it.
fn scheduling(factory: &InformerFactory, report: Report) -> Result<Controller, Error> {
    let nodes = factory.informer::<Node>()?;
    let (store, options) = (nodes.store(), ListenerOptions::new().only(Paths::new(["/spec/unschedulable"])?));
    Controller::start(factory, "scheduling", &nodes, EventHandler::enqueue, options, move |key| {
        let state = match store.get(key) {
            None => "gone",
            Some(node) if node.get("/spec/unschedulable").and_then(|flag| flag.as_bool()) == Some(true) => "cordoned",
            Some(_) => "schedulable",
        };
        report(format!("node {key} is {state}"));
        Ok(())
    })
}

/// Counts the Pods of each Node. Its keys are the names of Nodes.
fn placement(factory: &InformerFactory, report: Report) -> Result<Controller, Error> {
    let node_name = Paths::new(["/spec/nodeName"])?;
    let by_node = Index::paths(node_name.clone());
    let pods =
        factory.informer_for(&Collection::<Pod>::new().configure(move |pods| pods.index("node", by_node.clone())))?;
    let handler = |queue: &WorkQueue| EventHandler::enqueue_with(queue, |pod| text(pod, "/spec/nodeName"));
    let store = pods.store();
    Controller::start(factory, "placement", &pods, handler, ListenerOptions::new().only(node_name), move |node| {
        report(format!("node {node} has {} pods", store.by_index("node", node)?.len()));
        Ok(())
    })
}

/// Notes each version of each ConfigMap. It watches only their metadata.
fn config(factory: &InformerFactory, report: Report) -> Result<Controller, Error> {
    let maps = factory.informer::<PartialObjectMeta<ConfigMap>>()?;
    let store = maps.store();
    Controller::start(factory, "config", &maps, EventHandler::enqueue, ListenerOptions::new(), move |key| {
        let version = store.get(key).and_then(|map| text(&map, "/metadata/resourceVersion"));
        report(format!("config {key} is {}", version.map_or("gone".into(), |version| format!("at {version}"))));
        Ok(())
    })
}

/// Runs the controllers until it is told to stop.
///
/// # Errors
///
/// If the shutdown overruns its deadline.
pub async fn run(
    client: Client,
    report: Report,
    commands: impl Stream<Item = Command>,
    with_stuck_handler: bool,
) -> Result<(), Error> {
    let factory = InformerFactory::builder(client)
        .configure(|informer| informer.strip_managed_fields().on_error(|error| eprintln!("{error}")))
        .build();
    let mut controllers = vec![scheduling(&factory, report.clone())?, placement(&factory, report.clone())?];
    let mut restartable = config(&factory, report.clone())?;
    let stuck = EventHandler::new().options(ListenerOptions::new().name("stuck"));
    let stuck = stuck.on_event_async(|_| std::future::pending());
    let _stuck = with_stuck_handler.then(|| factory.informer::<Node>()?.add_event_handler(stuck)).transpose()?;
    factory.start();

    let mut commands = pin!(commands);
    while commands.next().await == Some(Command::RestartConfig) {
        restartable.stop().await;
        factory.remove(&factory.informer::<PartialObjectMeta<ConfigMap>>()?);
        restartable = config(&factory, report.clone())?;
        factory.start();
    }

    // The controllers stay alive until here: dropping a registration would cut its callback off.
    let outcome = factory.shutdown_within(DEADLINE).await;
    controllers.push(restartable);
    for controller in controllers {
        controller.workers.abort();
        _ = controller.workers.await;
    }
    outcome
}

#[cfg(unix)]
fn signals() -> std::io::Result<impl Stream<Item = Command>> {
    use tokio::signal::unix::{SignalKind, signal};
    let on = |kind, command| {
        let mut signal = signal(kind)?;
        std::io::Result::Ok(futures::stream::poll_fn(move |cx| signal.poll_recv(cx)).map(move |()| command))
    };
    Ok(futures::stream::select_all([
        on(SignalKind::terminate(), Command::Stop)?,
        on(SignalKind::interrupt(), Command::Stop)?,
        on(SignalKind::hangup(), Command::RestartConfig)?,
    ]))
}

#[cfg(not(unix))]
fn signals() -> std::io::Result<impl Stream<Item = Command>> {
    Ok(futures::stream::once(tokio::signal::ctrl_c()).map(|_| Command::Stop))
}

async fn run_from_arguments() -> Result<(), Box<dyn std::error::Error>> {
    let with_stuck_handler = match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => false,
        [flag] if flag == "--stuck" => true,
        _ => return Err("usage: embedded [--stuck]".into()),
    };
    let commands = signals()?;
    let client = Client::try_default().await?;
    Ok(run(client, Arc::new(|line| println!("{line}")), commands, with_stuck_handler).await?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let outcome = run_from_arguments().await.inspect_err(|error| eprintln!("{error}"));
    println!("peak RSS: {} bytes", process::peak_rss());
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
