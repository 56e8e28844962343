//! Rows in the server's form, and finding the bad ones among them.

use std::collections::HashMap;
use std::ops::Range;

use arrow_array::{Array, RecordBatch};
use bytes::Bytes;
use tailrace_core::{Reason, Result};

use crate::session::Session;
use crate::table::{OnNull, Table};

/// Rows that are sent together.
pub struct Chunk {
    groups: Vec<Group>,
    /// The rows that are not sent at all.
    pub refused: Refused,
}

/// Rows that give values for the same columns, and so fit one statement.
#[derive(Default)]
struct Group {
    columns: Vec<usize>,
    text: Vec<u8>,
    /// Each row's number in the chunk, and where its text ends.
    rows: Vec<(usize, usize)>,
}

/// The number of each refused row, and why.
pub type Refused = Vec<(usize, Reason)>;

/// For each row and column, whether the event lacks that field. A batch of rows shows it as a null like any other.
#[derive(Default)]
pub struct Missing {
    flags: Vec<bool>,
    width: usize,
}

impl Missing {
    /// Adds a row that lacks `columns`.
    pub fn push(&mut self, columns: &[usize], table: &Table) {
        let start = self.flags.len();
        self.width = table.columns.len();
        self.flags.resize(start + self.width, false);
        for at in columns {
            self.flags[start + at] = true;
        }
    }

    fn has(&self, row: usize, column: usize) -> bool {
        self.flags[row * self.width + column]
    }
}

impl Chunk {
    /// A row leaves out each column that has a default and that its event does not mention.
    pub fn encode(batch: &RecordBatch, missing: &Missing, table: &Table) -> Self {
        let mut chunk = group(batch, missing, table);
        let row_bytes = batch.get_array_memory_size() / batch.num_rows().max(1);
        for Group { columns, text, rows } in &mut chunk.groups {
            let arrays: Vec<_> = columns.iter().map(|&at| batch.column(at)).collect();
            text.reserve(row_bytes * rows.len());
            for (row, end) in rows {
                table.dialect.encode(&arrays, *row, text);
                *end = text.len();
            }
        }
        chunk
    }

    /// How many statements it takes if no row is bad.
    pub fn statements(&self) -> usize {
        self.groups.len()
    }

    /// Writes every row that the server takes. A statement that it refuses is halved until the rows at
    /// fault stand alone.
    pub fn write(self, session: &mut dyn Session, table: &Table) -> Result<Refused> {
        let (mut refused, mut is_halving) = (self.refused, false);
        for Group { columns, text, rows } in self.groups {
            let text = Bytes::from(text);
            let mut due: Vec<Range<usize>> = std::iter::once(0..rows.len()).collect();
            while let Some(Range { start, end }) = due.pop() {
                let from = start.checked_sub(1).map_or(0, |before| rows[before].1);
                let refusal = session.write(table, &columns, text.slice(from..rows[end - 1].1))?;
                // If the table is at fault, halving would try every row in vain.
                if refusal.is_some() && !std::mem::replace(&mut is_halving, true) {
                    session.confirm(table)?;
                }
                match refusal {
                    None => {}
                    Some(reason) if end - start == 1 => refused.push((rows[start].0, reason)),
                    Some(_) => due.extend([start.midpoint(end)..end, start..start.midpoint(end)]),
                }
            }
        }
        session.confirm(table)?;
        refused.sort_unstable_by_key(|(row, _)| *row);
        Ok(refused)
    }
}

/// Sorts rows into groups, or refuses them. Those of an upsert stay in order, so that the last for a key wins.
fn group(batch: &RecordBatch, missing: &Missing, table: &Table) -> Chunk {
    let all = 0..table.columns.len();
    let optional: Vec<_> = all.clone().filter(|&at| table.columns[at].has_default).collect();
    let (mut groups, mut refused) = (Vec::new(), Vec::new());
    let mut known: HashMap<Vec<usize>, usize> = HashMap::new();
    let (mut omitted, mut omitted_before, mut current) = (Vec::new(), Vec::new(), 0);
    'rows: for row in 0..batch.num_rows() {
        omitted.clear();
        for &at in optional.iter().filter(|&&at| batch.column(at).is_null(row)) {
            let column = &table.columns[at];
            match column.on_null {
                _ if missing.has(row, at) => omitted.push(at),
                OnNull::Omit => omitted.push(at),
                OnNull::Write => {}
                OnNull::Refuse => {
                    let name = column.field.name();
                    let why =
                        format!("field {name:?} is null, and its column is NOT NULL; see nullAsMissing");
                    refused.push((row, why.into()));
                    continue 'rows;
                }
            }
        }
        if groups.is_empty() || omitted != omitted_before {
            if table.upsert.is_some() {
                known.clear();
            }
            current = *known.entry(omitted.clone()).or_insert_with(|| {
                let columns = all.clone().filter(|at| !omitted.contains(at)).collect();
                groups.push(Group { columns, ..Group::default() });
                groups.len() - 1
            });
            omitted_before.clone_from(&omitted);
        }
        groups[current].rows.push((row, 0));
    }
    Chunk { groups, refused }
}
