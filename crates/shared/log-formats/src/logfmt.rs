//! Lines such as `level=info msg="hello there" took=12`.

use crate::escapes::{closing_quote, unescaped};
use crate::failure::Failure;
use crate::fields::{Found, Value, is_json_number};

pub(crate) fn parse(line: &str, found: &mut Found) -> Result<(), Failure> {
    let bytes = line.as_bytes();
    let until =
        |at: usize, ends: fn(&u8) -> bool| bytes[at..].iter().position(ends).map_or(line.len(), |n| at + n);
    let first = until(0, is_not_blank);
    let mut at = first;
    loop {
        let name = at..until(at, |byte| *byte <= b' ' || matches!(byte, b'=' | b'"'));
        let (span, value) = match &bytes[name.end..] {
            _ if name.is_empty() => return Err(Failure::expected(line, at, "a name")),
            [b'=', b'"', ..] => {
                let unclosed = || Failure::expected(line, line.len(), "a closing quote");
                let end = closing_quote(bytes, name.end + 2).ok_or_else(unclosed)?;
                at = end + 1;
                (unescaped(line, name.end + 2..end, found), Value::Text)
            }
            [b'=', ..] => {
                at = until(name.end, |byte| *byte <= b' ');
                ((name.end + 1..at).into(), unquoted(&line[name.end + 1..at]))
            }
            // Otherwise each word of any other program's line would become a column.
            _ if at == first => return Err(Failure::expected(line, name.end, "\"=\" after the first name")),
            _ => {
                at = name.end;
                (found.format(true), Value::Bare)
            }
        };
        if bytes.get(at).is_some_and(is_not_blank) {
            return Err(Failure::expected(line, at, "a space"));
        }
        found.put_named(name, span, value)?;
        at = until(at, is_not_blank);
        if at == line.len() {
            return Ok(());
        }
    }
}

fn is_not_blank(byte: &u8) -> bool {
    !matches!(byte, b' ' | b'\t')
}

fn unquoted(text: &str) -> Value {
    // An id such as `12e45` is no number. Programs write an exponent with its sign.
    let is_number = is_json_number(text) && (!text.contains(['e', 'E']) || text[1..].contains(['+', '-']));
    match text {
        "" | "null" => Value::Null,
        "true" | "false" => Value::Bare,
        _ if is_number => Value::Bare,
        _ => Value::Text,
    }
}
