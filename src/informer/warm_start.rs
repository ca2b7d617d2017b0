//! Fills the store from the file, before the first request.

use super::mirror::{MIN_WORK, Mirror, WORK_PER_TURN};
use crate::{
    error::Error,
    object::Interned,
    persistence::{Keeper, Reader, Record, problem},
    reflector::{Inheritance, Sizes, Witness},
    wire::compare_versions,
};
use std::cmp::Ordering;
use tokio::task::yield_now;

/// This many of the file's objects are measured, to estimate what a list would cost.
const MEASURED_OBJECTS: usize = 16;

/// What is learnt about the objects as they are loaded.
#[derive(Default)]
struct Survey {
    objects: usize,
    sizes: Sizes,
    newest: Option<Interned>,
}

impl Survey {
    fn note(&mut self, object: &Interned, is_as_sent: bool) {
        if is_as_sent && self.objects < MEASURED_OBJECTS {
            self.sizes.note(&object.json());
        }
        self.objects += 1;
        if self.newest.as_ref().is_none_or(|newest| is_later(object.version(), newest.version())) {
            self.newest = Some(object.clone());
        }
    }

    fn witness(&self) -> Option<Witness> {
        let newest = self.newest.as_ref()?;
        Some(Witness { version: newest.version().to_owned(), uid: newest.uid().into_owned() })
    }
}

fn is_later(version: &str, other: &str) -> bool {
    compare_versions(version, other) == Some(Ordering::Greater)
}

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
        let survey = self.stage_records(reader, keeper).await?;
        drop(body);
        for key in &notes.stale {
            let refused = || problem("its latest version had been refused when the cache file was saved").with_key(key);
            self.staged_stale.entry(key.clone()).or_insert_with(refused);
        }
        // A watch would never bring a refused version again, while a list of metadata shows it as changed.
        let can_resume = notes.is_resumable && self.staged_stale.is_empty();
        let version = header.resource_version.clone();
        let witness = survey.witness().filter(|_| can_resume);
        survey.newest.iter().for_each(|object| self.driver.note_namespace(object.namespace()));
        let is_trusted = keeper.is_metered && keeper.has_same_code(&notes);
        keeper.note_loaded(&header, notes, survey.objects).await;
        self.commit(&version, false).await;
        if is_trusted {
            let resume_at = witness.map(|witness| (version, witness));
            let (objects, whole_list_age) = (survey.objects as u64, keeper.whole_list_age());
            self.driver.inherit(Inheritance { objects, sizes: survey.sizes, whole_list_age, resume_at });
        } else {
            // A server's cache could be older than the file, and the store must not move back in time.
            self.driver.require_latest();
        }
        Ok(())
    }

    async fn stage_records(&mut self, mut reader: Reader<'_>, keeper: &Keeper) -> Result<Survey, Error> {
        let (mut survey, mut work) = (Survey::default(), 0);
        while let Some(record) = reader.next(&self.interner)? {
            match record {
                Record::Object(object) => {
                    work += object.json_len().max(MIN_WORK);
                    survey.note(&object, !self.pipeline.rewrites());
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
        Ok(survey)
    }
}
