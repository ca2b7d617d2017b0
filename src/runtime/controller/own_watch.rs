//! The watch behind `Controller::new`. It interns the server's bytes, and decodes nothing.

use super::{
    ReconcileReason,
    triggers::{Trigger, everything, updated},
};
use crate::{
    error::Error,
    object::{Interned, Interner},
    reflector::{Receiver, Source},
    runtime::{
        reflector::{identity, store::Writer},
        watcher::{self, Event, Reader},
    },
    store::{Cache, Key},
    wire::{Head, Item},
};
use futures::{Stream, StreamExt, stream};
use kube_client::{Api, Resource};
use serde_json::json;
use std::{
    sync::Arc,
    task::{Poll, ready},
};

/// kube's runner starts every reconcile that is due in one go, and each has its object decoded. So the objects of a
/// snapshot are requested a few at a time, and quick reconciles end before the rest begin.
const REQUESTS_PER_TURN: usize = 16;

/// Fills the writer's store, and requests each object so that its reconcile finds the version that was received.
pub(super) fn watched<K: Resource<DynamicType: Clone> + 'static>(
    api: Api<K>,
    config: watcher::Config,
    dyntype: K::DynamicType,
    mut writer: Writer<K>,
) -> impl Stream<Item = Trigger<K>> + Send {
    let reader = Interning { cache: writer.as_reader().cache().clone(), interner: Interner::new(), latest: None };
    let mut events = Box::pin(watcher::events(Source::new(api), watcher::options(config), reader));
    let (mut relisted, mut in_this_turn) = (None, 0);
    stream::poll_fn(move |cx| {
        loop {
            if in_this_turn == REQUESTS_PER_TURN {
                in_this_turn = 0;
                return crate::time::end_turn(cx);
            }
            if let Some(request) = relisted.as_mut().and_then(Iterator::next) {
                in_this_turn += 1;
                return Poll::Ready(Some(Ok(request)));
            }
            relisted = None;
            ready!(writer.poll_upkeep(cx));
            let Some(event) = ready!(events.poll_next_unpin(cx)?) else { return Poll::Ready(None) };
            // The store has logged a version that it refuses, and a reconcile gets the one before.
            _ = writer.apply_interned(&event);
            match event {
                Event::Apply(object) => return Poll::Ready(Some(Ok(updated(&object, dyntype.clone())))),
                Event::InitDone => {
                    relisted = Some(everything(&writer.as_reader(), dyntype.clone(), ReconcileReason::ObjectUpdated));
                }
                Event::Init | Event::InitApply(_) | Event::Delete(_) => {}
            }
        }
    })
}

struct Interning {
    cache: Arc<Cache>,
    interner: Interner,
    /// What a new object is interned beside.
    latest: Option<Interned>,
}

impl Interning {
    fn intern(&self, json: &[u8], head: &Head) -> Result<Interned, Error> {
        let previous = self.cache.get(Key::new(head.key().as_bytes()));
        self.interner.intern_item(json, head, head.key(), previous.as_deref().or(self.latest.as_deref()), None)
    }
}

impl Receiver for Interning {
    type Object = Interned;
    type Refusal = Error;

    fn read(&mut self, item: &Item) -> Result<Interned, Error> {
        item.check_size()?;
        self.intern(&item.json, &item.head).inspect(|object| self.latest = Some(object.clone()))
    }

    fn holds_key_of(&mut self, _: &Item) -> bool {
        false
    }
}

impl Reader for Interning {
    fn hollow(&self, item: &Item) -> Option<Interned> {
        self.intern(json!({ "metadata": identity(&item.head) }).to_string().as_bytes(), &item.head).ok()
    }
}
