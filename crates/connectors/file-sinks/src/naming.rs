//! How a sink chooses and names its files.

use std::fmt::Write;

use tailrace_core::sink::SinkContext;
use tailrace_core::{Batch, Event, Reason};
use tailrace_storage::{join, split};

use crate::records::{Addition, Affixes, Name};

/// The part in which the `hdfs` and `file_roll` sinks differ. An error is the reason to reject events.
pub(crate) trait Naming: Send {
    /// Whether all these events are certain to share a bucket.
    fn is_uniform(&self, _batch: &Batch) -> bool {
        true
    }

    /// Appends the event's bucket, which has no control characters. A bucket has one open file.
    fn bucket(&mut self, _event: Event<'_>, _unix_millis: i64, _out: &mut String) -> Result<(), Reason> {
        Ok(())
    }

    /// How many of a path's first folders no header has a part in, unless that is true of them all.
    fn fixed_depth(&self) -> Option<usize> {
        None
    }

    /// Names a bucket's next file. With `follows` set, the bucket's last one has just filled up.
    fn next(&mut self, bucket: &str, unix_millis: i64, follows: bool) -> Result<Name, String>;

    /// Keeps later names above a number that is in use.
    fn avoid(&mut self, number: u64);

    /// The last number given out, if the next instance would not get past it by its clock alone.
    fn ahead_of(&self, _unix_millis: i64) -> Option<u64> {
        None
    }
}

/// What surrounds a file's name while it is open. With neither part, it is written under its final name.
#[derive(Debug, Clone, Default)]
pub(crate) struct InUse {
    pub prefix: String,
    pub suffix: String,
}

/// Makes working paths that no other sink, and no other instance of this one, will ever use.
///
/// Final names come from the clock, so two agents may choose the same. Only a name that is ours alone
/// can be deleted after a crash without looking, or be taken for published because it is gone.
pub(crate) struct WorkingNames {
    /// Whether a file reserves its final name by taking it at its first commit, and not at its last.
    pub reserves: bool,
    pub affixes: Affixes,
    /// The folders that an in-use prefix such as `tmp/` adds.
    subfolder: String,
    instance: u64,
    additions: u64,
}

impl WorkingNames {
    /// The most bytes that the tag, the instance, hiding and recovery's copy add to a name.
    pub const ADDED_BYTES: usize = 31;

    pub fn new(in_use: &InUse, context: &SinkContext) -> Self {
        let reserves = in_use.prefix.is_empty() && in_use.suffix.is_empty();
        let (prefix, suffix) = if reserves { (".", ".tmp") } else { (&*in_use.prefix, &*in_use.suffix) };
        let (subfolder, prefix) = prefix.split_at(prefix.rfind('/').map_or(0, |slash| slash + 1));
        // The same for every instance, so that a sink that keeps failing has nothing new to record.
        let identity = format!("{} {} {}", context.channel_id, context.host.name(), context.name);
        let tag = format!("{:012}", xxhash_rust::xxh3::xxh3_64(identity.as_bytes()) % 10_u64.pow(12));
        Self {
            reserves,
            affixes: Affixes { prefix: prefix.to_owned(), tag, suffix: suffix.to_owned() },
            subfolder: subfolder.trim_start_matches('/').to_owned(),
            instance: context.host.random() % 10_u64.pow(9),
            additions: 0,
        }
    }

    /// Flume's in-use name with a longer number, so that patterns written for Flume still match it.
    pub fn path(&self, name: &Name) -> Result<String, String> {
        let (dir, stem) = split(&name.before);
        let Affixes { prefix, tag, suffix } = &self.affixes;
        if stem.contains(tag) {
            return Err("its file name would be taken for one that is in use".to_owned());
        }
        let mut path = join(dir, &self.subfolder);
        _ = write!(path, "{prefix}{stem}{}{tag}{:09}{}{suffix}", name.number, self.instance, name.after);
        Ok(path)
    }

    /// The path of the spool for a file of this name. A sink with spools always has an in-use name, so
    /// [`Self::ADDED_BYTES`] has room for the longer ending.
    pub fn spool(&self, name: &Name) -> Result<String, String> {
        self.path(&Name { after: format!("{}.rows", name.after), ..name.clone() })
    }

    /// Names the next addition to `target`. No path is used twice, because an intent that is resolved
    /// after its commit must not find a later checkpoint's bytes there.
    pub fn addition(&mut self, target: &Name, at: u64) -> Addition {
        let Affixes { prefix, tag, suffix } = &self.affixes;
        self.additions += 1;
        let name = format!("{prefix}{tag}{:09}-{}{suffix}", self.instance, self.additions);
        Addition { path: join(split(&target.before).0, &name), target: target.clone(), at }
    }
}
