//! `Matcher.replaceAll`.

use super::{Captures, Regex, TooComplex, find_at, searchable};

/// A replacement in Java's syntax: `$1` and `${name}` are groups, and a backslash quotes.
#[derive(Debug, Clone, Default)]
pub struct Replacement(Vec<Piece>);

#[derive(Debug, Clone)]
enum Piece {
    Text(String),
    Group(usize),
}

impl Regex {
    /// Reads a replacement for this pattern. The error completes "KEY is VALUE, but ".
    pub fn replacement(&self, text: &str) -> Result<Replacement, String> {
        let mut pieces = Vec::new();
        let mut chars = text.chars().peekable();
        while let Some(mut c) = chars.next() {
            if c == '\\' {
                c = chars.next().ok_or("it ends with a backslash")?;
            } else if c == '$' && chars.next_if_eq(&'{').is_some() {
                let name: String = std::iter::from_fn(|| chars.next_if(|c| *c != '}')).collect();
                chars.next().ok_or("its ${ is not closed")?;
                let group = self.group_named(&name).ok_or(format!("the regex has no group named {name}"))?;
                pieces.push(Piece::Group(group));
                continue;
            } else if c == '$' {
                let first = chars.next().and_then(|c| c.to_digit(10));
                let mut group = first.ok_or(r"a $ must be followed by a group, or written \$")? as usize;
                // Further digits belong to the number only while such a group exists.
                while let Some(longer) = (chars.peek().and_then(|c| c.to_digit(10)))
                    .map(|digit| group * 10 + digit as usize)
                    .filter(|longer| *longer <= self.groups)
                {
                    group = longer;
                    chars.next();
                }
                if group > self.groups {
                    return Err(format!("the regex has no group {group}"));
                }
                pieces.push(Piece::Group(group));
                continue;
            }
            match pieces.last_mut() {
                Some(Piece::Text(text)) => text.push(c),
                _ => pieces.push(Piece::Text(c.into())),
            }
        }
        Ok(Replacement(pieces))
    }

    /// Appends the text to `out` with every match replaced. If nothing matches, it appends nothing and
    /// returns false. It stops early once `out` is longer than `most_bytes`. `captures` is only working space.
    pub fn replace_all(
        &self,
        text: impl AsRef<[u8]>,
        replacement: &Replacement,
        captures: &mut Captures,
        out: &mut Vec<u8>,
        most_bytes: usize,
    ) -> Result<bool, TooComplex> {
        let bytes = text.as_ref();
        let text = searchable(bytes);
        let engine = self.anywhere.engine(&text);
        let needs_groups = replacement.0.iter().any(|piece| matches!(piece, Piece::Group(_)));
        let (mut at, mut copied, mut changed) = (0, 0, false);
        while at <= text.len() {
            let found = if needs_groups {
                self.captures_at(&engine, &text, at, captures)?;
                captures.get(0)
            } else {
                find_at(&engine, &text, at)?
            };
            let Some(found) = found else { break };
            out.extend_from_slice(&bytes[copied..found.start]);
            for piece in &replacement.0 {
                out.extend_from_slice(match piece {
                    Piece::Text(text) => text.as_bytes(),
                    Piece::Group(group) => &bytes[captures.get(*group).unwrap_or_default()],
                });
                if out.len() > most_bytes {
                    return Ok(true);
                }
            }
            // Unlike Rust, Java allows an empty match right after a longer one.
            let step =
                if found.is_empty() { text[found.end..].chars().next().map_or(1, char::len_utf8) } else { 0 };
            (at, copied, changed) = (found.end + step, found.end, true);
        }
        if changed {
            out.extend_from_slice(&bytes[copied..]);
        }
        Ok(changed)
    }
}
