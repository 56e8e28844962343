//! Checks a JSON text and finds fields in it, in one pass and without building anything.
//!
//! Its callers sit in flows of a million events a second, where a tree per event would cost more
//! than all the rest. The grammar is RFC 8259, except that a string may hold bytes that are not UTF-8,
//! which Java would have decoded to U+FFFD and accepted.

use std::ops::Range;

use crate::lex::{blanks, number, start, string, unquoted};

/// How deep arrays and objects may nest.
const DEPTH_MAX: usize = 200;

/// The fields to look for, and where the last scan found them.
#[derive(Debug, Clone, Default)]
pub struct Scanner {
    wanted: Vec<Wanted>,
    found: Vec<Option<Range<usize>>>,
    /// If set, the name and value of each member of the outermost object, both as written.
    members: Option<Vec<[Range<usize>; 2]>>,
}

#[derive(Debug, Clone, Default)]
struct Wanted {
    /// A member's name, or an array index in digits.
    name: Vec<u8>,
    slots: Vec<usize>,
    inside: Vec<Wanted>,
}

impl Scanner {
    /// Asks for the field at a path such as `common.ts`, and returns its slot for [`Self::field`]. A dot
    /// may also be part of a name, so that path finds a member called `common.ts` too.
    pub fn want(&mut self, path: &str) -> usize {
        fn add(level: &mut Vec<Wanted>, path: &str, slot: usize, splits: usize) {
            let ends = path.match_indices('.').map(|(at, _)| at).take(splits).chain([path.len()]);
            for end in ends {
                let name = &path.as_bytes()[..end];
                let at = level.iter().position(|known| known.name == name).unwrap_or(level.len());
                if at == level.len() {
                    level.push(Wanted { name: name.to_vec(), ..Wanted::default() });
                }
                match path.get(end + 1..) {
                    Some(rest) => add(&mut level[at].inside, rest, slot, splits),
                    None => level[at].slots.push(slot),
                }
            }
        }
        // The readings double with each dot, so a very long path gets only the plain ones.
        let splits = if path.matches('.').count() < 8 { usize::MAX } else { 1 };
        add(&mut self.wanted, path, self.found.len(), splits);
        self.found.push(None);
        self.found.len() - 1
    }

    /// Asks for [`Self::members`].
    pub fn want_members(&mut self) {
        self.members = Some(Vec::new());
    }

    /// Whether `text` is one JSON value. If it is, the other methods tell what it holds.
    pub fn scan(&mut self, text: &[u8]) -> bool {
        self.found.fill(None);
        self.members.iter_mut().for_each(Vec::clear);
        let mut pass = Pass { text, found: &mut self.found, members: self.members.as_mut() };
        pass.value(start(text), &self.wanted, 0).is_some_and(|end| blanks(text, end) == text.len())
    }

    /// A field as it is written, unless it is absent or `null`. Of two with one name, the last counts.
    pub fn field<'a>(&self, text: &'a [u8], slot: usize) -> Option<&'a [u8]> {
        text.get(self.found.get(slot)?.clone()?).filter(|value| *value != b"null")
    }

    /// The outermost object's names and values as they are written, without those that are `null`.
    pub fn members<'a>(&self, text: &'a [u8]) -> impl Iterator<Item = [&'a [u8]; 2]> {
        let all = self.members.iter().flatten().map(|member| member.clone().map(|range| &text[range]));
        all.filter(|[_, value]| *value != b"null")
    }
}

/// The end of the value at `at`, which is checked and otherwise passed over.
pub fn skip(text: &[u8], at: usize) -> Option<usize> {
    Pass { text, found: &mut [], members: None }.value(at, &[], 0)
}

/// Whether `text` opens more arrays and objects within each other than a scan follows. That tells why one failed.
pub fn is_too_deep(text: &[u8]) -> bool {
    let (mut at, mut depth) = (0, 0_usize);
    while depth <= DEPTH_MAX {
        match text.get(at) {
            None => return false,
            Some(b'"') => {
                let Some((end, _)) = string(text, at) else { return false };
                at = end;
                continue;
            }
            Some(b'{' | b'[') => depth += 1,
            Some(b'}' | b']') => depth = depth.saturating_sub(1),
            Some(_) => {}
        }
        at += 1;
    }
    true
}

/// Each method takes the position of a thing and returns the position after it, or `None` for bad JSON.
struct Pass<'a> {
    text: &'a [u8],
    found: &'a mut [Option<Range<usize>>],
    members: Option<&'a mut Vec<[Range<usize>; 2]>>,
}

impl Pass<'_> {
    #[inline(always)]
    fn value(&mut self, at: usize, wanted: &[Wanted], depth: usize) -> Option<usize> {
        let word = |word: &[u8]| self.text[at..].starts_with(word).then_some(at + word.len());
        match *self.text.get(at)? {
            b'"' => string(self.text, at).map(|(end, _)| end),
            b'{' if depth < DEPTH_MAX => self.object(at, wanted, depth + 1),
            b'[' if depth < DEPTH_MAX => self.array(at, wanted, depth + 1),
            b't' => word(b"true"),
            b'f' => word(b"false"),
            b'n' => word(b"null"),
            _ => number(self.text, at),
        }
    }

    #[inline(always)]
    fn member(&mut self, at: usize, wanted: Option<&Wanted>, depth: usize) -> Option<usize> {
        let end = self.value(at, wanted.map_or(&[], |wanted| &wanted.inside), depth)?;
        for slot in wanted.map_or(&[][..], |wanted| &wanted.slots) {
            self.found[*slot] = Some(at..end);
        }
        Some(end)
    }

    fn object(&mut self, at: usize, wanted: &[Wanted], depth: usize) -> Option<usize> {
        let text = self.text;
        let mut at = blanks(text, at + 1);
        if text.get(at) == Some(&b'}') {
            return Some(at + 1);
        }
        while text.get(at) == Some(&b'"') {
            let (name_end, escaped) = string(text, at)?;
            let wanted = if escaped {
                let name = unquoted(&text[at..name_end]);
                wanted.iter().find(|wanted| wanted.name == name.as_bytes())
            } else {
                wanted.iter().find(|wanted| wanted.name == text[at + 1..name_end - 1])
            };
            let colon = blanks(text, name_end);
            let start = (text.get(colon) == Some(&b':')).then(|| blanks(text, colon + 1))?;
            let end = self.member(start, wanted, depth)?;
            if let Some(members) = &mut self.members
                && depth == 1
            {
                members.push([at..name_end, start..end]);
            }
            let next = blanks(text, end);
            match *text.get(next)? {
                b',' => at = blanks(text, next + 1),
                other => return (other == b'}').then_some(next + 1),
            }
        }
        None
    }

    fn array(&mut self, at: usize, wanted: &[Wanted], depth: usize) -> Option<usize> {
        let text = self.text;
        let (mut at, mut index) = (blanks(text, at + 1), 0_usize);
        if text.get(at) == Some(&b']') {
            return Some(at + 1);
        }
        loop {
            let wanted =
                wanted.iter().find(|wanted| wanted.name == itoa::Buffer::new().format(index).as_bytes());
            let next = blanks(text, self.member(at, wanted, depth)?);
            match *text.get(next)? {
                b',' => (at, index) = (blanks(text, next + 1), index + 1),
                other => return (other == b']').then_some(next + 1),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;
    use serde_json::value::RawValue;

    use super::*;

    #[test]
    fn agrees_with_serde_json_on_damaged_texts() {
        let sample = br#" {"a":{"b":[0,"x\n\u00e9\ud83d\ude00 long enough",-1.5e+3,true,null]},"\u0074s":"10","c":{},"d":[ ]} "#;
        let mut scanner = Scanner::default();
        let slots = [("a.b.1", "/a/b/1"), ("ts", "/ts")].map(|(path, pointer)| (scanner.want(path), pointer));
        let (mut rng, mut valid) = (fastrand::Rng::with_seed(5), 0);
        for _ in 0..30_000 {
            let mut text = sample.to_vec();
            for _ in 0..rng.usize(..3) {
                let (at, byte) =
                    (rng.usize(..text.len()), *rng.choice(b"{}[]\",:\\ \t\x01\x7f0-.eEu/n").unwrap());
                text.splice(at..at + rng.usize(..2), rng.bool().then_some(byte));
            }
            let shown = str::from_utf8(&text).unwrap();
            assert_eq!(scanner.scan(&text), serde_json::from_str::<&RawValue>(shown).is_ok(), "{shown}");
            let Ok(tree) = serde_json::from_str::<Value>(shown) else { continue };
            valid += 1;
            for (slot, pointer) in slots {
                let ours = scanner.field(&text, slot).filter(|value| value[0] == b'"').map(unquoted);
                assert_eq!(ours.as_deref(), tree.pointer(pointer).and_then(Value::as_str), "{shown}");
            }
        }
        assert!((10_000..25_000).contains(&valid), "{valid}");
    }

    #[test]
    fn refuses_endless_nesting() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert!(Scanner::default().scan(nested(DEPTH_MAX).as_bytes()));
        assert!(!Scanner::default().scan(nested(1_000_000).as_bytes()));
    }

    #[test]
    fn a_text_is_too_deep_exactly_if_its_depth_fails_the_scan() {
        for (depth, is_refused) in [(DEPTH_MAX, false), (DEPTH_MAX + 1, true), (1_000_000, true)] {
            let text = format!(r#"{}"[[\"{{"{}"#, "[".repeat(depth), "]".repeat(depth));
            assert_eq!(skip(text.as_bytes(), 0).is_none(), is_refused);
            assert_eq!(is_too_deep(text.as_bytes()), is_refused);
        }
        assert!(!is_too_deep("[]".repeat(1000).as_bytes()));
    }
}
