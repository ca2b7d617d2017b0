//! Any bytes as a cache file. It is refused with the right error, or loads and is the same after another save.
#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    _ = kube_informer::fuzzing::check_cache_file(file);
});
