//! Sets of JSON Pointers, with wildcards.

use super::{Name, array_index, ascii_string, pointer, same, segments, unescape};
use crate::error::Error;
use std::{borrow::Cow, collections::BTreeSet, fmt, sync::Arc};

/// A set of places in an object, for reads, filters, pruning and indexes.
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
    /// Sorted, and each once.
    pointers: Vec<String>,
    root: PathNode,
}

impl Paths {
    /// Parses the paths.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`](crate::ErrorKind::InvalidInput) if a path does not start with `/`, or has a `~` that
    /// is not an escape.
    pub fn new(pointers: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, Error> {
        let pointers: BTreeSet<String> = pointers.into_iter().map(|pointer| pointer.as_ref().to_owned()).collect();
        pointers.iter().try_for_each(|path| pointer::check(path))?;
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
        let paths: Vec<Vec<_>> =
            pointers.iter().map(|pointer| segments(pointer).expect("a trusted path").collect()).collect();
        let root = PathNode::build(&paths.iter().map(Vec::as_slice).enumerate().collect::<Vec<_>>());
        Self(Arc::new(Inner { pointers: pointers.into_iter().collect(), root }))
    }

    pub(crate) fn pointers(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.pointers.iter().map(String::as_str)
    }

    /// Whether every place that `pointer` names lies at or below one of the paths.
    pub(crate) fn covers(&self, pointer: &str) -> bool {
        self.pointers().any(|own| {
            let mut theirs = steps(pointer);
            steps(own).all(|own| theirs.next().is_some_and(|theirs| own == "*" || own == theirs))
        })
    }

    /// Whether some place that these segments name lies at, below or above one of the paths.
    pub(crate) fn touches(&self, theirs: &[impl AsRef<str>]) -> bool {
        let may_meet = |own: &str, theirs: &str| own == "*" || theirs == "*" || own == theirs;
        self.pointers().any(|own| steps(own).zip(theirs).all(|(own, theirs)| may_meet(&own, theirs.as_ref())))
    }

    pub(crate) fn touches_pointer(&self, pointer: &str) -> bool {
        self.touches(&steps(pointer).collect::<Vec<_>>())
    }

    /// The paths that end at one of this set's nodes.
    pub(crate) fn ending_at(&self, node: &PathNode) -> impl Iterator<Item = &str> {
        node.ending.iter().map(|&index| &*self.0.pointers[index])
    }

    pub(crate) fn root(&self) -> &PathNode {
        &self.0.root
    }
}

fn steps(pointer: &str) -> impl Iterator<Item = Cow<'_, str>> {
    segments(pointer).into_iter().flatten()
}

/// Sets are equal if they were written the same, in any order.
impl PartialEq for Paths {
    fn eq(&self, other: &Self) -> bool {
        self.0.pointers == other.0.pointers
    }
}

impl fmt::Debug for Paths {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.pointers()).finish()
    }
}

/// What a set of paths says about one place and those below it.
pub(crate) struct PathNode {
    /// The paths that end here, by their place in the set.
    ending: Vec<usize>,
    /// Each already includes what the wildcard says.
    named: Vec<(Name<'static>, PathNode)>,
    /// One more than the greatest array position among the names, or zero.
    named_positions: usize,
    wildcard: Option<Box<PathNode>>,
}

impl PathNode {
    /// From what is left of each path.
    fn build(paths: &[(usize, &[Cow<'_, str>])]) -> Self {
        let going_on = || paths.iter().filter_map(|&(index, path)| Some((index, path.split_first()?)));
        let below = |name: &str| {
            let matching = going_on().filter(|(_, (first, _))| *first == name || *first == "*");
            Self::build(&matching.map(|(index, (_, rest))| (index, rest)).collect::<Vec<_>>())
        };
        let mut names: BTreeSet<&str> = going_on().map(|(_, (first, _))| &**first).collect();
        Self {
            ending: paths.iter().filter(|(_, path)| path.is_empty()).map(|&(index, _)| index).collect(),
            wildcard: names.remove("*").then(|| Box::new(below("*"))),
            named_positions: names
                .iter()
                .filter_map(|name| array_index(name))
                .max()
                .map_or(0, |last| last.saturating_add(1)),
            named: names.into_iter().map(|name| (Name::new(name.to_owned()), below(name))).collect(),
        }
    }

    /// Whether a path ends here, and so covers everything below.
    #[inline]
    pub fn is_covered(&self) -> bool {
        !self.ending.is_empty()
    }

    /// Whether any path leads further.
    pub fn goes_on(&self) -> bool {
        self.has_wildcard() || !self.named.is_empty()
    }

    #[inline]
    pub fn has_wildcard(&self) -> bool {
        self.wildcard.is_some()
    }

    #[inline]
    pub fn names(&self) -> impl ExactSizeIterator<Item = &Name<'static>> {
        self.named.iter().map(|(name, _)| name)
    }

    /// The node for the member with this quoted key.
    #[inline]
    pub fn member(&self, key: &[u8]) -> Option<&Self> {
        let text = ascii_string(key).map(Cow::Borrowed).or_else(|| unescape(key));
        self.child(|name| text.as_ref().is_some_and(|text| same(text.as_bytes(), name.as_bytes())))
    }

    #[inline]
    pub fn element(&self, index: usize) -> Option<&Self> {
        self.child(|name| index < self.named_positions && array_index(name) == Some(index))
    }

    /// How many elements of an array can have a node.
    pub fn positions(&self) -> usize {
        if self.has_wildcard() { usize::MAX } else { self.named_positions }
    }

    /// Whether all elements of an array have the same node.
    pub fn ignores_position(&self) -> bool {
        self.named_positions == 0
    }

    #[inline]
    fn child(&self, is_wanted: impl Fn(&str) -> bool) -> Option<&Self> {
        self.named.iter().find(|(name, _)| is_wanted(name.as_str())).map(|(_, node)| node).or(self.wildcard.as_deref())
    }
}
