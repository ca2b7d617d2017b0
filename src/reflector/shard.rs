//! Splits a collection among replicas, with the ranges and the hash that Kubernetes uses.

use crate::{
    error::{Error, ErrorKind},
    wire::Head,
};
use std::fmt;

/// One of several equal parts of a collection, for replicas that each mirror their own.
///
/// The parts never overlap and leave nothing out, and the replicas need not talk to each other. A server that
/// supports `shardSelector` sends only this part. Whatever else arrives is dropped before it is interned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shard {
    by_namespace: bool,
    index: u32,
    count: u32,
}

impl Shard {
    /// Part `index` of `count`, counted from 0, by the hash of `metadata.uid`.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] unless `index` is less than `count`.
    pub fn by_uid(index: u32, count: u32) -> Result<Self, Error> {
        if index >= count {
            let message = format!("there is no shard {index} of {count}: shards are counted from 0");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        Ok(Self { by_namespace: false, index, count })
    }

    /// Like [`by_uid`](Self::by_uid), but keeps each namespace together. Cluster-scoped objects all fall in one part.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] unless `index` is less than `count`.
    pub fn by_namespace(index: u32, count: u32) -> Result<Self, Error> {
        Self::by_uid(index, count).map(|shard| Self { by_namespace: true, ..shard })
    }

    /// Whether a UID, or for a shard by namespace a namespace, belongs to this part.
    pub fn contains(&self, value: &str) -> bool {
        let fnv1a = value
            .bytes()
            .fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
        (self.bound(self.index)..self.bound(self.index + 1)).contains(&fnv1a.into())
    }

    /// Whether an object can be in another part, given its namespace if that is known.
    pub(crate) fn may_lack(&self, namespace: Option<&str>) -> bool {
        namespace.filter(|_| self.by_namespace).map_or(self.count > 1, |namespace| !self.contains(namespace))
    }

    pub(crate) fn holds(&self, head: &Head) -> bool {
        self.contains(if self.by_namespace { head.namespace() } else { head.uid() })
    }

    fn bound(&self, index: u32) -> u128 {
        (u128::from(index) << 64) / u128::from(self.count)
    }
}

/// The value of the `shardSelector` parameter.
impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let field = if self.by_namespace { "namespace" } else { "uid" };
        let (start, end) = (self.bound(self.index), self.bound(self.index + 1));
        write!(f, "shardRange(object.metadata.{field}, '0x{start:016x}', '0x{end:016x}')")
    }
}
