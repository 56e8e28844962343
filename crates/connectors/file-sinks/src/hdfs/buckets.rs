//! The `hdfs` sink's paths: `hdfs.path` and `hdfs.filePrefix`, expanded for each event.

use tailrace_core::{Batch, Event, Reason, printable};
use tailrace_java::Escapes;
use tailrace_metastore::folders::{DEFAULT_PARTITION, escape};
use tailrace_storage::{join, split};

use super::staging;
use crate::naming::{InUse, Naming, WorkingNames};
use crate::records::Name;

/// These hold on Linux and on HDFS. A path beyond them would fail for ever and block the channel.
const NAME_BYTES_MAX: usize = 255;
const PATH_BYTES_MAX: usize = 3500;
const DEPTH_MAX: usize = 200;
/// S3 allows 1,024 bytes in a key, which here leaves room for the counter.
const KEY_BYTES_MAX: usize = 960;
/// A dot and the counter.
const COUNTER_BYTES: usize = 14;

/// Whose limits a path must keep to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Rules {
    Local,
    Hdfs,
    S3,
}

#[derive(Clone)]
pub(super) struct Buckets {
    /// The fixed folder that no event can leave.
    pub root: String,
    /// The rest of the path, and the file prefix.
    pub template: Escapes,
    /// The folders in that template, as they are written.
    #[cfg_attr(not(feature = "columnar"), expect(dead_code))]
    pub folders: String,
    /// See [`Naming::fixed_depth`].
    pub fixed_depth: Option<usize>,
    pub extension: String,
    pub in_use: InUse,
    pub uses_local_time: bool,
    pub rules: Rules,
    /// Whether its folders are partitions, whose values are spelled as Hive does it.
    pub is_for_hive: bool,
    /// The last number in a name. One for all buckets, so that it never repeats.
    pub counter: u64,
}

impl Buckets {
    /// The path of a bucket's files up to their counter, or why it can have none.
    pub fn stem(&self, bucket: &str) -> Result<String, String> {
        let refuse = |why: &str| Err(format!("its path under {} {why}", printable(&self.root)));
        let (dir, prefix) = split(bucket);
        let added = COUNTER_BYTES + WorkingNames::ADDED_BYTES;
        let added = added + self.extension.len() + self.in_use.prefix.len() + self.in_use.suffix.len();
        let is_s3 = self.rules == Rules::S3;
        let added = added + if is_s3 { staging::ADDED_BYTES } else { 0 };
        let folders = || dir.split('/').filter(|part| !matches!(*part, "" | "."));
        if folders().any(|part| part == "..") {
            return refuse("has a .. in it, which could lead out of that folder");
        }
        if self.rules == Rules::Hdfs
            && (bucket.contains(':') || folders().any(|part| matches!(part, ".snapshot" | ".reserved")))
        {
            return refuse("has a colon or a reserved name, which HDFS does not allow");
        }
        // MinIO refuses these, and a file that it will never take would hold up all later ones.
        if is_s3 && (bucket.contains('\\') || folders().any(|part| matches!(part.trim(), "." | ".."))) {
            return refuse("has a backslash, or a folder of only dots and spaces");
        }
        if is_s3 && self.root.len() + bucket.len() + self.extension.len() > KEY_BYTES_MAX {
            return refuse(&format!("is over {KEY_BYTES_MAX} bytes long, which is too long for S3"));
        }
        if self.root.len() + bucket.len() > PATH_BYTES_MAX || folders().count() > DEPTH_MAX {
            return refuse(&format!("is over {PATH_BYTES_MAX} bytes long or {DEPTH_MAX} folders deep"));
        }
        if prefix.len() + added > NAME_BYTES_MAX || folders().any(|part| part.len() > NAME_BYTES_MAX) {
            return refuse(&format!("would have a name of over {NAME_BYTES_MAX} bytes"));
        }
        let dir = folders().fold(self.root.clone(), |dir, part| join(&dir, part));
        Ok(join(&dir, &format!("{prefix}.")))
    }
}

impl Naming for Buckets {
    fn is_uniform(&self, batch: &Batch) -> bool {
        let timestamp = (self.template.needs_time() && !self.uses_local_time).then_some("timestamp");
        self.template.headers().chain(timestamp).all(|name| batch.shares_header(name))
    }

    fn bucket(&mut self, event: Event<'_>, unix_millis: i64, out: &mut String) -> Result<(), Reason> {
        let put_header = |name: &str, value: &str, out: &mut String| {
            if value.len() > PATH_BYTES_MAX || value.contains(char::is_control) {
                return Err(format!("its header {name} is too long for a path, or has a control character"));
            }
            if self.is_for_hive {
                escape(value, out);
            } else {
                out.push_str(value);
            }
            Ok(())
        };
        let local_millis = self.uses_local_time.then_some(unix_millis);
        self.template.expand(event, local_millis, out, put_header)?;
        if self.is_for_hive && out.contains("=/") {
            *out = out.replace("=/", &format!("={DEFAULT_PARTITION}/"));
        }
        Ok(())
    }

    fn fixed_depth(&self) -> Option<usize> {
        self.fixed_depth
    }

    fn next(&mut self, bucket: &str, unix_millis: i64, follows: bool) -> Result<Name, String> {
        let before = self.stem(bucket)?;
        if !follows {
            self.avoid(unix_millis.try_into().unwrap_or(0));
        }
        self.counter = self.counter.saturating_add(1);
        Ok(Name { before, number: self.counter, after: self.extension.clone() })
    }

    fn avoid(&mut self, number: u64) {
        self.counter = self.counter.max(number);
    }

    fn ahead_of(&self, unix_millis: i64) -> Option<u64> {
        Some(self.counter).filter(|counter| *counter > unix_millis.try_into().unwrap_or(0))
    }
}
