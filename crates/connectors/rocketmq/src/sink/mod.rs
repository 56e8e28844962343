//! The sink. A write returns once brokers have acknowledged every message, so it needs no intent.

mod encode;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use encode::{Encoding, Message};
use tailrace_core::channel::Destination;
use tailrace_core::plan::{Component, SinkPlan};
use tailrace_core::settings::Settings;
use tailrace_core::sink::{AtLeastOnce, Recorder, SinkContext};
use tailrace_core::{Batch, ErrorKind, Fate, Result};

use crate::client::{Client, Cluster, Queue, Reply, Request, ask, check_name, code};

/// The most in one batch request.
const BATCH_BYTES: usize = 512 << 10;

pub const COMPONENT: Component<SinkPlan> = Component {
    name: "rocketmq",
    classes: &[],
    summary: "Writes to a RocketMQ topic, at least once.",
    configure,
};

fn configure(settings: &mut Settings) -> SinkPlan {
    let cluster = Cluster::configure(settings);
    let key = settings.key("producerGroup", "The name that brokers know this producer by.");
    let group = key.shown_default("tailrace").parsed("text", check_name).unwrap_or_else(|| "tailrace".into());
    let encoding = Encoding::configure(settings);
    let interval = settings.checkpoint_interval(Duration::from_millis(200));
    settings.no_effect("batchSize", "events are sent as they are taken, in requests of up to 512 KiB");
    let address = format!("{}/{}", cluster.name_servers.join(";"), cluster.topic);
    let open = move |context: SinkContext| {
        let (client, turn) = (Client::open(&cluster)?, context.host.random() as usize);
        Ok(RocketSink { client, group: group.clone(), encoding: encoding.clone(), context, turn })
    };
    SinkPlan::at_least_once(Destination { kind: "rocketmq".into(), address }, interval, open)
}

struct RocketSink {
    client: Client,
    group: String,
    encoding: Encoding,
    context: SinkContext,
    /// Chooses the queue of the next messages without a key.
    turn: usize,
}

impl AtLeastOnce for RocketSink {
    fn write(&mut self, batch: &Batch, recorder: &mut dyn Recorder) -> Result<()> {
        self.client.refresh();
        let queues = self.client.route.writable.len().max(1);
        let mut lanes: BTreeMap<Option<usize>, Vec<Message<'_>>> = BTreeMap::new();
        let (mut empty, mut reserved) = (0, 0);
        for event in batch.iter() {
            match self.encoding.message(event) {
                _ if self.encoding.is_blank(event) => empty += 1,
                Ok(message) => {
                    reserved += message.reserved_headers;
                    let lane = message.key_hash.map(|hash| hash as usize % queues);
                    lanes.entry(lane).or_default().push(message);
                }
                Err(reason) => recorder.reject(event, &reason),
            }
        }
        for (lane, messages) in &lanes {
            for part in cut(messages, BATCH_BYTES.min(self.encoding.max_bytes)) {
                self.turn = self.turn.wrapping_add(1);
                self.deliver(lane.unwrap_or(self.turn), part, recorder)?;
            }
        }
        self.context.tally.add(Fate::Dropped("empty".into()), empty);
        self.context.tally.add_figure("reserved_headers", reserved);
        Ok(())
    }
}

/// Runs of at most `bytes`, or of one message.
fn cut<'a, 'e>(mut rest: &'a [Message<'e>], bytes: usize) -> impl Iterator<Item = &'a [Message<'e>]> {
    std::iter::from_fn(move || {
        let mut total = 0;
        let fitting = rest.iter().take_while(|message| {
            total += message.stored_size();
            total <= bytes
        });
        rest.split_off(..fitting.count().max(1))
    })
}

impl RocketSink {
    /// Sends to the queue at `place`, or while its broker fails, to one on another broker.
    fn deliver(
        &mut self,
        place: usize,
        mut messages: &[Message<'_>],
        recorder: &mut dyn Recorder,
    ) -> Result<()> {
        let mut failed = Vec::new();
        let mut failure: Option<tailrace_core::Error> = None;
        while let Some(queue) = self.choose(place, &failed) {
            if let Some(error) = failure.take() {
                let name = &self.context.name;
                tracing::warn!(
                    kind = error.kind().field(),
                    "sink \"{name}\": {error}; sending to {queue} instead"
                );
                self.context.tally.add_figure("failovers", 1);
            }
            let started = Instant::now();
            let Err(error) = self.send(&queue, &mut messages, recorder) else { return Ok(()) };
            self.client.rest(&queue.broker, started.elapsed());
            failed.push(queue.broker);
            failure = Some(error);
        }
        let why = format!("no working broker has a writable queue of RocketMQ topic {}", self.client.topic());
        Err(failure.unwrap_or_else(|| ErrorKind::Server.retry(why)))
    }

    fn choose(&self, place: usize, failed: &[String]) -> Option<Queue> {
        let queues = &self.client.route.writable;
        let is_usable =
            |queue: &&Queue| self.client.is_usable(&queue.broker) && !failed.contains(&queue.broker);
        let stand_in = || {
            let usable: Vec<_> = queues.iter().filter(is_usable).collect();
            usable.get(place.checked_rem(usable.len())?).copied()
        };
        queues.get(place.checked_rem(queues.len())?).filter(is_usable).or_else(stand_in).cloned()
    }

    /// Sends `messages`, and leaves in it those that are neither acknowledged nor rejected.
    fn send(
        &mut self,
        queue: &Queue,
        messages: &mut &[Message<'_>],
        recorder: &mut dyn Recorder,
    ) -> Result<()> {
        if messages.len() > 1 {
            let mut body = Vec::new();
            for message in *messages {
                message.put(&mut body);
            }
            let reply = self.call(ask::SEND_BATCH, queue, "", &body)?;
            match reply.code {
                code::SUCCESS => *messages = &[],
                // A broker refuses a batch that is too large with either. Alone, each gets its own answer.
                code::MESSAGE_ILLEGAL | code::SYSTEM_ERROR => {}
                _ => return Err(self.client.refused("messages for", queue, &reply)),
            }
        }
        while let Some((message, rest)) = messages.split_first() {
            let body = message.event.body();
            let reply = self.call(ask::SEND, queue, &message.properties, body)?;
            match reply.code {
                code::SUCCESS => {}
                code::MESSAGE_ILLEGAL => {
                    let reason =
                        format!("RocketMQ refused its {} bytes: {}", body.len(), reply.refusal().text);
                    recorder.reject(message.event, &reason.into());
                }
                _ => return Err(self.client.refused("a message for", queue, &reply)),
            }
            *messages = rest;
        }
        Ok(())
    }

    /// The fields of a send have one-letter names.
    fn call(&mut self, code: i32, queue: &Queue, properties: &str, body: &[u8]) -> Result<Reply> {
        let request = Request::new(code, body)
            .with("a", &self.group)
            .with("b", self.client.topic())
            // The template and the number of queues for a topic that the broker would create.
            .with("c", self.client.topic())
            .with("d", 4)
            .with("e", queue.id)
            // System flags, the time of birth, and the application's flag.
            .with("f", 0)
            .with("g", self.context.host.unix_millis())
            .with("h", 0)
            .with("i", format!("{properties}WAIT\u{1}true"))
            .with("m", code == ask::SEND_BATCH)
            .with("n", &queue.broker);
        self.client.call(&queue.broker, request)
    }
}
