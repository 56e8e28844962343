//! What sort of thing went wrong, and whose fault it is.

use std::io;

use serde::de::value::{self, StrDeserializer};
use serde::{Deserialize, Serialize};

/// What sort of thing went wrong. Code that must tell failures apart goes by this, never by a message.
///
/// It is displayed as a fixed phrase. Unlike a message, that cannot hold event text or a secret, so the
/// monitoring port shows it to anyone.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, thiserror::Error,
)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    /// A setting does not fit the table, folder or server that it names.
    #[error("a setting does not fit what the agent found")]
    Configuration,
    /// A reload changed nothing.
    #[error("the new configuration was refused")]
    NotReloaded,
    /// A TLS store cannot be used, or a peer is not trusted.
    #[error("a problem with a certificate")]
    Certificate,
    /// This build is too old for what it was given to read.
    #[error("stored data is from a later release")]
    LaterRelease,

    /// An event has no time that can be read.
    #[error("a problem with a timestamp")]
    Timestamp,
    /// An event's body should be JSON.
    #[error("a problem with JSON")]
    Json,
    /// An event or a batch is above a limit.
    #[error("above a size limit")]
    TooLarge,
    /// Any other reason why input cannot be used as it is.
    #[error("an event or input file cannot be used")]
    BadInput,
    /// A report that events were set aside, each for a reason of its own.
    #[error("events became dead letters")]
    DeadLettered,
    /// Rejected events have nowhere to go.
    #[error("the dead-letter store is full")]
    DeadLettersFull,

    /// Nothing listens there.
    #[error("connection refused")]
    ConnectionRefused,
    /// A connection ended too early.
    #[error("connection reset")]
    ConnectionReset,
    /// No answer came in time.
    #[error("timed out")]
    TimedOut,
    /// Any other failure of a server or of the way to it.
    #[error("a server failed or refused a request")]
    Server,
    /// Another writer has changed the destination.
    #[error("another writer is in the way")]
    Conflict,
    /// A destination's marker is not where the channel left it, or cannot say how a commit ended.
    #[error("a destination does not match its channel")]
    Mismatch,
    /// The sinks are slower than the sources.
    #[error("a channel is full")]
    ChannelFull,

    /// The system or a server denied access.
    #[error("permission denied")]
    PermissionDenied,
    /// A disk or a quota is full.
    #[error("no space left on the disk")]
    NoSpace,
    /// Less than `minimumRequiredSpace` is free.
    #[error("too little free space")]
    LowSpace,
    /// A path leads to nothing, or to the wrong sort of thing.
    #[error("no such file or folder")]
    NotFound,
    /// Another program listens there.
    #[error("the port is in use")]
    PortInUse,
    /// Another program has locked a folder.
    #[error("a folder is in use")]
    FolderInUse,
    /// What was stored does not read back.
    #[error("stored data is damaged")]
    Damage,

    /// A report of a known or possible loss.
    #[error("events are lost")]
    Loss,
    /// Something that should be impossible.
    #[error("a bug in Tailrace")]
    Bug,
    /// Anything else, and a kind that only a later release knows.
    #[default]
    #[serde(other)]
    #[error("see `tailrace status`")]
    Other,
}

/// Where to look for the cause of a failure.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// In how the agent is set up.
    Configuration,
    /// In the events.
    Input,
    /// In a server, in another writer, or in the network.
    Peer,
    /// In the disks, files and rights that the agent works with.
    Environment,
    /// In this program.
    Tailrace,
    /// Only the message can say.
    #[default]
    Unknown,
}

impl ErrorKind {
    /// Whose fault it is.
    pub fn fault(self) -> Fault {
        use ErrorKind::*;
        match self {
            Configuration | NotReloaded | Certificate | LaterRelease => Fault::Configuration,
            Timestamp | Json | TooLarge | BadInput | DeadLettered | DeadLettersFull => Fault::Input,
            ConnectionRefused | ConnectionReset | TimedOut | Server => Fault::Peer,
            Conflict | Mismatch | ChannelFull => Fault::Peer,
            PermissionDenied | NoSpace | LowSpace | NotFound => Fault::Environment,
            PortInUse | FolderInUse | Damage => Fault::Environment,
            Bug => Fault::Tailrace,
            Loss | Other => Fault::Unknown,
        }
    }

    /// The kind of the first error in a chain of causes that has one, or else this one.
    pub fn unless_told_by(self, cause: &(dyn std::error::Error + 'static)) -> Self {
        let told = match cause.downcast_ref::<io::Error>() {
            // `source` would skip the error that an `io::Error` wraps.
            Some(io) => {
                io.get_ref().map_or(io.kind().into(), |inner| Self::from(io.kind()).unless_told_by(inner))
            }
            None => cause.downcast_ref::<super::Error>().map_or(Self::Other, super::Error::kind),
        };
        match (told, cause.source()) {
            (Self::Other, Some(source)) => self.unless_told_by(source),
            (Self::Other, None) => self,
            (told, _) => told,
        }
    }

    /// How it is spelled in JSON and in stored dead letters.
    pub fn name(self) -> String {
        std::fmt::from_fn(|f| self.serialize(f)).to_string()
    }

    /// The kind with this [`name`](Self::name).
    pub fn named(name: &str) -> Self {
        Self::deserialize(StrDeserializer::<value::Error>::new(name)).unwrap_or_default()
    }

    /// The value of a log line's `kind` field, as in `warn!(kind = ErrorKind::Loss.field(), "…")`.
    pub fn field(&self) -> &(dyn std::error::Error + 'static) {
        self
    }
}

impl From<io::ErrorKind> for ErrorKind {
    fn from(kind: io::ErrorKind) -> Self {
        use io::ErrorKind as Io;
        match kind {
            Io::ConnectionRefused => Self::ConnectionRefused,
            Io::ConnectionReset | Io::ConnectionAborted | Io::BrokenPipe => Self::ConnectionReset,
            Io::TimedOut => Self::TimedOut,
            Io::HostUnreachable | Io::NetworkUnreachable => Self::Server,
            Io::PermissionDenied | Io::ReadOnlyFilesystem => Self::PermissionDenied,
            Io::StorageFull | Io::QuotaExceeded => Self::NoSpace,
            Io::NotFound | Io::NotADirectory | Io::IsADirectory => Self::NotFound,
            Io::AddrInUse => Self::PortInUse,
            _ => Self::Other,
        }
    }
}
