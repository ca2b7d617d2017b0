//! Seeded collections of invented objects, and endless changes to them.

mod custom;
mod nodes;
mod pods;
mod text;

use std::fmt;

use fastrand::Rng;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube_client::core::{ApiResource, GroupVersionKind};

use super::{
    encode::{EPOCH, suffix, timestamp},
    server::ApiServer,
};

// A generator marks the places that change with these control characters, so that a change is a splice.
/// Before each time that the main heartbeat sets.
const BEAT: char = '\u{1}';
/// Before each time that a second writer's heartbeat sets.
const OTHER_BEAT: char = '\u{2}';
/// In place of the resourceVersion's digits.
const VERSION: char = '\u{3}';
/// After the last label.
const LABEL: char = '\u{4}';
/// After an element of the array that grows and shrinks.
const ELEMENT: char = '\u{5}';

trait Generator: Send + Sync {
    /// The name depends on `index` alone. `rng` decides whatever differs when an object is created again.
    fn object(&self, index: usize, rng: &mut Rng, created: u64, now: u64) -> Draft;
    fn element(&self, rng: &mut Rng, now: u64) -> String;
}

struct Draft {
    namespace: Option<String>,
    name: String,
    marked_json: String,
}

struct Object {
    namespace: Option<String>,
    name: String,
    json: Vec<u8>,
    marks: Vec<Mark>,
}

struct Mark {
    kind: char,
    at: usize,
    /// How many bytes have been put here.
    length: usize,
}

/// A collection of invented objects, about as large and as varied as real ones, and an endless stream of changes.
///
/// The same seed and size give the same bytes within one release of this crate. Keys are in a real server's order.
pub struct Workload {
    resource: ApiResource,
    generator: Box<dyn Generator>,
    objects: Vec<Object>,
    rng: Rng,
    version: u64,
    millis: u64,
    /// The object that the last change deleted and the next will create again.
    deleted: Option<usize>,
    heartbeats_only: bool,
}

/// One change to a [`Workload`].
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change<'a> {
    /// The JSON of an object that was created.
    Create(&'a [u8]),
    /// The JSON of an object after an update.
    Update(&'a [u8]),
    /// An object was deleted. The next change creates it again under a new UID.
    Delete {
        /// Its namespace, if it had one.
        namespace: Option<&'a str>,
        /// Its name.
        name: &'a str,
    },
}

impl Workload {
    /// Nodes of about 16 KB, in several pools on two providers, each with 20 to 50 images out of 1,000.
    pub fn nodes(seed: u64, count: usize) -> Self {
        Self::new(ApiResource::erase::<Node>(&()), nodes::Nodes::new(seed), seed, count)
    }

    /// Pods of about 7 KB, from many workloads in many namespaces.
    pub fn pods(seed: u64, count: usize) -> Self {
        Self::new(ApiResource::erase::<Pod>(&()), pods::Pods { seed, workloads: count / 2 + 1 }, seed, count)
    }

    /// Cluster-scoped `queues.messaging.example.com` of about 5 KB, with a last-applied annotation.
    pub fn custom_resources(seed: u64, count: usize) -> Self {
        let kind = GroupVersionKind::gvk("messaging.example.com", "v1", "Queue");
        Self::new(ApiResource::from_gvk(&kind), custom::Queues { seed }, seed, count)
    }

    fn new(resource: ApiResource, generator: impl Generator + 'static, seed: u64, count: usize) -> Self {
        let mut workload = Self {
            resource,
            generator: Box::new(generator),
            objects: Vec::with_capacity(count),
            rng: Rng::with_seed(seed),
            version: 1,
            millis: EPOCH * 1000,
            deleted: None,
            heartbeats_only: false,
        };
        for index in 0..count {
            let created = EPOCH - workload.rng.u64(3600..90 * 86_400);
            let object = workload.generate(index, created);
            workload.objects.push(object);
            workload.stamp(index);
        }
        workload
    }

    /// Makes every change a heartbeat, which sets a few times and nothing else.
    ///
    /// Otherwise about 7% of changes add or remove an array element, 4% a label, and 1% delete an object.
    #[must_use]
    pub fn heartbeats_only(mut self) -> Self {
        self.heartbeats_only = true;
        self
    }

    /// The resource that the objects belong to.
    pub fn resource(&self) -> &ApiResource {
        &self.resource
    }

    /// The JSON of each object, after the changes so far. Versions count up from 2, as on a new server.
    pub fn objects(&self) -> impl Iterator<Item = &[u8]> {
        self.objects.iter().enumerate().filter(|(index, _)| self.deleted != Some(*index)).map(|(_, o)| &o.json[..])
    }

    /// Writes every object to a server, and returns the server's resourceVersion afterwards.
    ///
    /// # Panics
    /// If the resource has been removed from the server.
    pub fn load(&self, server: &ApiServer) -> u64 {
        for json in self.objects() {
            server.put_raw(&self.resource, json).expect("the workload's resource is served");
        }
        server.resource_version()
    }

    /// Makes the next change on a server too, and returns the server's resourceVersion afterwards.
    ///
    /// # Panics
    /// If the workload is empty, or its resource has been removed from the server.
    pub fn apply_next(&mut self, server: &ApiServer) -> u64 {
        let resource = self.resource.clone();
        match self.next_change() {
            Change::Create(json) | Change::Update(json) => {
                server.put_raw(&resource, json).expect("the workload's resource is served")
            }
            // The test may have deleted the object itself, or restored a backup without it.
            Change::Delete { namespace, name } => {
                server.delete_raw(&resource, namespace, name).unwrap_or_else(|_| server.resource_version())
            }
        }
    }

    /// Makes the next change and returns it.
    ///
    /// # Panics
    /// If the workload is empty.
    pub fn next_change(&mut self) -> Change<'_> {
        assert!(!self.objects.is_empty(), "an empty workload has no changes");
        // Each object changes about once in five minutes.
        self.millis += (300_000 / self.objects.len() as u64).max(1);
        let now = self.millis / 1000;
        if let Some(index) = self.deleted.take() {
            self.objects[index] = self.generate(index, now);
            return Change::Create(self.stamp(index));
        }

        let index = self.rng.u64(..self.objects.len() as u64) as usize;
        let rng = &mut self.rng;
        match rng.u8(if self.heartbeats_only { 12..100 } else { 0..100 }) {
            0 => {
                self.version += 1;
                self.deleted = Some(index);
                let object = &self.objects[index];
                return Change::Delete { namespace: object.namespace.as_deref(), name: &object.name };
            }
            1..5 => self.objects[index].toggle(LABEL, format!(r#","workload.example.com/wave":"{}""#, suffix(rng, 4))),
            5..12 => self.objects[index].toggle(ELEMENT, format!(",{}", self.generator.element(rng, now))),
            12..50 => self.objects[index].beat(OTHER_BEAT, now),
            _ => self.objects[index].beat(BEAT, now),
        }
        Change::Update(self.stamp(index))
    }

    fn generate(&mut self, index: usize, created: u64) -> Object {
        let Draft { namespace, name, marked_json } =
            self.generator.object(index, &mut self.rng, created, self.millis / 1000);
        let (marked, mut from) = (marked_json.as_bytes(), 0);
        // The spare room saves a doubling at the first splice.
        let (mut json, mut marks) = (Vec::with_capacity(marked.len() + 320), Vec::new());
        let mut at = 0;
        while at < marked.len() {
            if marked[at] < b' ' {
                json.extend_from_slice(&marked[from..at]);
                marks.push(Mark { kind: marked[at].into(), at: json.len(), length: 0 });
                from = at + 1;
            }
            at += 1;
        }
        json.extend_from_slice(&marked[from..]);
        Object { namespace, name, json, marks }
    }

    fn stamp(&mut self, index: usize) -> &[u8] {
        self.version += 1;
        self.objects[index].fill(VERSION, &self.version.to_string());
        &self.objects[index].json
    }
}

impl Object {
    fn fill(&mut self, kind: char, text: &str) {
        let index = self.marks.iter().position(|mark| mark.kind == kind).expect("generators place every mark");
        let Mark { at, length, .. } = self.marks[index];
        self.json.splice(at..at + length, text.bytes());
        self.marks[index].length = text.len();
        self.marks[index + 1..].iter_mut().for_each(|mark| mark.at = mark.at + text.len() - length);
    }

    fn toggle(&mut self, kind: char, text: String) {
        let present = self.marks.iter().any(|mark| mark.kind == kind && mark.length > 0);
        self.fill(kind, if present { "" } else { &text });
    }

    fn beat(&mut self, kind: char, now: u64) {
        let kind = if self.marks.iter().any(|mark| mark.kind == kind) { kind } else { BEAT };
        let time = timestamp(now);
        for mark in self.marks.iter().filter(|mark| mark.kind == kind) {
            self.json[mark.at..mark.at + time.len()].copy_from_slice(time.as_bytes());
        }
    }
}

impl fmt::Debug for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Workload")
            .field("kind", &self.resource.kind)
            .field("objects", &self.objects.len())
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Change<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Create(json) => write!(f, "Create({} bytes)", json.len()),
            Self::Update(json) => write!(f, "Update({} bytes)", json.len()),
            Self::Delete { namespace, name } => write!(f, "Delete({namespace:?}, {name:?})"),
        }
    }
}
