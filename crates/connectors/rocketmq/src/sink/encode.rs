//! From events to messages.

use bytes::BufMut;
use tailrace_core::ErrorKind::TooLarge;
use tailrace_core::settings::Settings;
use tailrace_core::{Event, Reason};
use xxhash_rust::xxh3::xxh3_128;

use crate::properties;

/// The format allows 32,767 bytes, of which the broker needs a few for its own.
const MAX_PROPERTY_BYTES: usize = 32_000;
/// More than a broker adds to a message when it stores it.
const STORE_OVERHEAD: usize = 280;

/// An event that RocketMQ can hold.
pub struct Message<'a> {
    pub event: Event<'a>,
    pub properties: String,
    /// Decides the queue, if the event has a key.
    pub key_hash: Option<u32>,
    /// How many headers were left out because RocketMQ reserves their names.
    pub reserved_headers: u64,
}

impl Message<'_> {
    /// A bound on the bytes that it takes in a broker's log.
    pub fn stored_size(&self) -> usize {
        self.event.body().len() + self.properties.len() + STORE_OVERHEAD
    }

    /// Appends it to the body of a batch request.
    pub fn put(&self, out: &mut Vec<u8>) {
        let (body, properties) = (self.event.body(), self.properties.as_bytes());
        out.put_u32((22 + body.len() + properties.len()) as u32);
        // The broker fills in the magic number and the checksum, and the flag is unused.
        out.put_bytes(0, 12);
        out.put_u32(body.len() as u32);
        out.put_slice(body);
        out.put_u16(properties.len() as u16);
        out.put_slice(properties);
    }
}

/// How events become messages.
#[derive(Clone)]
pub struct Encoding {
    keys_header: String,
    tags_header: String,
    tag: Option<String>,
    copies_headers: bool,
    pub max_bytes: usize,
}

impl Encoding {
    pub fn configure(settings: &mut Settings) -> Self {
        let help = "The header with the message's keys, separated by spaces. It also chooses the queue.";
        let keys_header = settings.key("keysHeader", help).text("key");
        let tags_header = settings.key("tagsHeader", "The header with the message's tag.").text("tags");
        let tag = settings.key("tag", "The tag of events without that header.").optional();
        let copies_headers = settings.key("copyHeaders", "Send the other headers as properties.").flag(true);
        let help = "Longer bodies are dead-lettered. The brokers' `maxMessageSize` applies too.";
        let max_bytes = settings.key("maxMessageSize", help).within(1..=15 << 20, 4 << 20);
        Self { keys_header, tags_header, tag, copies_headers, max_bytes }
    }

    /// Whether the event is a blank line, which says nothing. With a key or a tag, an empty body may mean a deletion.
    pub fn is_blank(&self, event: Event<'_>) -> bool {
        event.body().is_empty()
            && event.header(&self.keys_header).is_none()
            && event.header(&self.tags_header).is_none()
    }

    /// The message, or why the event can never be one.
    pub fn message<'a>(&self, event: Event<'a>) -> Result<Message<'a>, Reason> {
        let (size, most) = (event.body().len(), self.max_bytes);
        if size == 0 {
            return Err("its body is empty, which RocketMQ does not allow".into());
        }
        if size > most {
            return Err(TooLarge.reason(format!("its body has {size} bytes, and maxMessageSize is {most}")));
        }
        let mut text = String::new();
        let mut add = |name: &str, value: &str| properties::push(&mut text, name, value);
        // The same event always gets the same id, so that a consumer can drop repeats.
        add(properties::ID, &format!("{:032X}", xxh3_128(event.id().as_bytes())))?;
        let keys = event.header(&self.keys_header).filter(|keys| !keys.is_empty());
        add(properties::KEYS, keys.as_deref().unwrap_or_default())?;
        let tag = event.header(&self.tags_header);
        add(properties::TAGS, tag.as_deref().or(self.tag.as_deref()).unwrap_or_default())?;
        let mut reserved_headers = 0;
        let is_copied =
            |name: &str| self.copies_headers && name != self.keys_header && name != self.tags_header;
        for (name, value) in event.headers().filter(|(name, _)| is_copied(name)) {
            if properties::is_reserved(name) {
                reserved_headers += 1;
            } else {
                add(name, &value)?;
            }
        }
        if text.len() > MAX_PROPERTY_BYTES {
            let why =
                format!("its headers take {} bytes, and a message holds {MAX_PROPERTY_BYTES}", text.len());
            return Err(TooLarge.reason(why));
        }
        let key_hash = keys.map(|keys| crc32fast::hash(keys.as_bytes()));
        Ok(Message { event, properties: text, key_hash, reserved_headers })
    }
}

#[cfg(test)]
mod tests {
    use tailrace_core::BatchBuilder;

    use super::*;

    fn names(headers: &[(&str, &str)]) -> Result<String, Reason> {
        let mut builder = BatchBuilder::default();
        builder.push(b"body");
        headers.iter().for_each(|(name, value)| builder.header(name, value));
        let batch = builder.finish();
        let message = Encoding::configure(&mut Settings::default()).message(batch.get(0).unwrap())?;
        Ok(properties::parse(&message.properties).map(|(name, _)| name).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn an_empty_body_is_a_blank_line_unless_it_has_a_key() {
        let (encoding, blank) =
            (Encoding::configure(&mut Settings::default()), tailrace_core::Batch::of([""]));
        let keyed = blank.clone().with_header("key", "deleted");
        assert!(encoding.is_blank(blank.get(0).unwrap()) && !encoding.is_blank(keyed.get(0).unwrap()));
        assert!(encoding.message(keyed.get(0).unwrap()).is_err_and(|why| why.text.contains("empty")));
    }

    #[test]
    fn headers_cannot_steer_the_broker() {
        let headers =
            [("key", "k"), ("DELAY", "3"), ("TIMER_DELAY_MS", "9"), ("host", "h"), ("TRAN_MSG", "true")];
        assert_eq!(names(&headers).unwrap(), "UNIQ_KEY KEYS host");
        assert!(names(&[("tags", "a\u{2}DELAY\u{1}3")]).unwrap_err().text.contains("separators"));
        let long = names(&[("long", &"x".repeat(40_000))]).unwrap_err();
        assert!(long.kind == TooLarge && long.text.contains("headers take"));
    }
}
