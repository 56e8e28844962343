//! The error that crosses component boundaries.

mod kind;

use std::fmt::Display;

pub use kind::{ErrorKind, Fault};

/// The result of any call between components.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong: its kind, whether trying again can help, and words for the person on call.
///
/// Make one with [`ErrorKind::retry`] or [`ErrorKind::fatal`], or from a foreign error with [`Context`].
/// A message says where, why and what to do. It never holds a secret or raw event text.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    retry: bool,
}

impl ErrorKind {
    /// A failure that may pass: the runtime backs off and opens the component again.
    pub fn retry(self, message: impl Display) -> Error {
        Error { kind: self, message: message.to_string(), retry: true }
    }

    /// A failure that needs a person: the component stops and says why, until a reload starts it again.
    pub fn fatal(self, message: impl Display) -> Error {
        Error { kind: self, message: message.to_string(), retry: false }
    }

    /// The reason for a dead letter.
    pub fn reason(self, text: impl Display) -> Reason {
        Reason { kind: self, text: text.to_string() }
    }
}

impl Error {
    /// What sort of failure it is, which also says [whose fault](ErrorKind::fault).
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether trying again can help.
    pub fn is_retryable(&self) -> bool {
        self.retry
    }

    /// Puts `place` in front of the message.
    #[must_use]
    pub fn within(self, place: impl Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}

/// Why one event can never be delivered. Plain words make a reason of the kind [`ErrorKind::BadInput`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reason {
    /// What the monitoring port shows in place of the text.
    pub kind: ErrorKind,
    /// For logs and summaries, so it holds no event text.
    pub text: String,
}

impl<T: Into<String>> From<T> for Reason {
    fn from(text: T) -> Self {
        Self { kind: ErrorKind::BadInput, text: text.into() }
    }
}

/// Turns a foreign error into a retryable [`Error`] that says what was being done, and has the kind of its cause.
pub trait Context<T> {
    /// `doing` reads like `cannot open /var/log/app.log`.
    fn context<D: Display>(self, doing: impl FnOnce() -> D) -> Result<T>;
}

impl<T, E: std::error::Error + 'static> Context<T> for Result<T, E> {
    fn context<D: Display>(self, doing: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|cause| match (&cause as &dyn std::any::Any).downcast_ref::<Error>() {
            Some(ours) => ours.clone().within(doing()),
            None => ErrorKind::Other.unless_told_by(&cause).retry(cause).within(doing()),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    #[derive(Debug, thiserror::Error)]
    #[error("the request timed out over a certificate in JSON")]
    struct Foreign(#[source] io::Error);

    #[test]
    fn the_kind_comes_from_the_cause_and_never_from_words() {
        let kind =
            |cause: io::Error| Err::<(), _>(Foreign(cause)).context(|| "positions.json").unwrap_err().kind();
        assert_eq!(kind(io::ErrorKind::ConnectionRefused.into()), ErrorKind::ConnectionRefused);
        assert_eq!(kind(io::ErrorKind::StorageFull.into()).fault(), Fault::Environment);
        assert_eq!(kind(io::Error::other(ErrorKind::Damage.fatal("timed out"))), ErrorKind::Damage);
        assert_eq!(kind(io::Error::other("permission denied")), ErrorKind::Other);
    }

    #[test]
    fn a_kind_is_found_by_its_name_and_an_unknown_name_is_no_error() {
        assert_eq!(ErrorKind::TooLarge.name(), "too_large");
        assert_eq!(ErrorKind::named("too_large"), ErrorKind::TooLarge);
        assert_eq!(ErrorKind::named("from_a_later_release"), ErrorKind::Other);
    }
}
