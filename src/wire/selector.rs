//! The syntax of field selectors.

/// A field selector for one name, whatever characters it has.
pub(crate) fn name_selector(name: &str) -> String {
    format!("metadata.name={}", escape(name))
}

/// The selector with one more term.
pub(crate) fn with_term(selector: &str, term: &str) -> String {
    if selector.is_empty() { term.to_owned() } else { format!("{selector},{term}") }
}

/// Adds a term to a selector, so that it names one object and matches none. A name that is there already stays the
/// only one, because the caller's permission may be for that name alone.
pub(crate) fn narrow_to_nothing(selector: &str) -> String {
    match terms(selector).find(|term| term.field == "metadata.name" && term.wants_equal) {
        Some(name) => with_term(selector, &format!("metadata.name!={}", name.escaped_value)),
        None => with_term(selector, "metadata.name=kube-informer-version-check"),
    }
}

fn escape(value: &str) -> String {
    value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=")
}

/// The terms of a field selector. A comma that is escaped belongs to a value.
pub(crate) fn terms(selector: &str) -> impl Iterator<Item = Term<'_>> {
    let mut is_escaped = false;
    let ends_term = move |character| {
        let was_escaped = is_escaped;
        is_escaped = character == '\\' && !was_escaped;
        character == ',' && !was_escaped
    };
    selector.split(ends_term).filter_map(|term| term.trim().split_once('=')).map(|(field, value)| {
        let (field, wants_equal) = field.strip_suffix('!').map_or((field, true), |field| (field, false));
        Term { field, wants_equal, escaped_value: value.strip_prefix('=').unwrap_or(value) }
    })
}

pub(crate) struct Term<'a> {
    /// Such as `spec.nodeName`.
    pub field: &'a str,
    pub wants_equal: bool,
    pub escaped_value: &'a str,
}

impl Term<'_> {
    /// Whether an object with this value in the field is left out.
    pub fn rules_out(&self, value: &str) -> bool {
        (escape(value) == self.escaped_value) != self.wants_equal
    }
}
