//! Raw HTTP to either kind of server.

use std::{future::poll_fn, pin::Pin, time::Duration};

use http_body::Body as _;
use kube::{Client, client::Body};
use kube_informer::testing::{ApiServer, WatchAction};
use serde_json::{Value, json};

use crate::cluster::{Cluster, custom_resource};

pub const FUTURE: u64 = 9_000_000;
pub const STREAMING: &str = "watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";

pub struct Subject {
    pub client: Client,
    /// The release whose answers are expected.
    pub minor: u32,
    pub server: Server,
}

pub enum Server {
    InProcess(ApiServer),
    Real(Box<Cluster>),
}

impl Subject {
    pub async fn install(&self, kind: &str) {
        match &self.server {
            Server::InProcess(server) => server.install_resource(&custom_resource(kind)),
            Server::Real(cluster) => drop(cluster.install_crd(kind).await),
        }
    }

    pub async fn remove(&self, kind: &str) {
        match &self.server {
            Server::InProcess(server) => server.remove_resource(&custom_resource(kind)),
            Server::Real(cluster) => cluster.remove_crd(&custom_resource(kind)).await,
        }
    }

    /// Closes the watches of a custom resource that has no objects, and expires their versions.
    pub async fn redefine(&self, kind: &str) {
        match &self.server {
            Server::InProcess(_) => {
                self.remove(kind).await;
                self.install(kind).await;
            }
            Server::Real(cluster) => cluster.expire_crd(&custom_resource(kind)).await,
        }
    }

    pub async fn restart(&mut self) {
        match &mut self.server {
            Server::InProcess(server) => server.on_watches(WatchAction::Cut),
            Server::Real(cluster) => cluster.restart().await,
        }
    }

    pub async fn expire_everything(&mut self) {
        self.scope("later").await;
        match &mut self.server {
            Server::InProcess(server) => server.compact(),
            Server::Real(cluster) => cluster.expire_everything().await,
        }
    }

    /// Makes sure of a namespace named after `case`.
    pub async fn scope(&self, case: &str) -> Scope<'_> {
        let namespace = case.replace("::", "-").replace('_', "-");
        let object = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}});
        let answer = self.open("POST", "/api/v1/namespaces", JSON, &object).await.finish().await;
        assert!([201, 409].contains(&answer.code), "{}", answer.text);
        Scope { subject: self, namespace }
    }

    async fn open(&self, method: &str, path: &str, header: (&str, &str), body: &Value) -> Open {
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        for _ in 0..30 {
            let request = http::Request::builder().method(method).uri(path).header(header.0, header.1);
            let response = self.client.send(request.body(body.clone().into()).unwrap()).await.unwrap();
            // A real server answers 429 while a watch cache starts.
            if response.status() != 429 {
                return Open(response);
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        panic!("{path} keeps answering 429");
    }
}

const JSON: (&str, &str) = ("content-type", "application/json");

pub struct Scope<'a> {
    pub subject: &'a Subject,
    pub namespace: String,
}

impl Scope<'_> {
    fn path(&self, rest: &str) -> String {
        let root = if rest.starts_with("configmaps") { "/api/v1" } else { "/apis/example.com/v1" };
        format!("{root}/namespaces/{}/{rest}", self.namespace)
    }

    pub async fn open_as(&self, rest: &str, query: &str, accept: &str) -> Open {
        self.subject.open("GET", &format!("{}?{query}", self.path(rest)), ("accept", accept), &Value::Null).await
    }

    pub async fn get(&self, rest: &str, query: &str) -> Answer {
        self.open_as(rest, query, "application/json").await.finish().await
    }

    pub async fn is_gzipped(&self, rest: &str, query: &str, accepted: &str) -> bool {
        let path = format!("{}?{query}", self.path(rest));
        let Open(response) = self.subject.open("GET", &path, ("accept-encoding", accepted), &Value::Null).await;
        response.headers().get("content-encoding").is_some_and(|encoding| encoding == "gzip")
    }

    /// Opens a watch for changes after `version`.
    pub async fn watch(&self, plural: &str, version: u64, query: &str) -> Open {
        self.open_as(plural, &format!("watch=1&resourceVersion={version}&{query}"), "application/json").await
    }

    pub async fn send(&self, method: &str, rest: &str, body: Value) -> Answer {
        let header = match (method, body.is_array()) {
            ("PATCH", true) => ("content-type", "application/json-patch+json"),
            ("PATCH", false) => ("content-type", "application/merge-patch+json"),
            _ => JSON,
        };
        self.subject.open(method, &self.path(rest), header, &body).await.finish().await
    }

    pub async fn create(&self, plural: &str, name: &str, mut object: Value) -> Answer {
        let (api_version, kind) = match plural {
            "configmaps" => ("v1", "ConfigMap".to_owned()),
            _ => ("example.com/v1", plural[..1].to_uppercase() + &plural[1..plural.len() - 1]),
        };
        (object["apiVersion"], object["kind"]) = (api_version.into(), kind.into());
        object["metadata"]["name"] = name.into();
        self.send("POST", plural, object).await.expect(201)
    }

    pub async fn label(&self, rest: &str, labels: Value) -> Answer {
        self.send("PATCH", rest, json!({"metadata": {"labels": labels}})).await.expect(200)
    }

    pub async fn delete(&self, rest: &str) {
        self.send("DELETE", rest, Value::Null).await.expect(200);
    }
}

/// A response whose headers have arrived.
pub struct Open(http::Response<Body>);

impl Open {
    /// Reads to a clean end of the body.
    pub async fn finish(self) -> Answer {
        self.read_until(|_| false).await
    }

    /// Reads until this many lines have arrived, or the end.
    pub async fn lines(self, count: usize) -> Answer {
        self.read_until(|bytes| bytes.ends_with(b"\n") && bytes.split(|&byte| byte == b'\n').count() > count).await
    }

    async fn read_until(self, enough: impl Fn(&[u8]) -> bool) -> Answer {
        let (parts, mut body) = self.0.into_parts();
        let mut bytes = Vec::new();
        while !enough(&bytes) {
            let frame = tokio::time::timeout(Duration::from_secs(30), poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)));
            let Some(frame) = frame.await.expect("the body goes on or ends") else { break };
            bytes.extend_from_slice(&frame.expect("the body ends cleanly").into_data().unwrap_or_default());
        }
        let retry_after = parts.headers.get("retry-after").map(|value| value.to_str().unwrap().parse().unwrap());
        Answer { code: parts.status.as_u16(), retry_after, text: String::from_utf8(bytes).unwrap() }
    }
}

pub struct Answer {
    pub code: u16,
    pub retry_after: Option<u32>,
    pub text: String,
}

pub fn version_of(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].as_str().unwrap_or_else(|| panic!("no version in {object}")).parse().unwrap()
}

impl Answer {
    #[track_caller]
    pub fn expect(self, code: u16) -> Self {
        assert_eq!(self.code, code, "{}", self.text);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).expect(&self.text)
    }

    pub fn version(&self) -> u64 {
        version_of(&self.json())
    }

    pub fn token(&self) -> String {
        self.json()["metadata"]["continue"].as_str().unwrap_or("").to_owned()
    }

    #[track_caller]
    pub fn names(&self) -> Vec<String> {
        let list = self.json();
        let items = list["items"].as_array().expect(&self.text);
        items.iter().map(|item| item["metadata"]["name"].as_str().unwrap().to_owned()).collect()
    }

    /// For a list from the watch cache, which old servers keep in no order.
    #[track_caller]
    pub fn sorted_names(&self) -> Vec<String> {
        let mut names = self.names();
        names.sort();
        names
    }

    #[track_caller]
    pub fn events(&self) -> Vec<Value> {
        assert_eq!(self.code, 200, "{}", self.text);
        self.text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Each event as its type and its object's name, with `END` for the bookmark that ends the initial events.
    #[track_caller]
    pub fn story(&self) -> Vec<String> {
        let tell = |event: &Value| {
            let metadata = &event["object"]["metadata"];
            if event["type"] == "BOOKMARK" && metadata["annotations"]["k8s.io/initial-events-end"] == "true" {
                return "END".to_owned();
            }
            format!("{} {}", event["type"].as_str().unwrap(), metadata["name"].as_str().unwrap_or("")).trim().to_owned()
        };
        self.events().iter().map(tell).collect()
    }

    #[track_caller]
    pub fn assert_status(&self, code: u16, reason: &str) {
        let status = self.json();
        assert_eq!((self.code, status["reason"].as_str().unwrap_or("")), (code, reason), "{}", self.text);
        assert_eq!((&status["kind"], &status["code"]), (&json!("Status"), &json!(code)));
    }

    #[track_caller]
    pub fn assert_expired_event(&self) {
        assert_eq!(self.story(), ["ERROR"]);
        let status = &self.events()[0]["object"];
        assert_eq!((&status["kind"], &status["code"]), (&json!("Status"), &json!(410)));
        assert_eq!(status["reason"], "Expired");
        assert!(status["message"].as_str().unwrap().starts_with("too old resource version: "), "{status}");
    }

    /// The fields that a 422 names, sorted.
    #[track_caller]
    pub fn invalid_fields(&self) -> Vec<String> {
        self.assert_status(422, "Invalid");
        let causes = self.json()["details"]["causes"].take();
        let mut fields: Vec<_> =
            causes.as_array().unwrap().iter().map(|c| c["field"].as_str().unwrap().into()).collect();
        fields.sort();
        fields.dedup();
        fields
    }
}
