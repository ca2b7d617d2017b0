//! The failures that a server reports as a `Status`.

use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub(super) struct Failure {
    pub code: u16,
    pub reason: String,
    pub message: String,
    pub causes: Vec<Value>,
    pub retry_after: Option<u32>,
    pub continue_token: Option<String>,
}

impl Failure {
    pub fn new(code: u16, reason: &str, message: impl Into<String>) -> Self {
        let (reason, message) = (reason.to_owned(), message.into());
        Self { code, reason, message, causes: Vec::new(), retry_after: None, continue_token: None }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(400, "BadRequest", message)
    }

    pub fn not_found(plural: &str, name: &str) -> Self {
        Self::new(404, "NotFound", format!("{plural} {name:?} not found"))
    }

    pub fn expired(version: u64, oldest: u64) -> Self {
        Self::new(410, "Expired", format!("too old resource version: {version} ({oldest})"))
    }

    /// Old servers give the cause a message but no reason.
    pub fn too_large(version: u64, current: u64, cause_reason: bool) -> Self {
        let mut cause = json!({"message": "Too large resource version"});
        if cause_reason {
            cause["reason"] = "ResourceVersionTooLarge".into();
        }
        let message = format!("Timeout: Too large resource version: {version}, current: {current}");
        Self { causes: vec![cause], retry_after: Some(1), ..Self::new(504, "Timeout", message) }
    }

    /// Refuses list options, each given as its name and the reason.
    pub fn forbidden_options(options: &[(&str, &str)]) -> Self {
        let text: Vec<_> = options.iter().map(|(field, why)| format!("{field}: Forbidden: {why}")).collect();
        let cause = |(field, why): &(&str, &str)| json!({"reason": "FieldValueForbidden", "message": format!("Forbidden: {why}"), "field": field});
        let message = format!("ListOptions.meta.k8s.io \"\" is invalid: {}", text.join(", "));
        Self { causes: options.iter().map(cause).collect(), ..Self::new(422, "Invalid", message) }
    }

    pub fn to_json(&self) -> String {
        let metadata = self.continue_token.as_ref().map_or(json!({}), |token| json!({"continue": token}));
        let mut out = format!(
            r#"{{"kind":"Status","apiVersion":"v1","metadata":{metadata},"status":"Failure","message":{}"#,
            json!(self.message)
        );
        if !self.reason.is_empty() {
            out += &format!(r#","reason":{}"#, json!(self.reason));
        }
        let mut details = Value::Null;
        if !self.causes.is_empty() {
            details["causes"] = self.causes.clone().into();
        }
        if let Some(seconds) = self.retry_after {
            details["retryAfterSeconds"] = seconds.into();
        }
        if !details.is_null() {
            out += &format!(r#","details":{details}"#);
        }
        out + &format!(r#","code":{}}}"#, self.code)
    }

    pub fn to_event(&self) -> bytes::Bytes {
        format!("{{\"type\":\"ERROR\",\"object\":{}}}\n", self.to_json()).into()
    }

    pub fn to_error(&self) -> kube_client::Error {
        serde_json::from_str(&self.to_json()).map_or_else(kube_client::Error::SerdeError, kube_client::Error::Api)
    }
}

pub(super) type Outcome<T> = Result<T, Box<Failure>>;
