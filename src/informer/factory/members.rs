//! What a factory holds: its informers, and the queues that its shutdown drains.

use super::settings::AnyBuilder;
use crate::{
    error::{Error, ErrorKind},
    informer::{Informer, Run, lifecycle::Shared, pipeline::Outline},
    reflector::Shard,
    workqueue::Drain,
};
use kube_client::core::DynamicObject;
use std::{
    any::TypeId,
    collections::{BTreeMap, HashMap},
    fmt,
    sync::{Arc, Weak},
    time::Duration,
};
use tokio::time::Instant;

/// This many informers may start at once, and then one each `START_INTERVAL`.
const START_BURST: u32 = 10;
const START_INTERVAL: Duration = Duration::from_millis(20);

/// Requests with the same identity share an informer.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Identity {
    rust_type: TypeId,
    path: String,
    labels: String,
    fields: String,
    shard: Option<Shard>,
    metadata_only: bool,
    description: String,
}

impl Identity {
    pub fn of<K: 'static>(builder: &AnyBuilder) -> Self {
        Self {
            rust_type: TypeId::of::<K>(),
            path: builder.source.path.clone(),
            labels: builder.watch.labels.clone(),
            fields: builder.watch.fields.clone(),
            shard: builder.watch.shard,
            metadata_only: builder.source.metadata_only,
            description: builder.source.describe(&builder.watch),
        }
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.description)
    }
}

pub(super) struct Member {
    pub identity: Identity,
    outline: Outline,
    pub informer: Informer<DynamicObject>,
    pub unstarted: Option<Run>,
}

impl Member {
    pub fn new(identity: Identity, builder: AnyBuilder) -> Self {
        let outline = builder.pipeline.outline();
        let (informer, run) = builder.build();
        Self { identity, outline, informer, unstarted: Some(run) }
    }

    pub fn is_stopped(&self) -> bool {
        self.informer.shared().stopping.is_cancelled()
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Phase {
    #[default]
    Open,
    /// The informers have been told to stop, and their handlers may still add keys.
    Stopping,
    Draining,
}

#[derive(Default)]
pub(super) struct Members {
    pub phase: Phase,
    /// By a number that rises in the order in which they were asked for.
    informers: BTreeMap<u64, Member>,
    numbers: HashMap<Identity, u64>,
    next_number: u64,
    /// Every member with a lower number has been started.
    first_unstarted: u64,
    /// Counts down the requests until stopped informers are next looked for, so that each costs a constant.
    requests_until_purge: usize,
    /// Forgotten informers, whose handlers a shutdown still has to wait for.
    retired: Vec<Weak<Shared>>,
    pub queues: Vec<Weak<dyn Drain>>,
    /// When the starts so far would have ended, had there been no burst.
    starts_end: Option<Instant>,
}

impl Members {
    /// The running informer with this identity. One that caches other contents than `outline` asks for is an error.
    pub fn find(&self, identity: &Identity, outline: &Outline) -> Result<Option<Informer<DynamicObject>>, Error> {
        if self.phase != Phase::Open {
            return Err(super::shut_down());
        }
        match self.get(identity).filter(|member| !member.is_stopped()) {
            Some(member) if member.outline != *outline => {
                let message = format!("{identity} is already mirrored with other pruning, transforms or keys");
                Err(Error::new(ErrorKind::InvalidInput, message))
            }
            member => Ok(member.map(|member| member.informer.clone())),
        }
    }

    fn get(&self, identity: &Identity) -> Option<&Member> {
        self.informers.get(self.numbers.get(identity)?)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Member> {
        self.informers.values()
    }

    /// Adds a member in place of any stopped one with its identity. Returns what [`Self::retire`] does.
    #[must_use]
    pub fn insert(&mut self, member: Member) -> Vec<Member> {
        let mut leaving = Vec::new();
        self.requests_until_purge = self.requests_until_purge.checked_sub(1).unwrap_or_else(|| {
            leaving = self.retire(Member::is_stopped);
            self.informers.len()
        });
        let replaced = self.numbers.insert(member.identity.clone(), self.next_number);
        leaving.extend(replaced.and_then(|number| self.informers.remove(&number)).inspect(|old| self.remember(old)));
        self.informers.insert(self.next_number, member);
        self.next_number += 1;
        leaving
    }

    /// Forgets informers. Dropping them may run user code, so the caller does that once it has let go of the lock.
    #[must_use]
    pub fn retire(&mut self, mut is_leaving: impl FnMut(&Member) -> bool) -> Vec<Member> {
        let leaving: Vec<_> =
            self.informers.extract_if(.., |_, member| is_leaving(member)).map(|(_, member)| member).collect();
        self.retired.retain(|shared| shared.strong_count() > 0);
        for member in &leaving {
            self.numbers.remove(&member.identity);
            self.remember(member);
        }
        leaving
    }

    fn remember(&mut self, retired: &Member) {
        self.retired.push(Arc::downgrade(retired.informer.shared()));
    }

    pub fn retired(&self) -> Vec<Arc<Shared>> {
        self.retired.iter().filter_map(Weak::upgrade).collect()
    }

    pub fn live_queues(&self) -> Vec<Arc<dyn Drain>> {
        self.queues.iter().filter_map(Weak::upgrade).collect()
    }

    /// Takes the informers that have yet to start, each with its delay. The pace holds across calls.
    pub fn schedule(&mut self, now: Instant) -> Vec<(Run, Duration)> {
        let end = self.starts_end.insert(self.starts_end.map_or(now, |end| end.max(now)));
        let new = self.informers.range_mut(std::mem::replace(&mut self.first_unstarted, self.next_number)..);
        let runs = new.filter(|(_, member)| !member.is_stopped()).filter_map(|(_, member)| member.unstarted.take());
        runs.map(|run| {
            *end += START_INTERVAL;
            (run, (*end - now).saturating_sub(START_INTERVAL * START_BURST))
        })
        .collect()
    }
}
