//! From the Java client's property names to librdkafka's.
//!
//! Only listed names pass. The two clients share some names that mean different things, and
//! librdkafka has others that load plug-ins or run commands.

use std::collections::BTreeMap;

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use tailrace_core::settings::{Settings, Severity};

use super::fit;

/// What a client does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Producer,
    Consumer,
}

impl Role {
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Producer => "kafka.producer.",
            Self::Consumer => "kafka.consumer.",
        }
    }

    /// Where librdkafka's default is not Java's, or would cost speed or memory.
    fn defaults(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Producer => &[
                // Otherwise librdkafka does not ask our partitioner about records without a key.
                ("sticky.partitioning.linger.ms", "0"),
                ("message.max.bytes", "1048576"),
                ("queue.buffering.max.kbytes", "32768"),
                ("delivery.timeout.ms", "120000"),
                ("delivery.report.only.error", "true"),
            ],
            Self::Consumer => &[
                ("session.timeout.ms", "10000"),
                ("socket.timeout.ms", "30000"),
                ("check.crcs", "true"),
                ("queued.max.messages.kbytes", "16384"),
                ("fetch.queue.backoff.ms", "5"),
            ],
        }
    }
}

const COMMON: &str = "client.id client.rack client.dns.lookup connections.max.idle.ms \
    reconnect.backoff.ms reconnect.backoff.max.ms retry.backoff.ms retry.backoff.max.ms \
    socket.connection.setup.timeout.ms allow.auto.create.topics";
const PRODUCER: &str = "batch.size compression.type delivery.timeout.ms enable.idempotence linger.ms retries \
    max.in.flight.requests.per.connection request.timeout.ms transaction.timeout.ms";
const CONSUMER: &str = "check.crcs fetch.max.bytes fetch.min.bytes group.instance.id group.protocol \
    heartbeat.interval.ms isolation.level max.partition.fetch.bytes max.poll.interval.ms session.timeout.ms";
/// Settings whose job Tailrace does itself.
const MANAGED: &str = "bootstrap.servers enable.auto.commit auto.commit.interval.ms max.poll.records \
    max.block.ms key.serializer value.serializer key.deserializer value.deserializer";

/// What the names start with that only time a login.
const LOGIN_TUNING: [&str; 5] =
    ["sasl.kerberos.", "sasl.login.refresh.", "sasl.login.retry.", "sasl.login.connect.", "sasl.login.read."];

enum Verdict {
    /// It suits a client of any role.
    Common(String, String),
    Own(String, String),
    Managed,
    /// Running without it would drop a protection or change where events go.
    Refused,
    Unknown,
}

fn translate(role: Role, name: &str, value: &str) -> Verdict {
    use Role::{Consumer, Producer};
    let among = |names: &str| names.split_whitespace().any(|listed| listed == name);
    let own = |name: &str, value: &str| Verdict::Own(name.to_owned(), value.to_owned());
    let common = |name: &str, value: &str| Verdict::Common(name.to_owned(), value.to_owned());
    let class = value.rsplit('.').next().unwrap_or_default();
    match (role, name) {
        (_, "connections.max.idle.ms") if value == "-1" => common(name, "0"),
        // Under Java's name librdkafka only expires its cache, and would not look for new partitions.
        (_, "metadata.max.age.ms") => common("topic.metadata.refresh.interval.ms", value),
        _ if among(COMMON) => common(name, value),
        (_, "send.buffer.bytes" | "receive.buffer.bytes") => {
            common(&format!("socket.{name}"), if value == "-1" { "0" } else { value })
        }
        (Producer, _) if among(PRODUCER) => own(name, value),
        (Consumer, _) if among(CONSUMER) => own(name, value),
        (Producer, "max.request.size") => own("message.max.bytes", value),
        (Producer, "buffer.memory") => {
            let kib = value.parse::<u64>().map_or(value.to_owned(), |bytes| bytes.div_ceil(1024).to_string());
            own("queue.buffering.max.kbytes", &kib)
        }
        (Producer, "partitioner.class") if class == "DefaultPartitioner" => Verdict::Managed,
        (Consumer, "fetch.max.wait.ms") => own("fetch.wait.max.ms", value),
        (Consumer, "request.timeout.ms") => own("socket.timeout.ms", value),
        (Consumer, "partition.assignment.strategy") => {
            match value.split(',').next().and_then(|first| first.trim().rsplit('.').next()) {
                Some("RangeAssignor") => own(name, "range"),
                Some("RoundRobinAssignor") => own(name, "roundrobin"),
                Some("CooperativeStickyAssignor") => own(name, "cooperative-sticky"),
                _ => Verdict::Unknown,
            }
        }
        (_, "ssl.endpoint.identification.algorithm") if value.eq_ignore_ascii_case("https") => {
            Verdict::Managed
        }
        // These two versions are all that the built-in OpenSSL offers.
        (_, "ssl.protocol" | "ssl.enabled.protocols") if value == "TLS" || value.contains("TLSv1.2") => {
            Verdict::Managed
        }
        _ if among(MANAGED) && (!name.ends_with("serializer") || value.starts_with("org.apache.kafka.")) => {
            Verdict::Managed
        }
        (_, "sasl.login.callback.handler.class")
            if class == "OAuthBearerLoginCallbackHandler" && value.starts_with("org.apache.kafka.") =>
        {
            Verdict::Managed
        }
        _ if LOGIN_TUNING.iter().any(|area| name.starts_with(area)) => Verdict::Unknown,
        _ if among(MANAGED) || among("partitioner.class interceptor.classes transactional.id") => {
            Verdict::Refused
        }
        _ if ["ssl.", "sasl.", "security."].iter().any(|area| name.starts_with(area)) => Verdict::Refused,
        _ => Verdict::Unknown,
    }
}

/// Returns the properties of the role, and adds those that suit any client to `common`.
pub fn configure(
    settings: &mut Settings,
    role: Role,
    common: &mut BTreeMap<String, String>,
) -> BTreeMap<String, String> {
    let mut own: BTreeMap<_, _> =
        role.defaults().iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    for (name, value) in [
        ("client.id", "tailrace"),
        ("allow.auto.create.topics", "true"),
        ("reconnect.backoff.max.ms", "1000"),
        ("enable.metrics.push", "false"),
    ] {
        common.insert(name.to_owned(), value.to_owned());
    }
    let help = "A setting of the Java client. One that cannot be translated is named.";
    for (name, value) in settings.family(&format!("{}<property>", role.prefix()), help) {
        let key = format!("{}{name}", role.prefix());
        let (properties, name, value) = match translate(role, &name, &value) {
            Verdict::Common(name, value) => (&mut *common, name, value),
            Verdict::Own(name, value) => (&mut own, name, value),
            Verdict::Managed => {
                let message = format!("{key} has no effect: Tailrace sees to that");
                settings.report(Severity::Notice, &key, message);
                continue;
            }
            Verdict::Refused => {
                let help = match &*name {
                    "transactional.id" => "set exactlyOnce = true instead",
                    _ => "remove it if you can do without what it asks for",
                };
                settings.error(&key, format!("{key} cannot be translated for this Kafka client")).help(help);
                continue;
            }
            Verdict::Unknown => {
                settings
                    .warn(&key, format!("{key} cannot be translated for this Kafka client, and is ignored"));
                continue;
            }
        };
        let value = fit::alone(&name, value);
        match ClientConfig::new().set(&name, &value).create_native_config() {
            Err(KafkaError::ClientConfig(_, why, ..)) => _ = settings.error(&key, format!("{key}: {why}")),
            _ => _ = properties.insert(name, value),
        }
    }
    own
}
