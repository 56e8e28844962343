//! What the columns of a row share while they read.

use crate::limits::Nulls;
use crate::time::Times;

/// What becomes of a field that has no column.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unknown {
    /// [`Self::Add`] in a table whose columns the sink inferred. Elsewhere it goes to the column `_rest` if there
    /// is one, or else as for [`Self::Ignore`].
    Auto,
    /// It is left out, counted and named in a warning.
    Ignore,
    /// The event is a misfit.
    Reject,
    /// The sink adds a column.
    Add,
}

/// What every column needs while it reads.
pub(crate) struct Reading {
    pub times: Times,
    /// Here [`Unknown::Auto`] means that the field goes to `_rest`.
    pub unknown: Unknown,
    /// Whether the values have a schema. Its columns of text then stand for whatever has no other type, such as a
    /// union, and its floats include NaN.
    pub has_schema: bool,
    pub counts: Counts,
    pub nulls: Nulls,
    /// The names of ignored fields that nobody has been told of.
    pub new_names: Vec<String>,
}

/// How many values had no column.
#[derive(Clone, Copy, Default)]
pub(crate) struct Counts {
    pub ignored: u64,
    pub in_rest: u64,
}
