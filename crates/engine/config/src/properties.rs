//! Java's properties syntax, keeping the place of every key and value.

use std::sync::Arc;

use tailrace_core::settings::{Entry, Place, Problem, Severity};

use crate::text::Line;

/// One key and its value, which may be empty.
#[derive(Debug, Clone)]
pub struct Property {
    pub key: String,
    pub entry: Entry,
    /// What is odd about how it is written. It is reported only if the key matters.
    pub problems: Vec<Problem>,
}

/// A character of a logical line, and where it stands in the file.
#[derive(Clone, Copy)]
struct Placed {
    c: char,
    line: u32,
    column: u32,
}

/// The properties in file order, repeats included.
pub fn parse(file: &Arc<str>, lines: &[Line]) -> Vec<Property> {
    let mut properties = Vec::new();
    let (mut logical, mut latin1) = (Vec::new(), false);
    for (physical @ Line { text, latin1: this_latin1 }, line) in lines.iter().zip(1..) {
        if logical.is_empty() && text.trim_start_matches(is_blank).starts_with(['#', '!']) {
            continue;
        }
        latin1 |= this_latin1;
        let placed = text.chars().zip(1..).map(|(c, column)| Placed { c, line, column });
        logical.extend(placed.skip_while(|placed| is_blank(placed.c)));
        if physical.is_continued() {
            logical.pop();
            if (line as usize) < lines.len() {
                continue;
            }
        }
        if !logical.is_empty() {
            properties.push(property(file, &logical, latin1));
        }
        logical.clear();
        latin1 = false;
    }
    properties
}

/// Trims as Java's `String.trim` does.
pub fn trim(text: &str) -> &str {
    text.trim_matches(|c| c <= ' ')
}

fn is_blank(c: char) -> bool {
    matches!(c, ' ' | '\t' | '\x0c')
}

fn property(file: &Arc<str>, logical: &[Placed], latin1: bool) -> Property {
    let mut escaped = false;
    let key_end = logical.iter().position(|placed| {
        let ends = !escaped && (is_blank(placed.c) || matches!(placed.c, '=' | ':'));
        escaped = !escaped && placed.c == '\\';
        ends
    });
    let (key, rest) = logical.split_at(key_end.unwrap_or(logical.len()));
    let value = match skip_blanks(rest) {
        [Placed { c: '=' | ':', .. }, value @ ..] => skip_blanks(value),
        value => value,
    };
    let key_place = place(file, key).or_else(|| place(file, logical)).unwrap_or_default();
    let value_place = place(file, value).unwrap_or_else(|| key_place.clone());
    let mut problems = Vec::new();
    if latin1 {
        let message = "this line is not UTF-8, so it is read as ISO-8859-1, as in Flume";
        problems
            .push_mut(Problem::new(Severity::Warning, value_place.clone(), message))
            .help("if it is in another encoding, such as GBK or Windows-1252, save the file as UTF-8");
    } else if logical.iter().any(|placed| !placed.c.is_ascii()) {
        let message = "this line is read as UTF-8; Flume reads it as ISO-8859-1 and garbles it";
        problems.push(Problem::new(Severity::Notice, value_place.clone(), message));
    }
    let key = unescape(file, key, &mut problems);
    let value = unescape(file, value, &mut problems);
    Property { key, entry: Entry { value, key_place, value_place, sensitive: false }, problems }
}

fn skip_blanks(text: &[Placed]) -> &[Placed] {
    &text[text.iter().take_while(|placed| is_blank(placed.c)).count()..]
}

/// The part of `text` that is on its first line.
fn place(file: &Arc<str>, text: &[Placed]) -> Option<Place> {
    let first = text.first()?;
    let last = text.iter().rfind(|placed| placed.line == first.line && !is_blank(placed.c)).unwrap_or(first);
    Some(Place {
        file: file.clone(),
        line: first.line,
        column: first.column,
        width: last.column - first.column + 1,
    })
}

fn unescape(file: &Arc<str>, text: &[Placed], problems: &mut Vec<Problem>) -> String {
    // UTF-16, because two `\u` escapes may form one character.
    let mut units = Vec::new();
    let mut rest = text;
    let mut lost_backslash = None;
    while let [first, after @ ..] = rest {
        let here = || place(file, &rest[..rest.len().min(2)]).unwrap_or_default();
        let (c, length) = match (first.c, after.first().map(|placed| placed.c)) {
            ('\\', Some('u')) => {
                let digit = |unit: u16, placed: &Placed| Some(unit << 4 | placed.c.to_digit(16)? as u16);
                if let Some(unit) = after.get(1..5).and_then(|digits| digits.iter().try_fold(0, digit)) {
                    units.push(unit);
                    rest = &rest[6..];
                    continue;
                }
                let problem =
                    Problem::new(Severity::Error, here(), "\\u must be followed by four hex digits");
                problems.push_mut(problem).help("write \\\\ for a backslash");
                ('u', 2)
            }
            ('\\', Some('t')) => ('\t', 2),
            ('\\', Some('n')) => ('\n', 2),
            ('\\', Some('r')) => ('\r', 2),
            ('\\', Some('f')) => ('\x0c', 2),
            ('\\', Some(' ' | '\t')) if skip_blanks(after).is_empty() => {
                let message = "a space follows this backslash, so the line is not continued";
                problems.push(Problem::new(Severity::Warning, here(), message));
                (' ', 2)
            }
            ('\\', Some(c)) => {
                if !"\\:=#! ".contains(c) {
                    lost_backslash.get_or_insert_with(here);
                }
                (c, 2)
            }
            (c, _) => (c, 1),
        };
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
        rest = &rest[length..];
    }
    if let Some(place) = lost_backslash {
        problems
            .push_mut(Problem::new(Severity::Warning, place, "a lone backslash is dropped, as in Flume"))
            .help("write two to keep one, as a regular expression needs: \\\\d+ and \\\\.log");
    }
    trim(&String::from_utf16_lossy(&units)).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Vec<Property> {
        parse(&"f".into(), &crate::text::lines(text.as_bytes()).unwrap())
    }

    #[track_caller]
    fn check(text: &str, expected: &[(&str, &str)]) {
        let found = read(text);
        assert_eq!(found.iter().map(|p| (&*p.key, &*p.entry.value)).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn separators_and_comments() {
        check("a=1\n b : 2 \nc 3\nd\n#e=5\n ! f", &[("a", "1"), ("b", "2"), ("c", "3"), ("d", "")]);
        check("a = = 1 # x\nb\\ c\\=d:e", &[("a", "= 1 # x"), ("b c=d", "e")]);
    }

    #[test]
    fn continued_lines() {
        check("a=1 \\\r\n   2\\\n#3\nb=\\\\\nc=4\\", &[("a", "1 2#3"), ("b", "\\"), ("c", "4")]);
        check("# not continued \\\na=1\\\n\nb=2", &[("a", "1"), ("b", "2")]);
    }

    #[test]
    fn escapes() {
        check(r"a=x\ty\u00e9\ud83d\ude00\\d\.", &[("a", "x\tyé😀\\d.")]);
        check(r"a=\t\u0001", &[("a", "")]);
        assert_eq!(read(r"a=C:\users")[0].problems[0].severity, Severity::Error);
    }

    #[test]
    fn places_count_characters() {
        let entry = &read("\n  ké = \\\n\t vä  ")[0].entry;
        let span = |place: &Place| (place.line, place.column, place.width);
        assert_eq!((span(&entry.key_place), span(&entry.value_place)), ((2, 3, 2), (3, 3, 2)));
    }
}
