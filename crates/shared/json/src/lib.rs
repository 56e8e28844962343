//! Reading JSON events without building a tree.

mod decimal;
pub mod lex;
mod scan;
mod sheet;
mod time;

pub use decimal::Decimal;
pub use scan::{Scanner, is_too_deep, skip};
pub use sheet::{Day, SheetTime};
pub use time::{Moment, TimeReader, TimeUse, is_sheet_days, spelled};
