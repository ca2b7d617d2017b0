//! One collection on one server: turns the state machine's requests into HTTP responses.

use super::{
    WatchOptions, failure,
    link::Answer,
    location::{Location, check_namespace, is_namespace_name},
    request::Request,
    response::{Response, poll_data},
};
use crate::{
    error::Error,
    wire::{ItemType, ListDecoder, MAX_ERROR_BODY, name_selector, parse_status},
};
use futures::{FutureExt, future::BoxFuture};
use http::{HeaderMap, HeaderValue, StatusCode, header};
use kube_client::{
    Api, Client, Resource,
    client::Body,
    core::{ClusterResourceScope, NamespaceResourceScope},
};
use std::{
    any::{Any, type_name},
    future::{poll_fn, ready},
    time::{Duration, SystemTime},
};

const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
const METADATA_WATCH: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const GZIP: &str = "gzip";
const ERROR_BODY_TIMEOUT: Duration = Duration::from_secs(5);
/// The restore check asks for an object of this name, so that the server looks up one key and finds nothing.
const ABSENT_NAME: &str = "kube-informer-version-check";
const ANY_NAMESPACE: &str = "default";

#[derive(Clone)]
pub(crate) struct Source {
    client: Client,
    pub location: Location,
    pub metadata_only: bool,
    pub is_cluster_scoped: bool,
    /// The type of the listed items, if that is known before a list names it.
    pub(super) item_type: Option<ItemType>,
    scope: Scope,
}

/// Where the restore check looks its name up.
#[derive(Clone, PartialEq)]
enum Scope {
    Cluster,
    /// That of some object of the collection.
    Namespace(String),
    /// No object has been seen.
    AnyNamespace,
    /// No object has been seen, and the type does not say. It is tried as a resource with namespaces first.
    Unknown,
}

/// Which part of each object is asked for.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    Whole,
    Metadata,
}

impl Source {
    pub fn new<K: Resource<DynamicType: 'static>>(api: Api<K>) -> Self {
        // By name, since `TypeId` would need a bound that kube's `watcher` lacks. A miss only costs speed.
        let has_scope = |name| type_name::<K::Scope>() == name;
        let is_cluster_scoped = has_scope(type_name::<ClusterResourceScope>());
        let scope = match (is_cluster_scoped, has_scope(type_name::<NamespaceResourceScope>())) {
            (true, _) => Scope::Cluster,
            (_, true) => Scope::AnyNamespace,
            _ => Scope::Unknown,
        };
        Self {
            location: Location::parse(api.resource_url()),
            client: api.into_client(),
            metadata_only: K::metadata_api(),
            is_cluster_scoped,
            item_type: Self::static_kind::<K>().map(|(api_version, kind)| ItemType { api_version, kind }),
            scope,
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

    /// Says whether the resource has namespaces, where the Rust type does not.
    pub fn set_namespaced(&mut self, is_namespaced: bool) {
        self.is_cluster_scoped = !is_namespaced;
        self.scope = if is_namespaced { Scope::AnyNamespace } else { Scope::Cluster };
    }

    pub fn is_namespaced(&self) -> Option<bool> {
        (self.scope != Scope::Unknown).then_some(self.scope != Scope::Cluster)
    }

    /// Whether API servers are known to keep no cache of this resource.
    pub(super) fn is_uncached(&self) -> bool {
        self.location.is_of(&["", "events.k8s.io"], "events")
    }

    /// Takes the namespace of some object of the collection.
    pub(super) fn note_namespace(&mut self, namespace: &str) {
        match self.scope {
            Scope::Unknown if namespace.is_empty() => self.scope = Scope::Cluster,
            Scope::Unknown | Scope::AnyNamespace if is_namespace_name(namespace) => {
                self.scope = Scope::Namespace(namespace.to_owned());
            }
            _ => {}
        }
    }

    /// Only within one namespace does a server look a name up, and not scan for it.
    fn check_path(&self) -> String {
        self.location.path_in(match &self.scope {
            Scope::Cluster => None,
            Scope::Namespace(namespace) => Some(namespace),
            Scope::AnyNamespace | Scope::Unknown => Some(ANY_NAMESPACE),
        })
    }

    /// The restore check has met a 404. Returns whether that may be due to a wrong guess, which is then corrected.
    pub(super) fn give_up_guessing_a_namespace(&mut self) -> bool {
        let was_guess = self.scope == Scope::Unknown && self.check_path() != self.location.path;
        if was_guess {
            self.scope = Scope::Cluster;
        }
        was_guess
    }

    fn http_request(&self, request: &Request, options: &WatchOptions) -> Result<http::Request<Body>, http::Error> {
        let number = |number: u64| if number == 0 { String::new() } else { number.to_string() };
        let (mut query, mut path, mut form, mut fields) =
            (Vec::new(), self.location.path.clone(), self.form(), options.fields.clone());
        let (version, watch_timeout) = match request {
            Request::Stream { version, timeout } => {
                query.extend([("sendInitialEvents", "true".into()), ("resourceVersionMatch", "NotOlderThan".into())]);
                (version.as_str(), Some(timeout))
            }
            Request::Watch { version, timeout } => (version.as_str(), Some(timeout)),
            Request::Object { version, namespace, name } => {
                // The limit sends a server that knows no exact versions to etcd. Its cache might never reach this one.
                query.extend([("resourceVersionMatch", "Exact".into()), ("limit", number(2))]);
                path = self.location.path_in(Some(namespace.as_str()).filter(|namespace| !namespace.is_empty()));
                fields = with_term(&fields, name_selector(name));
                (version.as_str(), None)
            }
            Request::List { version, limit, token, is_metadata } => {
                query.extend([("limit", number((*limit).into())), ("continue", token.clone())]);
                form = if *is_metadata { Form::Metadata } else { form };
                (version.as_str(), None)
            }
            Request::CurrentVersion { is_consistent } => {
                query.push(("limit", number(1)));
                path = self.check_path();
                (form, fields) = (Form::Metadata, narrow_to_nothing(&fields));
                (if *is_consistent { "" } else { "0" }, None)
            }
        };
        query.extend([("resourceVersion", version.to_owned()), ("fieldSelector", fields)]);
        query.push(("labelSelector", options.labels.clone()));
        query.extend(options.shard.map(|shard| ("shardSelector", shard.to_string())));
        if let Some(timeout) = watch_timeout {
            query.push(("timeoutSeconds", number(timeout.as_secs())));
            query.extend(options.bookmarks.then(|| ("allowWatchBookmarks", "true".into())));
        }
        let mut request = get(&path, watch_timeout.is_some(), form, &query)?;
        if options.metered && watch_timeout.is_none() {
            // Servers know only the bare token.
            request.headers_mut().insert(header::ACCEPT_ENCODING, HeaderValue::from_static(GZIP));
        }
        Ok(request)
    }

    pub(super) fn list_decoder(&self, request: &Request, options: &WatchOptions) -> ListDecoder {
        let is_metadata = self.metadata_only
            || matches!(request, Request::CurrentVersion { .. } | Request::List { is_metadata: true, .. });
        let item_type = if is_metadata { Some(ItemType::default()) } else { self.item_type.clone() };
        ListDecoder::new(options.max_object_bytes).cluster_scoped(self.is_cluster_scoped).assuming(item_type)
    }

    fn form(&self) -> Form {
        if self.metadata_only { Form::Metadata } else { Form::Whole }
    }

    /// The body of a successful response.
    pub(super) fn open(&self, request: &Request, options: &WatchOptions) -> Answer {
        let (client, request) = (self.client.clone(), self.http_request(request, options));
        let accepts_gzip =
            request.as_ref().is_ok_and(|request| is_gzip(request.headers().get(header::ACCEPT_ENCODING)));
        Box::pin(async move {
            let at_once = |interruption| ready(interruption).boxed();
            let response = async { client.send(request.map_err(kube_client::Error::HttpError)?).await };
            let (parts, body) = response.await.map_err(failure::unsent).map_err(at_once)?.into_parts();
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

    /// A server that knows `sendInitialEvents` refuses it without `resourceVersionMatch`. One that does not, accepts.
    pub(super) fn ignores_streaming(&self, options: &WatchOptions) -> BoxFuture<'static, bool> {
        let query = [
            ("sendInitialEvents", "true".to_owned()),
            ("timeoutSeconds", "1".to_owned()),
            ("labelSelector", options.labels.clone()),
            ("fieldSelector", options.fields.clone()),
        ];
        let (client, request) = (self.client.clone(), get(&self.location.path, true, self.form(), &query));
        let test = async move { Some(client.send(request.ok()?).await.ok()?.status() == StatusCode::OK) };
        test.map(Option::unwrap_or_default).boxed()
    }
}

fn get(path: &str, is_watch: bool, form: Form, query: &[(&str, String)]) -> Result<http::Request<Body>, http::Error> {
    let mut encoded = form_urlencoded::Serializer::new(String::new());
    encoded.extend_pairs(is_watch.then_some(("watch", "true")));
    encoded.extend_pairs(query.iter().filter(|(_, value)| !value.is_empty()));
    let (accept, trace_name) = match (is_watch, form) {
        (true, Form::Metadata) => (METADATA_WATCH, "watch_metadata"),
        (true, Form::Whole) => ("application/json", "watch"),
        (false, Form::Metadata) => (METADATA_LIST, "list_metadata"),
        (false, Form::Whole) => ("application/json", "list"),
    };
    let uri = format!("{path}?{}", encoded.finish());
    let request = http::Request::get(uri).header(header::ACCEPT, accept).extension(trace_name);
    // Servers may compress a watch as many gzip members, and kube's decompression reads only the first.
    if is_watch { request.header(header::ACCEPT_ENCODING, "identity") } else { request }.body(Body::empty())
}

/// Adds a term to a field selector, so that it names one object and matches none. A name that is there already stays
/// the only one, because the caller's permission may be for that name alone.
fn narrow_to_nothing(fields: &str) -> String {
    let name = fields.split(',').find_map(|term| term.trim().strip_prefix("metadata.name="));
    let term = match name {
        Some(name) => format!("metadata.name!={}", name.strip_prefix('=').unwrap_or(name)),
        None => format!("metadata.name={ABSENT_NAME}"),
    };
    with_term(fields, term)
}

fn with_term(fields: &str, term: String) -> String {
    if fields.is_empty() { term } else { format!("{fields},{term}") }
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
