//! The rows that events would become, for `tailrace test`.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Fields, Schema};
use tailrace_core::Event;
use tailrace_core::trial::{Cell, Columns, Preview, Previewer, Row};

use crate::{Growth, Mapping, Rows, Unknown, text};

/// The most columns that are inferred in place of those of a table that cannot be read.
const STAND_IN_COLUMNS_MAX: usize = 200;

/// Says why a sink would refuse the one row of a batch, whose event does not mention the columns at these positions.
pub type Vet = Box<dyn Fn(&RecordBatch, &[usize]) -> Option<String>>;

/// Makes the rows of one table as its sink does, and keeps none.
pub struct TablePreviewer {
    mapping: Mapping,
    /// The table's columns so far, or why the sink cannot write to it.
    fields: Result<Fields, String>,
    growth: Growth,
    columns: Columns,
    remark: Option<String>,
    vet: Option<Vet>,
}

impl TablePreviewer {
    /// For a table with these columns. An error in their place is the one with which the sink would fail.
    pub fn new(mapping: &Mapping, fields: Result<Fields, String>, columns: Columns) -> Self {
        Self { mapping: mapping.clone(), fields, growth: Growth::default(), columns, remark: None, vet: None }
    }

    /// For a table that must exist, and whose columns cannot be read. The events or their format decide them.
    pub fn standing_in(mapping: &Mapping, cause: impl std::fmt::Display) -> Self {
        let mapping =
            Mapping { unknown: Unknown::Auto, max_columns: STAND_IN_COLUMNS_MAX, ..mapping.clone() };
        let previewer = if let Some(columns) = mapping.columns() {
            Self::new(&mapping, Ok(columns.fields), Columns::Configuration)
        } else {
            Self::new(&mapping, Ok(Fields::empty()), Columns::Sample)
                .growing(Growth { is_inferred: true, ..Growth::default() })
        };
        previewer.remarking(Some(unreadable(cause)))
    }

    /// Lets the table get columns, as far as `growth` allows.
    #[must_use]
    pub fn growing(self, growth: Growth) -> Self {
        Self { growth, ..self }
    }

    /// Says why the columns are not those of an existing table.
    #[must_use]
    pub fn remarking(self, remark: Option<String>) -> Self {
        Self { remark, ..self }
    }

    /// Adds the sink's own check of a row.
    #[must_use]
    pub fn vetting(self, vet: Vet) -> Self {
        Self { vet: Some(vet), ..self }
    }

    /// A builder for the columns that the table has once it has grown for these events.
    fn rows_for(&mut self, events: &[Event<'_>], unix_millis: i64) -> Result<Rows, String> {
        let Self { mapping, growth, .. } = self;
        let known = Schema::new(self.fields.clone()?);
        let known = Arc::new(Schema::new(mapping.grow(&known, growth, &[])?.fields));
        let (mut rows, mut too_wide) = (Rows::growing(mapping, known.clone(), growth)?, Vec::new());
        for event in events {
            if rows.offer(*event, unix_millis).is_err_and(|misfit| misfit.needs_columns()) {
                too_wide.push(*event);
            }
            rows.clear();
        }
        let fields = mapping.grow(&known, growth, &too_wide)?.fields;
        self.fields = Ok(fields.clone());
        Rows::growing(mapping, Arc::new(Schema::new(fields)), growth)
    }

    fn row(&self, rows: &mut Rows, event: Event<'_>, unix_millis: i64) -> Row {
        if let Err(misfit) = rows.push(event, unix_millis) {
            return match misfit.reason() {
                Ok(reason) => Row::Rejected(reason.text),
                Err(error) => Row::Blocked(error.to_string()),
            };
        }
        let missing = rows.missing().to_vec();
        let batch = match rows.finish() {
            Ok(batch) => batch,
            Err(error) => return Row::Blocked(error.to_string()),
        };
        match self.vet.as_ref().and_then(|vet| vet(&batch, &missing)) {
            Some(reason) => Row::Rejected(reason),
            None => Row::Cells(cells(&batch)),
        }
    }
}

impl Previewer for TablePreviewer {
    fn preview(&mut self, events: &[Event<'_>], unix_millis: i64) -> Vec<Preview> {
        let mut rows = self.rows_for(events, unix_millis);
        let mut previews = Vec::new();
        for event in events {
            if let Some(blank) = self.mapping.preview_of_blank(*event) {
                previews.push(blank);
                continue;
            }
            let row = match &mut rows {
                Ok(rows) => self.row(rows, *event, unix_millis),
                Err(why) => Row::Blocked(why.clone()),
            };
            previews.push(Preview { columns: self.columns, remark: self.remark.clone(), row });
        }
        previews
    }
}

/// The remark for a table that cannot be read.
pub fn unreadable(cause: impl std::fmt::Display) -> String {
    format!("the table cannot be read, so its own columns may differ: {cause}")
}

fn cells(batch: &RecordBatch) -> Vec<Cell> {
    let mut cells = Vec::new();
    for (field, values) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let mut json = Vec::new();
        text::value(values, 0, &mut json);
        let json = String::from_utf8_lossy(&json).into_owned();
        cells.push(Cell { column: field.name().clone(), kind: type_name(field.data_type()), json });
    }
    cells
}

/// A type as the `schema` key spells it.
fn type_name(kind: &DataType) -> String {
    let inside = |fields: &Fields, is_named: bool| {
        let spelled = fields.iter().map(|field| match type_name(field.data_type()) {
            kind if is_named => format!("{} {kind}", field.name()),
            kind => kind,
        });
        spelled.collect::<Vec<_>>().join(", ")
    };
    match kind {
        DataType::Boolean => "boolean".to_owned(),
        DataType::Int8 | DataType::Int16 | DataType::Int32 => "int".to_owned(),
        DataType::Int64 => "long".to_owned(),
        DataType::Float32 => "float".to_owned(),
        DataType::Float64 => "double".to_owned(),
        DataType::Decimal128(precision, scale) => format!("decimal({precision},{scale})"),
        DataType::Utf8 => "string".to_owned(),
        DataType::Binary | DataType::LargeBinary => "binary".to_owned(),
        DataType::FixedSizeBinary(16) => "uuid".to_owned(),
        DataType::FixedSizeBinary(length) => format!("fixed({length})"),
        DataType::Date32 => "date".to_owned(),
        DataType::Time32(_) | DataType::Time64(_) => "time".to_owned(),
        DataType::Timestamp(_, None) => "timestamp".to_owned(),
        DataType::Timestamp(_, Some(_)) => "timestamptz".to_owned(),
        DataType::List(item) => format!("list<{}>", type_name(item.data_type())),
        DataType::Struct(members) => format!("struct<{}>", inside(members, true)),
        DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => {
            format!("map<{}>", inside(pair, false))
        }
        other => other.to_string().to_lowercase(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_is_named_as_it_was_stated() {
        let stated = "struct<a list<long>, b map<string, decimal(9,2)>, c timestamptz, d uuid, e binary>";
        let schema = crate::parse_schema(&format!("x {stated}")).unwrap();
        assert_eq!(type_name(schema.field(0).data_type()), stated);
    }
}
