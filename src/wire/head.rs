//! The few fields that say which object a piece of JSON is.

use crate::{
    error::{Error, ErrorKind},
    json::{self, Cursor},
};
use bytes::Bytes;
use std::borrow::Cow;

/// An object as it was received.
pub(crate) struct Item {
    /// Not validated. If the object is oversized, this may be only its head.
    pub json: Bytes,
    pub head: Head,
    /// The size limit, if the object is larger.
    pub past_limit: Option<usize>,
}

impl Item {
    pub(super) fn new(json: Bytes, past_limit: Option<usize>, is_cluster_scoped: bool) -> Self {
        Self { head: Head::read_scoped(&json, is_cluster_scoped), json, past_limit }
    }

    pub fn is_oversized(&self) -> bool {
        self.past_limit.is_some()
    }

    pub fn check_size(&self) -> Result<(), Error> {
        let Some(limit) = self.past_limit else { return Ok(()) };
        let message = format!("larger than the limit of {limit} bytes");
        Err(Error::new(ErrorKind::LimitExceeded, message).with_key(self.head.key()))
    }
}

/// An object's identity and type. A field that is absent, or not a string, is empty.
#[derive(Clone, Default)]
pub(crate) struct Head {
    /// `namespace/name`, or just the name, and then the other fields.
    text: String,
    name_start: usize,
    ends: [usize; 5],
}

impl Head {
    pub fn new(namespace: &str, name: &str, uid: &str, version: &str) -> Self {
        Self::typed(namespace, [name, uid, version, "", ""])
    }

    fn typed(namespace: &str, fields: [&str; 5]) -> Self {
        let mut text =
            String::with_capacity(namespace.len() + 1 + fields.iter().map(|field| field.len()).sum::<usize>());
        if !namespace.is_empty() {
            text.extend([namespace, "/"]);
        }
        let name_start = text.len();
        let ends = fields.map(|field| {
            text.push_str(field);
            text.len()
        });
        Self { text, name_start, ends }
    }

    /// Reads no further than the end of `metadata`; servers put `kind` and `apiVersion` before it.
    pub fn read(json: &[u8]) -> Self {
        Self::read_scoped(json, false)
    }

    /// If the resource is known to have no namespaces, the bulk of `metadata` need not be searched for one.
    pub(super) fn read_scoped(json: &[u8], is_cluster_scoped: bool) -> Self {
        let mut found: [Option<&[u8]>; 6] = [None; 6];
        let mut cursor = Cursor::new(json);
        cursor.eat(b'{');
        let (mut in_metadata, mut is_complete) = (false, false);
        while !is_complete && let Some(key) = cursor.key() {
            let escaped = if json::has_backslash(key) { json::unescape(key) } else { None };
            let field = match (in_metadata, escaped.as_deref().map_or(&key[1..key.len() - 1], str::as_bytes)) {
                (false, b"metadata") if cursor.eat(b'{') => {
                    in_metadata = true;
                    continue;
                }
                (true, b"namespace") => Some(0),
                (true, b"name") => Some(1),
                (true, b"uid") => Some(2),
                (true, b"resourceVersion") => Some(3),
                (false, b"kind") => Some(4),
                (false, b"apiVersion") => Some(5),
                _ => None,
            };
            let Some(value) = cursor.value() else { return Self::default() };
            if let Some(field) = field {
                found[field] = Some(value);
                is_complete = found[usize::from(is_cluster_scoped)..4].iter().all(Option::is_some);
            }
        }
        if !(is_complete || (in_metadata && cursor.eat(b'}'))) {
            // The namespace may lie beyond whatever stopped the scan, so the name alone would mislead.
            found[1] = None;
        }
        let [namespace, fields @ ..] = found.map(|value| value.and_then(json::unescape).unwrap_or_default());
        Self::typed(&namespace, fields.each_ref().map(Cow::as_ref))
    }

    /// `namespace/name`, or the name alone.
    pub fn key(&self) -> &str {
        &self.text[..self.ends[0]]
    }

    pub fn namespace(&self) -> &str {
        &self.text[..self.name_start.saturating_sub(1)]
    }

    pub fn name(&self) -> &str {
        &self.text[self.name_start..self.ends[0]]
    }

    pub fn uid(&self) -> &str {
        &self.text[self.ends[0]..self.ends[1]]
    }

    pub fn version(&self) -> &str {
        &self.text[self.ends[1]..self.ends[2]]
    }

    pub fn kind(&self) -> &str {
        &self.text[self.ends[2]..self.ends[3]]
    }

    pub fn api_version(&self) -> &str {
        &self.text[self.ends[3]..self.ends[4]]
    }

    pub fn is_table(&self) -> bool {
        self.kind() == "Table" && self.api_version().starts_with("meta.k8s.io/")
    }
}
