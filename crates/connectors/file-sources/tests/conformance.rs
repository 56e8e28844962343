//! The sources that read files, in the conformance suite. No test here starts a process: see `exec.rs` for why.

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;

use tailrace_conformance::Result;
use tailrace_conformance::source::{Subject, check};
use tailrace_core::plan::{Registry, SourcePlan};
use tailrace_core::testing::configure;
use tempfile::TempDir;

/// How events get into the folder `in`.
#[derive(Clone, Copy, PartialEq)]
enum Writer {
    /// It appends to `app.log`.
    Appending,
    /// The same, but it first renames the log if that has two lots of events.
    Rotating,
    /// It writes a new file each time.
    Spooling,
}

struct Files {
    source: &'static str,
    /// `DIR` stands for the working folder.
    keys: Vec<(&'static str, &'static str)>,
    writer: Writer,
    dir: TempDir,
}

impl Files {
    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join("in").join(name)
    }
}

impl Subject for Files {
    fn plan(&mut self) -> Result<SourcePlan> {
        self.dir = tempfile::tempdir()?;
        fs::create_dir(self.path(""))?;
        let mut registry = Registry::default();
        tailrace_file_sources::register(&mut registry);
        let component = registry.sources.iter().find(|source| source.name == self.source).unwrap();
        let dir = self.dir.path().to_string_lossy();
        let values: Vec<_> = self.keys.iter().map(|(_, value)| value.replace("DIR", &dir)).collect();
        let keys: Vec<_> =
            self.keys.iter().zip(&values).map(|((key, _), value)| (*key, value.as_str())).collect();
        Ok(configure(component, &keys)?)
    }

    fn feed(&self, numbers: Range<u64>) -> Result {
        let mut path = self.path("app.log");
        match self.writer {
            Writer::Rotating if numbers.start == 2 * (numbers.end - numbers.start) => {
                fs::rename(&path, self.path("app.log.1"))?;
            }
            Writer::Spooling => path = self.path(&format!("from-{}", numbers.start)),
            Writer::Appending | Writer::Rotating => {}
        }
        let lines: String = numbers.map(|number| format!("{number}\n")).collect();
        Ok(File::options().create(true).append(true).open(path)?.write_all(lines.as_bytes())?)
    }

    fn end_streams(&self) -> Result<bool> {
        if self.writer == Writer::Appending && self.path("app.log").exists() {
            fs::remove_file(self.path("app.log"))?;
        }
        Ok(self.writer != Writer::Rotating)
    }
}

fn conforms(source: &'static str, writer: Writer, keys: &[(&'static str, &'static str)]) -> Result {
    check(&mut Files { source, keys: keys.to_vec(), writer, dir: tempfile::tempdir()? })
}

/// The pattern matches the rotated file too. A power cut that takes every put makes the next start a first one,
/// which leaves earlier rotations alone unless they match.
const TAILDIR: [(&str, &str); 3] =
    [("filegroups", "g"), ("filegroups.g", "DIR/in/app.log.*"), ("positionFile", "DIR/positions.json")];

#[test]
fn taildir_conforms() -> Result {
    conforms("taildir", Writer::Appending, &TAILDIR)
}

#[test]
fn taildir_conforms_through_a_rotation() -> Result {
    conforms("taildir", Writer::Rotating, &TAILDIR)
}

#[test]
fn exec_with_a_plain_tail_conforms() -> Result {
    conforms("exec", Writer::Appending, &[("command", "tail -n +1 -F DIR/in/app.log")])
}

#[test]
fn spooldir_conforms_when_it_renames() -> Result {
    conforms("spooldir", Writer::Spooling, &[("spoolDir", "DIR/in")])
}

#[test]
fn spooldir_conforms_when_it_deletes() -> Result {
    conforms("spooldir", Writer::Spooling, &[("spoolDir", "DIR/in"), ("deletePolicy", "immediate")])
}

#[test]
fn spooldir_conforms_when_it_leaves_files_in_place() -> Result {
    conforms("spooldir", Writer::Spooling, &[("spoolDir", "DIR/in"), ("trackingPolicy", "tracker_dir")])
}
