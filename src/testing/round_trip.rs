//! Checks that a type survives being stored as JSON.

use crate::{
    error::{Error, ErrorKind},
    object::decode_slice,
    serialize::Serialized,
};
use serde::{Serialize, de::DeserializeOwned};
use std::any::type_name;

/// Checks that `object` comes back equal from its own JSON, which is how a `runtime` writer `with_serde` keeps it.
///
/// That writer makes a check of its own, but sees only what serde shows. This one compares with `==`, so it also finds
/// skipped fields and serializers that redact or round. Call it with samples in which every field is set, and set to
/// something other than its default.
///
/// ```
/// # use {kube_informer::testing::check_round_trip, serde::{Deserialize, Serialize}};
/// #[derive(PartialEq, Serialize, Deserialize)]
/// struct Login {
///     user: String,
///     #[serde(default, skip_serializing)]
///     password: String,
/// }
///
/// let error = check_round_trip(&Login { user: "ada".into(), password: "secret".into() }).unwrap_err();
/// assert!(error.to_string().contains("a store cannot notice"));
/// ```
///
/// # Errors
///
/// [`ErrorKind::Decode`] if it does not come back equal. The message says whether a store notices that, and so keeps
/// the object decoded, or would hand out the changed value.
pub fn check_round_trip<K: Serialize + DeserializeOwned + PartialEq>(object: &K) -> Result<(), Error> {
    const NOTICED: &str = "a store keeps it decoded, and saves no memory";
    let failure = |problem: String| Error::new(ErrorKind::Decode, format!("{} {problem}", type_name::<K>()));
    let stored = Serialized::of(object, 0).ok_or_else(|| failure(format!("does not serialize; {NOTICED}")))?;
    let copy: K = decode_slice(&stored.json).map_err(|error| error.context(format!("{NOTICED}, as its JSON")))?;
    match (stored.round_trips::<K>(), copy == *object) {
        (true, true) => Ok(()),
        (true, false) => Err(failure("comes back changed, and a store cannot notice; do not use `with_serde`".into())),
        (false, _) => Err(failure(format!("comes back changed; {NOTICED}"))),
    }
}
