//! The avro and thrift sources and sinks.
