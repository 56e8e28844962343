//! What Hadoop's XML says about new files. The Java client applies it, and ours would not.

use hdfs_native::WriteOptions;
use tailrace_core::{ErrorKind, Result};

use crate::HadoopConfig;

pub(super) struct Defaults {
    pub file: WriteOptions,
    pub dir_mode: u32,
}

impl Defaults {
    pub fn new(hadoop: &HadoopConfig) -> Result<Self> {
        let umask = property(hadoop, "fs.permissions.umask-mode", "an octal number such as 022", |text| {
            u32::from_str_radix(text, 8).ok()
        })?;
        let allowed = !umask.unwrap_or(0o022);
        let file = WriteOptions {
            block_size: property(hadoop, "dfs.blocksize", "a size such as 128m", bytes)?,
            replication: property(hadoop, "dfs.replication", "a number", |text| text.parse().ok())?,
            permission: 0o666 & allowed,
            ..WriteOptions::default()
        };
        Ok(Self { file, dir_mode: 0o777 & allowed })
    }
}

fn property<T>(
    hadoop: &HadoopConfig,
    name: &str,
    kind: &str,
    parse: fn(&str) -> Option<T>,
) -> Result<Option<T>> {
    let refuse = |text| {
        ErrorKind::Configuration.fatal(format!("{name} in Hadoop's XML is \"{text}\", but it must be {kind}"))
    };
    hadoop.get(name).map(|text| parse(text).ok_or_else(|| refuse(text))).transpose()
}

fn bytes(text: &str) -> Option<u64> {
    let text = text.to_ascii_lowercase();
    let mut units = [("k", 10), ("m", 20), ("g", 30), ("", 0)].into_iter();
    let (digits, shift) = units.find_map(|(unit, shift)| Some((text.strip_suffix(unit)?, shift)))?;
    digits.parse::<u64>().ok()?.checked_mul(1 << shift)
}
