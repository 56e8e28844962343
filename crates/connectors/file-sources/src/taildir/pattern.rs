//! A file group's path: folders, which may hold wildcards, and a regex for the file name.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use tailrace_core::printable;
use tailrace_core::settings::Settings;
use tailrace_java::Regex;

/// How many names are looked at to find out whether a pattern matches anything.
const SEARCHED_ENTRIES_MAX: usize = 10_000;

/// Says which files belong to a group.
#[derive(Debug, Clone)]
pub struct Pattern {
    /// The pattern as it was written.
    pub text: OsString,
    /// The folders before the first wildcard.
    pub root: PathBuf,
    /// The folders from there on.
    pub steps: Vec<Step>,
    name: Name,
}

#[derive(Debug, Clone)]
enum Name {
    Regex(Regex),
    Exact(OsString),
}

/// One level of folders below the root.
#[derive(Debug, Clone)]
pub enum Step {
    /// `**`: any number of folders, or none.
    AnyDepth,
    /// One folder, in whose name `*` stands for any text.
    Folder(Regex),
}

impl Pattern {
    /// Reads the value of `key`, and reports what is wrong with it.
    pub fn read(settings: &mut Settings, key: &str, text: &str) -> Option<Self> {
        let (folder, name) = text.split_at(text.rfind('/').map_or(0, |slash| slash + 1));
        let respelled = format!("{key} = {}", printable(folder) + &glob_as_regex(name).replace('\\', r"\\"));
        let advice = format!("the file name is a regex, not a glob; write {respelled}");
        let pattern = match Self::new(folder, name) {
            Ok(pattern) => pattern,
            Err(why) => {
                let problem = settings
                    .error(key, format!("the file name in {key} is \"{}\", but {why}", printable(name)));
                if name.contains(['*', '?']) {
                    problem.help(advice);
                }
                return None;
            }
        };
        let repeats_a_letter = |pair: &[u8]| pair[1] == b'*' && !b".)]".contains(&pair[0]);
        let is_glob = !name.contains('\\') && name.as_bytes().windows(2).any(repeats_a_letter);
        if is_glob {
            settings.warn(key, format!("in {key}, * only repeats the character before it")).help(advice);
        }
        if name.is_empty() || Path::new(text).is_dir() {
            let help = format!("to read every file in it, write {key} = {}/.*", text.trim_end_matches('/'));
            settings.warn(key, format!("{key} names a folder, and so matches no file")).help(help);
        } else if !pattern.root.is_dir() {
            let root = pattern.root.display();
            settings.warn(key, format!("there is no folder {root} on this host; it is read once it appears"));
        } else if !is_glob && pattern.surely_matches_no_file() {
            let root = pattern.root.display();
            settings
                .warn(key, format!("{key} matches no file in {root} on this host; one that appears is read"))
                .help("the part after the last / is a regex, and must match a file's whole name");
        }
        Some(pattern)
    }

    pub fn has_any_depth(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::AnyDepth))
    }

    /// False also if a folder cannot be listed, or if there is too much to look through.
    fn surely_matches_no_file(&self) -> bool {
        let (mut folders, mut seen) = (vec![(self.root.clone(), 0)], 0);
        while let Some((folder, depth)) = folders.pop() {
            let Ok(entries) = folder.read_dir() else { return false };
            for entry in entries {
                let Ok(path) = entry.map(|entry| entry.path()) else { return false };
                seen += 1;
                if seen > SEARCHED_ENTRIES_MAX || (self.matches(&path) && path.is_file()) {
                    return false;
                }
                if (self.has_any_depth() || depth < self.steps.len()) && path.is_dir() {
                    folders.push((path, depth + 1));
                }
            }
        }
        true
    }

    /// `folder` is empty or ends in a slash.
    pub fn new(folder: &str, name: &str) -> Result<Self, String> {
        let text = format!("{folder}{name}").into();
        let folder = std::path::absolute(Path::new(".").join(folder))
            .map_err(|cause| format!("the working folder is unknown: {cause}"))?;
        let (mut root, mut steps) = (PathBuf::new(), Vec::new());
        for part in &folder {
            match part.to_string_lossy().as_ref() {
                "**" => steps.push(Step::AnyDepth),
                literal if steps.is_empty() && !literal.contains('*') => root.push(part),
                glob => steps.push(Step::Folder(Regex::new(&glob_as_regex(glob))?)),
            }
        }
        Ok(Self { text, root, steps, name: Name::Regex(Regex::new(name)?) })
    }

    /// The pattern for this one path, whatever characters it has.
    pub fn literal(path: &Path) -> Self {
        // Without a working folder the path stays relative, and listing it reports the error.
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let name = Name::Exact(path.file_name().unwrap_or_default().to_owned());
        let root = path.parent().unwrap_or(&path).to_owned();
        Self { text: path.into(), root, steps: Vec::new(), name }
    }

    /// Whether a file of this name, in a folder that matches, belongs to the group.
    pub fn matches_name(&self, name: &OsStr) -> bool {
        match &self.name {
            Name::Regex(regex) => covers(regex, name),
            Name::Exact(exact) => exact == name,
        }
    }

    /// Whether the group's files may be in this folder or below it.
    pub fn may_lead_through(&self, folder: &Path) -> bool {
        self.root.starts_with(folder) || (!self.steps.is_empty() && folder.starts_with(&self.root))
    }

    /// Whether a file at this path belongs to the group.
    pub fn matches(&self, path: &Path) -> bool {
        let Ok(below) = path.strip_prefix(&self.root) else { return false };
        let parts: Vec<&OsStr> = below.iter().collect();
        let Some((name, folders)) = parts.split_last() else { return false };
        self.matches_name(name) && leads_to(&self.steps, folders)
    }
}

/// Whether the regex matches all of a name or path.
pub fn covers(regex: &Regex, name: &OsStr) -> bool {
    regex.matches(name.as_bytes()).unwrap_or(false)
}

fn leads_to(steps: &[Step], folders: &[&OsStr]) -> bool {
    match steps.split_first() {
        None => folders.is_empty(),
        Some((Step::AnyDepth, rest)) => (0..=folders.len()).any(|depth| leads_to(rest, &folders[depth..])),
        Some((Step::Folder(glob), rest)) => {
            folders.split_first().is_some_and(|(first, below)| covers(glob, first) && leads_to(rest, below))
        }
    }
}

fn glob_as_regex(glob: &str) -> String {
    let mut regex = String::new();
    for c in glob.chars() {
        match c {
            '*' if regex.ends_with(".*") => {}
            '*' => regex.push_str(".*"),
            '?' => regex.push('.'),
            c if r"\.+()[]{}|^$".contains(c) => regex.extend(['\\', c]),
            c => regex.push(c),
        }
    }
    regex
}
