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
