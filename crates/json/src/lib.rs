//! Reading JSON events without building a tree.

pub mod lex;
mod scan;
mod time;

pub use scan::{Scanner, skip};
pub use time::TimeReader;
