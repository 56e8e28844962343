//! Iceberg catalogs on loopback: Iceberg's own REST server, and the Hive Metastore.

mod hive;
mod rest;

pub use hive::{Hive, HiveVersion};
pub use rest::Rest;
