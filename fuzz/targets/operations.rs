//! Writes, faults, relists and reads in any order. The store must end equal to the server, and every listener's
//! history must be legal.
#![no_main]

#[path = "../../tests/common/history.rs"]
mod history;
#[path = "../../tests/api/listeners/script.rs"]
mod script;

libfuzzer_sys::fuzz_target!(|script: &[u8]| script::play(script, &mut script::Reached::default()));
