//! Several properties files read as one.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tailrace_core::settings::{Place, Problem, Severity};

use crate::properties::{self, Property};
use crate::text::{self, Line};

/// Far above any real configuration, and low enough to refuse a log file named by mistake.
const FILE_BYTES_MAX: u64 = 16 << 20;

/// Properties files, of which later ones override earlier ones key by key.
#[derive(Debug, Default)]
pub struct Document {
    pub(crate) properties: BTreeMap<String, Property>,
    /// The files that could not be read.
    pub(crate) problems: Vec<Problem>,
    pub(crate) lines: BTreeMap<Arc<str>, Vec<Line>>,
    /// Properties that a later one replaced. Their lines may still be shown.
    pub(crate) replaced: Vec<Property>,
}

impl Document {
    /// Reads the files in order.
    pub fn read(paths: &[PathBuf]) -> Self {
        let mut document = Self::default();
        for path in paths {
            let file: Arc<str> = path.display().to_string().into();
            match read_bounded(path).and_then(|bytes| text::lines(&bytes)) {
                Ok(lines) => document.add(file, lines),
                Err(why) => {
                    let place = Place { file, ..Place::default() };
                    document.problems.push(Problem::new(Severity::Error, place, format!("the file {why}")));
                }
            }
        }
        document
    }

    /// The values as written, by key, or the first error.
    pub fn values(&self) -> Result<BTreeMap<String, String>, String> {
        let written = self.properties.values().flat_map(|property| &property.problems);
        if let Some(error) = self.problems.iter().chain(written).find(|p| p.severity == Severity::Error) {
            return Err(format!("{}: {}", error.place, error.message));
        }
        let values =
            self.properties.iter().map(|(key, property)| (key.clone(), property.entry.value.clone()));
        Ok(values.collect())
    }

    /// The agents that the files describe.
    pub(crate) fn agents(&self) -> Vec<String> {
        let mut lists = BTreeMap::<&str, u32>::new();
        for key in self.properties.keys() {
            if let Some((agent, "sources" | "channels" | "sinks")) = key.split_once('.') {
                *lists.entry(agent).or_default() += 1;
            }
        }
        // An agent needs two lists. A name with only one is a typo, unless there is nothing better.
        let needed = lists.values().copied().max().unwrap_or(0).min(2);
        lists.into_iter().filter(|(_, count)| *count >= needed).map(|(agent, _)| agent.to_owned()).collect()
    }

    fn add(&mut self, file: Arc<str>, lines: Vec<Line>) {
        for mut property in properties::parse(&file, &lines) {
            if let Some(mut earlier) = self.properties.remove(&property.key) {
                let (here, there) = (&property.entry.key_place, &earlier.entry.key_place);
                if there.file == file && there.line < here.line {
                    let (severity, how) = if earlier.entry.value == property.entry.value {
                        (Severity::Notice, "to the same value".to_owned())
                    } else {
                        (Severity::Warning, format!("so the value on line {} is ignored", there.line))
                    };
                    let message = format!("{} is set again, {how}", property.key);
                    let problem = property.problems.push_mut(Problem::new(severity, here.clone(), message));
                    problem.related(there.clone(), "set here before");
                    // Keeps the reports of still earlier repeats.
                    property.problems.extend(earlier.problems.extract_if(.., |it| !it.related.is_empty()));
                }
                self.replaced.push(earlier);
            }
            self.properties.insert(property.key.clone(), property);
        }
        self.lines.insert(file, lines);
    }
}

/// A small file's bytes. The error completes "the file ".
pub fn read_bounded(path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
        .map_err(|cause| format!("cannot be read: {cause}"))?;
    if bytes.len() as u64 > FILE_BYTES_MAX {
        return Err(format!("is larger than {} MiB, the limit for configuration", FILE_BYTES_MAX >> 20));
    }
    Ok(bytes)
}
