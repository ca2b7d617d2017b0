//! One collection on one server: turns the state machine's requests into HTTP responses.

use super::{
    WatchOptions,
    ending::Ending,
    failure::{self, Interruption},
    machine::Request,
};
use crate::{
    time,
    wire::{MAX_ERROR_BODY, parse_status},
};
use bytes::Bytes;
use http::{HeaderMap, Response, StatusCode, header};
use http_body::Body as _;
use kube_client::{Api, Client, Resource, client::Body, core::ClusterResourceScope};
use std::{
    any::{Any, type_name},
    future::poll_fn,
    pin::{Pin, pin},
    task::{Context, Poll, ready},
    time::{Duration, SystemTime},
};

const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
const METADATA_WATCH: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const ERROR_BODY_TIMEOUT: Duration = Duration::from_secs(5);
const STREAMING_TEST_TIMEOUT: Duration = Duration::from_secs(2);
/// The wait for headers is counted in this many slices. A request moves on only while it is polled, and a caller that
/// stops polling for however long then uses up one slice, not the whole wait.
const HEADER_SLICES: u32 = 8;

#[derive(Clone)]
pub(crate) struct Source {
    client: Client,
    pub path: String,
    pub metadata_only: bool,
    pub is_cluster_scoped: bool,
}

impl Source {
    pub fn new<K: Resource>(api: Api<K>) -> Self {
        // By name, since `TypeId` would need a bound that kube's `watcher` lacks. A miss only costs speed.
        let is_cluster_scoped = type_name::<K::Scope>() == type_name::<ClusterResourceScope>();
        let path = api.resource_url().to_owned();
        Self { path, client: api.into_client(), metadata_only: K::metadata_api(), is_cluster_scoped }
    }

    /// The `apiVersion` and `kind` that events must have, if the Rust type alone says so.
    pub fn static_kind<K: Resource<DynamicType: 'static>>() -> Option<(String, String)> {
        let dyntype = (&() as &dyn Any).downcast_ref().filter(|_| !K::metadata_api())?;
        Some((K::api_version(dyntype).into_owned(), K::kind(dyntype).into_owned()))
    }

    fn http_request(&self, request: &Request, options: &WatchOptions) -> Result<http::Request<Body>, http::Error> {
        let (mut query, empty) = (Vec::new(), String::new());
        let number = |number: u64| if number == 0 { String::new() } else { number.to_string() };
        let (version, watch_timeout) = match request {
            Request::Stream { version, timeout } => {
                query.extend([("sendInitialEvents", "true".into()), ("resourceVersionMatch", "NotOlderThan".into())]);
                (version, Some(timeout))
            }
            Request::Watch { version, timeout } => (version, Some(timeout)),
            Request::List { version, limit, token } => {
                query.extend([("limit", number((*limit).into())), ("continue", token.clone())]);
                (version, None)
            }
            Request::CurrentVersion => {
                query.push(("limit", number(1)));
                (&empty, None)
            }
        };
        query.extend([("resourceVersion", version.clone()), ("fieldSelector", options.fields.clone())]);
        // To find one item with rare labels, the server would read the whole collection.
        if *request != Request::CurrentVersion {
            query.push(("labelSelector", options.labels.clone()));
            query.extend(options.shard.map(|shard| ("shardSelector", shard.to_string())));
        }
        if let Some(timeout) = watch_timeout {
            query.push(("timeoutSeconds", number(timeout.as_secs())));
            query.extend(options.bookmarks.then(|| ("allowWatchBookmarks", "true".into())));
        }
        self.get(watch_timeout.is_some(), &query)
    }

    fn get(&self, is_watch: bool, query: &[(&str, String)]) -> Result<http::Request<Body>, http::Error> {
        let mut encoded = form_urlencoded::Serializer::new(String::new());
        encoded.extend_pairs(is_watch.then_some(("watch", "true")));
        encoded.extend_pairs(query.iter().filter(|(_, value)| !value.is_empty()));
        let (accept, trace_name) = match (is_watch, self.metadata_only) {
            (true, true) => (METADATA_WATCH, "watch_metadata"),
            (true, false) => ("application/json", "watch"),
            (false, true) => (METADATA_LIST, "list_metadata"),
            (false, false) => ("application/json", "list"),
        };
        let uri = format!("{}?{}", self.path, encoded.finish());
        let request = http::Request::get(uri).header(header::ACCEPT, accept).extension(trace_name);
        // Servers may compress a watch as many gzip members, and kube's decompression reads only the first.
        if is_watch { request.header(header::ACCEPT_ENCODING, "identity") } else { request }.body(Body::empty())
    }

    /// The body of a successful response.
    pub(super) async fn open(
        &self,
        request: &Request,
        options: &WatchOptions,
        timeout: Duration,
    ) -> Result<Body, Interruption> {
        let request =
            self.http_request(request, options).map_err(kube_client::Error::HttpError).map_err(failure::unsent)?;
        let (parts, body) = self.send(request, timeout).await?.into_parts();
        if parts.status != StatusCode::OK {
            let status = parse_status(&error_body(body).await, parts.status.as_u16());
            return Err(failure::refusal(status, false, retry_after(&parts.headers).unwrap_or_default()));
        }
        let text = |name| parts.headers.get(name).and_then(|value| value.to_str().ok());
        let encoding = text(header::CONTENT_ENCODING).filter(|encoding| *encoding != "identity");
        let format = text(header::CONTENT_TYPE)
            .filter(|format| ["protobuf", "cbor", "html"].iter().any(|other| format.contains(other)));
        match encoding.or(format) {
            Some(form) => {
                Err(failure::protocol(Ending::Malformed, format!("the response is {form:?}, not plain JSON")))
            }
            None => Ok(body),
        }
    }

    async fn send(&self, request: http::Request<Body>, timeout: Duration) -> Result<Response<Body>, Interruption> {
        let mut response = pin!(self.client.send(request));
        for _ in 0..HEADER_SLICES {
            if let Ok(response) = tokio::time::timeout_at(time::after(timeout / HEADER_SLICES), &mut response).await {
                return response.map_err(failure::unsent);
            }
        }
        Err(failure::timeout(Ending::NoHeaders, "no response", timeout))
    }

    /// A server that knows `sendInitialEvents` refuses it without `resourceVersionMatch`. One that does not, accepts.
    pub(super) async fn ignores_streaming(&self, options: &WatchOptions) -> bool {
        let query = [
            ("sendInitialEvents", "true".to_owned()),
            ("timeoutSeconds", "1".to_owned()),
            ("labelSelector", options.labels.clone()),
            ("fieldSelector", options.fields.clone()),
        ];
        let Ok(request) = self.get(true, &query) else { return false };
        self.send(request, STREAMING_TEST_TIMEOUT).await.is_ok_and(|response| response.status() == StatusCode::OK)
    }
}

/// The next bytes of a body, or `None` at its end.
pub(super) fn poll_data(body: &mut Body, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, kube_client::Error>> {
    let frame = ready!(Pin::new(body).poll_frame(cx)).transpose()?;
    Poll::Ready(Ok(frame.map(|frame| frame.into_data().unwrap_or_default())))
}

/// As much of an error body as comes in time, up to a bound.
async fn error_body(mut body: Body) -> Vec<u8> {
    let mut text = Vec::new();
    let read = async {
        while text.len() < MAX_ERROR_BODY
            && let Ok(Some(data)) = poll_fn(|cx| poll_data(&mut body, cx)).await
        {
            text.extend_from_slice(&data[..data.len().min(MAX_ERROR_BODY - text.len())]);
            tokio::task::coop::consume_budget().await;
        }
    };
    _ = tokio::time::timeout(ERROR_BODY_TIMEOUT, read).await;
    text
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok().map(str::trim);
    let date = |name| Some(SystemTime::from(k8s_openapi::jiff::fmt::rfc2822::parse(text(name)?).ok()?.timestamp()));
    match text(header::RETRY_AFTER)?.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => date(header::RETRY_AFTER)?.duration_since(date(header::DATE).unwrap_or_else(SystemTime::now)).ok(),
    }
}
