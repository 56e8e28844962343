//! Stepping through a JSON text.

use std::borrow::Cow;

use tailrace_json::{lex, skip};

use crate::Misfit;
use crate::limits::{MEMBERS_MAX, too_many_members};

/// A value that is neither null, an object nor an array.
pub(crate) enum Token<'a> {
    Text(Cow<'a, str>),
    /// A number, `true` or `false`, as written.
    Bare(&'a str),
}

impl Token<'_> {
    pub fn as_str(&self) -> &str {
        match self {
            Self::Text(text) => text,
            Self::Bare(text) => text,
        }
    }
}

/// A member's name as it is usually written, with its quotes and colon.
pub(crate) struct Name {
    written: Box<[u8]>,
    /// If it has at most 16 bytes: those as a number, and the bits that they take.
    short: Option<(u128, u128)>,
}

impl Name {
    pub fn new(name: &str) -> Self {
        let written = format!("{}:", serde_json::Value::from(name)).into_bytes();
        let shift_in =
            |(word, mask): (u128, u128), byte: &u8| (word << 8 | u128::from(*byte), mask << 8 | 0xff);
        let short = (written.len() <= size_of::<u128>()).then(|| written.iter().rev().fold((0, 0), shift_in));
        Self { written: written.into(), short }
    }

    /// Whether it is this name. One that needs escapes is never found so.
    #[inline]
    pub fn is(&self, name: &str) -> bool {
        self.written[1..self.written.len() - 2] == *name.as_bytes() && !name.contains('\\')
    }
}

/// A member of an object.
pub(crate) struct Member<'a> {
    /// Its name as it is written, without the quotes.
    pub written: &'a str,
    /// What that stands for, unless it holds half of a surrogate pair.
    pub name: Option<Cow<'a, str>>,
    /// Its value as it is written.
    pub value: &'a str,
}

/// A position in a JSON text. It never rests on white space.
#[derive(Clone, Copy)]
pub(crate) struct Cursor<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(body: &'a [u8]) -> Result<Self, Misfit> {
        let text = simdutf8::basic::from_utf8(body).map_err(|_| Misfit::new("is not UTF-8"))?;
        Ok(Self { text, at: lex::start(body) })
    }

    /// At the start of a value that another cursor has found.
    pub fn over(value: &'a str) -> Self {
        Self { text: value, at: 0 }
    }

    /// The object in a body, if that is valid JSON and holds nothing else.
    pub fn whole_object(body: &'a [u8]) -> Option<&'a str> {
        let mut cursor = Self::new(body).ok()?;
        cursor.raw().ok().filter(|value| value.starts_with('{') && cursor.peek().is_none())
    }

    /// The members of the object that comes next.
    pub fn members(&mut self) -> Result<Vec<Member<'a>>, Misfit> {
        let mut members = Vec::new();
        self.eat(b"{");
        self.items(b'}', |cursor| {
            if members.len() == MEMBERS_MAX {
                return Err(too_many_members());
            }
            let quoted = cursor.raw()?;
            let written = quoted.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
            let written = written.ok_or_else(Misfit::not_json)?;
            if !cursor.eat(b":") {
                return Err(Misfit::not_json());
            }
            let name = if written.contains('\\') {
                unescaped(written).ok().map(Cow::from)
            } else {
                Some(written.into())
            };
            members.push(Member { written, name, value: cursor.raw()? });
            Ok(())
        })?;
        Ok(members)
    }

    /// Calls `each` with every element of the array that comes next, as it is written.
    pub fn elements(&mut self, mut each: impl FnMut(&'a str) -> Result<(), Misfit>) -> Result<(), Misfit> {
        self.eat(b"[");
        self.items(b']', |cursor| each(cursor.raw()?))
    }

    #[inline(always)]
    pub fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    /// Steps over `bytes` if they come next.
    #[inline(always)]
    pub fn eat(&mut self, bytes: &[u8]) -> bool {
        let found = self.text.as_bytes().get(self.at..self.at + bytes.len()) == Some(bytes);
        if found {
            self.move_to(self.at + bytes.len());
        }
        found
    }

    /// Like [`Self::eat`], but a short name costs no call.
    #[inline(always)]
    pub fn eat_name(&mut self, name: &Name) -> bool {
        let (Some((word, mask)), Some(next)) = (name.short, self.text.as_bytes()[self.at..].first_chunk())
        else {
            return self.eat(&name.written);
        };
        let found = u128::from_le_bytes(*next) & mask == word;
        if found {
            self.move_to(self.at + name.written.len());
        }
        found
    }

    /// Calls `each` at every member or element of the object or array that was just opened.
    #[inline(always)]
    pub fn items(
        &mut self,
        close: u8,
        mut each: impl FnMut(&mut Self) -> Result<(), Misfit>,
    ) -> Result<(), Misfit> {
        if self.eat(&[close]) {
            return Ok(());
        }
        loop {
            each(self)?;
            if !self.eat(b",") {
                return if self.eat(&[close]) { Ok(()) } else { Err(Misfit::not_json()) };
            }
        }
    }

    /// A member's name and its colon.
    pub fn name(&mut self) -> Result<Cow<'a, str>, Misfit> {
        match self.token() {
            Ok(Token::Text(name)) if self.eat(b":") => Ok(name),
            _ => Err(Misfit::not_json()),
        }
    }

    #[inline(always)]
    pub fn token(&mut self) -> Result<Token<'a>, Misfit> {
        match self.peek() {
            Some(b'"') => {
                let (end, escaped) =
                    lex::string(self.text.as_bytes(), self.at).ok_or_else(Misfit::not_json)?;
                let inside = &self.text[self.at + 1..end - 1];
                self.move_to(end);
                Ok(Token::Text(if escaped { unescaped(inside)?.into() } else { inside.into() }))
            }
            Some(b'{' | b'[') => Err(Misfit::new("is an object or array, and its column holds one value")),
            Some(b'-' | b'0'..=b'9') => {
                self.take(lex::number(self.text.as_bytes(), self.at)).map(Token::Bare)
            }
            _ => self.raw().map(Token::Bare),
        }
    }

    /// Any value, as it is written.
    pub fn raw(&mut self) -> Result<&'a str, Misfit> {
        self.take(skip(self.text.as_bytes(), self.at))
    }

    #[inline(always)]
    fn take(&mut self, end: Option<usize>) -> Result<&'a str, Misfit> {
        let text = end.and_then(|end| self.text.get(self.at..end)).ok_or_else(Misfit::not_json)?;
        self.move_to(self.at + text.len());
        Ok(text)
    }

    #[inline(always)]
    fn move_to(&mut self, at: usize) {
        self.at = lex::blanks(self.text.as_bytes(), at);
    }
}

fn unescaped(inside: &str) -> Result<String, Misfit> {
    String::from_utf16(&lex::unescape(inside)).map_err(|_| Misfit::half_surrogate())
}
