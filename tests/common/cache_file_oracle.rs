//! What must hold for any bytes that claim to be a cache file.

use super::{
    format::{Header, PREAMBLE_LEN},
    reader::{Reader, Record, read_preamble},
    writer,
};
use crate::{
    error::{Error, ErrorKind},
    object::{Interned, Interner},
};

const MAX_OBJECT_BYTES: usize = 1 << 16;

fn load(body: &[u8]) -> Result<(Header, Vec<Interned>), Error> {
    let (interner, mut objects) = (Interner::new(), Vec::new());
    let (header, mut reader) = Reader::new(body, MAX_OBJECT_BYTES)?;
    while let Some(record) = reader.next(&interner)? {
        if let Record::Object(object) = record {
            assert!(object.json_len() <= MAX_OBJECT_BYTES);
            objects.push(object);
        }
    }
    Ok((Header { records: objects.len() as u64, ..header }, objects))
}

/// Reads a file as if its checksum and length were right, and returns whether it loads.
///
/// # Panics
///
/// If the reader does, or if what it loaded is not the same after it has been saved and loaded again.
pub fn check_cache_file(file: &[u8]) -> bool {
    _ = read_preamble(file);
    let loaded = load(file.get(PREAMBLE_LEN..).unwrap_or_default());
    let Ok((header, objects)) = loaded.inspect_err(|error| assert_eq!(error.kind(), ErrorKind::CacheFile)) else {
        return false;
    };
    let mut saved = std::io::Cursor::new(Vec::new());
    writer::write(&mut saved, &header, objects.iter().map(|object| &**object)).expect("memory takes any write");
    let (preamble, body) = saved.get_ref().split_at(PREAMBLE_LEN);
    assert_eq!(read_preamble(preamble).ok(), Some((crc32fast::hash(body), body.len() as u64)));
    let (header_again, objects_again) = load(body).expect("what was saved loads");
    assert_eq!(header, header_again);
    for (a, b) in objects.iter().zip(&objects_again) {
        assert_eq!((a.key(), a.namespace(), a.name()), (b.key(), b.namespace(), b.name()));
        assert_eq!((a.uid(), a.version(), a.json()), (b.uid(), b.version(), b.json()));
    }
    true
}

#[test]
fn mutated_files_never_panic_and_those_that_load_survive_a_save() {
    let good = include_bytes!("../api/warm_start/version-1.cache");
    assert!(check_cache_file(good));
    let mut rng = fastrand::Rng::with_seed(1);
    let mut mutant = || {
        let mut file = good.to_vec();
        for _ in 0..rng.u8(1..4) {
            let at = rng.usize(..file.len());
            match rng.u8(..8) {
                0 => _ = file.remove(at),
                1 => file.insert(at, rng.u8(..)),
                _ => file[at] ^= 1 << rng.u8(..8),
            }
        }
        file
    };
    let loaded = (0..400).filter(|_| check_cache_file(&mutant())).count();
    assert!((20..380).contains(&loaded), "{loaded} of the files loaded");
}
