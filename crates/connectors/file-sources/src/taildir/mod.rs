//! The `taildir` source: follows growing files, whatever happens to their names.
//!
//! A name says nothing about a log file and an inode little more, so a stream here is a run of *content*.
//! It is recognised by hashes of its head and of the bytes before its position, and every read checks
//! both. The inode only says where to look first.
//!
//! Nothing depends on seeing a rotation happen. [`reconcile`] compares the stored streams with what the
//! folders hold now, so running, being behind and having been stopped are one case. Notifications from
//! the kernel decide when to look, and which files to hold open until then: to a scan, a file that was
//! deleted while it was held is as good as one in the folder.
//!
//! # Words
//!
//! | Word | Meaning |
//! |---|---|
//! | *log*, *home* | What a program writes to under one path, and that path |
//! | *generation* | What the log held between two rotations. Each is one *stream*, with its own cursor. |
//! | *live* | Said of the generation that is at home, and is being written |
//! | *history* | Rotations from before the source first saw the log. They are read only if a pattern matches them. |
//! | *sample* | The hash of up to a KiB: the *head*, the *tail* before the position, and a *lookahead* beyond it |
//! | *scan*, *turn* | One comparison of all streams with the folders, and one read of one stream |
//! | *held* | Said of a file that is kept open, so that deleting it loses nothing |
//! | *stray*, *orphan* | A file without a stream, and a stream without a file |
//!
//! # A stream's life
//!
//! 1. A scan finds a stray that is no copy and no history, and announces a stream for it.
//! 2. Each write earns the stream a turn. The events go into one put with the cursor that follows them.
//! 3. The file is renamed, and the stream stays with its inode. The file that appears at home is the next
//!    generation, and waits until this one is read.
//! 4. The file is truncated, compressed or deleted, and the stream is *missing*. It moves to a file with the same
//!    content if a scan finds one, and otherwise reads on in its open file.
//! 5. Without either it is an orphan. After a grace period, what it had not read is counted as lost.
//! 6. While its log goes on it is remembered for a day as *gone*, in case its file comes back. Then it is retired.
//!
//! A crash at any point leaves the cursors of the last stored put, and the next start's scan goes on from them.
//!
//! # Files
//!
//! | Module | Its job |
//! |---|---|
//! | [`config`], [`pattern`] | the keys |
//! | [`begin`] | where the very first start begins |
//! | [`source`] | what to do next: scan, read or wait |
//! | [`survey`], [`watch`] | what the folders hold, and when that changes |
//! | [`hold`] | keeping files open until a scan has judged them |
//! | [`reconcile`] | the scan: which file is which stream, with all the rules for copies and rotations |
//! | [`rotation`] | what a file's name says |
//! | [`table`], [`stream`], [`state`] | the streams, one of them, and its stored form |
//! | [`reading`], [`holes`], [`joins`] | a turn, its wait at NUL bytes, and events that span two generations |
//! | [`content`], [`framing`] | from a file to bytes, and from bytes to events |
//! | [`positions`] | Flume's position file |
//! | [`sample`] | the source on a sample, for `tailrace test` |
//! | [`choice`] | which files some patterns choose, for `tailrace init` |

mod begin;
mod choice;
mod config;
mod content;
mod framing;
mod hold;
mod holes;
mod joins;
mod pattern;
mod positions;
mod reading;
mod reconcile;
mod rotation;
mod sample;
mod source;
mod state;
mod stream;
mod survey;
mod table;
#[cfg(test)]
mod tests;
mod watch;

use std::path::PathBuf;
use std::sync::Arc;

pub use begin::Begin;
pub use choice::FileChoice;
use config::Config;
use tailrace_core::absolute;
use tailrace_core::plan::{Component, Input, MeasureUnread, Sampling, SourcePlan};

/// The `taildir` source.
pub const TAILDIR: Component<SourcePlan> = Component {
    name: "taildir",
    classes: &["org.apache.flume.source.taildir.TaildirSource"],
    summary: "Follows growing files through every kind of rotation, and reads each line once.",
    configure: |settings| {
        let config = Config::read(settings);
        // Sources may share the default position file, so only one that the user named tells them apart.
        let reads = match config.position_file.as_ref().filter(|_| settings.has("positionFile")) {
            Some(file) => vec![format!("taildir noted in {}", absolute(file).display())],
            None => patterns(&config, "matching"),
        };
        SourcePlan { reads, ..plan(config) }
    },
};

/// A source in place of `tail -F`. It follows literal paths, which need not exist yet, keeps no position file, and
/// divides lines as `exec` does. `begin` applies to the files that exist at the very first start.
pub fn follow(paths: &[PathBuf], begin: Begin, max_line_bytes: usize) -> SourcePlan {
    let config = Config::following(paths, begin, max_line_bytes);
    SourcePlan { reads: patterns(&config, "following"), ..plan(config) }
}

fn patterns(config: &Config, how: &str) -> Vec<String> {
    config.groups.iter().map(|group| format!("taildir {how} {}", group.pattern.text.display())).collect()
}

fn plan(config: Config) -> SourcePlan {
    let config = Arc::new(config);
    let state_dir = config.position_file.as_ref().map(|file| file.with_added_extension("journal"));
    let splits_records = config.framing.multiline.is_none() && config.framing.structured.is_none();
    let measured = config.clone();
    let unread: MeasureUnread =
        Arc::new(move |context| source::Taildir::measure_unread(measured.clone(), context));
    let sampled = config.clone();
    let sampling = Sampling::File(Arc::new(move |(context, file)| sample::open(&sampled, context, &file)));
    let open = move |context| source::Taildir::open(config.clone(), context);
    SourcePlan {
        state_dir,
        reads_bare_lines: true,
        splits_records,
        unread: Some(unread),
        sampling: Some(sampling),
        ..SourcePlan::new(Input::Replayable, open)
    }
}
