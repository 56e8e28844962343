//! A format of fixed text and fields, as a list of steps.
//!
//! A number, a time or a quoted text ends by itself. Any other field ends at the first place where the fixed text
//! after it stands. If a later step then fails, the field tries the next such place, so a thread's name may hold a
//! space. An ordinary line never goes back.

mod build;
mod fill;

use std::ops::Range;

pub(crate) use build::{Builder, Spec};
use memchr::memmem::Finder;
use memchr::{memchr, memchr2};

use crate::escapes::closing_quote;
use crate::failure::Failure;
use crate::fields::{Found, Value};
use crate::time::{TimePattern, digits};

/// Going back may cost this many times the line's length, and [`FREE_WORK`] more.
const WORK_PER_BYTE: usize = 32;
const FREE_WORK: usize = 4096;

pub(crate) struct Template {
    steps: Vec<Step>,
    style: Style,
}

/// How a program writes its values.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Style {
    /// With backslash escapes, and `-` for none.
    Escaped,
    /// The same, but none may be empty too.
    Json,
    /// As they are, with `-` or nothing for none.
    Unescaped,
    /// As they are, with nothing for none.
    Java,
}

enum Step {
    Literal(Box<str>),
    Field(Box<Slot>),
    /// The next so many steps may be left out.
    Optional(usize),
    /// Padding of any length.
    Spaces,
}

/// A field of the format.
struct Slot {
    /// As the format spells it.
    written: String,
    shape: Shape,
    width: Width,
    end: End,
    target: fill::Target,
}

/// What a field's text looks like.
#[derive(Clone)]
pub(crate) enum Shape {
    /// Text without a space.
    Word,
    /// Words with `, ` or ` : ` between them, as nginx lists the servers that it tried.
    List,
    /// Any text on one line.
    Text,
    /// The same without this byte, as the name of a method has no point.
    Without(u8),
    /// Any text on one line, unless it starts with `- ` or holds a bare quote. The first is a line with a field too
    /// many, and the second a line that was cut off and runs on into the next. Apache writes an empty name as `""`.
    User,
    /// Any text.
    Lines,
    /// The same on one line, but if it starts with `{` it ends with `}`.
    Braces,
    /// Letters, digits and underscores.
    Letters,
    Whole,
    Fraction,
    Time(TimePattern),
}

/// The padding of a field, in UTF-16 units as Java counts.
#[derive(Clone, Copy, Default)]
pub(crate) struct Width {
    pub least: usize,
    /// Whether it is cut to that length too.
    pub is_fixed: bool,
    pub pads_right: bool,
}

/// How the end of a text is found.
enum End {
    Line,
    Quote,
    Byte(u8),
    Literal(Box<Finder<'static>>),
    /// Each place is tried.
    Anywhere,
}

/// What a step has taken.
#[derive(Clone, Default)]
pub(crate) struct Mark {
    start: usize,
    end: usize,
    /// The part that is not padding.
    text: Range<usize>,
    value: Value,
    /// Whether the step could take something else.
    has_choice: bool,
    is_left_out: bool,
}

impl Template {
    pub fn parse(&self, line: &str, marks: &mut Vec<Mark>, found: &mut Found) -> Result<(), Failure> {
        self.mark(line, found.now_millis, marks)?;
        let has_escapes =
            matches!(self.style, Style::Escaped | Style::Json) && memchr(b'\\', line.as_bytes()).is_some();
        for (step, mark) in self.steps.iter().zip(marks.iter()) {
            if let Step::Field(slot) = step
                && !mark.is_left_out
            {
                slot.target.fill(line, mark.text.clone(), mark.value, has_escapes, found)?;
            }
        }
        Ok(())
    }

    /// Finds what each step takes.
    fn mark(&self, line: &str, now_millis: i64, marks: &mut Vec<Mark>) -> Result<(), Failure> {
        marks.resize(self.steps.len(), Mark::default());
        let (mut index, mut at, mut is_retry) = (0, 0, false);
        let mut work_left = FREE_WORK + line.len().saturating_mul(WORK_PER_BYTE);
        // The furthest step that has failed, and where it first did.
        let mut furthest = None;
        loop {
            let mut scanned = 0;
            if let Some(step) = self.steps.get(index) {
                let mark = &mut marks[index];
                let from = if is_retry { mark.end + 1 } else { at };
                (mark.start, mark.has_choice, mark.is_left_out) = (at, false, false);
                let end = match step {
                    Step::Literal(text) => {
                        line.as_bytes()[at..].starts_with(text.as_bytes()).then(|| at + text.len())
                    }
                    Step::Field(slot) => slot.take(line, from, self.style, now_millis, mark),
                    Step::Spaces => Some(at + spaces(&line.as_bytes()[at..])),
                    Step::Optional(count) if is_retry => {
                        for mark in &mut marks[index + 1..=index + count] {
                            (mark.has_choice, mark.is_left_out) = (false, true);
                        }
                        (index, is_retry) = (index + count + 1, false);
                        continue;
                    }
                    Step::Optional(_) => {
                        mark.has_choice = true;
                        Some(at)
                    }
                };
                if let Some(end) = end {
                    marks[index].end = end;
                    (index, at, is_retry) = (index + 1, end, false);
                    continue;
                }
                // A search that fails may have read all the rest.
                if matches!(step, Step::Field(slot) if slot.shape.needs_end()) {
                    scanned = line.len() - at;
                }
            } else if at + spaces(&line.as_bytes()[at..]) == line.len() {
                return Ok(());
            }
            if furthest.is_none_or(|(known, _)| index > known) {
                furthest = Some((index, at));
            }
            let earlier = marks[..index].iter().rposition(|mark| mark.has_choice);
            let cost = |earlier: usize| 1 + scanned + (at - marks[earlier].end);
            match earlier.and_then(|earlier| Some((earlier, work_left.checked_sub(cost(earlier))?))) {
                Some((earlier, left)) => {
                    (index, at, is_retry, work_left) = (earlier, marks[earlier].start, true, left);
                }
                None => return Err(self.failure(line, furthest.unwrap_or((index, at)))),
            }
        }
    }

    #[cold]
    fn failure(&self, line: &str, (index, at): (usize, usize)) -> Failure {
        let shown = |step: &Step| match step {
            Step::Literal(text) => format!("\"{}\"", tailrace_core::printable(&**text)),
            Step::Field(slot) => tailrace_core::printable(&slot.written),
            Step::Optional(_) | Step::Spaces => "padding".to_owned(),
        };
        let before = self.steps[..index].iter().rfind(|step| matches!(step, Step::Field(_)));
        let after = before.map(|field| format!(" after {}", shown(field))).unwrap_or_default();
        let expected = match (self.steps.get(index), self.steps.get(index + 1)) {
            (None, _) => format!("the end of the line{after}"),
            (Some(step @ Step::Field(slot)), Some(next @ Step::Literal(_))) if slot.shape.needs_end() => {
                format!("{} and then {}", shown(step), shown(next))
            }
            (Some(step @ Step::Field(slot)), _) => match slot.shape {
                Shape::Whole | Shape::Fraction => format!("a number for {}", shown(step)),
                Shape::Time(_) => format!("a time for {}", shown(step)),
                _ => shown(step),
            },
            (Some(step), _) => format!("{}{after}", shown(step)),
        };
        Failure::expected(line, at, expected)
    }
}

impl Shape {
    /// Whether only what follows tells where it ends.
    fn needs_end(&self) -> bool {
        !matches!(self, Self::Letters | Self::Whole | Self::Fraction | Self::Time(_))
    }
}

impl Slot {
    /// Takes the field that starts at `mark.start` and does not end before `from`, and returns its end.
    #[inline]
    fn take(&self, line: &str, from: usize, style: Style, now_millis: i64, mark: &mut Mark) -> Option<usize> {
        let bytes = line.as_bytes();
        let (mut start, mut least_end) = (mark.start, mark.start);
        if self.width.least > 0 {
            least_end = after_units(line, start, self.width.least)?;
            if !self.width.pads_right {
                start += spaces(&bytes[start..least_end]);
            }
        }
        if !self.shape.needs_end() {
            let (value, length) = self.read_typed(&bytes[start..], style, now_millis)?;
            (mark.text, mark.value) = (start..start + length, value);
            let padding = bytes.get(start + length..least_end).unwrap_or_default();
            return (spaces(padding) == padding.len()).then_some(least_end.max(start + length));
        }
        let is_retry = from > least_end;
        let tried = from.max(least_end);
        let mut from = tried;
        if matches!(self.shape, Shape::Braces) && bytes.get(start) == Some(&b'{') {
            from += memchr(b'}', bytes.get(from..)?).unwrap_or_default();
        }
        let rest = bytes.get(from..)?;
        let end = match &self.end {
            _ if self.width.is_fixed => least_end,
            End::Line => line.len(),
            End::Quote => closing_quote(bytes, from)?,
            End::Byte(byte) => from + memchr(*byte, rest)?,
            End::Literal(finder) => from + finder.find(rest)?,
            End::Anywhere => line.ceil_char_boundary(from),
        };
        mark.has_choice = !self.width.is_fixed && !matches!(self.end, End::Line | End::Quote);
        let mut text = &bytes[start..end];
        while let ([before @ .., b' '], true) = (text, self.width.pads_right && end == least_end) {
            text = before;
        }
        // Only what the last try did not cover is checked.
        let unchecked = if is_retry { text.get(tried - 1 - start..).unwrap_or_default() } else { text };
        let fits = match self.shape {
            _ if matches!(self.end, End::Quote) => true,
            Shape::Word => memchr2(b' ', b'\n', unchecked).is_none(),
            Shape::List => return self.take_list(line, start, end, mark),
            Shape::Without(byte) => memchr2(byte, b'\n', unchecked).is_none(),
            Shape::User if text == b"\"\"" => {
                text = b"";
                true
            }
            Shape::User => {
                let is_plain = closing_quote(unchecked, 0).is_none() && memchr(b'\n', unchecked).is_none();
                is_plain && !text.starts_with(b"- ")
            }
            Shape::Text | Shape::Braces => memchr(b'\n', unchecked).is_none(),
            _ => true,
        };
        let is_null = match text {
            b"-" => style != Style::Java,
            b"" => style != Style::Escaped && !matches!(self.shape, Shape::Lines),
            _ => false,
        };
        (mark.text, mark.value) =
            (start..start + text.len(), if is_null { Value::Null } else { Value::Text });
        fits.then_some(end)
    }

    /// Takes a list that would end at `end`, and whatever of it follows.
    fn take_list(&self, line: &str, start: usize, mut end: usize, mark: &mut Mark) -> Option<usize> {
        let bytes = line.as_bytes();
        let ends_at_space = matches!(self.end, End::Byte(b' ') | End::Literal(_));
        loop {
            let next = match (&bytes[start..end], &bytes[end..]) {
                // The format's own comma has no space after it.
                (_, [b',', b' ', ..]) if matches!(self.end, End::Byte(b',')) => {
                    end += 2 + memchr(b',', &bytes[end + 2..])?;
                    continue;
                }
                _ if !ends_at_space => break,
                (_, [b' ', b':', b' ', ..]) => end + 3,
                ([.., b','], [b' ', ..]) => end + 1,
                _ => break,
            };
            end = memchr(b' ', &bytes[next..]).map_or(line.len(), |length| next + length);
        }
        // Any longer text would have a space that no separator explains.
        mark.has_choice &= !matches!(self.end, End::Byte(b' '));
        let is_null = matches!(&bytes[start..end], b"" | b"-");
        (mark.text, mark.value) = (start..end, if is_null { Value::Null } else { Value::Text });
        Some(end)
    }

    /// The value at the start of `text` that ends by itself, and its length.
    #[inline]
    fn read_typed(&self, text: &[u8], style: Style, now_millis: i64) -> Option<(Value, usize)> {
        let mut rest = text;
        let value = match &self.shape {
            Shape::Time(pattern) => return pattern.read(text, now_millis),
            Shape::Letters => {
                let length =
                    text.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_').count();
                return (length > 0).then_some((Value::Text, length));
            }
            _ if !text.first().is_some_and(u8::is_ascii_digit) => {
                return match (text, style) {
                    // Log4j 1 writes -1 or ? for a line that it does not know.
                    ([b'-', b'1', ..], Style::Java) => Some((Value::Null, 2)),
                    ([b'?', ..], Style::Java) => Some((Value::Null, 1)),
                    (_, Style::Java) => Some((Value::Null, 0)),
                    ([b'-', ..], _) => Some((Value::Null, 1)),
                    (_, Style::Escaped) => None,
                    _ => Some((Value::Null, 0)),
                };
            }
            Shape::Whole => Value::Whole(digits(&mut rest, 18)?.0),
            _ => {
                let (whole, _) = digits(&mut rest, 18)?;
                if let [b'.', b'0'..=b'9', ..] = rest {
                    return Some((Value::Bare, tailrace_json::lex::number(text, 0)?));
                }
                Value::Whole(whole)
            }
        };
        Some((value, text.len() - rest.len()))
    }
}

#[inline]
fn spaces(bytes: &[u8]) -> usize {
    bytes.iter().take_while(|byte| **byte == b' ').count()
}

/// The position after so many UTF-16 units, if the line has them.
fn after_units(line: &str, start: usize, mut units: usize) -> Option<usize> {
    let mut characters = line.get(start..)?.chars();
    while units > 0 {
        units = units.saturating_sub(characters.next()?.len_utf16());
    }
    Some(line.len() - characters.as_str().len())
}
