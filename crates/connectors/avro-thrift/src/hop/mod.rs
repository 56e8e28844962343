//! The exactly-once hop between two Tailrace agents.
//!
//! The sender numbers events within a *stream*, binds them to those numbers with an intent, and only
//! then sends them. After any doubt it sends the same events under the same numbers again, and the
//! receiver, whose position is stored in the same frames as the events, ignores what it has.
//!
//! A stream belongs to one run of one sink. Its id is random and is never used for new events by a
//! later run, so a data directory that was wiped, cloned or restored cannot put different events
//! under a number that the receiver has seen. All that a copy can send on the old stream is its open
//! intent, which holds the very events that the original holds there.
//!
//! A sender *attaches* to a stream, and waits for the reply before it sends events. The receiver
//! forgets a stream only while no connection is attached, so a call that was delayed on an old
//! connection cannot pass for the start of a new stream.

pub mod message;
mod receiver;
mod sender;

pub use message::Terms;
pub use receiver::Receiver;
pub use sender::{Binding, Sender};
