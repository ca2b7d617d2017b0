//! What a secondary index is made from.

use crate::{
    error::{Error, catch},
    json::{Paths, Pruning},
    object::{Field, Interned, Object},
    origin::Origin,
};
use std::{
    fmt,
    marker::PhantomData,
    sync::{Arc, atomic::AtomicBool},
};

/// The usual name of an [`Index::namespace`].
pub const NAMESPACE_INDEX: &str = "namespace";

type Function = Arc<dyn Fn(&Interned) -> Vec<String> + Send + Sync>;

/// Says under which values an object is found.
///
/// ```
/// # use kube_informer::{Index, Paths};
/// # use k8s_openapi::api::core::v1::Pod;
/// let by_node = Index::<Pod>::paths(Paths::new(["/spec/nodeName"])?);
/// let by_image = Index::<Pod>::paths(Paths::new(["/spec/containers/*/image"])?);
/// let by_initial = Index::<Pod>::new(|pod| pod.name().get(..1).map(String::from));
/// # Ok::<(), kube_informer::Error>(())
/// ```
pub struct Index<K> {
    function: Function,
    pub(crate) recipe: Recipe,
    kind: PhantomData<fn() -> K>,
}

/// What an index was made from. Equal recipes make equal indexes.
#[derive(Clone, PartialEq)]
pub(crate) enum Recipe {
    Namespace,
    Label(String),
    Paths(Paths),
    Function(Origin),
    /// A function of the decoded object. Such an index is reached through its handle, and not by its name.
    Typed,
}

impl Recipe {
    /// The paths that the index reads, if those are known.
    fn inputs(&self) -> Option<Paths> {
        match self {
            Self::Label(key) => {
                Some(Paths::trusted([format!("/metadata/labels/{}", key.replace('~', "~0").replace('/', "~1"))]))
            }
            Self::Paths(paths) => Some(paths.clone()),
            Self::Namespace | Self::Function(_) | Self::Typed => None,
        }
    }
}

impl<K> Index<K> {
    pub(crate) fn of(recipe: Recipe, function: impl Fn(&Interned) -> Vec<String> + Send + Sync + 'static) -> Self {
        Self { function: Arc::new(function), recipe, kind: PhantomData }
    }

    /// An index from a function, which is called for each version of each object, and again at a relist.
    ///
    /// It runs on the watch and must not block. If it panics, that is reported and the object is not in this index.
    pub fn new<I>(function: impl Fn(&Object<K>) -> I + Send + Sync + 'static) -> Self
    where
        I: IntoIterator<Item = String>,
    {
        let recipe = Recipe::Function(Origin::of(&function));
        Self::of(recipe, move |interned| function(Object::from_ref(interned)).into_iter().collect())
    }

    /// By namespace. Cluster-scoped objects are under the empty string.
    pub fn namespace() -> Self {
        Self::of(Recipe::Namespace, |interned| vec![interned.namespace().to_owned()])
    }

    /// By the value of one label.
    pub fn label(key: impl Into<String>) -> Self {
        let key = key.into();
        Self::of(Recipe::Label(key.clone()), move |interned| {
            interned.described().label(&key).into_iter().map(String::from).collect()
        })
    }

    /// By the UID of each owner.
    pub fn owner() -> Self {
        Self::paths(Paths::trusted(["/metadata/ownerReferences/*/uid"]))
    }

    /// By each value that `paths` name: the text of a string, or the JSON of anything else but `null`.
    pub fn paths(paths: Paths) -> Self {
        let text = |field: Field<'_>| match field.as_str() {
            Some(text) => text.into_owned(),
            None => String::from_utf8_lossy(&field.to_json()).into_owned(),
        };
        Self::of(Recipe::Paths(paths.clone()), move |interned| {
            interned.described().root().select(&paths).into_iter().filter(|field| !field.is_null()).map(text).collect()
        })
    }

    pub(crate) fn cast<L>(self) -> Index<L> {
        Index { function: self.function, recipe: self.recipe, kind: PhantomData }
    }

    pub(crate) fn named(self, name: String) -> Arc<Definition> {
        Arc::new(Definition { name, function: self.function, recipe: self.recipe, is_filled: AtomicBool::new(false) })
    }
}

impl<K> Clone for Index<K> {
    fn clone(&self) -> Self {
        Self { function: self.function.clone(), recipe: self.recipe.clone(), kind: PhantomData }
    }
}

impl<K> fmt::Debug for Index<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Index").finish_non_exhaustive()
    }
}

pub(crate) struct Definition {
    pub name: String,
    function: Function,
    pub recipe: Recipe,
    /// Queries see the index only once it covers the objects that were there before it.
    pub(super) is_filled: AtomicBool,
}

impl Definition {
    pub(super) fn is_named(&self, name: &str) -> bool {
        self.name == name && self.recipe != Recipe::Typed
    }

    /// Refuses an index that would stay empty, because the objects lack what it reads.
    pub fn check_against(&self, pruning: &Pruning) -> Result<(), Error> {
        let inputs = self.recipe.inputs();
        let Some(hidden) = inputs.as_ref().and_then(|inputs| pruning.first_hidden(inputs)) else { return Ok(()) };
        Err(Error::invalid(format!("the index {:?} reads {hidden}, which the informer prunes", self.name)))
    }

    /// Calls user code, so no lock may be held.
    pub fn values(&self, interned: &Interned) -> Result<Vec<String>, Error> {
        let values = catch(format_args!("the index {:?}", self.name), || (self.function)(interned));
        let mut values = values.map_err(|error| error.with_key(interned.key()))?;
        values.sort_unstable();
        values.dedup();
        Ok(values)
    }
}
