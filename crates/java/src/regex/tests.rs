use super::*;

fn replace(pattern: &str, with: &str, text: &[u8]) -> Vec<u8> {
    let (regex, mut out) = (Regex::new(pattern).unwrap(), Vec::new());
    let with = regex.replacement(with).unwrap();
    assert!(regex.replace_all(text, &with, &mut Captures::default(), &mut out).unwrap());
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
fn nested_repeats_end() {
    let text = "a".repeat(5000) + "!";
    assert_eq!(Regex::new("^(a+)+$").unwrap().is_found(&text), Ok(false));
    assert_eq!(Regex::new(r"^(a|aa)+\1$").unwrap().is_found(&text), Err(TooComplex));
}
