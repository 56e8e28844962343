//! `cargo xtask crash`: what survives `kill -9`.

mod columnar;
mod consumer;
pub mod databases;
mod hdfs;
mod iceberg;
mod kafka;
mod kafka_cluster;
mod kills;
mod ledger;
pub mod local;
mod paimon;
mod relay;
mod rocketmq;
mod s3;
mod soak;
mod stateful;
mod tiers;
pub mod usual;

use tailrace_testkit::s3::Server;

use self::usual::Arrival;
use crate::scenario::Scenario;

/// Every crash run. The first is the default.
pub const ALL: &[Scenario] = &[
    Scenario::text("file", 1_000_000, |run| local::fifty_kills(run, ""))
        .about("50 kills of the reference flow"),
    Scenario::text("rolls", 1_000_000, |run| local::fifty_kills(run, local::ROLLS))
        .about("50 kills with a roll every 500 kB and a checkpoint every 5 ms"),
    Scenario::text("memory", 1_000_000, |run| local::fifty_kills(run, local::MEMORY))
        .about("50 kills with a default memory channel"),
    Scenario::text("hdfs", 1_000_000, hdfs::run)
        .about("10 kills and a NameNode restart while writing to HDFS"),
    Scenario::json("parquet-orc", columnar::LINES, columnar::run)
        .about("two Hive tables on HDFS: file sizes at 5,000 events/s, then 20 kills; Spark reads them"),
    Scenario::text("tiers", 1_000_000, tiers::hop)
        .about("20 kills over an edge with two competing avro sinks and its collector, and 10 lost replies"),
    Scenario::text("collector-down", 1_000_000, tiers::collector_down)
        .about("one of two collectors dies for good"),
    Scenario::text("kafka-sink", 1_000_000, kafka::sink)
        .about("taildir to Kafka with exactlyOnce: 20 kills and a broker's"),
    Scenario::text("kafka-channel", 1_000_000, kafka::channel).about("the same into a Kafka channel"),
    Scenario::text("kafka-source", 1_000_000, kafka::source)
        .about("Kafka to a file channel to gzip: 20 kills and a broker's"),
    Scenario::text("kafka-takeover", 1_000_000, kafka::three_agents)
        .about("three agents on a Kafka channel: one dies, one freezes"),
    Scenario::text("kafka-brokers", 120_000, kafka_cluster::three_brokers)
        .about("exactly once into and out of three brokers that die and freeze; then an unclean election"),
    Scenario::text("kafka-2", 60_000, kafka_cluster::old_broker)
        .about("the same flows and a broker's kill on Kafka 2.4; then a relay with only Flume's rights"),
    Scenario::text("soak", 30 * 60 * soak::RATE, soak::run)
        .about("30 minutes of rotation, reloads and kills; memory, descriptors and disk stay flat"),
    Scenario::text("usual-taildir", 1_000_000, |run| usual::crash(run, usual::TAILDIR, Arrival::Appended))
        .about("30 kills of taildir, a default memory channel and default rolls"),
    Scenario::text("usual-tail", 1_000_000, |run| usual::crash(run, usual::TAIL, Arrival::Appended))
        .about("the same with `exec` and `tail -F`"),
    Scenario::text("usual-spooldir", 1_000_000, |run| usual::crash(run, usual::SPOOLDIR, Arrival::Spooled))
        .about("the same with spooldir"),
    Scenario::json("iceberg", 1_000_000, iceberg::sqlite)
        .about("JSON into a SQLite catalog: 30 kills, also in commits and merges"),
    Scenario::json("iceberg-rest", 1_000_000, iceberg::rest)
        .about("the same into a REST catalog that drops replies to applied commits"),
    Scenario::json("iceberg-kafka", 1_000_000, iceberg::three_agents)
        .about("three agents on a Kafka channel: one dies, one freezes"),
    Scenario::text("s3-minio", 2_000_000, |run| s3::crash(run, Server::Minio))
        .about("20 kills, half of them during uploads, and a server restart while writing to MinIO"),
    Scenario::text("s3-seaweed", 2_000_000, |run| s3::crash(run, Server::Seaweed))
        .about("the same on SeaweedFS"),
    Scenario::text("ledger", 200_000, ledger::judge).about(
        "20 kills with filters, fan-out, dead letters and a replay; the ledger against input and output",
    ),
    Scenario::text("postgres", 500_000, databases::postgres)
        .about("taildir to PostgreSQL: 10 kills and the server's"),
    Scenario::text("mariadb", 500_000, databases::mariadb)
        .about("taildir to MariaDB: 10 kills and the server's"),
    Scenario::text("opensearch", 500_000, databases::opensearch)
        .about("taildir to OpenSearch: 10 kills and the node's"),
    Scenario::text("doris-model", 500_000, databases::doris)
        .about("taildir to a model of Doris that drops answers: 10 kills and an outage"),
    Scenario::text("stateful", 1_000_000, stateful::run)
        .about("20 kills of dedup and window, beside a run with none"),
    Scenario::text("paimon-append", 500_000, |run| paimon::into_table(run, ""))
        .about("taildir to a Paimon append table: 10 kills"),
    Scenario::text("paimon-keyed", 500_000, |run| paimon::into_table(run, paimon::KEYED))
        .about("taildir to a Paimon table with a primary key and a changelog: 10 kills"),
    Scenario::text("rocketmq-sink", 500_000, |run| rocketmq::with_broker(run, rocketmq::sink))
        .about("taildir to RocketMQ: 10 kills and a broker's"),
    Scenario::text("rocketmq-source", 500_000, |run| rocketmq::with_broker(run, rocketmq::source))
        .about("RocketMQ to a file channel to text: 10 kills and a broker's"),
];
