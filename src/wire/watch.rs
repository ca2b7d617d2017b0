//! Cuts a watch stream into events.

use super::{Item, Malformed, cutter::Cutter, parse_status};
use crate::json::{self, Cursor};
use bytes::{Buf, Bytes};
use kube_client::core::Status;

/// Room for `{"type":…,"object":…}` around an object of the greatest size.
const ENVELOPE: usize = 256;
/// How API servers begin the events that are most of a stream.
const USUAL_STARTS: [(&[u8], EventType); 2] =
    [(br#"{"type":"MODIFIED","object":"#, EventType::Modified), (br#"{"type":"ADDED","object":"#, EventType::Added)];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EventType {
    Added,
    Modified,
    Deleted,
}

pub(crate) enum WatchPart {
    Event(EventType, Item),
    Bookmark { version: String, ends_initial_events: bool },
    Error(Box<Status>),
}

pub(crate) struct WatchDecoder {
    cutter: Cutter,
    max_object: usize,
    is_cluster_scoped: bool,
    /// Whether the end of a line may be taken for the end of an event, which saves scanning it.
    trusts_lines: bool,
    /// The frame as it was before the last event, and where that event's object lay, if it was cut by its line.
    guess: Option<(Bytes, std::ops::Range<usize>)>,
}

impl WatchDecoder {
    pub fn new(max_object: usize) -> Self {
        Self {
            cutter: Cutter::new(max_object.saturating_add(ENVELOPE)),
            max_object,
            is_cluster_scoped: false,
            trusts_lines: true,
            guess: None,
        }
    }

    /// Says that the resource has no namespaces, which makes objects quicker to identify.
    pub fn cluster_scoped(self, is_cluster_scoped: bool) -> Self {
        Self { is_cluster_scoped, ..self }
    }

    /// Takes the next frame, once [`Self::next`] has returned `None`.
    pub fn push(&mut self, frame: Bytes) {
        self.cutter.frame = frame;
    }

    /// How much has come of an event that is not complete.
    pub fn unfinished_len(&self) -> usize {
        self.cutter.unfinished_len()
    }

    /// The next event. The caller must validate its object or, failing that, call [`Self::recut`].
    pub fn next(&mut self) -> Result<Option<WatchPart>, Malformed> {
        self.guess = None;
        if !self.cutter.is_mid_value() {
            match self.cutter.peek() {
                None => return Ok(None),
                Some(b'{') => {}
                Some(_) => return Err(Malformed("a watch event is not a JSON object")),
            }
            if let Some(event) = self.cut_by_line() {
                return Ok(Some(event));
            }
        }
        let searched = self.cutter.unfinished().len();
        match self.cutter.value()? {
            Some(cut) => {
                self.trusts_lines &= matches!(self.cutter.frame.first(), None | Some(b'\n'));
                self.open(&cut.json, cut.oversized).map(Some)
            }
            None if starts_another_event(self.cutter.unfinished(), searched) => {
                Err(Malformed("a watch event was cut short by the next"))
            }
            None => Ok(None),
        }
    }

    /// Checks where the last event was cut. If that was wrong, returns true, and the event will be read again.
    pub fn recut(&mut self) -> bool {
        match self.guess.take() {
            Some((frame, object)) if json::value_end(&frame[object.clone()]) != Some(object.len()) => {
                self.cutter.frame = frame;
                self.trusts_lines = false;
                true
            }
            _ => false,
        }
    }

    fn cut_by_line(&mut self) -> Option<WatchPart> {
        let frame = &mut self.cutter.frame;
        let &(start, kind) = USUAL_STARTS.iter().find(|(start, _)| self.trusts_lines && frame.starts_with(start))?;
        let newline = memchr::memchr(b'\n', frame)?;
        let object = start.len()..newline - 1;
        if !frame[..newline].ends_with(b"}}") || frame[object.start] != b'{' || object.len() > self.max_object {
            self.trusts_lines = false;
            return None;
        }
        let item = Item::new(frame.slice(object.clone()), None, self.is_cluster_scoped);
        self.guess = Some((frame.clone(), object));
        frame.advance(newline + 1);
        Some(WatchPart::Event(kind, item))
    }

    fn open(&self, event: &Bytes, oversized: bool) -> Result<WatchPart, Malformed> {
        let (kind, object) = envelope(event).ok_or(Malformed("a watch event lacks its type or its object"))?;
        let past_limit = (oversized || object.len() > self.max_object).then_some(self.max_object);
        let item = || Item::new(event.slice_ref(object), past_limit, self.is_cluster_scoped);
        Ok(match &*json::unescape(kind).unwrap_or_default() {
            "ADDED" => WatchPart::Event(EventType::Added, item()),
            "MODIFIED" => WatchPart::Event(EventType::Modified, item()),
            "DELETED" => WatchPart::Event(EventType::Deleted, item()),
            "BOOKMARK" => {
                let path = ["metadata", "annotations", "k8s.io/initial-events-end"];
                let marker = path.iter().try_fold(object, |parent, name| member(parent, name));
                WatchPart::Bookmark {
                    version: item().head.version().to_owned(),
                    ends_initial_events: marker.is_some_and(|marker| json::is_key(marker, "true")),
                }
            }
            "ERROR" => WatchPart::Error(parse_status(object, 500)),
            _ => return Err(Malformed("a watch event has an unknown type")),
        })
    }
}

fn envelope(event: &[u8]) -> Option<(&[u8], &[u8])> {
    let (mut cursor, mut kind, mut object) = (Cursor::new(event), None, None);
    cursor.eat(b'{');
    while let Some(key) = cursor.key() {
        let value = cursor.value()?;
        if json::is_key(key, "type") {
            kind = Some(value);
        } else if json::is_key(key, "object") {
            object = Some(value);
        }
    }
    kind.zip(object).filter(|_| cursor.eat(b'}') && cursor.peek().is_none())
}

fn member<'a>(object: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let mut cursor = Cursor::new(object);
    cursor.eat(b'{');
    std::iter::from_fn(|| cursor.key().zip(cursor.value()))
        .find_map(|(key, value)| json::is_key(key, name).then_some(value))
}

/// Without this, an event that lost its closing brackets would silently swallow all that follow.
fn starts_another_event(unfinished: &[u8], searched: usize) -> bool {
    const TYPES: [&[u8]; 5] = [b"ADDED", b"MODIFIED", b"DELETED", b"BOOKMARK", b"ERROR"];
    let fresh = unfinished.get(searched.saturating_sub(32)..).unwrap_or_default();
    memchr::memchr_iter(b'\n', fresh).filter_map(|at| fresh[at + 1..].strip_prefix(br#"{"type":""#)).any(|rest| {
        TYPES.iter().any(|kind| rest.strip_prefix(*kind).is_some_and(|rest| rest.starts_with(br#"","object":"#)))
    })
}
