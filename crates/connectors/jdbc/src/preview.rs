//! The rows that the sink would send, for `tailrace test`. The database is only asked to describe the table.

use tailrace_core::trial::Columns;
use tailrace_rows::TablePreviewer;

use crate::Config;
use crate::chunk::{Chunk, Missing};
use crate::sink::connect;

pub fn previewer(config: &Config) -> TablePreviewer {
    let table = match connect(config) {
        Ok((_, table)) => table,
        Err(cause) => return TablePreviewer::standing_in(&config.mapping, cause),
    };
    let previewer = TablePreviewer::new(&config.mapping, Ok(table.schema().fields), Columns::Table);
    previewer.vetting(Box::new(move |row, columns| {
        let mut missing = Missing::default();
        missing.push(columns, &table);
        Chunk::encode(row, &missing, &table).refused.pop().map(|(_, reason)| reason.text)
    }))
}
