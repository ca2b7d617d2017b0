//! The parts of the builder that trigger on other kinds.

use super::{Controller, Informers, own_watch::OwnWatch, trigger_owners, triggers};
use crate::{
    ListenerOptions, Object, object_key,
    runtime::{
        reflector::{ObjectRef, store::Writer},
        watcher,
    },
};
use futures::{Stream, StreamExt};
use kube_client::{Api, Resource, core::NamespaceResourceScope};
use serde::de::{DeserializeOwned, IgnoredAny};
use std::{any::type_name, fmt::Debug, hash::Hash, sync::Arc};

impl<K> Controller<K>
where
    K: Clone + Resource + DeserializeOwned + Debug + Send + Sync + 'static,
    K::DynamicType: Eq + Hash + Clone,
{
    /// Reconciles the owners of each `Child` that is listed, added, changed or deleted, also while the watch is down.
    /// Owners match by group and kind, in any version, and one that an update removes is reconciled too.
    ///
    /// It watches metadata only, and keeps the identity and the owners of each child that has such an owner. With
    /// [options](Self::trigger_options), which may read any field, it watches and keeps those children whole.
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
        mut self,
        api: Api<Child>,
        dyntype: Child::DynamicType,
        wc: watcher::Config,
    ) -> Self
    where
        Child::DynamicType: Debug + Eq + Hash + Clone,
    {
        let mut watch = OwnWatch::new(api, wc, Writer::<IgnoredAny>::for_interned());
        self.caches.stores.push(watch.mirrored());
        let owners = self.owners_of::<Child>();
        let map = triggers::both_versions(dyntype, owners.clone());
        let subscribe = move |options: Option<ListenerOptions<Child>>| {
            if options.is_none() {
                watch.keep_only_owners();
            }
            watch.changes(options.unwrap_or_default(), move |child| !owners(child).is_empty())
        };
        self.listen(subscribe, map)
    }

    fn owners_of<Child>(&self) -> impl Fn(&Object<Child>) -> Vec<ObjectRef<K>> + Clone + use<K, Child> {
        let owner_type = self.dyntype.clone();
        move |child| triggers::owners(child.namespace(), child.owners(), &owner_type)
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
        let owners = move |child: Arc<Child>| triggers::owners_of_decoded(&*child, &owner_type);
        self.trigger(triggers::related::<K, Child, _, _>(trigger.map(Ok), dyntype, owners))
    }

    /// Reconciles the owners of each object that an informer or a set has, adds, changes or deletes, without decoding
    /// it. An owner that an update removes is reconciled too. The controller [waits](Self::for_informer) for the sync.
    #[must_use]
    pub fn owns_informer<Child: Resource<DynamicType = ()> + 'static>(self, informer: &impl Informers<Child>) -> Self {
        self.owns_informer_with(informer, ())
    }

    /// Like [`owns_informer`](Self::owns_informer), for a kind that is known only at run time.
    #[must_use]
    pub fn owns_informer_with<Child: Resource + 'static>(
        self,
        informer: &impl Informers<Child>,
        dyntype: Child::DynamicType,
    ) -> Self
    where
        Child::DynamicType: Clone,
    {
        let owners = self.owners_of();
        self.watches_informer_with(informer, owners, dyntype)
    }

    /// Reconciles whatever `mapper` relates to each `Other` that is listed, added, changed or deleted.
    ///
    /// It keeps every `Other`, interned, so that one that is deleted while the watch is down is still mapped, whole.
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
        mut self,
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
        let watch = OwnWatch::new(api, wc, Writer::<IgnoredAny>::for_interned());
        self.caches.stores.push(watch.mirrored());
        self.listen(|options| watch.changes(options.unwrap_or_default(), |_| true), triggers::decoded(dyntype, mapper))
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

    /// Reconciles whatever `mapper` relates to each object that an informer or a set has, adds, changes or deletes. For
    /// an update it maps both versions. The controller [waits](Self::for_informer) for the sync.
    #[must_use]
    pub fn watches_informer<Other, I>(
        self,
        informer: &impl Informers<Other>,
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
        informer: &impl Informers<Other>,
        mapper: impl Fn(&Object<Other>) -> I + Send + 'static,
        dyntype: Other::DynamicType,
    ) -> Self
    where
        Other: Resource + 'static,
        Other::DynamicType: Clone,
        I: 'static + IntoIterator<Item = ObjectRef<K>>,
    {
        self.listen_to(informer, triggers::both_versions(dyntype, mapper))
    }

    /// Reconciles the objects that name an `Other` when that is added, changed or deleted, as those that name a Secret.
    /// The controller [waits](Self::for_informer) for the sync.
    ///
    /// `names` gives the names that one object has. A name is in the object's own namespace, unless `Other` is
    /// cluster-scoped or the name is written as `namespace/name`. The names are kept in an
    /// [index](crate::runtime::reflector::Store::index) of the store, so an event scans nothing. The price is one more
    /// decode of each version of each object.
    ///
    /// ```
    /// # use {k8s_openapi::api::{core::v1::Secret, networking::v1::Ingress}, kube::Api};
    /// # use kube_informer::{Informer, runtime::Controller};
    /// # fn example(ingresses: Api<Ingress>, secrets: Informer<Secret>) {
    /// let controller = Controller::new(ingresses, Default::default()).watches_named(&secrets, |ingress| {
    ///     let tls = ingress.spec.iter().flat_map(|spec| spec.tls.iter().flatten());
    ///     tls.filter_map(|tls| tls.secret_name.clone()).collect::<Vec<_>>()
    /// });
    /// # }
    /// ```
    #[must_use]
    pub fn watches_named<Other, I>(
        self,
        informer: &impl Informers<Other>,
        names: impl Fn(&K) -> I + Send + Sync + 'static,
    ) -> Self
    where
        Other: Resource<DynamicType: Default + Clone> + 'static,
        I: IntoIterator<Item = String>,
    {
        let is_namespaced = type_name::<Other::Scope>() == type_name::<NamespaceResourceScope>();
        let index = self.store().index(move |object: &K| {
            let namespace = object.meta().namespace.as_deref().filter(|_| is_namespaced);
            let key = |name: String| if name.contains('/') { name } else { object_key(namespace, &name) };
            names(object).into_iter().map(key).collect::<Vec<_>>()
        });
        let dyntype = self.dyntype.clone();
        self.watches_informer(informer, move |other| {
            // A bare name is filed where no namespace is known for it, and then stands for that name in any.
            let qualified = other.namespace().map(|namespace| object_key(Some(namespace), other.name()));
            let keys = qualified.as_deref().into_iter().chain([other.name()]);
            keys.flat_map(|key| index.refs_with(key, dyntype.clone())).collect::<Vec<_>>()
        })
    }
}
