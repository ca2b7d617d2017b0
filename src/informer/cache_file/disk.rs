//! Reads and replaces the file. Everything here blocks.

use super::{
    format::{MAGIC, PREAMBLE_LEN, VERSION, corrupt, problem},
    reader::read_preamble,
};
use crate::error::Error;
use std::{
    ffi::OsString,
    fs::{self, File, TryLockError},
    io::{self, Read},
    path::Path,
};

const TEMPORARY_SUFFIX: &str = ".tmp";
const TEMPORARY_DIGITS: usize = 16;

fn failed(error: io::Error) -> Error {
    problem(error.to_string()).with_source(error)
}

/// Whether a file is there. Anything else is an error: opening a pipe would block, and a device must not be replaced.
fn exists(path: &Path) -> io::Result<bool> {
    match fs::metadata(path) {
        Ok(metadata) if metadata.is_file() => Ok(true),
        Ok(_) => Err(io::Error::other("it is not a regular file")),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        Err(error) => Err(error),
    }
}

fn read_start(file: &File, len: usize) -> io::Result<Vec<u8>> {
    let mut start = Vec::with_capacity(len);
    file.take(len as u64).read_to_end(&mut start)?;
    Ok(start)
}

/// The body of the file, whole and with the right checksum, or `None` if there is no file.
pub(super) fn read(path: &Path) -> Result<Option<Vec<u8>>, Error> {
    if !exists(path).map_err(failed)? {
        return Ok(None);
    }
    let mut file = File::open(path).map_err(failed)?;
    let (checksum, body_len) = read_preamble(&read_start(&file, PREAMBLE_LEN).map_err(failed)?)?;
    let (found, expected) = (file.metadata().map_err(failed)?.len(), body_len.saturating_add(PREAMBLE_LEN as u64));
    if found < expected {
        return Err(problem(format!("it is truncated, to {found} of {expected} bytes")));
    }
    if found > expected {
        return Err(corrupt("it is longer than it says"));
    }
    let mut body = Vec::new();
    file.read_to_end(&mut body).map_err(failed)?;
    if crc32fast::hash(&body) != checksum {
        return Err(corrupt("its checksum does not match"));
    }
    Ok(Some(body))
}

/// Puts what `write` writes at `path`, all or nothing. A file there whose body does not start with `binding` is kept.
pub(super) fn replace(
    path: &Path,
    binding: &[u8],
    write: impl FnOnce(&mut File) -> io::Result<()>,
) -> Result<(), Error> {
    let name = path.file_name().ok_or_else(|| problem("the path has no file name"))?;
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let named = |suffix: &str| OsString::from_iter([name, suffix.as_ref()]);
    remove_stale_temporaries(folder, named(".").as_encoded_bytes());

    let unique = ahash::RandomState::new().hash_one(std::process::id());
    let temporary = folder.join(named(&format!(".{unique:0TEMPORARY_DIGITS$x}{TEMPORARY_SUFFIX}")));
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let mut file = options.write(true).create_new(true).open(&temporary).map_err(failed)?;
    // The lock only tells other processes that the file is not stale, and not every file system has locks.
    _ = file.try_lock();
    let finish = || {
        write(&mut file)?;
        file.sync_all()?;
        if exists(path)? && !is_ours(path, binding) {
            fs::rename(path, folder.join(named(".rejected")))?;
        }
        fs::rename(&temporary, path)?;
        sync_folder(folder)
    };
    finish().inspect_err(|_| _ = fs::remove_file(&temporary)).map_err(failed)
}

/// Whether the file, as far as it goes, starts as one of this informer does.
fn is_ours(path: &Path, binding: &[u8]) -> bool {
    let agrees = |found: &[u8], wanted: &[u8]| found.iter().zip(wanted).all(|(found, wanted)| found == wanted);
    File::open(path).and_then(|file| read_start(&file, PREAMBLE_LEN + binding.len())).is_ok_and(|start| {
        agrees(&start, &[&MAGIC[..], &VERSION.to_le_bytes()].concat())
            && agrees(start.get(PREAMBLE_LEN..).unwrap_or_default(), binding)
    })
}

/// Removes what killed processes have left. A failure here is no reason not to save.
fn remove_stale_temporaries(folder: &Path, prefix: &[u8]) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let middle = name.as_encoded_bytes().strip_prefix(prefix);
        let middle = middle.and_then(|rest| rest.strip_suffix(TEMPORARY_SUFFIX.as_bytes())).unwrap_or_default();
        if middle.len() == TEMPORARY_DIGITS
            && middle.iter().all(u8::is_ascii_hexdigit)
            && entry.file_type().is_ok_and(|kind| kind.is_file())
            && File::open(entry.path()).is_ok_and(|file| !matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
        {
            _ = fs::remove_file(entry.path());
        }
    }
}

/// Makes a rename survive a loss of power, where the platform and the file system have a way to.
fn sync_folder(folder: &Path) -> io::Result<()> {
    if !cfg!(unix) {
        return Ok(());
    }
    match File::open(folder)?.sync_all() {
        Err(error) if matches!(error.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported) => Ok(()),
        outcome => outcome,
    }
}
