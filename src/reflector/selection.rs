//! Tells from an object's JSON whether a watch would bring it.

use super::WatchOptions;
use crate::{
    object::Field,
    store::Selector,
    wire::{Head, field_terms},
};
use std::{borrow::Cow, collections::BTreeMap};

impl WatchOptions {
    /// Whether the selectors or the shard rule the object out.
    ///
    /// Unless the object `is_from_server`, a field that it lacks may have a default there, and so rules nothing out.
    pub(crate) fn leaves_out(&self, head: &Head, object: Field<'_>, is_from_server: bool) -> bool {
        let has_other_field = field_terms(&self.fields).any(|term| {
            match term.field.split('.').try_fold(object, Field::member) {
                Some(value) => term.rules_out(&as_selected(value)),
                // Servers leave out an empty text and a `false`, and select on them all the same.
                None if ["true", "false"].contains(&term.escaped_value) => is_from_server && term.rules_out("false"),
                None => is_from_server && term.rules_out(""),
            }
        });
        let has_other_labels = self.labels.parse::<Selector>().is_ok_and(|selector| {
            let labels = object.get("/metadata/labels").into_iter().flat_map(Field::members);
            let labels: BTreeMap<_, _> = labels.filter_map(|(key, value)| Some((key, value.as_str()?))).collect();
            !selector.matches_labels(|key| labels.get(key).map(|value| &**value))
        });
        has_other_field || has_other_labels || self.shard.is_some_and(|shard| !shard.holds(head))
    }
}

/// A value as a field selector spells it.
fn as_selected(value: Field<'_>) -> Cow<'_, str> {
    value.as_str().unwrap_or_else(|| String::from_utf8_lossy(&value.to_json()).into_owned().into())
}
