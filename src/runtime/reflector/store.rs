//! A cache, its one writer and its readers.

pub use super::{reader::Store, writer::Writer};
pub use kube_runtime::reflector::store::WriterDropped;

use super::Lookup;

/// A reader and the writer of a store. The [`Writer`] says which objects it interns.
#[must_use]
pub fn store<K>() -> (Store<K>, Writer<K>)
where
    K: Lookup<DynamicType: Default> + Clone + Send + Sync + 'static,
{
    with_reader(Writer::default())
}

/// Like [`store()`], with a writer that takes [subscribers](Writer::subscribe). Each may queue `buf_size` changes.
#[must_use]
pub fn store_shared<K>(buf_size: usize) -> (Store<K>, Writer<K>)
where
    K: Lookup<DynamicType: Default> + Clone + Send + Sync + 'static,
{
    with_reader(Writer::new_shared(buf_size, Default::default()))
}

/// A reader and the writer of a store that keeps each object as an `Arc<K>`. It saves no memory.
#[must_use]
pub fn store_plain<K>() -> (Store<K>, Writer<K>)
where
    K: Lookup<DynamicType: Default> + Clone + Send + Sync + 'static,
{
    with_reader(Writer::new_plain(Default::default()))
}

/// Like [`store_plain`], with a writer that takes [subscribers](Writer::subscribe). Each may queue `buf_size` changes.
#[must_use]
pub fn store_plain_shared<K>(buf_size: usize) -> (Store<K>, Writer<K>)
where
    K: Lookup<DynamicType: Default> + Clone + Send + Sync + 'static,
{
    with_reader(Writer::new_plain_shared(buf_size, Default::default()))
}

fn with_reader<K>(writer: Writer<K>) -> (Store<K>, Writer<K>) {
    (writer.as_reader(), writer)
}
