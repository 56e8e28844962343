//! Tests against other people's programs: Flume, Hadoop, the JDK. Run them with `cargo xtask interop [FILTER]`.
//! One module for each topic.

mod http;
mod java;
mod differential;
mod peers;
mod rpc;
mod credentials;
mod moving_in;
mod hdfs;
mod formats;
mod listeners;
mod logrotate;
#[cfg(feature = "kafka")]
mod kafka;
