//! The demo with no cluster. The server has a thread of its own, so its memory is not counted.

use crate::{
    Result,
    follower::{Follower, listen},
    heap,
    screen::{BOLD, GREEN, RED, Screen, bar, number, size},
};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, Config, api::ApiResource};
use kube_informer::{
    Informer, Listener, Store,
    testing::{ApiServer, Workload},
};
use std::time::Duration;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep_until, timeout},
};

const NODES: usize = 5_600;
/// A row of the table takes this long, or longer on a machine that cannot make its changes in that time.
const ROW: Duration = Duration::from_millis(750);
const CHANGES_PER_ROW: u64 = 6_000;
const STALLED_ROWS: u64 = 16;
const READING_ROWS: u64 = 3;
const PATIENCE: Duration = Duration::from_secs(120);
/// A stalled listener may keep one old version of each Node, and its queue.
const MAX_STALLED_GROWTH: f64 = 2.5;
const MAX_LATE_GROWTH: f64 = 1.05;
const MAX_RECOVERED_GROWTH: f64 = 1.3;

/// Serves the Nodes on loopback, and makes a row's changes for each message.
fn start_server(server: ApiServer, mut rows: mpsc::Receiver<()>) -> oneshot::Receiver<std::io::Result<Config>> {
    let (ready, config) = oneshot::channel();
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.expect("a runtime for the server").block_on(async {
            let mut workload = Workload::nodes(1, NODES);
            workload.load(server.set_history(CHANGES_PER_ROW as usize));
            let listening = match server.listen().await {
                Ok(listening) => listening,
                Err(error) => return drop(ready.send(Err(error))),
            };
            _ = ready.send(Ok(listening.config()));
            while rows.recv().await.is_some() {
                for _ in 0..CHANGES_PER_ROW {
                    workload.apply_next(&server);
                    tokio::task::consume_budget().await;
                }
            }
        });
    });
    config
}

async fn follow(listener: &mut Listener<Node>, follower: &mut Follower, changes: u64) -> Result<()> {
    while follower.changes < changes {
        let event = timeout(PATIENCE, listener.next()).await.map_err(|_| "the changes stopped arriving")?;
        follower.take(&event.ok_or("the informer stopped")?);
    }
    Ok(())
}

fn equals_server(store: &Store<Node>, server: &ApiServer) -> bool {
    let resource = ApiResource::erase::<Node>(&());
    store.len() == server.list_raw(&resource).len()
        && store.list().iter().all(|node| server.get_raw(&resource, None, node.name()) == Some(node.to_json()))
}

pub async fn run(screen: &mut Screen) -> Result<()> {
    let nodes = number(NODES as u64);
    screen.say(screen.paint(BOLD, format!("{nodes} changing Nodes, one healthy listener, one that stops reading")))?;
    screen.say("\"Heap\" is all that the informer has allocated: cache, listeners and connection.")?;
    screen.say("The in-process server runs on another thread and is not counted.\n")?;
    if cfg!(debug_assertions) {
        screen.say("This is a debug build and will take minutes. Add --release.\n")?;
    }
    let (server, (next_row, rows)) = (ApiServer::new(), mpsc::channel(1));
    let client = Client::try_from(start_server(server.clone(), rows).await??)?;
    let [mut healthy, mut stalled] = [(); 2].map(|()| Follower::with_capacity(2 * NODES));

    let (idle, start) = (heap::live(), Instant::now());
    let informer = Informer::builder(Api::<Node>::all(client)).on_error(|error| eprintln!("{error}")).spawn();
    informer.wait_for_sync_within(PATIENCE).await?;
    let (mut healthy_events, mut stalled_events) = (listen(&informer, "healthy"), listen(&informer, "stalled"));
    healthy.take_initial(&mut healthy_events).await;
    stalled.take_initial(&mut stalled_events).await;
    let used = || (heap::live() - idle) as f64;
    let (synced, json) = (used(), informer.stats().json_bytes as f64);
    let (seconds, ratio) = (start.elapsed().as_secs_f64(), json / synced);
    screen.say(format!(
        "Synced in {seconds:.1} s: {} of JSON in {} of heap, {ratio:.0} times less.\n",
        size(json),
        size(synced)
    ))?;

    screen.say(screen.paint(BOLD, " time  changes      heap   stalled listener   an unbounded queue would hold"))?;
    let full_bar = json / NODES as f64 * (STALLED_ROWS * CHANGES_PER_ROW) as f64;
    let (mut peak, mut halfway, mut last_stalled, mut backlog) = (synced, synced, synced, String::new());
    let (mut catch_up, mut report) = (0, informer.report());
    for row in 1..=STALLED_ROWS + READING_ROWS {
        let due = Instant::now() + ROW;
        heap::take_peak();
        next_row.send(()).await?;
        let healthy_row = follow(&mut healthy_events, &mut healthy, row * CHANGES_PER_ROW);
        if row <= STALLED_ROWS {
            healthy_row.await?;
        } else {
            let reading = follow(&mut stalled_events, &mut stalled, u64::MAX);
            tokio::select! { outcome = healthy_row => outcome?, outcome = reading => outcome? }
            stalled.drain(&mut stalled_events);
        }
        sleep_until(due).await;
        peak = peak.max((heap::take_peak() - idle) as f64);

        let (seconds, changes) = (start.elapsed().as_secs_f64(), number(healthy.changes));
        let heap = screen.paint(GREEN, format!("{:>8}", size(used())));
        let left =
            format!("{seconds:>4.0}s {changes:>8}  {heap}   {:>9} queued", number(stalled_events.depth() as u64));
        if row > STALLED_ROWS {
            screen.say(left)?;
            continue;
        }
        let unbounded = healthy.json_bytes as f64;
        let right = format!("{changes:>6} events {:>8} {}", size(unbounded), bar(unbounded / full_bar, 10));
        screen.say(format!("{left}   {}", screen.paint(RED, right)))?;
        if row == STALLED_ROWS / 2 {
            halfway = used();
        } else if row == STALLED_ROWS {
            (last_stalled, backlog) = (used(), format!("{changes} events, {} of JSON", size(unbounded)));
            report = informer.report();
            stalled.drain(&mut stalled_events);
            catch_up = stalled.changes;
            let note =
                format!("       The stalled listener reads again, and catches up in {} events.", number(catch_up));
            screen.say(screen.paint(BOLD, note))?;
        }
    }

    let (recovered, store) = (used(), informer.store());
    screen.say(screen.paint(BOLD, "\nThe informer's report at the end of the stall"))?;
    screen.say(report.with_paths().await.to_string())?;
    screen.say(format!("\nAn unbounded queue would have held {backlog}.\n"))?;
    screen.check(
        peak <= MAX_STALLED_GROWTH * synced && last_stalled <= MAX_LATE_GROWTH * halfway,
        format!(
            "Memory stayed flat: {} at most, {:+.1}% in the stall's second half.",
            size(peak),
            (last_stalled / halfway - 1.0) * 100.0
        ),
    )?;
    screen.check(
        recovered <= MAX_RECOVERED_GROWTH * synced,
        format!("It fell back to {} afterwards.", size(recovered)),
    )?;
    screen.check(
        healthy.missed == 0 && healthy.agrees_with(&store),
        format!("The healthy listener got all {} changes, in order.", number(healthy.changes)),
    )?;
    screen.check(
        stalled.missed > 0 && catch_up < STALLED_ROWS * CHANGES_PER_ROW && stalled.agrees_with(&store),
        format!("The stalled one was told of {} missed, and ended equal to the cache.", number(stalled.missed)),
    )?;
    screen.check(server.request_count() == 1, "All of it took one request to the server.")?;
    screen.check(
        equals_server(&store, &server),
        format!("All {nodes} cached Nodes equal the server's, byte for byte."),
    )?;
    informer.shutdown().await;
    screen.verdict()
}
