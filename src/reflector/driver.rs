//! Runs the state machine against a server. Nothing happens unless [`Driver::next`] is being awaited.

use super::{
    Pulse, WatchOptions,
    failure::{self, Cause, Interruption},
    fetch::Fetches,
    link::{Decoder, Link},
    machine::{Inheritance, Machine, Output, Purpose, Role},
    receiver::{Held, Receiver, Step, StepOf},
    request::Request,
    response::{Frame, Response},
    screen::{Screened, screen},
    source::Source,
};
use crate::{
    reflector::ending::{Class, Ending},
    time::FOREVER,
    wire::{EventType, Item, ListPart, Malformed, Page, WatchDecoder, WatchPart},
};
use futures::{FutureExt, StreamExt};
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
    /// If the request in flight is the restore check, whether it is a consistent read.
    check: Option<bool>,
}

impl Driver {
    pub fn new(source: Source, options: WatchOptions) -> Self {
        let machine = Machine::new(options, source.is_uncached(), fastrand::Rng::new());
        let (link, pulse) = (Link::default(), Arc::new(Pulse::new()));
        Self { source, machine, link, pulse, timer: None, read_at: Duration::ZERO, check: None }
    }

    pub fn check(&self) -> Result<(), crate::Error> {
        self.source.check(self.machine.options())
    }

    /// Takes the namespace of an object that the receiver has from elsewhere, to keep the restore check narrow.
    pub fn note_namespace(&mut self, namespace: &str) {
        self.source.note_namespace(namespace);
    }

    /// The path and the selectors.
    pub fn describe(&self) -> String {
        self.source.describe(self.machine.options())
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

    /// Makes the first snapshot a consistent read, whatever the options say.
    pub fn require_latest(&mut self) {
        self.machine.require_latest();
    }

    /// Says that the receiver keeps its objects, and [can tell which](Receiver::held).
    pub fn allow_differences(&mut self) {
        // Metadata is all that such a receiver would be sent anyway.
        if !self.source.metadata_only {
            self.machine.allow_differences();
        }
    }

    /// Says what the receiver has from an earlier run. It comes before the first request.
    pub fn inherit(&mut self, inheritance: Inheritance) {
        self.machine.inherit(inheritance);
    }

    /// It is cancel safe.
    pub async fn next<R: Receiver>(&mut self, receiver: &mut R) -> StepOf<R> {
        poll_fn(|cx| self.poll_next(receiver, cx)).await
    }

    fn poll_next<R: Receiver>(&mut self, receiver: &mut R, cx: &mut Context<'_>) -> Poll<StepOf<R>> {
        loop {
            while let Some(output) = self.machine.poll_output() {
                match output {
                    Output::Send(request) => self.send(&request),
                    Output::Fetch(requests) => {
                        let (source, options) = (self.source.clone(), self.machine.options().clone());
                        self.link.fetches = Some(Fetches::new(requests, source, options, self.pulse.clone()));
                    }
                    Output::Count(sort) => self.pulse.note_snapshot(sort),
                    Output::Close => self.link.close(),
                    Output::TestStreaming => {
                        self.link.streaming_test = Some(self.source.ignores_streaming(self.machine.options()));
                    }
                    Output::Notify(notice) => return Poll::Ready(Step::Notice(notice)),
                }
            }
            let step = if self.link.response.is_some() {
                ready!(self.poll_body(receiver, cx))
            } else if self.link.fetches.is_some() {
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

    fn send(&mut self, request: &Request) {
        let (options, source) = (self.machine.options(), &self.source);
        let limit = options.max_object_bytes;
        self.check = if let Request::CurrentVersion { is_consistent } = request { Some(*is_consistent) } else { None };
        self.link.decoder = Some(match request {
            Request::Stream { .. } | Request::Watch { .. } => {
                Decoder::Watch(WatchDecoder::new(limit).cluster_scoped(source.is_cluster_scoped))
            }
            Request::List { .. } | Request::Object { .. } | Request::CurrentVersion { .. } => {
                Decoder::List(Box::new(source.list_decoder(request, options)))
            }
        });
        self.link.awaited = Some(source.open(request, options));
        // One that came before this request is answered by it.
        self.pulse.forget_retry();
    }

    /// Waits out the pause before a request, or waits for its answer. Ready once the machine has been told something.
    fn poll_headers(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match self.link.poll_answer(cx) {
            Poll::Ready(Ok(response)) => {
                if response.is_compressed() {
                    self.machine.handle_compressed();
                }
                self.link.response = Some(response);
                self.note_heard();
                self.machine.handle_headers(self.read_at);
            }
            Poll::Ready(Err(interruption)) => self.refused(interruption),
            Poll::Pending if self.link.refusal.is_some() => return Poll::Pending,
            Poll::Pending if self.pulse.take_retry(cx) => self.machine.retry_now(self.pulse.now()),
            Poll::Pending => ready!(self.poll_timeout(self.pulse.now(), cx)),
        }
        Poll::Ready(())
    }

    fn refused(&mut self, interruption: Interruption) {
        if let Some(is_consistent) = self.check
            && interruption.0.class() == Some(Class::NotFound)
            && self.source.give_up_guessing_a_namespace()
        {
            return self.send(&Request::CurrentVersion { is_consistent });
        }
        self.end(interruption);
    }

    fn poll_timeout(&mut self, mut now: Duration, cx: &mut Context<'_>) -> Poll<()> {
        let Some(at) = self.machine.poll_timeout() else { return Poll::Pending };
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
        self.machine.handle_timeout(now);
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
        if let Some(Poll::Ready(is_ignored)) = self.link.streaming_test.as_mut().map(|test| test.poll_unpin(cx)) {
            self.link.streaming_test = None;
            if is_ignored {
                self.machine.handle_streaming_ignored();
                return Poll::Ready(None);
            }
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
        let Some(fetches) = &mut self.link.fetches else { return Poll::Ready(None) };
        let before = self.pulse.traffic().received_bytes;
        let result = fetches.results.poll_next_unpin(cx);
        let received = self.pulse.traffic().received_bytes;
        if result.is_ready() {
            fetches.received_at_result = received;
        }
        self.machine.handle_drained((received - fetches.received_at_result) as usize);
        if received > before {
            self.note_heard();
            self.machine.handle_bytes(self.read_at);
        }
        match result {
            Poll::Pending => ready!(self.poll_silence(cx)),
            Poll::Ready(Some(Err(interruption))) => self.end(interruption),
            Poll::Ready(Some(Ok(item))) => return Poll::Ready(self.fetched(item, receiver)),
            // The machine ends the fetches with the last object that it wants, so one is missing.
            Poll::Ready(None) => _ = self.machine.handle_fetched(None),
        }
        Poll::Ready(None)
    }

    fn listed<R: Receiver>(&mut self, part: ListPart, receiver: &mut R) -> Option<StepOf<R>> {
        match part {
            ListPart::Item(_) if self.check.is_some() => {}
            ListPart::Item(item) if self.machine.is_comparing() => return self.compared(item, receiver),
            ListPart::Item(item) => return self.object(EventType::Added, item, receiver),
            ListPart::Dropped => self.machine.handle_skipped("", self.read_at),
            ListPart::End(page) => self.end_page(page),
            ListPart::Incomplete(item_type) => {
                self.source.item_type = Some(item_type);
                self.machine.repeat_page();
            }
            ListPart::Error(status) => self.end(failure::refusal(status, true, Duration::ZERO)),
        }
        None
    }

    fn end_page(&mut self, page: Page) {
        if self.link.response.as_ref().is_some_and(Response::is_compressed) {
            self.link.unverified_page = Some(page);
        } else {
            self.machine.handle_page(page, self.pulse.now());
        }
    }

    /// An item of a list of metadata.
    fn compared<R: Receiver>(&mut self, item: Item, receiver: &mut R) -> Option<StepOf<R>> {
        let (machine, head, now) = (&mut self.machine, &item.head, self.read_at);
        if head.kind() != "PartialObjectMetadata" || head.name().is_empty() {
            machine.handle_difference_refused();
            return None;
        }
        if (machine.expects_repeats() && machine.handle_if_repeat(EventType::Added, &item, now))
            || machine.handle_object(EventType::Added, &item, now) == Role::Void
            || machine.options().shard.is_some_and(|shard| !shard.holds(head))
        {
            return None;
        }
        let kept = receiver.recall(head);
        machine.handle_compared(head, kept.is_some());
        Some(Step::Staged(item, Ok(kept?)))
    }

    fn fetched<R: Receiver>(&mut self, item: Option<Item>, receiver: &mut R) -> Option<StepOf<R>> {
        let (purpose, item) = self.machine.handle_fetched(item.as_ref()).zip(item)?;
        let read = receiver.read(&item);
        if purpose == Purpose::Sample && receiver.held(&item.head, &read) != Held::ThisVersion {
            self.machine.handle_other_bytes();
        }
        self.machine.complete_if_fetched();
        (purpose == Purpose::Changed).then_some(Step::Staged(item, read))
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
    /// wherever the receiver does not read it, or fails to, the cut is checked before anything else is done.
    fn object<R: Receiver>(&mut self, kind: EventType, item: Item, receiver: &mut R) -> Option<StepOf<R>> {
        let (decoder, machine, now) = (self.link.decoder.as_mut()?, &mut self.machine, self.read_at);
        let is_event = matches!(decoder, Decoder::Watch(_));
        if machine.expects_repeats() && (decoder.recut() || machine.handle_if_repeat(kind, &item, now)) {
            return None;
        }
        let item = match screen(item, machine.options(), self.source.metadata_only, is_event, || decoder.recut()) {
            Screened::Ours(item) => item,
            Screened::Miscut => return None,
            Screened::Foreign(item) => return self.foreign(kind, item, receiver),
            Screened::Unreadable(error) if machine.is_watching() => {
                self.end((Ending::Malformed, Cause::Own(error)));
                return None;
            }
            Screened::Unreadable(error) | Screened::Stray(error) => {
                machine.handle_skipped("", now);
                return Some(Step::Skipped(error));
            }
        };
        let read = receiver.read(&item);
        if read.is_err() && decoder.recut() {
            return None;
        }
        if machine.is_replayed(item.head.version())
            && !machine.handle_replayed(kind, &item.head, receiver.held(&item.head, &read))
        {
            return None;
        }
        self.source.note_namespace(item.head.namespace());
        Some(match (machine.handle_object(kind, &item, now), kind) {
            (Role::Void, _) => return None,
            (Role::InSnapshot, _) => Step::Staged(item, read),
            (Role::Change, EventType::Added) => Step::Added(item, read),
            (Role::Change, EventType::Modified) => Step::Modified(item, read),
            (Role::Change, EventType::Deleted) => Step::Deleted(item, read),
        })
    }

    /// An object of another shard is not in a snapshot. As a change, it may take the key of one of ours.
    fn foreign<R: Receiver>(&mut self, kind: EventType, item: Item, receiver: &mut R) -> Option<StepOf<R>> {
        if self.machine.is_replayed(item.head.version()) {
            self.machine.handle_progress();
            return None;
        }
        let may_displace_staged = kind == EventType::Modified && !self.machine.is_watching();
        let kind = if may_displace_staged { EventType::Deleted } else { kind };
        let is_change = self.machine.handle_object(kind, &item, self.read_at) == Role::Change;
        is_change.then(|| if receiver.holds_key_of(&item) { Step::Displaced(item) } else { Step::Elsewhere(item) })
    }
}
