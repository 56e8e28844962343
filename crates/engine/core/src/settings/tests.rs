use super::*;

fn messages(settings: &Settings) -> Vec<(Severity, u32, &str)> {
    settings.problems.iter().map(|p| (p.severity, p.place.line, p.message.as_str())).collect()
}

#[test]
fn every_bad_value_is_reported_in_one_pass() {
    let mut settings =
        Settings::of([("port", "80 # web"), ("capacity", "-1"), ("round", "yes"), ("pin", "x9")]);
    assert_eq!(settings.key("port", "").required::<u16>(), 0);
    assert_eq!(settings.key("capacity", "").lenient().or(100u64), 100);
    assert!(!settings.key("round", "").flag(true));
    assert_eq!(settings.key("pin", "").secret().optional::<u32>(), None);
    assert_eq!(settings.key("bind", "").required::<String>(), "");
    assert_eq!(
        messages(&settings),
        [
            (
                Severity::Error,
                1,
                "port is \"80 # web\", but it must be a whole number, without units or separators"
            ),
            (Severity::Warning, 2, "capacity is \"-1\", but it cannot be negative; using 100"),
            (
                Severity::Warning,
                3,
                "round is \"yes\", but it must be true or false; any other text means false"
            ),
            (Severity::Error, 4, "pin is set, but it must be a whole number, without units or separators"),
            (Severity::Error, 0, "bind is required"),
        ]
    );
}

#[test]
fn durations_take_flumes_unit_or_their_own() {
    let mut settings = Settings::of([("a", "30"), ("b", "15m"), ("checkpointInterval", "500ms")]);
    assert_eq!(settings.key("a", "").seconds(0), Duration::from_secs(30));
    assert_eq!(settings.key("b", "").millis(0), Duration::from_secs(900));
    assert_eq!(settings.checkpoint_interval(Duration::ZERO), Duration::from_millis(500));
}

#[test]
fn a_large_batch_is_clamped_and_both_lines_are_named() {
    let mut settings = Settings::of([("batchSize", "500")]);
    let place = Place { file: "a.conf".into(), line: 9, column: 3, width: 1 };
    settings.transaction_limit = Some(TransactionLimit { events: 100, channel: "c".into(), place });
    assert_eq!(settings.key("batch-size", "").alias("batchSize").batch_size(20), 100);
    let warning = "batchSize is 500, above the transactionCapacity of channel \"c\" (a.conf:9:3); using 100";
    assert_eq!(messages(&settings), [(Severity::Warning, 1, warning)]);
}

#[test]
fn families_yield_the_keys_under_their_prefix() {
    let mut settings = Settings::of([("headers.f1.zone", "eu"), ("headers", "x"), ("jetty.threads", "8")]);
    assert_eq!(settings.family("headers.<group>.<name>", ""), [("f1.zone".to_owned(), "eu".to_owned())]);
    settings.no_effect("jetty.<property>", "there is no Jetty");
    assert_eq!(
        messages(&settings),
        [(Severity::Notice, 3, "jetty.threads has no effect: there is no Jetty")]
    );
    assert!(!settings.used.contains("headers"));
}
