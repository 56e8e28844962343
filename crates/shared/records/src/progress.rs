//! What a source stores about a file, besides its position.

use serde::{Deserialize, Serialize};

use crate::csv::columns::Table;

/// All that the text before a position says about the text after it. It is a part of the sources' cursors, so a
/// change to it or to a type in it needs a new version of each.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub(crate) stage: Stage,
    lines_before: u64,
    /// Whether reading began so far into the file that its lines were not counted.
    has_gap: bool,
    seam: Seam,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Stage {
    /// Before the header of a CSV file, or outside any array in a JSON file.
    #[default]
    Start,
    /// After text that has ended without a record. What looked like its header may yet prove to be a title, so the
    /// next survey starts with these bytes.
    Held(Vec<u8>),
    /// After the header.
    Table(Table),
    /// Between the elements of a JSON array.
    Array,
}

/// What the last byte was.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
enum Seam {
    #[default]
    LineFeed,
    /// A line feed that follows belongs to it.
    CarriageReturn,
    MidLine,
}

impl Progress {
    pub(crate) fn at(stage: Stage) -> Self {
        Self { stage, ..Self::default() }
    }

    /// Whether a JSON array has been opened and not closed.
    pub fn is_in_array(&self) -> bool {
        self.stage == Stage::Array
    }

    /// Whether a CSV file's columns are known.
    pub fn has_columns(&self) -> bool {
        matches!(self.stage, Stage::Table(_))
    }

    pub(crate) fn is_mid_line(&self) -> bool {
        self.seam == Seam::MidLine
    }

    /// The number of the line that comes next, if lines were counted.
    pub(crate) fn line(&self) -> Option<u64> {
        (!self.has_gap).then_some(self.lines_before.saturating_add(1))
    }

    pub(crate) fn pass(&mut self, text: &[u8]) {
        for at in memchr::memchr2_iter(b'\n', b'\r', text) {
            let before = at.checked_sub(1).map_or(self.seam, |before| Seam::after(text[before]));
            if text[at] == b'\r' || before != Seam::CarriageReturn {
                self.lines_before = self.lines_before.saturating_add(1);
            }
        }
        if let Some(last) = text.last() {
            self.seam = Seam::after(*last);
        }
    }

    /// Passes over text of which only the last byte was read.
    pub(crate) fn pass_gap(&mut self, last: u8) {
        (self.has_gap, self.seam) = (true, Seam::after(last));
    }
}

impl Seam {
    fn after(byte: u8) -> Self {
        match byte {
            b'\n' => Self::LineFeed,
            b'\r' => Self::CarriageReturn,
            _ => Self::MidLine,
        }
    }
}
