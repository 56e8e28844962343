use tailrace_core::Event;

use super::*;

const LINE: &str = r#"::1 - bo [31/Jan/2026:23:59:00 +0100] "GET /a?b HTTP/1.1" 200 - "-" "curl""#;

fn inferred() -> Growth {
    Growth { is_inferred: true, ..Growth::default() }
}

/// The columns of a table that was made for these lines, and their rows without the nulls.
fn table_of(mapping: &Mapping, known: Schema, lines: &[&str]) -> (Schema, Vec<String>) {
    let batch = Batch::of(lines);
    let events: Vec<Event<'_>> = batch.iter().collect();
    let schema = Schema::new(mapping.grow(&known, &inferred(), &events).unwrap().fields);
    let mut rows = Rows::growing(mapping, schema.clone().into(), &inferred()).unwrap();
    for event in events {
        rows.offer(event, 0).unwrap();
    }
    let batch = rows.finish().unwrap();
    let show = |row| {
        let mut text = Vec::new();
        write_sparse_json(&batch, row, |_| false, &mut text);
        String::from_utf8(text).unwrap()
    };
    (schema, (0..lines.len()).map(show).collect())
}

#[test]
fn a_format_gives_a_new_table_its_columns() {
    let mapping = mapping(&[("format", "access_log"), ("headerColumns.file", "file")]);
    let columns = "client string, ident string, remote_user string, time timestamptz, method string, path string, \
        query string, protocol string, malformed_request string, status int, bytes long, referer string, \
        user_agent string, forwarded_for string, file string";
    assert_eq!(mapping.columns(), parse_schema(columns).ok());
    assert_eq!(
        table_of(&mapping, mapping.columns().unwrap(), &[LINE]).1,
        [concat!(
            r#"{"client":"::1","remote_user":"bo","time":"2026-01-31 22:59:00+00:00","method":"GET","path":"/a","#,
            r#""query":"b","protocol":"HTTP/1.1","status":200,"user_agent":"curl"}"#
        )]
    );
    assert_eq!(mapping.try_body(LINE.as_bytes()), Ok(()));
    assert_eq!(
        mapping.try_body(b"a b").unwrap_err().to_string(),
        r#"the body does not fit the format at column 3: expected %l and then " ""#
    );
}

#[test]
fn stated_columns_take_the_values_by_name() {
    let keys =
        [("format", "access_log"), ("logFormat", "$time_iso8601 $status $host"), ("timeZone", "GMT+8")];
    let row = |more: &[(&str, &str)], columns| {
        let mut batch = BatchBuilder::default();
        batch.push(b"2026-01-31T23:59:00+00:00 404 h");
        batch.header("name", "from-header");
        convert(&mapping(&[&keys, more].concat()), parse_schema(columns).unwrap(), &batch.finish()).remove(0)
    };
    assert_eq!(row(&[], "STATUS string, time timestamp"), r#"{"STATUS":"404","time":"2026-02-01 07:59:00"}"#);
    assert_eq!(
        row(&[], "status string, time timestamp, _rest string"),
        r#"{"status":"404","time":"2026-02-01 07:59:00","_rest":"{\"host\":\"h\"}"}"#
    );
    assert_eq!(row(&[("headerColumns.host", "name")], "host string"), r#"{"host":"from-header"}"#);
    assert_eq!(row(&[], "status boolean"), r#"field "status" is neither true nor false"#);
    assert!(row(&[("unknownFields", "reject")], "status int").starts_with(r#"field "time" has no column"#));
}

#[test]
fn an_edited_format_adds_typed_columns() {
    let mapping = mapping(&[("format", "access_log"), ("logFormat", "$status $request_time $server_port")]);
    let (schema, rows) = table_of(&mapping, parse_schema("status int").unwrap(), &["200 1 -"]);
    assert_eq!(schema, parse_schema("status int, request_time double, server_port int").unwrap());
    assert_eq!(rows, [r#"{"status":200,"request_time":1.0}"#]);
}

#[test]
fn a_time_without_a_zone_follows_time_zone_in_both_passes() {
    for (zone, time) in [(&[][..], "23:59:00.5"), (&[("timeZone", "Europe/Berlin")], "22:59:00.5")] {
        let mapping = mapping(&[&[("format", "log4j"), ("logFormat", "%d %L %X %m%n")], zone].concat());
        let lines = ["2026-01-31 23:59:00,500 1 {a=b} hi", "2026-01-31 23:59:00,500 3000000000 {a=b} hi"];
        let row = |line| {
            format!(r#"{{"time":"2026-01-31 {time}+00:00","line":{line},"mdc":{{"a":"b"}},"message":"hi"}}"#)
        };
        assert_eq!(
            table_of(&mapping, mapping.columns().unwrap(), &lines).1,
            [row(1_i64), row(3_000_000_000)]
        );
        let with_rest = parse_schema("time timestamptz, _rest string").unwrap();
        assert!(convert(&mapping, with_rest, &Batch::of(lines))[0].contains(time));
    }
}

#[test]
fn logfmt_infers_its_columns() {
    let mapping = mapping(&[("format", "logfmt")]);
    assert_eq!(mapping.columns(), None);
    assert_eq!(mapping.infer(&inferred(), &Batch::of(["no pairs"]).iter().collect::<Vec<_>>()), Ok(None));
    let lines = ["at=2026-01-31T23:59:00Z n=1 id=007 ok=true", "n=2.5 id=12 id=13"];
    let (schema, rows) = table_of(&mapping, Schema::empty(), &lines);
    assert_eq!(
        schema,
        parse_schema("at timestamptz, n double, id string, ok boolean, _rest string").unwrap()
    );
    assert_eq!(rows[1], r#"{"n":2.5,"id":"13","_rest":"{\"id\":\"12\"}"}"#);
}

#[test]
fn a_key_that_is_missing_or_of_another_format_is_an_error() {
    for (keys, message) in [
        (&[("format", "log4j")][..], "format = log4j needs logFormat"),
        (&[("format", "regex")], "format = regex needs pattern"),
        (&[("logFormat", "%h")], "logFormat has no effect with format = event"),
    ] {
        let mut settings = Settings::of(keys.iter().copied());
        Mapping::declare(&mut settings);
        assert_eq!(settings.problems.iter().map(|problem| &problem.message).collect::<Vec<_>>(), [message]);
    }
}

#[test]
fn a_time_in_the_hour_that_comes_twice_is_of_the_pass_that_has_just_reached_it() {
    for keys in [
        [("format", "log4j"), ("logFormat", "%d{yyyy-MM-dd HH:mm:ss}"), ("timeZone", "Europe/Berlin")],
        [("format", "log4j"), ("logFormat", "%d{yyyy-MM-dd HH:mm:ss}{Europe/Berlin}"), ("timeZone", "UTC")],
        [("format", "regex"), ("pattern", "%{TIMESTAMP_ISO8601:time}"), ("timeZone", "Europe/Berlin")],
    ] {
        let mut rows = Rows::new(&mapping(&keys), parse_schema("time timestamptz").unwrap().into()).unwrap();
        for (now, time) in [("00:30", "00:30"), ("01:31", "01:30"), ("12:00", "00:30")] {
            let now: jiff::Timestamp = format!("2026-10-25T{now}:00Z").parse().unwrap();
            rows.push(Batch::of(["2026-10-25 02:30:00"]).get(0).unwrap(), now.as_millisecond()).unwrap();
            let mut row = Vec::new();
            write_sparse_json(&rows.finish().unwrap(), 0, |_| false, &mut row);
            assert_eq!(
                String::from_utf8(row).unwrap(),
                format!(r#"{{"time":"2026-10-25 {time}:00+00:00"}}"#)
            );
        }
    }
}

#[test]
fn a_zone_whose_name_has_several_meanings_is_not_taken_for_utc() {
    let row = |zone: &[(&str, &str)]| {
        let keys = [&[("format", "log4j"), ("logFormat", "%d{yyyy-MM-dd HH:mm z}")], zone].concat();
        convert(
            &mapping(&keys),
            parse_schema("time timestamptz").unwrap(),
            &Batch::of(["2026-01-31 12:00 CST"]),
        )
    };
    assert_eq!(row(&[]), [r#"field "time" names a zone that may have several offsets; set timeZone"#]);
    assert_eq!(row(&[("timeZone", "America/Chicago")]), [r#"{"time":"2026-01-31 18:00:00+00:00"}"#]);
}
