//! Fills the store from the file, before the first request.

use super::mirror::{MIN_WORK, Mirror, WORK_PER_TURN};
use crate::{
    error::Error,
    persistence::{Keeper, Reader, Record, problem},
    reflector::{Inheritance, Sizes},
};
use tokio::task::yield_now;

/// This many of the file's objects are measured, to estimate what a list would cost.
const MEASURED_OBJECTS: usize = 16;

impl Mirror {
    /// Whatever is wrong with the file is reported, and leaves the store empty and unsynced.
    pub async fn warm_start(&mut self) {
        let Some(keeper) = self.keeper.clone() else { return };
        // Boxed, so that an informer does not carry the room for loading for as long as it runs.
        if let Err(error) = Box::pin(self.load(&keeper)).await {
            self.abandon_snapshot();
            self.monitor.report(keeper.explain("load", error));
        }
        self.free_garbage().await;
    }

    async fn load(&mut self, keeper: &Keeper) -> Result<(), Error> {
        let Some(body) = keeper.open().await? else { return Ok(()) };
        let (header, notes, reader) = keeper.read(&body)?;
        let (objects, sizes) = self.stage_records(reader, keeper).await?;
        drop(body);
        for key in &notes.stale {
            let refused = || problem("its latest version had been refused when the cache file was saved").with_key(key);
            self.staged_stale.entry(key.clone()).or_insert_with(refused);
        }
        let is_trusted = keeper.is_metered && keeper.has_same_code(&notes);
        keeper.note_loaded(&header, notes, objects).await;
        let (version, whole_list_age) = (header.resource_version, keeper.whole_list_age());
        self.commit(&version, false, false).await;
        self.driver.inherit(is_trusted.then_some(Inheritance {
            version,
            objects: objects as u64,
            sizes,
            whole_list_age,
        }));
        Ok(())
    }

    /// Returns the count of the objects, and the sizes of some.
    async fn stage_records(&mut self, mut reader: Reader<'_>, keeper: &Keeper) -> Result<(usize, Sizes), Error> {
        let (mut objects, mut sizes, mut work) = (0, Sizes::default(), 0);
        while let Some(record) = reader.next(&self.interner)? {
            match record {
                Record::Object(object) => {
                    work += object.json_len().max(MIN_WORK);
                    if objects < MEASURED_OBJECTS && !self.pipeline.rewrites() {
                        sizes.note(&object.json());
                    }
                    objects += 1;
                    self.publisher.writer().stage(object);
                }
                Record::Refused(key, error) => {
                    work += MIN_WORK;
                    let error = keeper.explain("load it from", error);
                    self.staged_stale.insert(key, error.clone());
                    self.monitor.report(error);
                }
            }
            if work >= WORK_PER_TURN {
                work = 0;
                yield_now().await;
            }
        }
        Ok((objects, sizes))
    }
}
