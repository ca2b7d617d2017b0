//! A real nginx, which buffers responses, between the clients and the server.

use crate::{
    cluster::{Cluster, Program},
    collection::Collection,
};
use futures::{Stream, StreamExt, future::ready};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client, ResourceExt, core::ApiResource};
use kube_informer::Informer;
use std::{
    collections::HashMap,
    net::{TcpListener, TcpStream},
    path::Path,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

/// The longest that a watch of ours lasts, and a moment to reconnect.
const WATCH_TIMEOUT: Duration = Duration::from_secs(232);
const CHANGING_TIME: Duration = Duration::from_secs(300);

/// Returns a client that goes through it. `NGINX` names the program, if it is not Debian's.
async fn start_nginx(cluster: &Cluster, folder: &Path) -> (Program, Client) {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut config = cluster.config();
    let upstream = config.cluster_url.authority().unwrap().to_string();
    let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|name| format!("{name}_temp_path {name};"));
    let location = format!("proxy_pass https://{upstream}; proxy_http_version 1.1; proxy_read_timeout 1h;");
    let server = format!("server {{ listen 127.0.0.1:{port}; location / {{ {location} }} }}");
    let text = format!(
        "daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off; {} {server} }}",
        paths.concat()
    );
    std::fs::write(folder.join("nginx.conf"), text).unwrap();
    let path = std::env::var("NGINX").unwrap_or_else(|_| "/usr/sbin/nginx".into());
    let flags = ["-p", folder.to_str().unwrap(), "-c", "nginx.conf", "-e", "stderr"].map(String::from);
    let (mut nginx, since) = (Program::spawn(path.as_ref(), folder, &flags), Instant::now());
    while TcpStream::connect(("127.0.0.1", port)).is_err() {
        nginx.assert_starting(since);
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    config.cluster_url = format!("http://127.0.0.1:{port}").parse().unwrap();
    (nginx, Client::try_from(config).unwrap())
}

/// When each name was first seen, and the errors.
#[derive(Default)]
struct Seen {
    names: HashMap<String, Instant>,
    errors: Vec<String>,
}

fn record(
    seen: Arc<Mutex<Seen>>,
    names: impl Stream<Item = Result<String, String>> + Send + 'static,
) -> Arc<Mutex<Seen>> {
    let log = seen.clone();
    tokio::spawn(names.for_each(move |name| {
        let mut log = log.lock().unwrap();
        match name {
            Ok(name) => _ = log.names.entry(name).or_insert_with(Instant::now),
            Err(error) => log.errors.push(error),
        }
        ready(())
    }));
    seen
}

fn contenders(api: Api<ConfigMap>) -> [(&'static str, Arc<Mutex<Seen>>); 3] {
    macro_rules! watched_by {
        ($library:ident) => {{
            use $library::runtime::{WatchStreamExt, watcher};
            let objects = watcher(api.clone(), Default::default()).default_backoff().applied_objects();
            record(Arc::default(), objects.map(|map| map.map(|map| map.name_any()).map_err(|error| error.to_string())))
        }};
    }
    let seen = Arc::<Mutex<Seen>>::default();
    let log = seen.clone();
    let builder =
        Informer::builder(api.clone()).on_error(move |error| log.lock().unwrap().errors.push(error.to_string()));
    let names = builder.spawn().subscribe().filter_map(|event| ready(event.object().map(|map| Ok(map.name().into()))));
    [("Informer", record(seen, names)), ("runtime", watched_by!(kube_informer)), ("kube-runtime", watched_by!(kube))]
}

#[tokio::test]
#[ignore = "needs KUBEBUILDER_ASSETS and nginx, and takes ten minutes"]
async fn long_behind_nginx_each_change_comes_within_one_watch_timeout_with_no_error() {
    let (cluster, folder) = (Cluster::new().await, tempfile::tempdir().unwrap());
    let (_nginx, proxied) = start_nginx(&cluster, folder.path()).await;
    let maps = Collection::in_default_namespace(cluster.client(), &ApiResource::erase::<ConfigMap>(&()));
    let scenario = async |pace: &str, interval: Duration| {
        let names: Vec<_> =
            (0..CHANGING_TIME.div_duration_f64(interval) as u32).map(|n| format!("{pace}-{n}")).collect();
        let contenders = contenders(Api::namespaced(proxied.clone(), pace));
        let (maps, mut made) = (maps.in_namespace(pace).await, Vec::new());
        // nginx passes an event on at once if it fits one of its buffers, and may hold back the end of a larger one.
        for (name, size) in names.iter().zip([6_000, 100, 20_000, 5_000].into_iter().cycle()) {
            tokio::time::sleep(interval).await;
            made.push(Instant::now());
            maps.create_with(name, serde_json::json!({"data": {"value": "x".repeat(size)}})).await;
        }
        let has_all = |seen: &Arc<Mutex<Seen>>| names.iter().all(|name| seen.lock().unwrap().names.contains_key(name));
        while !contenders.iter().all(|(_, seen)| has_all(seen)) && made.last().unwrap().elapsed() < CHANGING_TIME {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        contenders.map(|(who, seen)| {
            let seen = seen.lock().unwrap();
            let delay =
                |(name, made): (&String, &Instant)| seen.names.get(name).map_or(Duration::MAX, |at| *at - *made);
            let mut delays: Vec<_> = names.iter().zip(&made).map(delay).collect();
            delays.sort();
            let (median, longest) = (delays[delays.len() / 2], delays[delays.len() - 1]);
            println!("{pace}, {who}: median {median:.1?}, longest {longest:.1?}, errors {:?}", seen.errors);
            who == "kube-runtime" || (longest <= WATCH_TIMEOUT && seen.errors.is_empty())
        })
    };
    let verdicts =
        tokio::join!(scenario("quiet", Duration::from_secs(50)), scenario("busy", Duration::from_millis(500)));
    assert_eq!(verdicts, ([true; 3], [true; 3]));
}
