use tailrace_core::Tally;
use tailrace_core::interceptor::InterceptorContext;
use tailrace_core::testing::{SimHost, configure, intercept, shown};

use super::*;

fn run(keys: &[(&str, &str)], bodies: &[&str]) -> (Vec<String>, Option<u64>) {
    let batch = Batch::of(bodies).with_header("topic", "t");
    let (batch, counts) = intercept(&configure(&COMPONENT, keys).unwrap(), batch).unwrap();
    (shown(&batch), counts.get("script_failed_in_i").copied())
}

#[test]
fn changes_bodies_and_headers_or_drops() {
    let source = r#"parts = split(.body, ","); if length(parts) < 2 { abort }
        .headers.n = length(parts); .headers.was = del(.headers.topic); .body = {"user": parts[1]}"#;
    assert_eq!(run(&[("source", source)], &["a,b", "c"]), (vec![r#"n=2 was=t | {"user":"b"}"#.into()], None));
}

#[test]
fn a_failure_leaves_no_half_made_change() {
    let source = ("source", r#".headers.a = "1"; .body = parse_json!(.body)"#);
    assert_eq!(run(&[source, ("onError", "pass")], &["{"]), (vec!["topic=t | {".into()], Some(1)));
    assert_eq!(run(&[source, ("onError", "drop")], &["{"]), (vec![], Some(1)));
}

/// The reason and the detail with which a program rejects the body `{secret`, and nothing else of it.
fn rejection(source: &str) -> (String, Option<String>) {
    let plan = configure(&COMPONENT, &[("source", source)]).unwrap();
    let context = InterceptorContext { name: "i".into(), host: SimHost::new(1), tally: Tally::default() };
    let mut rejected = Vec::new();
    let kept = (plan.open)(context).unwrap().intercept(Batch::of(["{secret"]), &mut |event, failure| {
        assert_eq!((event.body(), event.headers().count()), (&b"{secret"[..], 0));
        rejected.push((failure.reason.to_owned(), failure.detail.map(str::to_owned)));
    });
    assert_eq!((kept.len(), rejected.len()), (0, 1), "{source}");
    rejected.remove(0)
}

#[test]
fn by_default_a_failure_is_rejected_with_a_reason_that_does_not_quote_the_event() {
    let (reason, detail) = rejection(".headers.a = \"1\"\n.body = to_int!(.body)");
    assert_eq!(reason, "to_int failed at line 2, column 9 of the script");
    assert!(detail.unwrap().contains("{secret"));
    assert_eq!(rejection("del(.body)").0, "the script left no .body");
    assert_eq!(rejection(".headers = 1").0, "the script left no object in .headers");
    assert_eq!(rejection(". = [1]").0, "the script made . something other than an object");
}

#[test]
fn mistakes_are_found_before_it_runs() {
    let problem = |source| {
        let mut settings = Settings::of([("source", source)]);
        super::configure(&mut settings);
        let problem = settings.problems.remove(0);
        (problem.severity, problem.message)
    };
    let (severity, message) = problem(".headers.a = 1\n.body = parse_json(.body)");
    assert!(severity == Severity::Error && message.contains("line 2"), "{message}");
    assert_eq!(
        problem(".topic = 1"),
        (Severity::Warning, "the script sets .topic, which is not kept".into())
    );
}

#[test]
fn a_missing_file_passes_check_and_fails_the_start() {
    let plan = configure(&COMPONENT, &[("file", "/no/such/script.vrl")]).unwrap();
    let error = intercept(&plan, Batch::of(["a"])).unwrap_err();
    assert!(error.to_string().contains("cannot read /no/such/script.vrl") && !error.is_retryable());
}

/// The reason for which a program rejects `body`, while it keeps `good` on either side of it.
fn refusal(source: &str, good: &[u8], body: &[u8]) -> String {
    let plan =
        configure(&COMPONENT, &[("source", source)]).unwrap_or_else(|error| panic!("{source}: {error}"));
    let context = InterceptorContext { name: "i".into(), host: SimHost::new(1), tally: Tally::default() };
    let mut reasons = Vec::new();
    let kept =
        (plan.open)(context).unwrap().intercept(Batch::of([good, body, good]), &mut |event, failure| {
            assert!(
                event.body() == body && failure.kind == ErrorKind::TooLarge,
                "{source}: {}",
                failure.reason
            );
            reasons.push(failure.reason.to_owned());
        });
    assert_eq!((kept.len(), reasons.len()), (2, 1), "{source}");
    reasons.remove(0)
}

fn nested(open: &str, inner: &str, close: &str, levels: usize) -> String {
    [&open.repeat(levels), inner, &close.repeat(levels)].concat()
}

#[test]
fn an_event_that_is_nested_too_deeply_costs_only_itself() {
    type Nest = fn(usize) -> String;
    let cases: [(&str, Nest); 10] = [
        (".body = parse_xml!(.body)", |levels| nested("<a>", "", "</a>", levels)),
        (".body = parse_xml!(.body)", |levels| {
            nested("<a b='/>'><!-- </a> --><![CDATA[</a>]]>", "", "</a>", levels)
        }),
        (".body = parse_xml(.body) ?? .body", |levels| nested("<a><a/>", "", "</a>", levels)),
        (".body = parse_ruby_hash!(del(.body))", |levels| nested(r#"{"}\"}"=>"#, "1", "}", levels)),
        (r#".body = parse_groks!(.body, ["%{data:x:rubyhash}"])"#, |levels| nested("{a=>", "1", "}", levels)),
        (".body = parse_yaml!(.body)", |levels| nested("[", "1", "]", levels)),
        (".body = unflatten(object!(parse_json!(.body)))", |levels| {
            nested("{\"", &"a.".repeat(levels - 1), "z\":1}", 1)
        }),
        (r#".body = set!(data: 1, value: {}, path: split(.body, "/"))"#, |levels| "a/".repeat(levels - 1)),
        (r#"v = {}; for_each(split(.body, "/")) -> |_i, _p| { v = {"in": v} }; .body = v"#, |levels| {
            "/".repeat(levels)
        }),
        (r#"for_each(split(.body, "/")) -> |_i, _p| { .body = [.body] }"#, |levels| "/".repeat(levels)),
    ];
    for (source, nest) in cases {
        let reason = refusal(source, nest(127).as_bytes(), nest(20_000).as_bytes());
        assert!(reason.contains("at line 1") && reason.ends_with("levels deep"), "{source}: {reason}");
    }
}

#[test]
fn stray_brackets_in_a_text_of_another_kind_are_no_nesting() {
    let trace = format!("Error{}", "\n at Object.<anonymous> [0m".repeat(20_000));
    for function in ["parse_xml", "parse_ruby_hash"] {
        let source = format!(".body = {function}(.body) ?? .body");
        let plan = configure(&COMPONENT, &[("source", &source)]).unwrap();
        let context = InterceptorContext { name: "i".into(), host: SimHost::new(1), tally: Tally::default() };
        let kept = (plan.open)(context).unwrap().intercept(Batch::of([&trace]), &mut |_, _| {});
        assert_eq!(kept.len(), 1, "{function}");
    }
}

#[test]
fn an_event_that_would_expand_too_far_is_refused_before_it_does() {
    let megabyte = "x".repeat(1 << 20);
    let fields: Vec<_> = (0..5000).map(|number| format!("\"{number}\":1")).collect();
    let long_key = format!("{{\"{megabyte}\":{{{}}}}}", fields.join(","));
    let records = format!(r#"{{"common":{{"text":"{megabyte}"}},"list":[{}1]}}"#, "1,".repeat(5000));
    let few_records = r#"{"common":{},"list":[1]}"#;
    for (source, good, body) in [
        (r#".body = "x" * to_int!(.body)"#, "3", "1000000000000".to_owned()),
        (".body = format_number(1.5, scale: to_int!(.body))", "3", "-1".to_owned()),
        (".body = set!([], [to_int!(.body)], 1)", "3", "100000000000".to_owned()),
        (r#".body = replace(.body, "x", .body)"#, "xx", megabyte.clone()),
        (r#".body = replace(.body, r'.+', replace(.body, "x", "$0"))"#, "xx", megabyte.clone()),
        (r#".body = replace_with(.body, r'x') -> |_found| { .body }"#, "xx", megabyte.clone()),
        (r#".body = join!(chunks(.body, 16), .body)"#, "xx", megabyte.clone()),
        (r#".body = split(.body * 8, "")"#, "xx", megabyte.clone()),
        (r#".body = parse_regex_all!(.body, r'(?P<x>x)')"#, "xx", megabyte.clone()),
        (r#"s = "x"; for_each(chunks(.body, 1)) -> |_i, _c| { s = s + s }; .body = s"#, "xx", "x".repeat(99)),
        (".body = parse_json!(.body)", "[]", format!("[{}1]", "{},".repeat(300_000))),
        (".body = parse_yaml!(.body)", "[&a x, *a]", format!("[&a {megabyte}{}]", ", *a".repeat(5000))),
        (".body = flatten(object!(parse_json!(.body)))", "{}", long_key.clone()),
        (".body = encode_logfmt(object!(parse_json!(.body)))", "{}", long_key),
        ("v = parse_json!(.body); .body = unnest!(v.list)", few_records, records.clone()),
        (
            "v = parse_json!(.body); .body = map_values(array!(v.list)) -> |_item| { v.common }",
            few_records,
            records,
        ),
    ] {
        let reason = refusal(source, good.as_bytes(), body.as_bytes());
        assert!(reason.ends_with("would take more than 128 MiB"), "{source}: {reason}");
    }
    let many_headers = format!("{{{}}}", fields.join(","));
    assert!(
        refusal(".headers = parse_json!(.body)", b"{}", many_headers.as_bytes()).ends_with("4096 headers")
    );
    assert_eq!(refusal(r#".body = "x" * to_int!(.body)"#, b"3", b"50000000"), Failure::OVERGROWN.reason);
}

#[test]
fn a_compressed_event_is_measured_before_it_is_decompressed() {
    use std::io::Write;
    let zeroes = vec![0; 1 << 20];
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&zeroes).unwrap();
    let gzip = gzip.finish().unwrap();
    let zstd = zstd::encode_all(&zeroes[..], 1).unwrap();
    let snappy = snap::raw::Encoder::new().compress_vec(b"text").unwrap();
    let lz4 = lz4_flex::compress_prepend_size(b"text");
    for (source, good, bomb) in [
        (".body = decode_gzip!(.body)", &gzip, gzip.repeat(10_000)),
        (".body = decode_zstd!(.body)", &zstd, zstd.repeat(10_000)),
        (".body = decode_snappy!(.body)", &snappy, vec![0xff, 0xff, 0xff, 0xff, 0x0f, 0]),
        (".body = decode_lz4!(.body, prepended_size: true)", &lz4, vec![0xff; 8]),
    ] {
        assert!(refusal(source, good, &bomb).ends_with("would take more than 128 MiB"), "{source}");
    }
}

#[test]
fn guards_change_the_outcome_of_no_example_of_any_function() {
    let outcome = |program: &Program, input: &Value| {
        let (value, metadata) = (input.clone(), ObjectMap::new().into());
        let mut target = TargetValue { value, metadata, secrets: Default::default() };
        let result = Runtime::default().resolve(&mut target, program, &TimeZone::default());
        (result.map_err(|error| error.to_string()), target.value)
    };
    let awkward = [
        r#"(to_int("2") * 3) ?? 0"#,
        r#"(to_int(.absent) * to_int(.absent)) ?? 0"#,
        r#"map_values([.absent]) -> |item| { string(item) } ?? []"#,
        r#"map_values([1, 2]) -> |item| { if item > 1 { abort } else { item } }"#,
        r#"map_values([1]) -> |_item| { abort }"#,
        r#"sum = 0; map_values([1, 2]) -> |item| { sum = sum + item }; sum"#,
        r#".a = "x,y"; upcase(replace(del(.a), ",", ";"))"#,
    ];
    let functions = vrl::stdlib::all();
    let examples = functions.iter().flat_map(|function| function.examples());
    let examples = examples.filter(|example| example.deterministic && !example.skip);
    let mut compared = 0;
    for (source, input) in
        examples.map(|it| (it.source, it.input)).chain(awkward.map(|source| (source, None)))
    {
        let Ok(plain) = vrl::compiler::compile(source, &functions) else {
            assert!(!awkward.contains(&source), "{source}");
            continue;
        };
        let guarded = rewrite::compile_guarded(source, &ExternalEnv::default()).expect(source);
        let input = serde_json::from_str(input.unwrap_or("{}")).unwrap();
        let expected = outcome(&plain.program, &input);
        // Some examples show the present time.
        if expected == outcome(&plain.program, &input) {
            assert_eq!(outcome(&guarded, &input), expected, "{source}");
            compared += 1;
        }
        assert!(guard::finish().is_none(), "{source}");
    }
    assert!(compared > 300, "{compared}");
}
