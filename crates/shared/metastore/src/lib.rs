//! A client of the Hive Metastore, versions 3.1 and 4.0, for the Iceberg catalog and for `hive.table`.
//!
//! The numbers of fields and exceptions are those of `hive_metastore.thrift`.

mod client;
pub mod folders;
mod table;
mod thrift;

pub use client::{Answer, CallError, Client, parse_uris};
pub use table::{Column, Registered, Table};
pub use thrift::{Struct, Value};
