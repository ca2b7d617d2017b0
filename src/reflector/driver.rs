//! Runs the state machine against a server: carries its outputs to the link, and tells it what comes back. The driver
//! decides nothing, and nothing happens unless [`Driver::next`] is being awaited.

use super::{
    Pulse, WatchOptions,
    failure::{self, Interruption},
    fetch::Fetcher,
    link::{Decoder, Link},
    machine::{Inheritance, Machine, Output, Role},
    receiver::{Notice, Receiver, Step, StepOf},
    request::Request,
    response::{Frame, Response},
    screen::{Screened, screen},
    source::Source,
};
use crate::{
    time::{FOREVER, WallClock},
    wire::{EventType, Item, ListPart, Malformed, WatchPart},
};
use futures::StreamExt;
use std::{
    future::poll_fn,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};
use tokio::time::Sleep;

pub(crate) struct Driver {
    source: Source,
    machine: Machine,
    link: Link,
    pulse: Arc<Pulse>,
    /// Made at the first wait, since that needs a runtime.
    timer: Option<Pin<Box<Sleep>>>,
    /// When the latest bytes came. The objects in them count as having come then, which spares each a look at the
    /// clock.
    read_at: Duration,
    wall_clock: WallClock,
}

impl Driver {
    pub fn new(source: Source, options: WatchOptions) -> Self {
        let subject = source.describe(&options);
        let machine = Machine::new(options, &source.location, source.is_namespaced, subject);
        let (link, pulse) = (Link::default(), Arc::new(Pulse::new()));
        Self { source, machine, link, pulse, timer: None, read_at: Duration::ZERO, wall_clock: WallClock::now() }
    }

    pub fn check(&self) -> Result<(), crate::Error> {
        self.source.check(self.machine.options())
    }

    /// The path and the selectors.
    pub fn describe(&self) -> String {
        self.machine.subject().to_owned()
    }

    pub fn pulse(&self) -> Arc<Pulse> {
        self.pulse.clone()
    }

    /// Leaves the wait after the last failure to the caller, except for what the server asked for.
    #[cfg(feature = "runtime")]
    pub fn skip_backoff(&mut self) {
        self.machine.skip_backoff();
    }

    /// Ends the watch, and takes a new snapshot after a backoff.
    #[cfg(feature = "runtime")]
    pub fn relist(&mut self) {
        self.machine.relist(self.pulse.now());
    }

    /// Says that the receiver keeps its objects, [can tell which](Receiver::recall), and needs to know when it is current.
    pub fn serve_cache(&mut self) {
        self.machine.serve_cache(!self.source.metadata_only);
    }

    /// Says that the receiver has objects from an earlier run and, if a difference may build on them, what those are.
    pub fn inherit(&mut self, inheritance: Option<Inheritance>) {
        self.machine.inherit(inheritance);
    }

    /// It is cancel safe.
    pub async fn next<R: Receiver>(&mut self, receiver: &mut R) -> StepOf<R> {
        poll_fn(|cx| self.poll_next(receiver, cx)).await
    }

    fn poll_next<R: Receiver>(&mut self, receiver: &mut R, cx: &mut Context<'_>) -> Poll<StepOf<R>> {
        loop {
            while let Some(output) = self.machine.poll_output() {
                if let Some(notice) = self.carry_out(output) {
                    return Poll::Ready(Step::Notice(notice));
                }
            }
            let step = if self.link.response.is_some() {
                ready!(self.poll_body(receiver, cx))
            } else if self.link.fetcher.is_some() {
                ready!(self.poll_fetches(receiver, cx))
            } else {
                ready!(self.poll_headers(cx));
                None
            };
            if let Some(step) = step {
                return Poll::Ready(step);
            }
        }
    }

    fn carry_out(&mut self, output: Output) -> Option<Notice> {
        let (source, options) = (&self.source, self.machine.options());
        match output {
            Output::Send(request) => {
                self.link.decoder = Some(source.decoder(&request, options));
                self.link.awaited = Some(source.open(&request, options));
                // A retry that was asked for before this request is answered by it.
                self.pulse.forget_retry();
            }
            Output::Fetch(requests) => {
                self.link.fetcher = Some(Fetcher::new(requests, source.clone(), options.clone(), self.pulse.clone()));
            }
            Output::Close => self.link.close(),
            Output::TestStreaming => self.link.start_test(source.open(&Request::StreamingTest, options)),
            Output::Notify(notice) => {
                if let Notice::SnapshotEnd { is_whole, .. } = notice {
                    self.pulse.note_snapshot(is_whole);
                }
                return Some(notice);
            }
        }
        None
    }

    /// Waits out the pause before a request, or waits for its answer. Ready once the machine has been told something.
    fn poll_headers(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match self.link.poll_answer(cx) {
            Poll::Ready(Ok(response)) => {
                self.note_heard();
                self.machine.handle_headers(response.is_compressed(), self.read_at);
                self.link.response = Some(response);
            }
            Poll::Ready(Err(interruption)) => self.end(interruption),
            Poll::Pending if self.link.refusal.is_some() => return Poll::Pending,
            Poll::Pending if self.pulse.take_retry(cx) => self.machine.retry_now(self.pulse.now()),
            Poll::Pending => ready!(self.poll_timeout(self.pulse.now(), cx)),
        }
        Poll::Ready(())
    }

    /// The request in flight has nothing. Ready once the machine has been told of a timeout, or of its test.
    fn poll_timeout(&mut self, mut now: Duration, cx: &mut Context<'_>) -> Poll<()> {
        if let Poll::Ready(refusal) = self.link.poll_test(cx) {
            self.machine.handle_streaming_test(refusal, now);
            return Poll::Ready(());
        }
        let at = self.machine.poll_timeout();
        if at > now {
            let deadline = self.pulse.start + at.min(now + FOREVER);
            let timer = self.timer.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(deadline)));
            // The timer is moved later only when it fires, since moving it for every frame is costly.
            while timer.deadline() != deadline {
                if timer.deadline() < deadline {
                    ready!(timer.as_mut().poll(cx));
                }
                timer.as_mut().reset(deadline);
            }
            ready!(timer.as_mut().poll(cx));
            now = self.pulse.now().max(at);
        }
        self.machine.handle_timeout(now, self.wall_clock.take_jump());
        Poll::Ready(())
    }

    fn note_heard(&mut self) {
        self.read_at = self.pulse.now();
        self.pulse.note_heard(self.read_at);
    }

    fn end(&mut self, interruption: Interruption) {
        if self.link.response.is_some() {
            // A retry that was asked for while all was well says nothing about this failure.
            self.pulse.forget_retry();
        }
        self.machine.handle_end(interruption, self.pulse.now());
    }

    /// Takes one step through the body: a part that has arrived, more bytes, or a timeout.
    fn poll_body<R: Receiver>(&mut self, receiver: &mut R, cx: &mut Context<'_>) -> Poll<Option<StepOf<R>>> {
        if self.should_read_ahead() {
            if let Some((frame, response)) = ready!(self.poll_frame(cx)).zip(self.link.response.as_mut()) {
                response.set_aside(frame);
                self.machine.handle_progress();
            }
            return Poll::Ready(None);
        }
        let part = match &mut self.link.decoder {
            _ if self.link.unverified_page.is_some() => Ok(None),
            Some(Decoder::Watch(decoder)) => decoder.next().map(|part| part.map(|part| self.watched(part, receiver))),
            Some(Decoder::List(decoder)) => decoder.next().map(|part| part.map(|part| self.listed(part, receiver))),
            None => Ok(None),
        };
        match part {
            Ok(Some(step)) => return Poll::Ready(step),
            Ok(None) => ready!(self.poll_refill(cx)),
            Err(Malformed(problem)) => self.end(failure::malformed(problem)),
        }
        Poll::Ready(None)
    }

    fn should_read_ahead(&mut self) -> bool {
        matches!(self.link.decoder, Some(Decoder::List(_)))
            && self.link.response.as_ref().is_some_and(Response::can_read_ahead)
            && self.machine.wants_read_ahead(self.pulse.now())
    }

    /// Gives the decoder its next bytes.
    fn poll_refill(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.machine.handle_drained(self.link.decoder.as_ref().map_or(0, Decoder::unfinished_len));
        let is_compressed = self.link.response.as_ref().is_some_and(Response::is_compressed);
        if is_compressed {
            // One frame can inflate to a thousand times its size.
            ready!(tokio::task::coop::poll_proceed(cx)).made_progress();
        }
        if let Some(frame) = self.link.response.as_mut().and_then(Response::take) {
            self.decode(frame);
        } else if let Some((frame, response)) = ready!(self.poll_frame(cx)).zip(self.link.response.as_mut()) {
            if is_compressed { response.set_aside(frame) } else { self.decode(frame) }
        }
        Poll::Ready(())
    }

    fn decode(&mut self, frame: Frame) {
        let Link { response: Some(response), decoder: Some(decoder), unverified_page, .. } = &mut self.link else {
            return;
        };
        let outcome = match unverified_page {
            None => frame.map(|frame| decoder.push(frame)).map(|()| None),
            Some(_) => response.check_trailing(frame).map(|is_ended| unverified_page.take_if(|_| is_ended)),
        };
        match outcome {
            Ok(None) => {}
            Ok(Some(page)) => self.machine.handle_page(page, self.pulse.now()),
            Err(interruption) => self.end(interruption),
        }
    }

    /// The next frame from the network, or `None` if the machine has been told of something else first.
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<Frame>> {
        let budget = ready!(tokio::task::coop::poll_proceed(cx));
        if let Some(Poll::Ready(frame)) = self.link.response.as_mut().map(|response| response.poll_frame(cx)) {
            budget.made_progress();
            if let Ok(frame) = &frame {
                self.pulse.note_received(frame.len());
                if self.link.response.as_mut().is_some_and(|response| response.has_become_large(frame.len())) {
                    self.machine.handle_large_response();
                }
                self.note_heard();
                self.machine.handle_bytes(self.read_at);
            }
            return Poll::Ready(Some(frame));
        }
        self.poll_silence(cx).map(|()| None)
    }

    /// Nothing is ready. Ready once the machine has been told of a timeout.
    fn poll_silence(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        // The body also gives way when the task has used up its turn, and that is no silence of the server.
        if !tokio::task::coop::has_budget_remaining() {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let now = self.pulse.now();
        self.machine.handle_wait(now);
        self.poll_timeout(now, cx)
    }

    fn poll_fetches<R: Receiver>(&mut self, receiver: &mut R, cx: &mut Context<'_>) -> Poll<Option<StepOf<R>>> {
        let Some(fetcher) = &mut self.link.fetcher else { return Poll::Ready(None) };
        let before = self.pulse.traffic().received_bytes;
        let result = fetcher.results.poll_next_unpin(cx);
        let received = self.pulse.traffic().received_bytes;
        if result.is_ready() {
            fetcher.received_at_result = received;
        }
        self.machine.handle_drained((received - fetcher.received_at_result) as usize);
        if received > before {
            self.note_heard();
            self.machine.handle_bytes(self.read_at);
        }
        match result {
            Poll::Pending => ready!(self.poll_silence(cx)),
            Poll::Ready(Some(Err(interruption))) => self.end(interruption),
            Poll::Ready(Some(Ok(Some(item)))) => {
                let read = receiver.read(&item);
                let is_held = read.as_ref().is_ok_and(|object| receiver.holds(&item.head, object));
                let role = self.machine.handle_fetched(Some(&item), is_held, self.pulse.now());
                return Poll::Ready((role == Role::InSnapshot).then_some(Step::Staged(item, read)));
            }
            // The machine ends the fetches with the last object that it wants, so either way one is missing.
            Poll::Ready(Some(Ok(None)) | None) => _ = self.machine.handle_fetched(None, false, self.pulse.now()),
        }
        Poll::Ready(None)
    }

    fn listed<R: Receiver>(&mut self, part: ListPart, receiver: &mut R) -> Option<StepOf<R>> {
        match part {
            ListPart::Item(item) if self.machine.expects_metadata() => {
                let kept = receiver.recall(&item.head);
                let role = self.machine.handle_metadata(&item, kept.is_some(), self.read_at);
                return kept.filter(|_| role == Role::InSnapshot).map(|kept| Step::Staged(item, Ok(kept)));
            }
            ListPart::Item(item) => return self.object(EventType::Added, item, receiver),
            ListPart::Dropped => _ = self.machine.handle_item("", self.read_at),
            ListPart::End(page) if self.link.response.as_ref().is_some_and(Response::is_compressed) => {
                self.link.unverified_page = Some(page);
            }
            ListPart::End(page) => self.machine.handle_page(page, self.pulse.now()),
            ListPart::Incomplete(item_type) => {
                self.source.item_type = Some(item_type);
                self.machine.handle_untyped_page(self.pulse.now());
            }
            ListPart::Error(status) => self.end(failure::refusal(status, true, Duration::ZERO)),
        }
        None
    }

    fn watched<R: Receiver>(&mut self, part: WatchPart, receiver: &mut R) -> Option<StepOf<R>> {
        match part {
            WatchPart::Event(kind, item) => return self.object(kind, item, receiver),
            WatchPart::Bookmark { version, ends_initial_events } => {
                self.machine.handle_bookmark(version, ends_initial_events, self.pulse.now());
            }
            WatchPart::Error(status) => self.end(failure::refusal(status, true, Duration::ZERO)),
        }
        None
    }

    /// An event may have been cut at a newline that was not its end. The receiver's reading shows that it was not, so
    /// wherever the receiver does not read it, or fails to, the cut is checked before the machine hears of the event.
    fn object<R: Receiver>(&mut self, kind: EventType, item: Item, receiver: &mut R) -> Option<StepOf<R>> {
        let (decoder, machine, now) = (self.link.decoder.as_mut()?, &mut self.machine, self.read_at);
        let is_event = matches!(decoder, Decoder::Watch(_));
        let item = match screen(item, machine.options(), self.source.metadata_only, is_event, || decoder.recut()) {
            Screened::Ours(item) => item,
            Screened::Miscut => return None,
            Screened::Unreadable(error) => return machine.handle_unreadable(error, now).map(Step::Skipped),
            Screened::Stray(error) => return machine.handle_item("", now).then_some(Step::Skipped(error)),
            // An object of another shard is in no snapshot. As a change, it may take the key of one of ours.
            Screened::Foreign(item) if machine.handle_object(kind, &item, now) != Role::Change => return None,
            Screened::Foreign(item) if receiver.holds_key_of(&item) => return Some(Step::Displaced(item)),
            Screened::Foreign(item) => return Some(Step::Elsewhere(item)),
        };
        let read = receiver.read(&item);
        if read.is_err() && decoder.recut() {
            return None;
        }
        Some(match (machine.handle_object(kind, &item, now), kind) {
            (Role::Void, _) => return None,
            (Role::InSnapshot, _) => Step::Staged(item, read),
            (Role::Change, EventType::Added) => Step::Added(item, read),
            (Role::Change, EventType::Modified) => Step::Modified(item, read),
            (Role::Change, EventType::Deleted) => Step::Deleted(item, read),
        })
    }
}
