//! The only list of connectors.

use tailrace_core::plan::Registry;

/// Every component in this build.
pub fn registry() -> Registry {
    let mut registry = Registry::default();
    tailrace_debug::register(&mut registry);
    tailrace_channel::register(&mut registry);
    #[cfg(feature = "doris")]
    tailrace_doris::register(&mut registry);
    #[cfg(feature = "elasticsearch")]
    tailrace_elasticsearch::register(&mut registry);
    tailrace_file_sinks::register(&mut registry);
    tailrace_file_sources::register(&mut registry);
    tailrace_http::register(&mut registry);
    #[cfg(feature = "iceberg")]
    tailrace_iceberg::register(&mut registry);
    tailrace_builtin_interceptors::register(&mut registry);
    #[cfg(feature = "jdbc")]
    tailrace_jdbc::register(&mut registry);
    #[cfg(feature = "kafka")]
    tailrace_kafka::register(&mut registry);
    tailrace_syslog_netcat_beats::register(&mut registry);
    #[cfg(feature = "paimon")]
    tailrace_paimon::register(&mut registry);
    #[cfg(feature = "rocketmq")]
    tailrace_rocketmq::register(&mut registry);
    tailrace_avro_thrift::register(&mut registry);
    #[cfg(feature = "script")]
    tailrace_script::register(&mut registry);
    #[cfg(feature = "stateful")]
    tailrace_stateful::register(&mut registry);
    registry
}
