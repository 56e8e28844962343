//! Exactly-once commits to an Iceberg table, and its upkeep.
//!
//! A [`Table`] appends a checkpoint's files by compare-and-swap on progress that the table keeps in
//! its properties:
//!
//! ```text
//! open ▸ resolve (if an intent is open) ▸ resume ▸ { layout ▸ [files written] ▸ stage ▸ [intent] ▸ commit }*
//! ```
//!
//! Beside that it merges small files, expires snapshots and deletes what is no longer needed.
//! [`maintain`] does the same once, [`status`] reports on it, [`verify`] looks for its files, and
//! [`newest`] reads its newest rows. Everything blocks.
//!
//! Two rules carry the guarantees. Whatever is decided from a table is committed only if its main
//! branch has not moved. And no file is deleted on the strength of a clock: it must be in no snapshot,
//! and any commit that could still add it must have been fenced.

mod alteration;
mod columns;
mod deletes;
mod handle;
mod history;
mod input;
mod layout;
mod manifests;
mod metrics;
mod mismatch;
mod names;
mod newest;
mod options;
mod partitions;
mod progress;
mod row_group;
mod snapshot;
mod spacing;
mod staged;
mod status;
mod table;
mod upkeep;
mod uuids;
mod verify;

pub use alteration::Alteration;
pub use columns::{is_promotion, renumber};
pub use layout::Layout;
pub use manifests::check_writable;
pub use newest::{Cell, Column, Newest, Order, newest};
pub use options::{DEFAULT_TARGET_BYTES, TableOptions, UpkeepOptions, new_table_properties};
pub use progress::{Marker, Progress};
pub use row_group::{Encoded, RowGroup};
pub use spacing::Spacing;
pub use staged::Staged;
pub use status::{Status, status};
pub use table::Table;
pub use upkeep::{Finish, maintain};
pub use verify::{BadFile, Verified, verify};
