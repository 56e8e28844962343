//! What a failed commit says about the table.

use std::fmt;

use tailrace_core::{Error, ErrorKind, printable};

/// Why a commit returned no table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum CommitError {
    /// It was not applied, because the table has changed or is gone. Load it and try again.
    Conflict(Error),
    /// It was not applied, and never will be: it was refused, or never reached the catalog.
    Failed(Error),
    /// It may have been applied, or may yet be. Delete nothing that it names; fence it, then look.
    Unknown(Error),
}

impl CommitError {
    pub(crate) fn changed(table: impl fmt::Display) -> Self {
        Self::Conflict(ErrorKind::Conflict.retry(format!("another writer has changed or dropped {table}")))
    }

    /// The cause alone, for a call that is safe to repeat.
    pub(crate) fn into_cause(self) -> Error {
        let (Self::Conflict(cause) | Self::Failed(cause) | Self::Unknown(cause)) = self;
        cause
    }
}

impl fmt::Display for CommitError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        Error::from(self.clone()).fmt(formatter)
    }
}

impl std::error::Error for CommitError {}

impl From<CommitError> for Error {
    fn from(error: CommitError) -> Self {
        match error {
            CommitError::Conflict(cause) | CommitError::Failed(cause) => cause,
            CommitError::Unknown(cause) => cause.within("the outcome of a commit is unknown"),
        }
    }
}

/// Gets back an error of ours that passed through the Iceberg library. Any other is retryable.
pub fn from_iceberg(error: iceberg::Error) -> Error {
    let mut causes = std::iter::successors(std::error::Error::source(&error), |cause| cause.source());
    let ours = causes.find_map(|cause| cause.downcast_ref::<Error>()).cloned();
    ours.unwrap_or_else(|| {
        ErrorKind::Other.unless_told_by(&error).retry(printable(format!("{:.600}", error.to_string())))
    })
}

pub(crate) fn to_iceberg(error: Error) -> iceberg::Error {
    iceberg::Error::new(iceberg::ErrorKind::Unexpected, "storage failed")
        .with_retryable(error.is_retryable())
        .with_source(error)
}
