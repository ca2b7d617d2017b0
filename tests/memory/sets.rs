//! Members of a dynamic set that come and go.

use crate::support::*;
use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube_informer::{Collection, Event, EventHandler, InformerFactory};
use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

/// Each member syncs, and is seen to come and go by one handler. Another is too slow for that, and a subscriber stalls.
async fn churn(cycles: usize) {
    let (server, client) = server();
    let idle = Mark::now().await;
    let factory = InformerFactory::new(client);
    let (set, deletes) = (factory.dynamic_set::<ConfigMap>(), Arc::new(AtomicUsize::new(0)));
    let counter = deletes.clone();
    let counting = EventHandler::new().on_delete(move |_, _| _ = counter.fetch_add(1, Relaxed));
    let slow = EventHandler::new().on_event_async(|_| tokio::time::sleep(Duration::from_secs(1)));
    let (counting, _slow) = (set.add_event_handler(counting).unwrap(), set.add_event_handler(slow).unwrap());
    let mut stalled = set.subscribe();
    assert!(matches!(stalled.next().await, Some(Event::Synced)));
    let empty = Mark::now().await;

    let mut warm = empty;
    for cycle in 0..cycles {
        let name = format!("map-{cycle}");
        put(&server, &name, "{}");
        let hold = set.hold(&Collection::new().namespaces(["default"]).named(&name)).unwrap();
        hold.wait_for_sync().await.unwrap();
        counting.flush().await.unwrap();
        drop(hold);
        delete(&server, &name);
        if cycle == 100 {
            warm = Mark::now().await;
        }
    }
    let end = Mark::now().await;
    end.assert_flat_since(warm, idle);
    end.assert_same_tasks(empty);
    assert_eq!((deletes.load(Relaxed), server.open_watches()), (cycles, 0));
}

#[tokio::test(start_paused = true)]
async fn ten_thousand_members_come_and_go_and_leave_nothing() {
    churn(10_000).await;
}
