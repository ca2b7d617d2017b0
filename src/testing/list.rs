//! Serves lists.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use serde_json::json;

use super::{
    body::{self, Chunks},
    entry::{Entry, Form, key},
    request::Call,
    selector::Selector,
    server::ApiServer,
    state::{Id, State, StreamingLists},
    status::{Failure, Outcome},
};

/// How long a server waits for its cache to reach a version.
pub(super) const CATCH_UP_WAIT: Duration = Duration::from_secs(3);
const CHUNK_BYTES: usize = 32 * 1024;

/// The version of the state that a read gets. Only a consistent read, which names no version, ignores a lag.
pub(super) fn visible(state: &State, id: &Id, wanted: Option<u64>, lag: Option<u64>) -> u64 {
    lag.filter(|_| wanted.is_some()).map_or(state.version, |lag| lag.max(state.oldest(id)).max(1).min(state.version))
}

pub(super) async fn serve(server: &ApiServer, call: &Call, id: &Id, lag: Option<u64>) -> Outcome<Chunks> {
    let first = page(&server.state(), call, id, lag);
    if !matches!(&first, Err(failure) if failure.code == 504) {
        return first;
    }
    tokio::time::sleep(CATCH_UP_WAIT).await;
    page(&server.state(), call, id, lag)
}

/// Version 0 continues from whatever is current.
fn token(version: u64, after: &str) -> String {
    format!("{version}:{after}").bytes().map(|byte| format!("{byte:02x}")).collect()
}

fn parse_token(token: &str) -> Option<(u64, String)> {
    let byte = |at| u8::from_str_radix(token.get(at..at + 2)?, 16).ok();
    let text = String::from_utf8((0..token.len()).step_by(2).map(byte).collect::<Option<_>>()?).ok()?;
    let (version, after) = text.split_once(':')?;
    Some((version.parse().ok()?, after.to_owned()))
}

pub(super) fn expired_token(old: &str) -> Failure {
    let message = "The provided continue parameter is too old to display a consistent list result.";
    let continue_token = parse_token(old).map(|(_, after)| token(0, &after));
    Failure { continue_token, ..Failure::new(410, "Expired", message) }
}

/// The version to list at, and the key to start after.
fn start(state: &State, call: &Call, id: &Id, lag: Option<u64>, paged: bool) -> Outcome<(u64, String)> {
    let mode = state.streaming_lists;
    let wanted = call.number("resourceVersion")?;
    let matching = call.param("resourceVersionMatch").filter(|_| mode != StreamingLists::Ignored);
    let refusal = match (matching, wanted) {
        (None, _) => None,
        (Some(_), None) => Some("resourceVersionMatch is forbidden unless resourceVersion is provided"),
        _ if call.param("continue").is_some() => Some("resourceVersionMatch is forbidden when continue is provided"),
        (Some("Exact"), Some(0)) => Some("resourceVersionMatch \"exact\" is forbidden for resourceVersion \"0\""),
        (Some("Exact" | "NotOlderThan"), _) => None,
        _ => Some("supported values: \"Exact\", \"NotOlderThan\""),
    };
    if let Some(why) = refusal {
        return Err(Failure::forbidden_options(&[("resourceVersionMatch", why)]).into());
    }

    if let Some(text) = call.param("continue") {
        if wanted.is_some_and(|version| version > 0) {
            return Err(Failure::bad_request("specifying resource version is not allowed when using continue").into());
        }
        return match parse_token(text).ok_or_else(|| Failure::bad_request("invalid continue token"))? {
            (0, after) => Ok((state.version, after)),
            (version, _) if version < state.oldest(id) || version > state.version => Err(expired_token(text).into()),
            position => Ok(position),
        };
    }

    let exact = matching == Some("Exact") || matching.is_none() && paged && wanted.is_some_and(|version| version > 0);
    let current = visible(state, id, wanted, lag);
    let failure = match wanted {
        Some(version) if exact && version > state.version && mode != StreamingLists::Supported => {
            Failure::new(500, "", "etcdserver: mvcc: required revision is a future revision")
        }
        Some(version) if version > current => Failure::too_large(version, current, mode != StreamingLists::Ignored),
        Some(version) if exact && version < state.oldest(id) => {
            Failure::new(410, "Expired", "The resourceVersion for the provided list is too old.")
        }
        Some(version) if exact => return Ok((version, String::new())),
        _ => return Ok((current, String::new())),
    };
    Err(failure.into())
}

fn page(state: &State, call: &Call, id: &Id, lag: Option<u64>) -> Outcome<Chunks> {
    let collection = &state.collections[id];
    let form = match call.convert_to() {
        Some("PartialObjectMetadataList") => Form::Metadata,
        Some("PartialObjectMetadata") => {
            let message = "you requested PartialObjectMetadata, but the requested object is a list";
            return Err(Failure::new(406, "NotAcceptable", message).into());
        }
        _ if collection.built_in => Form::Untyped,
        _ => Form::Whole,
    };
    let selector = Selector::of(call, state.honour_shards)?;
    // A list from version 0 comes from the watch cache, which ignores the limit.
    let cached = call.param("resourceVersion") == Some("0") && call.param("continue").is_none();
    let limit = call.number("limit")?.filter(|&limit| limit > 0 && !cached).and_then(|n| usize::try_from(n).ok());
    // A server that knows no exact versions looks one name up in the present, limit or not.
    let is_lookup = state.streaming_lists == StreamingLists::Ignored
        && call.param("fieldSelector").is_some_and(|fields| fields.contains("metadata.name="));
    let (version, after) = start(state, call, id, lag, limit.is_some() && !is_lookup)?;
    let limit = limit.unwrap_or(usize::MAX);
    let mut items = collection.at(version, &selector, &after, limit.saturating_add(1));
    let more = items.len() > limit;
    items.truncate(limit);
    // The cache of 1.17 keeps no order, so let no client count on one.
    if state.streaming_lists == StreamingLists::Ignored
        && limit == usize::MAX
        && call.param("resourceVersion").is_some()
    {
        items.reverse();
    }
    let next = items.last().filter(|_| more).map(|last| token(version, &key(&last.namespace, &last.name)));

    let (api_version, kind) = match form {
        Form::Metadata => (json!("meta.k8s.io/v1"), json!("PartialObjectMetadataList")),
        _ => (json!(collection.api_version), json!(format!("{}List", collection.kind))),
    };
    if form == Form::Whole {
        let metadata = format!(r#"{{"continue":"{}","resourceVersion":"{version}"}}"#, next.unwrap_or_default());
        let head = format!(r#"{{"apiVersion":{api_version},"items":["#);
        return Ok(chunks(head, items, form, format!("],\"kind\":{kind},\"metadata\":{metadata}}}\n")));
    }
    let mut metadata = format!(r#""resourceVersion":"{version}""#);
    if let Some(next) = next {
        metadata += &format!(r#","continue":"{next}""#);
    }
    if selector.is_sharded() && form == Form::Untyped {
        metadata += &format!(r#","shardInfo":{}"#, json!({"selector": call.param("shardSelector")}));
    }
    let (open, close) = if items.is_empty() && form == Form::Metadata { ("null", "}\n") } else { ("[", "]}\n") };
    let head = format!(r#"{{"kind":{kind},"apiVersion":{api_version},"metadata":{{{metadata}}},"items":{open}"#);
    Ok(chunks(head, items, form, close.to_owned()))
}

/// Writes the body as it is read, so that no page is held whole.
fn chunks(head: String, items: Vec<Arc<Entry>>, form: Form, tail: String) -> Chunks {
    let (mut head, mut tail, mut items) = (head.into_bytes(), Some(tail), items.into_iter());
    body::of(std::iter::from_fn(move || {
        let mut out = std::mem::take(&mut head);
        while out.len() < CHUNK_BYTES {
            let Some(item) = items.next() else {
                out.extend_from_slice(tail.take()?.as_bytes());
                break;
            };
            item.write(&mut out, form, item.version);
            if items.len() > 0 {
                out.push(b',');
            }
        }
        Some(Bytes::from(out))
    }))
}
