//! Flume's components that Tailrace does not have in any build.

use tailrace_core::plan::Kind;

/// The kind, the alias, the end of the class name, and what to use instead. The registry is asked first, so a
/// row stops mattering when its component is added.
pub const LACKING: &[(Kind, &str, &str, &str)] = {
    use Kind::{Channel, Interceptor, Sink, Source};
    const HOP_IN: &str = "keep a Flume agent for this source and point its avro sink at an avro source here";
    const HOP_OUT: &str =
        "use an avro sink that feeds a Flume agent with this sink, or write files with the hdfs sink";
    const NEW_THRIFT: &str = "use the thrift source, with senders newer than Flume 0.9";
    const SCRIPT: &str = "rewrite the morphline for the script interceptor";
    const SCRIPT_TO_HTTP: &str = "shape events with the script interceptor and post them with the http sink";
    const SCRIPT_TO_HDFS: &str = "shape events with the script interceptor and write them with the hdfs sink";
    const HIVE: &str = "fill the table with the hdfs sink, hdfs.fileType = ORC and hive.table; see \"Moving from \
                        Flume's Hive sink\" in docs/parquet-orc.md";
    &[
        (Source, "jms", "JMSSource", HOP_IN),
        (Source, "scribe", "ScribeSource", "send to the thrift or http source"),
        (Source, "twitter", "TwitterSource", "run a client with the exec source, or post to the http source"),
        (Source, "avro_legacy", "AvroLegacySource", "use the avro source, with senders newer than Flume 0.9"),
        (Source, "thrift_legacy", "ThriftLegacySource", NEW_THRIFT),
        (Channel, "pseudo_txn", "PseudoTxnMemoryChannel", "use the memory channel"),
        (Sink, "hive", "HiveSink", HIVE),
        (Sink, "irc", "IRCSink", "post to a chat webhook with the http sink"),
        (Sink, "hbase", "HBaseSink", HOP_OUT),
        (Sink, "hbase2", "HBase2Sink", HOP_OUT),
        (Sink, "asynchbase", "AsyncHBaseSink", HOP_OUT),
        (Sink, "kudu", "KuduSink", HOP_OUT),
        (Sink, "kite", "DatasetSink", "write Avro files with the hdfs sink"),
        (Sink, "morphline_solr", "MorphlineSolrSink", SCRIPT_TO_HTTP),
        (Sink, "morphline", "MorphlineSink", SCRIPT_TO_HDFS),
        (Interceptor, "morphline", "MorphlineInterceptor$Builder", SCRIPT),
    ]
};
