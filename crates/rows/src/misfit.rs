//! Why an event is not a row.

use std::fmt;

use tailrace_core::printable;

/// The most characters shown of a field's name, which may be event text.
const NAME_CHARS: usize = 100;

/// Why an event does not fit the columns. It names the field and never shows the value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Misfit(Box<Details>);

#[derive(Debug, Clone, PartialEq, Eq)]
struct Details {
    /// From the innermost name outwards. Empty for the body as a whole.
    path: Vec<String>,
    why: &'static str,
}

const UNKNOWN: &str = "has no column; add one, or set unknownFields = ignore";
const NOT_JSON: &str = "is not valid JSON";

impl Misfit {
    /// `why` completes "field NAME ".
    #[cold]
    pub(crate) fn new(why: &'static str) -> Self {
        Self(Box::new(Details { path: Vec::new(), why }))
    }

    pub(crate) fn unknown(name: &str) -> Self {
        Self::new(UNKNOWN).within(name)
    }

    pub(crate) fn not_json() -> Self {
        Self::new(NOT_JSON)
    }

    #[cold]
    pub(crate) fn within(mut self, name: &str) -> Self {
        self.0.path.push(shown_name(name));
        self
    }

    /// Whether a new column at the top level might make the event fit.
    pub fn is_unknown_field(&self) -> bool {
        self.0.why == UNKNOWN && self.0.path.len() == 1
    }
}

pub(crate) fn shown_name(name: &str) -> String {
    printable(name.chars().take(NAME_CHARS).collect::<String>())
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { path, why } = &*self.0;
        if path.is_empty() {
            return write!(f, "the body {why}");
        }
        let names: Vec<&str> = path.iter().rev().map(String::as_str).collect();
        write!(f, "field \"{}\" {why}", names.join("."))
    }
}

impl std::error::Error for Misfit {}
