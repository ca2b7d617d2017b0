//! Any bytes as a gzipped body, in any framing. The inflater agrees with one that is given the body whole.
#![no_main]

use flate2::read::MultiGzDecoder;
use std::io::Read;

/// A few kilobytes can inflate to megabytes, which would only slow the search.
const LIMIT: usize = 1 << 18;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&frame_len, body)) = input.split_first() else { return };
    let mut expected = Vec::new();
    let is_valid = MultiGzDecoder::new(body).take(LIMIT as u64).read_to_end(&mut expected).is_ok();
    if expected.len() < LIMIT {
        let frames: Vec<_> = body.chunks(usize::from(frame_len) + 1).collect();
        assert_eq!(kube_informer::fuzzing::inflate(&frames), is_valid.then_some(expected));
    }
});
