//! The syntax of field selectors.

/// A field selector for one name, whatever characters it has.
pub(crate) fn name_selector(name: &str) -> String {
    format!("metadata.name={}", escape(name))
}

fn escape(value: &str) -> String {
    value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=")
}

/// Whether a field selector's terms on the namespace and the name exclude an object.
pub(crate) fn rules_out(selector: &str, namespace: &str, name: &str) -> bool {
    let mut is_escaped = false;
    let ends_term = |character| {
        let was_escaped = is_escaped;
        is_escaped = character == '\\' && !was_escaped;
        character == ',' && !was_escaped
    };
    selector.split(ends_term).filter_map(|term| term.trim().split_once('=')).any(|(field, value)| {
        let (field, wants_equal) = field.strip_suffix('!').map_or((field, true), |field| (field, false));
        let value = value.strip_prefix('=').unwrap_or(value);
        let own = [("metadata.namespace", namespace), ("metadata.name", name)].into_iter().find(|own| own.0 == field);
        own.is_some_and(|(_, own)| (escape(own) == value) != wants_equal)
    })
}
