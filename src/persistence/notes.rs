//! What a file says about its objects, for an informer that fetches only the difference.
//!
//! Notes are stored after the settings and in their form, but a file is of use whatever its notes are.

use super::binding::Binding;

pub(super) const PREFIX: &str = "writer.";
const CODE_VERSION: &str = "writer.codeVersion";
const LISTED_AT: &str = "writer.listedAt";
const RETAINS_LINKS: &str = "writer.retainsLinks";
const STALE: &str = "writer.stale";

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Notes {
    /// The user's name for the transforms and the key function that made the objects.
    pub code_version: Option<String>,
    /// When the objects last came in a whole list, in milliseconds since the Unix epoch.
    pub listed_millis: Option<u64>,
    /// The writer's `retain` kept the labels and the owners too.
    pub retains_links: bool,
    pub stale: Vec<String>,
}

impl Notes {
    /// Takes the notes out of a file's settings. Those that it does not know are dropped.
    pub(super) fn take_from(binding: &mut Binding) -> Self {
        let mut notes = Self::default();
        for (name, value) in binding.0.extract_if(.., |(name, _)| name.starts_with(PREFIX)) {
            match &*name {
                CODE_VERSION => notes.code_version = Some(value),
                LISTED_AT => notes.listed_millis = value.parse().ok(),
                RETAINS_LINKS => notes.retains_links = true,
                STALE => notes.stale.push(value),
                _ => {}
            }
        }
        notes
    }

    pub(super) fn add_to(&self, binding: &mut Binding) {
        let mut add = |name: &str, value: String| binding.0.push((name.to_owned(), value));
        self.code_version.iter().for_each(|version| add(CODE_VERSION, version.clone()));
        self.listed_millis.iter().for_each(|millis| add(LISTED_AT, millis.to_string()));
        if self.retains_links {
            add(RETAINS_LINKS, "true".into());
        }
        self.stale.iter().for_each(|key| add(STALE, key.clone()));
        debug_assert!(binding.0.is_sorted());
    }
}
