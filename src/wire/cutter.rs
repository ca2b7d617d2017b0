//! Cuts one JSON value after another out of a series of network frames.

use super::{Malformed, skim::Skimmer};
use crate::json::{self, Nesting, StringScan};
use bytes::{Buf, Bytes};

/// A value is skipped up to this many times the size limit, and no less than `MIN_GIVE_UP`. Then it counts as endless.
const GIVE_UP_FACTOR: usize = 8;
const MIN_GIVE_UP: usize = 64 << 20;
/// A value of this length makes its connection grow the read buffer.
const LONG_VALUE: usize = 64 << 10;

pub(super) struct Cut {
    /// If the value is `oversized`, only the members that identify it.
    pub json: Bytes,
    pub oversized: bool,
}

pub(super) struct Cutter {
    /// What is left of the latest frame.
    pub frame: Bytes,
    partial: Option<Partial>,
    limit: usize,
}

struct Partial {
    end: End,
    len: usize,
    kept: Kept,
    /// The latest frame of a long value. While that is alive, a connection that wants a larger buffer allocates just
    /// what it wants. Otherwise it adds that to the buffer that it has, and keeps both for good.
    _held_frame: Option<Bytes>,
}

enum Kept {
    All(Vec<u8>),
    Head(Skimmer),
}

/// The search for the end of a value.
enum End {
    Container(Nesting),
    String(StringScan),
    Bare,
}

impl End {
    fn starting_with(byte: u8) -> Self {
        match byte {
            b'{' | b'[' => Self::Container(Nesting::default()),
            b'"' => Self::String(StringScan::AT_QUOTE),
            _ => Self::Bare,
        }
    }

    fn find(&mut self, bytes: &[u8]) -> Option<usize> {
        match self {
            Self::Container(nesting) => nesting.advance(bytes),
            Self::String(scan) => scan.advance(bytes),
            Self::Bare => bytes.iter().position(|&byte| matches!(byte, b',' | b'}' | b']') || json::is_space(byte)),
        }
    }
}

impl Cutter {
    pub fn new(limit: usize) -> Self {
        Self { frame: Bytes::new(), partial: None, limit }
    }

    /// Whether a value has begun and not ended.
    pub fn is_mid_value(&self) -> bool {
        self.partial.is_some()
    }

    /// How much has come of the unfinished value.
    pub fn unfinished_len(&self) -> usize {
        self.partial.as_ref().map_or(0, |partial| partial.len)
    }

    /// The bytes of the unfinished value, unless it is past the limit.
    pub fn unfinished(&self) -> &[u8] {
        match &self.partial {
            Some(Partial { kept: Kept::All(bytes), .. }) => bytes,
            _ => &[],
        }
    }

    /// The next byte that is not whitespace. Only meaningful between values.
    pub fn peek(&mut self) -> Option<u8> {
        self.frame.advance(self.frame.iter().take_while(|&&byte| json::is_space(byte)).count());
        if self.frame.is_empty() {
            // Even an empty slice would keep the network buffer from being reused.
            self.frame = Bytes::new();
        }
        self.frame.first().copied()
    }

    /// The next value, or `None` if it needs another frame.
    pub fn value(&mut self) -> Result<Option<Cut>, Malformed> {
        let mut partial = match self.partial.take() {
            Some(partial) => partial,
            None => {
                let Some(first) = self.peek() else { return Ok(None) };
                Partial { end: End::starting_with(first), len: 0, kept: Kept::All(Vec::new()), _held_frame: None }
            }
        };
        let end = partial.end.find(&self.frame);
        let bytes = match end {
            Some(end) => self.frame.split_to(end),
            None => std::mem::take(&mut self.frame),
        };
        if end.is_some() && partial.len == 0 && bytes.len() <= self.limit {
            return Ok(Some(Cut { json: bytes, oversized: false }));
        }
        partial.keep(&bytes, self.limit);
        if end.is_some() {
            return Ok(Some(match partial.kept {
                Kept::All(bytes) => Cut { json: bytes.into(), oversized: false },
                Kept::Head(skimmer) => Cut { json: skimmer.finish().into(), oversized: true },
            }));
        }
        if partial.len > self.limit.saturating_mul(GIVE_UP_FACTOR).max(MIN_GIVE_UP) {
            return Err(Malformed("a value goes on far past the size limit"));
        }
        if !bytes.is_empty() {
            partial._held_frame = (partial.len >= LONG_VALUE).then_some(bytes);
        }
        self.partial = Some(partial);
        Ok(None)
    }
}

impl Partial {
    fn keep(&mut self, bytes: &[u8], limit: usize) {
        self.len = self.len.saturating_add(bytes.len());
        match &mut self.kept {
            Kept::All(kept) if self.len <= limit => {
                if self.len > kept.capacity() {
                    kept.reserve_exact(self.len.saturating_mul(2).min(limit) - kept.len());
                }
                kept.extend_from_slice(bytes);
            }
            Kept::All(kept) => {
                let mut skimmer = Skimmer::default();
                skimmer.feed(kept);
                skimmer.feed(bytes);
                self.kept = Kept::Head(skimmer);
            }
            Kept::Head(skimmer) => skimmer.feed(bytes),
        }
    }
}
