//! The channel's keys.

use std::sync::Arc;
use std::time::Duration;

use tailrace_channel::{Acceptance, Config};
use tailrace_core::channel::ChannelContext;
use tailrace_core::plan::{Broker, ChannelPlan, Component, Delivery, Measure, writer_name};
use tailrace_core::settings::Settings;
use tailrace_disk::OsDisk;

use super::KafkaChannel;
use super::group::Group;
use crate::decode::Decoding;
use crate::reader::{Reset, Subscription, Topics};
use crate::sink::{Encoding, check_topic};
use crate::{client, sink};

pub const COMPONENT: Component<ChannelPlan> = Component {
    name: "kafka",
    classes: &["org.apache.flume.channel.kafka.KafkaChannel"],
    summary: "Keeps events in a Kafka topic, whose partitions the agents of a group divide.",
    configure,
};

fn configure(settings: &mut Settings) -> ChannelPlan {
    const DEFAULT: &str = "flume-channel";
    let servers = client::servers(settings, &["brokerList"], None);
    let key = settings.key("kafka.topic", "The topic.").alias("topic").shown_default(DEFAULT);
    let topic = key.parsed("text", |text| check_topic(text).map(str::to_owned)).unwrap_or(DEFAULT.to_owned());
    let help =
        "Values are Flume's Avro records. If false they are bodies, and only the header `key` survives.";
    let flume_format = settings.key("parseAsFlumeEvent", help).flag(true);
    let encoding = Encoding::configure(settings, topic.clone(), flume_format);
    // Clients wait for this checkpoint before they are acknowledged.
    let writer = sink::plan(settings, &servers, encoding, Duration::from_millis(100));

    let smallest = settings.key("readSmallestOffset", "The old form of `auto.offset.reset`.").flag(true);
    let (topics, decoding) = (Topics::Named(vec![topic]), Decoding { flume_format, ..Decoding::default() });
    let reset = if smallest { Reset::Earliest } else { Reset::Latest };
    let subscription = Arc::new(Subscription::configure(settings, &servers, topics, decoding, reset));
    settings.no_effect("kafka.pollTimeout", "records are taken as they arrive");
    for key in ["capacity", "transactionCapacity"] {
        settings.no_effect(key, "the topic's retention decides what the channel holds");
    }

    let help = "The folder of the journal: positions, commits, and events on their way to Kafka.";
    let dir = settings.key("journalDir", help).shown_default("as for a memory channel").optional();
    let help = "The most events that wait in the journal for Kafka. Then sources wait.";
    let capacity = settings.key("journalCapacity", help).within(1..=u64::MAX, 50_000);
    let keep_alive =
        settings.key("keep-alive", "How long a client's events wait for room in the journal.").seconds(3);
    let mut journal = Config::file(Vec::from_iter(dir));
    let key = settings.key("deadLetterCapacity", "The most dead letters.");
    journal.dead_letter_capacity = key.within(1..=u64::MAX, journal.dead_letter_capacity);
    let journal = Config {
        acceptance: Acceptance::Released,
        capacity,
        segment_bytes: 16 << 20,
        taken_bytes: 64 << 20,
        minimum_free_bytes: 32 << 20,
        ..journal
    };
    let local = journal.plan(Arc::new(OsDisk), u64::MAX, keep_alive);
    let broker = Broker {
        put_repeats: (writer.delivery != Delivery::ExactlyOnce)
            .then_some("without exactlyOnce the channel sends its last events again after a crash"),
        take_repeats: subscription.repeats(),
        promise: "events reach the topic once, for readers with read_committed",
        alternative: "read the topic with a kafka source into a file channel",
        flume_counters: &[
            ("KafkaEventGetTimer", Measure::Zero),
            ("KafkaEventSendTimer", Measure::BusyMillis),
            ("KafkaCommitTimer", Measure::SinksCommitMillis),
            ("RollbackCount", Measure::Failures),
        ],
        writer,
    };
    let open_journal = local.open.clone();
    let open = move |context: ChannelContext| {
        let writer = writer_name(&context.name);
        let opened_unix_millis = context.host.unix_millis();
        let (journal, subscription) = (open_journal(context)?, subscription.clone());
        let group = Group {
            journal,
            subscription,
            opened_unix_millis,
            tally: Default::default(),
            state: Default::default(),
        };
        Ok(Box::new(KafkaChannel { group: Arc::new(group), writer, saved: Default::default() }) as _)
    };
    let limit_keys = &["journalCapacity", "keep-alive", "deadLetterCapacity"];
    ChannelPlan { broker: Some(broker), open: Arc::new(open), limit_keys, ..local }
}
