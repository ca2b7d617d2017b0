//! Reads one value of an object without decoding the rest.

use super::{Stored, decode, deserializer, node::Node, tape::Own};
use crate::{
    error::Error,
    json::{self, Name, PathNode, Paths, Pointer},
};
use serde::de::DeserializeOwned;
use std::{borrow::Cow, fmt};

/// A view of one JSON value inside an object.
///
/// Strings are read as Go reads them: invalid UTF-8 and lone surrogates become U+FFFD. Of two members with the same
/// key, lookups find the last. Two fields are equal if their JSON is spelled the same.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    node: Node<'a>,
    /// Absent for a view of plain text.
    object: Option<&'a Stored>,
}

impl<'a> Field<'a> {
    /// Calls `read` with a view of the same value. A compressed container is expanded for the call, and not kept so.
    pub(super) fn with_text<T>(self, read: impl FnOnce(Field<'_>) -> T) -> T {
        match self.node {
            Node::Packed(_) => read(Field::of_text(&self.to_json())),
            _ => read(self),
        }
    }

    pub(super) fn new(node: Node<'a>, object: Option<&'a Stored>) -> Self {
        Self { node, object }
    }

    /// A view of text that need not be valid.
    pub(crate) fn of_text(json: &'a [u8]) -> Self {
        Self::new(Node::Literal(json), None)
    }

    #[inline]
    fn with(self, node: Node<'a>) -> Self {
        Self { node, ..self }
    }

    /// The node in a form that can be looked into.
    #[inline(always)]
    fn opened(self) -> Node<'a> {
        match (self.node, self.object) {
            (Node::Packed(packed), Some(object)) if packed.first_byte() != b'"' => {
                Node::Literal(object.keep_expanded(packed))
            }
            (node, _) => node,
        }
    }

    /// The value at a JSON Pointer below this one, such as `/status/conditions/0/type`.
    ///
    /// Text that is not a pointer finds nothing. [`at`](Self::at) takes one that has been checked. A `*` is a wildcard,
    /// as in [`Paths`], and one of the values that it names is given.
    pub fn get(self, pointer: &str) -> Option<Self> {
        let node = json::segments(pointer)?
            .try_fold(self.node, |parent, segment| self.with(parent).opened().child(&Name::new(segment)));
        match node {
            None if json::has_wildcard(pointer) => self.select(&Paths::new([pointer]).ok()?).first().copied(),
            node => node.map(|node| self.with(node)),
        }
    }

    /// The value at a checked pointer below this one.
    pub fn at(self, pointer: &Pointer) -> Option<Self> {
        pointer
            .names()
            .iter()
            .try_fold(self.node, |parent, name| self.with(parent).opened().child(name))
            .map(|node| self.with(node))
    }

    /// The member with exactly this key, if this is an object.
    #[inline]
    pub fn member(self, key: &str) -> Option<Self> {
        self.opened().member(&Name::new(key)).map(|node| self.with(node))
    }

    /// The members in their order, if this is an object.
    pub fn members(self) -> impl Iterator<Item = (Cow<'a, str>, Field<'a>)> {
        let mut items = self.opened().items(b'{').unwrap_or_default();
        let members = std::iter::from_fn(move || items.next_member());
        members.filter_map(move |(key, node)| Some((json::unescape(key)?, self.with(node))))
    }

    /// The elements, if this is an array.
    pub fn elements(self) -> impl Iterator<Item = Field<'a>> {
        let mut items = self.opened().items(b'[').unwrap_or_default();
        std::iter::from_fn(move || items.next_element().map(|node| self.with(node)))
    }

    /// The values that `paths` name below this one, in the order of the JSON.
    pub fn select(self, paths: &Paths) -> Vec<Self> {
        let mut found = Vec::new();
        self.visit(paths.root(), &mut |field, paths| {
            found.extend(paths.is_covered().then_some(field));
            !paths.is_covered()
        });
        found
    }

    /// Reads several paths in one pass. Each value comes with the path that names it, as that was written.
    ///
    /// Values are in the order of the JSON. Unlike [`select`](Self::select), it gives a value once for each path that
    /// names it, and also one that lies inside another.
    pub fn select_with_paths(self, paths: &Paths) -> Vec<(&str, Self)> {
        let mut found = Vec::with_capacity(paths.pointers().len());
        self.visit(paths.root(), &mut |field, place| {
            found.extend(paths.ending_at(place).map(|path| (path, field)));
            true
        });
        found
    }

    /// Calls `enter` here, and if it agrees at every place below that the paths lead to.
    fn visit(self, paths: &PathNode, enter: &mut impl FnMut(Self, &PathNode) -> bool) {
        if !enter(self, paths) || !paths.goes_on() {
            return;
        }
        let opened = self.opened();
        opened.search(paths, |below, node| self.with(node).visit(below, enter));
        for (index, node) in opened.outlined_elements().take(paths.positions()).enumerate() {
            if let Some(below) = paths.element(index) {
                self.with(node).visit(below, enter);
            }
        }
    }

    /// Which kind of value it is, by the byte that its JSON starts with.
    pub(super) fn first_byte(self) -> u8 {
        match self.node {
            Node::Tree(opener, _) => opener,
            Node::Packed(packed) => packed.first_byte(),
            node => node.text().and_then(<[u8]>::first).copied().unwrap_or(b'"'),
        }
    }

    /// The text, if this is a string.
    pub fn as_str(self) -> Option<Cow<'a, str>> {
        match self.node {
            Node::Own(Own::Name) => Some(self.object?.name().into()),
            Node::Own(Own::Version) => Some(self.object?.version().into()),
            Node::Own(Own::Uid) => Some(self.object?.uid()),
            Node::Packed(packed) if packed.first_byte() == b'"' => {
                json::unescape_owned(self.to_json().into_owned()).map(Cow::Owned)
            }
            node => json::unescape(node.text()?),
        }
    }

    /// The number, if this is one that is written as an integer and fits.
    pub fn as_i64(self) -> Option<i64> {
        self.parse()
    }

    /// The nearest float, if this is a number.
    pub fn as_f64(self) -> Option<f64> {
        self.parse()
    }

    /// The truth value, if this is `true` or `false`.
    pub fn as_bool(self) -> Option<bool> {
        self.parse()
    }

    /// Whether this is `null`.
    pub fn is_null(self) -> bool {
        self.node.text() == Some(b"null")
    }

    pub(super) fn parse<T: std::str::FromStr>(self) -> Option<T> {
        let text = self.node.text().filter(|text| !matches!(text.first(), Some(b'"' | b'{' | b'[')))?;
        str::from_utf8(text).ok()?.parse().ok()
    }

    /// The JSON of this value.
    pub fn to_json(self) -> Cow<'a, [u8]> {
        match (self.node.text(), self.object) {
            (None, Some(object)) => object.expand(self.node).into(),
            (text, _) => text.unwrap_or_default().into(),
        }
    }

    /// Deserializes this value alone, with the result that serde_json gives for its JSON.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Decode`](crate::ErrorKind::Decode) if it does not fit `T`, or is nested more than 127 levels.
    pub fn decode<T: DeserializeOwned>(self) -> Result<T, Error> {
        if let Some(value) = self.object.and_then(|object| deserializer::read(object, self.node)) {
            return Ok(value);
        }
        decode::from_slice(&self.to_json()).map_err(|error| error.with_key(self.object.map_or("", Stored::key)))
    }
}

impl PartialEq for Field<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.to_json() == other.to_json()
    }
}

impl Eq for Field<'_> {}

impl fmt::Debug for Field<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Field").finish_non_exhaustive()
    }
}
