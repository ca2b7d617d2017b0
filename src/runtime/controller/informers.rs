//! One informer or a set of them, as a controller takes either.

use crate::{DynamicSet, Event, Informer, ListenerOptions};
use futures::{StreamExt, stream::BoxStream};
use std::ops::Deref;

/// What a [`Controller`](super::Controller) takes as an informer: an [`Informer`], an
/// [`InformerSet`](crate::InformerSet) or a [`DynamicSet`], or a pointer to one of those. No other type can have it.
pub trait Informers<K> {
    #[doc(hidden)]
    fn source(&self) -> Source<K>;
}

impl<K> Informers<K> for Informer<K> {
    fn source(&self) -> Source<K> {
        Source::One(self.clone())
    }
}

impl<K> Informers<K> for DynamicSet<K> {
    fn source(&self) -> Source<K> {
        Source::Set(self.clone())
    }
}

impl<K, Pointer: Deref<Target: Informers<K>>> Informers<K> for Pointer {
    fn source(&self) -> Source<K> {
        (**self).source()
    }
}

/// It cannot be named outside the crate, which seals the trait.
#[derive(Debug)]
pub enum Source<K> {
    One(Informer<K>),
    Set(DynamicSet<K>),
}

impl<K: 'static> Source<K> {
    pub(super) fn subscribe_with(&self, options: ListenerOptions<K>) -> BoxStream<'static, Event<K>> {
        match self {
            Self::One(informer) => informer.subscribe_with(options).boxed(),
            Self::Set(set) => set.subscribe_with(options).boxed(),
        }
    }
}

/// A [`Source`] of any kind.
pub(super) trait Members: Send + Sync {
    fn all(&self) -> Vec<Informer<()>>;

    /// The informer that a reconcile in this namespace would read, whether or not it has synced.
    fn of_namespace(&self, namespace: &str) -> Option<Informer<()>>;
}

impl<K> Members for Source<K> {
    fn all(&self) -> Vec<Informer<()>> {
        match self {
            Self::One(informer) => vec![informer.clone().cast()],
            Self::Set(set) => set.informers().into_iter().map(|(_, informer)| informer.cast()).collect(),
        }
    }

    fn of_namespace(&self, namespace: &str) -> Option<Informer<()>> {
        match self {
            Self::One(informer) => Some(informer.clone().cast()),
            Self::Set(set) => set.informer_of(namespace).ok().map(Informer::cast),
        }
    }
}
