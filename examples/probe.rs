//! Mirrors one collection of the cluster in `KUBECONFIG`, and reports what that cost as one line of JSON.

#[path = "common/process.rs"]
mod process;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    Api, Client, Resource,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use kube_informer::{CacheFile, Event, Informer, Listener, Shard};
use serde_json::json;
use std::{error::Error, io::Write, process::ExitCode, time::Instant};

const USAGE: &str = "\
usage: probe [FLAG...]
  --resource R   nodes (the default), pods or GROUP/VERSION/PLURAL, in all namespaces
  --until-rv V   run until an object with this resourceVersion is handled, not just until synced
  --stall        add a second listener that takes the initial objects and never reads again
  --strip        prune metadata.managedFields
  --trace        print a line for each event
  --dump         print each cached object before the report
  --shard I/N    mirror shard I (from 0) of N, by UID
  --cache FILE   start from FILE if it is there, and save to it before the report
  --metered      use the setting for metered links";

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

#[derive(Default)]
struct Flags {
    resource: Option<String>,
    until: Option<String>,
    stall: bool,
    strip: bool,
    trace: bool,
    dump: bool,
    metered: bool,
    shard: Option<Shard>,
    cache: Option<String>,
}

fn parse_flags() -> Result<Flags> {
    let (mut flags, mut arguments) = (Flags::default(), std::env::args().skip(1));
    while let Some(flag) = arguments.next() {
        let mut value = || arguments.next().ok_or_else(|| format!("{flag} needs a value"));
        match flag.as_str() {
            "--resource" => flags.resource = Some(value()?),
            "--until-rv" => flags.until = Some(value()?),
            "--stall" => flags.stall = true,
            "--strip" => flags.strip = true,
            "--trace" => flags.trace = true,
            "--metered" => flags.metered = true,
            "--dump" => flags.dump = true,
            "--cache" => flags.cache = Some(value()?),
            "--shard" => {
                let shard = value()?;
                let numbers =
                    shard.split_once('/').and_then(|(index, count)| index.parse().ok().zip(count.parse().ok()));
                let (index, count) = numbers.ok_or_else(|| format!("--shard takes I/N, such as 0/4, not {shard:?}"))?;
                flags.shard = Some(Shard::by_uid(index, count)?);
            }
            _ => return Err(format!("unknown flag {flag:?}\n{USAGE}").into()),
        }
    }
    Ok(flags)
}

fn trace<K>(event: &Event<K>) -> Result<()> {
    let (name, object, initial, unknown) = match event {
        Event::Added { object, initial, .. } => ("added", object, *initial, false),
        Event::Updated { new, .. } => ("updated", new, false, false),
        Event::Deleted { object, final_state_unknown, .. } => ("deleted", object, false, *final_state_unknown),
        _ => return Ok(()),
    };
    let (key, version) = (json!(object.key()), json!(object.resource_version().unwrap_or_default()));
    let line = format!(
        r#"{{"event":"{name}","key":{key},"resourceVersion":{version},"initial":{initial},"finalStateUnknown":{unknown}}}"#
    );
    Ok(writeln!(std::io::stdout(), "{line}")?)
}

/// Takes every event until the goal is reached. Returns the number of changes, and when the listener had synced.
async fn listen<K>(listener: &mut Listener<K>, flags: &Flags) -> Result<(u64, Instant)> {
    let (mut changes, mut synced_at, mut reached) = (0, None, flags.until.is_none());
    loop {
        if let Some(synced_at) = synced_at.filter(|_| reached) {
            return Ok((changes, synced_at));
        }
        let event = listener.next().await.ok_or("the informer stopped")?;
        match &event {
            Event::Synced => synced_at = Some(Instant::now()),
            Event::Lagged { missed, .. } => eprintln!("the listener missed {missed} events"),
            Event::Added { initial: true, .. } => {}
            _ => changes += 1,
        }
        reached = reached
            || event.object().is_some_and(|object| object.resource_version().as_deref() == flags.until.as_deref());
        if flags.trace {
            trace(&event)?;
        }
    }
}

async fn run<K: Resource<DynamicType: 'static> + 'static>(api: Api<K>, flags: Flags) -> Result<()> {
    let (idle_heap, start, start_cpu) = (process::live_heap(), Instant::now(), process::cpu_seconds());
    let mut builder = Informer::builder(api).on_error(|error| eprintln!("{error}"));
    if flags.strip {
        builder = builder.strip_managed_fields();
    }
    if flags.metered {
        builder = builder.metered();
    }
    if let Some(shard) = flags.shard {
        builder = builder.watch(|watch| watch.shard(shard));
    }
    if let Some(path) = &flags.cache {
        builder = builder.cache_file(CacheFile::new(path, "probe"));
    }
    let informer = builder.spawn();
    let mut listener = informer.subscribe();
    let _stalled = flags.stall.then(|| {
        let mut listener = informer.subscribe();
        tokio::spawn(async move {
            while !matches!(listener.next().await, Some(Event::Synced) | None) {}
            std::future::pending::<()>().await;
        })
    });
    let (events, synced_at) = listen(&mut listener, &flags).await?;
    let (seconds, cpu_seconds) = (start.elapsed().as_secs_f64(), process::cpu_seconds() - start_cpu);
    let (heap, peak_rss) = (process::live_heap().saturating_sub(idle_heap), process::peak_rss());
    if flags.cache.is_some() {
        informer.save().await?;
    }
    let objects = informer.store().list();
    let report = json!({
        "objects": objects.len(), "events": events, "syncSeconds": (synced_at - start).as_secs_f64(),
        "seconds": seconds, "cpuSeconds": cpu_seconds, "heapBytes": heap, "peakRssBytes": peak_rss,
    });
    let mut out = std::io::BufWriter::new(std::io::stdout());
    for object in objects.iter().filter(|_| flags.dump) {
        // In JSON a raw line break can only be whitespace between tokens.
        let mut json = object.to_json();
        json.retain(|byte| !matches!(byte, b'\n' | b'\r'));
        out.write_all(&[br#"{"object":"#, &*json, b"}\n"].concat())?;
    }
    writeln!(out, "{report}")?;
    Ok(out.flush()?)
}

async fn probe() -> Result<()> {
    let mut flags = parse_flags()?;
    let resource = flags.resource.take().unwrap_or_else(|| "nodes".into());
    let client = || Client::try_default();
    match resource.split('/').collect::<Vec<_>>()[..] {
        ["nodes"] => run::<Node>(Api::all(client().await?), flags).await,
        ["pods"] => run::<Pod>(Api::all(client().await?), flags).await,
        [group, version, plural] => {
            let resource = ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, "Any"), plural);
            run::<DynamicObject>(Api::all_with(client().await?, &resource), flags).await
        }
        _ => Err(format!("--resource takes nodes, pods or GROUP/VERSION/PLURAL, not {resource:?}").into()),
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    // As a task, because waking the future that the runtime blocks on costs a system call for each event.
    match tokio::spawn(probe()).await.unwrap_or_else(|panic| Err(panic.into())) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("probe: {error}");
            ExitCode::FAILURE
        }
    }
}
