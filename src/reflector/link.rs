//! The requests in flight: sends them, and cuts their bodies into parts. It decides nothing.

use super::{ending::Ending, failure::Interruption, fetch::Fetcher, response::Response};
use crate::wire::{ListDecoder, Page, WatchDecoder};
use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use std::task::{Context, Poll, ready};

/// A refusal is a future too, since its reason is in its body.
pub(super) type Answer = BoxFuture<'static, Result<Response, Refusal>>;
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

#[derive(Default)]
pub(super) struct Link {
    /// The request that has been sent, until it has its headers. After that it is `response`.
    pub awaited: Option<Answer>,
    pub response: Option<Response>,
    /// It has a deadline of its own, which no other may cut short: its status and `Retry-After` would be lost.
    pub refusal: Option<Refusal>,
    pub decoder: Option<Decoder>,
    /// The end of a compressed page, while its checksum is still to come.
    pub unverified_page: Option<Page>,
    /// In place of all the above, while single objects are fetched.
    pub fetcher: Option<Fetcher>,
    streaming_test: Option<BoxFuture<'static, Option<Ending>>>,
    /// A request that was given up before its headers. It may be running the client's login, which dropping it would
    /// cancel; and later requests wait for that login. So it is kept until it, or a later one, has an answer.
    abandoned: Option<Answer>,
}

impl Link {
    pub fn close(&mut self) {
        let abandoned = self.abandoned.take().or(self.awaited.take());
        *self = Self { abandoned, ..Self::default() };
    }

    pub fn start_test(&mut self, answer: Answer) {
        self.streaming_test = Some(async { Some(answer.await.err()?.await.0) }.boxed());
    }

    /// How the test of streaming lists was refused, if it was. With none in flight, it is pending.
    pub fn poll_test(&mut self, cx: &mut Context<'_>) -> Poll<Option<Ending>> {
        let refusal = ready!(self.streaming_test.as_mut().map_or(Poll::Pending, |test| test.poll_unpin(cx)));
        self.streaming_test = None;
        Poll::Ready(refusal)
    }

    /// The answer to the request in flight. With none in flight, it is pending.
    pub fn poll_answer(&mut self, cx: &mut Context<'_>) -> Poll<Result<Response, Interruption>> {
        self.abandoned.take_if(|abandoned| abandoned.poll_unpin(cx).is_ready());
        if let Some(awaited) = &mut self.awaited {
            let answer = ready!(awaited.poll_unpin(cx));
            self.awaited = None;
            self.abandoned = None;
            match answer {
                Ok(response) => return Poll::Ready(Ok(response)),
                Err(refusal) => self.refusal = Some(refusal),
            }
        }
        let Some(refusal) = &mut self.refusal else { return Poll::Pending };
        let interruption = ready!(refusal.poll_unpin(cx));
        self.refusal = None;
        Poll::Ready(Err(interruption))
    }
}
