//! The suite against the file sinks, and against sinks that are broken on purpose.

mod broken;
mod files;
