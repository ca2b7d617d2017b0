//! One collection on one server: turns the state machine's requests into HTTP responses.

use super::{
    WatchOptions, failure,
    link::{Answer, Decoder},
    location::{Location, check_namespace},
    request::Request,
    response::{Response, poll_data},
};
use crate::{
    error::Error,
    wire::{
        ItemType, ListDecoder, MAX_ERROR_BODY, WatchDecoder, name_selector, narrow_to_nothing, parse_status, with_term,
    },
};
use futures::FutureExt;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use kube_client::{
    Api, Client, Resource,
    client::Body,
    core::{ClusterResourceScope, NamespaceResourceScope},
};
use std::{
    any::{Any, type_name},
    convert::Infallible,
    future::{poll_fn, ready},
    time::{Duration, SystemTime},
};
use tokio::time::timeout;

const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
const METADATA_WATCH: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const GZIP: &str = "gzip";
/// The body of a refusal can say what to do next, so on a slow link it is read for as long as it keeps coming.
const ERROR_BODY_SILENCE: Duration = Duration::from_secs(5);
const ERROR_BODY_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(crate) struct Source {
    client: Client,
    pub location: Location,
    pub metadata_only: bool,
    /// Whether the resource has namespaces, if the Rust type or discovery says.
    pub is_namespaced: Option<bool>,
    /// The type of the listed items, if that is known before a list names it.
    pub(super) item_type: Option<ItemType>,
}

impl Source {
    pub fn new<K: Resource<DynamicType: 'static>>(api: Api<K>) -> Self {
        // By name, since `TypeId` would need a bound that kube's `watcher` lacks. A miss only costs speed.
        let scopes = [type_name::<ClusterResourceScope>(), type_name::<NamespaceResourceScope>()];
        let scope = type_name::<K::Scope>();
        Self {
            location: Location::parse(api.resource_url()),
            client: api.into_client(),
            metadata_only: K::metadata_api(),
            is_namespaced: scopes.contains(&scope).then_some(scope == scopes[1]),
            item_type: Self::static_kind::<K>().map(|(api_version, kind)| ItemType { api_version, kind }),
        }
    }

    /// The `apiVersion` and `kind` that events must have, if the Rust type alone says so.
    pub fn static_kind<K: Resource<DynamicType: 'static>>() -> Option<(String, String)> {
        let dyntype = (&() as &dyn Any).downcast_ref().filter(|_| !K::metadata_api())?;
        Some((K::api_version(dyntype).into_owned(), K::kind(dyntype).into_owned()))
    }

    /// The path, and whatever else tells two informers of it apart: `/api/v1/pods (tier=web; spec.nodeName=edge-1)`.
    pub fn describe(&self, options: &WatchOptions) -> String {
        let shard = options.shard.map(|shard| shard.to_string()).unwrap_or_default();
        let form = if self.metadata_only { "metadata only" } else { "" };
        let mut details = vec![&*options.labels, &options.fields, &shard, form];
        details.retain(|detail| !detail.is_empty());
        let path = &self.location.path;
        if details.is_empty() { path.clone() } else { format!("{path} ({})", details.join("; ")) }
    }

    /// Refuses a collection whose requests would ask for something else than the user did.
    pub fn check(&self, options: &WatchOptions) -> Result<(), Error> {
        options.bad_labels.clone().map_or(Ok(()), Err)?;
        self.location.namespace.as_deref().map_or(Ok(()), check_namespace)
    }

    fn http_request(&self, request: &Request, options: &WatchOptions) -> http::request::Builder {
        let mut query = Vec::new();
        let mut namespace = None;
        let mut fields = options.fields.clone();
        let any_or_latest = |is_consistent: bool| if is_consistent { "" } else { "0" };
        let (version, watch_timeout) = match request {
            Request::Stream { is_consistent, timeout } => {
                query.extend([("sendInitialEvents", "true".into()), ("resourceVersionMatch", "NotOlderThan".into())]);
                (any_or_latest(*is_consistent), Some(timeout.as_secs()))
            }
            Request::StreamingTest => {
                query.push(("sendInitialEvents", "true".into()));
                ("", Some(1))
            }
            Request::Watch { version, timeout } => (version.as_str(), Some(timeout.as_secs())),
            Request::List { version, limit, token, .. } => {
                query.extend((*limit > 0).then(|| ("limit", limit.to_string())));
                query.push(("continue", token.clone()));
                (version.as_str(), None)
            }
            Request::Object { version, namespace: its_namespace, name } => {
                // A limit sends a server that knows no exact versions to etcd, and kine allows no other than 1.
                query.extend([("resourceVersionMatch", "Exact".into()), ("limit", "1".into())]);
                namespace = Some(its_namespace.as_str()).filter(|namespace| !namespace.is_empty());
                fields = with_term(&fields, &name_selector(name));
                (version.as_str(), None)
            }
            Request::Check { is_consistent, namespace: any_namespace } => {
                query.push(("limit", "1".into()));
                namespace = any_namespace.as_deref();
                fields = narrow_to_nothing(&fields);
                (any_or_latest(*is_consistent), None)
            }
        };
        query.extend([("resourceVersion", version.to_owned()), ("fieldSelector", fields)]);
        query.push(("labelSelector", options.labels.clone()));
        query.extend(options.shard.map(|shard| ("shardSelector", shard.to_string())));
        if let Some(seconds) = watch_timeout {
            query.insert(0, ("watch", "true".into()));
            query.push(("timeoutSeconds", seconds.to_string()));
            query.extend(options.bookmarks.then(|| ("allowWatchBookmarks", "true".into())));
        }
        query.retain(|(_, value)| !value.is_empty());
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
        let (accept, trace_name) = match (watch_timeout, self.asks_for_metadata(request)) {
            (Some(_), true) => (METADATA_WATCH, "watch_metadata"),
            (Some(_), false) => ("application/json", "watch"),
            (None, true) => (METADATA_LIST, "list_metadata"),
            (None, false) => ("application/json", "list"),
        };
        let uri = format!("{}?{query}", self.location.path_in(namespace));
        let request = http::Request::get(uri).header(header::ACCEPT, accept).extension(trace_name);
        match watch_timeout {
            // Servers may compress a watch as many gzip members, and kube's decompression reads only the first.
            Some(_) => request.header(header::ACCEPT_ENCODING, "identity"),
            // Servers know only the bare token.
            None if options.metered => request.header(header::ACCEPT_ENCODING, GZIP),
            None => request,
        }
    }

    fn asks_for_metadata(&self, request: &Request) -> bool {
        self.metadata_only || matches!(request, Request::Check { .. } | Request::List { is_metadata: true, .. })
    }

    pub(super) fn decoder(&self, request: &Request, options: &WatchOptions) -> Decoder {
        let is_cluster_scoped = self.is_namespaced == Some(false);
        if let Request::Stream { .. } | Request::Watch { .. } = request {
            return Decoder::Watch(WatchDecoder::new(options.max_object_bytes).cluster_scoped(is_cluster_scoped));
        }
        let item_type =
            if self.asks_for_metadata(request) { Some(ItemType::default()) } else { self.item_type.clone() };
        let decoder = ListDecoder::new(options.max_object_bytes).cluster_scoped(is_cluster_scoped);
        Decoder::List(Box::new(decoder.assuming(item_type)))
    }

    /// The body of a successful response.
    pub(super) fn open(&self, request: &Request, options: &WatchOptions) -> Answer {
        let (client, request) = (self.client.clone(), self.http_request(request, options));
        let accepts_gzip = request.headers_ref().is_some_and(|headers| is_gzip(headers.get(header::ACCEPT_ENCODING)));
        Box::pin(async move {
            let at_once = |interruption| ready(interruption).boxed();
            let response = send_once(client, request).await;
            let (parts, body) = response.map_err(failure::unsent).map_err(at_once)?.into_parts();
            if parts.status != StatusCode::OK {
                let (code, retry_after) = (parts.status.as_u16(), retry_after(&parts.headers).unwrap_or_default());
                let explain = move |text: Vec<u8>| failure::refusal(parse_status(&text, code), false, retry_after);
                return Err(error_body(body).map(explain).boxed());
            }
            let text = |name| parts.headers.get(name).and_then(|value| value.to_str().ok());
            let is_gzipped = accepts_gzip && is_gzip(parts.headers.get(header::CONTENT_ENCODING));
            let encoding = text(header::CONTENT_ENCODING).filter(|encoding| *encoding != "identity" && !is_gzipped);
            let format = text(header::CONTENT_TYPE)
                .filter(|format| ["protobuf", "cbor", "html"].iter().any(|other| format.contains(other)));
            match encoding.or(format) {
                Some(form) => Err(at_once(failure::malformed(format!("the response is {form:?}, not plain JSON")))),
                None => Ok(Response::new(body, is_gzipped, is_http1(&parts))),
            }
        })
    }
}

/// Keeps a request out of the retries of kube's default client, which would hide 429, 503 and 504 from the machine.
///
/// kube retries only a request whose body it can clone, and it cannot clone the body of a response. So the request
/// carries the empty response of a client that is made for the purpose. Nothing changes on the wire.
async fn send_once(client: Client, request: http::request::Builder) -> kube_client::Result<http::Response<Body>> {
    let answer_with_nothing = tower::service_fn(|_| ready(Ok::<_, Infallible>(http::Response::new(Body::empty()))));
    let body = Client::new(answer_with_nothing, "").send(http::Request::new(Body::empty())).await?.into_body();
    client.send(request.body(body).map_err(kube_client::Error::HttpError)?).await
}

/// A service in the same process also calls itself HTTP/1.1, but has no need to say where its body ends.
fn is_http1(parts: &http::response::Parts) -> bool {
    let is_framed =
        [header::TRANSFER_ENCODING, header::CONTENT_LENGTH].iter().any(|name| parts.headers.contains_key(name));
    parts.version <= http::Version::HTTP_11 && is_framed
}

fn is_gzip(encoding: Option<&HeaderValue>) -> bool {
    encoding.is_some_and(|encoding| encoding.as_bytes().eq_ignore_ascii_case(GZIP.as_bytes()))
}

/// As much of an error body as comes in time, up to a bound.
async fn error_body(mut body: Body) -> Vec<u8> {
    let mut text = Vec::new();
    let read = async {
        while text.len() < MAX_ERROR_BODY
            && let Ok(Ok(Some(data))) = timeout(ERROR_BODY_SILENCE, poll_fn(|cx| poll_data(&mut body, cx))).await
        {
            text.extend_from_slice(&data[..data.len().min(MAX_ERROR_BODY - text.len())]);
            tokio::task::coop::consume_budget().await;
        }
    };
    _ = timeout(ERROR_BODY_TIMEOUT, read).await;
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
