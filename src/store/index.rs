//! Secondary indexes: what they are, and the tables that answer them.

use super::{
    garbage::Garbage,
    slots::{CHUNK, trim},
};
use crate::{
    error::{Error, catch},
    json::{Paths, Pruning},
    object::{Field, Interned, Object},
    origin::Origin,
};
use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    marker::PhantomData,
    sync::{Arc, atomic::AtomicBool},
};

/// The name under which [`Index::namespace`] speeds up [`Store::list_in`](super::Store::list_in).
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
}

impl Recipe {
    /// The paths that the index reads, if those are known.
    fn inputs(&self) -> Option<Paths> {
        match self {
            Self::Label(key) => {
                Some(Paths::trusted([format!("/metadata/labels/{}", key.replace('~', "~0").replace('/', "~1"))]))
            }
            Self::Paths(paths) => Some(paths.clone()),
            Self::Namespace | Self::Function(_) => None,
        }
    }
}

impl<K> Index<K> {
    fn of(recipe: Recipe, function: impl Fn(&Interned) -> Vec<String> + Send + Sync + 'static) -> Self {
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
            interned.label(&key).into_iter().map(String::from).collect()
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
            interned.root().select(&paths).into_iter().filter(|field| !field.is_null()).map(text).collect()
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

#[derive(Default)]
pub(super) struct IndexTable {
    /// A tree, since growing a hash table of many values would stop the watch for tens of milliseconds.
    slots: BTreeMap<Arc<str>, BTreeSet<u32>>,
    /// What each slot is filed under, so that removal needs no second call of the function. It is in chunks, so
    /// that one object in a high slot does not keep room for all below it.
    values: Vec<Option<Box<[Filed; CHUNK]>>>,
}

/// Most objects have one value, which then needs no allocation.
#[derive(Default)]
enum Filed {
    #[default]
    None,
    One(Arc<str>),
    Many(Box<[Arc<str>]>),
}

impl Filed {
    fn as_slice(&self) -> &[Arc<str>] {
        match self {
            Self::None => &[],
            Self::One(value) => std::slice::from_ref(value),
            Self::Many(values) => values,
        }
    }
}

impl IndexTable {
    pub fn slots(&self, value: &str) -> impl Iterator<Item = usize> {
        self.slots.get(value).into_iter().flatten().map(|&slot| slot as usize)
    }

    pub fn values(&self) -> impl Iterator<Item = &str> {
        self.slots.keys().map(|value| &**value)
    }

    /// Files a slot under exactly these values, which are sorted and distinct.
    pub fn file(&mut self, slot: usize, values: Vec<String>) {
        let chunk = self.values.get(slot / CHUNK).and_then(Option::as_deref);
        let previous = chunk.map_or(&[][..], |chunk| chunk[slot % CHUNK].as_slice());
        if previous.iter().map(|value| &**value).eq(values.iter().map(String::as_str)) {
            return;
        }
        for value in previous {
            if self.slots.get_mut(value).is_some_and(|slots| slots.remove(&(slot as u32)) && slots.is_empty()) {
                self.slots.remove(value);
            }
        }
        let mut shared: Vec<_> = values.into_iter().map(|value| self.insert(slot, value)).collect();
        if self.values.len() <= slot / CHUNK {
            self.values.resize_with(slot / CHUNK + 1, || None);
        }
        let chunk = self.values[slot / CHUNK].get_or_insert_with(|| Box::new([const { Filed::None }; CHUNK]));
        chunk[slot % CHUNK] = match shared.len() {
            0 => Filed::None,
            1 => Filed::One(shared.swap_remove(0)),
            _ => Filed::Many(shared.into()),
        };
        if chunk.iter().all(|filed| matches!(filed, Filed::None)) {
            self.values[slot / CHUNK] = None;
            trim(&mut self.values, Option::is_none);
        }
    }

    pub fn discard(self, garbage: &mut Garbage) {
        garbage.add(self.values, CHUNK);
        garbage.add(self.slots.into_values().flatten(), 1);
    }

    fn insert(&mut self, slot: usize, value: String) -> Arc<str> {
        let value = self.slots.get_key_value(&*value).map_or_else(|| Arc::from(&*value), |(known, _)| known.clone());
        self.slots.entry(value.clone()).or_default().insert(slot as u32);
        value
    }
}
