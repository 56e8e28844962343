//! The names that rotation tools give to a log's earlier generations.
//!
//! A generation that the source has seen is known by its content under any name. Names only decide what a file
//! is when its content is new, or too plain to tell.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use tailrace_java::{MONTHS, WEEKDAYS};

use crate::compressed::without_suffix;

/// A word of this many hex digits is a date, a time or an id.
pub const STAMP_DIGITS: usize = 6;

fn name(path: &Path) -> &[u8] {
    path.file_name().unwrap_or_default().as_bytes()
}

/// The name without its extension: `app` for `app.log`.
fn stem(path: &Path) -> &[u8] {
    path.file_stem().unwrap_or_default().as_bytes()
}

/// Whether the name says that the file is compressed.
pub fn is_compressed_name(path: &Path) -> bool {
    without_suffix(name(path)).is_some()
}

/// The path that a compressed file has when it is unpacked in place. Other paths stay as they are.
pub fn unpacked_path(path: &Path) -> &Path {
    let bytes = path.as_os_str().as_bytes();
    Path::new(OsStr::from_bytes(without_suffix(bytes).unwrap_or(bytes)))
}

/// The runs of letters and of digits in a file's name.
pub fn words(path: &Path) -> impl Iterator<Item = &[u8]> {
    runs(name(path)).filter(|run| is_in_word(run[0]))
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || !byte.is_ascii()
}

fn runs(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.chunk_by(|a, b| is_in_word(*a) == is_in_word(*b) && a.is_ascii_digit() == b.is_ascii_digit())
}

/// Where the stem of `home` stands in `name` as a word of its own, or before a date.
fn find_stem(name: &[u8], home: &Path) -> Option<std::ops::Range<usize>> {
    let stem = stem(home);
    memchr::memmem::find_iter(name, stem).map(|start| start..start + stem.len()).find(|found| {
        let (before, after) = (&name[..found.start], &name[found.end..]);
        let is_date = after.iter().take_while(|byte| byte.is_ascii_digit()).count() >= STAMP_DIGITS;
        !before.last().is_some_and(|byte| is_in_word(*byte))
            && (is_date || !after.first().is_some_and(|byte| is_in_word(*byte)))
    })
}

/// Whether the name of `path` mentions the log, as `app-2.log` and `.app.log.Xq3f9a` do `app.log`.
pub fn is_named_after(path: &Path, home: &Path) -> bool {
    find_stem(name(path), home).is_some()
}

/// Whether `path` is named as tools name a copy of the log, and programs do not name a log of their own: with
/// something after the log's whole name, or hidden.
pub fn is_named_as_copy(path: &Path, home: &Path) -> bool {
    let is_hidden = |path: &Path| name(path).starts_with(b".");
    let is_in_hidden_folder = path.parent() != home.parent() && path.parent().is_some_and(is_hidden);
    let has_suffix =
        memchr::memmem::find(name(path), name(home)).is_some() && !name(path).ends_with(name(home));
    has_suffix || is_hidden(path) || is_in_hidden_folder
}

/// The path without what changes from one generation to the next: numbers, dates, ids and compression.
pub fn outline(path: &Path) -> Vec<u8> {
    blur(unpacked_path(path).as_os_str().as_bytes())
}

/// Whether one scheme could have given these two paths to generations of `home`.
pub fn are_named_alike(a: &Path, b: &Path, home: &Path) -> bool {
    // Digits in the log's own name do not change: `web2-7.log` is no sibling of `web1-6.log`.
    let mentions = |path| is_named_after(path, home);
    outline(a) == outline(b) && mentions(a) == mentions(b)
}

fn blur(text: &[u8]) -> Vec<u8> {
    let is_calendar = |run: &[u8]| {
        let spells =
            |word: &&str| [&word[..3], word].iter().any(|form| form.as_bytes().eq_ignore_ascii_case(run));
        MONTHS.iter().chain(&WEEKDAYS).any(spells)
    };
    let mut blurred = Vec::new();
    for piece in text.chunk_by(|a, b| is_in_word(*a) == is_in_word(*b)) {
        let is_hex = piece.iter().all(u8::is_ascii_hexdigit);
        // The middle parts of a UUID are short.
        let is_uuid_part = blurred.ends_with(b"#-") && piece.len() == 4;
        if is_hex && (piece.len() >= STAMP_DIGITS || is_uuid_part) {
            blurred.push(b'#');
            continue;
        }
        for run in runs(piece) {
            blurred.extend(if run[0].is_ascii_digit() || is_calendar(run) { b"#" } else { run });
        }
    }
    blurred
}

/// Whether `path` is named like an earlier generation of `home`.
pub fn is_rotation(path: &Path, home: &Path) -> bool {
    originals(path).iter().any(|original| original == home)
}

/// Whether a move from `home` to `path` is a rotation, which adds to the name, and not a move of the log itself.
pub fn is_rotated_to(path: &Path, home: &Path) -> bool {
    let is_longer = path.as_os_str().len() > home.as_os_str().len();
    is_rotation(path, home) || (is_longer && is_named_after_nearby(path, home))
}

/// Whether `path` mentions the log, and is in the log's folder or below it.
pub fn is_named_after_nearby(path: &Path, home: &Path) -> bool {
    home.parent().is_some_and(|folder| path.starts_with(folder)) && is_named_after(path, home)
}

/// The files in the same folder of which `path` could be a rotation, longest name first.
///
/// The forms are narrow on purpose. A file with such a name may be read although no pattern matches it,
/// and `app-2.log` is more likely another program's log than a generation of `app.log`.
pub fn originals(path: &Path) -> Vec<PathBuf> {
    let full = name(path);
    let name = without_suffix(full).unwrap_or(full);
    let mut found: Vec<Vec<u8>> = Vec::new();
    // `app.log.gz`, `app.log.old` and `app.log.bak`
    found.extend(without_suffix(full).map(<[u8]>::to_vec));
    found.extend(name.strip_suffix(b".old").or(name.strip_suffix(b".bak")).map(<[u8]>::to_vec));
    // `app.log.1` and `app.log-20260101`
    found.extend(stamps(name).map(|(stem, _)| stem.to_vec()));
    // `app.1.log` and `app-2026-01-01.log`, but not `app-2.log`
    if let Some(dot) = memchr::memrchr(b'.', name) {
        let (stamped, extension) = name.split_at(dot);
        let is_date = |stamp: &[u8]| stamp.iter().filter(|byte| byte.is_ascii_digit()).count() >= 8;
        let stems = stamps(stamped).filter(|(_, stamp)| stamp.starts_with(b".") || is_date(stamp));
        found.extend(stems.map(|(stem, _)| [stem, extension].concat()));
    }
    found.retain(|name| !name.is_empty());
    found.iter().map(|name| path.with_file_name(OsStr::from_bytes(name))).collect()
}

/// Each way to split a name into a stem and a number or date that starts with a separator.
fn stamps(name: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let in_stamp = |byte: &&u8| byte.is_ascii_digit() || b".-_:TZ".contains(byte);
    let longest = name.iter().rev().take_while(in_stamp).count();
    (2..=longest)
        .map(move |len| name.split_at(name.len() - len))
        .filter(|(_, stamp)| matches!(stamp, [b'.' | b'-' | b'_', b'0'..=b'9', ..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_rotation(name: &str) -> bool {
        super::is_rotation(&Path::new("/logs").join(name), Path::new("/logs/app.log"))
    }

    #[test]
    fn knows_the_names_that_common_tools_use() {
        let logrotate =
            ["app.log.1", "app.log.12.gz", "app.log-20260101", "app.log-20260101.gz", "app.1.log"];
        let others =
            ["app.log.2026-01-01_13", "app-2026-01-01.0.log.gz", "app.log.20260101-120000", "app.log.gz"];
        for name in logrotate.into_iter().chain(others).chain([
            "app.log.old",
            "app.log.1.xz",
            "app-2026-01-01T10-00-00.000.log",
        ]) {
            assert!(is_rotation(name), "{name}");
        }
        for name in ["app.log", "app-2.log", "app.log2", "app.log.lck", "app.log.1.pos", "myapp.log.1", ".gz"]
        {
            assert!(!is_rotation(name), "{name}");
        }
    }

    #[test]
    fn one_rotated_name_shows_the_others_of_its_scheme() {
        let alike =
            |a: &str, b: &str| are_named_alike(Path::new(a), Path::new(b), Path::new("/logs/web1.log"));
        assert!(alike("/logs/web1-9.log", "/logs/web1-10.log.zst"));
        assert!(alike("/logs/2026/Jan/web1.log.Mon", "/logs/2026/Feb/web1.log.Tue"));
        assert!(alike("/logs/20260101_web1.log", "/logs/20260102_web1.log"));
        assert!(alike(
            "/logs/0f8fad5b-d9cb-469f-a165-70867728950e",
            "/logs/7c9e6679-7425-40de-944b-e07fc1f90ae7"
        ));
        assert!(!alike("/logs/web1-9.log", "/logs/web2-9.log"));
        assert!(!alike("/logs/web1.log.Mon", "/logs/web1.log.lck"));
        assert!(!alike("/logs/old/web1-9.log", "/logs/web1-8.log"));
    }
}
