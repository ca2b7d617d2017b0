//! Requests, as they are routed and logged.

use std::fmt;

use tokio::time::Instant;

use super::status::{Failure, Outcome};

/// What a request asks for. Each request is of exactly one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RequestKind {
    /// A whole list, or its first page.
    List,
    /// A later page of a list.
    ContinuedList,
    /// A watch without `sendInitialEvents=true`.
    Watch,
    /// A watch with `sendInitialEvents=true`.
    StreamingList,
    /// A read of one object.
    Get,
    /// A create, update, patch or delete.
    Write,
    /// A request for any path that is not a resource's.
    Discovery,
}

/// A request that the server received. Its `Debug` form leaves out the headers and the body, which may be secret.
#[derive(Clone)]
#[non_exhaustive]
pub struct LoggedRequest {
    /// When it arrived, on tokio's clock.
    pub at: Instant,
    /// What it asked for.
    pub kind: RequestKind,
    /// The HTTP method.
    pub method: String,
    /// The path, without the query.
    pub path: String,
    /// The decoded query parameters, in order.
    pub params: Vec<(String, String)>,
    /// The headers, with names in lower case.
    pub headers: Vec<(String, String)>,
    /// The body, such as the object of a create or the text of a patch.
    pub body: Vec<u8>,
}

impl LoggedRequest {
    /// The first query parameter of this name.
    pub fn param(&self, name: &str) -> Option<&str> {
        self.params.iter().find(|(n, _)| n == name).map(|(_, value)| value.as_str())
    }

    /// The first header of this name, in any case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(n, _)| n.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }
}

impl fmt::Debug for LoggedRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}({} {} {:?})", self.kind, self.method, self.path, self.params)
    }
}

/// The parts of a resource's path. Those that it lacks are empty.
#[derive(Default)]
pub(super) struct Route {
    pub api_version: String,
    pub plural: String,
    pub namespace: String,
    pub name: String,
    pub subresource: String,
}

impl Route {
    fn parse(path: &str) -> Option<Self> {
        let decode = |step: &str| {
            let step = step.replace('+', "%2B").replace('=', "%3D").replace('&', "%26");
            form_urlencoded::parse(step.as_bytes()).map(|(text, _)| text).collect::<String>()
        };
        let steps: Vec<_> = path.split('/').filter(|step| !step.is_empty()).collect();
        let (api_version, rest) = match &steps[..] {
            ["api", version, rest @ ..] => (version.to_string(), rest),
            ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
            _ => return None,
        };
        let (namespace, rest) = match rest {
            ["namespaces", namespace, rest @ ..] if !matches!(rest, [] | ["status" | "finalize"]) => (*namespace, rest),
            _ => ("", rest),
        };
        let step = |index: usize| rest.get(index).map_or_else(String::new, |step| decode(step));
        Some(Self { api_version, plural: step(0), namespace: decode(namespace), name: step(1), subresource: step(2) })
    }
}

pub(super) struct Call {
    pub request: LoggedRequest,
    pub route: Route,
}

impl Call {
    pub fn new(parts: &http::request::Parts, body: Vec<u8>) -> Self {
        let header = |(name, value): (&http::HeaderName, &http::HeaderValue)| {
            (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned())
        };
        let request = LoggedRequest {
            at: Instant::now(),
            kind: RequestKind::List,
            method: parts.method.to_string(),
            path: parts.uri.path().to_owned(),
            params: form_urlencoded::parse(parts.uri.query().unwrap_or("").as_bytes()).into_owned().collect(),
            headers: parts.headers.iter().map(header).collect(),
            body,
        };
        let mut call = Self { route: Route::parse(&request.path).unwrap_or_default(), request };
        call.request.kind = match () {
            () if call.route.plural.is_empty() => RequestKind::Discovery,
            () if parts.method != http::Method::GET => RequestKind::Write,
            () if !call.route.name.is_empty() => RequestKind::Get,
            () if call.flag("watch") && call.flag("sendInitialEvents") => RequestKind::StreamingList,
            () if call.flag("watch") => RequestKind::Watch,
            () if call.param("continue").is_some() => RequestKind::ContinuedList,
            () => RequestKind::List,
        };
        call
    }

    /// An empty parameter counts as absent.
    pub fn param(&self, name: &str) -> Option<&str> {
        self.request.param(name).filter(|value| !value.is_empty())
    }

    pub fn flag(&self, name: &str) -> bool {
        self.request.param(name).is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    pub fn number(&self, name: &str) -> Outcome<Option<u64>> {
        let Some(text) = self.param(name) else { return Ok(None) };
        let on_watch = name == "resourceVersion" && self.flag("watch");
        let (code, reason) = if on_watch { (500, "") } else { (400, "BadRequest") };
        Ok(Some(text.parse().map_err(|_| Failure::new(code, reason, format!("{name}: Invalid value: {text:?}")))?))
    }

    /// Real servers know only the bare token.
    pub fn accepts_gzip(&self) -> bool {
        self.request.header("accept-encoding").is_some_and(|list| list.split(',').any(|token| token.trim() == "gzip"))
    }

    /// The kind that the first JSON type in `Accept` asks the answer to be converted to.
    pub fn convert_to(&self) -> Option<&str> {
        let accepted = self.request.header("accept")?.split(',').find(|media| media.contains("application/json"))?;
        accepted.split(';').find_map(|part| part.trim().strip_prefix("as="))
    }
}
