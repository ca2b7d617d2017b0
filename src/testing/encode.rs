//! Writes values the way an API server does.

use serde_json::Value;

const ROOT_ORDER: &[&str] = &["kind", "apiVersion", "metadata"];
const METADATA_ORDER: &[&str] = &[
    "name",
    "generateName",
    "namespace",
    "selfLink",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "labels",
    "annotations",
    "ownerReferences",
    "finalizers",
    "managedFields",
];

/// Keys are sorted, except that a built-in kind starts with its type and its metadata, in declaration order.
pub(super) fn object(value: &Value, built_in: bool) -> Vec<u8> {
    let mut out = String::new();
    write(&mut out, value, if built_in { ROOT_ORDER } else { &[] });
    out.into_bytes()
}

fn write(out: &mut String, value: &Value, first: &[&str]) {
    match value {
        Value::Object(map) => {
            let mut members: Vec<_> = map.iter().collect();
            members.sort_by_cached_key(|&(name, _)| (first.iter().position(|n| n == name).unwrap_or(usize::MAX), name));
            out.push('{');
            for (index, (name, value)) in members.into_iter().enumerate() {
                out.push_str(if index > 0 { "," } else { "" });
                string(out, name);
                out.push(':');
                write(out, value, if name == "metadata" && first == ROOT_ORDER { METADATA_ORDER } else { &[] });
            }
            out.push('}');
        }
        Value::Array(items) => {
            out.push('[');
            for (index, item) in items.iter().enumerate() {
                out.push_str(if index > 0 { "," } else { "" });
                write(out, item, &[]);
            }
            out.push(']');
        }
        Value::String(text) => string(out, text),
        scalar => out.push_str(&scalar.to_string()),
    }
}

fn string(out: &mut String, text: &str) {
    out.push('"');
    for c in text.chars() {
        match c {
            '"' => out.push_str("\\\""),
            '\\' => out.push_str("\\\\"),
            '\n' => out.push_str("\\n"),
            '\r' => out.push_str("\\r"),
            '\t' => out.push_str("\\t"),
            '\u{8}' => out.push_str("\\b"),
            '\u{c}' => out.push_str("\\f"),
            ..' ' | '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => out.push_str(&format!("\\u{:04x}", u32::from(c))),
            _ => out.push(c),
        }
    }
    out.push('"');
}

/// 2026-01-01T00:00:00Z, at which servers and workloads start their clocks.
pub(super) const EPOCH: u64 = 1_767_225_600;

/// RFC 3339 for a Unix time.
pub(super) fn timestamp(seconds: u64) -> String {
    // Years are counted from March, which puts the leap day last.
    let days = seconds / 86_400 + 719_468;
    let (era, day_of_era) = (days / 146_097, days % 146_097);
    let year_of_era = (day_of_era - day_of_era / 1460 + day_of_era / 36_524 - day_of_era / 146_096) / 365;
    let day_of_year = day_of_era - (365 * year_of_era + year_of_era / 4 - year_of_era / 100);
    let from_march = (5 * day_of_year + 2) / 153;
    let (day, month) = (day_of_year - (153 * from_march + 2) / 5 + 1, (from_march + 2) % 12 + 1);
    let year = era * 400 + year_of_era + u64::from(month <= 2);
    format!("{year}-{month:02}-{day:02}T{:02}:{:02}:{:02}Z", seconds / 3600 % 24, seconds / 60 % 60, seconds % 60)
}

pub(super) fn uuid(rng: &mut fastrand::Rng) -> String {
    let (a, b, c, d, e) = (rng.u32(..), rng.u16(..), rng.u16(..0x1000), rng.u16(0x8000..0xc000), rng.u64(..1 << 48));
    format!("{a:08x}-{b:04x}-4{c:03x}-{d:04x}-{e:012x}")
}

/// Random characters of the kind that ends a generated name.
pub(super) fn suffix(rng: &mut fastrand::Rng, length: usize) -> String {
    (0..length).map(|_| char::from(b"bcdfghjklmnpqrstvwxz2456789"[usize::from(rng.u8(..27))])).collect()
}
