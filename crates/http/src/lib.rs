//! The http source and sink.
