//! Cuts a watch stream into events.

use super::{Item, Malformed, cutter::Cutter, parse_status};
use crate::json::{self, Cursor};
use bytes::{Buf, Bytes};
use kube_client::core::Status;

/// Room for `{"type":…,"object":…}` around an object of the greatest size.
const ENVELOPE: usize = 256;
/// How API servers begin the events that are most of a stream.
const USUAL_STARTS: [(&[u8], EventType); 3] = [
    (br#"{"type":"MODIFIED","object":"#, EventType::Modified),
    (br#"{"type":"ADDED","object":"#, EventType::Added),
    (br#"{"type":"DELETED","object":"#, EventType::Deleted),
];
/// A longer line is left to the cutter, which enforces the size limit as the bytes come.
const MAX_JOINED_LINE: usize = 256 << 10;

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
    /// The length of the last event that a newline followed. It is zero until the server has shown that it ends lines.
    last_line_len: usize,
    /// The start of a line that straddles frames, not yet scanned. Once whole, the line is read as a frame of its own.
    open_line: Vec<u8>,
    /// The rest of the frame in which such a line ended.
    after_line: Bytes,
}

impl WatchDecoder {
    pub fn new(max_object: usize) -> Self {
        Self {
            cutter: Cutter::new(max_object.saturating_add(ENVELOPE)),
            max_object,
            is_cluster_scoped: false,
            trusts_lines: true,
            guess: None,
            last_line_len: 0,
            open_line: Vec::new(),
            after_line: Bytes::new(),
        }
    }

    /// Says that the resource has no namespaces, which makes objects quicker to identify.
    pub fn cluster_scoped(self, is_cluster_scoped: bool) -> Self {
        Self { is_cluster_scoped, ..self }
    }

    /// Takes the next frame, once [`Self::next`] has returned `None`.
    pub fn push(&mut self, mut frame: Bytes) {
        if self.open_line.is_empty() {
            self.cutter.frame = frame;
            return;
        }
        let end = memchr::memchr(b'\n', &frame).map(|newline| newline + 1);
        self.open_line.extend_from_slice(&frame.split_to(end.unwrap_or(frame.len())));
        if end.is_some() || !self.may_await_end_of(&self.open_line) {
            self.cutter.frame = std::mem::take(&mut self.open_line).into();
            // Even an empty slice would keep the network buffer from being reused.
            self.after_line = if frame.is_empty() { Bytes::new() } else { frame };
        }
    }

    /// How much has come of an event that is not complete.
    pub fn unfinished_len(&self) -> usize {
        self.cutter.unfinished_len() + self.open_line.len()
    }

    /// The next event. The caller must validate its object or, failing that, call [`Self::recut`].
    pub fn next(&mut self) -> Result<Option<WatchPart>, Malformed> {
        self.guess = None;
        loop {
            let part = self.next_in_frame()?;
            if part.is_some() || self.after_line.is_empty() {
                return Ok(part);
            }
            let rest = std::mem::take(&mut self.after_line);
            self.push(rest);
        }
    }

    fn next_in_frame(&mut self) -> Result<Option<WatchPart>, Malformed> {
        if !self.cutter.is_mid_value() {
            match self.cutter.peek() {
                None => return Ok(None),
                Some(b'{') => {}
                Some(_) => return Err(Malformed("a watch event is not a JSON object")),
            }
            if self.trusts_lines {
                match memchr::memchr(b'\n', &self.cutter.frame) {
                    Some(newline) => {
                        if let Some(event) = self.cut_by_line(newline) {
                            return Ok(Some(event));
                        }
                    }
                    None if self.may_await_end_of(&self.cutter.frame) => {
                        let start = std::mem::take(&mut self.cutter.frame);
                        self.open_line.reserve(self.last_line_len.max(start.len()).min(MAX_JOINED_LINE) * 5 / 4);
                        self.open_line.extend_from_slice(&start);
                        return Ok(None);
                    }
                    None => {}
                }
            }
        }
        let searched = self.cutter.unfinished().len();
        match self.cutter.value()? {
            Some(cut) => {
                match self.cutter.frame.first() {
                    Some(b'\n') => self.last_line_len = cut.json.len(),
                    Some(_) => self.trusts_lines = false,
                    None => {}
                }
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

    /// Whether the start of a line may wait unscanned for its newline. It may not if it could end with a whole event,
    /// since nothing more need come for a long time.
    fn may_await_end_of(&self, line: &[u8]) -> bool {
        self.last_line_len > 0
            && line.len() <= MAX_JOINED_LINE.min(self.max_object)
            && !line.trim_ascii_end().ends_with(b"}")
    }

    fn cut_by_line(&mut self, newline: usize) -> Option<WatchPart> {
        let frame = &mut self.cutter.frame;
        let &(start, kind) = USUAL_STARTS.iter().find(|(start, _)| frame.starts_with(start))?;
        let object = start.len()..newline - 1;
        if !frame[..newline].ends_with(b"}}") || frame[object.start] != b'{' || object.len() > self.max_object {
            self.trusts_lines = false;
            return None;
        }
        let item = Item::new(frame.slice(object.clone()), None, self.is_cluster_scoped);
        self.guess = Some((frame.clone(), object));
        frame.advance(newline + 1);
        self.last_line_len = newline;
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
