//! Tests against other people's programs: Flume, Hadoop, the JDK. Run them with `cargo xtask interop [FILTER]`.
//! One module for each topic.

mod peers;
