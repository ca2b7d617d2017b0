//! What a store's memory goes to. No figure takes a look at each object.

use super::{cache::Cache, slots::ARC_COUNTS};
use crate::object::Stored;

/// How many there are of something, and their memory.
#[derive(Clone, Copy)]
pub(crate) struct Tally {
    pub count: usize,
    pub bytes: usize,
}

pub(crate) struct Footprint {
    pub objects: Tally,
    pub old_versions: Tally,
    pub dictionary: Tally,
    pub tables: Tally,
    pub decoded: Tally,
    pub indexes: Vec<(String, Tally)>,
    /// By the name of the type of their values.
    pub views: Vec<(&'static str, Tally)>,
}

impl Cache {
    pub fn footprint(&self) -> Footprint {
        let (usage, state) = (self.interner.usage(), self.state.read());
        let (table, (copies, cell_bytes)) = (&state.table, state.decoded.size());
        // A store that gathers the objects of others has made none of them.
        let made_bytes = usage.tape_bytes + usage.tapes * Stored::OVERHEAD;
        let objects = Tally { count: table.len(), bytes: table.stored_bytes.min(made_bytes) };
        let tables = Tally { bytes: table.bytes(), ..objects };
        let indexes = (table.indexes.0.iter())
            .map(|index| {
                (index.definition.name.clone(), Tally { count: index.distinct_values(), bytes: index.bytes() })
            })
            .collect();
        let of_a_member = || table.slots.iter().next()?.1.interned.mean_decoded_bytes();
        let per_copy = self.interner.mean_decoded_bytes().or_else(of_a_member).map(|bytes| ARC_COUNTS + bytes);
        // A copy that was never decoded here is known only by its type, and is taken to own twice that.
        let pinned_bytes = per_copy.map_or(3 * table.pinned_bytes, |bytes| table.pinned * bytes);
        let decoded =
            Tally { count: copies + table.pinned, bytes: cell_bytes + copies * per_copy.unwrap_or(0) + pinned_bytes };
        let formulas = table.views.formulas();
        drop(state);
        let views = formulas.into_iter().map(|(formula, slot_bytes)| {
            (formula.value_type, Tally { bytes: slot_bytes + objects.count * formula.bytes_per_value(), ..objects })
        });
        Footprint {
            objects,
            old_versions: Tally { count: usage.tapes.saturating_sub(objects.count), bytes: made_bytes - objects.bytes },
            dictionary: Tally { count: usage.fragments, bytes: usage.dictionary_bytes },
            tables,
            decoded,
            indexes,
            views: views.collect(),
        }
    }
}
