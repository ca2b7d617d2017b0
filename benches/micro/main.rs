//! Single operations, each beside kube-runtime where that has the same one.
//!
//! ```sh
//! cargo bench --bench micro            # all of them
//! cargo bench --bench micro -- 'get/'  # those whose names match
//! ```

mod delivery;
mod objects;
#[expect(dead_code, reason = "only the heap is read here")]
#[path = "../../examples/common/process.rs"]
mod process;
mod reads;
mod report;
mod views;

use criterion::Criterion;
use kube::{Api, Resource};
use kube_informer::{Informer, testing::ApiServer};
use std::time::Duration;
use tokio::runtime::Runtime;

const SEED: u64 = 1;
const PATIENCE: Duration = Duration::from_secs(60);

/// Its tasks run only inside `block_on`, so nothing else runs while a read is timed.
fn runtime() -> Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime")
}

async fn mirror<K: Resource<DynamicType = ()>>(server: &ApiServer) -> Informer<K> {
    let informer = Informer::builder(Api::<K>::all(server.client())).spawn();
    informer.wait_for_sync_within(PATIENCE).await.expect("the informer syncs");
    informer
}

/// Lets the watch run until the informer has the server's latest change.
async fn caught_up<K>(informer: &Informer<K>, server: &ApiServer) {
    let (store, latest, start) =
        (informer.store(), Some(server.resource_version().to_string()), std::time::Instant::now());
    while store.resource_version() != latest {
        assert!(start.elapsed() < PATIENCE, "the informer does not catch up");
        tokio::task::yield_now().await;
    }
}

fn main() {
    // Only `cargo bench` passes this flag; `cargo test --all-targets` does not.
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1))
        .sample_size(10)
        .nresamples(10_000)
        .configure_from_args();
    objects::all(&mut criterion);
    delivery::all(&mut criterion);
    reads::all(&mut criterion);
    views::all(&mut criterion);
    report::all(&mut criterion);
    criterion.final_summary();
}
