//! The parts of the builder that trigger on other kinds.

use super::{Controller, trigger_owners, triggers};
use crate::{
    Informer, Object,
    runtime::{WatchStreamExt, reflector::ObjectRef, watcher},
};
use futures::{Stream, StreamExt};
use kube_client::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use std::{fmt::Debug, hash::Hash, sync::Arc};

impl<K> Controller<K>
where
    K: Clone + Resource + DeserializeOwned + Debug + Send + Sync + 'static,
    K::DynamicType: Eq + Hash + Clone,
{
    /// Reconciles the owners of each `Child` that is listed, added, changed or deleted. It watches metadata only.
    #[must_use]
    pub fn owns<Child: Clone + Resource<DynamicType = ()> + DeserializeOwned + Debug + Send + 'static>(
        self,
        api: Api<Child>,
        wc: watcher::Config,
    ) -> Self {
        self.owns_with(api, (), wc)
    }

    /// Like [`owns`](Self::owns), for a kind that is known only at run time.
    #[must_use]
    pub fn owns_with<Child: Clone + Resource + DeserializeOwned + Debug + Send + 'static>(
        self,
        api: Api<Child>,
        dyntype: Child::DynamicType,
        wc: watcher::Config,
    ) -> Self
    where
        Child::DynamicType: Debug + Eq + Hash + Clone,
    {
        #[allow(deprecated)]
        let children = watcher::metadata_watcher(api, wc).touched_objects();
        self.owns_stream_with(children, dyntype)
    }

    /// Reconciles the owners of each object of `trigger`.
    #[must_use]
    pub fn owns_stream<Child: Resource<DynamicType = ()> + Send + 'static>(
        self,
        trigger: impl Stream<Item = Result<Child, watcher::Error>> + Send + 'static,
    ) -> Self {
        self.owns_stream_with(trigger, ())
    }

    /// Like [`owns_stream`](Self::owns_stream), for a kind that is known only at run time.
    #[must_use]
    pub fn owns_stream_with<Child: Resource + Send + 'static>(
        self,
        trigger: impl Stream<Item = Result<Child, watcher::Error>> + Send + 'static,
        dyntype: Child::DynamicType,
    ) -> Self
    where
        Child::DynamicType: Debug + Eq + Hash + Clone,
    {
        let owner_type = self.dyntype.clone();
        self.trigger(trigger_owners(trigger, owner_type, dyntype))
    }

    /// Like [`owns_stream`](Self::owns_stream), for a subscriber of a shared store.
    #[must_use]
    pub fn owns_shared_stream<Child: Resource<DynamicType = ()> + Send + 'static>(
        self,
        trigger: impl Stream<Item = Arc<Child>> + Send + 'static,
    ) -> Self {
        self.owns_shared_stream_with(trigger, ())
    }

    /// Like [`owns_shared_stream`](Self::owns_shared_stream), for a kind that is known only at run time.
    #[must_use]
    pub fn owns_shared_stream_with<Child: Resource + Send + 'static>(
        self,
        trigger: impl Stream<Item = Arc<Child>> + Send + 'static,
        dyntype: Child::DynamicType,
    ) -> Self
    where
        Child::DynamicType: Debug + Eq + Hash + Clone,
    {
        let owner_type = self.dyntype.clone();
        let owners = move |child: Arc<Child>| {
            triggers::owners(child.meta().namespace.as_deref(), child.owner_references().iter(), &owner_type)
        };
        self.trigger(triggers::related::<K, Child, _, _>(trigger.map(Ok), dyntype, owners))
    }

    /// Reconciles the owners of each object that an informer has, adds, changes or deletes, without decoding it. An
    /// owner that an update removes is reconciled too.
    #[must_use]
    pub fn owns_informer<Child: Resource<DynamicType = ()> + 'static>(self, informer: &Informer<Child>) -> Self {
        self.owns_informer_with(informer, ())
    }

    /// Like [`owns_informer`](Self::owns_informer), for a kind that is known only at run time.
    #[must_use]
    pub fn owns_informer_with<Child: Resource + 'static>(
        self,
        informer: &Informer<Child>,
        dyntype: Child::DynamicType,
    ) -> Self
    where
        Child::DynamicType: Clone,
    {
        let owner_type = self.dyntype.clone();
        self.watches_informer_with(
            informer,
            move |child| triggers::owners(child.namespace(), child.owners(), &owner_type),
            dyntype,
        )
    }

    /// Reconciles whatever `mapper` relates to each `Other` that is listed, added, changed or deleted.
    #[must_use]
    pub fn watches<Other, I>(
        self,
        api: Api<Other>,
        wc: watcher::Config,
        mapper: impl Fn(Other) -> I + Sync + Send + 'static,
    ) -> Self
    where
        Other: Clone + Resource + DeserializeOwned + Debug + Send + 'static,
        Other::DynamicType: Default + Debug + Clone + Eq + Hash,
        I: 'static + IntoIterator<Item = ObjectRef<K>>,
        I::IntoIter: Send,
    {
        self.watches_with(api, Default::default(), wc, mapper)
    }

    /// Like [`watches`](Self::watches), for a kind that is known only at run time.
    #[must_use]
    pub fn watches_with<Other, I>(
        self,
        api: Api<Other>,
        dyntype: Other::DynamicType,
        wc: watcher::Config,
        mapper: impl Fn(Other) -> I + Sync + Send + 'static,
    ) -> Self
    where
        Other: Clone + Resource + DeserializeOwned + Debug + Send + 'static,
        Other::DynamicType: Debug + Clone + Eq + Hash,
        I: 'static + IntoIterator<Item = ObjectRef<K>>,
        I::IntoIter: Send,
    {
        self.watches_stream_with(watcher(api, wc).touched_objects(), mapper, dyntype)
    }

    /// Reconciles whatever `mapper` relates to each object of `trigger`.
    #[must_use]
    pub fn watches_stream<Other, I>(
        self,
        trigger: impl Stream<Item = Result<Other, watcher::Error>> + Send + 'static,
        mapper: impl Fn(Other) -> I + Sync + Send + 'static,
    ) -> Self
    where
        Other: Clone + Resource + DeserializeOwned + Debug + Send + 'static,
        Other::DynamicType: Default + Debug + Clone,
        I: 'static + IntoIterator<Item = ObjectRef<K>>,
        I::IntoIter: Send,
    {
        self.watches_stream_with(trigger, mapper, Default::default())
    }

    /// Like [`watches_stream`](Self::watches_stream), for a kind that is known only at run time.
    #[must_use]
    pub fn watches_stream_with<Other, I>(
        self,
        trigger: impl Stream<Item = Result<Other, watcher::Error>> + Send + 'static,
        mapper: impl Fn(Other) -> I + Sync + Send + 'static,
        dyntype: Other::DynamicType,
    ) -> Self
    where
        Other: Clone + Resource + DeserializeOwned + Debug + Send + 'static,
        Other::DynamicType: Debug + Clone,
        I: 'static + IntoIterator<Item = ObjectRef<K>>,
        I::IntoIter: Send,
    {
        self.trigger(triggers::related::<K, Other, _, _>(trigger, dyntype, mapper))
    }

    /// Like [`watches_stream`](Self::watches_stream), for a subscriber of a shared store.
    #[must_use]
    pub fn watches_shared_stream<Other, I>(
        self,
        trigger: impl Stream<Item = Arc<Other>> + Send + 'static,
        mapper: impl Fn(Arc<Other>) -> I + Sync + Send + 'static,
    ) -> Self
    where
        Other: Clone + Resource + DeserializeOwned + Debug + Send + 'static,
        Other::DynamicType: Default + Debug + Clone,
        I: 'static + IntoIterator<Item = ObjectRef<K>>,
        I::IntoIter: Send,
    {
        self.watches_shared_stream_with(trigger, mapper, Default::default())
    }

    /// Like [`watches_shared_stream`](Self::watches_shared_stream), for a kind that is known only at run time.
    #[must_use]
    pub fn watches_shared_stream_with<Other, I>(
        self,
        trigger: impl Stream<Item = Arc<Other>> + Send + 'static,
        mapper: impl Fn(Arc<Other>) -> I + Sync + Send + 'static,
        dyntype: Other::DynamicType,
    ) -> Self
    where
        Other: Clone + Resource + DeserializeOwned + Debug + Send + 'static,
        Other::DynamicType: Debug + Clone,
        I: 'static + IntoIterator<Item = ObjectRef<K>>,
        I::IntoIter: Send,
    {
        self.trigger(triggers::related::<K, Other, _, _>(trigger.map(Ok), dyntype, mapper))
    }

    /// Reconciles whatever `mapper` relates to each object that an informer has, adds, changes or deletes. For an
    /// update it maps both versions.
    #[must_use]
    pub fn watches_informer<Other, I>(
        self,
        informer: &Informer<Other>,
        mapper: impl Fn(&Object<Other>) -> I + Send + 'static,
    ) -> Self
    where
        Other: Resource + 'static,
        Other::DynamicType: Default + Clone,
        I: 'static + IntoIterator<Item = ObjectRef<K>>,
    {
        self.watches_informer_with(informer, mapper, Default::default())
    }

    /// Like [`watches_informer`](Self::watches_informer), for a kind that is known only at run time.
    #[must_use]
    pub fn watches_informer_with<Other, I>(
        self,
        informer: &Informer<Other>,
        mapper: impl Fn(&Object<Other>) -> I + Send + 'static,
        dyntype: Other::DynamicType,
    ) -> Self
    where
        Other: Resource + 'static,
        Other::DynamicType: Clone,
        I: 'static + IntoIterator<Item = ObjectRef<K>>,
    {
        self.trigger(triggers::related_informed(informer, dyntype, mapper))
    }
}
