//! The syntax of field selectors.

/// A field selector for one name, whatever characters it has.
pub(crate) fn name_selector(name: &str) -> String {
    format!("metadata.name={}", name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\="))
}
