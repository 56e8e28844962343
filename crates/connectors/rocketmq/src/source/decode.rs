//! From the body of a pull to a batch.

use tailrace_core::{Batch, BatchBuilder, ErrorKind, Origin, Result, Tally, counted};

use super::keys::Config;
use super::message::Message;
use super::place::{Anchor, Place};
use crate::client::Queue;
use crate::properties;

/// A batch ends once it has this much. What is left of the pull is asked for again.
const BATCH_BYTES: usize = 8 << 20;
/// Headers that say where a message was found, which no property may replace.
const PLACE_HEADERS: [&str; 4] = ["topic", "broker", "queue", "offset"];

/// Returns the wanted messages in `body`, and moves `place` past all that it looked at.
pub fn batch(
    config: &Config,
    queue: &Queue,
    place: &mut Place,
    mut body: &[u8],
    tally: &Tally,
) -> Result<Batch> {
    let topic = &config.cluster.topic;
    let mut builder = BatchBuilder::default();
    let cluster = crc32fast::hash(config.cluster.name_servers.join(";").as_bytes());
    let id_prefix = format!("{cluster:08x}/{}", place.stream(topic, queue));
    builder.origin(Origin { id_prefix, offset_header: Some("offset".into()), id_header: None });
    for (name, value) in PLACE_HEADERS.iter().zip([topic, &queue.broker, &queue.id.to_string()]) {
        builder.common_header(name, value);
    }
    let (mut moved, mut skipped, mut missing) = (place.clone(), 0, 0);
    while !body.is_empty() && builder.size() < BATCH_BYTES {
        let offset = moved.offset;
        let unreadable =
            |why| ErrorKind::Server.retry(format!("cannot read {queue} of topic {topic} at {offset}: {why}"));
        let message =
            Message::take(&mut body).ok_or_else(|| unreadable("the broker sent a malformed message"))?;
        if message.is_batch() {
            return Err(unreadable("topics with queue.type=BatchCQ are not supported"));
        }
        let Some(gap) = message.offset.checked_sub(moved.offset) else { continue };
        missing += gap;
        moved.offset = message.offset + 1;
        moved.anchor = Some(Anchor { offset: message.offset, stored_ms: message.stored_ms });
        let tag = properties::parse(&message.properties).find(|(name, _)| *name == properties::TAGS);
        if !config.wants(tag.map(|(_, tag)| tag)) {
            skipped += 1;
        } else if let Err(why) = push(&message, &mut builder) {
            tracing::warn!(
                "message {} in {queue} of topic {topic} is passed on as stored: {why}",
                message.offset
            );
            tally.add_figure("malformed", 1);
        }
    }
    tally.add_figure("skipped_by_tags", skipped);
    report_loss(topic, queue, missing, moved.offset, tally);
    *place = moved;
    Ok(builder.finish())
}

/// Counts messages that the broker deleted before they were read.
pub fn report_loss(topic: &str, queue: &Queue, messages: u64, below: u64, tally: &Tally) {
    if messages > 0 {
        tracing::error!(
            kind = ErrorKind::Loss.field(),
            "the broker deleted {} below offset {below} in {queue} of topic {topic} unread",
            counted(messages, "message")
        );
        tally.add_loss("to_retention", messages);
    }
}

/// Adds the event. If its body cannot be decoded it gets the stored bytes, and the reason is returned.
fn push(message: &Message<'_>, builder: &mut BatchBuilder) -> Result<(), &'static str> {
    let body = message.body();
    builder.push_at(body.as_deref().unwrap_or(message.raw_body), message.offset);
    builder.header("timestamp", &message.born_ms.to_string());
    for (name, value) in properties::parse(&message.properties) {
        match name {
            properties::KEYS => builder.header("key", value),
            properties::TAGS => builder.header("tags", value),
            properties::ID => builder.header("messageId", value),
            _ if properties::is_reserved(name) || PLACE_HEADERS.contains(&name) => {}
            _ => builder.header(name, value),
        }
    }
    if let Err(why) = body {
        builder.header("malformed", why);
    }
    body.map(drop)
}
