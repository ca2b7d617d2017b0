//! Views of a runtime store, whose functions take the typed object.

use super::Store;
use crate::{
    error::{Error, ErrorKind},
    json::Paths,
    store::View,
};

impl<K: 'static> Store<K> {
    /// Keeps `function`'s value for each object, and computes it again only when something within `paths` changes.
    ///
    /// A scan of the view decodes nothing, so it replaces [`state`](Self::state) where that would keep every object
    /// decoded. Each call of the function decodes one object, and that copy is not kept. Objects that the store holds
    /// decoded for good are computed again at every change. In all else it is
    /// [`crate::Store::view_of`], which [`objects`](Self::objects) offers for functions that need no decoding.
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::Node;
    /// # use kube_informer::{Paths, runtime::reflector::Store};
    /// # async fn example(store: Store<Node>) -> Result<(), kube_informer::Error> {
    /// let taints = store.view_of(Paths::new(["/spec/taints"])?, |node| node.spec.clone()?.taints).await;
    /// let tainted = taints.snapshot().iter().filter(|(_, taints)| taints.is_some()).count();
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping the future removes the view.
    pub async fn view_of<T: Send + Sync + 'static>(
        &self,
        paths: Paths,
        function: impl Fn(&K) -> T + Send + Sync + 'static,
    ) -> View<K, T> {
        self.add_view(Some(paths), function).await
    }

    /// Like [`view_of`](Self::view_of), for a function that may read anything. Every change decodes its object.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future removes the view.
    pub async fn view<T: Send + Sync + 'static>(
        &self,
        function: impl Fn(&K) -> T + Send + Sync + 'static,
    ) -> View<K, T> {
        self.add_view(None, function).await
    }

    async fn add_view<T: Send + Sync + 'static>(
        &self,
        paths: Option<Paths>,
        function: impl Fn(&K) -> T + Send + Sync + 'static,
    ) -> View<K, T> {
        let store = self.clone();
        let view = View::new(self.objects.clone(), paths, move |object| {
            // The store has reported the cause.
            let undecodable = || Error::new(ErrorKind::Decode, "does not decode").with_key(object.key());
            store.decode(object).map(|object| function(&object)).ok_or_else(undecodable)
        });
        view.await
    }
}
