//! Stops a metered informer, and starts it again from its cache file.

use crate::{rig::pass, subject::Mirror};
use fastrand::Rng;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use kube_informer::{CacheFile, Informer, WatchOptions};
use std::{fs, path::PathBuf, sync::Arc, time::Duration};

pub struct Restarts {
    client: Client,
    options: WatchOptions,
    path: PathBuf,
    _folder: tempfile::TempDir,
}

impl Restarts {
    pub fn new(client: Client, options: WatchOptions) -> Self {
        let folder = crate::seeded::folder();
        Self { client, options: options.metered(true), path: folder.path().join("cache"), _folder: folder }
    }

    /// Time stands still until the file has been read.
    pub async fn start(&self) -> Mirror {
        let file = CacheFile::new(&self.path, "test").save_every(Duration::ZERO);
        let builder = Informer::builder(Api::all(self.client.clone())).watch(|_| self.options.clone());
        let informer = builder.cache_file(file).on_error(drop).spawn();
        pass(0.001).await;
        Mirror::Informer(informer, Arc::default())
    }

    /// One stop in three is a crash, which leaves an older file.
    pub async fn stop(&self, informer: &Informer<ConfigMap>, rng: &mut Rng) {
        let older = fs::read(&self.path).ok().filter(|_| rng.u8(..3) == 0);
        informer.shutdown().await;
        older.into_iter().for_each(|older| fs::write(&self.path, older).unwrap());
    }
}
