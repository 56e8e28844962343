//! Kafka's keys and record headers are bytes, and an event's headers are text.
//!
//! Bytes that are not UTF-8 are carried in base64, both in the header and in a companion called `NAME.base64`. They
//! are decoded only while the two agree. So text that merely looks like base64 is left alone, and an interceptor
//! that sets the header needs to know nothing of the companion.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use tailrace_core::{BatchBuilder, Event};

const COMPANION_SUFFIX: &str = ".base64";

/// Sets a header of the last event to any bytes.
pub fn set_header(builder: &mut BatchBuilder, name: &str, bytes: &[u8]) {
    if let Ok(text) = str::from_utf8(bytes) {
        return builder.header(name, text);
    }
    let text = BASE64_STANDARD.encode(bytes);
    builder.header(name, &text);
    builder.header(&format!("{name}{COMPANION_SUFFIX}"), &text);
}

/// The bytes that a header stands for.
pub fn header<'a>(event: Event<'a>, name: &str) -> Option<Cow<'a, [u8]>> {
    let text = event.header(name)?;
    // Base64 comes in fours, which spares most keys the search.
    if text.len() % 4 == 0
        && event.header(&[name, COMPANION_SUFFIX].concat()).as_ref() == Some(&text)
        && let Ok(bytes) = BASE64_STANDARD.decode(&*text)
    {
        return Some(Cow::Owned(bytes));
    }
    Some(match text {
        Cow::Borrowed(text) => Cow::Borrowed(text.as_bytes()),
        Cow::Owned(text) => Cow::Owned(text.into_bytes()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_come_back_and_a_header_that_was_set_since_wins() {
        for bytes in [&b"\xff\x00\x80"[..], b"/wCA", b"", "\u{feff}日\0".as_bytes()] {
            let mut builder = BatchBuilder::default();
            builder.push(b"body");
            set_header(&mut builder, "key", bytes);
            let batch = builder.finish();
            assert_eq!(header(batch.get(0).unwrap(), "key").unwrap(), bytes);
            let changed = batch.with_header("key", "user");
            assert_eq!(header(changed.get(0).unwrap(), "key").unwrap(), &b"user"[..]);
        }
    }
}
