//! The file and memory channels and the log under them.
