//! Date patterns, time zones, path escapes, and the times and decimal numbers in JSON fields.
#![no_main]

#[path = "../../crates/interceptors/stateful/src/window/fixed.rs"]
mod fixed;

use tailrace_core::Batch;
use tailrace_core::settings::Settings;
use tailrace_fuzz::Input;
use tailrace_java::{DatePattern, Escapes, RoundUnit, Rounding, TimeZone, time_zone};
use tailrace_json::{Decimal, TimeReader, TimeUse};

tailrace_fuzz::checks! {
    date_pattern: [
        "yyyy-MM-dd'T'HH:mm:ss.SSSXXX\n1769903940123\n2026-01-31T23:59:00.123+08:00",
        "EEE, d MMM yy h:mm a z G D k K u\n-1\nSat, 31 Jan 26 11:59 PM PST AD 31 24 0 6",
        "yyyyMMddHHmmss Z\n0\n20260131235900 GMT+8:00",
    ],
    zone: ["GMT+08:30", "America/New_York", "PST"],
    escapes: ["1793512799000\n1793512801000\n/%{host}/%Y-%m-%d/%H%M%S.%z%t%%%c%q%[IP]"],
    field_time: ["1769903940.5", "2026-01-31 23:59:00,5 UTC", "31/Jan/2026:16:59:00 -0700", "Sat, 31 Jan 2026 23:59:00 GMT"],
    decimal: ["-12.50e3", "0.0000000000005", "99999999999999999999999999999999999999"],
}

fn any_zone(input: &Input) -> TimeZone {
    time_zone(input.pick(&["America/New_York", "UTC", "Australia/Lord_Howe", "Pacific/Apia", "GMT-23:59"]))
        .unwrap()
}

/// The lines are a pattern, a time and a text. A time that is written in full reads back.
fn date_pattern(input: Input) {
    let ([pattern, millis, text], zone) = (input.lines(), any_zone(&input));
    let new = input.pick::<fn(&str) -> _>(&[DatePattern::simple, DatePattern::joda]);
    let millis = millis.parse().unwrap_or(0);
    if let Some(pattern) = input.accepted(new(&pattern)) {
        _ = pattern.parse(&text, &zone);
        _ = pattern.format(millis, &zone).map(|text| pattern.parse(&text, &zone));
    }
    // Before 1980 some zones were off UTC by seconds, which an offset does not show.
    if (315_532_800_000..200_000_000_000_000).contains(&millis) {
        let full = new("yyyy-MMM-dd hh:mm:ss.SSS a Z").unwrap();
        assert_eq!(full.parse(&full.format(millis, &zone).unwrap(), &TimeZone::UTC), Some(millis));
    }
}

fn zone(input: Input) {
    input.accepted(time_zone(&input.text()));
}

/// The lines are two times and a path. What was kept from the first time does not show in the second's path.
fn escapes(input: Input) {
    let [first, second, text] = input.lines();
    let (Ok(first), Ok(second), Ok(escapes)) = (first.parse(), second.parse(), Escapes::parse(&text)) else {
        return;
    };
    let unit = input.pick(&[None, Some(RoundUnit::Second), Some(RoundUnit::Minute), Some(RoundUnit::Hour)]);
    let rounding = unit.map(|unit| Rounding { unit, value: input.pick(&[1, 7, 10, 24]) });
    let mut fresh = escapes.without_host().at(any_zone(&input), rounding);
    let (mut used, batch) = (fresh.clone(), Batch::of([""]));
    let expand = |escapes: &mut Escapes, millis: i64| {
        let mut path = String::new();
        escapes.expand(batch.get(0).unwrap(), Some(millis), &mut path, |_, _, _| Ok(())).ok()?;
        assert!(path.starts_with(escapes.literal_prefix()));
        Some(path)
    };
    expand(&mut used, first);
    assert_eq!(expand(&mut used, second), expand(&mut fresh, second));
}

fn field_time(input: Input) {
    let key = input.pick(&[
        ("timeUnit", "auto"),
        ("timeUnit", "seconds"),
        ("timeUnit", "nanoseconds"),
        ("timeFormat", "iso8601"),
        ("timeFormat", "yyyy-MM-dd"),
    ]);
    let mut settings = Settings::of([key, ("timeZone", "America/New_York")]);
    let reader = TimeReader::declare(&mut settings, input.pick(&[TimeUse::Columns, TimeUse::OneField]));
    assert!(reader.millis(&input.text()).is_none_or(|millis| millis < 253_402_300_800_000));
}

/// A number has the value that the standard library reads, and a window's sum reads back.
fn decimal(input: Input) {
    let (text, shift) = (input.text(), input.pick(&[0, 3, -6, 12, 38, -38]));
    if let Some(number) = input.accepted(Decimal::parse(&text)) {
        let expected: f64 = text.parse().unwrap();
        if let Some(digits) = number.exactly(shift) {
            assert_eq!(format!("{digits}e{}", -shift).parse(), Ok(expected));
        }
        assert!(number.equals(number));
    }
    if let Some(number) = fixed::Fixed::parse(&text) {
        assert_eq!(fixed::Fixed::parse(&number.to_string()), Some(number));
    }
}
