//! Takes a request from arrival to response: log, fault, route.

use std::{future::poll_fn, io, pin::pin};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header};

use super::{
    body::{self, Body, Chunks},
    discovery,
    entry::{Entry, Form},
    fault::{Effect, Fault},
    list,
    request::{Call, RequestKind},
    selector::Selector,
    server::ApiServer,
    state::State,
    status::{Failure, Outcome},
    watch,
};

const GZIP_THRESHOLD: usize = 128 * 1024;
const MAX_REQUEST_BYTES: usize = 3 * 1024 * 1024;

pub(super) async fn handle<B>(server: ApiServer, request: Request<B>) -> io::Result<Response<Body>>
where
    B: http_body::Body<Data = Bytes>,
{
    let (parts, sent) = request.into_parts();
    let call = Call::new(&parts, read(sent).await?);
    let (fault, framing, number) = {
        let mut state = server.state();
        (admit(&mut state, &call), state.framing, state.request_count)
    };
    if !fault.delay.is_zero() {
        tokio::time::sleep(fault.delay).await;
    }

    let wanted = call.number("resourceVersion").ok().flatten().unwrap_or(0);
    let current = server.resource_version();
    let is_watch = matches!(call.request.kind, RequestKind::Watch | RequestKind::StreamingList);
    let scripted = |mut failure: Failure, as_event: bool| {
        failure.retry_after = fault.retry_after;
        failure.message = fault.message.clone().unwrap_or(failure.message);
        if as_event || fault.as_event { reply(200, body::of([failure.to_event()])) } else { refuse(&failure) }
    };
    let mut response = match &fault.effect {
        Effect::Refuse => return Err(io::ErrorKind::ConnectionRefused.into()),
        Effect::Hang => std::future::pending().await,
        Effect::Raw(code, chunks) => reply(*code, body::of(chunks.clone())),
        Effect::Status(failure) => scripted((**failure).clone(), false),
        Effect::TooLarge { cause_reason } => scripted(Failure::too_large(wanted, current, *cause_reason), false),
        Effect::Expired => {
            let failure = call.param("continue").map_or_else(|| Failure::expired(wanted, current), list::expired_token);
            scripted(failure, is_watch)
        }
        effect => match route(&server, &call, effect).await {
            Ok(response) if call.accepts_gzip() && !is_watch => compress_if_large(response).await?,
            outcome => outcome.unwrap_or_else(|failure| refuse(&failure)),
        },
    };
    for (name, value) in fault.headers {
        response.headers_mut().insert(name, value);
    }
    if let Some(end) = fault.end {
        let limit = if let Effect::Truncate(bytes) = fault.effect { bytes } else { usize::MAX };
        response = response.map(|chunks| body::end_after(chunks, limit, end));
    }
    Ok(response.map(|chunks| Body::new(chunks, framing, number)))
}

/// Logs the request and takes the first fault that strikes it.
fn admit(state: &mut State, call: &Call) -> Fault {
    state.request_count += 1;
    state.log.push_back(call.request.clone());
    state.trim_log();
    let Some(fault) = state.faults.iter_mut().find(|fault| fault.strikes(call)) else { return Fault::none() };
    fault.remaining = fault.remaining.map(|count| count - 1);
    let fault = fault.clone();
    state.faults.retain(|fault| fault.remaining != Some(0));
    fault
}

/// Stops reading just past the limit.
async fn read(body: impl http_body::Body<Data = Bytes>) -> io::Result<Vec<u8>> {
    let (mut body, mut bytes) = (pin!(body), Vec::new());
    while bytes.len() <= MAX_REQUEST_BYTES {
        let Some(frame) = poll_fn(|cx| body.as_mut().poll_frame(cx)).await else { break };
        let frame = frame.map_err(|_| io::Error::other("the request's body failed"))?;
        bytes.extend_from_slice(&frame.into_data().unwrap_or_default());
    }
    Ok(bytes)
}

async fn route(server: &ApiServer, call: &Call, effect: &Effect) -> Outcome<Response<Chunks>> {
    let sent = &call.request.body;
    if sent.len() > MAX_REQUEST_BYTES {
        let message = format!("Request entity too large: limit is {MAX_REQUEST_BYTES}");
        return Err(Failure::new(413, "RequestEntityTooLarge", message).into());
    }
    if call.request.kind == RequestKind::Discovery {
        let document = discovery::document(&server.state(), call);
        return Ok(document.map_or_else(no_such_path, |json| reply(200, body::of([format!("{json}\n").into()]))));
    }
    let route = &call.route;
    let id = server.state().routed(route);
    if server.state().collections[&id].removed || !["", "status"].contains(&route.subresource.as_str()) {
        return Ok(no_such_path());
    }
    let lag = if let Effect::Lag(version) = effect { Some(*version) } else { None };
    Ok(match call.request.kind {
        RequestKind::Watch | RequestKind::StreamingList => {
            reply(200, watch::serve(server, call, &id, lag, !matches!(effect, Effect::OmitEndMarker))?)
        }
        RequestKind::Get => object(200, &*server.state().find(&id, &route.namespace, &route.name)?, call),
        RequestKind::Write if call.request.method == "DELETE" && route.name.is_empty() => {
            let listed = list::serve(server, call, &id, None).await?;
            let mut state = server.state();
            for entry in state.collections[&id].at(state.version, &Selector::of(call, false)?, "", usize::MAX) {
                state.delete(&id, entry)?;
            }
            reply(200, listed)
        }
        RequestKind::Write => {
            let (code, entry) = server.state().write(&id, call, sent)?;
            object(code, &entry, call)
        }
        _ => reply(200, list::serve(server, call, &id, lag).await?),
    })
}

async fn compress_if_large(response: Response<Chunks>) -> io::Result<Response<Chunks>> {
    let (mut parts, chunks) = response.into_parts();
    let (is_large, chunks) = body::is_longer_than(chunks, GZIP_THRESHOLD).await?;
    if is_large {
        parts.headers.insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    }
    Ok(Response::from_parts(parts, if is_large { body::gzip(chunks) } else { chunks }))
}

fn reply(code: u16, chunks: Chunks) -> Response<Chunks> {
    let mut response = Response::new(chunks);
    *response.status_mut() = StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

fn object(code: u16, entry: &Entry, call: &Call) -> Response<Chunks> {
    let form = if call.convert_to() == Some("PartialObjectMetadata") { Form::Metadata } else { Form::Whole };
    let mut out = Vec::new();
    entry.write(&mut out, form, entry.version);
    out.push(b'\n');
    reply(code, body::of([out.into()]))
}

fn refuse(failure: &Failure) -> Response<Chunks> {
    let mut response = reply(failure.code, body::of([(failure.to_json() + "\n").into()]));
    if let Some(seconds) = failure.retry_after {
        response.headers_mut().insert(header::RETRY_AFTER, seconds.into());
    }
    response
}

fn no_such_path() -> Response<Chunks> {
    let mut response = reply(404, body::of([Bytes::from_static(b"404 page not found\n")]));
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}
