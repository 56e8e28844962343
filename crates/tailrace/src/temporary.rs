//! A private folder for one command's work, which may hold event text.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tempfile::TempDir;

/// A folder that is removed when it is dropped, or when a signal ends the program.
pub fn folder() -> Result<TempDir> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM])?;
    let folder =
        tempfile::Builder::new().prefix("tailrace-").permissions(Permissions::from_mode(0o700)).tempdir();
    let folder =
        folder.context("cannot make a temporary folder; set TMPDIR to a folder that you can write to")?;
    let path = folder.path().to_owned();
    std::thread::Builder::new().spawn(move || {
        if let Some(signal) = signals.forever().next() {
            drop(std::fs::remove_dir_all(path));
            drop(signal_hook::low_level::emulate_default_handler(signal));
        }
    })?;
    Ok(folder)
}
