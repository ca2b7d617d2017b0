//! Steady writes, a stalled listener and three restarts, for `SOAK_MINUTES` minutes (20 by default).
//!
//! It measures the whole process, so run it alone: `cargo test --test real long_soak -- --ignored --nocapture`.
#![cfg(target_os = "linux")]

use crate::{
    cluster::Cluster,
    collection::{Collection, contents, events_before},
};
use futures::StreamExt;
use kube::api::DynamicObject;
use kube_informer::{Event, Listener, ListenerOptions, Object};
use std::{collections::BTreeMap, time::Duration};
use tokio::time::{Instant, MissedTickBehavior, interval, timeout};

const NODES: usize = 200;
const WRITE_PERIOD: Duration = Duration::from_millis(100);
const SAMPLES_PER_QUARTER: u32 = 10;
const STALLED_QUEUE: usize = 64;
/// Keeping each version, at about 1 KB, would pass this in 4 minutes.
const MAX_GROWTH_KB: usize = 2048;

type View = BTreeMap<String, Object<DynamicObject>>;

fn rss_kb() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.split_once("VmRSS:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

/// What a listener's events add up to, once it has ended. Each must follow from those before it.
async fn fold(mut listener: Listener<DynamicObject>, mut view: View) -> View {
    while let Some(event) = listener.next().await {
        match event {
            Event::Added { object, .. } => assert_eq!(view.insert(object.key().into(), object), None),
            Event::Updated { old, new, .. } => assert_eq!(view.insert(new.key().into(), new), Some(old)),
            Event::Deleted { object, .. } => assert!(view.remove(object.key()).is_some()),
            _ => {}
        }
    }
    view
}

/// Mostly updates, with objects that come and go under names that never return.
async fn write(nodes: &Collection, number: usize) {
    match number % 10 {
        0 => nodes.create(&format!("passing-{number}")).await,
        5 => nodes.delete(&format!("passing-{}", number - 5)).await,
        _ => nodes.update(&format!("object-{}", fastrand::usize(..NODES))).await,
    }
}

#[tokio::test]
#[ignore = "needs KUBEBUILDER_ASSETS, and takes 20 minutes"]
async fn long_soak_ends_equal_to_a_fresh_list_with_flat_memory() {
    let minutes =
        std::env::var("SOAK_MINUTES").map_or(20, |text| text.parse().expect("SOAK_MINUTES is a whole number"));
    assert!(minutes > 0, "SOAK_MINUTES is at least 1");
    let sample_period = Duration::from_secs(60) * minutes / (4 * SAMPLES_PER_QUARTER);
    let mut cluster = Cluster::new().await;
    let mut nodes = Collection::nodes(cluster.client());
    nodes.create_nodes(NODES).await;

    let informer = Collection::nodes(cluster.client()).informer().spawn();
    let healthy = tokio::spawn(fold(informer.subscribe(), View::new()));
    let mut stalled = informer.subscribe_with(ListenerOptions::new().max_events(STALLED_QUEUE));
    events_before(&mut stalled, "Synced").await;
    let seen: View = informer.store().list().into_iter().map(|object| (object.key().into(), object)).collect();

    let (start, mut writes, mut peaks) = (Instant::now(), 0, [0; 4]);
    let mut ticks = interval(WRITE_PERIOD);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    println!("seconds  writes  RSS KB  cached KB  versions  dropped events");
    for (quarter, peak) in peaks.iter_mut().enumerate() {
        if quarter > 0 {
            if quarter == 2 {
                cluster.expire_everything().await
            } else {
                cluster.restart().await
            }
            nodes = Collection::nodes(cluster.client());
            println!("restarted the server");
        }
        for _ in 0..SAMPLES_PER_QUARTER {
            let sample_at = Instant::now() + sample_period;
            while Instant::now() < sample_at {
                ticks.tick().await;
                write(&nodes, writes).await;
                writes += 1;
            }
            let (seconds, rss, stats) = (start.elapsed().as_secs(), rss_kb(), informer.stats());
            let (cached, versions, dropped) = (stats.cached_bytes / 1024, stats.versions, stats.dropped_events);
            println!("{seconds:7} {writes:7} {rss:7} {cached:10} {versions:9} {dropped:15}");
            *peak = rss.max(*peak);
            // The store, what the stalled listener last saw, a relist in progress, and both ends of each queued event.
            assert!(versions <= 3 * (NODES + 1) + 2 * STALLED_QUEUE);
        }
    }

    nodes.assert_mirrored_by(&informer).await;
    assert_eq!(informer.stats().lagging_listeners, 1);
    informer.shutdown().await;
    let listed = nodes.fresh_list().await;
    let patience = Duration::from_secs(30);
    assert!(contents(timeout(patience, healthy).await.unwrap().unwrap().into_values()) == listed);
    assert!(contents(timeout(patience, fold(stalled, seen)).await.unwrap().into_values()) == listed);
    println!("peak RSS in each quarter: {peaks:?} KB");
    // By the second quarter the queue has filled, and the code for a restart has been paged in.
    assert!(peaks[2].max(peaks[3]) <= peaks[1] + MAX_GROWTH_KB, "RSS is not flat: {peaks:?} KB");
}
