//! What is wrong with a configuration, and where.

use std::fmt;
use std::sync::Arc;

/// A stretch of one line of a file.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// The file, as the user named it.
    pub file: Arc<str>,
    /// The line, from 1. Zero stands for the whole file.
    pub line: u32,
    /// The first character, from 1.
    pub column: u32,
    /// The number of characters.
    pub width: u32,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 => write!(f, "{}", self.file),
            line => write!(f, "{}:{line}:{}", self.file, self.column),
        }
    }
}

/// How much a problem matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Worth knowing.
    Notice,
    /// The agent runs, but probably not as meant.
    Warning,
    /// The agent cannot start.
    Error,
}

/// One finding about a configuration.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    /// How much it matters.
    pub severity: Severity,
    /// Where it is.
    pub place: Place,
    /// What is wrong and why.
    pub message: String,
    /// What to do.
    pub help: Option<String>,
    /// Other lines that take part, each with its role.
    pub related: Vec<(Place, String)>,
}

impl Problem {
    /// A problem without advice.
    pub fn new(severity: Severity, place: Place, message: impl Into<String>) -> Self {
        Self { severity, place, message: message.into(), help: None, related: Vec::new() }
    }

    /// Says what to do.
    pub fn help(&mut self, help: impl Into<String>) -> &mut Self {
        self.help = Some(help.into());
        self
    }

    /// Points at another line that takes part.
    pub fn related(&mut self, place: Place, role: impl Into<String>) -> &mut Self {
        self.related.push((place, role.into()));
        self
    }
}
