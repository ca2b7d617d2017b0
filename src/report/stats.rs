//! What an informer holds and costs.

use crate::{listener::Hub, reflector::Pulse};

/// What an informer holds at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Objects in the store.
    pub objects: usize,
    /// The length of their JSON.
    pub json_bytes: usize,
    /// Versions in memory: those in the store, and older ones that listeners or your own code still hold.
    pub versions: usize,
    /// All that the informer holds: the total of its [report](crate::Informer::report).
    pub cached_bytes: usize,
    /// Fragments in the dictionary. Informers that share a dictionary each count a part, by the length of their JSON.
    pub dictionary_entries: usize,
    /// The memory of the dictionary alone, or of that part.
    pub dictionary_bytes: usize,
    /// Decoded copies in the working set.
    pub decoded_objects: usize,
    /// Listeners and handlers.
    pub listeners: usize,
    /// Those that are owed events which their queue does not show: they have overflowed, or have yet to get through
    /// their initial replay, a relist or a catch-up.
    pub lagging_listeners: usize,
    /// Events that wait in all their queues.
    pub queued_events: usize,
    /// Events that were ever dropped because a queue was full, or a relist overtook them.
    pub dropped_events: u64,
    /// Catch-ups that were ever started.
    pub catch_ups: u64,
    /// Bytes of lists and watches that were ever received, before inflating. Headers, TLS and errors are not counted.
    /// With kube's `gzip` feature the client inflates first, and this overstates what the link carried.
    pub received_bytes: u64,
    /// Snapshots in which the server sent every object.
    pub whole_snapshots: u64,
    /// Snapshots for which a [metered](crate::InformerBuilder::metered) informer fetched only what had changed.
    pub difference_snapshots: u64,
}

impl Stats {
    pub(crate) fn of(hub: &Hub, pulse: &Pulse) -> Self {
        let (objects, json_bytes) = hub.cache.size();
        let (footprint, queues, traffic) = (hub.cache.footprint(), hub.stats(), pulse.traffic());
        Self {
            objects,
            json_bytes,
            versions: objects + footprint.old_versions.count,
            dictionary_entries: footprint.dictionary.count,
            dictionary_bytes: footprint.dictionary.bytes,
            decoded_objects: footprint.decoded.count,
            cached_bytes: super::total(&super::parts(hub, footprint, &queues)),
            listeners: queues.listeners,
            lagging_listeners: queues.lagging,
            queued_events: queues.queued,
            dropped_events: queues.dropped,
            catch_ups: queues.catch_ups,
            received_bytes: traffic.received_bytes,
            whole_snapshots: traffic.whole_snapshots,
            difference_snapshots: traffic.difference_snapshots,
        }
    }
}
