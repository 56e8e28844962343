//! The names that rotation tools give to a log's earlier generations.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Whether the name says gzip.
pub fn is_gzip_name(path: &Path) -> bool {
    path.as_os_str().as_bytes().ends_with(b".gz")
}

/// Whether `path` is named like an earlier generation of `home`.
pub fn is_rotation(path: &Path, home: &Path) -> bool {
    originals(path).iter().any(|original| original == home)
}

/// The files in the same folder of which `path` could be a rotation, longest name first.
///
/// The forms are narrow on purpose. A file with such a name may be read although no pattern matches it,
/// and `app-2.log` is more likely another program's log than a generation of `app.log`.
pub fn originals(path: &Path) -> Vec<PathBuf> {
    let full = path.file_name().unwrap_or_default().as_bytes();
    let name = full.strip_suffix(b".gz").unwrap_or(full);
    let mut found: Vec<Vec<u8>> = Vec::new();
    if name.len() < full.len() {
        found.push(name.to_vec());
    }
    found.extend(
        [b".old", b".bak"].iter().filter_map(|suffix| name.strip_suffix(*suffix)).map(<[u8]>::to_vec),
    );
    found.extend(stamps(name).map(|(stem, _)| stem.to_vec()));
    if let Some(dot) = memchr::memrchr(b'.', name) {
        let (stamped, extension) = name.split_at(dot);
        let is_date = |stamp: &[u8]| stamp.iter().filter(|byte| byte.is_ascii_digit()).count() >= 8;
        let stems = stamps(stamped).filter(|(_, stamp)| stamp.starts_with(b".") || is_date(stamp));
        found.extend(stems.map(|(stem, _)| [stem, extension].concat()));
    }
    found
        .iter()
        .filter(|name| !name.is_empty())
        .map(|name| path.with_file_name(OsStr::from_bytes(name)))
        .collect()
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
        for name in
            logrotate.into_iter().chain(others).chain(["app.log.old", "app-2026-01-01T10-00-00.000.log"])
        {
            assert!(is_rotation(name), "{name}");
        }
        for name in ["app.log", "app-2.log", "app.log2", "app.log.lck", "app.log.1.xz", "myapp.log.1", ".gz"]
        {
            assert!(!is_rotation(name), "{name}");
        }
    }
}
