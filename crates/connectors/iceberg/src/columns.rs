//! Whether a table's columns follow the events, and changing them when they do.
//!
//! A change of columns is a commit of its own, made before the rows that need it are written. It only adds and
//! widens, and moves no sink's progress. So after a crash the same events are taken again and find their columns
//! there, and files that any agent wrote for an earlier schema can still be committed.

use std::collections::HashMap;

use iceberg::arrow::schema_to_arrow_schema;
use iceberg::spec::{NestedFieldRef, PrimitiveType, TableMetadata, Transform, Type};
use tailrace_core::{ErrorKind, Event, Result, Tally, printable};
use tailrace_iceberg_catalog::from_iceberg;
use tailrace_iceberg_table::Table;
use tailrace_rows::{Growth, count_column};

use crate::blueprint::{Blueprint, INFERRED, ORIGIN, to_fields};
use crate::config::Config;

/// How a sink with this blueprint may change the table.
pub(crate) fn growth_of(blueprint: &Blueprint, table: &TableMetadata) -> Growth {
    let is_inferred = blueprint.infers()
        && match table.properties().get(ORIGIN) {
            Some(origin) => origin.trim().eq_ignore_ascii_case(INFERRED),
            None => looks_inferred(blueprint, table),
        };
    let mut growth = Growth { is_inferred, ..Growth::default() };
    for field in table.partition_specs_iter().flat_map(|spec| spec.fields()) {
        growth.reserved.push(field.name.clone());
        let column = table.current_schema().name_by_field_id(field.source_id);
        let Some(column) = column.filter(|_| field.transform != Transform::Void) else { continue };
        growth.partitioned_by.push(column.to_owned());
        if field.transform == Transform::Identity {
            growth.partition_values.push(column.to_owned());
        }
        if matches!(field.transform, Transform::Year | Transform::Month | Transform::Day | Transform::Hour) {
            growth.times.push(column.to_owned());
        }
    }
    // The specs come in no order, and a growth is compared with the one before it.
    for names in
        [&mut growth.reserved, &mut growth.partitioned_by, &mut growth.partition_values, &mut growth.times]
    {
        names.sort();
    }
    growth
}

/// The first release did not set [`ORIGIN`], so its tables are known by the properties that it did set, and by
/// the lack of those that Spark, Hive and Trino set. Those that it inferred began with only the types of inference.
fn looks_inferred(blueprint: &Blueprint, table: &TableMetadata) -> bool {
    const TELLING: [&str; 5] = [
        "commit.retry.num-retries",
        "commit.retry.max-wait-ms",
        "write.parquet.compression-codec",
        "owner",
        "write.format.default",
    ];
    let first = table.schemas_iter().min_by_key(|schema| schema.schema_id());
    TELLING.iter().all(|key| table.properties().get(*key) == blueprint.properties.get(*key))
        && first.is_some_and(|schema| schema.as_struct().fields().iter().all(could_be_inferred))
}

fn could_be_inferred(field: &NestedFieldRef) -> bool {
    use PrimitiveType::{Boolean, Double, Long, String, Timestamptz};
    !field.required
        && match &*field.field_type {
            Type::Primitive(kind) => matches!(kind, Boolean | Long | Double | String | Timestamptz),
            Type::Struct(members) => members.fields().iter().all(could_be_inferred),
            Type::List(list) => could_be_inferred(&list.element_field),
            _ => false,
        }
}

/// Gives the table the columns that the mapped headers and these events need, as far as it may have them.
pub(crate) fn grow(table: &Table, config: &Config, events: &[Event<'_>], tally: &Tally) -> Result<()> {
    let Config { blueprint, mapping, .. } = config;
    let mut properties = HashMap::new();
    let before = table.loaded().metadata;
    if !before.properties().contains_key(ORIGIN) && growth_of(blueprint, &before).is_inferred {
        properties.insert(ORIGIN.to_owned(), INFERRED.to_owned());
    }
    let (mut added, mut widened) = (Vec::new(), Vec::new());
    // If another agent changes the columns first, this runs again on those, and may then want a sibling.
    let loaded = table.grow(&properties, |table| {
        let known = schema_to_arrow_schema(table.current_schema()).map_err(from_iceberg)?;
        let grown = mapping
            .grow(&known, &growth_of(blueprint, table), events)
            .map_err(|why| ErrorKind::Configuration.fatal(why))?;
        // An attempt whose reply was lost leaves nothing to do for the next.
        if grown.fields != *known.fields() {
            (added, widened) = (grown.added, grown.widened);
        }
        to_fields(&grown.fields).map_err(|why| ErrorKind::Configuration.fatal(why))
    })?;
    if !added.is_empty() {
        tracing::info!("added to table {} the columns {}", loaded.ident, printable(added.join(", ")));
        tally.add_figure("columns_added", added.len() as u64);
    }
    for column in &widened {
        tracing::info!("widened the column {} of table {}", printable(column), loaded.ident);
        count_column(tally, "widened", column, 1);
    }
    Ok(())
}
