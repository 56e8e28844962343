//! Why an event is not a row.

use std::borrow::Cow;
use std::fmt;

use tailrace_core::{Error, ErrorKind, Reason, printable};

/// The most characters shown of a field's name, which may be event text.
const NAME_CHARS: usize = 100;

/// Why an event does not fit the columns. It names the field and never shows the value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Misfit(Box<Details>);

#[derive(Debug, Clone, PartialEq, Eq)]
struct Details {
    /// From the innermost name outwards. Empty for the body as a whole.
    path: Vec<String>,
    why: Cow<'static, str>,
    cause: Cause,
    kind: ErrorKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Cause {
    /// A column of another type might hold the value.
    Type,
    /// The field has no place, whatever its value.
    Field,
    /// The table should get or widen a column first.
    Columns,
    /// The event is beyond a [limit](crate::limits) or does not parse, so nothing else is tried.
    Final,
    /// The fault is not the event's, and `why` is a whole message.
    Unavailable,
}

impl Misfit {
    /// A value that its column cannot hold. `why` completes "field NAME ".
    pub(crate) fn new(why: &'static str) -> Self {
        Self::because(Cause::Type, why)
    }

    /// A field that has no place, whatever its value.
    pub(crate) fn of_field(why: &'static str) -> Self {
        Self::because(Cause::Field, why)
    }

    #[cold]
    fn because(cause: Cause, why: impl Into<Cow<'static, str>>) -> Self {
        Self(Box::new(Details { path: Vec::new(), why: why.into(), cause, kind: ErrorKind::BadInput }))
    }

    pub(crate) fn too_large(why: &'static str) -> Self {
        Self::because(Cause::Final, why).of_kind(ErrorKind::TooLarge)
    }

    /// A body that is not of its format. `why` completes "the body ".
    pub(crate) fn unparsed(why: impl fmt::Display) -> Self {
        Self::because(Cause::Final, why.to_string())
    }

    /// An event that cannot be judged while this error lasts.
    pub(crate) fn unavailable(error: &Error) -> Self {
        Self::because(Cause::Unavailable, error.to_string()).of_kind(error.kind())
    }

    pub(crate) fn advising(mut self, advice: &str) -> Self {
        self.0.why = format!("{}; {advice}", self.0.why).into();
        self
    }

    pub(crate) fn not_an_object() -> Self {
        Self::new("is not a JSON object").of_kind(ErrorKind::Json)
    }

    pub(crate) fn unknown() -> Self {
        Self::of_field("has no column; add one, or set unknownFields = ignore")
    }

    pub(crate) fn lacks_columns() -> Self {
        Self::because(Cause::Columns, "needs a column that the table has yet to get")
    }

    pub(crate) fn not_json() -> Self {
        Self::new("is not valid JSON").of_kind(ErrorKind::Json)
    }

    pub(crate) fn half_surrogate() -> Self {
        Self::new("holds half of a surrogate pair")
    }

    pub(crate) fn of_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    /// The reason for the event's dead letter. It is an error, which the sink must return, if the fault is not the
    /// event's, as when its schema cannot be fetched.
    pub fn reason(&self) -> tailrace_core::Result<Reason> {
        match self.0.cause {
            Cause::Unavailable => Err(self.0.kind.retry(self)),
            _ => Ok(self.0.kind.reason(self)),
        }
    }

    /// The same misfit once every type has been tried.
    pub(crate) fn of_any_type(mut self) -> Self {
        self.0.cause = Cause::Field;
        self
    }

    /// Whether a column of another type might hold the value.
    pub(crate) fn is_of_type(&self) -> bool {
        self.0.cause == Cause::Type
    }

    pub(crate) fn is_final(&self) -> bool {
        matches!(self.0.cause, Cause::Final | Cause::Unavailable)
    }

    #[cold]
    pub(crate) fn within(mut self, name: &str) -> Self {
        self.0.path.push(shown_name(name));
        self
    }

    /// Whether the table should [grow](crate::Mapping::grow) before the event is tried again.
    pub fn needs_columns(&self) -> bool {
        self.0.cause == Cause::Columns
    }
}

pub(crate) fn shown_name(name: &str) -> String {
    printable(name.chars().take(NAME_CHARS).collect::<String>())
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { path, why, cause, .. } = &*self.0;
        if *cause == Cause::Unavailable {
            return f.write_str(why);
        }
        if path.is_empty() {
            return write!(f, "the body {why}");
        }
        let names: Vec<&str> = path.iter().rev().map(String::as_str).collect();
        write!(f, "field \"{}\" {why}", names.join("."))
    }
}

impl std::error::Error for Misfit {}
