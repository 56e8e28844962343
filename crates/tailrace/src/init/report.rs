//! What the command tells the user beside the configuration.

use std::path::Path;

use anyhow::{Context, Result, bail};
use tailrace_core::printable;
use tailrace_monitor::words::{counted, number};

use super::draft::{Draft, Frame};
use super::files::{output_file, shown};
use super::probe::{Fate, Probe, Start, Tried};
use crate::options::shell_word;

/// How a draft does on the starts of the files.
pub struct Report<'a>(Vec<(&'a Start, Tried)>);

impl<'a> Report<'a> {
    pub fn of(probe: &Probe<'_>, starts: &'a [Start], draft: &Draft) -> Result<Self> {
        let tried =
            |start: &'a Start| Ok((start, probe.run(draft, start).with_context(|| shown(&start.path))?));
        Ok(Self(starts.iter().map(tried).collect::<Result<_>>()?))
    }

    pub fn rejects_blank_lines(&self) -> bool {
        let is_blank =
            |fate: &Fate| fate.event.as_ref().is_some_and(|it| it.get().body().trim_ascii().is_empty());
        self.fates().any(|(_, fate)| fate.row.is_err() && is_blank(fate))
    }

    pub fn require_rows(&self) -> Result<()> {
        match self.first_misfit() {
            _ if self.fates().any(|(_, fate)| fate.row.is_ok()) => Ok(()),
            Some(misfit) => bail!("nothing in the sample becomes a row; {misfit}"),
            None => {
                bail!("{} has no records yet, so there is nothing to recognise", shown(&self.0[0].0.path))
            }
        }
    }

    pub fn text(&self, frame: &Frame, draft: &Draft, dir: &str) -> String {
        let (events, rows) =
            (self.fates().count() as u64, self.fates().filter(|(_, it)| it.row.is_ok()).count() as u64);
        let sampled = match (&self.0[..], frame.files.found.len()) {
            ([(only, _)], 1) => shown(&only.path),
            (sampled, found) if sampled.len() == found => counted(found as u64, "file"),
            (sampled, found) => format!("{} of {} files", sampled.len(), number(found as u64)),
        };
        let mut lines = vec![
            format!("Recognised {} in {sampled}.", draft.what),
            format!(
                "{}% of the sample fits: {} of {}.",
                rows * 100 / events,
                number(rows),
                counted(events, "event")
            ),
        ];
        lines.extend(
            self.first_misfit()
                .map(|misfit| format!("The others would be dead letters. The first is {misfit}")),
        );
        if let Some(row) = self.fates().find_map(|(_, fate)| fate.row.as_ref().ok()) {
            let columns: Vec<_> = row.iter().map(|cell| format!("{} {}", cell.column, cell.kind)).collect();
            lines.push(format!("Columns: {}", columns.join(", ")));
        }
        let partitions = frame.stated("partitionBy").or(draft.get("partitionBy"));
        lines.extend(partitions.map(|partitions| format!("Partitions: {partitions}")));
        lines.extend(draft.notes.iter().cloned());
        lines.push(format!("The table {} and the agent's state go in {dir}", frame.table()));
        if Path::new(dir).join(frame.state_folder()).exists() {
            lines.push("That folder is in use already, so the agent goes on where it stopped.".to_owned());
        }
        lines.push(String::new());
        lines.extend(next_commands(frame));
        lines.iter().map(|line| printable(line) + "\n").collect()
    }

    fn fates(&self) -> impl Iterator<Item = (&Start, &Fate)> {
        self.0.iter().flat_map(|(start, tried)| tried.0.iter().map(move |fate| (*start, fate)))
    }

    fn first_misfit(&self) -> Option<String> {
        self.fates().find_map(|(start, fate)| {
            Some(format!(
                "line {} of {}: {}",
                fate.line,
                shown(&start.path),
                printable(fate.row.as_ref().err()?)
            ))
        })
    }
}

fn next_commands(frame: &Frame) -> [String; 3] {
    let here = std::env::current_dir().unwrap_or_default();
    let (opening, file) = match output_file() {
        Some(file) => ("Next,".to_owned(), shell_word(file.strip_prefix(here).unwrap_or(&file))),
        None => {
            let file = format!("{}.conf", frame.files.name);
            (format!("Save the configuration as {file}, and then"), file)
        }
    };
    [
        format!(
            "{opening} load the rows and look at them. Without --until-idle the agent goes on following the files."
        ),
        format!("  tailrace agent -f {file} --until-idle"),
        format!("  tailrace iceberg head -f {file}"),
    ]
}
