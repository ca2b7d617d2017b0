//! The demo on the cluster of the current kubeconfig. It only reads, and prints nothing of any object.

use crate::{
    Result,
    follower::{Follower, listen},
    heap,
    resolve::{Found, resolve},
    screen::{BOLD, GREEN, Screen, number, size},
};
use futures::StreamExt;
use kube::{
    Api, Client, Config,
    api::{DynamicObject, ListParams},
};
use kube_informer::Informer;
use std::{error::Error, time::Duration};
use tokio::time::{Instant, timeout, timeout_at};

const ROWS: u32 = 12;
const ROW: Duration = Duration::from_secs(1);
const DISCOVERY_PATIENCE: Duration = Duration::from_secs(20);
const SYNC_PATIENCE: Duration = Duration::from_secs(120);

/// The server's own words if it refused, or else the error and its root cause.
pub fn explain(what: &str, error: &kube::Error) -> Box<dyn Error + Send + Sync> {
    if let kube::Error::Api(status) = error {
        return format!("{what}: the server answered {}: {}", status.code, status.message).into();
    }
    let (text, cause) = (error.to_string(), std::iter::successors(error.source(), |&cause| cause.source()).last());
    match cause.map(ToString::to_string).filter(|cause| !text.contains(cause)) {
        Some(cause) => format!("{what}: {text}: {cause}").into(),
        None => format!("{what}: {text}").into(),
    }
}

/// All namespaces, or the kubeconfig's own for a user who may not list them all. The text says which.
async fn collection(client: Client, written: &str) -> Result<(Api<DynamicObject>, String)> {
    let Found { resource, is_namespaced } = resolve(&client, written).await?;
    let name = format!("{} ({})", resource.plural, resource.api_version);
    let (all, one) = (Api::all_with(client.clone(), &resource), ListParams::default().limit(1));
    let refused = |error| explain(&format!("cannot list {name}"), &error);
    match all.list_metadata(&one).await {
        Ok(_) if is_namespaced => Ok((all, format!("{name} in all namespaces"))),
        Ok(_) => Ok((all, name)),
        Err(kube::Error::Api(status)) if status.code == 403 && is_namespaced => {
            let own = Api::default_namespaced_with(client.clone(), &resource);
            own.list_metadata(&one).await.map_err(refused)?;
            Ok((own, format!("{name} in the namespace {}", client.default_namespace())))
        }
        Err(error) => Err(refused(error)),
    }
}

pub async fn run(screen: &mut Screen, resource: &str) -> Result<()> {
    let config = Config::from_kubeconfig(&Default::default()).await;
    let config = config.map_err(|error| format!("cannot use the current kubeconfig: {error}"))?;
    let url = config.cluster_url.to_string();
    let client = Client::try_from(config).map_err(|error| explain("cannot use the current kubeconfig", &error))?;
    let (api, name) = timeout(DISCOVERY_PATIENCE, collection(client, resource))
        .await
        .unwrap_or_else(|_| Err(format!("no answer within {DISCOVERY_PATIENCE:?}").into()))
        .map_err(|error| format!("{url}: {error}"))?;
    screen.say(screen.paint(BOLD, format!("Watching {name} at {url}, read-only")))?;
    screen.say("One listener is healthy and one stops reading. \"Cached\" is the total of the")?;
    screen.say("informer's report. \"Heap\" adds the connection and this demo's notes.\n")?;

    let idle = heap::live();
    let informer = Informer::builder(api).on_error(|error| eprintln!("{error}")).spawn();
    informer.wait_for_sync_within(SYNC_PATIENCE).await?;
    let (store, synced) = (informer.store(), informer.stats());
    let (mut healthy_events, mut stalled_events) = (listen(&informer, "healthy"), listen(&informer, "stalled"));
    let [mut healthy, mut stalled] = [(); 2].map(|()| Follower::with_capacity(store.len()));
    stalled.take_initial(&mut stalled_events).await;

    screen.say(screen.paint(BOLD, " time   objects       JSON     cached       heap   changes   stalled listener"))?;
    let start = Instant::now();
    for row in 1..=ROWS {
        while let Ok(Some(event)) = timeout_at(start + ROW * row, healthy_events.next()).await {
            healthy.take(&event);
        }
        let stats = informer.stats();
        screen.say(format!(
            "{row:>4}s {:>9} {:>10} {} {:>10} {:>9} {:>11} queued",
            number(stats.objects as u64),
            size(stats.json_bytes as f64),
            screen.paint(GREEN, format!("{:>10}", size(stats.cached_bytes as f64))),
            size((heap::live() - idle) as f64),
            number(healthy.changes),
            number(stalled_events.depth() as u64),
        ))?;
    }

    screen.say(format!("\n{}", informer.report().with_paths().await))?;
    let health = informer.health();
    informer.shutdown().await;
    healthy.drain(&mut healthy_events);
    stalled.drain(&mut stalled_events);
    let (json, cached) = (synced.json_bytes as f64, synced.cached_bytes as f64);
    screen.say(match synced.objects {
        0 => "\nThe collection was empty at sync. Name another resource to compare sizes.".to_owned(),
        _ => format!(
            "\nAt sync, {} of JSON took {} in the cache: {:.0}%.",
            size(json),
            size(cached),
            cached / json * 100.0
        ),
    })?;
    screen.say(format!("An unbounded queue would have held {} events.\n", number(healthy.changes)))?;
    screen.check(health.is_current(), "The cache was current, and had refused no object.")?;
    screen.check(healthy.agrees_with(&store), "The healthy listener's events add up to the cache.")?;
    screen.check(stalled.agrees_with(&store), "So do the stalled one's, now that it has read again.")?;
    screen.verdict()
}
