//! The edge agent of `examples/embedded.rs`, as processes that get real signals. The test runs itself again for each.
#![cfg(unix)]

#[path = "../../examples/embedded.rs"]
#[expect(dead_code, reason = "its `main` is not called")]
mod example;

use crate::cluster::Cluster;
use k8s_openapi::api::{
    core::v1::{ConfigMap, Pod, Secret},
    rbac::v1::{Role, RoleBinding},
};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Patch},
};
use kube_informer::{Collection, InformerFactory};
use serde_json::{Value, json};
use std::{
    collections::BTreeSet,
    fmt::Debug,
    path::{Path, PathBuf},
    process::Stdio,
    time::{Duration, Instant},
};
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
    time::{sleep, timeout},
};

const CHILD_FOLDER: &str = "KUBE_INFORMER_TEST_AGENT_FOLDER";
const NODE: &str = "edge-1";
/// Less than a Lease lasts, so a hand-over that waits for it to run out fails.
const PATIENCE: Duration = Duration::from_secs(20);
/// At the agent's pace, they take two seconds to work off.
const PODS: usize = 40;

struct Replica {
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
    lines: Vec<String>,
}

impl Replica {
    /// It is named after its folder.
    fn start(cluster: &Cluster, folder: &Path) -> Self {
        let test = std::thread::current().name().expect("a test's thread has its name").to_owned();
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([&test, "--exact", "--ignored", "--nocapture"]).stdout(Stdio::piped()).kill_on_drop(true);
        command.env(CHILD_FOLDER, folder).env("KUBECONFIG", cluster.kubeconfig());
        let mut child = command.env_remove("HTTPS_PROXY").env_remove("https_proxy").spawn().unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()).lines(), child, lines: Vec::new() }
    }

    /// Reads on until `count` of all the lines so far contain `text`.
    async fn wait_for(&mut self, count: usize, text: &str) {
        while self.saying(text).len() < count {
            match timeout(PATIENCE, self.output.next_line()).await {
                Ok(Ok(Some(line))) => self.lines.push(line),
                _ => panic!("{text:?} has not come {count} times in {:#?}", self.lines),
            }
        }
    }

    fn saying(&self, text: &str) -> Vec<&str> {
        self.lines.iter().map(String::as_str).filter(|line| line.contains(text)).collect()
    }

    async fn terminate(&mut self, role: &str) {
        let (pid, began) = (self.child.id().expect("it is running"), Instant::now());
        // SAFETY: the call takes no pointers, and the child has not been waited for, so the id is still its own.
        assert_eq!(unsafe { libc::kill(pid as i32, libc::SIGTERM) }, 0);
        let status = timeout(PATIENCE, self.child.wait()).await.unwrap().unwrap();
        let took = began.elapsed();
        println!("{role} stopped in {took:?}");
        while let Some(line) = self.output.next_line().await.unwrap() {
            self.lines.push(line);
        }
        assert!(status.success() && took < Duration::from_secs(1), "{role}: {status} after {took:?}");
    }
}

async fn eventually<T: PartialEq + Debug>(what: &str, expected: T, look: impl AsyncFn() -> T) {
    let began = Instant::now();
    loop {
        let found = look().await;
        if found == expected {
            return;
        }
        assert!(began.elapsed() < PATIENCE, "{what}: {found:?}, not {expected:?}");
        sleep(Duration::from_millis(100)).await;
    }
}

/// The watches on ConfigMaps and on Secrets that are for one object, as the server counts them.
async fn watches(cluster: &Cluster) -> [usize; 2] {
    let request = http::Request::get("/metrics").body(Vec::new()).unwrap();
    let metrics = cluster.client().request_text(request).await.unwrap();
    // The gauge was renamed in 1.23.
    let gauge = if cluster.minor() < 23 { "apiserver_longrunning_gauge{" } else { "apiserver_longrunning_requests{" };
    // Older servers count such a watch under its namespace.
    let scope = if cluster.minor() < 23 { "scope=\"namespace\"" } else { "scope=\"resource\"" };
    ["configmaps", "secrets"].map(|resource| {
        let labels = [&format!("resource=\"{resource}\""), scope, "verb=\"WATCH\""];
        let series = metrics.lines().filter(|line| line.starts_with(gauge) && labels.iter().all(|l| line.contains(l)));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum()
    })
}

fn files(folder: &Path) -> BTreeSet<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "cache")).collect()
}

async fn create<K: kube::Resource + Clone + Debug + serde::Serialize + serde::de::DeserializeOwned>(
    api: &Api<K>,
    object: Value,
) -> String {
    let created = api.create(&Default::default(), &serde_json::from_value(object).unwrap()).await.unwrap();
    created.resource_version().unwrap()
}

fn pod(name: &str, node: &str, map: &str, secret: &str) -> Value {
    let container = json!({"name": "main", "image": "none", "envFrom": [{"secretRef": {"name": secret}}]});
    let volume = json!({"name": "config", "configMap": {"name": map}});
    json!({"metadata": {"name": name}, "spec": {"nodeName": node, "containers": [container], "volumes": [volume]}})
}

/// As the kubelet is, an agent may be allowed only the Secrets that it needs.
async fn check_that_a_role_for_one_name_is_enough(cluster: &Cluster) {
    let rule =
        json!({"apiGroups": [""], "resources": ["secrets"], "resourceNames": ["own"], "verbs": ["list", "watch"]});
    let (metadata, subject) = (json!({"name": "own"}), json!({"kind": "User", "name": "agent"}));
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "own"});
    create(&Api::<Role>::namespaced(cluster.client(), "default"), json!({"metadata": metadata, "rules": [rule]})).await;
    let binding = json!({"metadata": metadata, "roleRef": role, "subjects": [subject]});
    create(&Api::<RoleBinding>::namespaced(cluster.client(), "default"), binding).await;

    let mut config = cluster.config();
    config.auth_info.impersonate = Some("agent".into());
    let set = InformerFactory::new(config.try_into().unwrap()).dynamic_set::<Secret>();
    let _holds =
        ["own", "shared"].map(|name| set.hold(&Collection::new().namespaces(["default"]).named(name)).unwrap());
    let look = async || {
        let is_forbidden = set.get("default/shared").is_err_and(|error| error.to_string().contains("403"));
        (matches!(set.get_checked("default/own"), Ok(Some(_))), is_forbidden)
    };
    eventually("allowed and forbidden", (true, true), look).await;
}

#[tokio::test]
#[ignore = "needs KUBEBUILDER_ASSETS"]
async fn edge_agent() {
    if let Ok(folder) = std::env::var(CHILD_FOLDER) {
        // The test harness may have left a line unfinished.
        println!();
        return example::run_from_arguments(vec![NODE.into(), folder.clone(), folder]).await.unwrap();
    }
    let (mut cluster, root) = (Cluster::new().await, tempfile::tempdir().unwrap());
    let (folder_a, folder_b) = (root.path().join("a"), root.path().join("b"));
    let maps = Api::<ConfigMap>::namespaced(cluster.client(), "default");
    let secrets = Api::<Secret>::namespaced(cluster.client(), "default");
    let pods = Api::<Pod>::namespaced(cluster.client(), "default");
    let mut versions = Vec::new();
    for name in ["shared", "own", "elsewhere"] {
        let map = create(&maps, json!({"metadata": {"name": name}})).await;
        let secret = create(&secrets, json!({"metadata": {"name": name}, "stringData": {"key": "hush"}})).await;
        versions.push(format!("configmaps/default/{name}@{map},secrets/default/{name}@{secret}"));
    }
    create(&pods, pod("elsewhere", "edge-2", "elsewhere", "elsewhere")).await;
    let [own_maps, own_secrets] = watches(&cluster).await;
    let watching = |count: usize| [own_maps + count, own_secrets + count];

    // References come with their Pods, and share one watch.
    let mut a = Replica::start(&cluster, &folder_a);
    a.wait_for(1, "leading").await;
    assert_eq!(watches(&cluster).await, watching(0));
    create(&pods, pod("visitor", NODE, "own", "own")).await;
    for number in 0..PODS {
        create(&pods, pod(&format!("web-{number}"), NODE, "shared", "shared")).await;
    }
    a.wait_for(1, &format!("default/visitor stamped with {}", versions[1])).await;
    a.wait_for(PODS, &format!("stamped with {}", versions[0])).await;
    eventually("watches", watching(2), async || watches(&cluster).await).await;
    a.terminate("an idle leader").await;
    assert_eq!((a.saying(" came").len(), a.saying(" went").len(), files(&folder_a).len()), (4, 0, 5));

    // They go with their Pods, and so do their watches and files.
    let mut a = Replica::start(&cluster, &folder_a);
    a.wait_for(1, "leading").await;
    a.wait_for(1, "ready").await;
    pods.delete("visitor", &DeleteParams::default().grace_period(0)).await.unwrap();
    a.wait_for(2, "default/own went").await;
    eventually("watches", watching(1), async || watches(&cluster).await).await;
    eventually("files", 3, async || files(&folder_a).len()).await;

    // The leader is stopped in the middle of a burst of work, and the standby does exactly the rest.
    let mut b = Replica::start(&cluster, &folder_b);
    b.wait_for(1, "ready").await;
    let edit = Patch::Merge(json!({"data": {"edited": "yes"}}));
    let edited = maps.patch("shared", &Default::default(), &edit).await.unwrap().resource_version().unwrap();
    let stamp = format!("configmaps/default/shared@{edited},{}", versions[0].split_once(',').unwrap().1);
    a.wait_for(4, &stamp).await;
    a.terminate("a busy leader").await;
    let by_a = a.saying(" stamped ").len();
    assert!(by_a < PODS, "the leader has drained its queue");
    b.wait_for(PODS - by_a, &stamp).await;

    let mut standby = Replica::start(&cluster, &folder_a);
    standby.wait_for(1, "ready").await;
    standby.terminate("a standby").await;
    assert!(standby.saying("leading").is_empty() && standby.saying(" stamped ").is_empty());
    b.terminate("the new leader").await;
    let mut stamped = [a.saying(" stamped "), b.saying(" stamped ")].concat();
    let mut expected: Vec<_> = (0..PODS).map(|number| format!("default/web-{number} stamped with {stamp}")).collect();
    stamped.sort();
    expected.sort();
    assert_eq!(stamped, expected);
    println!("the leader stamped {by_a} Pods, and its successor {}", PODS - by_a);
    let on_server = pods.list(&Default::default()).await.unwrap();
    assert_eq!(on_server.iter().filter(|pod| pod.annotations().get(example::ANNOTATION) == Some(&stamp)).count(), PODS);
    eventually("watches", watching(0), async || watches(&cluster).await).await;

    check_that_a_role_for_one_name_is_enough(&cluster).await;

    // With no server, it reads every Pod's references from its folder.
    cluster.stop();
    let mut offline = Replica::start(&cluster, &folder_b);
    offline.wait_for(1, "ready").await;
    offline.terminate("an offline replica").await;
    assert_eq!(offline.saying(&format!(" has {stamp}")).len(), PODS);
    assert_eq!((offline.saying("leading").len(), files(&folder_b).len()), (0, 3));
}
