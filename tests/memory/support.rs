//! Measuring, and the objects that the tests share.

use crate::heap;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client, api::ApiResource};
use kube_informer::{
    Informer, InformerBuilder, Listener,
    testing::{ApiServer, Workload},
};
use std::time::Duration;

pub const KB: isize = 1000;
pub const MB: isize = 1000 * KB;
/// The server remembers this many changes, so a test settles at least this often.
pub const BATCH: usize = 20;
pub const MINUTE: Duration = Duration::from_secs(60);

/// The server shares the test's thread and is counted with it, so it is told to remember little.
pub fn server() -> (ApiServer, Client) {
    let server = crate::seeded::server();
    server.set_request_log(0).set_history(BATCH);
    let client = server.client();
    (server, client)
}

/// On paused time a sleep ends only once every task is idle.
pub async fn settle() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}

/// Calls `write` for each item, letting the watch keep up.
pub async fn paced<T>(items: impl IntoIterator<Item = T>, mut write: impl FnMut(T)) {
    for (count, item) in items.into_iter().enumerate() {
        write(item);
        if (count + 1) % BATCH == 0 {
            settle().await;
        }
    }
    settle().await;
}

pub async fn change(workload: &mut Workload, server: &ApiServer, changes: usize) {
    paced(0..changes, |_| _ = workload.apply_next(server)).await;
}

pub fn config_maps() -> ApiResource {
    ApiResource::erase::<ConfigMap>(&())
}

/// A ConfigMap in the namespace `default`. `data` is JSON.
pub fn config_map(name: &str, data: &str) -> String {
    format!(
        r#"{{"kind":"ConfigMap","apiVersion":"v1","metadata":{{"name":"{name}","namespace":"default","uid":"{name}"}},"data":{data}}}"#
    )
}

pub fn put(server: &ApiServer, name: &str, data: &str) {
    server.put_raw(&config_maps(), config_map(name, data)).unwrap();
}

/// Write number `step` of an endless series over `keys` small ConfigMaps.
pub fn touch(server: &ApiServer, keys: usize, step: usize) {
    put(server, &format!("map-{}", step % keys), &format!(r#"{{"step":"{step:09}"}}"#));
}

pub fn delete(server: &ApiServer, name: &str) {
    server.delete_raw(&config_maps(), Some("default"), name).unwrap();
}

pub fn random_text(rng: &mut fastrand::Rng, len: usize) -> String {
    std::iter::repeat_with(|| rng.alphanumeric()).take(len).collect()
}

pub fn builder(client: &Client) -> InformerBuilder<ConfigMap> {
    Informer::builder(Api::all(client.clone()))
}

pub async fn synced<K>(builder: InformerBuilder<K>) -> Informer<K> {
    let informer = builder.spawn();
    informer.wait_for_sync_within(MINUTE).await.unwrap();
    settle().await;
    informer
}

/// Takes the events that are ready, and counts them.
pub fn drain<K>(listener: &mut Listener<K>) -> usize {
    std::iter::from_fn(|| listener.try_recv()).count()
}

/// The heap that `owner` holds, found by dropping it. What the server holds is left out.
pub async fn freed_by_dropping<T>(owner: T) -> isize {
    settle().await;
    let before = heap::live();
    drop(owner);
    settle().await;
    before - heap::live()
}

/// The heap and the tasks at one moment.
#[derive(Clone, Copy)]
pub struct Mark {
    pub heap: isize,
    tasks: usize,
}

impl Mark {
    pub async fn now() -> Self {
        settle().await;
        Self { heap: heap::live(), tasks: tokio::runtime::Handle::current().metrics().num_alive_tasks() }
    }

    /// Asserts that this is within 2% or 64 KB of `warm`, with the same tasks. The 2% is of what was allocated after
    /// `idle`, so that the server's objects do not widen it.
    #[track_caller]
    pub fn assert_flat_since(self, warm: Self, idle: Self) {
        let allowed = ((warm.heap - idle.heap) / 50).max(64 * KB);
        assert_at_most("the growth since warm-up", self.heap - warm.heap, allowed);
        self.assert_same_tasks(warm);
    }

    #[track_caller]
    pub fn assert_same_tasks(self, earlier: Self) {
        assert_eq!(self.tasks, earlier.tasks, "tasks are left over");
    }
}

/// Prints the figure too, for `--nocapture`.
#[track_caller]
pub fn assert_at_most(what: &str, bytes: isize, limit: isize) {
    println!("{what}: {bytes} bytes, of {limit} allowed");
    assert!(bytes <= limit, "{what} is {bytes} bytes, over the limit of {limit}");
}

#[tokio::test(start_paused = true)]
#[should_panic = "the growth since warm-up"]
async fn a_leak_of_one_byte_a_step_is_noticed() {
    let warm = Mark::now().await;
    (0..100_000).for_each(|_| _ = std::hint::black_box(Box::leak(Box::new(0_u8))));
    Mark::now().await.assert_flat_since(warm, warm);
}

#[tokio::test(start_paused = true)]
#[should_panic = "tasks are left over"]
async fn a_task_that_is_left_over_is_noticed() {
    let warm = Mark::now().await;
    tokio::spawn(std::future::pending::<()>());
    Mark::now().await.assert_flat_since(warm, warm);
}
