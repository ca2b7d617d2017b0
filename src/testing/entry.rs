//! One stored version of an object: its bytes, and the little that serving needs to know of them.
//!
//! The scanner here finds members without validating, recursing or decoding, so that a test can store anything.

use std::{borrow::Cow, ops::Range};

use super::status::{Failure, Outcome};
use bytes::Bytes;

pub(super) struct Entry {
    pub json: Bytes,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub version: u64,
    pub has_finalizers: bool,
    /// Where the resourceVersion's value lies, quotes included.
    version_at: Range<usize>,
    metadata_at: Range<usize>,
    labels_at: Option<usize>,
    /// Where the first member after a leading `kind` and `apiVersion` starts.
    untyped_at: usize,
}

/// How an object is written out.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Whole,
    /// Without `kind` and `apiVersion`, as in a list of a built-in kind.
    Untyped,
    Metadata,
}

pub(super) fn key(namespace: &str, name: &str) -> String {
    [namespace, "/", name].concat()
}

impl Entry {
    /// Copies `json`, changing nothing but its resourceVersion.
    pub fn new(json: &[u8], version: u64) -> Outcome<Self> {
        let mut untyped_at = None;
        let metadata = members(json, 0).find(|member| {
            if untyped_at.is_none() && member.name != b"kind" && member.name != b"apiVersion" {
                untyped_at = Some(member.start);
            }
            member.name == b"metadata"
        });
        let metadata = metadata.ok_or_else(|| Failure::bad_request("the object has no metadata"))?.value;

        let (mut name, mut namespace, mut uid) = <(String, String, String)>::default();
        let (mut old_version, mut labels_at, mut has_finalizers) = (None, None, false);
        let mut insert_at = metadata.start;
        for member in members(json, metadata.start) {
            let value = &json[member.value.clone()];
            match member.name {
                b"name" => name = text(value).into_owned(),
                b"namespace" => namespace = text(value).into_owned(),
                b"uid" => uid = text(value).into_owned(),
                b"resourceVersion" => old_version = Some(member.value.clone()),
                b"labels" => labels_at = Some(member.value.start),
                b"finalizers" => has_finalizers = value.contains(&b'"'),
                _ => {}
            }
            insert_at = member.value.end;
        }
        if name.is_empty() {
            return Err(Failure::new(422, "Invalid", "metadata.name: Required value: name is required").into());
        }

        let (cut, lead) = match old_version {
            Some(range) => (range, &b""[..]),
            None => (insert_at..insert_at, &b",\"resourceVersion\":"[..]),
        };
        let quoted = format!("\"{version}\"");
        let moved = |at: usize| if at >= cut.end { at + lead.len() + quoted.len() - cut.len() } else { at };
        Ok(Self {
            json: [&json[..cut.start], lead, quoted.as_bytes(), &json[cut.end..]].concat().into(),
            namespace,
            name,
            uid,
            version,
            has_finalizers,
            version_at: cut.start + lead.len()..cut.start + lead.len() + quoted.len(),
            metadata_at: metadata.start..moved(metadata.end),
            labels_at: labels_at.map(moved),
            untyped_at: untyped_at.unwrap_or(1),
        })
    }

    pub fn label(&self, name: &str) -> Option<Cow<'_, str>> {
        let member = members(&self.json, self.labels_at?).filter(|member| member.name == name.as_bytes()).last()?;
        Some(text(&self.json[member.value]))
    }

    /// The value at a dotted path as a field selector sees it: absent and null are empty.
    pub fn field(&self, path: &str) -> Cow<'_, str> {
        let value = path.split('.').try_fold(0..0, |at, step| {
            members(&self.json, at.start).find(|member| member.name == step.as_bytes()).map(|member| member.value)
        });
        value.map_or(Cow::Borrowed(""), |at| text(&self.json[at]))
    }

    /// Appends the object as of `version`: a delete carries the last body under the version of the delete.
    pub fn write(&self, out: &mut Vec<u8>, form: Form, version: u64) {
        let (lead, span, tail) = match form {
            Form::Whole => ("", 0..self.json.len(), ""),
            Form::Untyped => ("{", self.untyped_at..self.json.len(), ""),
            Form::Metadata => (
                r#"{"kind":"PartialObjectMetadata","apiVersion":"meta.k8s.io/v1","metadata":"#,
                self.metadata_at.clone(),
                "}",
            ),
        };
        out.reserve(span.len() + lead.len() + 32);
        out.extend_from_slice(lead.as_bytes());
        if version == self.version {
            out.extend_from_slice(&self.json[span]);
        } else {
            out.extend_from_slice(&self.json[span.start..self.version_at.start]);
            out.extend_from_slice(format!("\"{version}\"").as_bytes());
            out.extend_from_slice(&self.json[self.version_at.end..span.end]);
        }
        out.extend_from_slice(tail.as_bytes());
    }
}

fn text(value: &[u8]) -> Cow<'_, str> {
    match value {
        b"null" => Cow::Borrowed(""),
        [b'"', inner @ .., b'"'] => {
            let unescaped = inner.contains(&b'\\').then(|| serde_json::from_slice(value).ok()).flatten();
            unescaped.map_or_else(|| String::from_utf8_lossy(inner), Cow::Owned)
        }
        _ => String::from_utf8_lossy(value),
    }
}

struct Member<'a> {
    start: usize,
    name: &'a [u8],
    value: Range<usize>,
}

/// The members of the object that starts at `at`, up to the first that is malformed.
fn members(json: &[u8], mut at: usize) -> impl Iterator<Item = Member<'_>> {
    let after = move |at: usize, byte: u8| {
        let at = skip_space(json, at);
        (json.get(at) == Some(&byte)).then_some(at + 1)
    };
    let mut separator = b'{';
    std::iter::from_fn(move || {
        let name_start = after(after(at, separator)?, b'"')?;
        let name_end = string_end(json, name_start)?;
        let value_start = skip_space(json, after(name_end, b':')?);
        at = value_end(json, value_start)?;
        separator = b',';
        Some(Member { start: name_start - 1, name: &json[name_start..name_end - 1], value: value_start..at })
    })
}

fn skip_space(json: &[u8], mut at: usize) -> usize {
    while at < json.len() && json[at] <= b' ' {
        at += 1;
    }
    at
}

// Plain index loops, because tests run unoptimised.
fn string_end(json: &[u8], mut at: usize) -> Option<usize> {
    while at < json.len() {
        match json[at] {
            b'"' => return Some(at + 1),
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
    None
}

fn value_end(json: &[u8], mut at: usize) -> Option<usize> {
    let mut depth = 0_usize;
    while at < json.len() {
        match json[at] {
            b'"' if depth == 0 => return string_end(json, at + 1),
            b'"' => at = string_end(json, at + 1)? - 1,
            b'{' | b'[' => depth += 1,
            b'}' | b']' | b',' | b' ' | b'\n' if depth == 0 => return Some(at),
            b'}' | b']' if depth == 1 => return Some(at + 1),
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
    None
}
