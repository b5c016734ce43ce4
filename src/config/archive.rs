//! The `[archive]` section.

use std::path::{Path, PathBuf};

use aws_sdk_s3::types::StorageClass;
use serde::Deserialize;

use super::values;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an [archive] section")]
pub struct ArchiveConfig {
    pub url: Location,
    pub endpoint: Option<String>,
    pub region: Option<String>,
    pub kms_key_id: Option<String>,
    pub storage_class: Option<String>,
    #[serde(default = "enabled")]
    pub checksums: bool,
    pub retention_days: Option<std::num::NonZeroU16>,
}

fn enabled() -> bool {
    true
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum Location {
    /// `prefix` is empty or ends in `/`.
    S3 {
        bucket: String,
        prefix: String,
    },
    Directory(PathBuf),
}

impl TryFrom<String> for Location {
    type Error = &'static str;

    fn try_from(url: String) -> Result<Self, Self::Error> {
        const ADVICE: &str = "write \"s3://bucket/prefix\" or the path of a directory; \
                            the address of a store other than AWS goes in archive.endpoint";
        let url = url.trim();
        let Some((scheme, rest)) = url.split_once("://") else {
            // A mistyped URL must not quietly become a local directory.
            let looks_like_url = url.split('/').next().is_some_and(|head| head.contains(':'));
            return match url {
                _ if url.starts_with('~') => Err("`~` is not expanded; write the full path"),
                _ if url.is_empty() || looks_like_url => Err(ADVICE),
                path => Ok(Location::Directory(path.into())),
            };
        };
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let is_bucket = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        match scheme.to_ascii_lowercase().as_str() {
            "file" if bucket.is_empty() => Ok(Location::Directory(rest.into())),
            "s3" if !bucket.is_empty() && bucket.chars().all(is_bucket) => {
                let parts = prefix.split('/').filter(|part| !part.is_empty());
                let prefix = parts.flat_map(|part| [part, "/"]).collect();
                Ok(Location::S3 { bucket: bucket.to_owned(), prefix })
            }
            _ => Err(ADVICE),
        }
    }
}

impl ArchiveConfig {
    pub(super) const MISSING: &str =
        "[archive] is missing; add it with url = \"s3://bucket/prefix\" or the path of a directory";

    pub(super) fn settle(&mut self, base: &Path) -> Result<(), String> {
        if let Location::Directory(path) = &mut self.url {
            *path = base.join(&path);
            let s3_only = [
                ("endpoint", &self.endpoint),
                ("region", &self.region),
                ("kms_key_id", &self.kms_key_id),
                ("storage_class", &self.storage_class),
            ];
            if let Some((key, _)) = s3_only.iter().find(|(_, value)| value.is_some()) {
                return Err(format!(
                    "archive.{key} applies to S3, but archive.url is a directory; \
                     remove it, or write url = \"s3://bucket/prefix\""
                ));
            }
        }
        values::settle_endpoint(&mut self.endpoint, "archive.endpoint")?;
        if let Some(class) = &mut self.storage_class {
            *class = class.to_ascii_uppercase();
            let readable = |class: &&str| !["GLACIER", "DEEP_ARCHIVE"].contains(class);
            let classes: Vec<_> = StorageClass::values().iter().copied().filter(readable).collect();
            if !classes.contains(&class.as_str()) {
                return Err(format!(
                    "archive.storage_class: use a class that can be read at once: {}",
                    classes.join(", ")
                ));
            }
        }
        Ok(())
    }
}
