//! From a message to its event, in each layout.

use jiff::Timestamp;
use tailrace_core::settings::Settings;
use tailrace_core::testing::SimHost;
use tailrace_core::{Batch, BatchBuilder};
use tailrace_java::{Charset, TimeZone, time_zone};

use super::custom::CustomFormat;
use super::framing::Part;
use super::parser::{Dialect, Keep, Parser, Syntax};
use super::time::Zones;
use crate::testing::{mutate, show};

const OLD: &str = "<34>Dec 31 23:59:59 web su: failed";
const NEW: &str = "<165>1 2026-01-01T02:00:00.5+02:00 web app 7 - [a b=\"c\"] hello";
const ARRIVAL: &str = "2026-01-01T00:00:00Z";

/// A syntax one hour east of UTC. With a charset it is that of `multiport_syslogtcp`.
fn syntax(charset: Option<&str>, keys: &[(&str, &str)]) -> Syntax {
    let mut settings = Settings::of(keys.iter().copied());
    let dialect = match charset {
        Some(name) => Dialect::Multiport(Charset::named(name).unwrap()),
        None => Dialect::Single(CustomFormat::configure(&mut settings)),
    };
    let zone = TimeZone::fixed(jiff::tz::offset(1));
    Syntax {
        dialect,
        keep: Keep::configure(&mut settings),
        zones: Zones { default: zone.clone(), local: zone },
    }
}

fn batch(syntax: &Syntax, now_millis: i64, message: &[u8], part: Part) -> Batch {
    let mut builder = BatchBuilder::default();
    Parser::new(syntax, now_millis).add(message, part, &mut builder);
    builder.finish()
}

fn parse(syntax: &Syntax, message: impl AsRef<[u8]>) -> String {
    let [event] =
        show(&batch(syntax, SimHost::START_MILLIS, message.as_ref(), Part::Whole)).try_into().unwrap();
    event
}

fn millis(time: &str) -> i64 {
    time.parse::<Timestamp>().unwrap().as_millisecond()
}

/// Requires a time and a host (or `""`) of each message, in both dialects. A `¦` in the message shows where
/// the body starts; without one, the whole message is the body.
fn check(cases: &[(&str, &str, &str)]) {
    for syntax in [syntax(None, &[]), syntax(Some("UTF-8"), &[])] {
        for (written, time, host) in cases {
            let message = format!("<189>{}", written.replace('¦', ""));
            let body = written.split_once('¦').map_or(&*message, |(_, body)| body).replace('\u{feff}', "");
            let batch = batch(&syntax, millis(ARRIVAL), message.as_bytes(), Part::Whole);
            let event = batch.get(0).unwrap();
            let header = |name| event.header(name).unwrap_or_default().into_owned();
            let found_time = Timestamp::from_millisecond(header("timestamp").parse().unwrap()).unwrap();
            assert_eq!(
                (found_time, &*header("host"), &*String::from_utf8_lossy(event.body())),
                (time.parse().unwrap(), *host, &*body),
                "{message}"
            );
            assert_eq!([header("Severity"), header("flume.syslog.status")], ["5", ""], "{message}");
        }
    }
}

const RFC_5424: &[(&str, &str, &str)] = &[
    ("1 2025-06-07T08:09:10Z web ¦app 1 ID - text", "2025-06-07T08:09:10Z", "web"),
    ("1 2025-06-07T08:09:10.5Z web ¦app - - -", "2025-06-07T08:09:10.500Z", "web"),
    ("1 2025-06-07T08:09:10.000003-07:00 192.0.2.1 ¦app - - - ", "2025-06-07T15:09:10Z", "192.0.2.1"),
    ("1 2025-06-07T08:09:10.123456789+05:45 web ¦- - - - x", "2025-06-07T02:24:10.123Z", "web"),
    ("1 2025-06-07t08:09:10z 2001:db8:: ¦app - - - x", "2025-06-07T08:09:10Z", "2001:db8::"),
    ("1 2025-06-07T08:09:10+0200 ::1 ¦app - - - x", "2025-06-07T06:09:10Z", "::1"),
    ("1 2025-06-07T08:09:10 EST ¦app - - - x", "2025-06-07T07:09:10Z", "EST"),
    ("1 2025-06-07T08:09:10Z 2026 ¦app - - - x", "2025-06-07T08:09:10Z", "2026"),
    ("1 2016-12-31T23:59:60Z web ¦app - - - leap", "2016-12-31T23:59:59Z", "web"),
    ("1 2025-06-07T08:09:10Z - ¦app - - - x", "2025-06-07T08:09:10Z", ""),
    ("1 - web ¦app - - - x", ARRIVAL, "web"),
    ("1 - - ¦- - - -", ARRIVAL, ""),
    ("1 - web ¦app - - [a@1 b=\"\\\"\\] \\\\\"][c@1] \u{feff}grüß", ARRIVAL, "web"),
    ("1 - web ¦app - - - \u{feff}", ARRIVAL, "web"),
    ("1 2025-02-30T08:09:10Z web app - - - x", ARRIVAL, "web"),
    ("1 2025-06-07T08:09:10Z app[7]: x", "2025-06-07T08:09:10Z", ""),
];

const SERVERS: &[(&str, &str, &str)] = &[
    ("Jun  7 08:09:10 web ¦app[7]: x", "2025-06-07T07:09:10Z", "web"),
    ("Jan 07 08:09:10 web ¦no tag", "2026-01-07T07:09:10Z", "web"),
    (" JUNE 7 08:09:10.25 fe80::1 ¦app: x", "2025-06-07T07:09:10.250Z", "fe80::1"),
    ("Jun  7 08:09:10 104729551230 ¦app: x", "2025-06-07T07:09:10Z", "104729551230"),
    ("Jun  7 08:09:10 web/relay ¦app: x", "2025-06-07T07:09:10Z", "web/relay"),
    ("Jun  7 08:09:10 web ¦app: \u{feff}x", "2025-06-07T07:09:10Z", "web"),
    ("2025-06-07T08:09:10.123456+02:00 WEST ¦app: x", "2025-06-07T06:09:10.123Z", "WEST"),
    ("Jun  7 08:09:10 2024 web ¦app: x", "2024-06-07T07:09:10Z", "web"),
    ("Jun  7 08:09:10 UTC web ¦app: x", "2025-06-07T08:09:10Z", "web"),
    ("Fri Jun  7 08:09:10 PDT 2024 web ¦app: x", "2024-06-07T15:09:10Z", "web"),
    ("Jun  7 08:09:10 -0330 web ¦app: x", "2025-06-07T11:39:10Z", "web"),
    ("Jun  7 08:09:10 GMT+8 web ¦app: x", "2025-06-07T00:09:10Z", "web"),
    ("Jun  7 08:09:10 PM web ¦app: x", "2025-06-07T19:09:10Z", "web"),
    ("Jun  7 08:09:10 CST web app: x", ARRIVAL, "web"),
    ("Jun  7 08:09:10 AZOT web app: x", ARRIVAL, ""),
    ("Jun  7 08:09:10 +08 web app: x", ARRIVAL, ""),
    ("Jun  7 08:09:10 VAULT ¦app: x", "2025-06-07T07:09:10Z", "VAULT"),
    ("Jun  7 08:09:10 ChST 2024 web app: x", ARRIVAL, ""),
    ("Jun  7 08:09:10 relay ¦2024 Jun  7 08:09:09 n9k %A-1-B: x", "2025-06-07T07:09:10Z", "relay"),
    ("Jun  7 08:09:10 TEST ¦sshd error: x", "2025-06-07T07:09:10Z", "TEST"),
    ("Jun  7 08:09:10 WEST ¦sshd[1]: x", "2025-06-07T07:09:10Z", "WEST"),
    ("Jun  7 08:09:10 WEST web ¦sshd[1]: x", "2025-06-07T07:09:10Z", "web"),
    ("Jun  7 08:09:10 utc web ¦app: x", "2025-06-07T08:09:10Z", "web"),
    ("Jun  7 08:09:10 0412 ¦app: x", "2025-06-07T07:09:10Z", "0412"),
    ("Jun  7 08:09:10 10-0-0-1 ¦app: x", "2025-06-07T07:09:10Z", "10-0-0-1"),
    ("Jun  7 08:09:10 info ¦app: x", "2025-06-07T07:09:10Z", "info"),
    ("Feb 30 08:09:10 web app: x", ARRIVAL, "web"),
];

const WITHOUT_HOST: &[(&str, &str, &str)] = &[
    // BusyBox, and other daemons that pass on what a local program wrote.
    ("Jun  7 08:09:10 ntpd[11]: synced", "2025-06-07T07:09:10Z", ""),
    ("Jun  7 08:09:10 kernel: eth0: up", "2025-06-07T07:09:10Z", ""),
    ("Jun  7 08:09:10 /usr/sbin/cron[5]: (root) CMD", "2025-06-07T07:09:10Z", ""),
    ("Jun  7 08:09:10 daemon.info dnsmasq[3]: started", "2025-06-07T07:09:10Z", ""),
    ("Jun  7 08:09:10 syslogd started: BusyBox v1.36.1", "2025-06-07T07:09:10Z", ""),
    ("Jun  7 08:09:10 last message repeated 3 times", "2025-06-07T07:09:10Z", ""),
    ("Jun  7 08:09:10 -- MARK --", "2025-06-07T07:09:10Z", ""),
    ("Jun  7 08:09:10 4096 bytes sent", "2025-06-07T07:09:10Z", ""),
    ("Jun  7 08:09:10 UTC link is down", "2025-06-07T08:09:10Z", ""),
    ("Jun  7 2024 08:09:10 link is down", "2024-06-07T07:09:10Z", ""),
    ("Jun  7 08:09:10 CET sshd[1]: x", "2025-06-07T07:09:10Z", ""),
    ("Jun  7 08:09:10 2099 app: x", "2025-06-07T07:09:10Z", ""),
    ("Jun  7 08:09:10 07-06-2025 08:09:10 x", "2025-06-07T07:09:10Z", ""),
    ("2025-06-07T07:09:10Z error disk is full", "2025-06-07T07:09:10Z", ""),
    ("Jun  7 08:09:10 alone", "2025-06-07T07:09:10Z", ""),
    // Python's and log4j's handlers send whatever their layout gives.
    ("disk is full", ARRIVAL, ""),
    ("\u{feff}disk is full", ARRIVAL, ""),
    ("- first of two", ARRIVAL, ""),
    ("3 - retry failed", ARRIVAL, ""),
    ("Job 12 08:09:10 finished well", ARRIVAL, ""),
    ("backup: 2020-01-02 03:04:05 is too old", ARRIVAL, ""),
    ("2025-06-07 08:09:10,932 shop INFO: x", "2025-06-07T07:09:10.932Z", ""),
    ("2025-06-07T08:09:10,932 main x", "2025-06-07T07:09:10.932Z", ""),
    ("Jun 07 08:09:10 ERROR com.shop.Cart: x", "2025-06-07T07:09:10Z", ""),
    ("", ARRIVAL, ""),
];

const CISCO: &[(&str, &str, &str)] = &[
    ("4711: Jun  7 08:09:10.306: %SEC-6-LOG: x", "2025-06-07T07:09:10.306Z", ""),
    ("12: r1: 000345: *Jun  7 2024 08:09:10.306 CEST: %SYS-5-CONFIG_I: x", "2024-06-07T06:09:10.306Z", "r1"),
    ("12: 2001:db8::1: .Jun  7 08:09:10 UTC: OSPF: x", "2025-06-07T08:09:10Z", "2001:db8::1"),
    ("12: r1: Jun  7 08:09:10 Beijing: %SYS-5-CONFIG_I: x", ARRIVAL, "r1"),
    ("Jun  7 08:09:10 Beijing: %SYS-5-CONFIG_I: x", ARRIVAL, ""),
    ("12: 2w3d: %SYS-5-CONFIG_I: x", ARRIVAL, ""),
    ("12: 2w3d: Jun  7 08:09:10: %SYS-5-CONFIG_I: x", "2025-06-07T07:09:10Z", ""),
    ("12: r1: Jun  7 08:09:10 CAT : %SYS-5-CONFIG_I: x", "2025-06-07T06:09:10Z", "r1"),
    ("12: 00:01:02: %SYS-5-CONFIG_I: x", ARRIVAL, ""),
    ("12: RP/0/RP0/CPU0:Jun  7 08:09:10.5 EDT: bgp[9]: %BGP-5-UP : x", "2025-06-07T12:09:10.5Z", ""),
    ("12: pe1 RP/0/RP0/CPU0:Jun  7 08:09:10 : bgp[9]: %BGP-5-UP : x", "2025-06-07T07:09:10Z", "pe1"),
    ("12: CLC 6/0: Jun  7 08:09:10: %PKI-3-OLD: x", "2025-06-07T07:09:10Z", ""),
    ("wlc: *apTask1: Jun 07 08:09:10.958: %CAPWAP-4-ERR: x", "2025-06-07T07:09:10.958Z", "wlc"),
    ("12: pub: Jun 07 2025 04:09:10 PM.688 UTC : %UC_RTMT-2-ALERT: x", "2025-06-07T16:09:10.688Z", "pub"),
    // NX-OS
    (": 2024 Jun  7 08:09:10 CET: %ETHPORT-5-IF_UP: x", "2024-06-07T07:09:10Z", ""),
    ("n9k: 2024 Jun  7 08:09:10.123 UTC: %ETHPORT-5-IF_UP: x", "2024-06-07T08:09:10.123Z", "n9k"),
    ("2024 Jun  7 08:09:10 n9k ¦%ETHPORT-5-IF_UP: x", "2024-06-07T07:09:10Z", "n9k"),
    ("2024 Jun  7 08:09:10 n9k ¦%$ VDC-1 %$ %ETHPORT-5-IF_UP: x", "2024-06-07T07:09:10Z", "n9k"),
    // ASA
    ("Jun 07 2024 08:09:10 CAT ¦: %ASA-4-106023: x", "2024-06-07T07:09:10Z", "CAT"),
    ("Jun 07 2024 08:09:10 fw1 ¦: %ASA-4-106023: x", "2024-06-07T07:09:10Z", "fw1"),
    ("Jun 07 2024 08:09:10: %ASA-4-106023: x", "2024-06-07T07:09:10Z", ""),
    ("Jun 07 2024 08:09:10 fw1: %ASA-4-106023: x", "2024-06-07T07:09:10Z", ""),
    (":Jun 07 08:09:10 UTC: %ASA-session-6-302015: x", "2025-06-07T08:09:10Z", ""),
    ("2024-06-07T08:09:10Z %FTD-6-430003: x", "2024-06-07T08:09:10Z", ""),
    ("%ASA-4-106023: x", ARRIVAL, ""),
    // Meraki
    ("1 1749283750.774247467 MX84 ¦flows x", "2025-06-07T08:09:10.774Z", "MX84"),
];

const OTHER_DEVICES: &[(&str, &str, &str)] = &[
    // Huawei and H3C
    ("Jun  7 2024 08:09:10 sw1 ¦%%01SHELL/5/LOGIN(l)[3]:x", "2024-06-07T07:09:10Z", "sw1"),
    ("Jun 7 2024 08:09:10+08:00 核心1 ¦%%01SHELL/5/LOGIN(l):x", "2024-06-07T00:09:10Z", "核心1"),
    ("Jun 7 2024 08:09:10+02:00 DST sw1 ¦%%01SHELL/5/LOGIN(l):x", "2024-06-07T06:09:10Z", "sw1"),
    ("2024-6-7 08:09:10.150.1 sw1 ¦%%01LLDP/4/BAD(l):x", "2024-06-07T07:09:10.150Z", "sw1"),
    ("2024-06-07 08:09:10 ap1 ¦WLAN/4/ONLINE:x", "2024-06-07T07:09:10Z", "ap1"),
    ("Jun  7 2024 08:09:10 WLAN/4/ONLINE x: y", "2024-06-07T07:09:10Z", ""),
    ("Jun  7 08:09:10 2024 sw1 ¦%%10WEB/4/LOGIN(l): x", "2024-06-07T07:09:10Z", "sw1"),
    ("Jun  7 08:09:10:123 2024 sw1 ¦%%10WEB/4/LOGIN(l): x", "2024-06-07T07:09:10.123Z", "sw1"),
    ("Jun 7 2024 08:09:10+02:00DST sw1 ¦%%01SHELL/5/LOGIN(l):x", "2024-06-07T06:09:10Z", "sw1"),
    ("Jun  7 2024 08:09:10 Core Switch %%01SHELL/5/LOGIN(l):x", "2024-06-07T07:09:10Z", ""),
    // FortiGate
    ("date=2024-06-07 time=08:09:10 timezone=\"JST\"", "2024-06-06T23:09:10Z", ""),
    ("date=2024-06-07 time=08:09:10 timezone=\"(GMT-5:00)Eastern Time\"", ARRIVAL, ""),
    ("date=2024-06-07 time=08:09:10 devname=\"fw\" type=\"traffic\"", "2024-06-07T07:09:10Z", "fw"),
    ("date=2024-06-07,time=08:09:10,devname=fw,tz=-0700,type=x", "2024-06-07T15:09:10Z", "fw"),
    ("date=2025-06-07 time=03:09:10 eventtime=1749283750123456789", "2025-06-07T08:09:10.123Z", ""),
    ("logver=6 tz=\"UTC+2:00\" devname=fw date=2024-06-07 time=08:09:10", "2024-06-07T06:09:10Z", "fw"),
    ("date=2024-06-07 time=08:09:10 msg=\"a \\\" devname=b tz=+0900\"", "2024-06-07T07:09:10Z", ""),
    ("date=soon devname=fw", ARRIVAL, "fw"),
    // Juniper
    ("Jun  7 08:09:10.401 2024 mx1 ¦mgd[3]: UI_COMMIT: x", "2024-06-07T07:09:10.401Z", "mx1"),
    ("Jun  7 08:09:10  srx ¦RT_FLOW: CREATE: x", "2025-06-07T07:09:10Z", "srx"),
    ("Jun  7 08:09:10 RT_FLOW: CREATE: x", "2025-06-07T07:09:10Z", ""),
    // Palo Alto
    ("Jun  7 08:09:10 PA-220 ¦1,2025/06/07 08:09:10,0123,TRAFFIC", "2025-06-07T07:09:10Z", "PA-220"),
    ("Jun  7 08:09:10 1,2025/06/07 08:09:10,0123,TRAFFIC", "2025-06-07T07:09:10Z", ""),
];

#[test]
fn every_form_of_rfc_5424() {
    check(RFC_5424);
}

#[test]
fn rfc_3164_and_its_variants() {
    check(SERVERS);
}

#[test]
fn text_is_not_taken_for_a_host() {
    check(WITHOUT_HOST);
}

#[test]
fn cisco_devices() {
    check(CISCO);
}

#[test]
fn other_devices() {
    check(OTHER_DEVICES);
}

#[test]
fn the_agents_zone_settles_a_repeated_hour_and_an_unclear_name() {
    for (zone, message, time) in [
        ("Europe/Berlin", "<1>Oct 25 02:40:00 web x", "2026-10-25T02:40+02:00"),
        ("Europe/Berlin", "<1>Oct 25 02:40:00 web x", "2026-10-25T02:40+01:00"),
        ("Asia/Shanghai", "<1>Oct 25 02:40:00 CST web app: x", "2026-10-25T02:40+08:00"),
        ("America/Chicago", "<1>7: Nov  1 01:40:00 CST: %A-1-B: x", "2026-11-01T01:40-06:00"),
    ] {
        let zone = time_zone(zone).unwrap();
        let syntax = Syntax { zones: Zones { default: zone.clone(), local: zone }, ..syntax(None, &[]) };
        let batch = batch(&syntax, millis(time) + 5000, message.as_bytes(), Part::Whole);
        assert_eq!(batch.get(0).unwrap().header("timestamp").unwrap(), millis(time).to_string(), "{message}");
    }
}

#[test]
fn the_headers_of_syslogtcp() {
    for (message, expected) in [
        (OLD, "Facility=4 Severity=2 host=web priority=34 timestamp=1767221999000|su: failed"),
        (
            NEW,
            "Facility=20 Severity=5 host=web priority=165 timestamp=1767225600500 version=1|app 7 - [a b=\"c\"] hello",
        ),
        ("<1000>x", "Facility=0 Severity=0 flume.syslog.status=Invalid timestamp=1767225600000|<1000>x"),
    ] {
        assert_eq!(parse(&syntax(None, &[]), message), expected);
    }
}

#[test]
fn the_multiport_dialect_keeps_the_senders_charset() {
    let headers = "Facility=1 Priority=8 Severity=0 Version=1";
    let fields = "host=h timestamp=1767225600000";
    assert_eq!(parse(&syntax(Some("latin1"), &[]), b"<8>1 - h \xe9"), format!("{headers} {fields}|\\xe9"));
    for name in ["UTF-16BE", "UTF-16"] {
        let wide = Charset::named(name).unwrap().encode("<8>1 - h x");
        assert_eq!(parse(&syntax(Some(name), &[]), wide), format!("{headers} {fields}|\\u{{0}}x"));
    }
    assert_eq!(
        parse(&syntax(Some("UTF-8"), &[]), b"<8>1 - h \xe9"),
        format!("{headers} flume.syslog.status=Invalid {fields}|<8>1 - h \\xe9")
    );
}

#[test]
fn the_rest_of_a_long_message_has_no_header() {
    let found = show(&batch(&syntax(Some("UTF-8"), &[]), 7, OLD.as_bytes(), Part::Rest));
    assert_eq!(found, [format!("flume.syslog.status=Invalid timestamp=7|{OLD}")]);
}

#[test]
fn fields_can_stay_in_the_body() {
    for (keep, body) in [
        ("all", OLD),
        ("Hostname, priority", "<34>web su: failed"),
        ("version timestamp", "Dec 31 23:59:59 su: failed"),
    ] {
        let syntax = syntax(None, &[("keepFields", keep)]);
        assert!(parse(&syntax, OLD).ends_with(&format!("|{body}")), "{keep}");
        let whole = "<1>7: r1: Jun  7 08:09:10: %A-1-B: x";
        assert!(parse(&syntax, whole).ends_with(&format!("|{whole}")), "{keep}");
    }
}

#[test]
fn a_byte_order_mark_is_dropped_but_the_same_character_inside_a_word_stays() {
    let syntax = syntax(None, &[("keepFields", "all")]);
    let found = batch(&syntax, 0, "\u{feff}<8>1 - h a - - - \u{feff}b\u{feff}c".as_bytes(), Part::Whole);
    assert_eq!(found.get(0).unwrap().body(), "<8>1 - h a - - - b\u{feff}c".as_bytes());
    assert!(batch(&syntax, 0, "\u{feff}".as_bytes(), Part::Whole).is_empty());
}

fn custom() -> Syntax {
    let regex = ("format.regex", r"<(\d+)>()(\S+) \[(\w+)\] (.*?)");
    syntax(
        None,
        &[regex, ("format.search", "_"), ("format.replace", " "), ("format.dateFormat", "dd/MM/yyyy HH")],
    )
}

#[test]
fn a_custom_format_comes_first() {
    let expected = "Facility=1 Severity=0 host=h priority=8 timestamp=1767229200000|the text";
    assert_eq!(parse(&custom(), "<8>01/01/2026_02 [h] the text"), expected);
    assert!(parse(&custom(), OLD).ends_with("|su: failed"));
}

#[test]
fn fuzzed_messages_become_one_event_with_a_time_that_ends_as_they_do() {
    let cases = [RFC_5424, SERVERS, WITHOUT_HOST, CISCO, OTHER_DEVICES].concat();
    let mut samples: Vec<_> =
        cases.iter().map(|case| format!("<8>{}", case.0.replace(['¦', '\u{feff}'], ""))).collect();
    samples.push("<8>01/01/2026_01 [h] the text".to_owned());
    let syntaxes = [syntax(None, &[]), syntax(Some("GBK"), &[]), custom()];
    let mut rng = fastrand::Rng::with_seed(4);
    for syntax in syntaxes.iter().cycle().take(30_000) {
        let message = mutate(&mut rng, &samples);
        let batch = batch(syntax, rng.i64(..) >> rng.u8(..64), &message, Part::Whole);
        assert_eq!(batch.len(), usize::from(!message.is_empty()));
        for event in batch.iter() {
            assert!(
                message.ends_with(event.body()) && !event.body().is_empty(),
                "{}",
                message.escape_ascii()
            );
            assert!(event.header("timestamp").is_some());
        }
    }
}
