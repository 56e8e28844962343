use super::*;

/// 1 January 2027.
const NOW: i64 = 1_798_761_600_000;

/// The fields that are not null, or why there are none.
fn read(format: &LineFormat, body: impl AsRef<[u8]>) -> String {
    let mut scratch = Scratch::default();
    let line = match format.parse(body.as_ref(), NOW, &mut scratch) {
        Ok(line) => line,
        Err(failure) => return failure.to_string(),
    };
    let shown = line.fields().filter_map(|field| {
        let value = match field.value {
            Value::Null => return None,
            Value::Text => field.text.to_owned(),
            Value::Whole(number) => format!("#{number}"),
            Value::Bare => format!("#{}", field.text),
            Value::Instant(seconds, nanos) => jiff::Timestamp::new(seconds, nanos).unwrap().to_string(),
            Value::Wall(wall) => wall.to_string(),
            Value::InUnknownZone(wall) => format!("{wall}?"),
            Value::Spelled => format!("@{}", field.text),
            Value::Pairs(from, to) => format!("{:?}", line.pairs(from, to).collect::<Vec<_>>()),
        };
        Some(format!("{}={value}", field.name))
    });
    shown.collect::<Vec<_>>().join("|")
}

fn check(format: Result<LineFormat, String>, cases: &[(&str, &str)]) {
    let format = format.unwrap();
    for (line, expected) in cases {
        assert_eq!(read(&format, line), *expected, "{line}");
        assert_eq!(read(&format, format!("{line}\r")), *expected, "{line}");
        // No damage to a line makes a parser panic.
        for at in 0..line.len() {
            read(&format, &line.as_bytes()[..at]);
            for byte in *b" \"\\\n-\xff" {
                let mut damaged = line.as_bytes().to_vec();
                damaged[at] = byte;
                read(&format, damaged);
            }
        }
    }
}

#[test]
fn reads_the_usual_access_logs() {
    let start = "::1 - - [31/Jan/2026:23:59:00 +0100]";
    let cases = [
        (r#""GET /a?b=1 HTTP/1.1" 200 -"#, "method=GET|path=/a|query=b=1|protocol=HTTP/1.1|status=#200"),
        (
            r#""GET /caf\xC3\xA9 x HTTP/1.0" 404 7 "-" "a \"b\" \x22\\""#,
            r#"method=GET|path=/café x|protocol=HTTP/1.0|status=#404|bytes=#7|user_agent=a "b" "\"#,
        ),
        (
            r#""\x16\x00\xA5" 400 0 "-" "-" "a, b""#,
            "malformed_request=\x16\\x00\\xA5|status=#400|bytes=#0|forwarded_for=a, b",
        ),
        (r#""-" 408 0"#, "status=#408|bytes=#0"),
        (r#""GET /" 200 1"#, "method=GET|path=/|status=#200|bytes=#1"),
    ];
    for (rest, fields) in cases {
        let expected = format!("client=::1|time=2026-01-31T22:59:00Z|{fields}");
        check(LineFormat::usual_access_log(), &[(&format!("{start} {rest}"), &expected)]);
    }
    let format = LineFormat::usual_access_log().unwrap();
    let line = b"h - Jo [x] Doe [31/Jan/2026:23:59:00 +0000] \"GET /\xff HTTP/1.1\" 200 1";
    assert_eq!(
        read(&format, line),
        "client=h|remote_user=Jo [x] Doe|time=2026-01-31T23:59:00Z|method=GET|path=/\\xFF|protocol=HTTP/1.1|\
         status=#200|bytes=#1"
    );
    for (line, failure) in [
        (r#"h - " x [31/Jan/2026:23:59:00 +0100] "-" 200 1"#.to_owned(), "expected %u"),
        (format!(r#"{start} "GET /" OK 1"#), "column 46: expected a number for %>s"),
        (format!(r#"{start} "GET /"#), r#"column 39: expected %r and then "" ""#),
        (format!(r#"{start} "-" 200 1 "-" "-" "-" 5"#), "column 59: expected the end of the line after %{X-"),
        (
            format!(r#"h - bo [31/Jan/2026:23:59:00 +0100] "GET /a{start} "-" 200 1"#),
            "expected \"\" \" after %r",
        ),
        (format!(r#"site:80 {start} "-" 200 1"#), "column 13: expected %u"),
        ("h - - [31/Feb/2026:23:59:00 +0100] \"-\" 200 1".to_owned(), "column 8: expected a time for %t"),
    ] {
        assert!(read(&format, &line).contains(failure), "{}", read(&format, &line));
    }
}

#[test]
fn reads_a_format_of_nginx_however_it_is_pasted() {
    for format in [
        r#"$remote_addr:$remote_port "$request_uri" $request_time $upstream_status ${host}"#,
        r#"'$remote_addr:$remote_port "$request_uri" '  '$request_time $upstream_status $host'"#,
        r#"log_format my-own '$remote_addr:$remote_port "$uri$is_args$args" ' "$request_time $upstream_status $host";"#,
    ] {
        let fields = "client=::1|client_port=#80|path=/a|query=b|request_time=#0.010|upstream_status=502, 404 : 200|host=h";
        check(LineFormat::access_log(format), &[(r#"::1:80 "/a?b" 0.010 502, 404 : 200 h"#, fields)]);
    }
    check(
        LineFormat::access_log(
            r#"escape=json '{"t":$msec,"u":"$remote_user","a":"$http_x_a","n":"$gzip_ratio"}'"#,
        ),
        &[(
            r#"{"t":86400.5,"u":"","a":"\"\u001B\ud83d\ude00\\","n":""}"#,
            "time=1970-01-02T00:00:00.5Z|http_x_a=\"\x1b😀\\",
        )],
    );
    let longer = read(&LineFormat::access_log("$upstream_status $status").unwrap(), "200 a 200");
    assert!(longer.ends_with("expected a number for $status"), "{longer}");
    check(
        LineFormat::access_log(r#""$host" "$scheme$server_name""#),
        &[(r#""a" "bc""#, "host=a|scheme_server_name=bc")],
    );
}

#[test]
fn reads_a_format_of_apache_however_it_is_pasted() {
    for format in [
        r#"%v:%p [%{%d/%b/%Y %T}t.%{msec_frac}t %{%z}t] "%U%q" %D "%400{X-Id}i""#,
        r#""%v:%p [%{%d/%b/%Y %T}t.%{msec_frac}t %{%z}t] "%U%q" %D "%{X-Id}i"""#,
        r#"LogFormat "%v:%p [%{%d/%b/%Y %T}t.%{msec_frac}t %{%z}t] \"%U%q\" %D \"%{X-Id}i\"" mine"#,
    ] {
        let fields = "server_name=s|server_port=#80|time=2026-02-01T00:59:00.25Z|path=/a|query=b|request_micros=#9|http_x_id=i";
        check(
            LineFormat::access_log(format),
            &[(r#"s:80 [31/Jan/2026 23:59:00.250 -0100] "/a?b" 9 "i""#, fields)],
        );
    }
    assert_eq!(LineFormat::access_log("%h %Z").err().unwrap(), "%Z is not a directive of Apache's LogFormat");
}

#[test]
fn reads_the_layouts_of_log4j_and_logback() {
    let head = "time=2026-01-31T23:59:00.123|thread=main [1] x|level=WARN|logger=a.B";
    let start = "2026-01-31T23:59:00,123 [main [1] x] WARN  a.B -";
    let trace = "java.io.IOException: one\ntwo\n\tat a.B.c(B.java:1)\nCaused by: x.Y";
    check(
        LineFormat::log4j("%d{ISO8601} [%t] %-5p %c{1.} - %m%n"),
        &[
            (&format!("{start} a - b\nc"), &format!("{head}|message=a - b\nc")),
            (&format!("{start} "), &format!("{head}|message=")),
            (&format!("{start} a\nb\r\n{trace}\n"), &format!("{head}|message=a\nb|stack_trace={trace}")),
            (
                &format!("{start} a\njava.lang.Error"),
                &format!("{head}|message=a|stack_trace=java.lang.Error"),
            ),
            ("hello", "does not fit the format at column 1: expected a time for %d{ISO8601}"),
        ],
    );
    let alone = read(&LineFormat::log4j("%d %m").unwrap(), "\tat a.B.c(B.java:1)");
    assert!(alone.contains("multiline.startPattern"), "{alone}");
    check(
        LineFormat::log4j(
            "%clr(%d{HH:mm:ss.SSS}){faint} %5p ${PID:- } [%6.6t] %-6.6logger{3} : %X{id} %X %m%n%wEx",
        ),
        &[(
            "\x1b[2m23:59:00.120\x1b[0;39m  INFO 42 [  é x1] a.B    :  {a=1, 2, b=} hi there",
            r#"time=23:59:00.12|level=INFO|pid=42|thread=é x1|logger=a.B|mdc=[("a", "1, 2"), ("b", "")]|message=hi there"#,
        )],
    );
    check(
        LineFormat::log4j("%d{dd MMM yy hh:mm:ss.SSSSSS a}{GMT+8} %p%notEmpty{ [%marker]} (%F:%L) %m %ex%n"),
        &[
            (
                "01 Feb 26 12:00:00.000001 AM INFO (?:?) a ",
                "time=2026-01-31T16:00:00.000001Z|level=INFO|file=?|message=a",
            ),
            (
                "01 Feb 26 01:00:00.000000 PM INFO [M] (B.java:7) a x.MyError: b\n\tat a.B.c(B.java:1)",
                "time=2026-02-01T05:00:00Z|level=INFO|marker=M|file=B.java|line=#7|message=a|\
                 stack_trace=x.MyError: b\n\tat a.B.c(B.java:1)",
            ),
        ],
    );
    check(LineFormat::log4j("%p - %m%ex%n"), &[("INFO - ", "level=INFO|message=")]);
    assert_eq!(LineFormat::log4j("%d %q").err().unwrap(), "%q is not a conversion of Log4j or Logback");
}

#[test]
fn a_time_that_is_written_in_parts_is_one_column() {
    for (format, line, time) in [
        ("%{%F}t %{%T}t", "2026-01-31 23:59:01", "2026-01-31T23:59:01"),
        ("[%{%d/%b/%Y:%T}t %{%z}t]", "[31/Jan/2026:23:59:01 +0100]", "2026-01-31T22:59:01Z"),
        ("%{%z}t|%{%D}t|%{%r}t", "-0100|01/31/26|11:59:01 PM", "2026-02-01T00:59:01Z"),
        ("%{sec}t.%{usec_frac}t", "60.000123", "1970-01-01T00:01:00.000123Z"),
        ("%{%c}t", "Sat Jan  3 23:59:01 2026", "2026-01-03T23:59:01"),
        ("%{%F}t %{end:%F}t", "2026-01-31 2026-02-01", "2026-01-31T00:00:00|time_2=2026-02-01T00:00:00"),
        ("%{%F %T %Z}t", "2026-01-31 23:59:01 CST", "2026-01-31T23:59:01?"),
    ] {
        check(LineFormat::access_log(format), &[(line, &format!("time={time}"))]);
    }
    check(
        LineFormat::log4j("%d{yyyy-MM-dd} | %d{HH:mm:ss.SSS} %m"),
        &[("2026-01-31 | 23:59:00.500 a", "time=2026-01-31T23:59:00.5|message=a")],
    );
}

#[test]
fn a_field_may_hold_the_text_that_follows_it() {
    check(
        LineFormat::log4j("%C.%M:%L %m"),
        &[("org.a.B$C.<init>:12 a.b:1 c", "class=org.a.B$C|method=<init>|line=#12|message=a.b:1 c")],
    );
    check(
        LineFormat::access_log("$upstream_addr,$upstream_status,$host"),
        &[(
            "a:1, b:2 : c:3,502, 404 : 200,h",
            "upstream_addr=a:1, b:2 : c:3|upstream_status=502, 404 : 200|host=h",
        )],
    );
    check(
        LineFormat::access_log("%u [%>s]"),
        &[(r#""" [401]"#, "remote_user=|status=#401"), (r#"a\"b [401]"#, r#"remote_user=a"b|status=#401"#)],
    );
}

/// The patterns are as the configuration leaves them, with their placeholders replaced.
#[test]
fn reads_the_patterns_of_spring_boot() {
    let logger = format!("{:40}", "a.B");
    check(
        LineFormat::log4j("%5p   --- [%t] %-40.40logger{39} : %m%n%wEx"),
        &[(
            &format!(" INFO 42 --- [main] {logger} : hi"),
            "level=INFO|pid=42|thread=main|logger=a.B|message=hi",
        )],
    );
    let console = "%clr(%5p){} %clr(){magenta} %clr(--- %esb(){APPLICATION_NAME}%esb{APPLICATION_GROUP}[%15.15t] )\
        {faint}%clr(%-40.40logger{39}){cyan} %clr(:){faint} %m%n%wEx";
    for (names, fields) in
        [("", ""), ("[my app] ", "application=my app|"), ("[a] [g] ", "application=a|application_group=g|")]
    {
        let line = format!(" INFO 42 --- {names}[           main] {logger} : [x] [y] z");
        let fields = format!("level=INFO|pid=42|{fields}thread=main|logger=a.B|message=[x] [y] z");
        check(LineFormat::log4j(console), &[(&line, &fields)]);
    }
    check(
        LineFormat::log4j("%applicationName[%t] %correlationId%c : %m"),
        &[("[main] [1-2] a.B : hi", "thread=main|correlation=1-2|logger=a.B|message=hi")],
    );
}

#[test]
fn the_ids_of_a_trace_are_not_taken_for_spring_boots_thread() {
    let pattern =
        "%5p   --- %esb(){APPLICATION_NAME}%esb{APPLICATION_GROUP}[%t] %-40.40logger{39} : %m%n%wEx";
    let [without, with] = [pattern, &pattern.replace("] %-40", "] %correlationId%-40")]
        .map(|it| LineFormat::log4j(it).unwrap());
    for ids in [format!("{:032x}-{:016x}", 10, 11), " ".repeat(49)] {
        let line = format!(" INFO 42 --- [shop] [main] [{ids}] {:40} : hi", "a.B");
        assert!(read(&without, &line).contains("write %correlationId"));
        assert!(read(&with, &line).contains("application=shop|thread=main|"), "{}", read(&with, &line));
        let line = format!(" INFO 42 --- [shop] [main] {:40} : [a] [{ids}] hi", "a.B");
        assert!(read(&without, &line).contains("application=shop|thread=main|"));
    }
}

#[test]
fn a_list_that_cannot_be_told_from_the_next_fields_is_refused() {
    for format in ["$upstream_addr, $upstream_status", "$upstream_status, $status, $http_user_agent"] {
        assert!(LineFormat::access_log(format).err().unwrap().contains("in quotes"), "{format}");
    }
    let fields = "upstream_status=502, 200|status=#200|host=h";
    check(LineFormat::access_log("$upstream_status, $status, $host"), &[("502, 200, 200, h", fields)]);
    check(
        LineFormat::access_log("a=$upstream_addr, s=$upstream_status"),
        &[("a=a:1, b:2, s=502, 200", "upstream_addr=a:1, b:2|upstream_status=502, 200")],
    );
}

#[test]
fn a_traceback_of_python_is_a_stack_trace() {
    let format = LineFormat::log4j("%p: %m%n").unwrap();
    let start = "Traceback (most recent call last):\n  File \"a.py\", line 1, in <module>\n    pay()\n";
    for trace in [
        format!("{start}ValueError: no"),
        format!("{start}requests.exceptions.ConnectionError: no\n\nDuring handling:\n\n{start}KeyError: 1"),
        format!("{start}py4j.protocol.Py4JJavaError: no\n\tat a.B.c(B.java:1)"),
        format!("a.PythonException: no\n{start}ValueError: no\n\tat a.B.c(B.java:1)"),
    ] {
        let fields = format!("level=ERROR|message=cannot\npay|stack_trace={trace}");
        assert_eq!(read(&format, format!("ERROR: cannot\npay\n{trace}")), fields);
    }
    for line in start.lines().take(2) {
        assert!(read(&format, line).contains("a line of a stack trace"), "{line}");
    }
}

#[test]
fn a_line_that_no_grok_pattern_matches_is_refused_without_backtracking() {
    let pattern = "%{IPV4:a} %{DATA:b} %{DATA:c} %{DATA:d} %{DATA:e} %{NUMBER:f}!";
    let failure = read(&LineFormat::regex(pattern, &[]).unwrap(), format!("1.1.1.1 {}", "a ".repeat(1000)));
    assert!(failure.ends_with(r#"expected the pattern's part " %{NUMBER:f}""#), "{failure}");
    // What the loose regex lets through is still judged by the pattern itself.
    let format = LineFormat::regex(r"(?<![a-z])%{INT:n}", &[]);
    check(format, &[("a1 2", "n=2"), ("a1", "does not fit the format at column 1: expected the pattern")]);
}

#[test]
fn a_line_that_fits_in_many_ways_but_never_wholly_is_given_up() {
    let format = LineFormat::log4j("%t %X{a} %X{b} %X{c} %X{d} %X{e} %L!").unwrap();
    assert!(read(&format, "a ".repeat(100_000)).contains(r#"expected "!" after %L"#));
}

#[test]
fn reads_logfmt() {
    check(
        LineFormat::logfmt(),
        &[
            (
                r#" a=1 b="x \"y\"\n" c= d=007 e f=1e-5 g=12e4 h=a=b i="2""#,
                "a=#1|b=x \"y\"\n|d=007|e=#true|f=#1e-5|g=12e4|h=a=b|i=2",
            ),
            ("a=1\ra=2", "does not fit the format at column 4: expected a space"),
            ("some words a=1", r#"does not fit the format at column 5: expected "=" after the first name"#),
            (r#"a="b"#, "does not fit the format at column 5, where it ends: expected a closing quote"),
        ],
    );
}

#[test]
fn reads_syslog() {
    check(
        LineFormat::syslog(),
        &[
            (
                "<34>Dec 31 22:14:15 box su[12]: it failed",
                "facility=auth|severity=crit|time=2026-12-31T22:14:15|host=box|app=su|pid=12|message=it failed",
            ),
            (
                "Jan  1 00:00:01 box last message repeated",
                "time=2027-01-01T00:00:01|host=box|message=last message repeated",
            ),
            ("Feb 29 00:00:01 cron: a", "time=2024-02-29T00:00:01|app=cron|message=a"),
            (
                "2026-01-31T23:59:00.5+01:00 box kernel: [1.0] a",
                "time=2026-01-31T22:59:00.5Z|host=box|app=kernel|message=[1.0] a",
            ),
            (
                "<165>1 2026-01-31T23:59:00Z h app - ID7 [o ip=\"a\\]\" ip=\"b\"][e] \u{feff}hi",
                r#"facility=local4|severity=notice|time=2026-01-31T23:59:00Z|host=h|app=app|message_id=ID7|structured_data=[("o.ip", "a]"), ("o.ip__2", "b"), ("e", "")]|message=hi"#,
            ),
            ("<0>1 - - - - - -", "facility=kern|severity=emerg|message="),
            (
                "<0>1 - - - - - [a b=c]",
                r#"does not fit the format at column 20: expected =" in the structured data"#,
            ),
        ],
    );
}

#[test]
fn reads_groups_and_grok_patterns() {
    let own = [("ID".to_owned(), r"id-%{INT:n:int}".to_owned())];
    check(
        LineFormat::regex(
            r"^%{IP:[src][ip]} %{ID} (?<the_path>\S+)(?: %{NUMBER:took:float})? %{HTTPDATE:time} %{GREEDYDATA:rest}",
            &own,
        ),
        &[
            (
                "10.0.0.1 id-007 /a .5 31/Jan/2026:23:59:00 +0000 a\nb",
                "src_ip=10.0.0.1|n=#7|the_path=/a|took=#0.5|time=@31/Jan/2026:23:59:00 +0000|rest=a\nb",
            ),
            (
                "10.0.0.1 id-x /a",
                r#"does not fit the format at column 9: expected the pattern's part " %{ID}""#,
            ),
        ],
    );
    check(LineFormat::regex(r"(?<a>x)|%{UNIXPATH:a}", &[]), &[("/é/b", "a=/é/b")]);
    let looping = [("A".to_owned(), "%{A}".to_owned())];
    assert!(LineFormat::regex("%{A:a}", &looping).err().unwrap().contains("refer to themselves"));
    assert!(LineFormat::regex("%{NONE:a}", &[]).err().unwrap().contains("grokPatterns.NONE"));
    assert!(LineFormat::regex("a(b)", &[]).err().unwrap().contains("names no field"));
}

#[test]
fn the_usual_patterns_of_the_library_compile() {
    for name in
        ["COMBINEDAPACHELOG", "HTTPD_ERRORLOG", "SYSLOGLINE", "URI", "PATH", "MAC", "UUID", "TOMCATLOG"]
    {
        LineFormat::regex(&format!("%{{{name}:all}}"), &[])
            .map(drop)
            .unwrap_or_else(|why| panic!("{name}: {why}"));
    }
}
