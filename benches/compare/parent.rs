//! The parent's side: a collection served on loopback, and a contender's process to question.

use crate::protocol::{CHILD_FLAG, Contender, Goal, Job, Report, Source};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ApiResource;
use kube_informer::testing::{ApiServer, Listening, WatchAction, Workload};
use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, Command, Stdio},
    sync::mpsc::{self, Receiver},
    time::Duration,
};
use tokio::runtime::Runtime;

const SEED: u64 = 1;
const PATIENCE: Duration = Duration::from_secs(180);

type Change = Box<dyn FnMut(&ApiServer) + Send>;

#[derive(Clone, Copy)]
pub enum Data {
    Nodes,
    Pods,
    /// Pods that stay as they are, beside others that come and go.
    PodLives,
    CustomResources,
    /// ConfigMaps with this many random characters, so that they have next to nothing in common.
    Random(usize),
}

/// A collection, and a thread that serves it. The same arguments give the same objects and changes.
pub struct Served {
    pub server: ApiServer,
    pub source: Source,
    /// In the objects at the start.
    pub json_bytes: f64,
    change: Change,
    _listening: Listening,
    runtime: Runtime,
}

impl Served {
    /// With the workload's usual mix of changes, deletions included.
    pub fn new(data: Data, objects: usize) -> Self {
        Self::with(data, objects, |workload| workload)
    }

    /// With changes that are all updates.
    pub fn steady(data: Data, objects: usize) -> Self {
        Self::with(data, objects, Workload::heartbeats_only)
    }

    /// These objects, which never change.
    pub fn of(resource: ApiResource, objects: &[&str]) -> Self {
        let server = ApiServer::new();
        objects.iter().for_each(|json| _ = server.put_raw(&resource, json).expect("an object with a name"));
        Self::serve(server, resource, Box::new(|_| ()))
    }

    fn with(data: Data, objects: usize, adjust: fn(Workload) -> Workload) -> Self {
        let server = ApiServer::new();
        server.set_history(usize::MAX).set_bookmark_interval(None);
        let load = |workload| -> (_, Change) {
            let mut workload = adjust(workload);
            workload.load(&server);
            (workload.resource().clone(), Box::new(move |server| _ = workload.apply_next(server)))
        };
        let (resource, change) = match data {
            Data::Nodes => load(Workload::nodes(SEED, objects)),
            Data::Pods => load(Workload::pods(SEED, objects)),
            Data::PodLives => {
                let (resource, _) = load(Workload::pods(SEED, objects));
                (resource, Box::new(crate::pod_lives::changes(Workload::pods(SEED, objects))) as _)
            }
            Data::CustomResources => load(Workload::custom_resources(SEED, objects)),
            Data::Random(len) => {
                let mut write = random_config_maps(objects, len);
                (0..objects).for_each(|_| write(&server));
                (ApiResource::erase::<ConfigMap>(&()), Box::new(write) as _)
            }
        };
        Self::serve(server, resource, change)
    }

    fn serve(server: ApiServer, resource: ApiResource, change: Change) -> Self {
        let lengths: Vec<_> = server.list_raw(&resource).iter().map(Vec::len).collect();
        let (objects, json_bytes) = (lengths.len(), lengths.iter().sum::<usize>() as f64);
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a runtime");
        let listening = runtime.block_on(server.listen()).expect("a port on loopback");
        let source =
            Source { url: Some(format!("http://{}", listening.addr())), resource, labels: String::new(), objects };
        Self { server, source, json_bytes, change, _listening: listening, runtime }
    }

    pub fn change(&mut self) {
        (self.change)(&self.server);
    }

    /// Makes the changes while the server's thread is held, so that they reach the client as fast as it reads.
    pub fn burst(&mut self, changes: usize) {
        self.while_held(|served| (0..changes).for_each(|_| served.change()));
    }

    /// Expires the watch, and makes changes that only the relist can bring.
    pub fn force_relist_of(&mut self, changes: usize) {
        self.await_watch();
        self.while_held(|served| {
            served.server.on_watches(WatchAction::Expire);
            (0..changes).for_each(|_| served.change());
        });
    }

    fn while_held(&mut self, action: impl FnOnce(&mut Self)) {
        let (release, released) = mpsc::channel::<()>();
        let (hold, held) = mpsc::channel();
        self.runtime.spawn(async move { (hold.send(()), released.recv()) });
        held.recv().expect("the server's thread is running");
        action(self);
        drop(release);
    }

    /// Waits for the watch that follows a sync.
    pub fn await_watch(&self) {
        let start = std::time::Instant::now();
        while self.server.open_watches() == 0 {
            assert!(start.elapsed() < PATIENCE, "the contender opened no watch");
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Expires the watch, and makes one change that only the relist can bring.
    pub fn force_relist(&mut self) {
        self.await_watch();
        self.server.on_watches(WatchAction::Expire);
        self.change();
    }

    pub fn len(&self) -> usize {
        self.server.list_raw(&self.source.resource).len()
    }
}

/// Each call writes the next object, and after the last the first again.
fn random_config_maps(objects: usize, len: usize) -> impl FnMut(&ApiServer) + Send + use<> {
    let (mut rng, mut step, resource) = (fastrand::Rng::with_seed(SEED), 0, ApiResource::erase::<ConfigMap>(&()));
    move |server| {
        let (index, text) =
            (step % objects, std::iter::repeat_with(|| rng.alphanumeric()).take(len).collect::<String>());
        let (namespace, uid) = (index % 100, fastrand::Rng::with_seed(index as u64).u128(..));
        let json = format!(
            r#"{{"kind":"ConfigMap","apiVersion":"v1","metadata":{{"name":"map-{index:07}","namespace":"team-{namespace}","uid":"{uid:032x}"}},"data":{{"value":"{text}"}}}}"#
        );
        server.put_raw(&resource, json).expect("a valid object");
        step += 1;
    }
}

/// A contender's process. It ends when this is dropped.
pub struct Running {
    child: Child,
    lines: Receiver<String>,
    contender: Contender,
}

impl Running {
    pub fn start(contender: Contender, served: &Served) -> Self {
        Self::with(Job { contender, sources: vec![served.source.clone()], cache_file: None })
    }

    pub fn with(job: Job) -> Self {
        let mut child = Command::new(std::env::current_exe().expect("the path of this program"))
            .args([CHILD_FLAG, &serde_json::to_string(&job).expect("a job is JSON")])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("this program starts again");
        let (output, (sender, lines)) = (BufReader::new(child.stdout.take().expect("a pipe")), mpsc::channel());
        std::thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Self { child, lines, contender: job.contender }
    }

    /// The report once it has synced and handled this many changes in all.
    pub fn after(&mut self, changes: usize) -> Report {
        self.reach(Goal { changes, arrivals: 0 })
    }

    pub fn reach(&mut self, goal: Goal) -> Report {
        let goal = serde_json::to_string(&goal).expect("a goal is JSON");
        writeln!(self.child.stdin.as_ref().expect("a pipe"), "{goal}").expect("the contender is running");
        let line = self.lines.recv_timeout(PATIENCE);
        let line = line.unwrap_or_else(|error| panic!("{:?} did not reach {goal}: {error}", self.contender));
        serde_json::from_str(&line).expect("a report from the contender")
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
