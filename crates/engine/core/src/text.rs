//! Text for people: what is not to be trusted, and counts.

use std::fmt::Display;

/// Makes event text safe for a log line or a terminal: control characters and those that reorder
/// text are escaped, and bytes that are not UTF-8 are shown in hex.
pub fn printable(text: impl AsRef<[u8]>) -> String {
    let mut shown = String::new();
    for chunk in text.as_ref().utf8_chunks() {
        for c in chunk.valid().chars() {
            if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
                shown.extend(c.escape_default());
            } else {
                shown.push(c);
            }
        }
        shown.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    shown
}

/// `1 event` or `2 events`.
pub fn counted(count: impl Display, noun: &str) -> String {
    counted_as(count, noun, &format!("{noun}s"))
}

/// The same where an `s` is not enough: `1 event is` or `2 events are`.
pub fn counted_as(count: impl Display, one: &str, many: &str) -> String {
    let count = count.to_string();
    format!("{count} {}", if count == "1" { one } else { many })
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_one_is_singular() {
        assert_eq!([0, 1, 11].map(|count| super::counted(count, "row")), ["0 rows", "1 row", "11 rows"]);
    }

    #[test]
    fn escapes_what_a_terminal_would_obey() {
        assert_eq!(super::printable(b"a\x1b[2J\n\xff \xe6\x97\xa5"), "a\\u{1b}[2J\\n\\xff 日");
    }
}
