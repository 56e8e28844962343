//! The sinks, driven as the runtime drives them.

mod crashes;
mod driver;
mod file_roll;
mod flume_output;
mod paths;
mod rolls;
#[cfg(feature = "columnar")]
mod table_servers;
#[cfg(feature = "columnar")]
mod tables;
