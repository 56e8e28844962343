//! JSON as loosely as Gson reads it for Flume.
//!
//! Clients that work with Flume send single quotes, bare words, comments and raw line breaks in strings,
//! often because a shell ate their quotes. A strict parser would turn them away.

use std::borrow::Cow;

use super::Refusal;

const DEPTH_MAX: usize = 100;

pub struct Reader<'a> {
    rest: &'a str,
    length: usize,
    depth: usize,
}

type Read<T = ()> = Result<T, Refusal>;

impl<'a> Reader<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { rest: text, length: text.len(), depth: 0 }
    }

    pub fn is_at_end(&mut self) -> bool {
        self.peek().is_none()
    }

    pub fn finish(mut self) -> Read {
        if self.is_at_end() { Ok(()) } else { Err(self.expected("the end")) }
    }

    /// Calls `element` to read each element.
    pub fn array(&mut self, element: impl FnMut(&mut Self) -> Read) -> Read {
        self.sequence("[", "]", element)
    }

    /// Calls `value` with each name, to read its value.
    pub fn object(&mut self, mut value: impl FnMut(&mut Self, Cow<'a, str>) -> Read) -> Read {
        self.sequence("{", "}", |reader| {
            let name = reader.text()?;
            if !(reader.eat(":") || reader.eat("=>") || reader.eat("=")) {
                return Err(reader.expected("a colon"));
            }
            value(reader, name)
        })
    }

    /// Reads a `null`, if one is next.
    pub fn null(&mut self) -> bool {
        let word = self.word();
        word.eq_ignore_ascii_case("null") && self.eat(word)
    }

    /// A string, number or bare word as text, or `None` for `null`.
    pub fn scalar(&mut self) -> Read<Option<Cow<'a, str>>> {
        if self.null() { Ok(None) } else { self.text().map(Some) }
    }

    /// Reads any value.
    pub fn skip(&mut self) -> Read {
        match self.peek() {
            Some(b'[') => self.array(Self::skip),
            Some(b'{') => self.object(|reader, _| reader.skip()),
            _ => self.text().map(drop),
        }
    }

    fn sequence(&mut self, open: &str, close: &str, mut item: impl FnMut(&mut Self) -> Read) -> Read {
        if self.depth == DEPTH_MAX {
            return Err(self.expected("less nesting"));
        } else if !self.eat(open) {
            return Err(self.expected(open));
        }
        self.depth += 1;
        let mut is_first = true;
        while !self.eat(close) {
            if !(std::mem::take(&mut is_first) || self.eat(",") || self.eat(";")) {
                return Err(self.expected(&format!("a comma or {close}")));
            }
            item(self)?;
        }
        self.depth -= 1;
        Ok(())
    }

    fn text(&mut self) -> Read<Cow<'a, str>> {
        if let Some(quote @ (b'"' | b'\'')) = self.peek() {
            self.rest = &self.rest[1..];
            return self.quoted(quote).ok_or_else(|| self.expected("a closing quote or a valid escape"));
        }
        let word = self.word();
        if !word.is_empty() && self.eat(word) { Ok(word.into()) } else { Err(self.expected("a string")) }
    }

    fn quoted(&mut self, quote: u8) -> Option<Cow<'a, str>> {
        let mut text = String::new();
        loop {
            let (plain, rest) = self.rest.split_at(memchr::memchr2(quote, b'\\', self.rest.as_bytes())?);
            self.rest = &rest[1..];
            if rest.as_bytes()[0] == quote {
                return Some(if text.is_empty() { plain.into() } else { (text + plain).into() });
            }
            text.push_str(plain);
            text.push(self.escape()?);
        }
    }

    fn escape(&mut self) -> Option<char> {
        let letter = self.rest.chars().next()?;
        self.rest = &self.rest[letter.len_utf8()..];
        let unit = |text: &str| {
            text.get(..4)?.chars().try_fold(0, |unit, c| Some(unit << 4 | c.to_digit(16)? as u16))
        };
        Some(match letter {
            'b' => '\u{8}',
            'f' => '\u{c}',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'u' => {
                let first = unit(self.rest)?;
                let second = self.rest[4..].strip_prefix("\\u").and_then(unit);
                // Java writes half a surrogate pair as a question mark.
                let c = char::decode_utf16([first].into_iter().chain(second)).next()?.unwrap_or('?');
                self.rest = &self.rest[if c.len_utf16() == 2 { 10 } else { 4 }..];
                c
            }
            '"' | '\'' | '\\' | '/' | '\n' => letter,
            _ => return None,
        })
    }

    /// The bare word that comes next, without taking it.
    fn word(&mut self) -> &'a str {
        if matches!(self.peek(), Some(b'"' | b'\'')) {
            return "";
        }
        self.rest.split(|c| "/\\;#={}[]:, \t\x0c\r\n".contains(c)).next().unwrap_or_default()
    }

    fn eat(&mut self, token: &str) -> bool {
        self.peek();
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    /// The next byte after white space and comments.
    fn peek(&mut self) -> Option<u8> {
        loop {
            self.rest = self.rest.trim_ascii_start();
            if self.rest.starts_with('#') || self.rest.starts_with("//") {
                self.rest = self.rest.split_once(['\n', '\r']).map_or("", |(_, rest)| rest);
            } else if let Some((_, rest)) =
                self.rest.strip_prefix("/*").and_then(|inside| inside.split_once("*/"))
            {
                self.rest = rest;
            } else {
                return self.rest.bytes().next();
            }
        }
    }

    fn expected(&self, what: &str) -> Refusal {
        let at = self.length - self.rest.len();
        Refusal::bad(format!(r#"expected {what} at byte {at}; send [{{"headers": {{...}}, "body": "..."}}]"#))
    }
}
