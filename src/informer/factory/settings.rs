//! What a factory mirrors and how: layers of settings, and the builders that they resolve to.

use super::InformerFactory;
use crate::{
    error::{Error, ErrorKind},
    informer::InformerBuilder,
    reflector::{Source, is_namespace_name},
    store::{Index, NAMESPACE_INDEX},
    wire::name_selector,
};
use kube_client::{
    Api, Client, Resource,
    core::{ApiResource, ClusterResourceScope, DynamicObject, discovery::Scope},
};
use std::{
    any::TypeId,
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt,
    marker::PhantomData,
    sync::Arc,
};

/// In a list of namespaces, all those that the list does not name. On its own, it is every namespace.
pub const ALL_NAMESPACES: &str = "";

/// A builder works on JSON, so one type can stand for all.
pub(super) type AnyBuilder = InformerBuilder<DynamicObject>;
type Edit = Arc<dyn Fn(AnyBuilder) -> AnyBuilder + Send + Sync>;

/// The objects that one informer is for. An empty namespace or name stands for all.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::informer) struct Extent {
    pub namespace: String,
    pub name: String,
}

/// What a collection comes to in a factory.
pub(super) struct Resolved {
    pub parts: Vec<(Extent, AnyBuilder)>,
    /// The parts cover every namespace only because the list of them was empty.
    pub is_from_empty_list: bool,
}

/// The settings of a factory, of a kind or of one request.
#[derive(Clone, Default)]
struct Layer {
    namespaces: Option<BTreeSet<String>>,
    name: Option<String>,
    /// By the namespace that they are for, if they are for only one.
    edits: BTreeMap<Option<String>, Vec<Edit>>,
}

impl Layer {
    fn cover(&mut self, namespaces: impl IntoIterator<Item = impl Into<String>>) {
        self.namespaces = Some(namespaces.into_iter().map(Into::into).collect());
    }

    fn push<K>(
        &mut self,
        namespace: Option<String>,
        edit: impl Fn(InformerBuilder<K>) -> InformerBuilder<K> + Send + Sync + 'static,
    ) {
        self.edits.entry(namespace).or_default().push(Arc::new(move |builder| edit(builder.cast()).cast()));
    }

    /// Later settings replace earlier ones by themselves, except pruning and transforms, which would add up.
    fn apply(&self, mut builder: AnyBuilder, namespace: Option<&str>) -> AnyBuilder {
        let inherited = builder.pipeline.take_rewrites();
        for edit in self.edits.get(&namespace.map(String::from)).into_iter().flatten() {
            builder = edit(builder);
        }
        builder.pipeline.default_rewrites_to(inherited);
        builder
    }
}

/// One resource as one Rust type, with the namespaces and settings that it has in a factory.
///
/// Pass it to [`FactoryBuilder::kind`] to set the defaults of the kind, or to [`InformerFactory::informer_for`] and
/// [`InformerFactory::informer_set`] to ask for informers. It is controller-runtime's `ByObject`.
///
/// ```
/// # use kube_informer::Collection;
/// # use k8s_openapi::api::core::v1::Pod;
/// let web = Collection::<Pod>::new().namespaces(["shop", "blog"]).configure(|pods| pods.labels("tier=web"));
/// ```
#[doc(alias = "ByObject")]
#[must_use]
pub struct Collection<K> {
    resource: ApiResource,
    is_namespaced: bool,
    static_kind: Option<(String, String)>,
    layer: Layer,
    kind: PhantomData<fn() -> K>,
}

impl<K: Resource + 'static> Collection<K> {
    /// The resource of a built-in type or a derived one, or its metadata if `K` is `PartialObjectMeta<_>`.
    pub fn new() -> Self
    where
        K: Resource<DynamicType = ()>,
    {
        Self::of(ApiResource::erase::<K>(&()), TypeId::of::<K::Scope>() != TypeId::of::<ClusterResourceScope>())
    }

    /// A resource that is known only at run time, as `DynamicObject` or `PartialObjectMeta<DynamicObject>`.
    pub fn dynamic(resource: &ApiResource, scope: &Scope) -> Self
    where
        K: Resource<DynamicType = ApiResource>,
    {
        Self::of(resource.clone(), *scope == Scope::Namespaced)
    }

    fn of(resource: ApiResource, is_namespaced: bool) -> Self {
        let static_kind = Source::static_kind::<K>();
        Self { resource, is_namespaced, static_kind, layer: Layer::default(), kind: PhantomData }
    }

    /// Mirrors these namespaces in place of the factory's, with an informer for each.
    ///
    /// The list may include [`ALL_NAMESPACES`]. On a cluster-scoped resource it makes the request fail.
    ///
    /// An empty list means none to [`DynamicSet::hold`](crate::DynamicSet::hold), and is an error in a
    /// [strict](FactoryBuilder::strict) factory. Otherwise it means all, and a warning is logged.
    pub fn namespaces(mut self, namespaces: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.layer.cover(namespaces);
        self
    }

    /// Mirrors only the object with this name, in each namespace. It adds to any field selector.
    ///
    /// A role that is limited by `resourceNames` is enough for that.
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.layer.name = Some(name.into());
        self
    }

    /// Edits the builder of each informer, overriding the factory's settings. It is called for every request.
    pub fn configure(
        mut self,
        edit: impl Fn(InformerBuilder<K>) -> InformerBuilder<K> + Send + Sync + 'static,
    ) -> Self {
        self.layer.push(None, edit);
        self
    }

    /// Overrides [`configure`](Self::configure) for the informer of one of the [namespaces](Self::namespaces).
    pub fn configure_in(
        mut self,
        namespace: impl Into<String>,
        edit: impl Fn(InformerBuilder<K>) -> InformerBuilder<K> + Send + Sync + 'static,
    ) -> Self {
        self.layer.push(Some(namespace.into()), edit);
        self
    }

    /// The path of the resource in all namespaces.
    pub(in crate::informer) fn path(&self) -> String {
        DynamicObject::url_path(&self.resource, None)
    }

    fn id(&self) -> (TypeId, String) {
        (TypeId::of::<K>(), self.path())
    }
}

impl<K: Resource<DynamicType = ()> + 'static> Default for Collection<K> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K> Clone for Collection<K> {
    fn clone(&self) -> Self {
        Self {
            resource: self.resource.clone(),
            static_kind: self.static_kind.clone(),
            layer: self.layer.clone(),
            ..*self
        }
    }
}

impl<K> fmt::Debug for Collection<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Collection")
            .field("resource", &self.resource)
            .field("namespaces", &self.layer.namespaces)
            .field("name", &self.layer.name)
            .finish_non_exhaustive()
    }
}

/// Configures an [`InformerFactory`].
///
/// Each setting of an informer comes from the first of these that sets it: the request's [`Collection`], the
/// [kind](Self::kind)'s, the factory; and within each, from `configure_in` before `configure`. Nothing is merged, and
/// an empty selector counts as set. Pruning and transforms are one setting. Indexes add up.
#[must_use = "a builder does nothing until it is built"]
pub struct FactoryBuilder {
    client: Client,
    defaults: Layer,
    kinds: HashMap<(TypeId, String), Layer>,
    pub(super) is_strict: bool,
}

impl FactoryBuilder {
    pub(super) fn new(client: Client) -> Self {
        Self { client, defaults: Layer::default(), kinds: HashMap::new(), is_strict: false }
    }

    /// Mirrors namespaced resources in these namespaces only, with an informer for each. The default is all.
    /// The list is read as in [`Collection::namespaces`].
    pub fn namespaces(mut self, namespaces: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.defaults.cover(namespaces);
        self
    }

    /// Edits the builder of every informer, whatever its type: the place for an error handler, a key function, a name
    /// or pruning. It is called for every request.
    pub fn configure(
        mut self,
        edit: impl Fn(InformerBuilder<DynamicObject>) -> InformerBuilder<DynamicObject> + Send + Sync + 'static,
    ) -> Self {
        self.defaults.push(None, edit);
        self
    }

    /// Overrides [`configure`](Self::configure) for the informers of one of the [namespaces](Self::namespaces).
    pub fn configure_in(
        mut self,
        namespace: impl Into<String>,
        edit: impl Fn(InformerBuilder<DynamicObject>) -> InformerBuilder<DynamicObject> + Send + Sync + 'static,
    ) -> Self {
        self.defaults.push(Some(namespace.into()), edit);
        self
    }

    /// Sets the namespaces and settings of one resource as one Rust type, in place of any earlier call for them.
    pub fn kind<K: Resource + 'static>(mut self, collection: Collection<K>) -> Self {
        self.kinds.insert(collection.id(), collection.layer);
        self
    }

    /// Short for a [`configure`](Self::configure) that calls [`InformerBuilder::metered`].
    pub fn metered(self) -> Self {
        self.configure(InformerBuilder::metered)
    }

    /// Makes sure that a request gets what it asked for, or fails. Without this, each case logs a warning.
    ///
    /// | A request | By default | If strict |
    /// |---|---|---|
    /// | After [`start`](InformerFactory::start) | Waits for the next `start` | Starts at once, so it needs a tokio runtime |
    /// | With another cache file, or another index under a name that is taken | Keeps the first | [`ErrorKind::InvalidInput`] |
    /// | With an empty list of namespaces | Mirrors all | [`ErrorKind::InvalidInput`] |
    ///
    /// Two indexes from the same closure count as equal, whatever it has captured.
    pub fn strict(self) -> Self {
        Self { is_strict: true, ..self }
    }

    /// Makes the factory, which has no informers yet.
    pub fn build(self) -> InformerFactory {
        InformerFactory::with_settings(self)
    }

    /// A builder for each namespace of the collection. It calls user code, so no lock may be held.
    pub(super) fn resolve<K: Resource + 'static>(&self, collection: &Collection<K>) -> Result<Resolved, Error> {
        let Collection { resource, is_namespaced, .. } = collection;
        let own = self.kinds.get(&collection.id()).into_iter().chain([&collection.layer]);
        let invalid = |problem: String| Error::new(ErrorKind::InvalidInput, problem).context(&resource.plural);
        let inherited = self.defaults.namespaces.as_ref().filter(|_| *is_namespaced);
        let all = BTreeSet::from([ALL_NAMESPACES.to_owned()]);
        let namespaces = own.clone().rev().find_map(|layer| layer.namespaces.as_ref()).or(inherited);
        let is_from_empty_list = *is_namespaced && namespaces.is_some_and(BTreeSet::is_empty);
        let namespaces = namespaces.filter(|namespaces| !namespaces.is_empty()).unwrap_or(&all);
        if !is_namespaced && *namespaces != all {
            return Err(invalid("a cluster-scoped resource cannot be limited to namespaces".into()));
        }
        if let Some(name) = namespaces.iter().find(|name| !name.is_empty() && !is_namespace_name(name)) {
            return Err(invalid(format!("{name:?} is not the name of a namespace")));
        }
        let name = own.clone().rev().find_map(|layer| layer.name.as_deref());
        if let Some(name) = name.filter(|name| name.is_empty() || name.contains('/')) {
            return Err(invalid(format!("{name:?} is not the name of an object")));
        }
        let part = |namespace: &String| {
            let api = match namespace.as_str() {
                ALL_NAMESPACES => Api::all_with(self.client.clone(), resource),
                namespace => Api::namespaced_with(self.client.clone(), namespace, resource),
            };
            let mut builder = AnyBuilder::new(api).index(NAMESPACE_INDEX, Index::namespace());
            builder.source.metadata_only = K::metadata_api();
            builder.source.is_cluster_scoped = !is_namespaced;
            builder.static_kind = collection.static_kind.clone();
            for layer in [&self.defaults].into_iter().chain(own.clone()) {
                builder = layer.apply(builder, None);
                if *is_namespaced {
                    builder = layer.apply(builder, Some(namespace));
                }
            }
            let others = namespaces.iter().filter(|other| namespace == ALL_NAMESPACES && *other != ALL_NAMESPACES);
            let exclusions = others.map(|other| format!("metadata.namespace!={other}"));
            for term in name.map(name_selector).into_iter().chain(exclusions) {
                let fields = &mut builder.watch.fields;
                fields.extend([if fields.is_empty() { "" } else { "," }, &term]);
            }
            (Extent { namespace: namespace.clone(), name: name.unwrap_or_default().into() }, builder)
        };
        Ok(Resolved { parts: namespaces.iter().map(part).collect(), is_from_empty_list })
    }
}

impl fmt::Debug for FactoryBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FactoryBuilder").field("namespaces", &self.defaults.namespaces).finish_non_exhaustive()
    }
}
