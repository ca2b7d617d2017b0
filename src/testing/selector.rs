//! Which objects a request asks for. Written apart from the store's selectors, so that each checks the other.

use super::{
    entry::Entry,
    request::Call,
    status::{Failure, Outcome},
};

#[derive(Default)]
pub(super) struct Selector {
    namespace: String,
    labels: Vec<(String, Test)>,
    /// Path, value, and whether they must be equal.
    fields: Vec<(String, String, bool)>,
    shards: Vec<(String, std::ops::Range<u128>)>,
}

enum Test {
    Exists(bool),
    In(Vec<String>),
    NotIn(Vec<String>),
    Above(i64),
    Below(i64),
}

impl Selector {
    pub fn of(call: &Call, honour_shards: bool) -> Outcome<Self> {
        let mut selector = Self { namespace: call.route.namespace.clone(), ..Self::default() };
        if let Some(text) = call.param("labelSelector").filter(|text| !text.trim().is_empty()) {
            let invalid = || Failure::bad_request(format!("unable to parse requirement: {text:?}"));
            selector.labels = terms(text).into_iter().map(label).collect::<Option<_>>().ok_or_else(invalid)?;
        }
        if let Some(text) = call.param("fieldSelector") {
            let invalid = || Failure::bad_request(format!("invalid selector: {text:?}"));
            selector.fields = fields(text).ok_or_else(invalid)?;
        }
        if let Some(text) = call.param("shardSelector").filter(|_| honour_shards) {
            let shards = text.split("||").map(shard).collect::<Option<Vec<_>>>();
            let shards = shards.filter(|shards| shards.iter().all(|(field, _)| *field == shards[0].0));
            selector.shards = shards.ok_or_else(|| Failure::new(500, "", format!("invalid shard selector: {text}")))?;
        }
        Ok(selector)
    }

    pub fn matches(&self, entry: &Entry) -> bool {
        let label_holds = |(name, test): &(String, Test)| {
            let value = entry.label(name);
            let among = |values: &[String]| value.as_ref().is_some_and(|value| values.iter().any(|v| v == value));
            let number = || value.as_ref().and_then(|value| value.parse::<i64>().ok());
            match test {
                Test::Exists(wanted) => value.is_some() == *wanted,
                Test::In(values) => among(values),
                Test::NotIn(values) => !among(values),
                Test::Above(bound) => number().is_some_and(|n| n > *bound),
                Test::Below(bound) => number().is_some_and(|n| n < *bound),
            }
        };
        let field_holds = |(path, wanted, equal): &(String, String, bool)| {
            let value = entry.field(path);
            // A boolean that is false is left out of the JSON.
            (value == *wanted || value.is_empty() && wanted == "false") == *equal
        };
        let in_shard = |(field, range): &(String, std::ops::Range<u128>)| {
            range.contains(&fnv1a(if field == "uid" { &entry.uid } else { &entry.namespace }).into())
        };
        (self.namespace.is_empty() || self.namespace == entry.namespace)
            && self.labels.iter().all(label_holds)
            && self.fields.iter().all(field_holds)
            && (self.shards.is_empty() || self.shards.iter().any(in_shard))
    }

    pub fn is_sharded(&self) -> bool {
        !self.shards.is_empty()
    }
}

/// Splits at the commas outside parentheses.
fn terms(text: &str) -> Vec<&str> {
    let mut inside = false;
    let splits = |c| {
        inside = c == '(' || inside && c != ')';
        c == ',' && !inside
    };
    text.split(splits).map(str::trim).collect()
}

fn label(term: &str) -> Option<(String, Test)> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
    let value = |text: &str| Some(text.trim().to_owned()).filter(|v| v.len() < 64 && v.chars().all(is_word));
    let set =
        |text: &str| text.trim().strip_prefix('(')?.strip_suffix(')')?.split(',').map(value).collect::<Option<_>>();
    let (negated, term) = term.strip_prefix('!').map_or((false, term), |rest| (true, rest.trim()));
    let (name, rest) = term.split_at(term.find(|c| !is_word(c)).unwrap_or(term.len()));
    let rest = rest.trim();
    let test = if rest.is_empty() {
        Test::Exists(!negated)
    } else if negated {
        return None;
    } else if let Some(rest) = rest.strip_prefix("!=") {
        Test::NotIn(vec![value(rest)?])
    } else if let Some(rest) = rest.strip_prefix("==").or(rest.strip_prefix('=')) {
        Test::In(vec![value(rest)?])
    } else if let Some(rest) = rest.strip_prefix('>') {
        Test::Above(rest.trim().parse().ok()?)
    } else if let Some(rest) = rest.strip_prefix('<') {
        Test::Below(rest.trim().parse().ok()?)
    } else if let Some(rest) = rest.strip_prefix("notin") {
        Test::NotIn(set(rest)?)
    } else {
        Test::In(set(rest.strip_prefix("in")?)?)
    };
    (!name.is_empty()).then(|| (name.to_owned(), test))
}

fn fields(text: &str) -> Option<Vec<(String, String, bool)>> {
    let mut escaped = false;
    let splits = |c| {
        let split = c == ',' && !escaped;
        escaped = c == '\\' && !escaped;
        split
    };
    let field = |term: &str| {
        let (path, rest) = term.split_once('=')?;
        let (path, rest, equal) = match path.strip_suffix('!') {
            Some(path) => (path, rest, false),
            None => (path, rest.strip_prefix('=').unwrap_or(rest), true),
        };
        let (mut value, mut chars) = (String::new(), rest.chars());
        while let Some(c) = chars.next() {
            value.push(match c {
                '\\' => chars.next().filter(|c| "\\,=".contains(*c))?,
                '=' => return None,
                _ => c,
            });
        }
        Some((path.trim().to_owned(), value, equal))
    };
    text.split(splits).filter(|term| !term.is_empty()).map(field).collect()
}

fn shard(term: &str) -> Option<(String, std::ops::Range<u128>)> {
    let bound = |text: &str| {
        let digits = text.strip_prefix("'0x")?.strip_suffix('\'')?;
        let plain = digits.len() == 16 && digits.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'));
        u128::from_str_radix(digits, 16).ok().filter(|_| plain || digits == "10000000000000000")
    };
    let arguments: Vec<_> = term.trim().strip_prefix("shardRange(")?.strip_suffix(')')?.split(',').collect();
    let [field, start, end] = arguments[..] else { return None };
    let field = field.trim().strip_prefix("object.metadata.").filter(|f| ["uid", "namespace"].contains(f))?;
    let range = bound(start.trim())?..bound(end.trim())?;
    (!range.is_empty()).then(|| (field.to_owned(), range))
}

fn fnv1a(text: &str) -> u64 {
    text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}
