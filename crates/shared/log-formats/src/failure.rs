//! Why a line does not parse.

use std::fmt;

/// Where a line parts from its format. It completes "the body ", and never shows the line's text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Failure(Box<str>);

impl Failure {
    /// `expected` does not come at byte `at` of `line`.
    #[cold]
    pub(crate) fn expected(line: &str, at: usize, expected: impl fmt::Display) -> Self {
        let before = &line[..line.floor_char_boundary(at)];
        let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
        let place = match before.matches('\n').count() {
            0 => format!("column {column}"),
            breaks => format!("line {}, column {column}", breaks + 1),
        };
        let ending = if at >= line.len() { ", where it ends" } else { "" };
        Self::new(format!("does not fit the format at {place}{ending}: expected {expected}"))
    }

    #[cold]
    pub(crate) fn new(why: impl Into<Box<str>>) -> Self {
        Self(why.into())
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Failure {}
