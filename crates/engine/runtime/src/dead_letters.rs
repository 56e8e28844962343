//! Events that a sink can never deliver, or that an interceptor cannot handle.
//!
//! They are kept in a second channel that no sink takes from, the [`Store`]. On the way there, those of a sink
//! travel in its intent and those of a source in the frame that holds its position. Each such lot has a number
//! that becomes its mark in the store, so a crash neither loses nor repeats it.
//!
//! They leave the store through a request, which is a file that a command writes in the channel's [`Requests`].
//! The agent carries it out, and can do so again after a crash without harm.

mod draft;
mod letter;
pub(crate) mod lot;
mod outbox;
pub(crate) mod request;
mod store;
mod warnings;

pub use draft::Draft;
pub(crate) use letter::RESUME_HEADER;
pub use letter::{DeadLetters, Rejecter, list};
pub(crate) use outbox::{Outbox, empty_outboxes, is_runtime_stream, runtime_stream};
pub use request::{Claims, Purpose, Removal, Requests, Route};
pub use store::Store;
pub(crate) use store::{Unconfirmed, cursor, deposit, remove};
