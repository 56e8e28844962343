//! Finding the component that a `type` names, and saying what to do when there is none.

use std::fmt;

use tailrace_core::plan::{Component, Registry};
use tailrace_core::settings::{Declaration, Settings};

use crate::suggest::nearest;

/// The part that a component plays.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Source,
    Channel,
    Sink,
    Interceptor,
    Filter,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Source => "source",
            Self::Channel => "channel",
            Self::Sink => "sink",
            Self::Interceptor => "interceptor",
            Self::Filter => "config filter",
        })
    }
}

/// The components that a Cargo feature adds: the name, the end of Flume's class name, and the feature.
const OPTIONAL: &[(Kind, &str, Option<&str>, &str)] = {
    use Kind::{Channel, Interceptor, Sink, Source};
    &[
        (Source, "kafka", Some("KafkaSource"), "kafka"),
        (Source, "rocketmq", None, "rocketmq"),
        (Channel, "kafka", Some("KafkaChannel"), "kafka"),
        (Sink, "doris", None, "doris"),
        (Sink, "elasticsearch", Some("ElasticSearchSink"), "elasticsearch"),
        (Sink, "iceberg", None, "iceberg"),
        (Sink, "jdbc", None, "jdbc"),
        (Sink, "kafka", Some("KafkaSink"), "kafka"),
        (Sink, "paimon", None, "paimon"),
        (Sink, "rocketmq", None, "rocketmq"),
        (Interceptor, "dedup", None, "stateful"),
        (Interceptor, "script", None, "script"),
        (Interceptor, "window", None, "stateful"),
    ]
};

/// Flume's components that Tailrace lacks: the alias, the end of the class name, and what to use.
/// The registry is asked first, so a row stops mattering when its component is added.
const LACKING: &[(Kind, &str, &str, &str)] = {
    use Kind::{Channel, Interceptor, Sink, Source};
    const HOP_IN: &str = "keep a Flume agent for this source and point its avro sink at an avro source here";
    const HOP_OUT: &str =
        "use an avro sink that feeds a Flume agent with this sink, or write files with the hdfs sink";
    &[
        (Source, "jms", "JMSSource", HOP_IN),
        (Source, "scribe", "ScribeSource", "send to the thrift or http source"),
        (Source, "twitter", "TwitterSource", "run a client with the exec source, or post to the http source"),
        (Source, "stress", "StressSource", "generate events with the seq source"),
        (Source, "avro_legacy", "AvroLegacySource", "use the avro source, with senders newer than Flume 0.9"),
        (
            Source,
            "thrift_legacy",
            "ThriftLegacySource",
            "use the thrift source, with senders newer than Flume 0.9",
        ),
        (Channel, "pseudo_txn", "PseudoTxnMemoryChannel", "use the memory channel"),
        (Sink, "hive", "HiveSink", "write the table's partition folders with the hdfs sink"),
        (Sink, "irc", "IRCSink", "post to a chat webhook with the http sink"),
        (Sink, "hbase", "HBaseSink", HOP_OUT),
        (Sink, "hbase2", "HBase2Sink", HOP_OUT),
        (Sink, "asynchbase", "AsyncHBaseSink", HOP_OUT),
        (Sink, "kudu", "KuduSink", HOP_OUT),
        (Sink, "kite", "DatasetSink", "write Avro files with the hdfs sink"),
        (
            Sink,
            "morphline_solr",
            "MorphlineSolrSink",
            "shape events with the script interceptor and post them with the http sink",
        ),
        (
            Sink,
            "morphline",
            "MorphlineSink",
            "shape events with the script interceptor and write them with the hdfs sink",
        ),
        (
            Interceptor,
            "morphline",
            "MorphlineInterceptor$Builder",
            "rewrite the morphline for the script interceptor",
        ),
    ]
};

/// Reads `type` and returns the component that it names, or reports why there is none.
pub fn find<'a, P>(
    kind: Kind,
    components: &'a [Component<P>],
    settings: &mut Settings,
) -> Option<&'a Component<P>> {
    let written: String =
        settings.key("type", "Set it to the component's name or Java class.").needed().optional()?;
    let named = |name: &str| components.iter().find(|c| c.is_called(name));
    if let Some(component) = named(&written) {
        return Some(component);
    }
    if report_missing_feature(kind, &written, settings) {
        return None;
    }
    let names = || components.iter().map(|component| component.name);
    let all = names().collect::<Vec<_>>().join(", ");
    let lacking =
        LACKING.iter().find(|(of, alias, class, _)| *of == kind && means(&written, alias, Some(class)));
    let classes = components.iter().flat_map(|component| component.classes).copied();
    let meant =
        nearest(&written, names().chain(classes.clone())).or(nearest(&format!("{written}$Builder"), classes));
    let unknown = format!("there is no {kind} of type \"{written}\"");
    let (message, help) = match (lacking, meant) {
        (Some((_, alias, _, instead)), _) => {
            (format!("Tailrace does not have Flume's {alias} {kind} ({written})"), (*instead).to_owned())
        }
        _ if written.contains(" #") || written.contains("\t#") => {
            (unknown, crate::lint::TRAILING_COMMENT.to_owned())
        }
        (_, Some(meant)) => (unknown, format!("did you mean \"{meant}\"?")),
        _ if written.contains('.') => (
            format!("{written} is a Java class, which Tailrace cannot run"),
            format!(
                "name a built-in {kind} that does its job in a file passed with --class-map, such as:\n{}\nthe built-in types are {all}",
                example_entry(&written, kind)
            ),
        ),
        _ => (unknown, format!("the types are {all}")),
    };
    settings.error("type", message).help(help);
    None
}

/// If `written` names a component that a Cargo feature adds, reports which feature and returns true.
fn report_missing_feature(kind: Kind, written: &str, settings: &mut Settings) -> bool {
    let found = OPTIONAL.iter().find(|(of, name, class, _)| *of == kind && means(written, name, *class));
    let Some((_, name, _, feature)) = found else { return false };
    settings
        .error(
            "type",
            format!("the {name} {kind} needs the feature \"{feature}\", which this build leaves out"),
        )
        .help(format!("use a build that was made with --features {feature}"));
    true
}

fn means(written: &str, alias: &str, class: Option<&str>) -> bool {
    let is_class =
        |class| written.starts_with("org.apache.flume.") && written.ends_with(&format!(".{class}"));
    alias.eq_ignore_ascii_case(written) || class.is_some_and(is_class)
}

/// A class map entry for the built-in that most often replaces a class of this kind.
fn example_entry(class: &str, kind: Kind) -> String {
    let settings: &[&str] = match kind {
        Kind::Interceptor => &["type = json_header", "timeField = ts"],
        Kind::Source => &["type = taildir", "filegroups = f1", "filegroups.f1 = /var/log/app/.*log"],
        Kind::Channel => &["type = file"],
        Kind::Sink => &["type = file_roll", "sink.directory = /var/log/collected"],
        Kind::Filter => &["type = external", "command = /usr/local/bin/get-secret"],
    };
    settings.iter().map(|setting| format!("  {class}.{setting}")).collect::<Vec<_>>().join("\n")
}

/// A component and the keys that it declares.
pub struct Described {
    pub kind: Kind,
    pub name: &'static str,
    pub classes: &'static [&'static str],
    pub summary: &'static str,
    pub keys: Vec<Declaration>,
}

impl Described {
    fn new<P>(kind: Kind, component: &Component<P>) -> Self {
        let Component { name, classes, summary, configure } = *component;
        let mut settings = Settings::default();
        configure(&mut settings);
        Self { kind, name, classes, summary, keys: settings.declarations }
    }
}

/// Every component of a build.
pub fn describe(registry: &Registry) -> Vec<Described> {
    fn each<P>(kind: Kind, components: &[Component<P>]) -> Vec<Described> {
        let mut described: Vec<_> =
            components.iter().map(|component| Described::new(kind, component)).collect();
        described.sort_by_key(|component| component.name.to_ascii_lowercase());
        described
    }
    let kinds = [
        each(Kind::Source, &registry.sources),
        each(Kind::Interceptor, &registry.interceptors),
        each(Kind::Channel, &registry.channels),
        each(Kind::Sink, &registry.sinks),
        each(Kind::Filter, &crate::filters::FILTERS),
    ];
    kinds.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_component_that_the_build_leaves_out_names_its_feature() {
        for (kind, written, feature) in [
            (Kind::Source, "rocketmq", "rocketmq"),
            (Kind::Channel, "org.apache.flume.channel.kafka.KafkaChannel", "kafka"),
            (Kind::Sink, "doris", "doris"),
            (Kind::Sink, "org.apache.flume.sink.elasticsearch.ElasticSearchSink", "elasticsearch"),
            (Kind::Sink, "Iceberg", "iceberg"),
            (Kind::Sink, "JDBC", "jdbc"),
            (Kind::Sink, "paimon", "paimon"),
            (Kind::Sink, "rocketmq", "rocketmq"),
            (Kind::Interceptor, "dedup", "stateful"),
            (Kind::Interceptor, "window", "stateful"),
        ] {
            let mut settings = Settings::of([("type", written)]);
            assert!(find::<()>(kind, &[], &mut settings).is_none());
            let [problem] = &settings.problems[..] else { panic!("{:?}", settings.problems) };
            assert!(problem.message.contains(&format!("needs the feature \"{feature}\"")), "{problem:?}");
        }
    }
}
