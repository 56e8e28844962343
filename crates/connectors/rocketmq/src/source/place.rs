//! The source's place in one queue, and how it is stored.

use serde::{Deserialize, Serialize};
use tailrace_core::Result;
use tailrace_core::source::{Cursor, StreamName};
use tailrace_core::stored::Stored;

use crate::client::Queue;

/// A message that was read. While the queue still has it, the queue has not started over.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Anchor {
    pub offset: u64,
    pub stored_ms: i64,
}

impl Stored for Anchor {
    const NAME: &'static str = "rocketmq cursor";
    const VERSION: u8 = 1;
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Place {
    /// How often the queue has started over. Each life is a stream of its own.
    pub life: u32,
    /// The next offset to read.
    pub offset: u64,
    pub anchor: Option<Anchor>,
    /// Where the queue ended when last seen. `None` until the anchor is checked on the present connection.
    pub end: Option<u64>,
}

impl Place {
    pub fn stream(&self, topic: &str, queue: &Queue) -> StreamName {
        format!("{topic}/{}/{}/{}", queue.id, self.life, queue.broker)
    }

    pub fn cursor(&self) -> Result<Cursor> {
        let state = self.anchor.as_ref().map(Anchor::to_bytes).transpose()?;
        Ok(Cursor { position: self.offset, state: state.unwrap_or_default() })
    }

    /// What a stored stream stands for, if it belongs to `topic`.
    pub fn resume(topic: &str, stream: &str, cursor: &Cursor) -> Result<Option<(Queue, Self)>> {
        let parse = || {
            let mut parts = stream.strip_prefix(topic)?.strip_prefix('/')?.splitn(3, '/');
            let (id, life) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
            Some((Queue { broker: parts.next()?.to_owned(), id }, life))
        };
        let Some((queue, life)) = parse() else { return Ok(None) };
        let anchor = (!cursor.state.is_empty()).then(|| Anchor::from_bytes(&cursor.state)).transpose()?;
        Ok(Some((queue, Self { life, offset: cursor.position, anchor, end: None })))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_still_opens_and_a_newer_one_is_refused() {
        let cursor = Cursor { position: 8, state: vec![1, 7, 0xd0, 0x0f] };
        let (queue, place) = Place::resume("logs", "logs/3/1/east/a", &cursor).unwrap().unwrap();
        assert_eq!(queue, Queue { broker: "east/a".into(), id: 3 });
        assert_eq!(place.anchor, Some(Anchor { offset: 7, stored_ms: 1000 }));
        assert_eq!(
            (place.stream("logs", &queue).as_str(), place.cursor().unwrap()),
            ("logs/3/1/east/a", cursor)
        );

        let newer = Cursor { position: 8, state: vec![2] };
        assert!(Place::resume("logs", "logs/3/1/a", &newer).unwrap_err().to_string().contains("version 2"));
        assert_eq!(Place::resume("log", "logs/3/1/a", &newer), Ok(None));
    }
}
