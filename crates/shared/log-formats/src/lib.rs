//! From a line of a log to named, typed fields. See `docs/row-formats.md`.
//!
//! A [`LineFormat`] is compiled once. Parsing a line notes where its fields are in a [`Scratch`] that the caller
//! keeps, and copies only the text that it has to change.
//!
//! ```
//! use tailrace_log_formats::{LineFormat, Scratch, Value};
//!
//! let format = LineFormat::access_log("$remote_addr $status")?;
//! let mut scratch = Scratch::default();
//! let line = format.parse(b"10.0.0.1 404", 0, &mut scratch)?;
//! let status = line.fields().last().unwrap();
//! assert_eq!((status.name, status.value), ("status", Value::Whole(404)));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod access_log;
mod columns;
mod escapes;
mod failure;
mod fields;
mod log4j;
mod logfmt;
mod loosen;
mod pattern;
mod syslog;
mod template;
#[cfg(test)]
mod tests;
mod time;

pub use columns::{Column, Type};
pub use failure::Failure;
pub use fields::{Field, Line, Value};
pub use time::offset_of_logged;

use crate::columns::Columns;
use crate::fields::Found;

/// A compiled format. The errors of its constructors complete "KEY is VALUE, but ".
pub struct LineFormat {
    parser: Parser,
    columns: Columns,
}

enum Parser {
    AccessLog(template::Template),
    Log4j(log4j::Layout),
    Pattern(Box<pattern::Pattern>),
    Logfmt,
    Syslog(syslog::Syslog),
}

/// Working space, which saves allocating for each line.
#[derive(Default)]
pub struct Scratch {
    /// The line, if it is not all UTF-8.
    mended: String,
    /// The line without its colours.
    plain: String,
    found: Found,
    marks: Vec<template::Mark>,
    captures: tailrace_java::Captures,
}

impl LineFormat {
    fn new(compile: impl FnOnce(&mut Columns) -> Result<Parser, String>) -> Result<Self, String> {
        let mut columns = Columns::default();
        let parser = compile(&mut columns)?;
        if columns.all().is_empty() && !matches!(parser, Parser::Logfmt) {
            return Err("it names no field, so a row would have no columns".to_owned());
        }
        Ok(Self { parser, columns })
    }

    /// The common and the combined format, and the combined one with `X-Forwarded-For` at its end.
    pub fn usual_access_log() -> Result<Self, String> {
        Self::new(|columns| access_log::usual(columns).map(Parser::AccessLog))
    }

    /// nginx's `log_format` or Apache's `LogFormat`, with or without the quotes of their configuration.
    pub fn access_log(format: &str) -> Result<Self, String> {
        Self::new(|columns| access_log::compile(format, columns).map(Parser::AccessLog))
    }

    /// The pattern of a layout of Log4j 1, Log4j 2 or Logback.
    pub fn log4j(layout: &str) -> Result<Self, String> {
        Self::new(|columns| log4j::Layout::compile(layout, columns).map(Parser::Log4j))
    }

    /// A Java regex with named groups or grok patterns. `own` adds patterns to grok's library, by name.
    pub fn regex(pattern: &str, own: &[(String, String)]) -> Result<Self, String> {
        Self::new(|columns| {
            pattern::Pattern::compile(pattern, own, columns).map(Box::new).map(Parser::Pattern)
        })
    }

    /// Pairs such as `level=info msg="hello there"`.
    pub fn logfmt() -> Result<Self, String> {
        Self::new(|_| Ok(Parser::Logfmt))
    }

    /// RFC 3164, RFC 5424, and the files that a syslog daemon writes.
    pub fn syslog() -> Result<Self, String> {
        Self::new(|columns| syslog::Syslog::new(columns).map(Parser::Syslog))
    }

    /// The fields that a line can have. There are none if each line names its own.
    pub fn columns(&self) -> &[Column] {
        self.columns.all()
    }

    /// The fields of a line. `now_millis` gives a year to a time that has none.
    pub fn parse<'a>(
        &'a self,
        body: &'a [u8],
        now_millis: i64,
        scratch: &'a mut Scratch,
    ) -> Result<Line<'a>, Failure> {
        let Scratch { mended, plain, found, marks, captures } = scratch;
        let mut body = tailrace_java::without_bom(body);
        while let [start @ .., b'\r' | b'\n'] = body {
            body = start;
        }
        let mut text = match simdutf8::basic::from_utf8(body) {
            Ok(text) => text,
            Err(_) => {
                mended.clear();
                escapes::push_lossless(body, mended);
                mended
            }
        };
        found.start(now_millis);
        match &self.parser {
            Parser::AccessLog(template) => template.parse(text, marks, found)?,
            Parser::Log4j(layout) => {
                text = layout.without_colours(text, plain);
                layout.parse(text, marks, found)?;
            }
            Parser::Pattern(pattern) => pattern.parse(text, captures, found)?,
            Parser::Logfmt => logfmt::parse(text, found)?,
            Parser::Syslog(syslog) => syslog.parse(text, found)?,
        }
        Ok(Line::new(text, found, self.columns.all()))
    }
}
