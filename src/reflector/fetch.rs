//! Fetches single objects, a few at a time.

use super::{
    Pulse, WatchOptions,
    failure::{self, Interruption},
    link::{Answer, Decoder},
    request::Request,
    response::{Frame, Response},
    source::Source,
};
use crate::wire::{Item, ListPart, Malformed};
use futures::{StreamExt, stream, stream::BoxStream};
use std::{future::poll_fn, sync::Arc, time::Duration};

/// Enough to hide the round trips of a distant server. Each costs a connection, and shares a link that may be slow.
const AT_ONCE: usize = 4;

pub(super) struct Fetcher {
    /// For each request, in any order, the object that its list held.
    pub results: BoxStream<'static, Result<Option<Item>, Interruption>>,
    /// The count of received bytes when the latest result came.
    pub received_at_result: u64,
}

impl Fetcher {
    pub fn new(requests: Vec<Request>, source: Source, options: WatchOptions, pulse: Arc<Pulse>) -> Self {
        let received_at_result = pulse.traffic().received_bytes;
        let start =
            move |request| fetch(source.open(&request, &options), source.decoder(&request, &options), pulse.clone());
        Self { results: stream::iter(requests).map(start).buffer_unordered(AT_ONCE).boxed(), received_at_result }
    }
}

async fn fetch(answer: Answer, decoder: Decoder, pulse: Arc<Pulse>) -> Result<Option<Item>, Interruption> {
    let Decoder::List(mut decoder) = decoder else { unreachable!("an object is fetched as a list") };
    let mut response = match answer.await {
        Ok(response) => response,
        Err(refusal) => return Err(refusal.await),
    };
    let mut found = None;
    loop {
        match decoder.next().map_err(|Malformed(problem)| failure::malformed(problem))? {
            None => decoder.push(next_frame(&mut response, &pulse).await?),
            Some(ListPart::Item(item)) if found.is_none() => found = Some(item),
            Some(ListPart::End(_)) => break,
            Some(ListPart::Error(status)) => return Err(failure::refusal(status, true, Duration::ZERO)),
            // The server has ignored the name, or the object is of no use without its type.
            Some(ListPart::Item(_) | ListPart::Dropped | ListPart::Incomplete(_)) => return Ok(None),
        }
    }
    // Reading to the end verifies a compressed body, and leaves the connection fit for the next request.
    loop {
        let frame = next_frame(&mut response, &pulse).await;
        if response.check_trailing(frame)? {
            return Ok(found);
        }
    }
}

async fn next_frame(response: &mut Response, pulse: &Pulse) -> Frame {
    loop {
        tokio::task::coop::consume_budget().await;
        if let Some(frame) = response.take() {
            return frame;
        }
        let frame = poll_fn(|cx| response.poll_frame(cx)).await;
        pulse.note_received(frame.as_ref().map_or(0, |frame| frame.len()));
        response.set_aside(frame);
    }
}
