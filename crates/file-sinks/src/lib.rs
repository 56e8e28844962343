//! The hdfs and file_roll sinks.
