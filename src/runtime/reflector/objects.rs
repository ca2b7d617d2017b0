//! A runtime store, read as JSON.

use super::Store;
use crate::serialize::Serialized;
use kube_client::core::DeserializeGuard;
use serde::Serialize;
use serde_json::json;

/// `Serialize`, or a `DeserializeGuard` around it. `Via` only keeps the two implementations apart, and is inferred.
#[diagnostic::on_unimplemented(
    message = "`objects()` reads JSON, and `{Self}` is not `Serialize`",
    note = "derive `Serialize` or add it as a bound; or use `index`, `state_in` or `view_of`, which need none"
)]
pub trait AsJson<Via>: 'static {
    fn as_json(&self) -> Option<Vec<u8>>;
}

impl<K: Serialize + 'static> AsJson<()> for K {
    fn as_json(&self) -> Option<Vec<u8>> {
        Serialized::of(self, 0).map(|serialized| serialized.json)
    }
}

impl<K: Serialize + 'static> AsJson<DeserializeGuard<()>> for DeserializeGuard<K> {
    fn as_json(&self) -> Option<Vec<u8>> {
        match &self.0 {
            Ok(object) => object.as_json(),
            Err(invalid) => json!({ "metadata": invalid.metadata }).as_json(),
        }
    }
}

impl<K> Store<K> {
    /// The same cache, for reads and indexes that decode nothing.
    ///
    /// An object that the [writer](super::store::Writer) keeps decoded is serialized when it is first read here. So `K`
    /// must be `Serialize`, or a `DeserializeGuard` of such a type.
    pub fn objects<Via>(&self) -> &crate::Store<K>
    where
        K: AsJson<Via>,
    {
        self.decoder.describer.to_json.get_or_init(|| |copy| copy.downcast_ref::<K>()?.as_json());
        &self.objects
    }
}
