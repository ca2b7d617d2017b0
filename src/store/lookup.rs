//! Finds objects by namespace, by labels or by an index, at the cost of what is found where an index allows.

use super::{
    Selector,
    cache::{Cache, State},
    index::Recipe,
    index_table::IndexTable,
    slots::Entry,
};
use crate::object::Interned;

/// A version of an object, and the slot that it was in.
pub(crate) struct Found {
    pub(super) slot: usize,
    pub interned: Interned,
}

impl Found {
    pub(super) fn new(slot: usize, entry: &Entry) -> Self {
        Self { slot, interned: entry.interned.clone() }
    }
}

impl State {
    /// No object is under two of `values`, or it would come twice.
    fn filed_under(&self, index: &IndexTable, values: &[&str]) -> Vec<Found> {
        let slots = values.iter().flat_map(|value| index.slots(value));
        slots.filter_map(|slot| Some(Found::new(slot, self.table.slots.get(slot)?))).collect()
    }

    /// The fewest objects that an index shows to include every match.
    fn candidates(&self, namespace: Option<&str>, selector: &Selector) -> Option<Vec<Found>> {
        let usable = self.table.indexes.filled().filter_map(|index| match &index.definition.recipe {
            Recipe::Namespace => Some((index, vec![namespace?])),
            Recipe::Label(key) => Some((index, selector.required_values(key)?)),
            _ => None,
        });
        let (index, values) =
            usable.min_by_key(|(index, values)| values.iter().map(|value| index.count(value)).sum::<usize>())?;
        Some(self.filed_under(index, &values))
    }
}

impl Cache {
    /// The objects of a namespace, or of all, that `matches` accepts. It runs with no lock held, and is not shown
    /// objects that an index proves to fail `selector`.
    pub fn select(
        &self,
        namespace: Option<&str>,
        selector: &Selector,
        matches: impl Fn(&Interned) -> bool,
    ) -> Vec<Found> {
        let is_wanted =
            |object: &Interned| namespace.is_none_or(|wanted| object.namespace() == wanted) && matches(object);
        let candidates = self.state.read().candidates(namespace, selector);
        let Some(mut found) = candidates else {
            let snapshot = self.snapshot();
            let wanted = snapshot.iter().filter(|(_, entry)| is_wanted(&entry.interned));
            return wanted.map(|(slot, entry)| Found::new(slot, entry)).collect();
        };
        found.retain(|found| is_wanted(&found.interned));
        found
    }

    /// The objects under one value of an index that has been added and not removed.
    #[cfg(feature = "runtime")]
    pub fn filed_under(&self, definition: &std::sync::Arc<super::Definition>, value: &str) -> Vec<Found> {
        let state = self.state.read();
        state.filed_under(state.table.indexes.get(definition).expect("the index is attached"), &[value])
    }
}
