//! Pieces of invented JSON that the generators share. Nothing passed in here needs escaping.

use fastrand::Rng;

const WORDS: &[&str] = &[
    "almanac", "anchor", "atlas", "ballot", "beacon", "billing", "booking", "carrier", "catalog", "chisel", "compass",
    "courier", "digest", "dispatch", "estuary", "ferry", "forecast", "freight", "gazette", "harbor", "harvest",
    "intake", "invoice", "journal", "kiln", "lantern", "ledger", "lookup", "meadow", "mosaic", "notary", "orchard",
    "parcel", "payroll", "quarry", "quota", "ranking", "refund", "roster", "saddle", "sextant", "tally", "tariff",
    "thicket", "timber", "trellis", "voucher", "wharf",
];

/// A generator for the `index`th thing of a `topic`, the same whenever it is asked for.
pub(super) fn rng_for(seed: u64, topic: u64, index: usize) -> Rng {
    Rng::with_seed(Rng::with_seed(seed).u64(..) ^ Rng::with_seed(topic << 48 | index as u64).u64(..))
}

/// Draws 64 bits whatever the width of `usize`.
pub(super) fn below(rng: &mut Rng, bound: usize) -> usize {
    rng.u64(..bound as u64) as usize
}

/// Favours small numbers, as popularity does.
pub(super) fn skewed(rng: &mut Rng, bound: usize) -> usize {
    let bound = below(rng, bound) + 1;
    below(rng, bound)
}

pub(super) fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[below(rng, choices.len())]
}

pub(super) fn word(rng: &mut Rng) -> &'static str {
    pick(rng, WORDS)
}

pub(super) fn hex(rng: &mut Rng, digits: usize) -> String {
    let mut text: String = (0..digits.div_ceil(16)).map(|_| format!("{:016x}", rng.u64(..))).collect();
    text.truncate(digits);
    text
}

pub(super) fn join(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().collect::<Vec<_>>().join(",")
}

/// The members of a map of strings.
pub(super) fn members(pairs: &[(&str, String)]) -> String {
    join(pairs.iter().map(|(name, value)| format!(r#""{name}":"{value}""#)))
}

/// The managedFields members that own these leaves, named with spaces between them.
pub(super) fn leaves(names: &str) -> String {
    join(names.split(' ').map(|name| format!(r#""f:{name}":{{}}"#)))
}

/// The managedFields set that owns a map and its keys.
pub(super) fn owned_map(pairs: &[(&str, String)]) -> String {
    format!(r#"{{".":{{}},{}}}"#, join(pairs.iter().map(|(name, _)| leaves(name))))
}

/// The managedFields members that own the elements of a list with these values of `key`, and these leaves in each.
pub(super) fn owned_list<'a>(key: &str, values: impl IntoIterator<Item = &'a str>, names: &str) -> String {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_unstable();
    let leaves = leaves(names);
    join(values.iter().map(|value| format!(r#""k:{{\"{key}\":\"{value}\"}}":{{".":{{}},{leaves}}}"#)))
}

/// A managedFields entry of a built-in kind.
pub(super) fn manager(name: &str, time: &str, fields: &str) -> String {
    let subresource = if fields.starts_with(r#""f:status""#) { r#","subresource":"status""# } else { "" };
    format!(
        r#"{{"manager":"{name}","operation":"Update","apiVersion":"v1","time":"{time}","fieldsType":"FieldsV1","fieldsV1":{{{fields}}}{subresource}}}"#
    )
}

/// An image's references by digest and by tag.
pub(super) fn image(rng: &mut Rng) -> (String, String) {
    let host = pick(rng, &["images.example.com", "cr.example.net", "oci.example.org"]);
    let repository = format!("{host}/{}/{}-{}", word(rng), word(rng), pick(rng, &["api", "job", "web", "db", "agent"]));
    let tag = format!("{repository}:{}.{}.{}", rng.u8(..12), rng.u8(..40), rng.u8(..20));
    (format!("{repository}@sha256:{}", hex(rng, 64)), tag)
}
