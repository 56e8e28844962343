//! The exec, seq and stress sources and the logger and null sinks.
