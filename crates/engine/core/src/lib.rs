//! Batches, settings and the contracts between components.
//!
//! An agent moves [`Batch`]es from a [`source::Source`] through a [`channel::Channel`] to a
//! [`sink::Sink`]. A connector is a [`plan::Component`]: a function that reads its
//! [`settings::Settings`] and returns a plan, which the runtime later opens. This crate knows no
//! connector and does no I/O of its own.

mod batch;
mod caller;
pub mod channel;
mod count;
mod error;
pub mod flume_takes;
mod host;
pub mod interceptor;
mod path;
pub mod plan;
pub mod settings;
pub mod sink;
pub mod source;
pub mod stateful;
pub mod stored;
pub mod takeover;
mod tally;
pub mod testing;
mod text;
pub mod trial;
mod trouble;
pub mod varint;

pub use batch::{Batch, BatchBuilder, Edit, Event, Flaw, Gatherer, Origin};
pub use caller::{Caller, Witness};
pub use count::{Count, Counts, Fate, Label, Repeat};
pub use error::{Context, Error, ErrorKind, Fault, Reason, Result};
pub use host::{Host, RealHost};
pub use path::{absolute, as_file_name};
pub use tally::Tally;
pub use text::{counted, counted_as, printable};
pub use trouble::Trouble;
