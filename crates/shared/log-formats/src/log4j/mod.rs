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
        Ok(Self { template, trace_column: columns.add("stack_trace", Type::Text)?, traits })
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

/// Spring Boot's patterns have `${PID:- }` before their `---`. The configuration takes that for a placeholder of its
/// own, and leaves a blank.
fn with_springs_pid(layout: &str) -> String {
    let coloured = ["%clr( ){magenta}", "%clr(){magenta}"].map(|blank| (blank, "%clr(${PID})"));
    let plain = ["   --- ", "  --- "].map(|blank| (blank, " ${PID} --- "));
    let found = coloured.into_iter().chain(plain).find(|(blank, _)| layout.contains(blank));
    found.map_or_else(|| layout.to_owned(), |(blank, pid)| layout.replacen(blank, pid, 1))
}
