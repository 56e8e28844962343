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
//! | Module | Its job |
//! |---|---|
//! | [`config`], [`pattern`] | the keys |
//! | [`begin`] | where the very first start begins |
//! | [`source`] | what to do next: scan, read or wait |
//! | [`survey`], [`watch`] | what the folders hold, and when that changes |
//! | [`hold`] | keeping files open until a scan has judged them |
//! | [`reconcile`], [`kinship`], [`rotation`] | which file is which stream |
//! | [`table`], [`stream`], [`state`] | the streams, one of them, and its stored form |
//! | [`reading`], [`joins`] | a stream's turn, and events that span two generations |
//! | [`content`], [`framing`] | from a file to bytes, and from bytes to events |
//! | [`positions`] | Flume's position file |

mod begin;
mod config;
mod content;
mod framing;
mod hold;
mod joins;
mod kinship;
mod pattern;
mod positions;
mod reading;
mod reconcile;
mod rotation;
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
use tailrace_core::plan::{Component, Input, SourcePlan};
use tailrace_core::settings::Settings;
use tailrace_java::Charset;

/// The `taildir` source.
pub const TAILDIR: Component<SourcePlan> = Component {
    name: "taildir",
    classes: &["org.apache.flume.source.taildir.TaildirSource"],
    summary: "Follows growing files through every kind of rotation, and reads each line once.",
    configure,
};

/// Files to follow in place of a `tail -F` command.
#[derive(Debug, Clone)]
pub struct Follow {
    /// Literal paths, which need not exist yet.
    pub paths: Vec<PathBuf>,
    /// Where to begin in those that exist at the very first start.
    pub begin: Begin,
    /// `None` passes bytes on as they are.
    pub charset: Option<Charset>,
    pub max_line_bytes: usize,
}

/// A source that follows these files. It keeps no position file, and divides lines as `exec` does.
pub fn follow(files: Follow) -> SourcePlan {
    plan(config::Config::following(files))
}

fn configure(settings: &mut Settings) -> SourcePlan {
    plan(config::Config::read(settings))
}

fn plan(config: config::Config) -> SourcePlan {
    let config = Arc::new(config);
    let state_dir = config.position_file.as_ref().map(|file| file.with_added_extension("journal"));
    let open = move |context| source::Taildir::open(config.clone(), context);
    SourcePlan { state_dir, reads_bare_lines: true, ..SourcePlan::new(Input::Replayable, open) }
}
