//! A regex that needs no backtracking, and matches wherever another does.
//!
//! Grok's library is full of look-around, so its patterns backtrack, and longest on a line that does not match.
//! The loose regex refuses nearly all such lines in one scan.

/// `regex` without look-around, and with plain groups and repeats for atomic ones. There is none if it has no such
/// parts, or has one that cannot be loosened.
pub(crate) fn loosened(regex: &str) -> Option<String> {
    let (mut loose, mut rest, mut classes) = (String::new(), regex, 0_usize);
    // How deep we are in a look-around, which is left out.
    let mut hidden = 0_usize;
    let mut is_changed = false;
    while !rest.is_empty() {
        // The length of the next piece, and what stands for it.
        let (length, instead) = match (rest.as_bytes(), classes) {
            ([b'\\', b'Q', ..], _) => (rest.find(r"\E").map_or(rest.len(), |end| end + 2), None),
            ([b'\\', b'k' | b'1'..=b'9', ..], _) | ([b'0'..=b'9' | b',', b'}', b'+', ..], 0) => return None,
            ([b'\\', ..], _) => (rest.ceil_char_boundary(2), None),
            ([b'[', ..], _) => {
                classes += 1;
                // A bracket that comes first is a member of the class.
                (["[^]", "[]"].iter().find(|start| rest.starts_with(**start)).map_or(1, |it| it.len()), None)
            }
            ([b']', ..], 1..) => {
                classes -= 1;
                (1, None)
            }
            ([b'(', b'?', ..], 0) if allows_comments(&rest[2..]) => return None,
            ([b'(', ..], 0) if hidden > 0 => {
                hidden += 1;
                (1, None)
            }
            ([b')', ..], 0) if hidden > 0 => {
                hidden -= 1;
                (1, Some("(?:)"))
            }
            ([b'(', b'?', b'=' | b'!', ..] | [b'(', b'?', b'<', b'=' | b'!', ..], 0) => {
                hidden = 1;
                (3, None)
            }
            ([b'(', b'?', b'>', ..], 0) => (3, Some("(?:")),
            ([b'*' | b'+' | b'?', b'+', ..], 0) => (2, Some(&rest[..1])),
            _ => (rest.ceil_char_boundary(1), None),
        };
        if hidden == 0 {
            loose.push_str(instead.unwrap_or(&rest[..length]));
        }
        is_changed |= instead.is_some();
        rest = &rest[length..];
    }
    is_changed.then_some(loose)
}

/// Whether these flags let a comment, which may hold any bracket, stand in the regex.
fn allows_comments(flags: &str) -> bool {
    flags.chars().take_while(char::is_ascii_alphabetic).any(|flag| flag == 'x')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_narrows_a_match_is_left_out() {
        assert_eq!(loosened(r"(?<![(.](a))(?<n>(?>\d++))\++(?!\))é").unwrap(), r"(?:)(?<n>(?:\d+))\++(?:)é");
        for regex in [r"a+[](?!]\Q(?!\E", r"(?=a)(a)\1", "(?!a)b{1,2}+", "(?ix)(?!a)"] {
            assert_eq!(loosened(regex), None, "{regex}");
        }
    }
}
