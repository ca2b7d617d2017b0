//! The parts of a collection's URL.

use crate::error::Error;

/// Where a collection is on its server.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Location {
    /// Such as `/apis/apps/v1/namespaces/shop/deployments`.
    pub path: String,
    pub group: String,
    pub version: String,
    pub namespace: Option<String>,
    pub plural: String,
}

impl Location {
    /// A path of an unknown form has only its plural.
    pub fn parse(path: &str) -> Self {
        let segments: Vec<_> = path.split('/').collect();
        let (group, version, scope) = match &segments[..] {
            ["", "api", version, scope @ .., _] => ("", *version, scope),
            ["", "apis", group, version, scope @ .., _] => (*group, *version, scope),
            _ => ("", "", &[][..]),
        };
        Self {
            path: path.to_owned(),
            group: group.to_owned(),
            version: version.to_owned(),
            namespace: scope.strip_prefix(&["namespaces"]).map(|namespace| namespace.join("/")),
            plural: segments.last().copied().unwrap_or_default().to_owned(),
        }
    }

    /// Whether this is the resource with that plural, in one of these groups.
    pub fn is_of(&self, groups: &[&str], plural: &str) -> bool {
        self.plural == plural && groups.contains(&&*self.group)
    }

    /// The path of the part of the collection that lies in one namespace.
    pub fn path_in(&self, namespace: Option<&str>) -> String {
        match (namespace, &self.namespace, self.path.strip_suffix(&self.plural)) {
            (Some(namespace), None, Some(prefix)) => format!("{prefix}namespaces/{namespace}/{}", self.plural),
            _ => self.path.clone(),
        }
    }
}

/// Any other text could change the meaning of a path or a selector. A server takes the empty one for all namespaces.
pub(crate) fn check_namespace(text: &str) -> Result<(), Error> {
    if is_namespace_name(text) {
        Ok(())
    } else {
        Err(Error::invalid(format!("{text:?} is not the name of a namespace")))
    }
}

pub(crate) fn is_namespace_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
}
