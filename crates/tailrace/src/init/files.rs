//! From the paths on the command line to `taildir`'s patterns, whatever characters they have.
//!
//! The name in a pattern is a regex, which can spell any name. Its folder is literal text in which `*` is a wildcard,
//! and cannot spell every folder. Such a folder gets a `*` that matches too much, and `excludePattern` takes that back.

use std::cmp::Reverse;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use tailrace_core::printable;
use tailrace_file_sources::FileChoice;

/// A configuration that is saved among the logs must not be read as one.
const NOT_IN_A_FOLDER: &str = r".*\.conf";
const HIDDEN: &str = r"\.[^/]*";

/// The files that a configuration is to read.
pub struct Files {
    /// The value of each file group.
    pub groups: Vec<String>,
    /// The value of `excludePattern`.
    pub exclude: Option<String>,
    /// Those that exist now, the newest first.
    pub found: Vec<PathBuf>,
    /// Whether there can be more than one.
    pub are_several: bool,
    /// A word for them, fit for a table and a folder.
    pub name: String,
    choice: FileChoice,
}

/// What one path on the command line selects.
struct Selection {
    folders: Vec<Vec<Piece>>,
    name: Vec<Piece>,
    is_folder: bool,
}

/// A part of the name of a file or a folder.
#[derive(Clone, PartialEq)]
enum Piece {
    Char(char),
    /// A byte that is not UTF-8.
    Byte,
    /// `*`.
    Any,
    /// `**`, as a whole name.
    AnyDepth,
    /// `?` or `[...]`, as a regex.
    One(String),
}

impl Files {
    pub fn find(paths: &[PathBuf]) -> Result<Self> {
        let output = output_file();
        let selections: Vec<_> =
            paths.iter().map(|path| Selection::of(path, output.as_deref())).collect::<Result<_>>()?;
        let groups: Vec<_> = selections.iter().map(Selection::group).collect();
        let exclude = exclusions(&selections, output.as_deref(), &groups)?;
        let choice = FileChoice::new(&groups, exclude.as_deref())
            .map_err(|why| anyhow!("the pattern is wrong: {why}"))?;
        let mut found = choice.list()?;
        ensure!(!found.is_empty(), "there is no file to read at {}", shown(&paths[0]));
        found.sort_by_cached_key(|path| {
            (Reverse(path.metadata().and_then(|it| it.modified()).ok()), path.clone())
        });
        let are_several = selections.len() > 1 || selections.iter().any(Selection::has_wildcard);
        Ok(Self { groups, exclude, found, are_several, name: selections[0].word(), choice })
    }

    pub fn would_read(&self, path: &Path) -> bool {
        self.choice.has(path)
    }
}

/// The value of `excludePattern`, if one is needed.
fn exclusions(selections: &[Selection], output: Option<&Path>, groups: &[String]) -> Result<Option<String>> {
    let mut regexes = Vec::new();
    // As in a shell, a wildcard does not match a hidden file.
    if selections.iter().all(|it| matches!(it.name.first(), Some(Piece::Any | Piece::One(_)))) {
        regexes.push(HIDDEN.to_owned());
    }
    if selections.iter().all(|it| it.is_folder) {
        regexes.push(NOT_IN_A_FOLDER.to_owned());
    }
    if selections.iter().any(|it| !it.has_exact_folder()) {
        let exact: Vec<_> = selections.iter().map(Selection::path_regex).collect();
        regexes.push(format!(r"(?s)(?!(?:{})\z)/.*", exact.join("|")));
    }
    let so_far = (!regexes.is_empty()).then(|| regexes.join("|"));
    let choice =
        FileChoice::new(groups, so_far.as_deref()).map_err(|why| anyhow!("the pattern is wrong: {why}"))?;
    if let Some(name) = output.filter(|output| choice.has(output)).and_then(Path::file_name) {
        regexes.insert(0, regex(&literal(name)));
    }
    Ok((!regexes.is_empty()).then(|| regexes.join("|")))
}

/// The file that standard output goes to, if it is one.
pub fn output_file() -> Option<PathBuf> {
    std::fs::read_link("/proc/self/fd/1").ok().filter(|path| path.is_absolute() && path.is_file())
}

impl Selection {
    fn of(path: &Path, output: Option<&Path>) -> Result<Self> {
        let whole = std::path::absolute(path).with_context(|| format!("cannot find {}", shown(path)))?;
        let is_pattern = path.as_os_str().as_bytes().iter().any(|byte| b"*?[".contains(byte));
        let kind = match whole.metadata() {
            Ok(metadata) => Some(metadata.file_type()),
            Err(_) if is_pattern => None,
            Err(cause) => bail!("cannot read {}: {cause}", shown(path)),
        };
        // A folder that exists is meant as it is written, even in a pattern.
        let (mut so_far, mut folders) = (PathBuf::new(), Vec::new());
        for component in whole.components() {
            so_far.push(component);
            if component != Component::RootDir {
                let name = component.as_os_str();
                folders.push(if so_far.exists() { literal(name) } else { glob(name) });
            }
        }
        if kind.is_some_and(|kind| kind.is_dir()) {
            let entries = whole.read_dir().with_context(|| format!("cannot list {}", shown(path)))?;
            let is_log = |path: &Path| {
                let is_hidden = path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"."));
                path.is_file()
                    && !is_hidden
                    && Some(path) != output
                    && path.extension() != Some(OsStr::new("conf"))
            };
            if !entries.flatten().any(|entry| is_log(&entry.path())) {
                folders.push(vec![Piece::AnyDepth]);
            }
            return Ok(Self { folders, name: vec![Piece::Any], is_folder: true });
        }
        let is_special = kind.is_some_and(|kind| !kind.is_file());
        ensure!(!is_special, "{} is neither a file nor a folder; save its text in a file first", shown(path));
        let mut name = folders.pop().unwrap_or_default();
        if name == [Piece::AnyDepth] {
            folders.push(std::mem::replace(&mut name, vec![Piece::Any]));
        }
        Ok(Self { folders, name, is_folder: false })
    }

    fn group(&self) -> String {
        let mut group = String::from("/");
        for folder in &self.folders {
            let mut text = String::new();
            for piece in folder {
                match piece {
                    Piece::AnyDepth => text.push_str("**"),
                    Piece::Char(c) if can_be_in_folder(*c) => text.push(*c),
                    _ if text.ends_with('*') => {}
                    _ => text.push('*'),
                }
            }
            group.extend([&text, "/"]);
        }
        group + &regex(&self.name)
    }

    fn has_exact_folder(&self) -> bool {
        self.folders.iter().flatten().all(|piece| match piece {
            Piece::Char(c) => can_be_in_folder(*c),
            Piece::Any | Piece::AnyDepth => true,
            Piece::Byte | Piece::One(_) => false,
        })
    }

    fn has_wildcard(&self) -> bool {
        self.folders
            .iter()
            .flatten()
            .chain(&self.name)
            .any(|piece| !matches!(piece, Piece::Char(_) | Piece::Byte))
    }

    /// Matches the whole paths of exactly these files.
    fn path_regex(&self) -> String {
        let mut text = String::new();
        for name in self.folders.iter().chain([&self.name]) {
            match &name[..] {
                [Piece::AnyDepth] => text.push_str("(?:/[^/]*)*"),
                name => text.extend(["/", &regex_with(name, "[^/]*")]),
            }
        }
        text
    }

    /// The first letters and digits of the file's name, or else of the nearest folder's.
    fn word(&self) -> String {
        let word = |name: &Vec<Piece>| {
            let text = name.iter().map_while(|piece| match piece {
                Piece::Char(c) if *c != '.' => Some(c.to_ascii_lowercase()),
                _ => None,
            });
            let text: String = text.take(60).collect();
            let parts = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|part| !part.is_empty());
            Some(parts.collect::<Vec<_>>().join("_"))
                .filter(|word| word.starts_with(|c: char| c.is_ascii_alphabetic()))
        };
        self.folders.iter().chain([&self.name]).rev().find_map(word).unwrap_or_else(|| "events".to_owned())
    }
}

/// `*` is a wildcard there, and so is `?` after one. `check` takes the others for slips of the pen.
fn can_be_in_folder(c: char) -> bool {
    !"*?#\u{a0}\u{200b}\u{3000}\u{feff}“”‘’".contains(c)
}

fn literal(name: &OsStr) -> Vec<Piece> {
    let mut pieces = Vec::new();
    for chunk in name.as_bytes().utf8_chunks() {
        pieces.extend(chunk.valid().chars().map(Piece::Char));
        pieces.extend(chunk.invalid().iter().map(|_| Piece::Byte));
    }
    pieces
}

/// A name as a shell reads it.
fn glob(name: &OsStr) -> Vec<Piece> {
    if name == "**" {
        return vec![Piece::AnyDepth];
    }
    let (written, mut pieces) = (literal(name), Vec::new());
    let mut rest = &written[..];
    while let [first, after @ ..] = rest {
        let class_end = after.iter().position(|piece| *piece == Piece::Char(']')).filter(|end| *end > 0);
        rest = after;
        pieces.push(match (first, class_end) {
            (Piece::Char('*'), _) => Piece::Any,
            (Piece::Char('?'), _) => Piece::One(".".to_owned()),
            (Piece::Char('['), Some(end)) => {
                rest = &after[end + 1..];
                Piece::One(match &after[..end] {
                    [Piece::Char('!' | '^'), members @ ..] => format!("[^{}]", regex(members)),
                    members => format!("[{}]", regex(members)),
                })
            }
            (piece, _) => piece.clone(),
        });
    }
    pieces
}

fn regex(name: &[Piece]) -> String {
    regex_with(name, ".*")
}

fn regex_with(name: &[Piece], any: &str) -> String {
    let mut text = String::new();
    for piece in name {
        match piece {
            Piece::Char(c) if c.is_alphanumeric() || "_-".contains(*c) => text.push(*c),
            Piece::Char(c) if c.is_ascii_punctuation() && *c != '#' => text.extend(['\\', *c]),
            Piece::Char(c) => text += &format!(r"\x{{{:x}}}", u32::from(*c)),
            Piece::Byte => text.push_str(r"[^\x20-\x7e]"),
            Piece::Any | Piece::AnyDepth => text.push_str(any),
            Piece::One(class) => text.push_str(class),
        }
    }
    text
}

/// A path for a message.
pub fn shown(path: &Path) -> String {
    printable(path.as_os_str().as_bytes())
}
