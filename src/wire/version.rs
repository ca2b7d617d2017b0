//! The order of resourceVersions.

use std::cmp::Ordering;

/// Orders two resourceVersions of one resource, if both are numbers. They may be of any length.
pub(crate) fn compare_versions(a: &str, b: &str) -> Option<Ordering> {
    let is_number =
        |text: &str| text.starts_with(|first| first != '0') && text.bytes().all(|byte| byte.is_ascii_digit());
    (is_number(a) && is_number(b)).then(|| a.len().cmp(&b.len()).then_with(|| a.cmp(b)))
}
