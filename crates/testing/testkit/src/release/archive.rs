//! A folder in a form that survives git, which keeps neither times nor empty folders.
//!
//! `manifest.txt` has a line for each entry: its time of modification in nanoseconds, its size, and its path.
//! A folder's path ends in a slash. A file that holds only zeros, such as a channel's reserve, is only listed.

use std::fmt::Write;
use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};

use crate::Scratch;

const MANIFEST: &str = "manifest.txt";
/// Stands before the size of a file of zeros.
const ZEROS: &str = "zeros:";

pub fn exists(archive: &Path) -> bool {
    archive.join(MANIFEST).exists()
}

pub fn save(root: &Path, archive: &Path) -> Result<()> {
    let mut manifest = String::new();
    save_folder(root, "", archive, &mut manifest)?;
    Ok(fs::write(archive.join(MANIFEST), manifest)?)
}

fn save_folder(root: &Path, folder: &str, archive: &Path, manifest: &mut String) -> Result<()> {
    let mut entries = fs::read_dir(root.join(folder))?.collect::<Result<Vec<_>, _>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let (name, metadata) = (format!("{folder}{}", entry.file_name().display()), entry.metadata()?);
        let nanos = metadata.modified()?.duration_since(SystemTime::UNIX_EPOCH)?.as_nanos();
        if metadata.is_dir() {
            writeln!(manifest, "{nanos} 0 {name}/")?;
            save_folder(root, &format!("{name}/"), archive, manifest)?;
        } else if metadata.is_file() {
            let bytes = fs::read(entry.path())?;
            if bytes.iter().all(|byte| *byte == 0) {
                writeln!(manifest, "{nanos} {ZEROS}{} {name}", bytes.len())?;
            } else {
                writeln!(manifest, "{nanos} {} {name}", bytes.len())?;
                fs::create_dir_all(archive.join(folder))?;
                fs::write(archive.join(name), bytes)?;
            }
        }
    }
    Ok(())
}

pub fn restore(archive: &Path, root: &Scratch) -> Result<()> {
    // Backwards, so that a folder gets its time after its files are in it.
    for line in fs::read_to_string(archive.join(MANIFEST))?.lines().rev() {
        let [nanos, size, name] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            bail!("{MANIFEST} has the malformed line {line:?}");
        };
        if name.ends_with('/') {
            root.mkdir(name)?;
        } else if let Some(size) = size.strip_prefix(ZEROS) {
            File::create(root.write(name, "")?)?.set_len(size.parse()?)?;
        } else {
            let bytes = fs::read(archive.join(name)).with_context(|| format!("the fixture lacks {name}"))?;
            ensure!(bytes.len() == size.parse::<usize>()?, "the fixture's {name} has changed its size");
            root.write(name, bytes)?;
        }
        let time = SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos.parse()?);
        File::open(root.path(name))?.set_modified(time)?;
    }
    Ok(())
}
