//! The requests in flight: sends them, and cuts their bodies into parts. It decides nothing.

use super::{
    ending::Ending,
    failure::{self, Cause, Interruption},
    source::poll_data,
};
use crate::wire::{ListDecoder, WatchDecoder};
use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use kube_client::client::Body;
use std::{
    collections::VecDeque,
    task::{Context, Poll, ready},
};

/// The most that is read ahead of a slow receiver.
const MAX_READ_AHEAD: usize = 64 << 20;

/// A refusal is a future too, since its reason is in its body.
pub(super) type Answer = BoxFuture<'static, Result<Body, Refusal>>;
pub(super) type Refusal = BoxFuture<'static, Interruption>;

#[expect(clippy::large_enum_variant, reason = "there is one for each reflector, and it is nearly always a watch")]
pub(super) enum Decoder {
    List(Box<ListDecoder>),
    Watch(WatchDecoder),
}

impl Decoder {
    pub fn push(&mut self, frame: Bytes) {
        match self {
            Self::List(decoder) => decoder.push(frame),
            Self::Watch(decoder) => decoder.push(frame),
        }
    }

    pub fn unfinished_len(&self) -> usize {
        match self {
            Self::List(decoder) => decoder.unfinished_len(),
            Self::Watch(decoder) => decoder.unfinished_len(),
        }
    }

    /// Checks where the last object was cut. If that was wrong, returns true, and it will come again.
    pub fn recut(&mut self) -> bool {
        match self {
            Self::List(_) => false,
            Self::Watch(decoder) => decoder.recut(),
        }
    }
}

/// A body, and what has been read of it ahead of the decoder.
pub(super) struct Response {
    body: Body,
    ahead: VecDeque<Bytes>,
    ahead_len: usize,
    /// How the body ended, once it has.
    end: Option<Interruption>,
    pub is_ended: bool,
}

impl Response {
    pub fn new(body: Body) -> Self {
        Self { body, ahead: VecDeque::new(), ahead_len: 0, end: None, is_ended: false }
    }

    /// The next bytes from the network. The end of the body is an interruption too.
    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Bytes, Interruption>> {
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

    pub fn set_aside(&mut self, frame: Result<Bytes, Interruption>) {
        match frame {
            Ok(frame) => {
                self.ahead_len += frame.len() + size_of::<Bytes>();
                self.ahead.push_back(frame);
            }
            Err(end) => self.end = Some(end),
        }
    }

    /// The oldest of what was set aside.
    pub fn take(&mut self) -> Option<Result<Bytes, Interruption>> {
        let frame = self.ahead.pop_front().inspect(|frame| self.ahead_len -= frame.len() + size_of::<Bytes>());
        frame.map(Ok).or_else(|| self.end.take().map(Err))
    }
}

#[derive(Default)]
pub(super) struct Link {
    /// The request that has been sent, until it has its headers. After that it is `response`.
    pub awaited: Option<Answer>,
    pub response: Option<Response>,
    /// It has a deadline of its own, which no other may cut short: its status and `Retry-After` would be lost.
    pub refusal: Option<Refusal>,
    pub decoder: Option<Decoder>,
    /// Whether the server ignores the streaming parameters.
    pub streaming_test: Option<BoxFuture<'static, bool>>,
    /// A request that was given up before its headers. It may be running the client's login, which dropping it would
    /// cancel; and later requests wait for that login. So it is kept until it, or a later one, has an answer.
    abandoned: Option<Answer>,
}

impl Link {
    pub fn close(&mut self) {
        let abandoned = self.abandoned.take().or(self.awaited.take());
        *self = Self { abandoned, ..Self::default() };
    }

    /// The answer to the request in flight. With none in flight, it is pending.
    pub fn poll_answer(&mut self, cx: &mut Context<'_>) -> Poll<Result<Body, Interruption>> {
        self.abandoned.take_if(|abandoned| abandoned.poll_unpin(cx).is_ready());
        if let Some(awaited) = &mut self.awaited {
            let answer = ready!(awaited.poll_unpin(cx));
            (self.awaited, self.abandoned) = (None, None);
            match answer {
                Ok(body) => return Poll::Ready(Ok(body)),
                Err(refusal) => self.refusal = Some(refusal),
            }
        }
        let Some(refusal) = &mut self.refusal else { return Poll::Pending };
        let interruption = ready!(refusal.poll_unpin(cx));
        self.refusal = None;
        Poll::Ready(Err(interruption))
    }
}
