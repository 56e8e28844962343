//! Reading JSON events without building a tree.

mod decimal;
pub mod lex;
mod scan;
mod time;

pub use decimal::Decimal;
pub use scan::{Scanner, skip};
pub use time::{Moment, TimeReader, TimeUse, spelled};
