//! The rows that the sink would write, for `tailrace test`. The catalog is only read.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_schema::Fields;
use iceberg::TableIdent;
use iceberg::arrow::schema_to_arrow_schema;
use iceberg::spec::{TableMetadata, TableMetadataBuilder};
use tailrace_core::trial::{Columns, Preview, Previewer, Row};
use tailrace_core::{Error, ErrorKind, Event, Result};
use tailrace_iceberg_catalog::{Catalog, from_iceberg, table_ident};
use tailrace_rows::{Growth, TablePreviewer};

use crate::columns::growth_of;
use crate::config::Config;
use crate::edits;
use crate::tables::{self, Obstacle};

pub(crate) struct IcebergPreviewer {
    config: Arc<Config>,
    /// `None` if the sink has yet to make it.
    catalog: Result<Option<Arc<dyn Catalog>>>,
    tables: BTreeMap<String, TablePreviewer>,
}

impl IcebergPreviewer {
    pub fn new(config: Arc<Config>) -> Self {
        let catalog = match config.target.catalog.open_existing() {
            Err(error) if error.kind() == ErrorKind::NotFound && !error.is_retryable() => Ok(None),
            opened => opened.map(Some),
        };
        Self { config, catalog, tables: BTreeMap::new() }
    }

    fn preview_table(&mut self, name: &str, events: &[Event<'_>], unix_millis: i64) -> Vec<Preview> {
        let mut previews = match self.open(name, events) {
            Ok(table) => table.preview(events, unix_millis),
            Err(obstacle) => {
                let row = match obstacle {
                    Obstacle::Events(why) => Row::Rejected(why),
                    Obstacle::Table(error) | Obstacle::Failure(error) => Row::Blocked(error.to_string()),
                };
                vec![Preview { columns: Columns::Unknown, remark: None, row }; events.len()]
            }
        };
        // Among several tables, an unusable one stops only its own events.
        if self.config.target.table.fixed().is_none() {
            for preview in &mut previews {
                if let Row::Blocked(why) = &preview.row {
                    preview.row = Row::Rejected(why.clone());
                }
            }
        }
        previews
    }

    fn open(&mut self, name: &str, events: &[Event<'_>]) -> Result<&mut TablePreviewer, Obstacle> {
        let table = match self.tables.remove(name) {
            Some(table) => table,
            None => self.find(name, events)?,
        };
        Ok(self.tables.entry(name.to_owned()).or_insert(table))
    }

    /// The table that exists, or else the one that the sink would create for these events.
    fn find(&self, name: &str, events: &[Event<'_>]) -> Result<TablePreviewer, Obstacle> {
        let ident = table_ident(name).map_err(Obstacle::Events)?;
        let remark = match self.load(&ident) {
            Ok(Some(table)) => return self.previewer(name, &table, Columns::Table),
            Ok(None) => "the table does not exist yet".to_owned(),
            Err(cause) => tailrace_rows::unreadable(cause),
        };
        let mut creation = tables::creation(&self.config, &ident, events)?;
        creation.location = Some("memory:/".to_owned());
        let built = TableMetadataBuilder::from_table_creation(creation).and_then(TableMetadataBuilder::build);
        let columns =
            if self.config.blueprint.has_columns() { Columns::Configuration } else { Columns::Sample };
        Ok(self.previewer(name, &built.map_err(from_iceberg)?.metadata, columns)?.remarking(Some(remark)))
    }

    fn load(&self, ident: &TableIdent) -> Result<Option<Arc<TableMetadata>>> {
        let Some(catalog) = self.catalog.as_ref().map_err(Error::clone)? else { return Ok(None) };
        Ok(catalog.load(ident)?.map(|loaded| loaded.metadata))
    }

    fn previewer(
        &self,
        name: &str,
        table: &TableMetadata,
        columns: Columns,
    ) -> Result<TablePreviewer, Obstacle> {
        let growth = growth_of(&self.config.blueprint, table);
        let edit = edits::foresee(table, &self.config);
        let altered = edit.as_ref().ok().and_then(Option::as_ref);
        let remark = altered.map(|_| "the sink would first alter it as the edited schema asks".to_owned());
        let fields =
            schema_to_arrow_schema(altered.unwrap_or(table.current_schema())).map_err(from_iceberg)?.fields;
        let fields =
            edit.and_then(|_| self.usable(fields, &growth)).map_err(|why| format!("table {name}: {why}"));
        Ok(TablePreviewer::new(&self.config.mapping, fields, columns).growing(growth).remarking(remark))
    }

    fn usable(&self, fields: Fields, growth: &Growth) -> Result<Fields, String> {
        self.config.blueprint.suits(&self.config.mapping, growth, &fields)?;
        Ok(fields)
    }
}

impl Previewer for IcebergPreviewer {
    fn preview(&mut self, events: &[Event<'_>], unix_millis: i64) -> Vec<Preview> {
        let (mut table_name, mut name) = (self.config.target.table.clone(), String::new());
        let (mut previews, mut by_table) = (Vec::new(), BTreeMap::<String, Vec<usize>>::new());
        for (at, event) in events.iter().enumerate() {
            if let Some(blank) = self.config.mapping.preview_of_blank(*event) {
                previews.push(blank);
                continue;
            }
            let row = match table_name.expand(*event, unix_millis, &mut name) {
                Ok(()) => {
                    by_table.entry(name.clone()).or_default().push(at);
                    Row::Unknown
                }
                Err(reason) => Row::Rejected(reason.text),
            };
            previews.push(Preview { columns: Columns::Unknown, remark: None, row });
        }
        for (name, places) in by_table {
            let its_events: Vec<_> = places.iter().map(|&at| events[at]).collect();
            for (at, preview) in places.into_iter().zip(self.preview_table(&name, &its_events, unix_millis)) {
                previews[at] = preview;
            }
        }
        previews
    }
}
