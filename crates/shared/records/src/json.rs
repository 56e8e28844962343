//! JSON files: an event for each object, and for each element of an array that stands on its own.

use memchr::memchr;
use serde::de::IgnoredAny;
use tailrace_java::without_bom;
use tailrace_json::lex;

use crate::progress::{Progress, Stage};
use crate::step::{Fault, Outcome, Step, Stop};

/// A line that was cut short can pass for the start of an object whose last value is the next line. The parser then
/// fails this many lines later at most, and those lines are read again.
const LINES_REREAD: usize = 3;

/// Where a record ends.
enum End {
    Valid(usize),
    Broken(usize),
}

pub(crate) fn opens_array(text: &[u8]) -> bool {
    text.get(lex::start(text)) == Some(&b'[')
}

pub(crate) fn read(text: &[u8], is_end: bool, from: &Progress, max_bytes: usize) -> Result<Outcome, Stop> {
    let mut step = Step::after(from);
    while !step.is_full() && step.used < text.len() {
        let (rest, is_in_array) = (&text[step.used..], step.progress.is_in_array());
        let gap = gap_bytes(rest);
        if gap > 0 {
            step.pass(&rest[..gap]);
            continue;
        }
        if rest[0] == if is_in_array { b']' } else { b'[' } {
            step.progress.stage = if is_in_array { Stage::Start } else { Stage::Array };
            step.pass(&rest[..1]);
            continue;
        }
        let window = &rest[..rest.len().min(max_bytes)];
        let is_capped = window.len() < rest.len();
        match end_of(window, is_end && !is_capped, is_in_array) {
            Some(End::Valid(end)) => {
                write_on_one_line(&rest[..end], &mut step.bodies);
                step.pass_record(&rest[..end], None);
            }
            Some(End::Broken(end)) => step.pass_faulty(&rest[..end], Fault::Json),
            None if is_capped => {
                let why = format!("no JSON record ends within deserializer.maxRecordBytes ({max_bytes})");
                return step.or_stop(why);
            }
            None => break,
        }
    }
    Ok(step.or_wait())
}

/// The length of what stands between two records. A comma too many or too few changes no record.
fn gap_bytes(text: &[u8]) -> usize {
    let rest = without_bom(text);
    let blanks = rest.iter().take_while(|byte| byte.is_ascii_whitespace() || matches!(byte, b',' | 0x1a));
    text.len() - rest.len() + blanks.count()
}

/// `None` if the record at the start of `text` goes on beyond it.
fn end_of(text: &[u8], is_end: bool, is_in_array: bool) -> Option<End> {
    let at_end = is_end.then_some(text.len());
    if !is_in_array && text[0] != b'{' {
        return memchr::memchr2(b'\n', b'\r', text).or(at_end).map(End::Broken);
    }
    // A number that is cut would pass for a shorter one, or for a mistake.
    let is_numeric = |byte: &&u8| !is_end && (byte.is_ascii_digit() || b".eE+-".contains(byte));
    let whole = &text[..text.len() - text.iter().rev().take_while(is_numeric).count()];
    let mut values = serde_json::Deserializer::from_slice(whole).into_iter::<IgnoredAny>();
    let end = match values.next()? {
        Ok(_) if values.byte_offset() == whole.len() && !is_end && whole[0].is_ascii_alphabetic() => None,
        Ok(_) => return Some(End::Valid(values.byte_offset())),
        Err(cause) if cause.is_eof() && !is_end => None,
        Err(_) if is_in_array => broken_element_end(text).or(at_end),
        Err(cause) => broken_object_end(text, cause.line()).or(at_end),
    };
    end.map(End::Broken)
}

/// The next comma or closing bracket that is outside the element's own brackets and strings.
fn broken_element_end(text: &[u8]) -> Option<usize> {
    let (mut at, mut depth, mut is_in_string) = (0, 0_usize, false);
    loop {
        match *text.get(at)? {
            b'\\' if is_in_string => at += 1,
            b'"' => is_in_string = !is_in_string,
            b'\n' => is_in_string = false,
            _ if is_in_string => {}
            b',' | b']' if depth == 0 => return Some(at),
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        at += 1;
    }
}

/// The end of a broken object's line, or of its last line if it is written on several.
fn broken_object_end(text: &[u8], failed_line: usize) -> Option<usize> {
    let line_end = |start: usize| Some(start + memchr(b'\n', &text[start..])?);
    let mut end = line_end(0)?;
    let goes_on = matches!(text[..end].trim_ascii_end().last(), Some(b'{' | b'[' | b','));
    for _ in 1..failed_line.saturating_sub(LINES_REREAD) {
        end = line_end(end + 1)?;
    }
    while goes_on && matches!(text.get(end + 1)?, b' ' | b'\t' | b'}' | b']') {
        end = line_end(end + 1)?;
    }
    Some(end)
}

/// Appends a valid value. If it has several lines, it loses the white space outside its strings.
fn write_on_one_line(value: &[u8], out: &mut Vec<u8>) {
    if memchr::memchr2(b'\n', b'\r', value).is_none() {
        return out.extend_from_slice(value);
    }
    let mut at = 0;
    while let Some(first) = value.get(at) {
        let end = match first {
            b'"' => lex::string(value, at).map_or(value.len(), |(end, _)| end),
            _ => at + 1,
        };
        out.extend_from_slice(&value[at..end]);
        at = lex::blanks(value, end);
    }
}
