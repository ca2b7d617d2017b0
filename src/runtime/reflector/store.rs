//! A cache, its one writer and its readers.

pub use super::{
    reader::Store,
    writer::{Internable, Writer},
};
pub use kube_runtime::reflector::store::WriterDropped;

use super::Lookup;

/// A reader and the writer of a store that interns its objects.
///
/// What serde does not show is lost without a warning: a field that it skips, or one that is redacted or rounded when
/// it is written. For a type with those, or one that is not `Serialize`, use [`store_plain`]:
///
/// ```compile_fail,E0277
/// # use {k8s_openapi::api::core::v1::Pod, kube::core::DeserializeGuard, kube_informer::runtime::reflector};
/// let (reader, writer) = reflector::store::<DeserializeGuard<Pod>>();
/// ```
///
/// ```
/// # use {k8s_openapi::api::core::v1::Pod, kube::core::DeserializeGuard, kube_informer::runtime::reflector};
/// let (reader, writer) = reflector::store_plain::<DeserializeGuard<Pod>>();
/// ```
#[must_use]
pub fn store<K>() -> (Store<K>, Writer<K>)
where
    K: Lookup<DynamicType: Default> + Clone + Internable,
{
    with_reader(Writer::default())
}

/// Like [`store()`], with a writer that takes [subscribers](Writer::subscribe). Each may queue `buf_size` changes.
#[must_use]
pub fn store_shared<K>(buf_size: usize) -> (Store<K>, Writer<K>)
where
    K: Lookup<DynamicType: Default> + Clone + Internable,
{
    with_reader(Writer::new_shared(buf_size, Default::default()))
}

/// A reader and the writer of a store that keeps each object as an `Arc<K>`. It needs no serde, and saves no memory.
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
