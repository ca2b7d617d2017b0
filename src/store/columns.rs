//! What a table keeps for its views: a column for each, with a value for each slot.
//!
//! The writer gives every column a value whenever it writes a slot, under the same hold of the lock. So a value always
//! belongs to the object beside it. A column that is added to a table with objects is filled in behind the writer: in
//! the live table by whoever adds the view, and in a staged one before its commit.
//!
//! Computing a value and dropping one both run user code, so neither happens under a lock.

use super::{
    cache::Cache,
    garbage::Garbage,
    slots::{ARC_COUNTS, CHUNK, Slots},
};
use crate::{
    error::{Error, catch},
    json::Paths,
    object::{Excerpts, Interned, differs},
};
use std::{
    any::{Any, type_name},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

/// A view's function may decode the whole object, so a call takes one unit of a budget for each so many bytes of JSON.
const BYTES_PER_UNIT: usize = 128;
/// A value is about this many allocations.
const VALUE_WEIGHT: usize = 8;

/// What the user's function returned, or a [`Failure`].
pub(crate) type Value = Arc<dyn Any + Send + Sync>;

/// Stands in for a value that could not be computed.
pub(super) struct Failure(pub Error);

type Function = Box<dyn Fn(&Interned) -> Result<Value, Error> + Send + Sync>;

/// How a view's values are made. Only the view's handles own it, since the function may itself own the store.
pub(super) struct Formula {
    function: Function,
    /// `None` if the function may read anything.
    inputs: Option<Excerpts>,
    /// The function has turned out to read more than its inputs.
    reads_more: AtomicBool,
    pub value_type: &'static str,
    value_size: usize,
    /// The type of the values has something to drop, and so most likely owns memory.
    value_owns: bool,
}

impl Formula {
    pub fn new<T>(paths: Option<Paths>, function: Function) -> Arc<Self> {
        let (value_type, value_size, value_owns) = (type_name::<T>(), size_of::<T>(), std::mem::needs_drop::<T>());
        let inputs = paths.as_ref().map(Excerpts::new);
        Arc::new(Self { function, inputs, reads_more: false.into(), value_type, value_size, value_owns })
    }

    /// A guess, since a value cannot be asked. What it owns is taken to be copied from the paths that it was made of.
    pub fn bytes_per_value(&self) -> usize {
        let owned = self.inputs().map_or(self.value_size, |inputs| inputs.mean_len() * 3 / 2);
        ARC_COUNTS + self.value_size + if self.value_owns { owned } else { 0 }
    }

    /// The value of `new`. `earlier` is what is or was under the same key, and its value.
    pub fn value(&self, new: &Interned, earlier: Option<(&Interned, Value)>, cache: &Cache) -> Value {
        if let Some((old, value)) = earlier
            && !value.is::<Failure>()
            && self.has_same_inputs(old, new)
        {
            return value;
        }
        let outcome = self.compute(new).map_err(|panic| panic.with_key(new.key()));
        let outcome = outcome.inspect_err(|panic| cache.report(panic.clone())).flatten();
        outcome.unwrap_or_else(|error| Arc::new(Failure(error)))
    }

    fn inputs(&self) -> Option<&Excerpts> {
        self.inputs.as_ref().filter(|_| !self.reads_more.load(Relaxed))
    }

    /// The function is shown only its inputs, so a value that is kept across other changes cannot be out of date.
    /// The outer error is a panic.
    fn compute(&self, object: &Interned) -> Result<Result<Value, Error>, Error> {
        let call = |object: &Interned| catch("a view", || (self.function)(object));
        let Some(inputs) = self.inputs().filter(|_| object.pinned().is_none()) else { return call(object) };
        inputs.read(object, call).unwrap_or_else(|| {
            let outcome = call(object);
            if matches!(outcome, Ok(Ok(_))) && !self.reads_more.swap(true, Relaxed) {
                let paths = &inputs.shown;
                tracing::warn!(?paths, "a view needs more than its paths, so it is now computed for every change");
            }
            outcome
        })
    }

    fn has_same_inputs(&self, old: &Interned, new: &Interned) -> bool {
        // The JSON of an object with a pinned copy does not say all that the copy does.
        let is_comparable = || old.has_uid_of(new) && old.pinned().or(new.pinned()).is_none();
        Interned::ptr_eq(old, new)
            || self.inputs().is_some_and(|inputs| is_comparable() && !differs(old, new, &inputs.shown))
    }
}

pub(super) struct Column {
    /// Its address also identifies the view.
    formula: Weak<Formula>,
    pub values: Slots<Value>,
    /// Objects from this slot on may have no value yet.
    unfilled_from: Option<usize>,
}

impl Column {
    fn is_of(&self, formula: &Arc<Formula>) -> bool {
        std::ptr::eq(self.formula.as_ptr(), Arc::as_ptr(formula))
    }

    pub fn is_filled(&self) -> bool {
        self.unfilled_from.is_none()
    }

    /// The next objects that have no value, as many as `budget` pays for. The caller must [fill](Self::fill) them in.
    pub fn take_unfilled(&mut self, objects: &Slots, budget: &mut usize) -> Vec<(usize, Interned)> {
        let mut batch = Vec::new();
        for (slot, entry) in self.unfilled_from.take().into_iter().flat_map(|start| objects.iter_from(start)) {
            if *budget == 0 {
                self.unfilled_from = Some(slot);
                break;
            }
            *budget -= 1;
            if self.values.get(slot).is_none() {
                *budget = budget.saturating_sub(entry.interned.json_len() / BYTES_PER_UNIT);
                batch.push((slot, entry.interned.clone()));
            }
        }
        batch
    }

    /// Gives a slot the value of `object`, unless the writer has been there since that was read.
    pub fn fill(&mut self, objects: &Slots, slot: usize, object: &Interned, value: &Value) {
        if objects.holds(slot, object) && self.values.get(slot).is_none() {
            self.values.set(slot, Some(value.clone()));
        }
    }

    fn discard(self, garbage: &mut Garbage) {
        garbage.add(self.values.into_chunks(), CHUNK * VALUE_WEIGHT);
    }
}

/// The values of one object, for the views that there were when they were computed.
#[derive(Default)]
pub(super) struct Row(Vec<(Weak<Formula>, Value)>);

impl Row {
    /// `earlier` is the object that the live table has under the same key, and its slot. No lock may be held.
    pub fn compute(new: &Interned, earlier: Option<(usize, &Interned)>, cache: &Cache) -> Self {
        let with_earlier_value = |column: &Column| {
            let earlier = earlier.and_then(|(slot, old)| Some((old, column.values.get(slot)?.clone())));
            Some((column.formula.upgrade()?, earlier))
        };
        let views: Vec<_> = cache.state.read().table.views.0.iter().filter_map(with_earlier_value).collect();
        let values = views.into_iter().map(|(view, earlier)| (Arc::downgrade(&view), view.value(new, earlier, cache)));
        Self(values.collect())
    }

    pub fn discard(self, garbage: &mut Garbage) {
        garbage.add(self.0, VALUE_WEIGHT);
    }
}

#[derive(Default)]
pub(super) struct Columns(Vec<Column>);

impl Columns {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each view with the memory of its slots. The caller must let go of the lock before it drops a formula.
    pub fn formulas(&self) -> Vec<(Arc<Formula>, usize)> {
        self.0.iter().filter_map(|column| Some((column.formula.upgrade()?, column.values.bytes()))).collect()
    }

    pub fn get(&self, formula: &Arc<Formula>) -> Option<&Column> {
        self.0.iter().find(|column| column.is_of(formula))
    }

    pub fn get_mut(&mut self, formula: &Arc<Formula>) -> Option<&mut Column> {
        self.0.iter_mut().find(|column| column.is_of(formula))
    }

    /// Adds a column for a table that has `objects`.
    pub fn add(&mut self, formula: Weak<Formula>, objects: &Slots) {
        self.0.push(Column { formula, values: Slots::default(), unfilled_from: (objects.span() > 0).then_some(0) });
    }

    pub fn remove(&mut self, formula: &Arc<Formula>) -> Option<Column> {
        self.0.extract_if(.., |column| column.is_of(formula)).next()
    }

    /// False if a view has been added since the row was computed.
    pub fn are_all_in(&self, row: &Row) -> bool {
        self.0.iter().all(|column| row.0.iter().any(|(formula, _)| formula.ptr_eq(&column.formula)))
    }

    pub fn put(&mut self, slot: usize, row: Row, garbage: &mut Garbage) {
        for (formula, value) in row.0 {
            let obsolete = match self.0.iter_mut().find(|column| column.formula.ptr_eq(&formula)) {
                // Writing it again could copy a chunk that a snapshot shares.
                Some(column) if column.values.get(slot).is_some_and(|old| Arc::ptr_eq(old, &value)) => None,
                Some(column) => column.values.set(slot, Some(value)),
                None => Some(value),
            };
            garbage.add(obsolete, VALUE_WEIGHT);
        }
    }

    pub fn clear(&mut self, slot: usize, garbage: &mut Garbage) {
        self.0.iter_mut().for_each(|column| garbage.add(column.values.set(slot, None), VALUE_WEIGHT));
    }

    /// Gives a staged table, which has `objects`, the same views as the live one.
    pub fn follow(&mut self, live: &Self, objects: &Slots, garbage: &mut Garbage) {
        let has =
            |columns: &Self, formula: &Weak<Formula>| columns.0.iter().any(|column| column.formula.ptr_eq(formula));
        self.0.extract_if(.., |column| !has(live, &column.formula)).for_each(|dropped| dropped.discard(garbage));
        for Column { formula, .. } in &live.0 {
            if !has(self, formula) {
                self.add(formula.clone(), objects);
            }
        }
    }

    pub fn are_filled(&self) -> bool {
        self.0.iter().all(Column::is_filled)
    }

    /// Fills in a staged table's columns as far as `budget` goes. What the live table has computed is used again.
    /// No lock may be held.
    pub fn fill_staged(&mut self, objects: &Slots, cache: &Cache, budget: &mut usize) {
        for column in self.0.iter_mut().filter(|column| !column.is_filled()) {
            let Some(formula) = column.formula.upgrade() else { continue };
            let Some((live, live_values)) = cache.view_snapshot(&formula) else { continue };
            for (slot, new) in column.take_unfilled(objects, budget) {
                let old = live.get(slot).map(|old| &old.interned).filter(|old| old.key_bytes() == new.key_bytes());
                let value = formula.value(&new, old.zip(live_values.get(slot).cloned()), cache);
                column.fill(objects, slot, &new, &value);
            }
        }
    }

    pub fn discard(self, garbage: &mut Garbage) {
        self.0.into_iter().for_each(|column| column.discard(garbage));
    }
}

impl Cache {
    /// The objects and a view's values at one moment, unless the view has been dropped.
    fn view_snapshot(&self, formula: &Arc<Formula>) -> Option<(Slots, Slots<Value>)> {
        let table = &self.state.read().table;
        Some((table.slots.clone(), table.views.get(formula)?.values.clone()))
    }
}
