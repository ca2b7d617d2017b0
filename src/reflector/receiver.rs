//! What the driver asks of whatever takes the objects, and what it hands over.

use super::failure::Failure;
use crate::{
    error::Error,
    wire::{Head, Item},
};

/// Makes something of an object's JSON. No method may have any effect: the result can be thrown away.
pub(crate) trait Receiver {
    type Object;
    type Refusal;

    /// It must fail unless the item is within the size limit and all of its JSON is one valid value. The driver counts
    /// on that to cut events by their line, without scanning them.
    fn read(&mut self, item: &Item) -> Result<Self::Object, Self::Refusal>;

    /// Whether the receiver has an object under this item's key. It is asked only about items of other shards.
    fn holds_key_of(&mut self, item: &Item) -> bool;

    /// The receiver's object with this UID and version. Only a [cache](super::Driver::serve_cache) has any.
    fn recall(&self, _head: &Head) -> Option<Self::Object> {
        None
    }

    /// Whether the receiver has this very object already, byte for byte.
    fn holds(&self, _head: &Head, _object: &Self::Object) -> bool {
        false
    }
}

/// Every item here was cut rightly, belongs to the collection, and comes once, with what the receiver made of it.
pub(crate) enum Step<Object, Refusal> {
    /// An object of the snapshot in progress. A key may come again, with a later version, but is never taken back.
    /// For one that was [recalled](Receiver::recall), the item has only the metadata.
    Staged(Item, Result<Object, Refusal>),
    Added(Item, Result<Object, Refusal>),
    Modified(Item, Result<Object, Refusal>),
    /// With the object's final state.
    Deleted(Item, Result<Object, Refusal>),
    /// The key has passed to this item, which is of another shard.
    Displaced(Item),
    /// A change in another shard, which only moves the version on.
    Elsewhere(Item),
    /// Something that is no object of this collection.
    Skipped(Error),
    Notice(Notice),
}

pub(super) type StepOf<R> = Step<<R as Receiver>::Object, <R as Receiver>::Refusal>;

pub(crate) enum Notice {
    /// What an unfinished snapshot has brought is void.
    SnapshotStart,
    /// `is_whole` unless the snapshot was a difference. If it `is_current`, no [`Self::Current`] need follow.
    SnapshotEnd { version: String, is_whole: bool, is_current: bool },
    /// The collection has not changed up to this version.
    Bookmark { version: String },
    /// The receiver has caught up with the server, or has stayed with it from one watch to the next.
    Current,
    /// A request is getting nowhere, but may yet succeed. The receiver is no longer current.
    Slow(Error),
    /// The receiver is no longer current.
    Failed(Failure),
}
