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

    /// The receiver's object with this UID and version. This method and the next are for a receiver that has
    /// [said that it keeps its objects](super::Driver::allow_differences).
    fn recall(&self, _head: &Head) -> Option<Self::Object> {
        None
    }

    /// How what it has just read compares with what it has of that object.
    fn held(&self, _head: &Head, _read: &Result<Self::Object, Self::Refusal>) -> Held {
        Held::Nothing
    }
}

/// What a receiver has of one object, told by its UID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Held {
    Nothing,
    OtherVersion,
    ThisVersion,
    /// The same version, but not what the receiver now makes of the server's bytes.
    OtherBytes,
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
    SnapshotEnd {
        version: String,
    },
    /// It also comes when objects from an earlier run have proved to be of this server's history.
    Bookmark {
        version: String,
    },
    /// A watch has been accepted and, if it follows a failure, has brought what was missed.
    Watching,
    /// The request in flight is getting nowhere, but may yet succeed. That lasts until any other notice.
    Slow(Error),
    Moving,
    Failed(Failure),
}
