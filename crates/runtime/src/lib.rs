//! Drives sources and sinks, and owns the commit protocol.
