//! A real etcd and kube-apiserver on loopback. Starting one takes 5 to 10 s, so give each many checks.

use std::{
    fs::{self, File},
    net::TcpListener,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use k8s_openapi::ByteString;
use kube::{
    Client, Config,
    config::Kubeconfig,
    core::{ApiResource, GroupVersionKind},
};
use serde_json::{Value, json};
use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(120);
const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// Dropping it kills both programs and removes their data.
pub struct Cluster {
    // Fields drop in order: the programs go before their folder.
    api_server: Option<Program>,
    etcd: Program,
    dir: TempDir,
    assets: PathBuf,
    etcd_url: String,
    port: u16,
    minor: u32,
    config: Option<Config>,
}

pub struct Program {
    child: Child,
    log: PathBuf,
}

impl Program {
    pub fn spawn(path: &Path, dir: &Path, flags: &[String]) -> Self {
        let log = dir.join(path.file_name().unwrap()).with_extension("log");
        let file = File::create(&log).unwrap();
        let mut command = Command::new(path);
        command.args(flags).current_dir(dir).stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file);
        Self { child: command.spawn().unwrap_or_else(|error| panic!("cannot run {}: {error}", path.display())), log }
    }

    pub fn assert_starting(&mut self, since: Instant) {
        let exit = self.child.try_wait().unwrap();
        if exit.is_some() || since.elapsed() > PATIENCE {
            let log = String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into_owned();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(20)..].join("\n");
            panic!("no start (exit: {exit:?}); {} ends:\n{tail}", self.log.display());
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Cluster {
    /// Starts both programs and waits until the API server is ready. Needs the real clock.
    pub async fn new() -> Self {
        let assets = std::env::var_os("KUBEBUILDER_ASSETS")
            .expect("set KUBEBUILDER_ASSETS to a folder that holds `etcd` and `kube-apiserver`");
        let assets = std::path::absolute(assets).unwrap();
        let version = Command::new(assets.join("kube-apiserver")).arg("--version").output();
        let version = version.unwrap_or_else(|error| panic!("no kube-apiserver in {}: {error}", assets.display()));
        let version = String::from_utf8_lossy(&version.stdout);
        let minor = version.split('.').nth(1).and_then(|minor| minor.parse().ok());
        let minor = minor.unwrap_or_else(|| panic!("kube-apiserver gives its version as {version:?}"));

        let dir = tempfile::tempdir().unwrap();
        let sockets = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [etcd_port, peer_port, port] = sockets.map(|socket| socket.local_addr().unwrap().port());
        let [etcd_url, peer_url] = [etcd_port, peer_port].map(|port| format!("http://127.0.0.1:{port}"));
        let token = format!("{:032x}", fastrand::u128(..));
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": {
                "server": format!("https://127.0.0.1:{port}"),
                "certificate-authority": dir.path().join("apiserver.crt"),
            }}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        });
        fs::write(dir.path().join("kubeconfig"), kubeconfig.to_string()).unwrap();
        fs::write(dir.path().join("tokens.csv"), format!("{token},admin,1,system:masters\n")).unwrap();
        fs::write(dir.path().join("accounts.key"), throwaway_key()).unwrap();

        let flags = [
            "--data-dir=data".to_owned(),
            "--unsafe-no-fsync".to_owned(),
            format!("--listen-client-urls={etcd_url}"),
            format!("--advertise-client-urls={etcd_url}"),
            format!("--listen-peer-urls={peer_url}"),
            format!("--initial-advertise-peer-urls={peer_url}"),
            format!("--initial-cluster=default={peer_url}"),
        ];
        let etcd = Program::spawn(&assets.join("etcd"), dir.path(), &flags);
        let mut cluster = Self { api_server: None, etcd, dir, assets, etcd_url, port, minor, config: None };
        cluster.start().await;
        cluster
    }

    /// 34 for Kubernetes 1.34.
    pub fn minor(&self) -> u32 {
        self.minor
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.dir.path().join("kubeconfig")
    }

    /// An administrator's configuration with kube's defaults. It stays valid across restarts.
    pub fn config(&self) -> Config {
        self.config.clone().expect("the server has started")
    }

    /// A client with kube's defaults, its retries included.
    pub fn client(&self) -> Client {
        Client::try_from(self.config()).unwrap()
    }

    pub fn client_without_retries(&self) -> Client {
        without_retries(self.config())
    }

    /// The sum of the server's series that start with `name` and mention `resource`.
    pub async fn metric(&self, name: &str, resource: &str) -> f64 {
        let text = self.client().request_text(http::Request::get("/metrics").body(Vec::new()).unwrap()).await.unwrap();
        let series = text.lines().filter(|line| line.starts_with(name) && line.contains(resource));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    /// Kills the API server. etcd keeps running.
    pub fn stop(&mut self) {
        self.api_server = None;
    }

    /// Starts the API server on the same port as before, and waits until it is ready.
    pub async fn start(&mut self) {
        assert!(self.api_server.is_none(), "the API server is already running");
        let fixed = "--bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none \
            --cert-dir=. --token-auth-file=tokens.csv --authorization-mode=RBAC --allow-privileged \
            --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key \
            --service-account-issuer=https://localhost --service-cluster-ip-range=10.0.0.0/24 \
            --disable-admission-plugins=ServiceAccount";
        let mut flags: Vec<_> = fixed.split(' ').map(str::to_owned).collect();
        flags.extend([format!("--etcd-servers={}", self.etcd_url), format!("--secure-port={}", self.port)]);
        if self.minor < 20 {
            flags.push("--insecure-port=0".to_owned());
        }
        let mut program = Program::spawn(&self.assets.join("kube-apiserver"), self.dir.path(), &flags);

        let since = Instant::now();
        while self.try_connect().await.is_none() {
            self.etcd.assert_starting(Instant::now());
            program.assert_starting(since);
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        self.api_server = Some(program);
    }

    async fn try_connect(&mut self) -> Option<()> {
        // The server writes its certificate as it starts.
        let kubeconfig = Kubeconfig::read_from(self.kubeconfig()).unwrap();
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.ok()?;
        config.root_cert.as_ref().filter(|certificates| !certificates.is_empty())?;
        config.proxy_url = None;
        let client = without_retries(config.clone());
        for path in ["/readyz", "/api/v1/namespaces/default"] {
            let answer = client.request_text(http::Request::get(path).body(Vec::new()).unwrap());
            tokio::time::timeout(Duration::from_secs(5), answer).await.ok()?.ok()?;
        }
        self.config = Some(config);
        Some(())
    }

    pub async fn restart(&mut self) {
        self.stop();
        self.start().await;
    }

    /// Forces every client to list again: restarts the API server with every version so far expired.
    ///
    /// It takes as long as a restart. [`Self::expire_crd`] takes about a second.
    pub async fn expire_everything(&mut self) {
        self.stop();
        // Two writes, since a watch may resume from the version just before the oldest change that is known.
        let key = json!({"key": ByteString(b"/expiry".to_vec())});
        self.call_etcd("put", &key).await;
        let revision = self.call_etcd("put", &key).await["header"]["revision"].take();
        self.call_etcd("compaction", &json!({"revision": revision, "physical": true})).await;
        self.start().await;
    }

    async fn call_etcd(&self, method: &str, body: &Value) -> Value {
        let client = without_retries(Config::new(self.etcd_url.parse().unwrap()));
        call(&client, "POST", &format!("/v3/kv/{method}"), body).await.expect("etcd answers")
    }

    /// Installs a namespaced resource of `example.com/v1` that takes any fields and has a status subresource.
    pub async fn install_crd(&self, kind: &str) -> ApiResource {
        let resource = custom_resource(kind);
        let definition = json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{}.{}", resource.plural, resource.group)},
            "spec": {
                "group": resource.group,
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": resource.plural},
                "versions": [{
                    "name": "v1", "served": true, "storage": true, "subresources": {"status": {}},
                    "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
                }],
            },
        });
        call(&self.client(), "POST", DEFINITIONS, &definition).await.expect("the definition is accepted");
        self.wait_for_status(&watch_path(&resource), 200).await;
        resource
    }

    /// Deletes a definition and its objects, and waits until the resource is gone.
    pub async fn remove_crd(&self, resource: &ApiResource) {
        call(&self.client(), "DELETE", &definition_path(resource), &json!({})).await.expect("the definition exists");
        self.wait_for_status(&definition_path(resource), 404).await;
        self.wait_for_status(&watch_path(resource), 404).await;
    }

    /// Forces the clients of one custom resource to list again: an edit of its schema closes their watches within
    /// about a second and expires their versions. The objects stay as they are.
    pub async fn expire_crd(&self, resource: &ApiResource) {
        let path = "/spec/versions/0/schema/openAPIV3Schema/description";
        let patch = json!([{"op": "add", "path": path, "value": fastrand::u64(..).to_string()}]);
        call(&self.client(), "PATCH", &definition_path(resource), &patch).await.expect("the definition exists");
    }

    /// Gives `spec.colour` a default, and waits until it is served. No object's resourceVersion changes.
    pub async fn add_default(&self, resource: &ApiResource) {
        let colour = json!({"type": "string", "default": "red"});
        let spec =
            json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": {"colour": colour}});
        let path = "/spec/versions/0/schema/openAPIV3Schema/properties";
        let (client, patch) = (self.client(), json!([{"op": "add", "path": path, "value": {"spec": spec}}]));
        call(&client, "PATCH", &definition_path(resource), &patch).await.expect("the definition exists");
        let (list, since) = (format!("/apis/{}/{}?limit=1", resource.api_version, resource.plural), Instant::now());
        let first_colour = |list: Value| list["items"][0]["spec"]["colour"].clone();
        while call(&client, "GET", &list, &Value::Null).await.map(first_colour).ok() != Some(json!("red")) {
            assert!(since.elapsed() < PATIENCE, "the default is not served");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    async fn wait_for_status(&self, path: &str, code: u16) {
        let (client, since) = (self.client_without_retries(), Instant::now());
        loop {
            let status = client.send(http::Request::get(path).body(Vec::new().into()).unwrap()).await.unwrap().status();
            if status == code {
                return;
            }
            assert!(since.elapsed() < PATIENCE, "{path} still gives {status}, not {code}");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}

/// The resource that [`Cluster::install_crd`] installs for a kind.
pub fn custom_resource(kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", "v1", kind))
}

fn definition_path(resource: &ApiResource) -> String {
    format!("{DEFINITIONS}/{}.{}", resource.plural, resource.group)
}

fn watch_path(resource: &ApiResource) -> String {
    format!("/apis/{}/{}?watch=1&timeoutSeconds=1", resource.api_version, resource.plural)
}

fn without_retries(mut config: Config) -> Client {
    config.default_retry = false;
    Client::try_from(config).unwrap()
}

async fn call(client: &Client, method: &str, path: &str, body: &Value) -> kube::Result<Value> {
    let media = if method == "PATCH" { "application/json-patch+json" } else { "application/json" };
    let request = http::Request::builder().method(method).uri(path).header("content-type", media);
    client.request(request.body(body.to_string().into_bytes()).unwrap()).await
}

/// A P-256 key in SEC 1 form, which the server needs for service accounts. It derives the public half itself.
fn throwaway_key() -> String {
    let secret = [(); 32].map(|()| fastrand::u8(1..0x80));
    let curve = [0xa0, 0x0a, 0x06, 0x08, 0x2a, 0x86, 0x48, 0xce, 0x3d, 0x03, 0x01, 0x07];
    let base64 = json!(ByteString([&[0x30, 0x31, 0x02, 0x01, 0x01, 0x04, 0x20][..], &secret, &curve].concat()));
    let label = "EC PRIVATE KEY";
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", base64.as_str().unwrap())
}
