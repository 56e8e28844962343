use super::DatePattern;
use crate::{TimeZone, time_zone};

const MARCH_7: i64 = 1_709_802_301_070;

#[test]
fn writes_and_reads_back() {
    let zone = time_zone("Asia/Shanghai").unwrap();
    for (pattern, text) in [
        (DatePattern::simple("yyyyMMddHHmmssSSS"), "20240307170501070"),
        (DatePattern::simple("EEE, d MMMM yy h:m:s.S a z"), "Thu, 7 March 24 5:5:1.70 PM CST"),
        (DatePattern::simple("yyyy-DDD'T'kk:mm:ss.SSSXXX 'o''clock'"), "2024-067T17:05:01.070+08:00 o'clock"),
        (DatePattern::joda("dd/MMM/YYYY:HH:mm:ss.SS Z"), "07/Mar/2024:17:05:01.07 +0800"),
    ] {
        let pattern = pattern.unwrap();
        assert_eq!(pattern.format(MARCH_7, &zone).unwrap(), text);
        assert_eq!(pattern.parse(text, &zone), Some(MARCH_7), "{text}");
    }
}

#[test]
fn only_simple_date_format_is_lenient() {
    let (simple, joda) =
        (DatePattern::simple("yyyy-MM-dd").unwrap(), DatePattern::joda("yyyy-MM-dd").unwrap());
    for text in ["2024-02-36", "2024-03-07 later", "2024-03- 7", "2023-15-07"] {
        assert_eq!(simple.parse(text, &TimeZone::UTC), Some(1_709_769_600_000), "{text}");
        assert_eq!(joda.parse(text, &TimeZone::UTC), None, "{text}");
    }
    for text in ["", "999999999-999999999-999999999", "2024-日本"] {
        assert_eq!(simple.parse(text, &TimeZone::UTC), None, "{text}");
    }
}

#[test]
fn the_last_of_a_repeated_field_counts() {
    for (pattern, text, expected) in [
        ("yyyy-mm-dd HH:mm:ss", "2024-03-07 09:05:01", "2024-01-07 09:05:01.000"),
        ("yyyy-MM-dd HH:mm:ss.sss", "2024-03-07 09:05:30.020", "2024-03-07 09:05:20.000"),
        ("yyyy SSS SSS", "2024 100 200", "2024-01-01 00:00:00.200"),
    ] {
        for dialect in [DatePattern::simple, DatePattern::joda] {
            let millis = dialect(pattern).unwrap().parse(text, &TimeZone::UTC).unwrap();
            let written = dialect("yyyy-MM-dd HH:mm:ss.SSS").unwrap().format(millis, &TimeZone::UTC);
            assert_eq!(written.unwrap(), expected, "{pattern}");
        }
    }
}

#[test]
fn an_offset_or_a_zone_name_tells_two_equal_hours_apart() {
    const SUMMER: i64 = 1_730_611_800_000;
    const WINTER: i64 = SUMMER + 3_600_000;
    for (pattern, text, expected) in [
        (DatePattern::joda("yyyy-MM-dd HH:mm z"), "EDT", SUMMER),
        (DatePattern::joda("yyyy-MM-dd HH:mm z"), "EST", WINTER),
        (DatePattern::joda("yyyy-MM-dd HH:mm ZZ ZZZ"), "-05:00 America/New_York", WINTER),
        (DatePattern::simple("yyyy-MM-dd HH:mm z"), "EDT", SUMMER),
        (DatePattern::simple("yyyy-MM-dd HH:mm z"), "EST", WINTER),
        (DatePattern::simple("yyyy-MM-dd HH:mm Z"), "-0400", SUMMER),
    ] {
        let zone = time_zone("America/New_York").unwrap();
        assert_eq!(
            pattern.unwrap().parse(&format!("2024-11-03 01:30 {text}"), &zone),
            Some(expected),
            "{text}"
        );
    }
}
