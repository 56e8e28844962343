use std::collections::BTreeSet;

use tailrace_core::Result;
use tailrace_core::testing::{SimHost, configure, intercept, shown};

use super::*;

/// `keys` starts with the type, and goes on with one `key = value` a line.
fn run(keys: &str, batch: Batch) -> Result<(Batch, std::collections::BTreeMap<String, u64>)> {
    let mut registry = Registry::default();
    register(&mut registry);
    let mut lines = keys.lines().map(str::trim);
    let name = lines.next();
    let component = registry.interceptors.iter().find(|component| Some(component.name) == name).unwrap();
    let pairs: Vec<_> = lines.map(|line| line.split_once(" = ").unwrap()).collect();
    intercept(&configure(component, &pairs)?, batch)
}

#[track_caller]
fn check(keys: &str, bodies: &[&str], expected: &[&str], counts: &[(&str, u64)]) {
    let (batch, seen) = run(keys, Batch::of(bodies)).unwrap();
    assert_eq!(shown(&batch), expected);
    assert_eq!(seen.iter().map(|(name, count)| (name.as_str(), *count)).collect::<Vec<_>>(), counts);
}

#[test]
fn header_interceptors_keep_or_replace_as_flume_does() {
    let batch = Batch::of(["x"]).with_header("timestamp", "1").with_header("key", "old");
    let after = |keys| shown(&run(keys, batch.clone()).unwrap().0).remove(0);
    assert_eq!(after("timestamp"), format!("key=old timestamp={} | x", SimHost::START_MILLIS));
    assert_eq!(after("timestamp\npreserveExisting = true"), "key=old timestamp=1 | x");
    assert_eq!(after("static"), "key=old timestamp=1 | x");
    assert_eq!(after("static\npreserveExisting = false"), "key=value timestamp=1 | x");
    assert_eq!(after("remove_header\nfromList = a , key,b\nmatching = time"), "timestamp=1 | x");
    assert_eq!(after("remove_header\nwithName = key\nmatching = time.*"), "| x");
}

#[test]
fn uuids_are_version_4_and_differ() {
    let (batch, _) = run("uuid\nprefix = p-", Batch::of(["x"; 500])).unwrap();
    let ids: BTreeSet<_> = batch.iter().map(|event| event.header("id").unwrap()).collect();
    let form = tailrace_java::Regex::new(r"p-\p{XDigit}{8}-.{4}-4.{3}-[89ab].{3}-.{12}").unwrap();
    assert_eq!(ids.iter().filter(|id| form.matches(id.as_bytes()).unwrap()).count(), 500);
}

#[test]
fn regexes_filter_and_replace() {
    check("regex_filter\nregex = ^\\d", &["1a", "a1"], &["| 1a"], &[]);
    check("regex_filter\nregex = ^\\d\nexcludeEvents = true", &["1a", "a1"], &["| a1"], &[]);
    check(
        "search_replace\nsearchPattern = (\\d)\\d+\nreplaceString = $1*",
        &["a", "12 345"],
        &["| a", "| 1* 3*"],
        &[],
    );
    let (batch, _) =
        run("search_replace\nsearchPattern = 日\ncharset = GBK", Batch::of([b"\xc8\xd5\xb1\xbe"])).unwrap();
    assert_eq!(batch.get(0).unwrap().body(), b"\xb1\xbe");
}

#[test]
fn an_event_on_which_a_regex_gives_up_becomes_a_dead_letter() {
    const REGEX: &str = r"^(a|aa)+\1$";
    let text = "a".repeat(200) + "!";
    let counts = [("dead_lettered", 1), ("regex_gave_up_in_i", 1)];
    for keys in [
        format!("regex_filter\nexcludeEvents = true\nregex = {REGEX}"),
        format!("search_replace\nsearchPattern = {REGEX}"),
        format!("regex_extractor\nregex = {REGEX}\nserializers = s\nserializers.s.name = h"),
        format!("content_header\nheader = h\nrules = r\nrules.r.regex = {REGEX}"),
    ] {
        check(&keys, &[&text, "b"], &["| b"], &counts);
    }
    let batch = Batch::of(["a", "b"]).rewrite(|event, edit| {
        if event.body() == b"a" {
            edit.set_header(&text, "secret");
        }
    });
    let (kept, seen) = run(&format!("remove_header\nmatching = {REGEX}"), batch).unwrap();
    assert_eq!((shown(&kept), seen["dead_lettered"]), (vec!["| b".to_owned()], 1));
}

#[test]
fn extracts_groups_and_dates() {
    check(
        r"regex_extractor
        regex = ^(\S+) (\w+)?
        serializers = t l
        serializers.t.name = timestamp
        serializers.t.type = org.apache.flume.interceptor.RegexExtractorInterceptorMillisSerializer
        serializers.t.pattern = yyyyMMddZ
        serializers.l.name = level",
        &["19700102Z INFO", "soon !", "none"],
        &["level=INFO timestamp=86400000 | 19700102Z INFO", "| soon !", "| none"],
        &[("bad_time_in_i", 1)],
    );
}

#[test]
fn json_fields_become_headers() {
    let bodies =
        [r#"{"ts":5,"a":{"b":"x\u0079"}}"#, r#"{"a.b":[1],"ts":"7"}"#, r#"{"ts":null}"#, r#"{"ts":5"#];
    let keys = "json_header\ntimeField = ts\ntimeUnit = seconds\nheaders.h = a.b";
    let headers = ["h=xy timestamp=5000 ", "h=[1] timestamp=7000 ", "", ""];
    let expected: Vec<_> =
        headers.iter().zip(bodies).map(|(headers, body)| format!("{headers}| {body}")).collect();
    let expected: Vec<_> = expected.iter().map(String::as_str).collect();
    let counts = [("bad_time_in_i", 1), ("invalid_json_in_i", 1), ("missing_field_in_i", 1)];
    check(keys, &bodies, &expected, &counts);
    check(&format!("{keys}\nonInvalid = drop"), &bodies, &expected[..2], &counts);
    let body = "\u{feff}{\"a\":{\"b\":1},\"c\":null} ";
    check("json_header\nallFields = true", &[body], &[&format!("a={{\"b\":1}} | {body}")], &[]);
}

#[test]
fn json_times_in_every_form() {
    for (keys, value, expected) in [
        ("timeUnit = seconds", "1709773501.007", Some("1709773501007")),
        ("timeUnit = milliseconds", "1.709773501007E12", Some("1709773501007")),
        ("timeUnit = nanoseconds", "1709773501007999999", Some("1709773501007")),
        ("timeUnit = seconds", "1709773501007", None),
        ("timeUnit = seconds", "1e99", None),
        ("timeUnit = seconds", r#""""#, None),
        ("timeFormat = iso8601", r#""2024-03-07T09:05:01.007+08:00""#, Some("1709773501007")),
        ("timeFormat = iso8601\ntimeZone = GMT+8", r#""2024-03-07 09:05:01""#, Some("1709773501000")),
        ("timeZone = UTC", r#""07/Mar/2024:09:05:01 +0800""#, Some("1709773501000")),
        ("timeUnit = auto", "1709773501", Some("1709773501000")),
        ("timeFormat = yyyy-MM-dd", "1709773501", None),
        ("timeFormat = yyyyMMddHH\ntimeZone = UTC", "2024030701", Some("1709773200000")),
    ] {
        let batch = Batch::of([format!(r#"{{"t":{value}}}"#)]);
        let (batch, _) = run(&format!("json_header\ntimeField = t\n{keys}"), batch).unwrap();
        assert_eq!(batch.get(0).unwrap().header("timestamp").as_deref(), expected, "{value}");
    }
}

#[test]
fn invalid_json_is_dropped_or_diverted() {
    check("json_filter", &["{}", "{", "1", ""], &["| {}"], &[("invalid_json_in_i", 3)]);
    check(
        "json_filter\nonInvalid = divert\nrequiredFields = a",
        &[r#"{"a":0}"#, "{}"],
        &[r#"| {"a":0}"#, "json=invalid | {}"],
        &[("invalid_json_in_i", 1)],
    );
}

#[test]
fn the_first_rule_met_names_the_header() {
    check(
        r"content_header
        header = t
        rules = start digit
        rules.start.contains = go
        rules.digit.regex = ^\d
        rules.digit.value = n
        default = other",
        &["1 go", "1", "x"],
        &["t=start | 1 go", "t=n | 1", "t=other | x"],
        &[],
    );
}

#[test]
fn mistakes_are_named() {
    for (keys, message) in [
        ("regex_filter\nregex = *.log", "repeats nothing"),
        ("search_replace\nsearchPattern = a\nreplaceString = $1", "no group 1"),
        ("regex_extractor\nregex = (a)\nserializers = s", "serializers.s.name is required"),
        ("json_header", "no field is named"),
        ("json_header\ntimeField = t\ntimeZone = UTC+8", "not a zone"),
        ("json_filter\nheader = bad", "would be dropped"),
        ("content_header\nheader = h\nrules = r", "tests nothing"),
    ] {
        let error = run(keys, Batch::default()).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn a_replacement_that_multiplies_an_event_stops_at_the_limit_and_costs_that_event() {
    let keys = format!("search_replace\nsearchPattern = x\nreplaceString = {}", "y".repeat(1 << 20));
    // In full it would be a terabyte.
    let bomb = "x".repeat(1 << 20);
    check(&keys, &["a", &bomb, "b"], &["| a", "| b"], &[("dead_lettered", 1)]);
}

#[test]
fn a_batch_that_grows_past_its_limit_is_left_unfinished() {
    let keys = format!("search_replace\nsearchPattern = x\nreplaceString = {}", "y".repeat(1 << 20));
    let batch = Batch::of(std::iter::repeat_n("x", 100_000));
    let (grown, _) = run(&keys, batch.clone()).unwrap();
    assert!(grown.size() > batch.growth_limit() && grown.len() < 40, "{}", grown.len());
}
