//! Showing untrusted text.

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

#[cfg(test)]
mod tests {
    #[test]
    fn escapes_what_a_terminal_would_obey() {
        assert_eq!(super::printable(b"a\x1b[2J\n\xff \xe6\x97\xa5"), "a\\u{1b}[2J\\n\\xff 日");
    }
}
