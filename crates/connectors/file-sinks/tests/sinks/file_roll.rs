//! `file_roll`, on the real disk.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use tailrace_core::settings::{Environment, Settings};
use tailrace_core::sink::Urgency;
use tailrace_core::{Batch, Result};
use tailrace_file_sinks::FILE_ROLL;

use crate::driver::Driver;

fn driver(dir: &Path, keys: &[(&str, &str)], id: u64) -> Driver {
    let mut settings = Settings::of([&[("sink.directory", dir.to_str().unwrap())], keys].concat());
    let properties = [("user.timezone".to_owned(), "GMT+8".to_owned())].into();
    settings.environment = Arc::new(Environment { properties, ..Environment::default() });
    Driver::new((FILE_ROLL.configure)(&mut settings), id)
}

fn listing(dir: &Path) -> Vec<String> {
    let show = |entry: fs::DirEntry| {
        format!("{} {}", entry.file_name().display(), fs::read_to_string(entry.path()).unwrap())
    };
    let mut files: Vec<_> = fs::read_dir(dir).unwrap().map(Result::unwrap).map(show).collect();
    files.sort();
    files
}

#[test]
fn writes_under_flumes_names_and_rolls_at_a_fixed_rate() -> Result<()> {
    let dir = tempfile::tempdir().unwrap();
    let keys = [("sink.pathManager.prefix", "app-"), ("sink.pathManager.extension", "log")];
    let mut sink = driver(dir.path(), &keys, 1);
    sink.start()?;
    sink.idle(20_000)?;
    sink.write(&Batch::of(["one"]))?;
    assert_eq!(sink.idle(0)?, Urgency::Now);
    sink.checkpoint(false)?;
    sink.write(&Batch::of(["two"]))?;
    assert_eq!([sink.idle(0)?, sink.idle(100)?], [Urgency::Normal, Urgency::Now]);
    sink.checkpoint(false)?;
    assert_eq!(listing(dir.path()), ["app-1767225600000-1.log one\ntwo\n"]);
    sink.idle(10_000)?;
    sink.write(&Batch::of(["three"]))?;
    sink.checkpoint(true)?;
    assert_eq!(
        listing(dir.path()),
        ["app-1767225600000-1.log one\ntwo\n", "app-1767225600000-2.log three\n"]
    );
    Ok(())
}

#[test]
fn sinks_that_choose_the_same_name_keep_to_their_own_files() -> Result<()> {
    let dir = tempfile::tempdir().unwrap();
    let [mut first, mut second] =
        [1, 2].map(|id| driver(dir.path(), &[("sink.pathManager", "rolltime")], id));
    second.write(&Batch::of(["b"]))?;
    second.prepare(false)?;
    second.crash();
    first.write(&Batch::of(["first"]))?;
    first.checkpoint(false)?;
    first.write(&Batch::of(["not committed"]))?;
    first.idle(0)?;
    second.start()?;
    assert_eq!(listing(dir.path()), ["20260101080000-1 first\n", "20260101080000-2 b\n"]);
    first.crash();
    first.start()?;
    assert_eq!(listing(dir.path()), ["20260101080000-1 first\n", "20260101080000-2 b\n"]);
    Ok(())
}
