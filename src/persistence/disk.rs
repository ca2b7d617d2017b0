//! Reads and replaces the file. Everything here blocks.

use super::{
    format::{MAGIC, PREAMBLE_LEN, VERSION, corrupt, problem},
    notes,
    reader::read_preamble,
};
use crate::error::Error;
use std::{
    ffi::{OsStr, OsString},
    fs::{self, File, TryLockError},
    io::{self, Read},
    path::{Path, PathBuf},
    time::Duration,
};

const REJECTED_SUFFIX: &str = ".rejected";
const TEMPORARY_SUFFIX: &str = ".tmp";
const TEMPORARY_DIGITS: usize = 16;
/// Where there are no locks, a temporary file of this age is taken for that of a dead process.
const STALE_AGE: Duration = Duration::from_secs(3600);
/// The longest count of settings, or length of a name.
const MAX_NUMBER_LEN: usize = 10;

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

/// Puts what `write` writes at `path`, all or nothing. A file there that has other settings than `binding` is kept.
pub(super) fn replace(
    path: &Path,
    binding: &[u8],
    write: impl FnOnce(&mut File) -> io::Result<()>,
) -> Result<(), Error> {
    let (folder, name) = split(path)?;
    let (mut file, temporary) = create_temporary(folder, name).map_err(|error| failed_to_replace(path, error))?;
    let finish = || {
        write(&mut file)?;
        file.sync_all()?;
        if exists(path)? && !is_ours(path, binding) {
            // Another process may have moved it first.
            unless_missing(fs::rename(path, beside(folder, name, REJECTED_SUFFIX)))?;
        }
        fs::rename(&temporary, path)?;
        sync_folder(folder)
    };
    finish().inspect_err(|_| _ = fs::remove_file(&temporary)).map_err(|error| failed_to_replace(path, error))
}

/// Removes the file, and the one that it has pushed aside.
pub(super) fn remove(path: &Path) -> Result<(), Error> {
    let (folder, name) = split(path)?;
    unless_missing(fs::remove_file(beside(folder, name, REJECTED_SUFFIX))).map_err(failed)?;
    unless_missing(fs::remove_file(path)).map_err(failed)
}

pub(super) fn create_folder_of(path: &Path) -> Result<(), Error> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder_of(path)).map_err(failed)
}

pub(super) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn split(path: &Path) -> Result<(&Path, &OsStr), Error> {
    Ok((folder_of(path), path.file_name().ok_or_else(|| problem("the path has no file name"))?))
}

fn beside(folder: &Path, name: &OsStr, suffix: &str) -> PathBuf {
    folder.join(OsString::from_iter([name, suffix.as_ref()]))
}

fn unless_missing(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// A file that is itself a mount cannot be renamed over, and its folder is often not writable.
fn failed_to_replace(path: &Path, error: io::Error) -> Error {
    use io::ErrorKind::{CrossesDevices, PermissionDenied, ReadOnlyFilesystem, ResourceBusy};
    if matches!(error.kind(), ResourceBusy | CrossesDevices | ReadOnlyFilesystem | PermissionDenied) && path.is_file() {
        let advice =
            "a save replaces the file, so mount the folder, writable, and not the file alone as `subPath` does";
        return problem(format!("{error}; {advice}")).with_source(error);
    }
    failed(error)
}

/// Its lock tells other processes that it is not stale.
fn create_temporary(folder: &Path, name: &OsStr) -> io::Result<(File, PathBuf)> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create_new(true);
    loop {
        let unique = ahash::RandomState::new().hash_one(std::process::id());
        let path = beside(folder, name, &format!(".{unique:0TEMPORARY_DIGITS$x}{TEMPORARY_SUFFIX}"));
        let file = options.open(&path)?;
        // Until it is locked, another process can take it for stale. That one holds the lock while it removes it.
        if !matches!(file.try_lock(), Err(TryLockError::WouldBlock)) && path.try_exists()? {
            return Ok((file, path));
        }
    }
}

/// Whether the file, as far as it goes, starts as one of this informer does, whatever its notes are.
fn is_ours(path: &Path, binding: &[u8]) -> bool {
    let agrees = |found: &[u8], wanted: &[u8]| found.iter().zip(wanted).all(|(found, wanted)| found == wanted);
    let enough = PREAMBLE_LEN + binding.len() + 2 * MAX_NUMBER_LEN + notes::PREFIX.len();
    let Ok(start) = File::open(path).and_then(|file| read_start(&file, enough)) else { return false };
    let body = start.get(PREAMBLE_LEN..).unwrap_or_default();
    let has_only_more_notes = || {
        let after_settings = after_number(body).strip_prefix(after_number(binding));
        after_settings.is_some_and(|rest| after_number(rest).starts_with(notes::PREFIX.as_bytes()))
    };
    agrees(&start, &[&MAGIC[..], &VERSION.to_le_bytes()].concat()) && (agrees(body, binding) || has_only_more_notes())
}

fn after_number(bytes: &[u8]) -> &[u8] {
    bytes.iter().position(|&byte| byte < 0x80).map_or(&[], |last| &bytes[last + 1..])
}

/// If this is the temporary file of a save, the name of the file that it was to become.
pub(super) fn target_of_temporary(path: &Path) -> Option<&OsStr> {
    let stem = Path::new(path.file_stem().filter(|_| has_suffix(path, TEMPORARY_SUFFIX))?);
    let digits = stem.extension()?.as_encoded_bytes();
    stem.file_stem().filter(|_| digits.len() == TEMPORARY_DIGITS && digits.iter().all(u8::is_ascii_hexdigit))
}

/// The name of the cache file that this is, or that a save has left this beside.
pub(super) fn cache_file_of(path: &Path) -> Option<&OsStr> {
    if has_suffix(path, REJECTED_SUFFIX) { path.file_stem() } else { target_of_temporary(path).or(path.file_name()) }
}

fn has_suffix(path: &Path, suffix: &str) -> bool {
    path.as_os_str().as_encoded_bytes().ends_with(suffix.as_bytes())
}

/// Removes a temporary file that no live process is writing.
pub(super) fn remove_if_stale(temporary: &Path) {
    if temporary.symlink_metadata().is_ok_and(|found| found.is_file())
        && let Ok(file) = File::open(temporary)
        && lock_if_stale(&file)
    {
        _ = fs::remove_file(temporary);
    }
}

fn lock_if_stale(file: &File) -> bool {
    match file.try_lock() {
        Ok(()) => true,
        Err(TryLockError::WouldBlock) => false,
        Err(TryLockError::Error(_)) => file
            .metadata()
            .and_then(|file| file.modified())
            .is_ok_and(|at| at.elapsed().is_ok_and(|age| age > STALE_AGE)),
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
