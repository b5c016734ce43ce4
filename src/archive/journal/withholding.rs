//! Keeps values from payloads out of the journal, which every reader can print.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;
use serde_json::Value;

use super::objects::{self, ACTS};
use super::{Act, Journal, index};
use crate::archive::{Archive, ReadError};
use crate::parallel;
use crate::store::Version;

pub(super) const WITHHELD: &str = "(withheld)";
const ERASED: &str = "[erased]";
/// Copies of acts that 0.1.0 wrote.
const PACKS: &str = "v1/journal/packs/";
/// Their values are times, ids of ours, or names from a topology.
const HARMLESS_OPTIONS: [&str; 16] = [
    "--since",
    "--until",
    "--archived-since",
    "--source",
    "--vhost",
    "--dlq",
    "--origin-queue",
    "--reason",
    "--id",
    "--signature",
    "--state",
    "--act",
    "--rule",
    "--to-queue",
    "--to-exchange",
    "--drop-header",
];

/// A selection that says which filters were used, and no value that could come from a payload.
pub fn withhold(selection: &str) -> String {
    withhold_unless(selection, |_, _| true)
}

/// Like [`withhold`], and keeps a harmless value only if `keep` takes its option and its text.
pub(super) fn withhold_unless(selection: &str, keep: impl Fn(&str, &str) -> bool) -> String {
    static WORD: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""(?s:[^"\\]|\\.)*"|\S+"#).expect("it is valid"));
    let mut previous = "";
    let words = WORD.find_iter(selection).map(|word| {
        let option = std::mem::replace(&mut previous, word.as_str());
        let word = word.as_str();
        let is_kept = || {
            HARMLESS_OPTIONS.contains(&option)
                && keep(option, &serde_json::from_str::<String>(word).unwrap_or_default())
        };
        if word.starts_with('"') && !is_kept() { WITHHELD } else { word }
    });
    words.collect_vec().join(" ")
}

/// For why a canary stopped. A guess at an exception's text could be tested against its signature.
pub fn withhold_signatures(text: &str) -> String {
    static CAUSE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\bcause [0-9a-f]{10}\b").expect("it is valid"));
    CAUSE.replace_all(text, "a cause").into()
}

/// Takes a person's values out of the texts of acts.
pub struct Scrubber<'a> {
    /// What `erase` was asked to find, if that names any text.
    pub values: Option<Regex>,
    /// The acts that handled an erased message. They may have chosen it by other values.
    pub has_handled: &'a (dyn Fn(&Act) -> bool + Sync),
}

impl Scrubber<'_> {
    pub fn scrub_text(&self, text: &str) -> String {
        let scrub = |part| {
            self.values
                .as_ref()
                .map_or(str::to_owned(part), |it| it.replace_all(part, ERASED).into())
        };
        text.split(ERASED).map(scrub).join(ERASED)
    }

    /// Returns whether it changed anything.
    pub fn scrub(&self, act: &mut Act) -> bool {
        let before = (act.selection.clone(), act.note.clone());
        let unescaped = act.selection.replace('\\', "");
        let names_them = |it: &Regex| it.is_match(&act.selection) || it.is_match(&unescaped);
        if (self.has_handled)(act) || self.values.as_ref().is_some_and(names_them) {
            act.selection = withhold(&act.selection);
        }
        act.note = act.note.as_deref().map(|note| self.scrub_text(note));
        before != (act.selection.clone(), act.note.clone())
    }

    /// Rewrites the acts in the store and in `journal`, and destroys their older versions and
    /// copies. Returns how many it changed, and what went wrong.
    pub fn scrub_store(&self, archive: &Archive, journal: &mut Journal) -> (u64, Vec<ReadError>) {
        let store = &archive.store;
        let mut changed = foldhash::HashSet::default();
        for act in &mut journal.acts {
            changed.extend(self.scrub(act).then_some(act.id));
        }
        let mut errors = Vec::new();
        let mut list = |prefix: &str| -> Vec<Version> {
            store
                .versions(prefix)
                .filter_map(|it| it.map_err(|error| errors.push(error.into())).ok())
                .collect()
        };
        let (acts, copies) = (list(ACTS), [list(PACKS), list(&index::folder())].concat());
        // An index may be all that was read of an act, so each object is read for itself.
        let scrub = |version| self.scrub_object(archive, version);
        parallel::each(&acts, archive.readers, scrub, |_, result| match result {
            Ok(act) => changed.extend(act),
            Err(error) => errors.extend((!error.is_not_found()).then_some(error)),
        });
        errors.extend(copies.iter().filter_map(|it| store.destroy(it).err()).map(ReadError::from));
        (changed.len() as u64, errors)
    }

    fn scrub_object(
        &self,
        archive: &Archive,
        version: &Version,
    ) -> Result<Option<super::ActId>, ReadError> {
        let key = &version.object.key;
        // As a value, so that fields which this release does not know stay.
        let mut stored: Value =
            objects::decode(archive, key, &archive.store.read_version(version)?)?;
        let mut act: Act =
            serde_json::from_value(stored.clone()).map_err(|_| objects::not_ours(archive, key))?;
        if !self.scrub(&mut act) {
            return Ok(None);
        }
        if version.is_current {
            (stored["selection"], stored["note"]) = (act.selection.into(), act.note.into());
            objects::put(archive, key, &stored)?;
        }
        // Without versions the write has replaced it, and the id `null` is now the new object's.
        for old in archive.store.versions(key) {
            let old = old?;
            if !old.is_current && old.id == version.id {
                archive.store.destroy(&old)?;
            }
        }
        Ok(Some(act.id))
    }
}

#[cfg(test)]
mod tests {
    use super::withhold;

    #[test]
    fn only_values_that_can_come_from_a_payload_are_withheld() {
        let typed = r#""a \" --dlq \"b" --dlq "x y" --header "to=me" --message-id "1" --message-id "2" (and 3 more) --where ".a == \"b\"" --regex --rate 5 --transform ".a = 1""#;
        let kept = r#"(withheld) --dlq "x y" --header (withheld) --message-id (withheld) --message-id (withheld) (and 3 more) --where (withheld) --regex --rate 5 --transform (withheld)"#;
        assert_eq!([withhold(typed), withhold(kept)], [kept; 2]);
    }
}
