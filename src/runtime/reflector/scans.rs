//! Tells a program, once, that its scans have given up the store's saving.

use crate::store::Cache;
use std::{any::type_name, panic::Location, sync::atomic::Ordering::Relaxed};

/// Below this much JSON, what is kept decoded is not worth anyone's attention.
const LARGE_JSON: usize = 1 << 20;

/// Call it after a scan that has left its objects decoded.
pub(super) fn give_notice_if_large<K>(cache: &Cache, caller: &Location<'_>) {
    if cache.has_told_of_scans.load(Relaxed) {
        return;
    }
    let (objects, (len, json_bytes)) = (cache.decoded_len(), cache.size());
    if objects.saturating_mul(json_bytes / len.max(1)) >= LARGE_JSON && !cache.has_told_of_scans.swap(true, Relaxed) {
        let bytes = cache.footprint().decoded.bytes;
        tracing::info!(
            %caller,
            r#type = type_name::<K>(),
            objects,
            bytes,
            "scans keep a store decoded, which takes roughly {} MB; to avoid that, read fewer objects with \
             `Store::index`, `state_in` or `state_filter_selector`, or scan a `view_of`",
            bytes.div_ceil(1_000_000),
        );
    }
}
