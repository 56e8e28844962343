//! Blank lines, which files have between their records. They are no rows and no faults.

use std::borrow::Cow;

use tailrace_core::trial::{Columns, Preview, Row};
use tailrace_core::{Batch, Event, Fate, Tally};
use tailrace_json::lex;

use crate::Mapping;
use crate::format::Parser;

impl Mapping {
    /// The events that should become rows. The others are counted as `dropped_empty`.
    pub fn without_blanks<'a>(&self, batch: &'a Batch, tally: &Tally) -> Cow<'a, Batch> {
        if !batch.iter().any(|event| self.is_blank(event)) {
            return Cow::Borrowed(batch);
        }
        let kept = batch.filter(|event| !self.is_blank(event));
        tally.add(Fate::Dropped("empty".into()), (batch.len() - kept.len()) as u64);
        Cow::Owned(kept)
    }

    /// What `tailrace test` shows for the event, if [`Self::without_blanks`] would drop it.
    pub fn preview_of_blank(&self, event: Event<'_>) -> Option<Preview> {
        let remark = "a blank line makes no row, and is counted as dropped_empty";
        self.is_blank(event).then(|| Preview {
            columns: Columns::Unknown,
            remark: Some(remark.to_owned()),
            row: Row::Unknown,
        })
    }

    /// A regex may well make a row of a blank line.
    #[inline]
    fn is_blank(&self, event: Event<'_>) -> bool {
        let body = event.body();
        matches!(self.parser, Parser::Json | Parser::Line(_))
            && lex::start(body) == body.len()
            && self.try_body(body).is_err()
    }
}
