//! Fills the store from the file, before the first request.

use super::{
    Keeper,
    reader::{Reader, Record},
};
use crate::{
    error::Error,
    informer::mirror::{MIN_WORK, Mirror, WORK_PER_TURN},
};
use tokio::task::yield_now;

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
        let Some(body) = keeper.read().await? else { return Ok(()) };
        let (header, mut reader) = Reader::new(&body, keeper.max_object_bytes)?;
        keeper.binding.check(&header.binding)?;
        let (mut objects, mut work) = (0, 0);
        while let Some(record) = reader.next(&self.interner)? {
            match record {
                Record::Object(object) => {
                    (objects, work) = (objects + 1, work + object.json_len().max(MIN_WORK));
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
        drop(reader);
        drop(body);
        keeper.note_loaded(&header, objects).await;
        self.commit(&header.resource_version, false).await;
        // A server's cache could be older than the file, and the store must not move back in time.
        self.driver.require_latest();
        Ok(())
    }
}
