//! Regexes, dates, zones, charsets and escapes, against the JDK, Joda-Time and Flume's `BucketPath`.

use tailrace_core::Batch;
use tailrace_java::{
    Captures, Charset, DatePattern, Escapes, OnMalformed, Regex, RoundUnit, Rounding, TimeZone, time_zone,
};
use tailrace_testkit::{Java, Result, flume, run_with_input};

type Question = Vec<String>;

const ZONES: [&str; 6] =
    ["UTC", "GMT+8", "Asia/Shanghai", "America/New_York", "Asia/Kathmandu", "Australia/Lord_Howe"];
/// Noon, midnight, a leap day, a year's end, and both sides of New York's clock changes.
const TIMES: [i64; 8] = [
    1_709_812_800_000,
    1_709_769_600_007,
    1_709_208_309_070,
    1_735_689_599_999,
    1_710_053_999_000,
    1_710_054_061_000,
    1_730_611_830_000,
    1_730_615_430_000,
];

fn question(words: &[&str]) -> Question {
    words.iter().map(|word| (*word).to_owned()).collect()
}

fn hex(bytes: impl AsRef<[u8]>) -> String {
    bytes.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn ask(questions: &[Question]) -> Result<Vec<String>> {
    let lines = questions.iter().map(|words| words.iter().map(hex).collect::<Vec<_>>().join(" ") + "\n");
    let mut oracle = Java::with(&flume::JARS)?.program("crates/tailrace/tests/interop/JavaOracle.java")?;
    let answers = String::from_utf8(run_with_input(&mut oracle, lines.collect::<String>().as_bytes())?)?;
    let answers: Vec<_> = answers.split_terminator('\0').map(str::to_owned).collect();
    assert_eq!(answers.len(), questions.len());
    Ok(answers)
}

/// Requires the same answers from `ours` as from Java, and returns them. `None` is a refusal.
fn compare(questions: &[Question], mut ours: impl FnMut(&[String]) -> Option<String>) -> Result<Vec<String>> {
    let answers = ask(questions)?;
    let mut differences = Vec::new();
    for (words, theirs) in questions.iter().zip(&answers) {
        let ours = ours(words).unwrap_or("error".into());
        if ours != *theirs {
            differences.push(format!("{words:?}: Java {theirs:?}, we {ours:?}\n"));
        }
    }
    let some: String = differences.iter().step_by(differences.len() / 60 + 1).cloned().collect();
    assert!(differences.is_empty(), "{} of {} differ, such as:\n{some}", differences.len(), answers.len());
    assert!(answers.iter().filter(|answer| *answer != "error").count() * 4 > answers.len());
    Ok(answers)
}

fn replaced(regex: &Regex, text: &str, with: &str) -> Option<String> {
    let mut out = Vec::new();
    let changed = regex
        .replace_all(text, &regex.replacement(with).ok()?, &mut Captures::default(), &mut out, usize::MAX)
        .ok()?;
    if changed { String::from_utf8(out).ok() } else { Some(text.to_owned()) }
}

fn compare_regexes(patterns: &[String], texts: &[&str]) -> Result<()> {
    let pairs =
        patterns.iter().flat_map(|pattern| texts.iter().map(|text| question(&["regex", pattern, text])));
    let mut compiled = (String::new(), Regex::new("").ok());
    let ours = |words: &[String]| {
        if compiled.0 != words[1] {
            compiled = (words[1].clone(), Regex::new(&words[1]).ok());
        }
        let (regex, text, mut captures) = (compiled.1.as_ref()?, &words[2], Captures::default());
        let mut parts = vec![regex.matches(text).ok()?.to_string()];
        if regex.captures(text, &mut captures).ok()? {
            let group = |number| captures.get(number).map_or("null", |range| &text[range]).to_owned();
            parts.extend((0..=regex.group_count()).map(group));
        }
        assert_eq!(regex.is_found(text), Ok(parts.len() > 1), "{words:?}");
        parts.push(replaced(regex, text, "<$0>")?);
        Some(parts.join("|"))
    };
    compare(&pairs.collect::<Vec<_>>(), ours).map(drop)
}

#[test]
fn regex_syntax() -> Result<()> {
    let patterns = r#"\w+ \W \d+ \D \s+ \S+ \h \H \v \V \R \b\w \B. . (?s). (?d). ^ $ \Z \z \A. \G\w (?m)^ (?m)$ (?md)^.*$
        ^.*$ ^$ ^(\d{4})-(\d\d)-(\d\d) "kind":"(\w+)" .*\.log.* \<a\> a++a a*+b (?>a|ab)c a{2} a{1,}? a{,2} a{2,1} {1} a{ } ]
        \Q.*\E \Qa [\Q]-\E] \0101 \08 \x41 \x{65e5} \u65e5 \cI \e|\a|\f \y \_ \- \é [\b] []a] [^]a] [a-] [-a] [a\-z] [\w-.]+
        [a-\d] [a-z&&[^b]]+ [a-c&&b-d] [^a[b]] [^a-z&&[^b]] [a&b] [~~a] [+--] [[:alpha:]] [\u4e00-\u9fa5]+ [\x00-\x{ffff}]
        \p{Punct} \p{Alpha}+ \P{Alnum} \p{Lower} \p{Upper} \p{Graph} \p{Print} \p{Blank} \p{Cntrl} \p{XDigit} \p{Space}
        \p{ASCII} \pL \p{Lu} \p{IsL} \p{IsHan} \p{IsAlphabetic} \p{IsDigit} \p{script=Latin} \p{gc=Nd} \p{InGreek}
        \p{InCJK_UNIFIED_IDEOGRAPHS} \p{javaLowerCase} \p{javaWhitespace} \p{javaLetterOrDigit} \p{Nope} (?U)\w+ (?U)\d
        (?U)\s (?U)\p{Alpha} (?i)É|K (?iu)É (?i)[^a-c] (?i)\p{Lower} (?i:A)B (a(?i)B|C)a (?i)a(?-i)B (?x)a#b (?z) (?P<n>a)
        (a)|(b) (?<n>\w)\k<n> (\w)\1 (a)\10 (?i)(a)\1 (?<=a)b (?<!a)b (?<=a|bc). (?<=\d{1,3})- a(?=b) a(?!b) ^(?!.*INFO).*$
        (?=a)* \b+ ^*a () (|a) (a*)b (?<1>a) (?<n>a)(?<n>b) * a** ( ) [ [] \"#;
    let mut patterns: Vec<_> = patterns.split_whitespace().map(str::to_owned).collect();
    patterns.extend(["(?x) a \\  b # c\n [c d]", r"\ud83d\ude00", ""].map(str::to_owned));
    let texts = [
        "",
        "aab",
        "abc aA aBa a0 a bd",
        "2024-03-07 INFO {\"kind\":\"buy\"} <a> x.log.1 .* ]~-&,+:",
        "é É 日本 ٣ α \u{212a} k\u{a0}\u{3000}\t\x0b\x0c\x1b\x1c_$",
        "ab\n",
        "a\r\nb\r\n",
        "a\rb\u{85}c\u{2028}\n\n",
    ];
    compare_regexes(&patterns, &texts)
}

/// No group is repeated or captures within an atomic one, where Java keeps what a failed attempt captured.
#[test]
fn regexes_made_at_random() -> Result<()> {
    fn sequence(rng: &mut fastrand::Rng, depth: usize) -> String {
        let mut text = String::new();
        for _ in 0..rng.usize(1..4) {
            let atoms = ["a", "b", "B", ".", r"\w", r"\s", "[ab]", "[^a]", "é", r"\n"];
            let repeats = ["", "", "", "*", "+", "?", "*?", "+?", "{1,2}", "*+", "?+"];
            text += &match rng.u8(..10) {
                0 => rng
                    .choice(["^", "$", r"\b", r"\Z", "(?i)", "(?m)", "(?s)", "(?<=a)", "(?<!b)"])
                    .unwrap()
                    .into(),
                1 | 2 if depth > 0 => {
                    let opening = rng.choice(["(", "(?:", "(?>"]).unwrap();
                    let inner = if opening == "(?>" { 0 } else { depth - 1 };
                    format!("{opening}{}|{})", sequence(rng, inner), sequence(rng, inner))
                }
                3 if depth > 0 => format!("(?{}{})", rng.choice(["=", "!"]).unwrap(), sequence(rng, 0)),
                _ => format!("{}{}", rng.choice(atoms).unwrap(), rng.choice(repeats).unwrap()),
            };
        }
        text
    }
    let mut rng = fastrand::Rng::with_seed(17);
    let patterns: Vec<_> = (0..1000).map(|_| sequence(&mut rng, 2)).collect();
    compare_regexes(&patterns, &["", "a", "abab", "aaBb é", "ba\n", "b a\r\nAb\r\n", "éa\n\nbb"])
}

#[test]
fn regex_replacements() -> Result<()> {
    let all =
        ["", "$0", "$2$1", "$12", "$3", "${n}", "${m}", "${n", "$", "$a", r"\$1\\", r"\n", "\\", "日$01"];
    let questions = all.map(|with| question(&["replace", "(?<n>a)(b)?", "ab a c", with]));
    compare(&questions, |words| replaced(&Regex::new(&words[1]).ok()?, &words[2], &words[3])).map(drop)
}

fn date(words: &[String]) -> Option<String> {
    let (dialect, verb) = words[0].split_once(' ')?;
    let pattern =
        if dialect == "joda" { DatePattern::joda(&words[1]) } else { DatePattern::simple(&words[1]) }.ok()?;
    let zone = time_zone(&words[2]).unwrap_or(TimeZone::UTC);
    match verb {
        "format" => pattern.format(words[3].parse().ok()?, &zone),
        _ => pattern.parse(&words[3], &zone).map(|millis| millis.to_string()),
    }
}

#[test]
fn dates_written_and_read_back() -> Result<()> {
    let patterns = "yyyy-MM-dd HH:mm:ss.SSS|yyyyMMddHHmmssSSS|yy/M/d h:m:s a|dd/MMM/yyyy:HH:mm:ss Z|MMM d HH:mm:ss|\
        EEE, d MMMM yyyy kk:mm|EEEE yyyy-DDD KK a G|yyyy-MM-dd'T'HH:mm:ssXXX|yyyy-MM-dd'T'HH:mm:ss.SZZ|yyMMddHHXX|\
        HH:mm:ss,SSSSSS|y年M月d日 H 'o''clock'|yyyy-MM|yyyy-MM-ddTHH";
    let mut questions = Vec::new();
    for kind in ["simple format", "joda format"] {
        for (pattern, zone) in patterns.split('|').flat_map(|pattern| ZONES.map(|zone| (pattern, zone))) {
            questions.extend(TIMES.map(|time| question(&[kind, pattern, zone, &time.to_string()])));
        }
    }
    let texts = compare(&questions, date)?;
    for (words, text) in questions.iter_mut().zip(texts) {
        words[0] = words[0].replace("format", "parse");
        // The libraries disagree on the odd offsets of 1970, and Joda's zone rules are years old.
        if !words[1].contains('y') {
            words[2] = "GMT+8".into();
        }
        words[3] = text;
    }
    compare(&questions, date).map(drop)
}

#[test]
fn dates_that_are_odd() -> Result<()> {
    let cases = [
        (
            "yyyy-MM-dd",
            "2024-02-30|2024-13-01|2024-3-7|2024-03-07 x|2024-03|2024- 3- 7| 2024-03-07|2024-003-07|2024-0-0|",
        ),
        ("yy-MM-dd", "24-03-07|99-03-07|2024-03-07"),
        ("yyyyMMddHH", "2024030709|202403079|20240307091|2024030724"),
        ("yyyy MMM d", "2024 mar 7|2024 MARCH 7|2024 Mar  7|2024 Marc 7"),
        ("yyyy-MM-dd hh:mm", "2024-03-07 12:30|2024-03-07 13:30|2024-03-07 00:30"),
        ("yyyy-MM-dd HH:mm", "2024-03-10 02:30|2024-11-03 01:30|2024-03-07 09:60"),
        ("yyyy'T'ss.SSS", "2024T01.5|2024T01.50|2024t01.500|2024T01.123456"),
        ("yyyy Z", "2024 Z|2024 +08|2024 +0800|2024 +08:00|2024 -0330|2024 GMT+8:00|2024 UTC|2024 +2400"),
        ("yyyy z", "2024 UTC|2024 GMT|2024 PST|2024 EDT|2024 CST|2024 QQQ"),
        ("yyyy X", "2024 Z|2024 +08|2024 +0830"),
        ("yyyy XXX", "2024 +08:30|2024 +0830"),
        ("yyyy ZZZ", "2024 Asia/Tokyo"),
    ];
    let mut questions = Vec::new();
    for (pattern, texts) in cases {
        for (text, zone) in
            texts.split('|').flat_map(|text| ["America/New_York", "PRC"].map(|zone| (text, zone)))
        {
            questions
                .extend(["simple parse", "joda parse"].map(|kind| question(&[kind, pattern, zone, text])));
        }
    }
    compare(&questions, date).map(drop)
}

#[test]
fn every_zone_id() -> Result<()> {
    let known = ask(&[question(&["zone ids"])])?.remove(0);
    let odd = "GMT+8 GMT-08 GMT+830 GMT+0545 GMT-3:30 GMT+8:0 GMT+24 GMT+08:60 GMT8 UTC+8 +08:00 asia/tokyo Asia/Beijing";
    // The SystemV zones left the zone database in 2020.
    let ids = known.split(' ').chain(odd.split(' ')).filter(|id| !id.starts_with("SystemV/"));
    let at = |id| {
        ["1673784000000", "1689422400000"].map(|time| question(&["simple format", "d HH:mm Z", id, time]))
    };
    compare(&ids.flat_map(at).collect::<Vec<_>>(), date).map(drop)
}

#[test]
fn path_escapes() -> Result<()> {
    let texts = [
        "/%Y/%y/%m/%n/%b/%B/%d/%e/%j/%a/%A/%D",
        "%H %k %I %l %p %z",
        "%d%H%M",
        "%S %s %t %c",
        "%%Y %q%_%1 %{a.b-c}%{none}%{a b}%{} %- 日%",
        "%[localhost] %[IP] %[Fqdn] %[a.b]",
        "%[other]",
    ];
    // Java's `Calendar` numbers seconds 13, minutes 12 and hours 11.
    let roundings = [
        ("13", "0"),
        ("13", "7"),
        ("12", "1"),
        ("12", "7"),
        ("12", "60"),
        ("11", "1"),
        ("11", "2"),
        ("11", "24"),
    ];
    let mut questions = Vec::new();
    for (text, zone) in texts.iter().flat_map(|text| ZONES.map(|zone| (text, zone))) {
        for (unit, value) in roundings {
            questions
                .extend(TIMES.map(|time| question(&["escape", text, zone, &time.to_string(), unit, value])));
        }
    }
    // Java rounds the first 01:30 of New York's repeated hour into the second, and we do not.
    questions
        .retain(|words| words[2] != "America/New_York" || words[3] != "1730611830000" || words[5] == "0");
    let ours = |words: &[String]| {
        let unit =
            [RoundUnit::Hour, RoundUnit::Minute, RoundUnit::Second][words[4].parse::<usize>().ok()? - 11];
        let rounding = words[5].parse().ok().filter(|value| *value > 0).map(|value| Rounding { unit, value });
        let mut escapes = Escapes::parse(&words[1]).ok()?.at(time_zone(&words[2])?, rounding);
        let batch = Batch::of([""]).with_header("timestamp", &words[3]).with_header("a.b-c", "$1\\");
        let put = |_: &str, value: &str, out: &mut String| {
            out.push_str(value);
            Ok(())
        };
        let mut out = String::new();
        escapes.expand(batch.get(0)?, None, &mut out, put).ok().map(|()| out)
    };
    compare(&questions, ours).map(drop)
}

#[test]
fn charsets() -> Result<()> {
    let samples = [
        ("UTF-8 utf8 UTF-16 UTF-16BE UTF-16LE UnicodeLittleUnmarked UTF-32 UTF-32LE GB18030", "aé日😀"),
        ("ISO-8859-1 latin1 ISO8859_1 US-ASCII ASCII", "a\u{80}é€😀"),
        ("windows-1252 Cp1252 ISO-8859-15 ISO8859_2 KOI8-R Cp1251 no-such", "aé€ж日"),
        ("GBK GB2312 MS936 Big5 Shift_JIS SJIS MS932 EUC-JP EUC_KR ISO-2022-JP", "a日本"),
    ];
    let mut questions = Vec::new();
    for (names, text) in samples {
        questions.extend(names.split(' ').map(|name| question(&["encode", name, text])));
    }
    let encoded = compare(&questions, |words| Some(hex(Charset::named(&words[1])?.encode(&words[2]))))?;
    let mut questions: Vec<_> = questions
        .iter()
        .zip(encoded)
        .map(|(words, bytes)| question(&["decode", &words[1], &bytes]))
        .collect();
    for (name, bytes) in [
        ("UTF-8", "efbbbf61ff62e697"),
        ("UTF-16", "fffe610062"),
        ("US-ASCII", "61e9"),
        ("UTF-32", "fffe00006100000062"),
    ] {
        questions.push(question(&["decode", name, bytes]));
    }
    let decode = |words: &[String]| {
        let digits =
            words[2].as_bytes().chunks(2).map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok());
        let bytes: Vec<_> = digits.collect::<Option<_>>()?;
        Some(Charset::named(&words[1])?.decode(&bytes, OnMalformed::Replace).ok()?.into_owned())
    };
    compare(&questions, decode).map(drop)
}
