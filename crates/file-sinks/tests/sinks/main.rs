//! The sinks, driven as the runtime drives them.

mod crashes;
mod driver;
mod file_roll;
mod paths;
mod rolls;
