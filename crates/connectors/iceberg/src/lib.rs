//! The `iceberg` sink. `docs/iceberg.md` gives its keys and guarantees.
//!
//! | Module | Job |
//! |---|---|
//! | `keys`, `config`, `name`, `partition_by` | The plan and the configuration |
//! | `sink`, `intent`, `pace` | The commit protocol, over one table or several |
//! | `tables`, `blueprint` | Opening tables, and creating those that are missing |
//! | `columns` | Adding and widening columns as events need them |
//! | `edits`, `statement` | Altering a table when `schema` or `partitionBy` is edited |
//! | `intake`, `run`, `draft` | Events on their way to the threads, and each table's share of a checkpoint |
//! | `builders`, `write`, `pool` | From events to Parquet files, on several threads |
//! | `preview` | The rows that it would write, for `tailrace test` |

mod blueprint;
mod builders;
mod columns;
mod config;
mod draft;
mod edits;
mod intake;
mod intent;
mod keys;
mod name;
mod pace;
mod partition_by;
mod pool;
mod preview;
mod run;
mod sink;
mod statement;
mod tables;
#[cfg(test)]
mod tests;
mod write;

use tailrace_core::plan::Registry;
pub use tailrace_iceberg_catalog as catalog;
pub use tailrace_iceberg_table as table;

pub use crate::config::Target;
pub use crate::keys::COMPONENT;
pub use crate::name::TableName;

/// Adds the sink.
pub fn register(registry: &mut Registry) {
    registry.sinks.push(COMPONENT);
}
