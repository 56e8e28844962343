//! The choice of a format, and the calls that a source makes.

use tailrace_core::settings::Settings;

use crate::csv::{self, Options};
use crate::json;
use crate::progress::{Progress, Stage};
use crate::step::{Outcome, Stop};

/// How much of a file's start [`Deserializer::progress_after`] needs.
pub const START_BYTES: usize = 512 << 10;

/// Makes a JSON event of each record of a file.
#[derive(Debug, Clone)]
pub struct Deserializer {
    format: Format,
    max_bytes: usize,
}

#[derive(Debug, Clone)]
enum Format {
    Csv(Options),
    Json,
}

/// What a source's key `deserializer` chooses from.
pub struct Choices {
    /// For `CSV` and `TSV`.
    pub csv: Deserializer,
    /// For `JSON`.
    pub json: Deserializer,
}

impl Choices {
    /// Declares and reads the keys of both.
    pub fn declare(settings: &mut Settings) -> Self {
        let help = "The size limit of a CSV or JSON record.";
        // Even if JSON takes six bytes for each of these, the event fits in a batch.
        let max_bytes = settings.key("deserializer.maxRecordBytes", help).within(64..=32 << 20, 16 << 20);
        let csv = Deserializer { format: Format::Csv(Options::declare(settings)), max_bytes };
        Self { csv, json: Deserializer { format: Format::Json, max_bytes } }
    }
}

impl Deserializer {
    /// Reads the records at the start of `text`, which is the UTF-8 that follows `from`. With `is_end`, nothing in
    /// it waits for more. `earlier` is how far the file before this one in a rotated log was read.
    pub fn read(
        &self,
        text: &[u8],
        is_end: bool,
        from: &Progress,
        earlier: Option<&Progress>,
    ) -> Result<Outcome, Stop> {
        match &self.format {
            Format::Csv(options) => {
                csv::Reader { options, max_bytes: self.max_bytes, text, is_end }.read(from, earlier)
            }
            Format::Json => json::read(text, is_end, from, self.max_bytes),
        }
    }

    /// The progress of a source that begins in the middle of a file. `start` is the text before its position, or the
    /// first [`START_BYTES`] of it. In that case `after_gap` is the last byte before the position.
    pub fn progress_after(&self, start: &[u8], after_gap: Option<u8>) -> Result<Progress, Stop> {
        let stage = match &self.format {
            Format::Json if json::opens_array(start) => Stage::Array,
            Format::Json => Stage::Start,
            Format::Csv(_) => match self.read(start, true, &Progress::default(), None)? {
                Outcome::Step(survey) => survey.progress.stage,
                Outcome::Wait(_) => Stage::Start,
            },
        };
        let mut progress = Progress::at(stage);
        progress.pass(start);
        if let Some(last) = after_gap {
            progress.pass_gap(last);
        }
        Ok(progress)
    }
}
