//! How far behind the consumers of a store are, and what they hold.

use super::{
    backlog::Backlog,
    hub::{Hub, Queue},
};
use crate::{object::Interned, store::Slots};
use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};
use tokio::time::Instant;

/// Of the consumers that are displayed alike, the one that is furthest behind.
pub(crate) struct Standing {
    pub name: String,
    pub alike: usize,
    pub behind: u64,
    pub standstill: Option<Duration>,
    pub pinned_bytes: usize,
}

impl Hub {
    pub fn standings(&self) -> Vec<Standing> {
        let (now, queues) = (Instant::now(), Vec::from_iter(self.registry.lock().queues.values().cloned()));
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for queue in &queues {
            let mut backlog = queue.backlog.lock();
            let lag = (backlog.sent - backlog.handled, backlog.standstill(&queue.consumer, now));
            groups.entry(queue.consumer.identity()).or_default().push((lag, queue));
        }
        let standing = |group: Vec<(_, &Arc<Queue>)>| {
            let &((behind, standstill), queue) = group.iter().max_by_key(|(lag, _)| *lag)?;
            let (name, pinned_bytes) = (queue.consumer.to_string(), self.pinned_by(queue));
            Some(Standing { name, alike: group.len(), behind, standstill, pinned_bytes })
        };
        let mut standings: Vec<_> = groups.into_values().filter_map(standing).collect();
        standings.sort_by_key(|standing| Reverse((standing.pinned_bytes, standing.behind)));
        standings
    }

    /// The backlog's own memory, and that of the versions which it has and the store does not.
    fn pinned_by(&self, queue: &Queue) -> usize {
        let (live, backlog) = (self.cache.snapshot(), queue.backlog.lock());
        let (own_bytes, queued) = (backlog.bytes_beside(&live), backlog.queued_versions());
        let snapshots: Vec<Slots> = backlog.snapshots().cloned().collect();
        drop(backlog);
        let in_snapshots = snapshots
            .iter()
            .flat_map(|snapshot| snapshot.unshared_chunks(&live).flat_map(|chunk| snapshot.iter_chunk(chunk)));
        let versions = (queued.iter().map(|(slot, version)| (*slot, version)))
            .chain(in_snapshots.map(|(slot, entry)| (slot, &entry.interned)));
        let mut counted = HashSet::new();
        let is_only_here =
            |&(slot, version): &(usize, &Interned)| !live.holds(slot, version) && counted.insert(Arc::as_ptr(version));
        own_bytes + versions.filter(is_only_here).map(|(_, version)| version.stored_len()).sum::<usize>()
    }
}

impl Backlog {
    fn snapshots(&self) -> impl Iterator<Item = &Slots> {
        let of_gap = self.gap.iter().flat_map(|gap| gap.from.iter().chain(gap.target.as_ref().map(|to| &to.slots)));
        of_gap.chain(self.members.as_ref().map(|members| &members.slots))
    }

    /// The memory of the queue, and of the chunks of its snapshots that the store does not share.
    pub(super) fn bytes_beside(&self, live: &Slots) -> usize {
        let chunks: HashSet<_> = (self.snapshots())
            .flat_map(|snapshot| snapshot.unshared_chunks(live).filter_map(|index| snapshot.chunk(index)))
            .map(Arc::as_ptr)
            .collect();
        size_of::<Queue>() + self.queue_bytes() + chunks.len() * Slots::<crate::store::Entry>::CHUNK_BYTES
    }
}
