//! Telling a stack trace from a message of several lines.

use memchr::memchr_iter;

/// The first lines of Python's tracebacks.
const PYTHON_STARTS: [&str; 2] =
    ["Traceback (most recent call last):", "  + Exception Group Traceback (most recent call last):"];

/// Where the stack trace of a record starts. `is_inline` says that the layout puts no line end before it.
pub(super) fn start(record: &str, is_inline: bool) -> Option<usize> {
    // Either kind can hold the other, as those of PySpark do.
    let of_python = line_starts(record).find(|at| starts_traceback(&record[*at..]));
    of_python.into_iter().chain(java_start(record, is_inline)).min()
}

/// Where each line but the first starts.
fn line_starts(record: &str) -> impl Iterator<Item = usize> {
    memchr_iter(b'\n', record.as_bytes()).map(|at| at + 1)
}

fn starts_traceback(text: &str) -> bool {
    PYTHON_STARTS.iter().any(|start| text.starts_with(start))
}

fn java_start(record: &str, is_inline: bool) -> Option<usize> {
    let first_frame = line_starts(record).find(|at| is_frame(&record[*at..]));
    let Some(frame) = first_frame else {
        // The JVM leaves the frames out of an exception that it throws often.
        return line_starts(record).find(|at| class_at(&record[*at..]).is_some_and(is_throwable));
    };
    // An exception's own message can have several lines too.
    let earlier = || line_starts(record).take_while(|at| *at < frame);
    let word_starts = memchr_iter(b' ', &record.as_bytes()[..frame]).map(|at| at + 1).filter(|_| is_inline);
    let mut named =
        word_starts.chain(earlier()).filter(|at| class_at(&record[*at..]).is_some_and(is_throwable));
    named.next().or_else(|| earlier().filter(|at| class_at(&record[*at..]).is_some()).last()).or(first_frame)
}

/// Whether a text starts as some line of a stack trace does.
pub(super) fn is_part(text: &str) -> bool {
    let starts = ["Caused by: ", "Suppressed: ", "... ", "File \""];
    is_frame(text)
        || starts_traceback(text)
        || class_at(text).is_some_and(is_throwable)
        || starts.iter().any(|start| text.trim_start().starts_with(start))
}

fn is_frame(text: &str) -> bool {
    let indented = text.strip_prefix(['\t', ' ']).map(|text| text.trim_start_matches(['\t', ' ']));
    let method = indented.and_then(|text| text.strip_prefix("at ")?.split([' ', '\n']).next());
    method.is_some_and(|method| method.contains('.') && method.contains('('))
}

/// The name of a class at the start of a text, if a colon or the end of the line follows it.
fn class_at(text: &str) -> Option<&str> {
    let after = text.trim_start_matches(|c: char| c.is_alphanumeric() || "._$".contains(c));
    let name = &text[..text.len() - after.len()];
    let is_whole = after.is_empty() || after.starts_with([':', '\r', '\n']);
    (is_whole && name.rsplit('.').next()?.starts_with(char::is_uppercase) && name.contains(['.', '$']))
        .then_some(name)
}

fn is_throwable(class: &str) -> bool {
    ["Exception", "Error", "Throwable"].iter().any(|ending| class.ends_with(ending))
}
