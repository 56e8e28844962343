//! Tests against other people's programs: Flume, Hadoop, the JDK. Run them with `cargo xtask interop [FILTER]`.
//! One module for each topic.

mod credentials;
mod differential;
mod formats;
mod hdfs;
mod http;
mod java;
#[cfg(feature = "kafka")]
mod kafka;
mod listeners;
mod logrotate;
mod moving_in;
mod peers;
mod rpc;
