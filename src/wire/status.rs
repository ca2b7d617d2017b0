//! Reads what a server says when it refuses.

use kube_client::core::Status;

/// How much of an error body is read.
pub(crate) const MAX_ERROR_BODY: usize = 64 * 1024;

/// The `Status` in `body`, or one made up from `code` if there is none, as from a proxy.
pub(crate) fn parse_status(body: &[u8], code: u16) -> Box<Status> {
    let parsed = serde_json::from_slice::<Status>(body).ok().filter(|status| status.code != 0 || status.is_failure());
    let mut status = parsed.or_else(|| salvage(body)).unwrap_or_else(|| {
        // Only a short line of plain words is quoted: anything else might be part of an object.
        let is_plain = |text: &&str| text.len() <= 200 && !text.contains(['{', '[', '"', '<', '\n']);
        let text = str::from_utf8(body).ok().map(str::trim).filter(is_plain);
        Status::failure(text.unwrap_or("the body is not a Status"), "")
    });
    if status.code == 0 {
        status.code = code;
    }
    status.boxed()
}

/// The code and reason of a `Status` whose other fields are absent or of the wrong type.
fn salvage(body: &[u8]) -> Option<Status> {
    let value: serde_json::Value = serde_json::from_slice(body).ok()?;
    let text = |key| value.get(key).and_then(|field| field.as_str());
    let code = value.get("code").and_then(|code| u16::try_from(code.as_u64()?).ok());
    (code.is_some() || text("reason").is_some()).then(|| {
        Status::failure(text("message").unwrap_or_default(), text("reason").unwrap_or_default())
            .with_code(code.unwrap_or_default())
    })
}
