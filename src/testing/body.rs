//! Response bodies: how they are cut into frames, and how they end.

use std::{
    io::{self, Write},
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use futures::{StreamExt, stream, stream::BoxStream};
use http_body::Frame;

pub(super) type Chunks = BoxStream<'static, io::Result<Bytes>>;

/// What follows the bytes of a scripted body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BodyEnd {
    /// The body ends cleanly.
    Close,
    /// The connection is reset.
    Cut,
    /// Nothing more arrives, and the connection stays open.
    Hang,
    /// The last chunk is sent again for ever, with this pause before each copy. With no pause, a paused tokio clock
    /// stands still for as long as the client reads.
    Repeat(Duration),
}

/// How bodies are cut into frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Framing {
    /// A frame for each watch event, and for about every 32 KiB of a list.
    #[default]
    Natural,
    /// Frames of this many bytes, and a shorter one when nothing more is ready.
    Fixed(usize),
    /// Frames of random sizes, and a shorter one when nothing more is ready.
    Random {
        /// Decides the sizes, together with the number of the request.
        seed: u64,
        /// The largest size.
        max: usize,
    },
}

pub(super) fn of(chunks: impl IntoIterator<Item = Bytes, IntoIter: Send + 'static>) -> Chunks {
    stream::iter(chunks).map(Ok).boxed()
}

/// Reads as much as it takes to tell, and gives the whole body back.
pub(super) async fn is_longer_than(chunks: Chunks, limit: usize) -> io::Result<(bool, Chunks)> {
    let (mut rest, mut start, mut len) = (chunks.fuse(), Vec::new(), 0);
    while len <= limit
        && let Some(chunk) = rest.next().await.transpose()?
    {
        len += chunk.len();
        start.push(chunk);
    }
    Ok((len > limit, of(start).chain(rest).boxed()))
}

pub(super) fn gzip(chunks: Chunks) -> Chunks {
    let encoder = GzEncoder::new(Vec::new(), Compression::fast());
    stream::try_unfold(Some((chunks, encoder)), |state| async {
        let Some((mut chunks, mut encoder)) = state else { return Ok(None) };
        while encoder.get_ref().is_empty() {
            let Some(chunk) = chunks.next().await else { return Ok(Some((encoder.finish()?.into(), None))) };
            encoder.write_all(&chunk?)?;
        }
        Ok(Some((std::mem::take(encoder.get_mut()).into(), Some((chunks, encoder)))))
    })
    .boxed()
}

/// Fails after a yield, which lets an HTTP server flush what came before.
pub(super) async fn reset() -> io::Error {
    tokio::task::yield_now().await;
    io::ErrorKind::ConnectionReset.into()
}

/// Passes on at most `limit` bytes, then ends as told. It holds `chunks` until then, so a hung watch stays open.
pub(super) fn end_after(chunks: Chunks, limit: usize, end: BodyEnd) -> Chunks {
    stream::unfold(Some((chunks, limit, Bytes::new())), move |state| async move {
        let (mut chunks, left, last) = state?;
        if left > 0 {
            match chunks.next().await {
                Some(Ok(mut chunk)) => {
                    chunk.truncate(left);
                    return Some((Ok(chunk.clone()), Some((chunks, left - chunk.len(), chunk))));
                }
                Some(Err(error)) => return Some((Err(error), None)),
                None => {}
            }
        }
        match end {
            BodyEnd::Close => None,
            BodyEnd::Cut => Some((Err(reset().await), None)),
            BodyEnd::Repeat(pause) if !last.is_empty() => {
                if !pause.is_zero() {
                    tokio::time::sleep(pause).await;
                }
                Some((Ok(last.clone()), Some((chunks, 0, last))))
            }
            BodyEnd::Hang | BodyEnd::Repeat(_) => std::future::pending().await,
        }
    })
    .boxed()
}

pub(super) struct Body {
    chunks: stream::Fuse<Chunks>,
    framing: Framing,
    rng: fastrand::Rng,
    rest: Bytes,
    error: Option<io::Error>,
}

impl Body {
    pub fn new(chunks: Chunks, framing: Framing, request_number: u64) -> Self {
        let seed = if let Framing::Random { seed, .. } = framing { seed } else { 0 };
        let rng = fastrand::Rng::with_seed(seed ^ request_number.rotate_left(32));
        Self { chunks: chunks.fuse(), framing, rng, rest: Bytes::new(), error: None }
    }

    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Option<io::Result<Bytes>>> {
        let size = match self.framing {
            Framing::Natural => return self.chunks.poll_next_unpin(cx),
            Framing::Fixed(size) => size.max(1),
            Framing::Random { max, .. } => self.rng.u64(1..=max.max(1) as u64) as usize,
        };
        let mut frame = Vec::new();
        while frame.len() < size && self.error.is_none() {
            if self.rest.is_empty() {
                match self.chunks.poll_next_unpin(cx) {
                    Poll::Ready(Some(Ok(chunk))) => self.rest = chunk,
                    Poll::Ready(Some(Err(error))) => self.error = Some(error),
                    Poll::Pending if frame.is_empty() => return Poll::Pending,
                    Poll::Ready(None) | Poll::Pending => break,
                }
            }
            frame.extend_from_slice(&self.rest.split_to(self.rest.len().min(size - frame.len())));
        }
        Poll::Ready(if frame.is_empty() { self.error.take().map(Err) } else { Some(Ok(frame.into())) })
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        // Like a socket, a body that is always ready still makes its reader yield.
        let budget = std::task::ready!(tokio::task::coop::poll_proceed(cx));
        let chunk = std::task::ready!(self.poll_chunk(cx));
        budget.made_progress();
        Poll::Ready(chunk.map(|chunk| chunk.map(Frame::data)))
    }
}
