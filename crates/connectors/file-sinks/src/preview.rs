//! Whether a sink's file format can hold an event, for `tailrace test`.

use std::sync::Arc;

use tailrace_core::Event;
use tailrace_core::plan::NewPreviewer;
use tailrace_core::trial::{Columns, Preview, Previewer, Row};
use tailrace_formats::{Admission, Format};

pub fn previewer(format: &Format) -> Option<NewPreviewer> {
    let format = format.clone();
    Some(Arc::new(move |_| Box::new(Admissions(format.clone()))))
}

struct Admissions(Format);

impl Previewer for Admissions {
    fn preview(&mut self, events: &[Event<'_>], _unix_millis: i64) -> Vec<Preview> {
        let preview = |event: &Event<'_>| {
            let row = match self.0.admit(*event) {
                Ok(Admission::Kind(_)) => Row::Unknown,
                Ok(Admission::Refused(reason)) => Row::Rejected(reason),
                Err(error) => Row::Blocked(error.to_string()),
            };
            Preview { columns: Columns::Unknown, remark: None, row }
        };
        events.iter().map(preview).collect()
    }
}
