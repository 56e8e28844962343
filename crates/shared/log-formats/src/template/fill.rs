//! From the text of a field to its columns.

use std::ops::Range;

use memchr::{memchr, memrchr};

use crate::escapes::unescaped;
use crate::failure::Failure;
use crate::fields::{Found, Value};

/// The columns of a field.
pub(super) enum Target {
    /// The format has it twice, and the first fills the column.
    None,
    One(usize),
    TimeOfDay(usize),
    /// A path and a query.
    Uri([usize; 2]),
    /// A method, a path, a query, a protocol, and the text of a request that is not made of those.
    Request([usize; 5]),
    /// Java's `{a=1, b=2}`.
    Pairs(usize),
}

impl Target {
    #[inline]
    pub fn fill(
        &self,
        line: &str,
        text: Range<usize>,
        value: Value,
        has_escapes: bool,
        found: &mut Found,
    ) -> Result<(), Failure> {
        let mut texts = Texts { line, has_escapes, found };
        match (self, value) {
            (Self::None, _) => {}
            (Self::One(column), Value::Text) => texts.put(*column, Some(text)),
            (Self::TimeOfDay(column), Value::Wall(wall) | Value::InUnknownZone(wall)) => {
                let span = found.format(wall.time());
                found.put(*column, span, Value::Text);
            }
            (Self::One(column) | Self::TimeOfDay(column), _) => found.put(*column, text, value),
            (Self::Uri(columns), _) => texts.put_uri(*columns, (value != Value::Null).then_some(text)),
            (Self::Request([method, path, query, protocol, malformed]), _) => {
                let parts = request_parts(line.as_bytes(), text.clone());
                let is_malformed = parts.is_none() && value != Value::Null;
                let [verb, uri, version] = parts.unwrap_or_default();
                texts.put(*method, verb);
                texts.put_uri([*path, *query], uri);
                texts.put(*protocol, version);
                texts.put(*malformed, is_malformed.then_some(text));
            }
            (Self::Pairs(column), _) => {
                add_pairs(line, text, found)?;
                found.put_pairs(*column);
            }
        }
        Ok(())
    }
}

/// Puts parts of a line into columns of text.
struct Texts<'a> {
    line: &'a str,
    has_escapes: bool,
    found: &'a mut Found,
}

impl Texts<'_> {
    #[inline]
    fn put(&mut self, column: usize, text: Option<Range<usize>>) {
        match text {
            Some(text) if self.has_escapes => {
                let span = unescaped(self.line, text, self.found);
                self.found.put(column, span, Value::Text);
            }
            Some(text) => self.found.put(column, text, Value::Text),
            None => self.found.put_null(column),
        }
    }

    #[inline]
    fn put_uri(&mut self, [path, query]: [usize; 2], uri: Option<Range<usize>>) {
        let mark = uri.clone().and_then(|uri| Some(uri.start + memchr(b'?', &self.line.as_bytes()[uri])?));
        self.put(path, uri.clone().map(|uri| uri.start..mark.unwrap_or(uri.end)));
        self.put(query, mark.zip(uri).map(|(mark, uri)| mark + 1..uri.end));
    }
}

/// The method, the URI and the protocol of a request line. HTTP/0.9 names no protocol.
#[inline]
fn request_parts(line: &[u8], request: Range<usize>) -> Option<[Option<Range<usize>>; 3]> {
    let (start, text) = (request.start, &line[request.clone()]);
    let method =
        text.iter().take_while(|byte| byte.is_ascii_alphabetic() || matches!(byte, b'-' | b'_')).count();
    let rest = text[method..].strip_prefix(b" ").filter(|_| method > 0)?;
    let (method, uri) = (start..start + method, start + method + 1);
    match memrchr(b' ', rest) {
        Some(space @ 1..) if rest[space + 1..].starts_with(b"HTTP/") => {
            Some([Some(method), Some(uri..uri + space), Some(uri + space + 1..request.end)])
        }
        None if rest.starts_with(b"/") => Some([Some(method), Some(uri..request.end), None]),
        _ => None,
    }
}

/// Log4j 2 writes `{a=1, b=2}`, Logback `a=1, b=2` and Log4j 1 `{{a,1}{b,2}}`. None has escapes, so a comma ends a
/// value only if a name and `=` follow.
fn add_pairs(line: &str, mut range: Range<usize>, found: &mut Found) -> Result<(), Failure> {
    let mut unwrap = || {
        let is_wrapped = line[range.clone()].strip_prefix('{').is_some_and(|inside| inside.ends_with('}'));
        if is_wrapped {
            range = range.start + 1..range.end - 1;
        }
        is_wrapped
    };
    let (separator, equals) = if unwrap() && unwrap() { ("}{", ',') } else { (", ", '=') };
    let (mut at, mut open) = (range.start, None::<(Range<usize>, usize)>);
    for piece in line[range.clone()].split(separator).filter(|_| !range.is_empty()) {
        let name = piece.find(equals).filter(|length| !piece[..*length].contains(' '));
        if name.is_some() || open.is_none() {
            if let Some((name, value)) = open {
                found.add_pair(line, name.into(), (value..at - separator.len()).into())?;
            }
            open = Some(name.map_or((at..at, at), |length| (at..at + length, at + length + 1)));
        }
        at += piece.len() + separator.len();
    }
    open.map_or(Ok(()), |(name, value)| found.add_pair(line, name.into(), (value..range.end).into()))
}
