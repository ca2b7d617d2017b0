//! What a factory mirrors and how: layers of settings, and the builders that they resolve to.

use super::InformerFactory;
use crate::{
    error::Error,
    informer::{Informer, InformerBuilder, Plan},
    origin::{Closure, Origin},
    reflector::{Source, check_namespace},
    store::{ALL_NAMESPACES, Index, NAMESPACE_INDEX},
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

type Edit = Closure<dyn Fn(Plan) -> Plan + Send + Sync>;

/// The objects that one informer is for. An empty namespace or name stands for all.
#[derive(Clone)]
pub(super) struct Extent {
    pub namespace: String,
    pub name: String,
    /// The namespaces that it leaves to other informers.
    pub except: BTreeSet<String>,
}

/// One informer that a collection comes to in a factory.
pub(super) struct Part {
    pub extent: Extent,
    pub plan: Plan,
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
        let origin = Origin::of(&edit);
        let call = Arc::new(move |plan| edit(InformerBuilder::of(plan)).plan);
        self.edits.entry(namespace).or_default().push(Closure { origin, call });
    }

    fn apply(&self, mut plan: Plan, namespace: Option<&str>) -> Plan {
        let Some(edits) = self.edits.get(&namespace.map(String::from)) else { return plan };
        plan.begin_layer();
        for edit in edits {
            plan = (edit.call)(plan);
            plan.credit(&edit.origin);
        }
        plan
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
    /// The list may include [`ALL_NAMESPACES`]. On a cluster-scoped resource, naming a namespace makes the request fail.
    /// An empty list is never all: it adds no member to a [set](crate::DynamicSet::hold), and fails a request.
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

    /// Edits the builder of each informer, after the factory's settings. It is called for every request, and must do
    /// the same each time.
    pub fn configure(
        mut self,
        edit: impl Fn(InformerBuilder<K>) -> InformerBuilder<K> + Send + Sync + 'static,
    ) -> Self {
        self.layer.push(None, edit);
        self
    }

    /// Follows [`configure`](Self::configure) for the informer of one of the [namespaces](Self::namespaces).
    pub fn configure_in(
        mut self,
        namespace: impl Into<String>,
        edit: impl Fn(InformerBuilder<K>) -> InformerBuilder<K> + Send + Sync + 'static,
    ) -> Self {
        self.layer.push(Some(namespace.into()), edit);
        self
    }

    /// The path of the resource in all namespaces.
    pub(super) fn path(&self) -> String {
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
/// An informer's builder goes through three layers of settings: the factory's, the [kind](Self::kind)'s and the request's;
/// and within each, through `configure` before `configure_in`. Pruning, transforms, indexes and error handlers add up.
/// Any other setting that a later layer makes, such as a selector, replaces the earlier one.
#[must_use = "a builder does nothing until it is built"]
pub struct FactoryBuilder {
    client: Client,
    defaults: Layer,
    kinds: HashMap<(TypeId, String), Vec<Layer>>,
}

impl FactoryBuilder {
    pub(super) fn new(client: Client) -> Self {
        Self { client, defaults: Layer::default(), kinds: HashMap::new() }
    }

    /// Mirrors namespaced resources in these namespaces only, with an informer for each. The default is all.
    /// The list is read as in [`Collection::namespaces`].
    pub fn namespaces(mut self, namespaces: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.defaults.cover(namespaces);
        self
    }

    /// Edits the builder of every informer, whatever its type: the place for an error handler, a key function, a name
    /// or pruning. It is called for every request, and must do the same each time.
    pub fn configure(
        mut self,
        edit: impl Fn(InformerBuilder<DynamicObject>) -> InformerBuilder<DynamicObject> + Send + Sync + 'static,
    ) -> Self {
        self.defaults.push(None, edit);
        self
    }

    /// Follows [`configure`](Self::configure) for the informers of one of the [namespaces](Self::namespaces).
    pub fn configure_in(
        mut self,
        namespace: impl Into<String>,
        edit: impl Fn(InformerBuilder<DynamicObject>) -> InformerBuilder<DynamicObject> + Send + Sync + 'static,
    ) -> Self {
        self.defaults.push(Some(namespace.into()), edit);
        self
    }

    /// Sets the namespaces and settings of one resource as one Rust type, after those of any earlier call for them.
    pub fn kind<K: Resource + 'static>(mut self, collection: Collection<K>) -> Self {
        self.kinds.entry(collection.id()).or_default().push(collection.layer);
        self
    }

    /// Short for a [`configure`](Self::configure) that calls [`InformerBuilder::metered`].
    pub fn metered(self) -> Self {
        self.configure(InformerBuilder::metered)
    }

    /// Makes the factory, which has no informers yet.
    pub fn build(self) -> InformerFactory {
        InformerFactory::with_settings(self)
    }

    /// A checked plan for each namespace of the collection. It calls user code, so no lock may be held.
    pub(super) fn resolve<K: Resource + 'static>(&self, collection: &Collection<K>) -> Result<Vec<Part>, Error> {
        let of_kind = self.kinds.get(&collection.id()).into_iter().flatten();
        let layers: Vec<_> = [&self.defaults].into_iter().chain(of_kind).chain([&collection.layer]).collect();
        let parts = extents(&layers, collection.is_namespaced).and_then(|extents| {
            let part = |extent| Part { plan: self.plan(collection, &layers, &extent), extent };
            extents.into_iter().map(part).map(|part| part.plan.check().map(|()| part)).collect()
        });
        parts.map_err(|error| error.context(&collection.resource.plural))
    }

    fn plan<K: Resource>(&self, collection: &Collection<K>, layers: &[&Layer], extent: &Extent) -> Plan {
        let (client, resource) = (self.client.clone(), &collection.resource);
        // A plan works on JSON, so one type can stand for all.
        let (api, namespace): (Api<DynamicObject>, _) = match &*extent.namespace {
            "" => (Api::all_with(client, resource), ALL_NAMESPACES),
            namespace => (Api::namespaced_with(client, namespace, resource), namespace),
        };
        let mut plan = Informer::builder(api).index(NAMESPACE_INDEX, Index::namespace()).plan;
        plan.source.metadata_only = K::metadata_api();
        plan.source.is_namespaced = Some(collection.is_namespaced);
        plan.static_kind = collection.static_kind.clone();
        for layer in layers {
            plan = layer.apply(plan, None);
            if collection.is_namespaced {
                plan = layer.apply(plan, Some(namespace));
            }
        }
        let name = Some(&extent.name).filter(|name| !name.is_empty()).map(|name| name_selector(name));
        for term in name.into_iter().chain(extent.except.iter().map(|other| format!("metadata.namespace!={other}"))) {
            let fields = &mut plan.settings.watch.fields;
            fields.extend([if fields.is_empty() { "" } else { "," }, &term]);
        }
        plan
    }
}

/// What the last layer that has a say makes of the namespaces and the name. The first layer is the factory's.
fn extents(layers: &[&Layer], is_namespaced: bool) -> Result<Vec<Extent>, Error> {
    let name = layers.iter().rev().find_map(|layer| layer.name.clone());
    if let Some(name) = name.as_ref().filter(|name| name.is_empty() || name.contains('/')) {
        return Err(Error::invalid(format!("{name:?} is not the name of an object")));
    }
    let listed = layers[usize::from(!is_namespaced)..].iter().rev().find_map(|layer| layer.namespaces.clone());
    let has_the_rest = !is_namespaced || listed.as_ref().is_none_or(|listed| listed.contains(ALL_NAMESPACES));
    let mut named = listed.unwrap_or_default();
    named.remove(ALL_NAMESPACES);
    if !is_namespaced && !named.is_empty() {
        return Err(Error::invalid("a cluster-scoped resource cannot be limited to namespaces"));
    }
    named.iter().try_for_each(|namespace| check_namespace(namespace))?;
    let mut configured = layers.iter().flat_map(|layer| layer.edits.keys().flatten());
    if let Some(namespace) = configured.find(|namespace| *namespace != ALL_NAMESPACES && !named.contains(*namespace))
        && is_namespaced
        && has_the_rest
    {
        let advice = "list it in `namespaces`, beside `ALL_NAMESPACES`";
        return Err(Error::invalid(format!("{namespace:?} has settings of its own, but no informer: {advice}")));
    }
    let extent = |namespace: &str, except| Extent {
        namespace: namespace.into(),
        name: name.clone().unwrap_or_default(),
        except,
    };
    let rest = has_the_rest.then(|| extent("", named.clone()));
    Ok(rest.into_iter().chain(named.iter().map(|namespace| extent(namespace, BTreeSet::new()))).collect())
}

impl fmt::Debug for FactoryBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FactoryBuilder").field("namespaces", &self.defaults.namespaces).finish_non_exhaustive()
    }
}
