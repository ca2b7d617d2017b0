//! The body of one response: read ahead of its decoder if need be, and inflated if it is compressed.

use super::{
    ending::Ending,
    failure::{self, Cause, Interruption},
};
use crate::wire::{Inflated, Inflater};
use bytes::Bytes;
use http_body::Body as _;
use kube_client::client::Body;
use std::{
    collections::VecDeque,
    pin::Pin,
    task::{Context, Poll, ready},
};

/// The most that is read ahead of a slow receiver.
const MAX_READ_AHEAD: usize = 64 << 20;
/// A connection's buffer starts at 8 KiB, and doubles with each read that fills it.
const LARGE_RESPONSE: usize = 64 << 10;
/// A server sends one newline after a list.
const MAX_TRAILING_BYTES: usize = 4096;

pub(super) type Frame = Result<Bytes, Interruption>;

pub(super) struct Response {
    body: Body,
    ahead: VecDeque<Bytes>,
    ahead_len: usize,
    /// How the body ended, once it has.
    end: Option<Interruption>,
    is_ended: bool,
    inflater: Option<Box<Inflater>>,
    trailing_len: usize,
    /// How much has come, if that was over HTTP/1.
    buffered_len: Option<usize>,
}

impl Response {
    pub fn new(body: Body, is_gzipped: bool, is_http1: bool) -> Self {
        Self {
            body,
            ahead: VecDeque::new(),
            ahead_len: 0,
            end: None,
            is_ended: false,
            inflater: is_gzipped.then(|| Box::new(Inflater::new())),
            trailing_len: 0,
            buffered_len: is_http1.then_some(0),
        }
    }

    /// Counts a frame. Returns true once, when the connection's buffer may have grown large.
    pub fn has_become_large(&mut self, frame_len: usize) -> bool {
        self.buffered_len = self.buffered_len.map(|len| len + frame_len);
        self.buffered_len.take_if(|len| *len > LARGE_RESPONSE).is_some()
    }

    /// If so, every frame must be [set aside](Self::set_aside), and [taken](Self::take) in its inflated form.
    pub fn is_compressed(&self) -> bool {
        self.inflater.is_some()
    }

    /// The next bytes from the network. The end of the body is an interruption too.
    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Frame> {
        debug_assert!(!self.is_ended);
        let data = ready!(poll_data(&mut self.body, cx));
        self.is_ended = !matches!(data, Ok(Some(_)));
        Poll::Ready(match data {
            Ok(Some(data)) => Ok(data),
            Ok(None) => Err(failure::protocol(Ending::Closed, "the server ended the response early")),
            Err(error) => Err((Ending::Cut, Cause::Client(error))),
        })
    }

    pub fn can_read_ahead(&self) -> bool {
        !self.is_ended && self.ahead_len < MAX_READ_AHEAD
    }

    pub fn set_aside(&mut self, frame: Frame) {
        match frame {
            Ok(frame) => {
                self.ahead_len += frame.len() + size_of::<Bytes>();
                self.ahead.push_back(frame);
            }
            Err(end) => self.end = Some(end),
        }
    }

    /// The oldest of what was set aside. A compressed body ends in [`Ending::Closed`] only if its checksum is right.
    pub fn take(&mut self) -> Option<Frame> {
        loop {
            match self.inflater.as_mut().map_or(Inflated::NeedsFrame, |inflater| inflater.next()) {
                Inflated::Piece(piece) => return Some(Ok(piece)),
                Inflated::NeedsFrame => {}
                Inflated::Verified => return self.end.take().map(Err),
                Inflated::Truncated => {
                    let truncated = || failure::protocol(Ending::Cut, "the gzipped response ends before its checksum");
                    return Some(Err(self.end.take().filter(|end| end.0 == Ending::Cut).unwrap_or_else(truncated)));
                }
                Inflated::Corrupt(error) => {
                    return Some(Err(failure::malformed(format!("the gzipped response is corrupt: {error}"))));
                }
            }
            let frame = self.ahead.pop_front().inspect(|frame| self.ahead_len -= frame.len() + size_of::<Bytes>());
            match (frame, &mut self.inflater) {
                (Some(frame), None) => return Some(Ok(frame)),
                (None, None) => return self.end.take().map(Err),
                (Some(frame), Some(inflater)) => inflater.push(frame),
                (None, Some(inflater)) if self.end.is_some() => inflater.finish(),
                (None, Some(_)) => return None,
            }
        }
    }

    /// Judges a frame that follows the end of a list. Returns whether the body has come to its proper end.
    pub fn check_trailing(&mut self, frame: Frame) -> Result<bool, Interruption> {
        match frame {
            Ok(frame) => self.trailing_len += frame.len(),
            Err((Ending::Closed, _)) => return Ok(true),
            Err(interruption) => return Err(interruption),
        }
        if self.trailing_len > MAX_TRAILING_BYTES {
            return Err(failure::malformed("the response goes on after the end of the list"));
        }
        Ok(false)
    }
}

/// The next bytes of a body, or `None` at its end.
pub(super) fn poll_data(body: &mut Body, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, kube_client::Error>> {
    let frame = ready!(Pin::new(body).poll_frame(cx)).transpose()?;
    Poll::Ready(Ok(frame.map(|frame| frame.into_data().unwrap_or_default())))
}
