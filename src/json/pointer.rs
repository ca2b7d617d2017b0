//! JSON Pointers.

use super::Name;
use crate::error::{Error, ErrorKind};
use std::{borrow::Cow, fmt, str::FromStr, sync::Arc};

/// The unescaped segments of a JSON Pointer, or `None` if it is not one.
#[inline]
pub(crate) fn segments(pointer: &str) -> Option<impl Iterator<Item = Cow<'_, str>>> {
    let mut rest = if pointer.is_empty() { None } else { Some(pointer.strip_prefix('/')?) };
    // By hand, since `split` and `contains` take longer to set up than such short texts take to read.
    Some(std::iter::from_fn(move || {
        let text = rest?;
        let stop = text.bytes().position(|byte| matches!(byte, b'/' | b'~')).unwrap_or(text.len());
        if text[stop..].starts_with('~') {
            let (escaped, after) = text.split_at(text.find('/').unwrap_or(text.len()));
            rest = after.get(1..);
            return Some(escaped.replace("~1", "/").replace("~0", "~").into());
        }
        rest = text.get(stop + 1..);
        Some(text[..stop].into())
    }))
}

pub(crate) fn has_wildcard(pointer: &str) -> bool {
    pointer.contains('*') && pointer.split('/').any(|segment| segment == "*")
}

/// The array position that a segment names: digits, with no leading zero.
pub(crate) fn array_index(segment: &str) -> Option<usize> {
    segment.parse().ok().filter(|_| segment == "0" || !segment.starts_with(['0', '+']))
}

/// Refuses what is not a pointer to something below the root.
pub(super) fn check(pointer: &str) -> Result<(), Error> {
    let problem = if !pointer.starts_with('/') {
        "it must start with `/`, as in `/spec/nodeName`"
    } else if pointer.split('~').skip(1).any(|rest| !rest.starts_with(['0', '1'])) {
        "`~` must be followed by `0` (for `~`) or `1` (for `/`)"
    } else {
        return Ok(());
    };
    Err(Error::new(ErrorKind::InvalidInput, format!("{pointer:?} is not a path: {problem}")))
}

/// One place in an object, checked and parsed once, for [`Object::at`](crate::Object::at).
///
/// It is a [JSON Pointer](https://www.rfc-editor.org/rfc/rfc6901): write `~1` for a `/` in a key, and `~0` for a `~`.
/// The empty pointer is the whole object. Clones are cheap.
///
/// ```
/// # use kube_informer::{Interner, Object, Pointer};
/// # let pod: Object<()> = Interner::new().intern(br#"{"metadata":{"name":"a"},"spec":{"nodeName":"edge-1"}}"#, None)?;
/// let node_name = Pointer::new("/spec/nodeName")?;
/// assert_eq!(pod.at(&node_name).and_then(|name| name.as_str()).as_deref(), Some("edge-1"));
/// assert!(Pointer::new("spec/nodeName").is_err());
/// # Ok::<(), kube_informer::Error>(())
/// ```
#[derive(Clone)]
pub struct Pointer {
    text: Arc<str>,
    names: Arc<[Name<'static>]>,
}

impl Pointer {
    /// Parses the pointer.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] if it is not empty and does not start with `/`, has a `~` that is not an escape, or
    /// has a segment that is just `*`: a wildcard names many places, and belongs in [`Paths`](crate::Paths).
    pub fn new(pointer: &str) -> Result<Self, Error> {
        if !pointer.is_empty() {
            check(pointer)?;
        }
        if has_wildcard(pointer) {
            let message = format!("{pointer:?} has a wildcard, so it is not one place: use `Paths`");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let names = segments(pointer).into_iter().flatten().map(|segment| Name::new(segment).into_owned());
        Ok(Self { text: pointer.into(), names: names.collect() })
    }

    pub(crate) fn names(&self) -> &[Name<'static>] {
        &self.names
    }
}

impl FromStr for Pointer {
    type Err = Error;

    fn from_str(pointer: &str) -> Result<Self, Error> {
        Self::new(pointer)
    }
}

/// The pointer as it was written.
impl AsRef<str> for Pointer {
    fn as_ref(&self) -> &str {
        &self.text
    }
}

impl fmt::Display for Pointer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl fmt::Debug for Pointer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.text, f)
    }
}
