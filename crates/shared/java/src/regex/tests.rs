use super::*;

fn replace(pattern: &str, with: &str, text: &[u8]) -> Vec<u8> {
    let (regex, mut out) = (Regex::new(pattern).unwrap(), Vec::new());
    let with = regex.replacement(with).unwrap();
    assert!(regex.replace_all(text, &with, &mut Captures::default(), &mut out, usize::MAX).unwrap());
    out
}

#[test]
fn means_what_java_means() {
    for (pattern, text, expected) in [
        (r"\w+", "é日ab", Some("ab")),
        (r"\<a\>", "<a>", Some("<a>")),
        (r"\Q.*\E+", "a.**", Some(".**")),
        (r"a++a", "aaa", None),
        (r"b$", "ab\r\n", Some("b")),
        (r".+", "a\rb", Some("a")),
        (r"(?m)^b$", "a\rb\rc", Some("b")),
        (r"(?m)^*+a$?+", "ba", Some("a")),
        (r"(?i)é[a-c]", "Éa éB", Some("éB")),
        (r"[a-z&&[^a]]+", "abc", Some("bc")),
        (r"[]~~-]+", "a]~-", Some("]~-")),
        (r"(?<q>['x])\0101\k<q>", "'Ax 'A'", Some("'A'")),
    ] {
        let found = Regex::new(pattern).unwrap().find(text).unwrap();
        assert_eq!(found.map(|range| &text[range]), expected, "{pattern}");
    }
}

#[test]
fn a_whole_match_tries_every_alternative() {
    let regex = Regex::new(r"a|ab").unwrap();
    assert_eq!((regex.matches("ab"), regex.matches("abc")), (Ok(true), Ok(false)));
}

#[test]
fn replaces_like_java_and_keeps_stray_bytes() {
    assert_eq!(replace("a*", "-", b"baac"), b"-b--c-");
    assert_eq!(replace(r"(?<k>\w)=(.)", r"$20\$${k}", b"\xfe a=\xff"), b"\xfe \xff0$a");
}

#[test]
fn refuses_what_java_refuses() {
    for pattern in ["*.log", "a{", "{x}", "(a", "a)", "[a", r"\y", "[z-a]", "(?P<a>b)", r"\p{Nope}", "a\\"] {
        assert!(Regex::new(pattern).is_err(), "{pattern}");
    }
    assert!(Regex::new(&"(".repeat(100_000)).is_err());
}

#[test]
fn long_ordinary_texts_are_not_given_up() {
    let trace = "\tat com.example.Class.method(Class.java:1)\n".repeat(30_000) + "password=x";
    assert_eq!(Regex::new("(?<=password=).").unwrap().find(&trace), Ok(Some(trace.len() - 1..trace.len())));
    assert_eq!(Regex::new("(?s).*Error.*$").unwrap().is_found(&trace), Ok(false));
}

#[test]
fn line_anchors_do_not_give_up_on_long_texts() {
    let line = "x".repeat(1_100_000);
    let (ended, between) = (format!("{line}\n"), format!("ERROR\n{line}\r\nan ERROR\n"));
    for (pattern, text, expected) in [
        (".*ERROR.*$", &ended, None),
        ("(?m).*ERROR.*$", &ended, None),
        ("^.*$", &ended, Some(0..line.len())),
        (".*ERROR.*$", &between, Some(line.len() + 8..line.len() + 16)),
        ("(?m)^x+$", &between, Some(6..line.len() + 6)),
    ] {
        assert_eq!(Regex::new(pattern).unwrap().find(text), Ok(expected), "{pattern}");
    }
    let trace = "\tat com.example.Class.method(Class.java:1)\n".repeat(10_000) + "password=x\n";
    assert!(replace("(?m)(.*password=).*$", "$1*", trace.as_bytes()).ends_with(b":1)\npassword=*\n"));
}

/// An empty look-behind changes nothing, but sends a pattern to the backtracking engine.
#[test]
fn line_anchors_mean_the_same_on_both_engines() {
    let patterns =
        r"^()() $()() (^)(.*)$ (a|\s)+?($) (\s*)\Z(\s?) (?:(a)$|(\R)^)+ (^|é)*\b(\w)?$ (?s)(.)$(.)^";
    let pieces = ["", "a", "é", "\n", "\r", "\r\n", "\u{85}", "\u{2028}"];
    let texts = pieces.map(|a| pieces.map(|b| pieces.map(|c| [a, b, c].concat())));
    for flags in ["", "(?m)", "(?d)", "(?md)"] {
        for pattern in patterns.split(' ') {
            let engines = ["", "(?<!z)"].map(|end| Regex::new(&format!("{flags}{pattern}{end}")).unwrap());
            for text in texts.as_flattened().as_flattened() {
                let [linear, backtracking] = engines.each_ref().map(|regex| {
                    let (with, mut out) = (regex.replacement("<$0|$1|$2>").unwrap(), Vec::new());
                    regex.replace_all(text, &with, &mut Captures::default(), &mut out, usize::MAX).unwrap();
                    (String::from_utf8(out), regex.matches(text))
                });
                assert_eq!(linear, backtracking, "{flags}{pattern} on {text:?}");
            }
        }
    }
}

#[test]
fn nested_repeats_end() {
    let text = "a".repeat(5000) + "!";
    assert_eq!(Regex::new("^(a+)+$").unwrap().is_found(&text), Ok(false));
    assert_eq!(Regex::new(r"^(a|aa)+\1$").unwrap().is_found(&text), Err(TooComplex));
}
