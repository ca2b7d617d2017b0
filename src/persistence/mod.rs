//! Saves a cache to a file, and reads it back. `docs/file-format.md` defines the file.

mod binding;
mod disk;
mod folder;
mod format;
mod keeper;
mod notes;
#[cfg(any(fuzzing, test))]
#[path = "../../tests/common/cache_file_oracle.rs"]
pub(crate) mod oracle;
mod reader;
mod title;
mod writer;

pub(crate) use binding::Contents;
pub(crate) use folder::remove_unused;
pub(crate) use format::problem;
pub(crate) use keeper::Keeper;
pub(crate) use reader::{Reader, Record};

use std::{path::PathBuf, time::Duration};

/// A file that an informer saves its cache to, and starts from, with or without a server.
///
/// Data from the file counts as synced but not as current, and [`Health::disk_age`](crate::Health::disk_age) says how
/// old it is. Once the server has given a fresh snapshot, listeners get the differences. A missing file means a cold
/// start. So does one that cannot be used, and the [error handler](crate::InformerBuilder::on_error) is told why.
///
/// ```no_run
/// # use kube_informer::{CacheFile, Informer};
/// # fn start(api: kube::Api<k8s_openapi::api::core::v1::Node>) {
/// let nodes = Informer::builder(api).cache_file(CacheFile::new("/var/lib/agent/nodes.cache", "factory-7")).spawn();
/// # }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CacheFile {
    path: PathBuf,
    is_folder: bool,
    code_version: Option<String>,
    cluster: String,
    period: Duration,
    allows_secrets: bool,
}

impl CacheFile {
    /// A file at `path`, in a folder that exists. Every informer needs its own: while one is running, another in the
    /// same process may start from the file, but reports an error and does not save to it.
    ///
    /// `cluster_name` is any text that tells this cluster from the others that the program might be pointed at. A file
    /// is loaded only under the name, resource, namespace, selectors, pruning and shard that it was saved with.
    pub fn new(path: impl Into<PathBuf>, cluster_name: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            is_folder: false,
            code_version: None,
            cluster: cluster_name.into(),
            period: Duration::from_secs(300),
            allows_secrets: false,
        }
    }

    /// A file of its own for each informer that is given this, in `folder`, which is made if it is missing.
    ///
    /// The file is named by all that [`new`](Self::new) lists, and by the informer's
    /// [name](crate::InformerBuilder::name). So it suits the settings of a whole factory.
    pub fn in_folder(folder: impl Into<PathBuf>, cluster_name: impl Into<String>) -> Self {
        Self { is_folder: true, ..Self::new(folder, cluster_name) }
    }

    /// Names the present behaviour of the informer's transforms and key function. Change it whenever they change; the
    /// program's version will do.
    ///
    /// A [metered](crate::InformerBuilder::metered) informer that has any of those keeps the file's objects only if
    /// they were saved under the same text. Otherwise it serves them until a whole list has replaced them.
    #[must_use]
    pub fn code_version(self, version: impl Into<String>) -> Self {
        Self { code_version: Some(version.into()).filter(|version| !version.is_empty()), ..self }
    }

    /// How often to save, if anything has changed. The default is 5 minutes. A change is also saved a few seconds after
    /// the server's first snapshot, and when the link fails, at most once a minute.
    ///
    /// With zero, the cache is saved only at shutdown and by [`Informer::save`](crate::Informer::save).
    #[must_use]
    pub fn save_every(self, period: Duration) -> Self {
        Self { period, ..self }
    }

    /// Whether an informer of Secrets may use the file, which is not encrypted. The default is false: it reports an
    /// error and runs without the file. That goes for their metadata too, since annotations can repeat the contents.
    #[must_use]
    pub fn allow_secrets(self, allow: bool) -> Self {
        Self { allows_secrets: allow, ..self }
    }
}
