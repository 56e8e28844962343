//! The pattern layouts of Log4j 1, Log4j 2 and Logback.

mod pattern;
mod trace;

use crate::columns::{Columns, Type};
use crate::failure::Failure;
use crate::fields::{Found, Value};
use crate::template::{Builder, Mark, Style, Template};

pub(crate) struct Layout {
    /// All but the stack trace, which each of these libraries appends whether the pattern names it or not.
    template: Template,
    trace_column: usize,
    traits: pattern::Traits,
    /// Whether it is Spring Boot's pattern for files, with no place for the ids of a trace.
    lacks_correlation: bool,
}

impl Layout {
    pub fn compile(layout: &str, columns: &mut Columns) -> Result<Self, String> {
        let layout = layout.trim();
        let layout = layout.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(layout);
        let (mut builder, mut traits) = (Builder::default(), pattern::Traits::default());
        pattern::add(&with_springs_pid(layout), 0, &mut builder, &mut traits)?;
        builder.trim_end();
        let template = builder.finish(Style::Java, columns)?;
        if columns.all().is_empty() {
            return Err("it has no conversion such as %d or %m".to_owned());
        }
        let lacks_correlation = layout.contains("--- ") && layout.contains("[%t] %-40.40logger");
        Ok(Self {
            template,
            trace_column: columns.add("stack_trace", Type::Text)?,
            traits,
            lacks_correlation,
        })
    }

    /// The record without the terminal's codes that the layout puts into it.
    pub fn without_colours<'a>(&self, record: &'a str, plain: &'a mut String) -> &'a str {
        if !self.traits.has_colours || !record.contains('\x1b') {
            return record;
        }
        plain.clear();
        for (at, piece) in record.split("\x1b[").enumerate() {
            let after_code =
                piece.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';').strip_prefix('m');
            match after_code {
                _ if at == 0 => plain.push_str(piece),
                Some(text) => plain.push_str(text),
                None => plain.extend(["\x1b[", piece]),
            }
        }
        plain
    }

    pub fn parse(&self, record: &str, marks: &mut Vec<Mark>, found: &mut Found) -> Result<(), Failure> {
        if self.lacks_correlation && has_correlation(record) {
            // Such a record would fit, with the ids taken for its thread.
            return Err(Failure::new(
                "has the ids of a trace after its thread; in logFormat write %correlationId before the logger",
            ));
        }
        let start = trace::start(record, self.traits.has_inline_trace);
        let mut head = start.map_or(record, |start| record[..start].trim_end_matches(['\r', '\n']));
        // Log4j 2 puts a space before a trace if the pattern has none.
        if self.traits.has_space_before_trace || (self.traits.has_inline_trace && start.is_some()) {
            head = head.strip_suffix(' ').unwrap_or(head);
        }
        match self.template.parse(head, marks, found) {
            Err(_) if trace::is_part(record) => {
                return Err(Failure::new(
                    "is a line of a stack trace without its record; have the source join such lines, as taildir's \
                     multiline.startPattern does",
                ));
            }
            outcome => outcome?,
        }
        match start {
            Some(start) => found.put(self.trace_column, start..record.trim_end().len(), Value::Text),
            None => found.put_null(self.trace_column),
        }
        Ok(())
    }
}

/// Whether a record of Spring Boot has `[TRACE-SPAN] `, or as many blanks, between its thread and its message.
fn has_correlation(record: &str) -> bool {
    const WIDTH: usize = 32 + 1 + 16;
    let head = record.split_once(" : ").map_or(record, |(head, _)| head);
    head.split("] [").skip(1).any(|field| match field.as_bytes().split_at_checked(WIDTH) {
        Some((ids, [b']', ..])) => ids.iter().all(|byte| byte.is_ascii_hexdigit() || b"- ".contains(byte)),
        _ => false,
    })
}

/// Spring Boot's patterns have `${PID:- }` before their `---`. The configuration takes that for a placeholder of its
/// own, and leaves a blank.
fn with_springs_pid(layout: &str) -> String {
    let coloured = ["%clr( ){magenta}", "%clr(){magenta}"].map(|blank| (blank, "%clr(${PID})"));
    let plain = ["   --- ", "  --- "].map(|blank| (blank, " ${PID} --- "));
    let found = coloured.into_iter().chain(plain).find(|(blank, _)| layout.contains(blank));
    found.map_or_else(|| layout.to_owned(), |(blank, pid)| layout.replacen(blank, pid, 1))
}
