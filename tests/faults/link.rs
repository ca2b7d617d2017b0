//! What can lie between a client and a server: a slow link, a proxy that buffers, a login, and the server's time limit.

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use http_body::{Body as _, Frame};
use kube::{Client, client::Body};
use std::{
    future::poll_fn,
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    task::{Context, Poll},
    time::Duration,
};
use tokio::time::{Instant, sleep};

/// A server cuts a list that it has not written whole by then.
const LIST_TIME: Duration = Duration::from_secs(60);
const SEGMENT: usize = 1400;

#[derive(Clone, Copy, Debug, Default)]
pub struct Link {
    pub bytes_per_second: Option<f64>,
    /// A proxy passes a body on in blocks of this size, and the rest when it ends. The headers go with the first block.
    pub block: Option<usize>,
}

type Chunks = Pin<Box<dyn Stream<Item = io::Result<Bytes>> + Send>>;

impl Link {
    pub const NGINX: Self = Self { bytes_per_second: None, block: Some(4096) };

    pub fn slow(bytes_per_second: f64) -> Self {
        Self { bytes_per_second: Some(bytes_per_second), block: None }
    }

    /// For objects of about 200 bytes. At its slowest, a list of eight just fails to get through in one response.
    pub fn drawn(rng: &mut fastrand::Rng) -> Self {
        let bytes_per_second = rng.bool().then(|| rng.choice([25.0, 100.0, 2000.0]).unwrap());
        Self { bytes_per_second, block: rng.bool().then(|| rng.usize(100..1000)) }
    }

    pub fn before(self, server: Client) -> Client {
        let send = move |request: http::Request<Body>| {
            let (server, is_watch) = (server.clone(), request.uri().to_string().contains("watch=true"));
            async move {
                let deadline = (!is_watch).then(|| Instant::now() + LIST_TIME);
                let (parts, body) = server.send(request).await?.into_parts();
                let mut chunks = cut_at(deadline, self.pace(chunks_of(body)));
                if let Some(block) = self.block {
                    chunks = in_blocks(block, chunks);
                    chunks = stream::iter(chunks.next().await).chain(chunks).boxed();
                }
                Ok::<_, kube::Error>(http::Response::from_parts(parts, Streamed(chunks)))
            }
        };
        Client::new(tower::service_fn(send), "ns")
    }

    fn pace(self, chunks: Chunks) -> Chunks {
        let Some(rate) = self.bytes_per_second else { return chunks };
        let size = SEGMENT.min(rate as usize);
        let split = move |chunk: io::Result<Bytes>| match chunk {
            Ok(chunk) => stream::iter(chunk.chunks(size).map(|part| Ok(chunk.slice_ref(part))).collect::<Vec<_>>()),
            Err(error) => stream::iter(vec![Err(error)]),
        };
        let carry = move |segment: io::Result<Bytes>| async move {
            sleep(Duration::from_secs_f64(segment.as_ref().map_or(0, Bytes::len) as f64 / rate)).await;
            segment
        };
        chunks.flat_map(split).then(carry).boxed()
    }
}

fn chunks_of(body: Body) -> Chunks {
    let next = |mut body: Body| async {
        let frame = poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).await?;
        Some((frame.map(|frame| frame.into_data().unwrap_or_default()).map_err(io::Error::other), body))
    };
    stream::unfold(body, next).fuse().boxed()
}

fn cut_at(deadline: Option<Instant>, chunks: Chunks) -> Chunks {
    let is_late = move || deadline.is_some_and(|deadline| Instant::now() > deadline);
    chunks.map(move |chunk| if is_late() { Err(io::ErrorKind::ConnectionReset.into()) } else { chunk }).boxed()
}

/// What is held when the body is cut is lost.
fn in_blocks(block: usize, chunks: Chunks) -> Chunks {
    let next = move |(mut chunks, mut held): (Chunks, Vec<u8>)| async move {
        while held.len() < block {
            match chunks.next().await {
                Some(Ok(chunk)) => held.extend_from_slice(&chunk),
                Some(Err(error)) => return Some((Err(error), (chunks, Vec::new()))),
                None => return (!held.is_empty()).then(|| (Ok(held.into()), (chunks, Vec::new()))),
            }
        }
        let rest = held.split_off(held.len() / block * block);
        Some((Ok(held.into()), (chunks, rest)))
    };
    stream::unfold((chunks, Vec::new()), next).fuse().boxed()
}

struct Streamed(Chunks);

impl http_body::Body for Streamed {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        self.0.poll_next_unpin(cx).map(|chunk| chunk.map(|chunk| chunk.map(Frame::data)))
    }
}

/// Credentials that are renewed as kube does it: by the first request that needs them, while the others wait. Dropping
/// that request cancels the login.
#[derive(Default)]
pub struct Login {
    pub is_expired: AtomicBool,
    pub attempts: AtomicUsize,
    turn: tokio::sync::Mutex<()>,
}

impl Login {
    pub fn before(self: &Arc<Self>, server: Client, takes: Duration) -> Client {
        let login = self.clone();
        let send = move |request: http::Request<Body>| {
            let (server, login) = (server.clone(), login.clone());
            async move {
                let turn = login.turn.lock().await;
                if login.is_expired.load(SeqCst) {
                    login.attempts.fetch_add(1, SeqCst);
                    sleep(takes).await;
                    login.is_expired.store(false, SeqCst);
                }
                drop(turn);
                server.send(request).await
            }
        };
        Client::new(tower::service_fn(send), "ns")
    }
}
