//! The error that crosses component boundaries.

use std::fmt::Display;

/// The result of any call between components.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in words for the person on call, and whether trying again can help.
///
/// A message says where, why and what to do. It never holds a secret or raw event text.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    retry: bool,
}

impl Error {
    /// A failure that may pass: the runtime backs off and opens the component again.
    pub fn retry(message: impl Display) -> Self {
        Self { message: message.to_string(), retry: true }
    }

    /// A failure that needs a person: the agent stops, says why and exits with status 1.
    pub fn fatal(message: impl Display) -> Self {
        Self { message: message.to_string(), retry: false }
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

/// Turns a foreign error into a retryable [`Error`] that says what was being done.
pub trait Context<T> {
    /// `doing` reads like `cannot open /var/log/app.log`.
    fn context<D: Display>(self, doing: impl FnOnce() -> D) -> Result<T>;
}

impl<T, E: std::error::Error + 'static> Context<T> for Result<T, E> {
    fn context<D: Display>(self, doing: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|cause| match (&cause as &dyn std::any::Any).downcast_ref::<Error>() {
            Some(ours) => ours.clone().within(doing()),
            None => Error::retry(cause).within(doing()),
        })
    }
}
