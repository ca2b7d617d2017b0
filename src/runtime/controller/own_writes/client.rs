//! Picks the writes out of a client's requests, and reads their answers.

use super::{
    CURRENT,
    expectation::{Expectation, Verb},
};
use crate::object::Field;
use http::{Method, Request, Response};
use kube_client::{Client, client::Body};

/// Wraps a client, so that a [`Controller`](crate::runtime::Controller) reads its own writes.
///
/// When a reconcile creates, changes or deletes an object through this client, the next reconcile of the same object
/// waits until the controller's caches show that. So it does not make a child twice, or act on a status that it has
/// replaced. Other objects are reconciled meanwhile. Outside a reconcile the client only passes requests on.
///
/// ```
/// # async fn example() -> Result<(), kube::Error> {
/// let client = kube_informer::runtime::controller::track_writes(kube::Client::try_default().await?);
/// # Ok(()) }
/// ```
///
/// The caches are the controller's store, its own watches, and the informers and sets that it was given. A store behind
/// `owns_stream` or `watches_stream` is unknown to the controller, and is not waited for. Nor is a cache whose
/// resource, namespace, selectors or shard leave the write out. A wait is logged after 10 s, and given up with a
/// warning after five minutes.
///
/// Some writes are not noted: one from a task that the reconcile spawns, one that fails or whose answer is lost, and
/// an eviction or a binding, whose answer names no object. Wrap only a client of the cluster that the caches mirror.
///
/// # Panics
///
/// Outside a tokio runtime, like `Client::new`.
pub fn track_writes(client: Client) -> Client {
    let (namespace, valid_until) = (client.default_namespace().to_owned(), *client.valid_until());
    let service = tower::service_fn(move |request| send(client.clone(), request));
    Client::new(service, namespace).with_valid_until(valid_until)
}

async fn send(client: Client, request: Request<Body>) -> kube_client::Result<Response<Body>> {
    let (Ok(writes), Some(write)) = (CURRENT.try_get(), Write::of(request.method(), request.uri().path())) else {
        return client.send(request).await;
    };
    let stores = writes.caches.of_resource(write.group, write.plural);
    let (verb, namespace) = (write.verb, write.namespace.to_owned());
    if stores.is_empty() || is_dry_run(&request).await {
        return client.send(request).await;
    }
    let response = client.send(request).await?;
    if !response.status().is_success() {
        return Ok(response);
    }
    let (parts, body) = response.into_parts();
    let answer = body.collect_bytes().await?;
    let expected = Expectation::of_answer(verb, &namespace, &answer, &stores);
    writes.expected.lock().extend(expected);
    Ok(Response::from_parts(parts, answer.into()))
}

struct Write<'a> {
    verb: Verb,
    group: &'a str,
    plural: &'a str,
    namespace: &'a str,
}

impl<'a> Write<'a> {
    /// `None` unless the request is a write whose answer names what it changed.
    fn of(method: &Method, path: &'a str) -> Option<Self> {
        let segments: Vec<_> = path.split('/').filter(|segment| !segment.is_empty()).collect();
        let (group, rest) = match segments[..] {
            ["api", _, ref rest @ ..] => ("", rest),
            ["apis", group, _, ref rest @ ..] => (group, rest),
            _ => return None,
        };
        let (namespace, plural, rest) = match *rest {
            // A Namespace has subresources of its own.
            ["namespaces", namespace, plural, ref rest @ ..] if !["status", "finalize"].contains(&plural) => {
                (namespace, plural, rest)
            }
            [plural, ref rest @ ..] => ("", plural, rest),
            [] => return None,
        };
        let verb = match (method.as_str(), rest) {
            (_, [_, "proxy"]) => return None,
            ("POST", []) | ("PUT" | "PATCH", [_] | [_, _]) => Verb::Put,
            ("DELETE", [_]) => Verb::Delete,
            ("DELETE", []) => Verb::DeleteCollection,
            _ => return None,
        };
        Some(Self { verb, group, plural, namespace })
    }
}

/// A delete has its options in its body, and every other write in its query.
fn is_dry_run(request: &Request<Body>) -> impl Future<Output = bool> + use<> {
    let query = request.uri().query().unwrap_or_default();
    let is_in_query = form_urlencoded::parse(query.as_bytes()).any(|(name, _)| name == "dryRun");
    let body = request.body().try_clone().filter(|_| request.method() == Method::DELETE);
    async move {
        let Some(body) = body else { return is_in_query };
        let options = body.collect_bytes().await.unwrap_or_default();
        is_in_query || Field::of_text(&options).get("/dryRun/0").is_some()
    }
}
