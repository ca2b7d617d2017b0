//! The settings that decide what a cache holds. A file is of use only under the ones that it was saved with.

use super::format::{problem, put_number, put_text};
use crate::{
    error::Error,
    json::{Paths, Pruning},
    reflector::{Source, WatchOptions},
};

/// All that decides which objects a cache has, and what it has of each.
pub(crate) struct Contents<'a> {
    pub source: &'a Source,
    pub watch: &'a WatchOptions,
    pub pruning: &'a Pruning,
    pub has_key_function: bool,
    pub has_transform: bool,
}

/// Names and values, sorted. A setting at its default is left out, so that a new one voids no older file.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Binding(pub Vec<(String, String)>);

impl Binding {
    pub fn new(cluster: &str, contents: &Contents<'_>) -> Self {
        let &Contents { source, watch, pruning, has_key_function, has_transform } = contents;
        let flag = |is_set| if is_set { "true" } else { "" };
        let shard = watch.shard.map(|shard| shard.to_string()).unwrap_or_default();
        let mut settings = vec![
            ("cluster", cluster),
            ("path", &source.location.path),
            ("metadataOnly", flag(source.metadata_only)),
            ("labelSelector", &watch.labels),
            ("fieldSelector", &watch.fields),
            ("shardSelector", &shard),
            ("keyFunction", flag(has_key_function)),
            ("transform", flag(has_transform)),
        ];
        settings.extend(pruning.retained.iter().flat_map(Paths::pointers).map(|pointer| ("retain", pointer)));
        settings.extend(pruning.pruned.iter().flat_map(Paths::pointers).map(|pointer| ("prune", pointer)));
        settings.retain(|(_, value)| !value.is_empty());
        settings.sort_unstable();
        Self(settings.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        put_number(&mut bytes, self.0.len() as u64);
        for (name, value) in &self.0 {
            put_text(&mut bytes, name);
            put_text(&mut bytes, value);
        }
        bytes
    }

    /// An error that names the first setting in which `saved` differs.
    pub fn check(&self, saved: &Self) -> Result<(), Error> {
        let Some((name, _)) = self.missing_from(saved).or_else(|| saved.missing_from(self)) else { return Ok(()) };
        let (theirs, ours) = (saved.describe(name), self.describe(name));
        let name = name.escape_debug().to_string();
        Err(problem(format!("it is foreign: its {name:.64} is {theirs:.256}, and this informer's is {ours:.256}")))
    }

    fn missing_from(&self, other: &Self) -> Option<&(String, String)> {
        self.0.iter().find(|setting| !other.0.contains(setting))
    }

    fn describe(&self, name: &str) -> String {
        let values = self.0.iter().filter(|setting| setting.0 == name).map(|(_, value)| format!("{value:?}"));
        values.reduce(|all, value| all + ", " + &value).unwrap_or_else(|| "not set".into())
    }
}
