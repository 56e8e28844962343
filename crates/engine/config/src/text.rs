//! From the bytes of a file to its lines.
//!
//! Flume decodes everything as ISO-8859-1, which garbles the UTF-8 that editors write. Here each line
//! is UTF-8 if it can be and ISO-8859-1 if not. Deciding by line keeps a comment in some third
//! encoding from changing the meaning of a value elsewhere.

use tailrace_java::{Charset, to_text, without_bom};

/// One physical line, without its ending.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Line {
    pub text: String,
    /// Whether it was not UTF-8.
    pub latin1: bool,
}

impl Line {
    /// Whether it ends in a backslash that joins the next line to it.
    pub fn is_continued(&self) -> bool {
        self.text.chars().rev().take_while(|&c| c == '\\').count() % 2 == 1
    }
}

/// The lines of a file. LF, CRLF and CR all end one. The error completes "the file ".
pub fn lines(bytes: &[u8]) -> Result<Vec<Line>, String> {
    let (charset, bom_bytes) = Charset::UTF_8.or_bom(bytes);
    let decoded;
    let mut rest = &bytes[bom_bytes..];
    if charset != Charset::UTF_8 {
        decoded = to_text(bytes, charset).map_err(|_| "is damaged or cut-off UTF-16; save it as UTF-8")?;
        rest = decoded.as_bytes();
    }
    if rest.contains(&0) {
        return Err("holds NUL bytes, so it is UTF-16 without a byte order mark, UTF-32 or not text; \
                    save it as UTF-8"
            .into());
    }
    let mut lines = Vec::new();
    while !rest.is_empty() {
        let (line, after) =
            rest.split_at(rest.iter().position(|b| b"\r\n".contains(b)).unwrap_or(rest.len()));
        rest = after.strip_prefix(b"\r\n").or(after.get(1..)).unwrap_or_default();
        let line = without_bom(line);
        lines.push(match str::from_utf8(line) {
            Ok(text) => Line { text: text.to_owned(), latin1: false },
            Err(_) => Line { text: line.iter().copied().map(char::from).collect(), latin1: true },
        });
    }
    Ok(lines)
}

#[cfg(test)]
mod tests {
    fn texts(bytes: &[u8]) -> Vec<String> {
        super::lines(bytes).unwrap().into_iter().map(|line| line.text).collect()
    }

    #[test]
    fn every_way_of_saving_gives_the_same_lines() {
        let expected = ["a=é", "", "b"];
        let units = || "a=é\r\n\r\nb".encode_utf16();
        assert_eq!(texts("a=é\n\nb\n".as_bytes()), expected);
        assert_eq!(texts("\u{feff}a=é\r\n\r\nb".as_bytes()), expected);
        assert_eq!(texts(b"a=\xe9\r\rb"), expected);
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            let unmarked: Vec<_> = units().flat_map(order).collect();
            assert!(super::lines(&unmarked).unwrap_err().contains("UTF-16 without a byte order mark"));
            assert_eq!(
                texts(&[0xfeff].into_iter().chain(units()).flat_map(order).collect::<Vec<_>>()),
                expected
            );
        }
    }

    #[test]
    fn a_gbk_comment_does_not_change_other_lines() {
        assert_eq!(texts(b"#\xc8\xd5\xd6\xbe\na=\xe6\x97\xa5")[1], "a=日");
    }

    #[test]
    fn what_is_not_text_is_refused() {
        assert!(super::lines(b"PK\x03\x04\0\0").unwrap_err().contains("NUL"));
        assert!(super::lines(b"\xff\xfea\0b").unwrap_err().contains("UTF-16"));
    }
}
