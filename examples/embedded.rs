//! An agent for one Node on a metered link, on one thread.
//!
//! It mirrors the Node's Pods and only the ConfigMaps and Secrets that they name, and keeps them in a folder, so that it
//! can start with no server. The replica that holds the Lease `default/edge-agent-NODE` writes the versions of those
//! into an annotation on each Pod. SIGTERM or Ctrl-C finishes the writes in progress, and hands the Lease over.

#[path = "common/lease.rs"]
mod lease;
#[expect(dead_code, reason = "only the peak RSS is reported")]
#[path = "common/process.rs"]
mod process;

use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use kube::{Api, Client, Resource, api::Patch};
use kube_informer::{
    CacheFile, Collection, DynamicSet, Error, ErrorKind, Event, EventHandler, Index, Informer, InformerFactory, Object,
    Paths, Registration, Store, object_key,
    workqueue::{Next, WorkQueue},
};
use serde_json::json;
use std::{collections::BTreeSet, path::PathBuf, process::ExitCode, sync::Arc, time::Duration};

/// Where the agent writes the versions of what a Pod names.
pub const ANNOTATION: &str = "example.com/config-versions";
const WORKERS: usize = 2;
/// A worker rests this long after a write, so that a change to a popular ConfigMap does not fill the link.
const PAUSE: Duration = Duration::from_millis(100);
/// Both are within the time that a Lease lasts after its holder has stepped down.
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Where the agent says what it sees and does.
pub type Report = Arc<dyn Fn(String) + Send + Sync>;

/// What the command line gives.
#[derive(Debug)]
pub struct Settings {
    /// The Node whose Pods are mirrored.
    pub node: String,
    /// What tells this replica from the others.
    pub replica: String,
    /// A folder that only this replica uses.
    pub folder: PathBuf,
    /// What tells this cluster from others, for the cache files.
    pub cluster: String,
}

/// The objects of one kind that the Pods name.
struct Referenced<K> {
    set: DynamicSet<K>,
    paths: Paths,
    _holding: Registration,
    _waking: Registration,
}

/// What a file says is good enough to report, but another leader may have written since.
#[derive(Clone, Copy)]
enum Trust {
    Files,
    OnlyTheServer,
}

fn names<'a>(pod: &'a Object<Pod>, paths: &Paths) -> BTreeSet<std::borrow::Cow<'a, str>> {
    pod.select(paths).into_iter().filter_map(|name| name.as_str()).filter(|name| !name.is_empty()).collect()
}

fn keys(pod: &Object<Pod>, paths: &Paths) -> Vec<String> {
    names(pod, paths).iter().map(|name| object_key(pod.namespace(), name)).collect()
}

impl<K: Resource<DynamicType = ()> + 'static> Referenced<K> {
    fn new(factory: &InformerFactory, pods: &Informer<Pod>, queue: &WorkQueue, paths: Paths) -> Result<Self, Error> {
        let (set, named) = (factory.dynamic_set::<K>(), paths.clone());
        let _holding = set.hold_for(pods, move |pod| {
            let one = |name| Collection::new().namespaces(pod.namespace()).named(name);
            names(pod, &named).into_iter().map(one).collect::<Vec<_>>()
        })?;

        // A change to one of them wakes the Pods that name it.
        let (store, named) = (pods.store(), paths.clone());
        store.add_index(K::plural(&()), Index::new(move |pod| keys(pod, &named)))?;
        let users = move |object: &Object<K>| store.index_keys(&K::plural(&()), object.key()).unwrap_or_default();
        let _waking = set.add_event_handler(EventHandler::enqueue_with(queue, users))?;
        Ok(Self { set, paths, _holding, _waking })
    }

    /// Fails for an object that is not known yet, and so never calls that one absent.
    fn versions(&self, pod: &Object<Pod>, trust: Trust) -> Result<Vec<String>, Error> {
        let version = |key: String| {
            let object = match trust {
                Trust::Files => self.set.get(&key)?,
                Trust::OnlyTheServer => self.set.get_checked(&key)?,
            };
            let version = object.as_ref().and_then(Object::resource_version).unwrap_or("absent".into());
            Ok(format!("{}/{key}@{version}", K::plural(&())))
        };
        keys(pod, &self.paths).into_iter().map(version).collect()
    }
}

/// Where a Pod names a `configMap` or a `secret`. `own` has the places that differ between the two.
fn reference_paths(kind: &str, own: &[&str]) -> Result<Paths, Error> {
    let in_containers = ["containers", "initContainers", "ephemeralContainers"].into_iter().flat_map(|list| {
        [
            format!("/spec/{list}/*/env/*/valueFrom/{kind}KeyRef/name"),
            format!("/spec/{list}/*/envFrom/*/{kind}Ref/name"),
        ]
    });
    let projected = format!("/spec/volumes/*/projected/sources/*/{kind}/name");
    Paths::new(in_containers.chain([projected]).chain(own.iter().map(|path| path.to_string())))
}

struct Agent {
    client: Client,
    pods: Store<Pod>,
    maps: Referenced<ConfigMap>,
    secrets: Referenced<Secret>,
    report: Report,
}

impl Agent {
    fn versions(&self, pod: &Object<Pod>, trust: Trust) -> Result<String, Error> {
        Ok([self.maps.versions(pod, trust)?, self.secrets.versions(pod, trust)?].concat().join(","))
    }

    /// Reads everything once, from the server or from the folder. Like `lead`, it fails only because of the shutdown.
    async fn take_stock(&self, factory: &InformerFactory, folder: &std::path::Path) -> Result<(), Error> {
        // A crash may have left files that no Pod names any more.
        if let Err(error) = factory.remove_unused_cache_files(folder).await {
            eprintln!("{error}");
        }
        tokio::try_join!(self.maps.set.wait_for_sync(), self.secrets.set.wait_for_sync())?;
        for pod in self.pods.list() {
            (self.report)(format!(
                "{} has {}",
                pod.key(),
                self.versions(&pod, Trust::Files).unwrap_or_else(|error| error.to_string())
            ));
        }
        (self.report)("ready".into());
        Ok(())
    }

    async fn reconcile(&self, key: String) -> Result<Next, Failure> {
        let Some(pod) = self.pods.get(&key) else { return Ok(Next::Done) };
        let versions = match self.versions(&pod, Trust::OnlyTheServer) {
            Ok(versions) if pod.annotation(ANNOTATION).unwrap_or_default() == versions => return Ok(Next::Done),
            Ok(versions) => versions,
            // It is on its way. If it turns out not to exist, no event will say so.
            Err(error) if error.kind() == ErrorKind::NotCurrent => return Ok(Next::After(Duration::from_secs(1))),
            Err(error) => return Err(error.into()),
        };
        // With the resourceVersion, a new leader whose cache is behind cannot repeat the old one's write.
        let metadata = json!({"resourceVersion": pod.resource_version(), "annotations": {ANNOTATION: versions}});
        let (patch, params) = (Patch::Merge(json!({"metadata": metadata})), Default::default());
        let api = Api::<Pod>::namespaced(self.client.clone(), pod.namespace().unwrap_or_default());
        match tokio::time::timeout(WRITE_TIMEOUT, api.patch_metadata(pod.name(), &params, &patch)).await? {
            Ok(_) => (self.report)(format!("{key} stamped with {versions}")),
            // The Pod has changed or gone, and that event brings the key back.
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {}
            Err(kube::Error::Api(status)) if status.code == 422 => return Ok(Next::GiveUp(status.message)),
            Err(error) => return Err(error.into()),
        }
        tokio::time::sleep(PAUSE).await;
        Ok(Next::Done)
    }

    /// Works while it has the Lease. A standby's keys wait in its queue, so a hand-over loses none.
    async fn lead(&self, election: &mut lease::Election, queue: &WorkQueue) -> Result<(), Error> {
        while !queue.is_shutting_down() {
            (self.report)("standing by".into());
            election.win().await?;
            (self.report)("leading".into());
            queue.run_until(WORKERS, election.keep(), |key| self.reconcile(key)).await;
        }
        Ok(())
    }
}

/// Runs the agent until `stop` ends.
///
/// # Errors
///
/// If the shutdown overruns its deadline.
pub async fn run(client: Client, settings: Settings, report: Report, stop: impl Future) -> Result<(), Error> {
    let Settings { node, replica, folder, cluster } = settings;
    let files = CacheFile::in_folder(&folder, cluster).allow_secrets(true);
    let on_node = format!("spec.nodeName={node}");
    let factory = InformerFactory::builder(client.clone())
        .metered()
        .configure(|informer| informer.strip_managed_fields().on_error(|error| eprintln!("{error}")))
        .kind(saved::<Pod>(&files).configure(move |pods| pods.fields(&on_node)))
        .kind(saved::<ConfigMap>(&files))
        .kind(saved::<Secret>(&files))
        .build();

    let (pods, queue) = (factory.informer::<Pod>()?, WorkQueue::builder().name("pods").build());
    factory.attach(&queue);
    let maps = reference_paths("configMap", &["/spec/volumes/*/configMap/name"])?;
    let secrets = reference_paths("secret", &["/spec/volumes/*/secret/secretName", "/spec/imagePullSecrets/*/name"])?;
    let (maps, secrets) =
        (Referenced::new(&factory, &pods, &queue, maps)?, Referenced::new(&factory, &pods, &queue, secrets)?);
    let _waking = pods.add_event_handler(EventHandler::enqueue(&queue))?;
    let _reporting = (report_changes(&maps.set, report.clone())?, report_changes(&secrets.set, report.clone())?);
    let mut election = lease::Election::new(client.clone(), &factory, format!("edge-agent-{node}"), replica)?;
    let agent = Agent { client, pods: pods.store(), maps, secrets, report };
    factory.start();

    // The workers outlive the shutdown, and finish their keys.
    let work = async {
        _ = tokio::join!(agent.take_stock(&factory, &folder), agent.lead(&mut election, &queue));
        std::future::pending().await
    };
    let shutdown = async {
        stop.await;
        factory.shutdown_without_drain(SHUTDOWN_TIMEOUT).await
    };
    let outcome = tokio::select! {
        outcome = shutdown => outcome,
        never = work => never,
    };
    // A write that was cut off may still land, so then the Lease is left to run out.
    if outcome.is_ok() {
        election.resign().await;
    }
    outcome
}

fn saved<K: Resource<DynamicType = ()> + 'static>(files: &CacheFile) -> Collection<K> {
    let files = files.clone();
    Collection::new().configure(move |informer| informer.cache_file(files.clone()))
}

fn report_changes<K: Resource<DynamicType = ()> + 'static>(
    set: &DynamicSet<K>,
    report: Report,
) -> Result<Registration, Error> {
    set.add_event_handler(EventHandler::new().on_event(move |event| match event {
        Event::Added { object, .. } => report(format!("{}/{} came", K::plural(&()), object.key())),
        Event::Deleted { object, .. } => report(format!("{}/{} went", K::plural(&()), object.key())),
        _ => {}
    }))
}

#[cfg(unix)]
fn termination() -> std::io::Result<impl Future> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn termination() -> std::io::Result<impl Future> {
    Ok(tokio::signal::ctrl_c())
}

/// Runs the agent on the cluster in `KUBECONFIG`, until a signal comes.
///
/// # Errors
///
/// For wrong arguments or a bad configuration, and as for [`run`].
pub async fn run_from_arguments(arguments: Vec<String>) -> Result<(), Failure> {
    let [node, replica, folder] = <[_; 3]>::try_from(arguments).map_err(|_| "usage: embedded NODE REPLICA FOLDER")?;
    let stop = termination()?;
    std::fs::create_dir_all(&folder).map_err(|error| format!("cannot make the folder {folder}: {error}"))?;
    let config = kube::Config::infer().await?;
    let settings = Settings { node, replica, folder: folder.into(), cluster: config.cluster_url.to_string() };
    Ok(run(config.try_into()?, settings, Arc::new(|line| println!("{line}")), stop).await?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let outcome =
        run_from_arguments(std::env::args().skip(1).collect()).await.inspect_err(|error| eprintln!("{error}"));
    println!("peak RSS: {} bytes", process::peak_rss());
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
