//! Cuts the body of a list into items.

use super::{
    Item, MAX_ERROR_BODY, Malformed,
    cutter::{Cut, Cutter},
    parse_status,
};
use crate::json::{self, Cursor};
use bytes::{Buf, Bytes};
use kube_client::core::Status;
use std::collections::VecDeque;

/// How much is held of items that wait for the list to name their type. Each counts for at least `MIN_HELD`.
const MAX_HELD: usize = 1 << 20;
const MIN_HELD: usize = 256;

/// The `apiVersion` and `kind` of a list's items. They are empty if the list does not say.
#[derive(Clone, Debug, Default)]
pub(crate) struct ItemType {
    pub api_version: String,
    pub kind: String,
}

pub(crate) enum ListPart {
    Item(Item),
    /// An item that lacks its type, and could not be held until the list names that.
    Dropped,
    /// The end of a list that had such items. Read it again, [assuming](ListDecoder::assuming) this type.
    Incomplete(ItemType),
    /// The closing brace has arrived.
    End(Page),
    /// The body was a `Status`, despite the HTTP code.
    Error(Box<Status>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Page {
    pub version: String,
    /// Empty on the last page.
    pub next_token: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Expect {
    Start,
    FirstKey,
    Key,
    Colon,
    Value,
    AfterValue,
    FirstItem,
    Item,
    AfterItem,
    Nothing,
}

pub(crate) struct ListDecoder {
    cutter: Cutter,
    max_object: usize,
    is_cluster_scoped: bool,
    expect: Expect,
    key: String,
    page: Page,
    has_items: bool,
    /// Whether the body has a member that no list has.
    has_foreign_member: bool,
    /// The list's `kind` and `apiVersion`.
    kind: Option<String>,
    api_version: Option<String>,
    /// The list's other small members, in case it turns out to be a `Status`.
    others: Vec<u8>,
    /// Items that lack their type while the list has yet to name it. API servers name it first in that case.
    held: VecDeque<Item>,
    held_len: usize,
    /// The type to go by once too much is held.
    assumed: Option<ItemType>,
    has_dropped: bool,
}

impl ListDecoder {
    pub fn new(max_object: usize) -> Self {
        Self {
            // The list's own metadata must be readable however small the objects are limited to be.
            cutter: Cutter::new(max_object.max(MAX_ERROR_BODY)),
            max_object,
            is_cluster_scoped: false,
            expect: Expect::Start,
            key: String::new(),
            page: Page::default(),
            has_items: false,
            has_foreign_member: false,
            kind: None,
            api_version: None,
            others: Vec::new(),
            held: VecDeque::new(),
            held_len: 0,
            assumed: None,
            has_dropped: false,
        }
    }

    /// Says that the resource has no namespaces, which makes objects quicker to identify.
    pub fn cluster_scoped(self, is_cluster_scoped: bool) -> Self {
        Self { is_cluster_scoped, ..self }
    }

    /// Says what the items are, for when too many of them come before the list does so.
    pub fn assuming(self, assumed: Option<ItemType>) -> Self {
        Self { assumed, ..self }
    }

    /// How much has come of a value that is not complete, and of the items that are held.
    pub fn unfinished_len(&self) -> usize {
        self.cutter.unfinished_len() + self.held_len
    }

    /// Takes the next frame, once [`Self::next`] has returned `None`.
    pub fn push(&mut self, frame: Bytes) {
        self.cutter.frame = frame;
    }

    pub fn next(&mut self) -> Result<Option<ListPart>, Malformed> {
        loop {
            let type_is_known = self.expect == Expect::Nothing || (self.kind.is_some() && self.api_version.is_some());
            if type_is_known && let Some(item) = self.held.pop_front() {
                self.held_len = 0;
                return Ok(Some(ListPart::Item(self.with_type(item))));
            }
            if self.expect == Expect::Nothing {
                return self.end().map(Some);
            }
            if !self.cutter.is_mid_value() {
                let Some(byte) = self.cutter.peek() else { return Ok(None) };
                if let Some(next) = self.after_punctuation(byte)? {
                    self.cutter.frame.advance(1);
                    self.expect = next;
                    continue;
                }
            }
            let Some(cut) = self.cutter.value()? else { return Ok(None) };
            match self.expect {
                Expect::FirstKey | Expect::Key => {
                    self.key = json::unescape(&cut.json).unwrap_or_default().into_owned();
                    self.has_items |= self.key == "items";
                    self.has_foreign_member |= !matches!(&*self.key, "kind" | "apiVersion" | "metadata" | "items");
                    self.expect = Expect::Colon;
                }
                Expect::Value => {
                    self.member(&cut)?;
                    self.expect = Expect::AfterValue;
                }
                _ => {
                    self.expect = Expect::AfterItem;
                    let past_limit = (cut.oversized || cut.json.len() > self.max_object).then_some(self.max_object);
                    let item = Item::new(cut.json, past_limit, self.is_cluster_scoped);
                    if self.has_dropped {
                        return Ok(Some(ListPart::Dropped));
                    }
                    if type_is_known {
                        return Ok(Some(ListPart::Item(self.with_type(item))));
                    }
                    if self.held.is_empty() && missing_type(&item) == (false, false) {
                        return Ok(Some(ListPart::Item(item)));
                    }
                    self.held_len += item.json.len().max(MIN_HELD);
                    self.held.push_back(item);
                    if !type_is_known && self.held_len > MAX_HELD {
                        self.stop_holding();
                    }
                }
            }
        }
    }

    fn stop_holding(&mut self) {
        match self.assumed.take() {
            Some(ItemType { api_version, kind }) => {
                self.api_version.get_or_insert(api_version);
                self.kind.get_or_insert(kind + "List");
            }
            None => (self.held, self.held_len, self.has_dropped) = (VecDeque::new(), 0, true),
        }
    }

    /// What to expect after `byte`, or `None` if it starts a value.
    fn after_punctuation(&self, byte: u8) -> Result<Option<Expect>, Malformed> {
        Ok(Some(match (self.expect, byte) {
            (Expect::Start, b'{') => Expect::FirstKey,
            (Expect::Start, _) => return Err(Malformed("a list is not a JSON object")),
            (Expect::FirstKey | Expect::AfterValue, b'}') => Expect::Nothing,
            (Expect::Colon, b':') => Expect::Value,
            (Expect::AfterValue, b',') => Expect::Key,
            (Expect::Value, b'[') if self.key == "items" => Expect::FirstItem,
            (Expect::FirstItem | Expect::AfterItem, b']') => Expect::AfterValue,
            (Expect::AfterItem, b',') => Expect::Item,
            (Expect::FirstKey | Expect::Key, b'"') => return Ok(None),
            (Expect::Value | Expect::FirstItem | Expect::Item, _) if !b",:]}".contains(&byte) => return Ok(None),
            _ => return Err(Malformed("a list is not valid JSON")),
        }))
    }

    fn member(&mut self, cut: &Cut) -> Result<(), Malformed> {
        let text = |value: &[u8]| json::unescape(value).unwrap_or_default().into_owned();
        match self.key.as_str() {
            "items" if cut.json != b"null"[..] => return Err(Malformed("the items of a list are not an array")),
            "kind" => self.kind = Some(text(&cut.json)),
            "apiVersion" => self.api_version = Some(text(&cut.json)),
            // Overlooking a continue token would pass one page off as the whole collection.
            "metadata" if cut.oversized || json::validate(&cut.json, 128).is_err() => {
                return Err(Malformed("the metadata of a list is not readable"));
            }
            "metadata" => {
                let mut cursor = Cursor::new(&cut.json);
                cursor.eat(b'{');
                while let Some((key, value)) = cursor.key().zip(cursor.value()) {
                    if json::is_key(key, "resourceVersion") {
                        self.page.version = text(value);
                    } else if json::is_key(key, "continue") {
                        self.page.next_token = text(value);
                    }
                    self.has_foreign_member |= json::is_key(key, "name");
                }
            }
            "status" | "code" | "reason" | "message" | "details"
                if self.others.len() + cut.json.len() < MAX_ERROR_BODY =>
            {
                let separator = if self.others.is_empty() { '{' } else { ',' };
                self.others.extend(format!("{separator}\"{}\":", self.key).bytes());
                self.others.extend_from_slice(&cut.json);
            }
            _ => {}
        }
        Ok(())
    }

    fn end(&mut self) -> Result<ListPart, Malformed> {
        self.others.push(b'}');
        match self.kind.as_deref() {
            Some("Status") => Ok(ListPart::Error(parse_status(&self.others, 500))),
            None if self.others.len() > 1 && self.page.version.is_empty() => {
                Ok(ListPart::Error(parse_status(&self.others, 500)))
            }
            Some("Table") => Err(Malformed("the server sent a Table instead of a list")),
            // Taking any other JSON object for an empty list would delete everything in the cache.
            _ if !self.has_items && !self.is_list_without_items() => Err(Malformed("the response is not a list")),
            kind if self.has_dropped => Ok(ListPart::Incomplete(ItemType {
                kind: kind.and_then(|kind| kind.strip_suffix("List")).unwrap_or_default().to_owned(),
                api_version: self.api_version.take().unwrap_or_default(),
            })),
            _ => Ok(ListPart::End(std::mem::take(&mut self.page))),
        }
    }

    /// A server that leaves out empty fields may leave out the type as well, and Go clients accept that.
    fn is_list_without_items(&self) -> bool {
        !self.has_foreign_member
            && self.kind.as_deref().map_or(!self.page.version.is_empty(), |kind| kind.ends_with("List"))
    }

    /// Puts the type first, as it is in a watch event.
    fn with_type(&self, item: Item) -> Item {
        let (lacks_kind, lacks_api_version) = missing_type(&item);
        let kind = self.kind.as_deref().and_then(|kind| kind.strip_suffix("List")).filter(|kind| !kind.is_empty());
        let fill = [
            ("kind", kind.filter(|_| lacks_kind)),
            (
                "apiVersion",
                self.api_version
                    .as_deref()
                    .filter(|version| lacks_api_version && kind.is_some() && !version.is_empty()),
            ),
        ];
        if fill.iter().all(|(_, value)| value.is_none()) {
            return item;
        }
        let mut json = Vec::with_capacity(item.json.len() + 64);
        json.push(b'{');
        for (key, value) in fill {
            if let Some(value) = value {
                json.extend(format!("\"{key}\":{},", serde_json::Value::from(value)).bytes());
            }
        }
        json.extend_from_slice(&item.json[1..]);
        Item { json: json.into(), ..item }
    }
}

/// Whether an item that can be cached lacks `kind`, and whether it lacks `apiVersion`.
fn missing_type(item: &Item) -> (bool, bool) {
    let mut lacks = (item.head.kind().is_empty(), item.head.api_version().is_empty());
    let mut cursor = Cursor::new(&item.json);
    if item.is_oversized() || item.head.name().is_empty() || !cursor.eat(b'{') {
        return (false, false);
    }
    // The head stops at `metadata`, and the type may come after it.
    while lacks != (false, false)
        && let Some((key, _)) = cursor.key().zip(cursor.value())
    {
        lacks = (lacks.0 && !json::is_key(key, "kind"), lacks.1 && !json::is_key(key, "apiVersion"));
    }
    lacks
}
