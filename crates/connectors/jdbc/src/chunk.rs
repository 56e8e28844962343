//! Rows in the server's form, and finding the bad ones among them.

use std::collections::HashMap;
use std::ops::Range;

use arrow_array::{Array, RecordBatch};
use bytes::Bytes;
use tailrace_core::{Reason, Result};

use crate::session::Session;
use crate::table::Table;

/// Rows that are sent together.
pub struct Chunk(Vec<Group>);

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

impl Chunk {
    /// A row leaves out each column that has a default and for which it has no value.
    pub fn encode(batch: &RecordBatch, table: &Table) -> Self {
        let mut groups = group(batch, table);
        let row_bytes = batch.get_array_memory_size() / batch.num_rows().max(1);
        for Group { columns, text, rows } in &mut groups {
            let arrays: Vec<_> = columns.iter().map(|&at| batch.column(at)).collect();
            text.reserve(row_bytes * rows.len());
            for (row, end) in rows {
                table.dialect.encode(&arrays, *row, text);
                *end = text.len();
            }
        }
        Self(groups)
    }

    /// How many statements it takes if no row is bad.
    pub fn statements(&self) -> usize {
        self.0.len()
    }

    /// Writes every row that the server takes. A statement that it refuses is halved until the rows at
    /// fault stand alone.
    pub fn write(self, session: &mut dyn Session, table: &Table) -> Result<Refused> {
        let mut refused = Vec::new();
        for Group { columns, text, rows } in self.0 {
            let text = Bytes::from(text);
            let mut due: Vec<Range<usize>> = std::iter::once(0..rows.len()).collect();
            while let Some(Range { start, end }) = due.pop() {
                let from = start.checked_sub(1).map_or(0, |before| rows[before].1);
                match session.write(table, &columns, text.slice(from..rows[end - 1].1))? {
                    None => {}
                    Some(reason) if end - start == 1 => refused.push((rows[start].0, reason)),
                    Some(_) => due.extend([start.midpoint(end)..end, start..start.midpoint(end)]),
                }
            }
        }
        refused.sort_unstable_by_key(|(row, _)| *row);
        Ok(refused)
    }
}

/// Sorts rows into groups. Those of an upsert stay in order, so that the last for a key wins.
fn group(batch: &RecordBatch, table: &Table) -> Vec<Group> {
    let all = 0..table.columns.len();
    let optional: Vec<_> = all.clone().filter(|&at| table.columns[at].has_default).collect();
    let mut groups: Vec<Group> = Vec::new();
    let mut known: HashMap<Vec<usize>, usize> = HashMap::new();
    let (mut omitted, mut omitted_before, mut current) = (Vec::new(), Vec::new(), 0);
    for row in 0..batch.num_rows() {
        omitted.clear();
        omitted.extend(optional.iter().copied().filter(|&at| batch.column(at).is_null(row)));
        if row == 0 || omitted != omitted_before {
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
    groups
}
