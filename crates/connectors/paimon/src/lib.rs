//! The Paimon sink. `docs/paimon.md` gives its guarantees.
//!
//! | Module | Job |
//! |---|---|
//! | `keys`, `table` | From the keys to a table, created if need be |
//! | `writer`, `staged` | From events to data files, and what an intent says of them |
//! | `history` | Publishing a snapshot without overwriting one, and finding out later whether that happened |
//! | `storage`, `durable` | The library's file access, routed through `history` and synced |
//! | `sink` | The commit protocol's steps |

mod durable;
mod history;
mod keys;
mod partitions;
mod sink;
mod staged;
mod storage;
mod table;
mod writer;

pub use sink::COMPONENT;
use tailrace_core::plan::Registry;

/// Adds the sink.
pub fn register(registry: &mut Registry) {
    registry.sinks.push(COMPONENT);
}
