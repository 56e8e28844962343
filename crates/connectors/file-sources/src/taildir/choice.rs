//! Which files some patterns choose, for `tailrace init`.

use std::path::{Path, PathBuf};

use tailrace_core::{Context, ErrorKind, Result};
use tailrace_java::Regex;

use super::config::{Config, Group};
use super::pattern::Pattern;
use crate::shown;

/// How many names are looked at before the search is given up.
const ENTRIES_MAX: usize = 1_000_000;

/// The paths of some file groups, and an `excludePattern`.
pub struct FileChoice(Config);

impl FileChoice {
    /// The error says what is wrong with a regex.
    pub fn new(groups: &[String], exclude: Option<&str>) -> Result<Self, String> {
        let group = |text: &String| {
            let (folder, name) = text.split_at(text.rfind('/').map_or(0, |slash| slash + 1));
            Ok(Group { pattern: Pattern::new(folder, name)?, headers: Vec::new() })
        };
        let groups = groups.iter().map(group).collect::<Result<_, String>>()?;
        Ok(Self(Config { groups, exclude: exclude.map(Regex::new).transpose()?, ..Config::default() }))
    }

    /// Whether `taildir` would read a file at this absolute path.
    pub fn has(&self, path: &Path) -> bool {
        self.0.group_of(path).is_some()
    }

    /// The chosen files that exist, in order of their paths. A subfolder that cannot be listed is passed over.
    pub fn list(&self) -> Result<Vec<PathBuf>> {
        let (mut files, mut seen) = (Vec::new(), 0);
        for Group { pattern, .. } in &self.0.groups {
            let mut folders = vec![(pattern.root.clone(), 0)];
            while let Some((folder, depth)) = folders.pop() {
                let entries = match folder.read_dir() {
                    Err(_) if depth > 0 => continue,
                    entries => entries.context(|| format!("cannot list {}", shown(&folder)))?,
                };
                for path in entries.flatten().map(|entry| entry.path()) {
                    seen += 1;
                    if seen > ENTRIES_MAX {
                        let why = format!(
                            "{} holds over a million files; name a folder in it",
                            shown(&pattern.root)
                        );
                        return Err(ErrorKind::TooLarge.fatal(why));
                    }
                    // As in the source, only a step of its own leads through a link.
                    let goes_deeper =
                        depth < pattern.steps.len() || (pattern.has_any_depth() && !path.is_symlink());
                    if self.has(&path) && path.is_file() {
                        files.push(path);
                    } else if goes_deeper && path.is_dir() {
                        folders.push((path, depth + 1));
                    }
                }
            }
        }
        files.sort();
        files.dedup();
        Ok(files)
    }
}
