//! Building and parsing the default keys.

use crate::error::{Error, ErrorKind};

/// In a list of namespaces, all those that the list does not name. On its own, it is every namespace.
///
/// It is not the empty text, so that a variable which is not set never widens a watch to the whole cluster.
pub const ALL_NAMESPACES: &str = "*";

/// The default key of an object: `namespace/name`, or the name alone if there is no namespace.
pub fn object_key(namespace: Option<&str>, name: &str) -> String {
    match namespace.filter(|namespace| !namespace.is_empty()) {
        Some(namespace) => format!("{namespace}/{name}"),
        None => name.to_owned(),
    }
}

/// The namespace and name in a default key.
///
/// # Errors
///
/// [`ErrorKind::InvalidInput`] if the key has more than one `/`.
pub fn split_key(key: &str) -> Result<(Option<&str>, &str), Error> {
    match key.split_once('/') {
        None => Ok((None, key)),
        Some((_, name)) if name.contains('/') => {
            Err(Error::new(ErrorKind::InvalidInput, format!("{key:?} is neither `name` nor `namespace/name`")))
        }
        Some((namespace, name)) => Ok((Some(namespace).filter(|namespace| !namespace.is_empty()), name)),
    }
}
