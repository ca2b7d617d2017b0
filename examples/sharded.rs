//! One replica of a StatefulSet that shares the cluster's Pods among its members. `docs/shards.md` has the manifest.
//!
//! Try it against your kubeconfig with `POD_NAME=mirror-0 SHARD_COUNT=4 cargo run --example sharded`. It only reads.

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client};
use kube_informer::{Event, Informer, Shard};
use std::{error::Error, process::ExitCode};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// A StatefulSet names its Pods `NAME-0`, `NAME-1` and so on, and runs at most one under each name.
fn own_shard() -> Result<Shard> {
    let variable = |name| std::env::var(name).map_err(|_| format!("{name} is not set"));
    let (pod, count) = (variable("POD_NAME")?, variable("SHARD_COUNT")?);
    let ordinal = pod.rsplit_once('-').and_then(|(_, ordinal)| ordinal.parse().ok());
    let ordinal =
        ordinal.ok_or_else(|| format!("POD_NAME must end in an ordinal, as mirror-0 does, not be {pod:?}"))?;
    let count = count.parse().map_err(|_| format!("SHARD_COUNT must be a number, not {count:?}"))?;
    Ok(Shard::by_uid(ordinal, count)?)
}

async fn run() -> Result<()> {
    let shard = own_shard()?;
    let pods = Informer::builder(Api::<Pod>::all(Client::try_default().await?))
        .watch(|watch| watch.shard(shard))
        .on_error(|error| eprintln!("{error}"))
        .spawn();
    let mut events = pods.subscribe();
    while let Some(event) = events.next().await {
        match event {
            Event::Synced => println!("{} Pods in {shard}", pods.store().len()),
            Event::Added { object, initial: false, .. } => println!("added {}", object.key()),
            Event::Deleted { object, .. } => println!("deleted {}", object.key()),
            _ => {}
        }
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    run().await.map_or_else(
        |error| {
            eprintln!("sharded: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
