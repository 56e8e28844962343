//! Files as people save them, read at once and while they grow.

use tailrace_core::settings::Settings;

use crate::*;

type Keys<'a> = &'a [(&'a str, &'a str)];

const CLEAN: &str =
    "id,name,price,day\n1,Ann,1234.5,2026-12-31\n2,\"Bo, \"\"B\"\"\nJr\",0.25,2026-03-04\n3,Cé,,\n";
const ROWS: [&str; 3] = [
    r#"{"id":1,"name":"Ann","price":1234.5,"day":"2026-12-31"}"#,
    r#"{"id":2,"name":"Bo, \"B\"\nJr","price":0.25,"day":"2026-03-04"}"#,
    r#"{"id":3,"name":"Cé","price":null,"day":null}"#,
];

fn choices(keys: Keys) -> Choices {
    let mut settings = Settings::of(keys.iter().map(|(key, value)| (format!("deserializer.{key}"), *value)));
    let choices = Choices::declare(&mut settings);
    assert!(settings.problems.is_empty() && settings.entries.keys().all(|key| settings.used.contains(key)));
    choices
}

/// The events of a file that is read at each of `lengths` and at its end. A dead letter is shown as its line and its
/// fault, and a stop as its message.
fn follow(deserializer: &Deserializer, file: &[u8], lengths: &[usize]) -> Vec<String> {
    let (mut position, mut progress, mut events) = (0, Progress::default(), Vec::new());
    for (length, is_end) in lengths.iter().map(|length| (*length, false)).chain([(file.len(), true)]) {
        loop {
            let step = match deserializer.read(&file[position..length], is_end, &progress, None) {
                Ok(Outcome::Step(step)) => step,
                Err(stop) if is_end => return [events, vec![stop.to_string()]].concat(),
                _ => break,
            };
            events.extend(step.records.iter().map(|record| match record.fault {
                Some(fault) => format!("{} {fault:?}", record.line.unwrap()),
                None => String::from_utf8(step.bodies[record.body.clone()].to_vec()).unwrap(),
            }));
            assert!(step.used > 0 || step.progress != progress);
            (position, progress) = (position + step.used, step.progress);
        }
    }
    assert_eq!(position, file.len());
    events
}

fn csv(file: impl AsRef<[u8]>, keys: Keys) -> Vec<String> {
    follow(&choices(keys).csv, file.as_ref(), &[])
}

/// Requires the same events however much of the file was there at first, and if it comes byte by byte.
#[track_caller]
fn check(deserializer: &Deserializer, file: &str, expected: &[&str]) {
    for cut in (0..=file.len()).rev().step_by(11) {
        assert_eq!(follow(deserializer, file.as_bytes(), &[cut]), expected, "{file:?} cut at {cut}");
    }
    let lengths: Vec<_> = (0..file.len()).collect();
    assert_eq!(follow(deserializer, file.as_bytes(), &lengths), expected, "{file:?} byte by byte");
}

#[track_caller]
fn check_csv(file: &str, expected: &[&str]) {
    check(&choices(&[]).csv, file, expected);
}

/// The values of a file's second column, which holds these cells.
fn column(separator: char, cells: &[&str], keys: Keys) -> String {
    let rows: String = cells.iter().map(|cell| format!("x{separator}{cell}\n")).collect();
    let value = |event: &String| event.replace(r#"{"k":"x","v":"#, "").trim_end_matches('}').to_owned();
    csv(format!("k{separator}v\n{rows}"), keys).iter().map(value).collect::<Vec<_>>().join(" ")
}

#[test]
fn every_way_to_save_a_table_gives_the_same_events() {
    let separated = |by: &str| CLEAN.replace(", ", "\0").replace(',', by).replace('\0', ", ");
    let german = separated(";").replace("1234.5", "1.234,5").replace("0.25", "0,25");
    for file in [
        CLEAN.to_owned(),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.trim_end().to_owned(),
        format!("\u{feff}{CLEAN}\n \n,,,\n,,,\n\x1a"),
        separated(";"),
        separated("\t"),
        separated("|"),
        separated(" , "),
        format!("sep=:\r\n{}", separated(":")),
        german.replace("2026-12-31", "31.12.2026").replace("2026-03-04", "4.3.2026"),
        format!("Sales, January\n{}", german.replace("1.234", "1\u{a0}234")),
        CLEAN.replace("1234.5", "\"1,234.5\"").replace("2026-12-31", "12/31/2026").replace("2026-03-04", "3/4/2026"),
        CLEAN.replace("2026-12-31", "31/12/2026").replace("2026-03-04", "04/03/2026"),
        CLEAN.replace("2026-12-31", "2026/12/31").replace("2026-03-04", "4 Mar 2026"),
        format!("Report\n\n{CLEAN}"),
        format!("Report,,,\nJanuary,,,\n,,,\n{CLEAN}"),
        format!("Report, final\nExported,2026-01-01\n{CLEAN}"),
        format!("Exported:,2026-01-01,,\nBy:,Bo,,\n{CLEAN}"),
        format!("# Exported: today\n# Source: shop\n{CLEAN}"),
        format!("Details,,Values,\n{CLEAN}"),
        CLEAN.replace("\n1", "\n\n,,,\n1").replace("Cé,,", "Cé"),
        CLEAN.replace("day\n", "day,\n").replace("31\n", "31,\n"),
        CLEAN.replace("31\n", "31,\n").replace("04\n", "04,\n").replace(",,\n", ",,,\n"),
        CLEAN.replace("\n3,", "\n\u{feff}ID,name,price,day\n3,"),
        "\"id\",\"name\",\"price\",\"day\"\n\"1\",\"Ann\",\"1234.5\",\"2026-12-31\"\n\"2\",\"Bo, \"\"B\"\"\nJr\",\
         \"0.25\",\"2026-03-04\"\n\"3\",\"Cé\",\"\",\n"
            .to_owned(),
    ] {
        check_csv(&file, &ROWS);
    }
}

#[test]
fn narrow_tables_and_tables_of_text_find_their_header() {
    for title in ["", "People\n", "People,\n,\n"] {
        check_csv(&format!("{title}a,b\nx,y\nz,w\n"), &[r#"{"a":"x","b":"y"}"#, r#"{"a":"z","b":"w"}"#]);
    }
    for title in ["Sales, January\n\n", "# Sales, January\n"] {
        check_csv(&format!("{title}a,b\nx,1\n"), &[r#"{"a":"x","b":1}"#]);
    }
    check_csv("name\nAnn\n\"Bo, Jr\"\n", &[r#"{"name":"Ann"}"#, r#"{"name":"Bo, Jr"}"#]);
    check_csv("name\nAnn\nBo, Jr\n", &[r#"{"name":"Ann"}"#, "3 ExtraCells"]);
    check_csv("a;b\nx;1,5\ny;2,5\n", &[r#"{"a":"x","b":1.5}"#, r#"{"a":"y","b":2.5}"#]);
    check_csv("a,b\nx,p|q\ny,r|s\n", &[r#"{"a":"x","b":"p|q"}"#, r#"{"a":"y","b":"r|s"}"#]);
    check_csv("land,2025,2026\nx,1,2\n", &[r#"{"land":"x","2025":1,"2026":2}"#]);
    check_csv("Report\na,b,c\n", &[]);
}

#[test]
fn a_record_is_not_taken_for_the_header() {
    check_csv("Sales, January\n\na,b\nx,y\n", &[r#"{"a":"x","b":"y"}"#]);
    check_csv("Sales, January\na,b,c\nx,y,z\n", &[r#"{"a":"x","b":"y","c":"z"}"#]);
    assert_eq!(csv("a,b\n\nx,y\nz,5\nv,w\n", &[])[0], r#"{"a":"x","b":"y"}"#);
    assert_eq!(csv(",a,b\nx,y,NA\nz,w,3\n", &[])[0], r#"{"column_1":"x","a":"y","b":null}"#);
    check_csv("a,b,n\na,b,5\nx,y,6\n", &[r#"{"a":"a","b":"b","n":5}"#, r#"{"a":"x","b":"y","n":6}"#]);
    for file in
        ["Ann,ann@example.org\nBo,bo@example.org\n", "INFO,web\nWARN,db\nINFO,db\n", "Ann,NULL\nBo,3\n"]
    {
        assert!(csv(file, &[])[0].starts_with("line 1: this row does not look like a header"), "{file}");
    }
    for (file, start) in [
        ("Details,Values\nname,n\na,2\n", "line 1: either this row or line 2"),
        ("a,b\nr1,x,y\nr2,z,w\n", "line 2: either this row or line 1"),
        ("Sales,January,Draft\nid,name,n\n1,a,2\n", "line 1: either this row or line 2"),
    ] {
        assert_eq!(csv(file, &[]), [format!("{start} may be the header; set deserializer.headerLine")]);
    }
    for (file, expected) in [("a,b\nx,y\n", true), ("a,b\nx,1\n", false)] {
        let survey = choices(&[]).csv.read(file.as_bytes(), true, &Progress::default(), None);
        assert!(matches!(survey, Ok(Outcome::Step(step)) if step.is_header_assumed == expected));
    }
}

#[test]
fn a_row_called_total_is_a_record_unless_it_holds_the_sums() {
    let rows = [r#"{"a":"x","n":1.5}"#, r#"{"a":"Total","n":7}"#, "4 NoData"];
    check_csv("a;n\nx;1,5\nTotal;7\nTOTAL:;8,50\n", &rows);
    assert_eq!(csv("a,b,n\nx,y,1\nz,w,2\n,Total,3\n", &[])[2], "4 NoData");
}

#[test]
fn repeated_and_empty_names_lose_no_value() {
    let expected = r#"{"column_1":0,"a":1,"A_2_2":2,"a_2":3,"column_5":4,"two lines":5}"#;
    check_csv(",a,A,a_2,,\"two\nlines\",\n0,1,2,3,4,5,\n", &[expected]);
}

#[test]
fn a_header_that_comes_again_may_have_other_columns() {
    check_csv("a,b\n1,x\na,c,b\n2,3,y\n", &[r#"{"a":1,"b":"x"}"#, r#"{"a":2,"c":3,"b":"y"}"#]);
    check_csv("a,b\n1,x\nB,a\ny,2\n", &[r#"{"a":1,"b":"x"}"#, r#"{"b":"y","a":2}"#]);
}

#[test]
fn digits_are_numbers_unless_that_would_lose_something() {
    for (cells, expected) in [
        (&["1", "-2.50", ".5", "1.5E+3", "\u{2212}4", "TRUE"][..], "1 -2.50 0.5 1.5E+3 -4 true"),
        (&["123", "007"], r#""123" "007""#),
        (&["+4930123", "5"], r#""+4930123" "5""#),
        (&["9223372036854775807", "0.30000000000000004"], "9223372036854775807 0.30000000000000004"),
        (&["9223372036854775808"], r#""9223372036854775808""#),
        (&["0.12345678901234567890", "1e+999"], r#""0.12345678901234567890" "1e+999""#),
        (&["1.10", "1.2.3"], r#""1.10" "1.2.3""#),
        (&["12e45", "555 123 456"], r#""12e45" "555 123 456""#),
        (&["\"123\"", "4"], r#""123" "4""#),
        (&["Dune", "Emma", "1984"], r#""Dune" "Emma" "1984""#),
        (&["n/a", "NULL", "#DIV/0!", "5", "unknown"], r##"null null "#DIV/0!" 5 "unknown""##),
        (&["NA", "NO"], r#""NA" "NO""#),
        (&["(2.50)", "2.5-", "1e-3", "(2)"], r#"-2.50 -2.5 1e-3 "(2)""#),
        (&["1.234", "\"1,234\""], "1.234 1234"),
        (&["\"12,5\"", "\"1,234\""], "12.5 1.234"),
    ] {
        assert_eq!(column(',', cells, &[]), expected);
    }
    assert_eq!(column(';', &["1.234", "1.234.567", "1 234", "2,5"], &[]), "1234 1234567 1234 2.5");
    assert_eq!(column(';', &["2,5", "192.168.100.200"], &[]), r#""2,5" "192.168.100.200""#);
    assert_eq!(column(';', &["1,234", "2.5"], &[("decimalMark", "comma")]), r#"1.234 "2.5""#);
    assert_eq!(column(',', &["1", "?"], &[("textColumns", "V"), ("nullValues", "?")]), r#""1" null"#);
}

#[test]
fn what_can_be_read_in_two_ways_waits_for_a_row_or_a_key_that_says_which() {
    let stop = column(',', &["04/04/2026", "03/04/2026"], &[]);
    assert!(
        stop.starts_with(r#""2026-04-04" line 3: column "v" has a date"#) && stop.contains("dateOrder"),
        "{stop}"
    );
    assert!(column(';', &["1.234"], &[]).contains("set deserializer.decimalMark"));
    let keys = [("dateOrder", "month_first")];
    assert_eq!(
        column(',', &["3/4/2026 1:05 PM", "31/12/2026"], &keys),
        r#""2026-03-04 13:05:00" 3 DateOrder"#
    );
    let late = [&["03/04/2026"; 1500][..], &["13/04/2026"]].concat();
    assert_eq!(column(',', &late, &[]), format!(r#"{}"2026-04-13""#, r#""2026-04-03" "#.repeat(1500)));
    let row = |day| format!(r#"{{"a":1,"b":"x","c":"2026-04-{day}"}}"#);
    check_csv("a,b,c\n1,x,03/04/2026\n1,x,13/04/2026\n", &[&row("03"), &row("13")]);
}

#[test]
fn keys_state_what_cannot_be_found() {
    assert!(csv("1,x\n2,y\n", &[])[0].starts_with("line 1: this row does not look like a header"));
    assert!(
        csv(b"a,b\n1,caf\xe9\n", &[])[0].starts_with("line 2: the file is not UTF-8 text; set inputCharset")
    );
    for (keys, file) in [
        (&[("columns", "a, b c")][..], "1;x\n"),
        (&[("columns", "a, b c"), ("headerLine", "1")], "7,8\n1,x\n"),
        (&[("headerLine", "3")], "p,q\r\n\"r\r\na,b c\r\n1,x\r\n"),
        (&[("separator", "^")], "a^b c\n1^x\n"),
    ] {
        check(&choices(keys).csv, file, &[r#"{"a":1,"b c":"x"}"#]);
    }
    assert_eq!(column(',', &[r#""a \"b, c""#], &[]), "2 StrayQuote");
    assert_eq!(column(',', &[r#""a \"b, c""#], &[("quotes", "backslash")]), r#""a \"b, c""#);
    assert_eq!(column('\t', &["\"a", "b\""], &[("quotes", "none")]), r#""\"a" "b\"""#);
}

#[test]
fn a_bad_record_is_a_fault_with_its_line_and_the_others_go_on() {
    let good = r#"{"a":1,"b":"x","c":2}"#;
    for (bad, fault) in [
        ("1,x,y,2\r\n", "ExtraCells"),
        ("1,\"x,2\r\n", "StrayQuote"),
        ("(2 rows)\r\n", "NoSeparator"),
        ("Total,,4\r\n", "NoData"),
        ("kg,,m\r\n", "NoData"),
        ("1,\"x,2\r\n1,5\",2\r\n", "JoinedRows"),
    ] {
        for last in ["1,x,2\r\n", "1,\"x\",2\r\n"] {
            check_csv(&format!("a,b,c\r\n1,x,2\r\n{bad}{last}"), &[good, &format!("3 {fault}"), good]);
        }
    }
    let address = r#"{"a":1,"b":"Main St, 5\nOslo, NO","c":2}"#;
    check_csv("a,b,c\n1,x,2\n1,\"Main St, 5\nOslo, NO\",2\n", &[good, address]);
    check_csv("a,b,c\n1,x,2\n1,x", &[good, "3 CutShort"]);
    assert_eq!(csv(b"a,b,c\n1,\xc3\xa9,2\n1,\xe9,2\n1,x,2\n", &[])[1..], ["3 Charset", good]);
    assert_eq!(column(',', &["\"Big\" Joe", "5\" disk"], &[]), r#""\"Big\" Joe" "5\" disk""#);
    let long = format!("a,b,c\n1,x,2\n1,{},2\n1,x,2\n", "é".repeat(70));
    let expected = [good, "3 TooLong", "3 RestOfLine", "3 RestOfLine", good];
    check(&choices(&[("maxRecordBytes", "64")]).csv, &long, &expected);
}

#[test]
fn a_stray_quote_holds_up_a_growing_file_for_a_few_rows_only() {
    let (csv, file) = (choices(&[]).csv, format!("1,\"x,2\n{}", "1,x,2\n".repeat(20)));
    let progress = csv.progress_after(b"a,b,c\n1,x,2\n", None).unwrap();
    assert!(matches!(
        csv.read(&file.as_bytes()[..100], false, &progress, None),
        Ok(Outcome::Wait(Awaited::Rest))
    ));
    let Ok(Outcome::Step(step)) = csv.read(file.as_bytes(), false, &progress, None) else { panic!() };
    assert_eq!(
        (step.records.len(), step.records[0].fault, step.records[0].line),
        (21, Some(Fault::StrayQuote), Some(3))
    );
}

#[test]
fn any_text_below_a_header_gives_the_same_events_however_it_arrives() {
    let pieces =
        ["a", "1", "0", ".", ",", ",", ",", "\"", "\"", "\n", "\n", "\r", " ", "é", "\\", "\u{feff}", "e-"];
    for seed in 0..150 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let keys = [("maxRecordBytes", "64"), ("quotes", ["doubled", "backslash", "none"][rng.usize(..3)])];
        let start = "a,b,c\n1,x,2\n";
        let rest: String = (0..rng.usize(..120)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
        let (csv, file) = (choices(&keys).csv, format!("{start}{rest}"));
        let whole = follow(&csv, file.as_bytes(), &[start.len()]);
        let lengths: Vec<_> =
            (start.len()..file.len()).filter(|at| *at == start.len() || rng.bool()).collect();
        assert_eq!(follow(&csv, file.as_bytes(), &lengths), whole, "seed {seed}: {file:?}");
        for event in whole.iter().filter(|event| event.starts_with('{')) {
            serde_json::from_str::<serde_json::Value>(event).unwrap();
        }
        // Without a header to rely on, it must still come to an end.
        follow(&csv, rest.as_bytes(), &[rest.len() / 2]);
    }
}

#[test]
fn json_gives_an_event_for_each_object_or_element() {
    let (json, expected) = (choices(&[]).json, [r#"{"a":1.5,"b":["x ]\"",{}]}"#, r#"{"a":2}"#]);
    for file in [
        "[{\"a\":1.5,\"b\":[\"x ]\\\"\",{}]},{\"a\":2}]",
        "\u{feff}[\r\n {\r\n  \"a\": 1.5,\r\n  \"b\": [\"x ]\\\"\", {}]\r\n },\r\n {\"a\":2},\r\n]\r\n",
        "{\"a\":1.5,\"b\":[\"x ]\\\"\",{}]}\r\n\r\n \n\u{feff}{\"a\":2}",
        "{\n \"a\": 1.5,\n \"b\": [\"x ]\\\"\", {}]\n}\n[{\"a\":2}]\n",
    ] {
        check(&json, file, &expected);
    }
    check(&json, "[12, true, \"x\", [1]] []", &["12", "true", "\"x\"", "[1]"]);
}

#[test]
fn broken_json_is_a_fault_with_its_line_and_the_others_go_on() {
    let json = choices(&[("maxRecordBytes", "64")]).json;
    for file in [
        "[{},\n{\"a\": NaN, \"b\": \",\"},\n{}]",
        "{}\n{\"a\":\n{}\n",
        "{}\n{\"a\":\"x\n{}\n",
        "{}\n// note\n{}\n",
        "{}\n{\n \"a\": [\n  {},\n ]\n}\n{}\n",
    ] {
        check(&json, file, &["{}", "2 Json", "{}"]);
    }
    let stop = "line 2: no JSON record ends within deserializer.maxRecordBytes (64)";
    check(&json, &format!("[{{}},\n\"{}\"]", "x".repeat(70)), &["{}", stop]);
}

#[test]
fn a_sample_is_csv_only_if_it_has_a_table() {
    let sample = sample_csv(format!("Report\n{CLEAN}4,Di").as_bytes(), false).unwrap();
    assert_eq!((sample.separator, sample.columns.join(" ")), (',', "id name price day".to_owned()));
    assert_eq!(sample.events, ROWS.map(str::as_bytes));
    assert!(sample_csv(b"a;b\nx;03/04/2026\n", true).unwrap().stop.is_some());
    for line in [
        "2026-01-31 10:00:00,123 INFO started\n",
        "{\"a\":\"x\",\"b\":\"y\"}\n",
        "::1 - - [31/Jan/2026:23:59:00 +0000] \"GET / HTTP/1.1\" 200 5 \"-\" \"A (KHTML, like Gecko)\"\n",
        "Jan 31 10:00:00 web sshd[1]: closed, bye\n",
        "level=info msg=one,two\n",
        "plain words\n",
    ] {
        assert!(sample_csv(line.repeat(3).as_bytes(), true).is_none(), "{line}");
        assert_eq!(looks_like_json(line.as_bytes()), line.starts_with('{'), "{line}");
    }
    assert!(looks_like_json(b"[\n {\n  \"a\"") && !looks_like_json(b"[{main}] started"));
}
