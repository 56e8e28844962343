//! The only list of connectors.

use tailrace_core::plan::Kind::{Channel, Interceptor, Sink, Source};
use tailrace_core::plan::{Optional, Registry};

/// Every component in this build.
pub fn registry() -> Registry {
    let mut registry = Registry { optional: OPTIONAL, ..Registry::default() };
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

/// What each feature adds. A build without the feature lacks the crate that declares the component, so the name
/// stands here, and `check` can say which feature is missing.
const OPTIONAL: &[Optional] = &[
    Optional { kind: Source, name: "kafka", class: Some("KafkaSource"), feature: "kafka" },
    Optional { kind: Source, name: "rocketmq", class: None, feature: "rocketmq" },
    Optional { kind: Channel, name: "kafka", class: Some("KafkaChannel"), feature: "kafka" },
    Optional { kind: Sink, name: "doris", class: None, feature: "doris" },
    Optional {
        kind: Sink,
        name: "elasticsearch",
        class: Some("ElasticSearchSink"),
        feature: "elasticsearch",
    },
    Optional { kind: Sink, name: "iceberg", class: None, feature: "iceberg" },
    Optional { kind: Sink, name: "jdbc", class: None, feature: "jdbc" },
    Optional { kind: Sink, name: "kafka", class: Some("KafkaSink"), feature: "kafka" },
    Optional { kind: Sink, name: "paimon", class: None, feature: "paimon" },
    Optional { kind: Sink, name: "rocketmq", class: None, feature: "rocketmq" },
    Optional { kind: Interceptor, name: "dedup", class: None, feature: "stateful" },
    Optional { kind: Interceptor, name: "script", class: None, feature: "script" },
    Optional { kind: Interceptor, name: "window", class: None, feature: "stateful" },
];

#[cfg(test)]
mod tests {
    use tailrace_core::plan::{Component, Kind};

    use super::*;

    #[test]
    fn each_optional_component_is_declared_under_that_name_and_class() {
        fn has<P>(components: &[Component<P>], Optional { name, class, .. }: &Optional) -> bool {
            let is_class = |full: &&str| full.rsplit('.').next() == *class;
            components
                .iter()
                .any(|it| it.name == *name && (class.is_none() || it.classes.iter().any(is_class)))
        }
        let registry = registry();
        for optional in OPTIONAL {
            let is_built = match optional.feature {
                "doris" => cfg!(feature = "doris"),
                "elasticsearch" => cfg!(feature = "elasticsearch"),
                "iceberg" => cfg!(feature = "iceberg"),
                "jdbc" => cfg!(feature = "jdbc"),
                "kafka" => cfg!(feature = "kafka"),
                "paimon" => cfg!(feature = "paimon"),
                "rocketmq" => cfg!(feature = "rocketmq"),
                "script" => cfg!(feature = "script"),
                "stateful" => cfg!(feature = "stateful"),

                other => panic!("there is no feature {other}"),
            };
            let is_declared = match optional.kind {
                Source => has(&registry.sources, optional),
                Channel => has(&registry.channels, optional),
                Sink => has(&registry.sinks, optional),
                Interceptor => has(&registry.interceptors, optional),
                Kind::Filter => false,
            };
            assert_eq!(is_declared, is_built, "{optional:?}");
        }
    }
}
