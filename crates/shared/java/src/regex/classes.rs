//! Java's named character classes, as the inside of a Rust `[...]`.

/// Each POSIX class: its name, its ASCII meaning, and its meaning under `(?U)` or after `Is`.
const POSIX: [(&str, &str, &str); 14] = [
    ("Lower", "a-z", r"\p{Lowercase}"),
    ("Upper", "A-Z", r"\p{Uppercase}"),
    ("ASCII", "[:ascii:]", "[:ascii:]"),
    ("Alpha", "a-zA-Z", r"\p{Alphabetic}"),
    ("Digit", "0-9", r"\p{Nd}"),
    ("Alnum", "0-9a-zA-Z", r"\p{Alphabetic}\p{Nd}"),
    ("Punct", r"\x21-\x2f\x3a-\x40\x5b-\x60\x7b-\x7e", r"\p{P}"),
    ("Graph", r"\x21-\x7e", r"[^\p{White_Space}\p{Cc}\p{Cn}]"),
    ("Print", r"\x20-\x7e", r"[^\p{White_Space}\p{Cc}\p{Cn}]\p{Zs}"),
    ("Blank", r"\x20\t", r"\p{Zs}\t"),
    ("Cntrl", r"\x00-\x1f\x7f", r"\p{Cc}"),
    ("XDigit", "0-9a-fA-F", r"\p{Nd}\p{Hex_Digit}"),
    ("Space", r"\x20\t-\r", r"\p{White_Space}"),
    ("Word", "0-9a-zA-Z_", r"\w"),
];

const JAVA: [(&str, &str); 14] = [
    ("javaLowerCase", r"\p{Lowercase}"),
    ("javaUpperCase", r"\p{Uppercase}"),
    ("javaTitleCase", r"\p{Lt}"),
    ("javaAlphabetic", r"\p{Alphabetic}"),
    ("javaIdeographic", r"\p{Ideographic}"),
    ("javaDigit", r"\p{Nd}"),
    ("javaLetter", r"\p{L}"),
    ("javaLetterOrDigit", r"\p{L}\p{Nd}"),
    ("javaSpaceChar", r"\p{Z}"),
    ("javaWhitespace", r"\t-\r\x1c-\x1f[\p{Z}&&[^\xa0\x{2007}\x{202f}]]"),
    ("javaISOControl", r"\p{Cc}"),
    ("LD", r"\p{L}\p{Nd}"),
    ("L1", r"\x00-\xff"),
    ("all", r"\x00-\x{10ffff}"),
];

/// Rust knows no Unicode blocks, so these are the ones that log patterns use.
const BLOCKS: [(&str, &str); 12] = [
    ("basiclatin", r"\x00-\x7f"),
    ("latin1supplement", r"\x80-\xff"),
    ("greek", r"\x{370}-\x{3ff}"),
    ("cyrillic", r"\x{400}-\x{4ff}"),
    ("arabic", r"\x{600}-\x{6ff}"),
    ("generalpunctuation", r"\x{2000}-\x{206f}"),
    ("cjksymbolsandpunctuation", r"\x{3000}-\x{303f}"),
    ("hiragana", r"\x{3040}-\x{309f}"),
    ("katakana", r"\x{30a0}-\x{30ff}"),
    ("cjkunifiedideographs", r"\x{4e00}-\x{9fff}"),
    ("hangulsyllables", r"\x{ac00}-\x{d7af}"),
    ("halfwidthandfullwidthforms", r"\x{ff00}-\x{ffef}"),
];

/// The class of `\d`, `\s`, `\w`, `\h` or `\v`.
pub(super) fn shorthand(letter: char, unicode: bool) -> Option<String> {
    match letter {
        'd' => property("Digit", unicode, false).ok(),
        's' => property("Space", unicode, false).ok(),
        'w' => property("Word", unicode, false).ok(),
        'h' => Some(r"\t\x{180e}\p{Zs}".to_owned()),
        'v' => Some(r"\n-\r\x85\x{2028}\x{2029}".to_owned()),
        _ => None,
    }
}

/// The class of `\p{name}`.
pub(super) fn property(name: &str, unicode: bool, ignore_case: bool) -> Result<String, String> {
    if let Some(block) = ["In", "blk=", "block="].iter().find_map(|prefix| name.strip_prefix(prefix)) {
        let key = block.replace([' ', '_', '-'], "").to_ascii_lowercase();
        let found = BLOCKS.iter().find(|(known, _)| *known == key).map(|(_, class)| (*class).to_owned());
        return found.ok_or(format!("the block {block} is not supported; write its range of characters"));
    }
    let (bare, unicode) = name.strip_prefix("Is").map_or((name, unicode), |bare| (bare, true));
    let bare = match bare {
        "Lower" | "Upper" if ignore_case && !unicode => "Alpha",
        "Lower" | "Upper" | "Lowercase" | "Uppercase" | "Ll" | "Lu" | "Lt" | "javaLowerCase"
        | "javaUpperCase"
            if ignore_case =>
        {
            "LC"
        }
        other => other,
    };
    if let Some((_, ascii, wide)) = POSIX.iter().find(|(known, ..)| known.eq_ignore_ascii_case(bare)) {
        return Ok((*if unicode { wide } else { ascii }).to_owned());
    }
    if let Some((_, class)) = JAVA.iter().find(|(known, _)| *known == bare) {
        return Ok((*class).to_owned());
    }
    let class = format!(r"\p{{{}}}", if bare == "Titlecase" { "Lt" } else { bare });
    regex::Regex::new(&class).map(|_| class).map_err(|_| format!("there is no character property {name}"))
}
