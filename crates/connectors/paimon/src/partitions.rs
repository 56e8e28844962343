//! Bounding the partitions that are written at once, since the library keeps a file open for each.

use std::collections::HashMap;

use arrow_array::{RecordBatch, UInt32Array};
use arrow_schema::ArrowError;
use arrow_select::take::take_record_batch;
use tailrace_rows::write_text;

/// The most partitions that have rows in unfinished files.
const OPEN_MAX: usize = 500;

/// The partitions that have rows in unfinished files.
pub struct Partitions {
    /// The columns that the table is partitioned by.
    columns: Vec<usize>,
    /// The values of each, and the round in which it is written. Between two pieces that is 0.
    rounds: HashMap<Vec<u8>, usize>,
}

impl Partitions {
    pub fn new(columns: Vec<usize>) -> Self {
        Self { columns, rounds: HashMap::new() }
    }

    /// Divides rows into rounds, between which the caller finishes all files. A partition's rows keep their order.
    pub fn divide(&mut self, piece: RecordBatch) -> Result<Vec<RecordBatch>, ArrowError> {
        if self.columns.is_empty() {
            return Ok(vec![piece]);
        }
        let (mut rows_by_round, mut key) = (vec![Vec::new()], Vec::new());
        for row in 0..piece.num_rows() {
            key.clear();
            for &column in &self.columns {
                write_text(piece.column(column), row, &mut key);
                // No UTF-8 text has this byte.
                key.push(0xff);
            }
            let next = self.rounds.len() / OPEN_MAX;
            let round = match self.rounds.get(&key) {
                Some(round) => *round,
                None => *self.rounds.entry(key.clone()).or_insert(next),
            };
            if round == rows_by_round.len() {
                rows_by_round.push(Vec::new());
            }
            rows_by_round[round].push(row as u32);
        }
        let last = rows_by_round.len() - 1;
        if last == 0 {
            return Ok(vec![piece]);
        }
        self.rounds =
            self.rounds.drain().filter(|(_, round)| *round == last).map(|(key, _)| (key, 0)).collect();
        rows_by_round.into_iter().map(|rows| take_record_batch(&piece, &UInt32Array::from(rows))).collect()
    }
}

#[test]
fn no_more_partitions_are_open_than_the_limit() {
    let mut partitions = Partitions::new(vec![0]);
    let mut rounds = |keys: std::ops::Range<u32>| {
        let twice = std::sync::Arc::new(UInt32Array::from_iter_values(keys.clone().chain(keys)));
        let piece = RecordBatch::try_from_iter([("key", twice as _)]).unwrap();
        Vec::from_iter(partitions.divide(piece).unwrap().iter().map(RecordBatch::num_rows))
    };
    assert_eq!(rounds(0..400), [800]);
    assert_eq!(rounds(0..1100), [1000, 1000, 200]);
    assert_eq!(rounds(1000..1500), [1000]);
    assert_eq!(rounds(0..1), [0, 2]);
}
