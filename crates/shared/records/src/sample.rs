//! What the start of an unknown file looks like, for `tailrace init`.

use tailrace_core::settings::Settings;
use tailrace_java::{Charset, to_utf8};
use tailrace_json::lex;

use crate::deserializer::{Choices, Deserializer};
use crate::progress::{Progress, Stage};
use crate::step::{Outcome, Stop};

/// A longer cell is taken for a piece of a log's line, and not for a column's name.
const NAME_WORDS_MAX: usize = 8;

/// The start of a file, as `deserializer = CSV` reads it without any other key.
#[derive(Debug)]
pub struct CsvSample {
    /// The separator that was found.
    pub separator: char,
    /// The names of the columns.
    pub columns: Vec<String>,
    /// The JSON bodies of the events.
    pub events: Vec<Vec<u8>>,
    /// How many records would be dead letters.
    pub faulty: usize,
    /// Why the source would set the file aside after those, as it does at an ambiguous date.
    pub stop: Option<Stop>,
}

/// Reads the first bytes of a file, if they look like CSV with a header and at least two columns. `is_whole` says
/// that they are all of it.
pub fn sample_csv(bytes: &[u8], is_whole: bool) -> Option<CsvSample> {
    let (text, Choices { csv, .. }) = (to_utf8(bytes, Charset::UTF_8), defaults());
    let Ok(Outcome::Step(survey)) = csv.read(&text, true, &Progress::default(), None) else { return None };
    let Stage::Table(table) = &survey.progress.stage else { return None };
    let columns: Vec<_> = table.names().map(str::to_owned).collect();
    let is_name = |name: &String| {
        let has_time = name.as_bytes().windows(3).any(|it| it[1] == b':' && it[0].is_ascii_digit());
        name.split_whitespace().count() <= NAME_WORDS_MAX && !name.contains(['"', '{', '=']) && !has_time
    };
    if columns.len() < 2 || !columns.iter().all(is_name) {
        return None;
    }
    let separator = table.separator.into();
    let mut sample = CsvSample { separator, columns, events: Vec::new(), faulty: 0, stop: None };
    sample.read(&csv, &text[survey.used..], is_whole, survey.progress);
    // In a log, a few lines have a comma by chance.
    (sample.faulty + survey.title_rows / 10 <= sample.events.len().div_ceil(4)).then_some(sample)
}

/// Whether the first bytes of a file look like JSON objects or an array of them, which `deserializer = JSON` reads.
pub fn looks_like_json(bytes: &[u8]) -> bool {
    let text = to_utf8(bytes, Charset::UTF_8);
    let after = |at: usize, byte: u8| (text.get(at) == Some(&byte)).then(|| lex::blanks(&text, at + 1));
    let start = lex::start(&text);
    after(after(start, b'[').unwrap_or(start), b'{').is_some_and(|at| text.get(at) == Some(&b'"'))
}

fn defaults() -> Choices {
    Choices::declare(&mut Settings::default())
}

impl CsvSample {
    fn read(&mut self, csv: &Deserializer, mut text: &[u8], is_whole: bool, mut progress: Progress) {
        loop {
            let step = match csv.read(text, is_whole, &progress, None) {
                Ok(Outcome::Step(step)) => step,
                Ok(Outcome::Wait(_)) => return,
                Err(stop) => {
                    self.stop = Some(stop);
                    return;
                }
            };
            for record in step.records {
                match record.fault {
                    None => self.events.push(step.bodies[record.body].to_vec()),
                    Some(_) => self.faulty += 1,
                }
            }
            (text, progress) = (&text[step.used..], step.progress);
        }
    }
}
