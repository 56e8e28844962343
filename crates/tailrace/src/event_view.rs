//! An event as the commands show it.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tailrace_core::{Event, printable};

/// An event's headers in order of name, one a line.
pub fn header_lines(event: Event<'_>) -> String {
    let headers: BTreeMap<_, _> = event.headers().collect();
    headers
        .iter()
        .map(|(name, value)| format!("\n  header {} = {}", printable(name), printable(&**value)))
        .collect()
}

/// An event as a JSON object. A body that is not UTF-8 is given in hex as well.
pub fn event_object(event: Event<'_>) -> Value {
    let mut object = json!({ "headers": event.headers().collect::<Value>(), "body": String::from_utf8_lossy(event.body()) });
    if str::from_utf8(event.body()).is_err() {
        object["body_hex"] = event.body().iter().map(|byte| format!("{byte:02x}")).collect::<String>().into();
    }
    object
}
