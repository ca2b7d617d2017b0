//! Names the files in a folder that many informers share.

use super::binding::Binding;
use std::ffi::OsStr;

const SUFFIX: &str = ".cache";
const HASH_DIGITS: usize = 32;
const MAX_HINT: usize = 64;

/// Such as `configmaps-<hash>.cache`. The hash is part of the file format: another would orphan every file.
pub(super) fn file_name(binding: &Binding, path: &str, informer_name: Option<&str>) -> String {
    const FNV_BASIS: u128 = 0x6c62_272e_07bb_0142_62b8_2175_6295_c58d;
    const FNV_PRIME: u128 = (1 << 88) + 0x13b;
    let identity = binding.to_bytes().into_iter().chain(informer_name.unwrap_or_default().bytes());
    let hash = identity.fold(FNV_BASIS, |hash, byte| (hash ^ u128::from(byte)).wrapping_mul(FNV_PRIME));
    let plural = path.rsplit('/').next().unwrap_or_default();
    let hint: String = plural.chars().filter(char::is_ascii_alphanumeric).take(MAX_HINT).collect();
    format!("{hint}-{hash:0HASH_DIGITS$x}{SUFFIX}")
}

/// Whether [`file_name`] could have made this.
pub(in crate::informer) fn is_folder_file(name: &OsStr) -> bool {
    let parts = name.to_str().and_then(|name| name.strip_suffix(SUFFIX)?.split_once('-'));
    parts.is_some_and(|(hint, hash)| {
        hint.bytes().all(|byte| byte.is_ascii_alphanumeric())
            && hash.len() == HASH_DIGITS
            && hash.bytes().all(|byte| byte.is_ascii_hexdigit())
    })
}
