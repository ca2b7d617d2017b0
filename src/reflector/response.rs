//! Reads the body of a response under deadlines that count only time spent waiting for the server.

use super::{
    ending::Ending,
    failure::{self, Cause, Interruption},
    source::poll_data,
};
use crate::time::{self, FOREVER};
use bytes::Bytes;
use kube_client::client::Body;
use std::{
    future::poll_fn,
    pin::Pin,
    task::{Poll, ready},
    time::Duration,
};
use tokio::time::{Instant, Sleep};

/// How long a reader is willing to wait.
#[derive(Clone, Copy)]
pub(super) struct Patience {
    /// For any bytes at all.
    pub for_bytes: Duration,
    /// For something that the reader counts as progress. Bytes that trickle do not extend this.
    pub for_progress: Duration,
    /// The wait for progress starts no earlier than this.
    pub not_before: Option<Instant>,
}

pub(super) struct Response {
    body: Body,
    /// It is moved later only when it fires, since moving it for every frame is costly.
    timer: Pin<Box<Sleep>>,
    /// When the first wait after the latest progress began.
    starved_since: Option<Instant>,
}

impl Response {
    pub fn new(body: Body) -> Self {
        Self { body, timer: Box::pin(tokio::time::sleep_until(time::after(FOREVER))), starved_since: None }
    }

    pub fn note_progress(&mut self) {
        self.starved_since = None;
    }

    /// The next bytes. The end of the body is an interruption too.
    pub async fn frame(&mut self, patience: Patience) -> Result<Bytes, Interruption> {
        tokio::task::coop::consume_budget().await;
        let mut deadline = None;
        poll_fn(|cx| {
            if let Poll::Ready(data) = poll_data(&mut self.body, cx) {
                return Poll::Ready(match data {
                    Ok(Some(data)) => Ok(data),
                    Ok(None) => Err(failure::protocol(Ending::Closed, "the server ended the response early")),
                    Err(error) => Err((Ending::Cut, Cause::Client(error))),
                });
            }
            let (deadline, waited) = *deadline.get_or_insert_with(|| {
                let now = Instant::now();
                let starved_since = *self.starved_since.get_or_insert(now);
                let for_progress =
                    starved_since.max(patience.not_before.unwrap_or(starved_since)) + patience.for_progress;
                (now + patience.for_bytes, patience.for_bytes).min((for_progress, for_progress - starved_since))
            });
            loop {
                if self.timer.deadline() <= deadline {
                    ready!(self.timer.as_mut().poll(cx));
                }
                if self.timer.deadline() == deadline {
                    let waited = Duration::from_millis(waited.as_millis() as u64);
                    return Poll::Ready(Err(failure::timeout(
                        Ending::Stalled,
                        "the response made no progress",
                        waited,
                    )));
                }
                self.timer.as_mut().reset(deadline);
            }
        })
        .await
    }
}
