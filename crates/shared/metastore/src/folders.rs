//! The `name=value` folders of partitions, as Hive spells them.

use std::fmt::Write;

/// The value of the partition whose column is null or empty.
pub const DEFAULT_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";
const ESCAPED: &str = "\"#%'*/:=?\\{[]^";

/// Appends a value as it stands in a folder's name.
pub fn escape(value: &str, out: &mut String) {
    for c in value.chars() {
        if c.is_ascii_control() || ESCAPED.contains(c) {
            _ = write!(out, "%{:02X}", u32::from(c));
        } else {
            out.push(c);
        }
    }
}

/// The column and the value that a folder's name states.
pub fn parse(folder: &str) -> Option<(&str, String)> {
    let (column, value) = folder.split_once('=')?;
    Some((column, percent_encoding::percent_decode_str(value).decode_utf8_lossy().into_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_reads_back_from_its_folder() {
        let (value, mut folder) = ("a/b=c: 100% é}", "k=".to_owned());
        escape(value, &mut folder);
        assert_eq!(folder, "k=a%2Fb%3Dc%3A 100%25 é}");
        assert_eq!(parse(&folder), Some(("k", value.to_owned())));
    }
}
