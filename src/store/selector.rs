//! Label selectors, with the whole of Kubernetes' grammar.

use crate::{
    error::{Error, ErrorKind},
    object::{Object, Stored},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use kube_client::core::{self, Expression};
use std::{borrow::Cow, collections::BTreeSet, fmt, str::FromStr, sync::Arc};

/// All that a server takes for white space.
const SPACES: [char; 4] = [' ', '\t', '\r', '\n'];

/// A label selector.
///
/// Parse one from text, or convert kube's `Selector` or the API's `LabelSelector`. Keys and values are checked as
/// Kubernetes checks them, so text from a custom resource cannot turn into selector syntax.
///
/// ```
/// # use kube_informer::Selector;
/// let selector: Selector = "app=shop,tier in (web, api),!canary,replicas>2".parse()?;
/// # Ok::<(), kube_informer::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selector(Vec<(String, Test)>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Test {
    In(BTreeSet<String>),
    NotIn(BTreeSet<String>),
    Exists,
    Absent,
    Above(i64),
    Below(i64),
}

impl Selector {
    /// Matches every object.
    pub fn everything() -> Self {
        Self::default()
    }

    /// Matches no object.
    pub fn nothing() -> Self {
        Self(vec![("nothing".into(), Test::Exists), ("nothing".into(), Test::Absent)])
    }

    /// Whether the object's labels meet every requirement.
    pub fn matches<K>(&self, object: &Object<K>) -> bool {
        object.interned.note_read(|paths| self.0.iter().all(|(key, _)| paths.touches(&["metadata", "labels", key])));
        self.matches_stored(&object.interned)
    }

    pub(crate) fn matches_stored(&self, object: &Stored) -> bool {
        self.0.is_empty() || self.matches_labels(object.label_finder())
    }

    /// The values of which a matching object must have one for this label, if the selector names any.
    pub(super) fn required_values(&self, label: &str) -> Option<Vec<&str>> {
        self.0.iter().find_map(|(key, test)| match test {
            Test::In(values) if key == label => Some(values.iter().map(String::as_str).collect()),
            _ => None,
        })
    }

    pub(crate) fn matches_labels<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|(key, test)| {
            let value = label(key);
            let number = || value?.parse::<i64>().ok();
            match test {
                Test::In(values) => value.is_some_and(|value| values.contains(value)),
                Test::NotIn(values) => value.is_none_or(|value| !values.contains(value)),
                Test::Exists => value.is_some(),
                Test::Absent => value.is_none(),
                Test::Above(bound) => number().is_some_and(|number| number > *bound),
                Test::Below(bound) => number().is_some_and(|number| number < *bound),
            }
        })
    }
}

/// The text that an API server accepts, and that parses back to an equal selector.
impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |values: &BTreeSet<String>| values.iter().map(String::as_str).collect::<Vec<_>>().join(",");
        for (position, (key, test)) in self.0.iter().enumerate() {
            f.write_str(if position > 0 { "," } else { "" })?;
            match test {
                Test::In(values) if values.len() == 1 => write!(f, "{key}={}", list(values)),
                Test::NotIn(values) if values.len() == 1 => write!(f, "{key}!={}", list(values)),
                Test::In(values) => write!(f, "{key} in ({})", list(values)),
                Test::NotIn(values) => write!(f, "{key} notin ({})", list(values)),
                Test::Exists => write!(f, "{key}"),
                Test::Absent => write!(f, "!{key}"),
                Test::Above(bound) => write!(f, "{key}>{bound}"),
                Test::Below(bound) => write!(f, "{key}<{bound}"),
            }?;
        }
        Ok(())
    }
}

impl FromStr for Selector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if text.trim_matches(SPACES).is_empty() {
            return Ok(Self::everything());
        }
        let mut in_set = false;
        let parts = text.split(|character| {
            in_set = (in_set || character == '(') && character != ')';
            character == ',' && !in_set
        });
        let invalid =
            |problem| Error::new(ErrorKind::InvalidInput, format!("{text:?} is not a label selector: {problem}"));
        parts.map(|part| requirement(part.trim_matches(SPACES)).map_err(invalid)).collect::<Result<_, _>>().map(Self)
    }
}

fn requirement(text: &str) -> Result<(String, Test), String> {
    if let Some(key) = text.strip_prefix('!') {
        return Ok((label_key(key.trim_start_matches(SPACES))?, Test::Absent));
    }
    let (key, rest) =
        text.split_at(text.find(|c: char| "=!<>()".contains(c) || SPACES.contains(&c)).unwrap_or(text.len()));
    let (key, rest) = (label_key(key)?, rest.trim_start_matches(SPACES));
    let operator = ["==", "!=", "=", ">", "<", "notin", "in"].into_iter().find(|operator| rest.starts_with(operator));
    let operand = rest[operator.map_or(0, str::len)..].trim_start_matches(SPACES);
    let set = || match operand.strip_prefix('(').and_then(|set| set.strip_suffix(')')) {
        Some(set) => values(set),
        None => Err(format!("the values for {key:?} must be in parentheses")),
    };
    let number = || label_value(operand)?.parse().map_err(|_| format!("{operand:?} is not a whole number"));
    let test = match operator {
        None if rest.is_empty() => Test::Exists,
        None => return Err(format!("expected =, ==, !=, in, notin, > or < after {key:?}")),
        Some("=" | "==") => Test::In([label_value(operand)?].into()),
        Some("!=") => Test::NotIn([label_value(operand)?].into()),
        Some(">") => Test::Above(number()?),
        Some("<") => Test::Below(number()?),
        Some("in") => Test::In(set()?),
        Some(_) => Test::NotIn(set()?),
    };
    Ok((key, test))
}

fn values(set: &str) -> Result<BTreeSet<String>, String> {
    // A server takes commas in pairs, and wants a value after a pair.
    let last_commas = set[set.trim_end_matches(|c| c == ',' || SPACES.contains(&c)).len()..].matches(',').count();
    if last_commas > 0 && last_commas.is_multiple_of(2) {
        return Err("a set must not end in a pair of commas".into());
    }
    set.split(',').map(|value| label_value(value.trim_matches(SPACES))).collect()
}

/// Whether the text starts and ends with a letter or digit, with only those and `inner` between.
fn is_word(text: &str, max_len: usize, inner: &str) -> bool {
    let is_alphanumeric = |character: char| character.is_ascii_alphanumeric();
    text.len() <= max_len
        && text.starts_with(is_alphanumeric)
        && text.ends_with(is_alphanumeric)
        && text.chars().all(|character| is_alphanumeric(character) || inner.contains(character))
}

fn label_key(text: &str) -> Result<String, String> {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    let is_domain = |prefix: &str| {
        prefix.len() <= 253
            && !prefix.contains(char::is_uppercase)
            && prefix.split('.').all(|part| is_word(part, 253, "-"))
    };
    let is_valid = is_word(name, 63, "-_.") && prefix.is_none_or(is_domain);
    if is_valid { Ok(text.to_owned()) } else { Err(format!("{text:?} is not a label key")) }
}

fn label_value(text: &str) -> Result<String, String> {
    let is_valid = text.is_empty() || is_word(text, 63, "-_.");
    if is_valid { Ok(text.to_owned()) } else { Err(format!("{text:?} is not a label value")) }
}

/// One that Kubernetes would refuse, for a malformed key or value or an empty set, [matches nothing](Self::nothing).
impl From<core::Selector> for Selector {
    fn from(selector: core::Selector) -> Self {
        Self::unchecked(selector).checked().unwrap_or_else(|_| Self::nothing())
    }
}

/// It fails with [`ErrorKind::InvalidInput`] where Kubernetes would refuse the selector.
impl TryFrom<LabelSelector> for Selector {
    type Error = Error;

    fn try_from(selector: LabelSelector) -> Result<Self, Error> {
        let has_stray_values = |requirement: &&LabelSelectorRequirement| {
            matches!(&*requirement.operator, "Exists" | "DoesNotExist")
                && requirement.values.iter().flatten().count() > 0
        };
        if let Some(LabelSelectorRequirement { key, operator, .. }) =
            selector.match_expressions.iter().flatten().find(has_stray_values)
        {
            return Err(invalid_selector(format!("{operator} takes no values, and {key:?} has some")));
        }
        let converted = core::Selector::try_from(selector).map_err(|error| invalid_selector(error.to_string()))?;
        Self::unchecked(converted).checked().map_err(invalid_selector)
    }
}

impl Selector {
    /// Matches what kube's selector matches. It must not be sent to a server.
    pub(crate) fn unchecked(selector: core::Selector) -> Self {
        let requirement = |expression| match expression {
            Expression::In(key, values) => (key, Test::In(values)),
            Expression::NotIn(key, values) => (key, Test::NotIn(values)),
            Expression::Equal(key, value) => (key, Test::In([value].into())),
            Expression::NotEqual(key, value) => (key, Test::NotIn([value].into())),
            Expression::Exists(key) => (key, Test::Exists),
            Expression::DoesNotExist(key) => (key, Test::Absent),
        };
        Self(selector.into_iter().map(requirement).collect())
    }

    fn checked(self) -> Result<Self, String> {
        for (key, test) in &self.0 {
            label_key(key)?;
            if let Test::In(values) | Test::NotIn(values) = test {
                if values.is_empty() {
                    return Err(format!("the set of values for {key:?} is empty"));
                }
                values.iter().try_for_each(|value| label_value(value).map(drop))?;
            }
        }
        Ok(self)
    }
}

/// What [`labels`](crate::InformerBuilder::labels) takes: the text of a label selector, a [`Selector`], or kube's
/// `Selector` or `Expression`.
pub trait AsSelector {
    /// The text to send to a server.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] if a key or a value would turn into selector syntax, or is otherwise malformed.
    fn selector_text(&self) -> Result<String, Error>;
}

macro_rules! is_selector_text {
    ($($type:ty),*) => {$(
        impl AsSelector for $type {
            fn selector_text(&self) -> Result<String, Error> {
                Ok(self.to_string())
            }
        }
    )*};
}
is_selector_text!(str, String, Box<str>, Arc<str>, Cow<'_, str>, fmt::Arguments<'_>, Selector);

impl<T: AsSelector + ?Sized> AsSelector for &T {
    fn selector_text(&self) -> Result<String, Error> {
        T::selector_text(self)
    }
}

impl AsSelector for core::Selector {
    fn selector_text(&self) -> Result<String, Error> {
        // kube's own spelling, since a cache file is bound to the text.
        Selector::unchecked(self.clone()).checked().map(|_| self.to_string()).map_err(invalid_selector)
    }
}

impl AsSelector for Expression {
    fn selector_text(&self) -> Result<String, Error> {
        core::Selector::from(self.clone()).selector_text()
    }
}

fn invalid_selector(problem: String) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("not a valid label selector: {problem}"))
}
