//! Removes the cache files that no informer will come back for.

use super::{InformerFactory, members::Phase, shut_down};
use crate::{
    error::{Error, ErrorKind},
    informer::cache_file::is_folder_file,
};
use std::{
    collections::HashSet,
    fs, io,
    path::{Path, PathBuf},
};
use tokio_util::sync::CancellationToken;

/// A cache file, or what a save has left beside one.
struct Found {
    path: PathBuf,
    cache_file: PathBuf,
}

impl InformerFactory {
    /// Deletes the files that [`CacheFile::in_folder`](crate::CacheFile::in_folder) has made in `folder` and that no
    /// informer of this factory uses, and returns their number. Nothing else in the folder is touched.
    ///
    /// A crash can leave the file of a member that is never held again, and it may have a Secret. So call this once
    /// after a start, when everything that is still wanted has been asked for. The folder must be this factory's alone.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::CacheFile`] if the folder cannot be read or a file cannot be deleted; the others still are. A
    /// missing folder is no error. [`ErrorKind::Stopped`] once the factory is shutting down.
    ///
    /// # Cancel safety
    ///
    /// Deleting that has begun goes on to its end.
    pub async fn remove_unused_cache_files(&self, folder: impl AsRef<Path>) -> Result<usize, Error> {
        let (factory, folder) = (self.clone(), folder.as_ref().to_owned());
        let outcome = tokio::task::spawn_blocking(move || factory.remove_unused(&folder)).await;
        outcome.unwrap_or_else(|error| Err(Error::new(ErrorKind::CacheFile, "the work was cut off").with_source(error)))
    }

    fn remove_unused(&self, folder: &Path) -> Result<usize, Error> {
        let mut found = list(folder).map_err(|error| failed("read", folder, error))?;
        let swept = CancellationToken::new();
        let _swept = swept.clone().drop_guard();
        {
            let mut members = self.0.members.lock();
            if members.phase != Phase::Open {
                return Err(shut_down());
            }
            // By name, since the folder may be spelled another way.
            let used: HashSet<_> = members.files().filter_map(|file| Some(file.file_name()?.to_owned())).collect();
            found.retain(|found| found.cache_file.file_name().is_some_and(|name| !used.contains(name)));
            found.iter().for_each(|found| members.reserve_file(found.cache_file.clone(), swept.clone()));
        }
        let remove = |Found { path, .. }: &Found| match fs::remove_file(path) {
            Ok(()) => Ok(1),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(0),
            Err(error) => Err(failed("remove", path, error)),
        };
        found.iter().map(remove).collect::<Vec<_>>().into_iter().sum()
    }
}

fn list(folder: &Path) -> io::Result<Vec<Found>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut found = Vec::new();
    for entry in entries {
        let path = entry?.path();
        let cache_file = match path.extension().and_then(|extension| extension.to_str()) {
            Some("rejected") => path.with_extension(""),
            Some("tmp") => path.with_extension("").with_extension(""),
            _ => path.clone(),
        };
        if cache_file.file_name().is_some_and(is_folder_file) && path.is_file() {
            found.push(Found { path, cache_file });
        }
    }
    Ok(found)
}

fn failed(verb: &str, path: &Path, error: io::Error) -> Error {
    Error::new(ErrorKind::CacheFile, format!("cannot {verb} {}: {error}", path.display())).with_source(error)
}
