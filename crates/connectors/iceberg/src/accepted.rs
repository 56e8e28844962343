//! The `acceptTableState` key. One mishap can strike several tables, so it holds a list.

use tailrace_core::Error;

use crate::keys::Target;

/// How a message starts the line with which to go on.
const LINE: &str = "acceptTableState = ";

impl Target {
    /// The states from which the user has agreed to go on.
    pub(crate) fn accepted(&self) -> impl Iterator<Item = &str> {
        self.options.accepted_state.iter().flat_map(|list| list.split(',')).map(str::trim)
    }

    pub(crate) fn accepts(&self, state: &str) -> bool {
        self.accepted().any(|accepted| accepted == state)
    }

    /// Makes the line that an error gives keep the values so far, which other tables may still need.
    pub(crate) fn keeping_accepted(&self, error: Error) -> Error {
        match &self.options.accepted_state {
            Some(list) if self.table.fixed().is_none() && !error.is_retryable() => {
                Error::fatal(error.to_string().replace(LINE, &format!("{LINE}{list}, ")))
            }
            _ => error,
        }
    }
}
