//! JSON Pointers, and sets of them with wildcards.

use super::is_key;
use crate::error::{Error, ErrorKind};
use std::{borrow::Cow, collections::BTreeSet, fmt, sync::Arc};

/// The unescaped segments of a JSON Pointer, or `None` if it is not one.
pub(crate) fn segments(pointer: &str) -> Option<impl Iterator<Item = Cow<'_, str>>> {
    let mut parts = pointer.split('/');
    parts.next().filter(|first| first.is_empty())?;
    Some(
        parts.map(
            |part| if part.contains('~') { part.replace("~1", "/").replace("~0", "~").into() } else { part.into() },
        ),
    )
}

/// The array position that a segment names: digits, with no leading zero.
pub(crate) fn array_index(segment: &str) -> Option<usize> {
    segment.parse().ok().filter(|_| segment == "0" || !segment.starts_with(['0', '+']))
}

/// A set of places in an object, for filters, pruning and indexes.
///
/// Each path is a [JSON Pointer](https://www.rfc-editor.org/rfc/rfc6901) and covers everything below it. Write `~1`
/// for a `/` in a key, and `~0` for a `~`. A segment that is just `*` stands for every element of an array, or every
/// member of an object.
///
/// ```
/// # use kube_informer::Paths;
/// let paths = Paths::new(["/metadata/labels/topology.kubernetes.io~1zone", "/status/conditions/*/status"])?;
/// # Ok::<(), kube_informer::Error>(())
/// ```
#[derive(Clone)]
pub struct Paths(Arc<Inner>);

struct Inner {
    pointers: BTreeSet<String>,
    root: PathNode,
}

impl Paths {
    /// Parses the paths.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] if a path does not start with `/`, or has a `~` that is not an escape.
    pub fn new(pointers: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, Error> {
        let pointers: BTreeSet<String> = pointers.into_iter().map(|pointer| pointer.as_ref().to_owned()).collect();
        for pointer in &pointers {
            let problem = if !pointer.starts_with('/') {
                "it must start with `/`, as in `/spec/nodeName`"
            } else if pointer.split('~').skip(1).any(|rest| !rest.starts_with(['0', '1'])) {
                "`~` must be followed by `0` (for `~`) or `1` (for `/`)"
            } else {
                continue;
            };
            return Err(Error::new(ErrorKind::InvalidInput, format!("{pointer:?} is not a path: {problem}")));
        }
        Ok(Self::trusted(pointers))
    }

    /// The paths that change when a Node reports that it is alive: its resourceVersion, the times in its
    /// managedFields, and each condition's `lastHeartbeatTime`.
    pub fn heartbeats() -> Self {
        Self::trusted([
            "/metadata/resourceVersion",
            "/metadata/managedFields/*/time",
            "/status/conditions/*/lastHeartbeatTime",
        ])
    }

    /// The paths in either set.
    #[must_use]
    pub fn union(&self, other: &Self) -> Self {
        Self::trusted(self.pointers().chain(other.pointers()))
    }

    pub(crate) fn trusted(pointers: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let pointers: BTreeSet<String> = pointers.into_iter().map(Into::into).collect();
        let paths: Vec<Vec<_>> = pointers.iter().filter_map(|pointer| Some(segments(pointer)?.collect())).collect();
        let root = PathNode::build(&paths.iter().map(Vec::as_slice).collect::<Vec<_>>());
        Self(Arc::new(Inner { pointers, root }))
    }

    pub(crate) fn pointers(&self) -> impl Iterator<Item = &str> {
        self.0.pointers.iter().map(String::as_str)
    }

    pub(crate) fn root(&self) -> &PathNode {
        &self.0.root
    }
}

impl fmt::Debug for Paths {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.pointers.fmt(f)
    }
}

/// What a set of paths says about one place and those below it.
#[derive(Default)]
pub(crate) struct PathNode {
    /// A path ends here.
    pub covered: bool,
    /// Each already includes what the wildcard says.
    named: Vec<(String, PathNode)>,
    wildcard: Option<Box<PathNode>>,
}

impl PathNode {
    fn build(paths: &[&[Cow<'_, str>]]) -> Self {
        if paths.iter().any(|path| path.is_empty()) {
            return Self { covered: true, ..Self::default() };
        }
        let below = |name: &str| {
            let matching = paths.iter().filter(|path| path[0] == name || path[0] == "*");
            Self::build(&matching.map(|path| &path[1..]).collect::<Vec<_>>())
        };
        let mut names: BTreeSet<&str> = paths.iter().map(|path| &*path[0]).collect();
        let wildcard = names.remove("*").then(|| Box::new(below("*")));
        Self { covered: false, named: names.into_iter().map(|name| (name.to_owned(), below(name))).collect(), wildcard }
    }

    /// The node for the member with this quoted key.
    pub fn member(&self, key: &[u8]) -> Option<&Self> {
        self.child(|name| is_key(key, name))
    }

    pub fn element(&self, index: usize) -> Option<&Self> {
        self.child(|name| array_index(name) == Some(index))
    }

    /// Whether all elements of an array have the same node.
    pub fn ignores_position(&self) -> bool {
        self.named.iter().all(|(name, _)| array_index(name).is_none())
    }

    fn child(&self, is_wanted: impl Fn(&str) -> bool) -> Option<&Self> {
        self.named.iter().find(|(name, _)| is_wanted(name)).map(|(_, node)| node).or(self.wildcard.as_deref())
    }
}
