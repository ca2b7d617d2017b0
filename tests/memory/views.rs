//! What views and snapshots hold, and that they give it back.

use crate::{heap, support::*};
use kube_informer::{Paths, testing::WatchAction};

const KEYS: usize = 2_000;

#[tokio::test(start_paused = true)]
async fn a_view_costs_little_besides_its_values_stays_flat_and_is_freed() {
    let (server, client) = server();
    (0..KEYS).for_each(|step| touch(&server, KEYS, step));
    let idle = Mark::now().await;
    let store = synced(builder(&client)).await.store();
    let view = store.view_of(Paths::new(["/data"]).unwrap(), |map| [map.json_len(); 8]).await;

    paced(0..KEYS, |step| touch(&server, KEYS, KEYS + step)).await;
    let warm = Mark::now().await;
    for round in 2..4 {
        paced(0..KEYS, |step| touch(&server, KEYS, round * KEYS + step)).await;
        server.on_watches(WatchAction::Expire);
        tokio::time::sleep(MINUTE).await;
    }
    Mark::now().await.assert_flat_since(warm, idle);

    let (held, values) = (freed_by_dropping(view).await, (KEYS * size_of::<[usize; 8]>()) as isize);
    assert!(held >= values, "only {held} bytes were freed");
    assert_at_most("a view's own cost", held - values, 36 * KEYS as isize);
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_copies_nothing_and_holds_one_old_version_for_each_key() {
    let (server, client) = server();
    (0..KEYS).for_each(|step| touch(&server, KEYS, step));
    let informer = synced(builder(&client)).await;
    let before = heap::live();
    let snapshot = informer.store().snapshot();
    assert_at_most("a new snapshot", heap::live() - before, 100);

    paced(0..3 * KEYS, |step| touch(&server, KEYS, KEYS + step)).await;
    let (old, current) = (freed_by_dropping(snapshot).await, freed_by_dropping(informer).await);
    assert_at_most("an outdated snapshot", old, current);
}
