//! What the tests of both sources of files share.

use tailrace_core::Event;

/// An event's body. For a dead letter it is the file's name and the line instead.
pub fn body_or_flaw(event: Event<'_>) -> Vec<u8> {
    match event.flaw() {
        Some(flaw) => flaw.place.rsplit('/').next().unwrap().into(),
        None => event.body().to_vec(),
    }
}

/// The header that goes with [`record`].
pub const HEADER: &str = "Report;;\r\nn;note;price\r\n";

/// A CSV record with a quoted line end and a decimal comma.
pub fn record(number: usize) -> String {
    format!("{number};\"é;\r\n😀\";{number},5\r\n")
}

/// The event of that [`record`].
pub fn event(number: usize) -> String {
    format!(r#"{{"n":{number},"note":"é;\n😀","price":{number}.5}}"#)
}

pub fn records(numbers: std::ops::Range<usize>) -> String {
    numbers.map(record).collect()
}

pub fn events(numbers: std::ops::Range<usize>) -> Vec<String> {
    numbers.map(event).collect()
}
