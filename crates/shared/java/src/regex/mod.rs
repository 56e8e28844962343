//! `java.util.regex`, on engines that cannot hang.
//!
//! A pattern is translated into one with nothing left to flags or dialect, since `\w`, `.`, `$` and
//! `(?i)` all mean something else in Rust. Most then run in linear time. Java's `$` also matches before
//! a final line break, and its `(?m)` knows more breaks than Rust's, so a pattern with such anchors is
//! compiled twice: the `regex` crate serves every text in which they make no difference, and the slower
//! `lines` the rest. Look-around, back-references and possessives always backtrack, up to a limit.

mod classes;
mod lines;
mod replace;
#[cfg(test)]
mod tests;
mod translate;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use lines::{LINE_BREAKS, LineRegex};
pub use replace::Replacement;
use translate::{Anchors, Translation, translate};

const BACKTRACK_LIMIT: usize = 10_000_000;
const COMPILED_BYTES_MAX: usize = 64 << 20;

/// A compiled Java pattern. It searches bytes or text, and every position is a byte offset. A byte that
/// is not UTF-8 counts as one character that is no letter, digit or space.
#[derive(Debug, Clone)]
pub struct Regex {
    source: Arc<str>,
    names: Arc<[(String, usize)]>,
    groups: usize,
    anywhere: Program,
    whole: Program,
}

/// The search was given up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the regex backtracks too much on this text; simplify its look-around or nested repeats")]
pub struct TooComplex;

/// Where a match and its groups are. Reusing one with the same [`Regex`] saves allocating.
#[derive(Debug, Clone, Default)]
pub struct Captures {
    groups: Vec<Option<Range<usize>>>,
    scratch: Option<(Arc<str>, regex::CaptureLocations)>,
}

impl Captures {
    /// The bytes of a group, if it took part. Group 0 is the whole match.
    pub fn get(&self, group: usize) -> Option<Range<usize>> {
        self.groups.get(group).cloned().flatten()
    }
}

#[derive(Debug, Clone)]
enum Program {
    Linear(regex::Regex),
    Backtracking(Arc<fancy_regex::Regex>),
    /// The first is right for a text that the function accepts.
    Either(regex::Regex, Arc<LineRegex>, fn(&str) -> bool),
}

enum Engine<'a> {
    Linear(&'a regex::Regex),
    Lines(&'a LineRegex),
    Backtracking(&'a fancy_regex::Regex),
}

impl Regex {
    /// Compiles a pattern. The error completes "KEY is VALUE, but ", so this suits `Key::parsed`.
    pub fn new(pattern: &str) -> Result<Self, String> {
        let compile = || {
            let plain = translate(pattern, Anchors::OneLine)?;
            let exact =
                translate(pattern, if plain.backtracks { Anchors::LookAround } else { Anchors::StandIns })?;
            Ok(Self {
                source: pattern.into(),
                anywhere: Program::new(&plain, &exact, str::to_owned)?,
                whole: Program::new(&plain, &exact, |text| format!(r"\A(?:{text})\z"))?,
                names: exact.names.into(),
                groups: exact.groups,
            })
        };
        compile().map_err(|why: String| format!("it is not a usable Java regex: {why}"))
    }

    /// The pattern as it was written.
    pub fn as_str(&self) -> &str {
        &self.source
    }

    /// The number of groups, not counting the whole match.
    pub fn group_count(&self) -> usize {
        self.groups
    }

    /// The number of a named group.
    pub fn group_named(&self, name: &str) -> Option<usize> {
        self.names.iter().find(|(known, _)| known == name).map(|(_, group)| *group)
    }

    /// Whether the pattern occurs anywhere, as `Matcher.find` tells.
    pub fn is_found(&self, text: impl AsRef<[u8]>) -> Result<bool, TooComplex> {
        self.anywhere.is_match(&searchable(text.as_ref()))
    }

    /// Whether the pattern covers all the text, as `Matcher.matches` tells.
    pub fn matches(&self, text: impl AsRef<[u8]>) -> Result<bool, TooComplex> {
        self.whole.is_match(&searchable(text.as_ref()))
    }

    /// The first match.
    pub fn find(&self, text: impl AsRef<[u8]>) -> Result<Option<Range<usize>>, TooComplex> {
        let text = searchable(text.as_ref());
        find_at(&self.anywhere.engine(&text), &text, 0)
    }

    /// Looks for the first match and, if there is one, puts its groups in `captures`.
    pub fn captures(&self, text: impl AsRef<[u8]>, captures: &mut Captures) -> Result<bool, TooComplex> {
        let text = searchable(text.as_ref());
        self.captures_at(&self.anywhere.engine(&text), &text, 0, captures)
    }

    fn captures_at(
        &self,
        engine: &Engine<'_>,
        text: &str,
        at: usize,
        captures: &mut Captures,
    ) -> Result<bool, TooComplex> {
        let Captures { groups, scratch } = captures;
        groups.clear();
        match engine {
            Engine::Linear(regex) => {
                scratch.take_if(|(owner, _)| !Arc::ptr_eq(owner, &self.source));
                let (_, found) =
                    scratch.get_or_insert_with(|| (self.source.clone(), regex.capture_locations()));
                if regex.captures_read_at(found, text, at).is_some() {
                    let range = |group| found.get(group).map(|(start, end)| start..end);
                    groups.extend((0..found.len()).map(range));
                }
            }
            Engine::Lines(regex) => groups.extend(regex.captures_at(text, at)?.into_iter().flatten()),
            Engine::Backtracking(regex) => {
                if let Some(found) = regex.captures_from_pos(text, at).map_err(|_| TooComplex)? {
                    groups.extend(found.iter().map(|group| group.map(|group| group.range())));
                }
            }
        }
        Ok(!groups.is_empty())
    }
}

fn find_at(engine: &Engine<'_>, text: &str, at: usize) -> Result<Option<Range<usize>>, TooComplex> {
    Ok(match engine {
        Engine::Linear(regex) => regex.find_at(text, at).map(|found| found.range()),
        Engine::Lines(regex) => regex.captures_at(text, at)?.and_then(|mut groups| groups.next()?),
        Engine::Backtracking(regex) => {
            regex.find_from_pos(text, at).map_err(|_| TooComplex)?.map(|found| found.range())
        }
    })
}

impl Program {
    fn new(plain: &Translation, exact: &Translation, wrap: fn(&str) -> String) -> Result<Self, String> {
        let linear = || {
            let built = regex::RegexBuilder::new(&wrap(&plain.text)).size_limit(COMPILED_BYTES_MAX).build();
            // The lines before the last quote the translation, which the user never wrote.
            built.map_err(|why| why.to_string().lines().last().unwrap_or_default().replace("error: ", ""))
        };
        let backtracking = || {
            let mut builder = fancy_regex::RegexBuilder::new(&wrap(&exact.text));
            builder.backtrack_limit(BACKTRACK_LIMIT).delegate_size_limit(COMPILED_BYTES_MAX);
            builder.build().map(Arc::new).map_err(|why| why.to_string())
        };
        let lines = || LineRegex::new(&wrap(&exact.text)).map(Arc::new);
        Ok(if plain.backtracks {
            Self::Backtracking(backtracking()?)
        } else if exact.text == plain.text {
            Self::Linear(linear()?)
        } else if exact.sees_lines {
            Self::Either(linear()?, lines()?, is_one_line)
        } else {
            Self::Either(linear()?, lines()?, |text| !text.ends_with(LINE_BREAKS))
        })
    }

    fn engine(&self, text: &str) -> Engine<'_> {
        match self {
            Self::Linear(regex) => Engine::Linear(regex),
            Self::Either(regex, _, suits) if suits(text) => Engine::Linear(regex),
            Self::Either(_, regex, _) => Engine::Lines(regex),
            Self::Backtracking(regex) => Engine::Backtracking(regex),
        }
    }

    fn is_match(&self, text: &str) -> Result<bool, TooComplex> {
        match self.engine(text) {
            Engine::Linear(regex) => Ok(regex.is_match(text)),
            Engine::Lines(regex) => Ok(regex.captures_at(text, 0)?.is_some()),
            Engine::Backtracking(regex) => regex.is_match(text).map_err(|_| TooComplex),
        }
    }
}

fn is_one_line(text: &str) -> bool {
    // No early exit, so that the compiler can test many bytes at once.
    let suspect = text.bytes().fold(false, |found, byte| found | matches!(byte, b'\n' | b'\r' | 0xc2 | 0xe2));
    !(text.is_empty() || (suspect && text.contains(LINE_BREAKS)))
}

/// The bytes as text of the same length, so that offsets hold for both.
fn searchable(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes) {
        return Cow::Borrowed(text);
    }
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|_| '\u{1a}'));
    }
    Cow::Owned(text)
}
