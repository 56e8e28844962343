//! Java's regexes and replacements.
#![no_main]

use tailrace_fuzz::Input;
use tailrace_java::{Captures, Regex};

tailrace_fuzz::checks! {
    search: [
        "^(?<n>\\d{1,3})[^a-c&&\\w]*?\\Q.\\E$\n${n}\\$$1\n12x.\r\n",
        "(?imsxd)^\\p{Upper} \\b(a|\\x41|\\u00e9)+\\R\\Z # c\n$0\nBa\n\nba\u{85}",
        "(a*+)(?<=a)(?!b)\\1(?>\\07|\\cA)?\\G\n$1\naab",
    ],
    quoted: ["a.b\\c[\u{1f600}"],
}

/// The lines are a pattern, a replacement and a text. Every way to search gives the same answer, and so does
/// the backtracking engine, which a look-ahead that always holds brings in.
fn search(input: Input) {
    let [pattern, replacement, text] = input.lines();
    // Nested counts compile for seconds before they meet the limit on size, which would starve the other inputs.
    let counts = pattern.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse::<f64>().ok());
    let is_huge = pattern.contains('{') && counts.map(|count| count.max(1.0)).product::<f64>() > 500.0;
    if pattern.len() > 100 || text.len() > 100 || is_huge {
        return;
    }
    let Some(regex) = input.accepted(Regex::new(&pattern)) else { return };
    let Ok(found) = regex.find(&text) else { return };
    let mut captures = Captures::default();
    assert!(regex.is_found(&text).ok().is_none_or(|is_found| is_found == found.is_some()));
    assert!(regex.matches(&text) != Ok(true) || found.is_some());
    if regex.captures(&text, &mut captures).is_ok() {
        assert_eq!(captures.get(0), found);
        assert!(
            (0..=regex.group_count())
                .filter_map(|group| captures.get(group))
                .all(|at| text.get(at).is_some())
        );
    }
    let mut copy = Vec::new();
    if regex.replace_all(&text, &regex.replacement("$0").unwrap(), &mut captures, &mut copy, usize::MAX)
        == Ok(true)
    {
        assert_eq!(copy, text.as_bytes());
    }
    if let Some(replacement) = input.accepted(regex.replacement(&replacement)) {
        _ = regex.replace_all(
            &input.bytes[..input.bytes.len().min(100)],
            &replacement,
            &mut captures,
            &mut copy,
            usize::MAX,
        );
    }
    if let Ok(backtracking) = Regex::new(&format!("(?=){pattern}")) {
        assert!(backtracking.is_found(&text).ok().is_none_or(|is_found| is_found == found.is_some()));
    }
}

/// A quoted text matches itself.
fn quoted(input: Input) {
    let text = input.text();
    if text.len() <= 100 && !text.contains(r"\E") {
        let flags = input.pick(&["", "(?i)", "(?iu)", "(?x)"]);
        assert_eq!(Regex::new(&format!(r"{flags}\Q{text}\E")).unwrap().matches(&*text), Ok(true));
    }
}
