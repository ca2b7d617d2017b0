//! Reads one value of an object without decoding the rest.

use super::{Stored, decode, node::Node, tape::Own};
use crate::{
    error::Error,
    json::{self, PathNode, Paths},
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
    pub(super) fn new(node: Node<'a>, object: Option<&'a Stored>) -> Self {
        Self { node, object }
    }

    /// A view of text that need not be valid.
    pub(crate) fn of_text(json: &'a [u8]) -> Self {
        Self::new(Node::Literal(json), None)
    }

    /// The value at a JSON Pointer below this one, such as `/status/conditions/0/type`.
    pub fn get(self, pointer: &str) -> Option<Self> {
        json::segments(pointer)?.try_fold(self, |parent, segment| {
            parent.member(&segment).or_else(|| parent.elements().nth(json::array_index(&segment)?))
        })
    }

    /// The member with exactly this key, if this is an object.
    pub fn member(self, key: &str) -> Option<Self> {
        self.quoted_members().filter(|(quoted, _)| json::is_key(quoted, key)).last().map(|(_, value)| value)
    }

    /// The members in their order, if this is an object.
    pub fn members(self) -> impl Iterator<Item = (Cow<'a, str>, Field<'a>)> {
        self.quoted_members().filter_map(|(key, value)| Some((json::unescape(key)?, value)))
    }

    fn quoted_members(self) -> impl Iterator<Item = (&'a [u8], Field<'a>)> {
        let mut items = self.node.items(b'{').unwrap_or_default();
        std::iter::from_fn(move || items.next_member().map(|(key, node)| (key, Self { node, ..self })))
    }

    /// The elements, if this is an array.
    pub fn elements(self) -> impl Iterator<Item = Field<'a>> {
        let mut items = self.node.items(b'[').unwrap_or_default();
        std::iter::from_fn(move || items.next_element().map(|node| Self { node, ..self }))
    }

    /// The values that `paths` name below this one, in the order of the JSON.
    pub fn select(self, paths: &Paths) -> Vec<Self> {
        let mut found = Vec::new();
        self.select_into(Some(paths.root()), &mut found);
        found
    }

    fn select_into(self, paths: Option<&PathNode>, found: &mut Vec<Self>) {
        match paths {
            Some(paths) if paths.covered => found.push(self),
            Some(paths) => {
                self.quoted_members().for_each(|(key, value)| value.select_into(paths.member(key), found));
                self.elements().enumerate().for_each(|(index, value)| value.select_into(paths.element(index), found));
            }
            None => {}
        }
    }

    /// The text, if this is a string.
    pub fn as_str(self) -> Option<Cow<'a, str>> {
        match self.node {
            Node::Own(Own::Name) => Some(self.object?.name().into()),
            Node::Own(Own::Version) => Some(self.object?.version().into()),
            Node::Own(Own::Uid) => Some(self.object?.uid()),
            Node::Packed(_) => Some(json::unescape(&self.to_json())?.into_owned().into()),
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

    fn parse<T: std::str::FromStr>(self) -> Option<T> {
        let text = self.node.text().filter(|text| !matches!(text.first(), Some(b'"' | b'{' | b'[')))?;
        str::from_utf8(text).ok()?.parse().ok()
    }

    /// The JSON of this value.
    pub fn to_json(self) -> Cow<'a, [u8]> {
        let mut json = Vec::new();
        match (self.node, self.object) {
            (Node::Tree(_, pieces), Some(object)) => object.write_value(pieces, &mut json),
            (Node::Own(own), Some(object)) => object.write_own(own, &mut json),
            (Node::Packed(packed), Some(object)) => packed.unpack(object.own_bytes(Own::Name), &mut json, |_, _| {}),
            (node, _) => return node.text().unwrap_or_default().into(),
        }
        json.into()
    }

    /// Deserializes this value alone.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Decode`](crate::ErrorKind::Decode) if it does not fit `T`, or is nested more than 127 levels.
    pub fn decode<T: DeserializeOwned>(self) -> Result<T, Error> {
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
