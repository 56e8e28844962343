//! Tests against other people's programs: Flume, Hadoop, the JDK. Run them with `cargo xtask interop [FILTER]`.
//! One module for each topic.

#[cfg(feature = "iceberg")]
mod catalogs;
#[cfg(feature = "columnar")]
mod columnar;
mod credentials;
mod dashboard;
mod differential;
#[cfg(feature = "elasticsearch")]
mod elasticsearch;
mod faults;
mod formats;
mod hdfs;
mod http;
#[cfg(feature = "iceberg")]
mod iceberg;
#[cfg(feature = "iceberg")]
mod iceberg_upkeep;
mod java;
#[cfg(feature = "jdbc")]
mod jdbc;
#[cfg(feature = "kafka")]
mod kafka;
mod listeners;
mod logrotate;
mod monitoring;
mod moving_in;
mod peers;
mod release;
#[cfg(feature = "rocketmq")]
mod rocketmq;
#[cfg(feature = "iceberg")]
mod row_formats;
mod rpc;
#[cfg(feature = "s3")]
mod s3;
#[cfg(all(feature = "iceberg", feature = "kafka"))]
mod shipping;
#[cfg(all(feature = "kafka", feature = "rocketmq"))]
mod source_suite;
