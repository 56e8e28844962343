//! Adding columns.

use std::sync::Arc;

use iceberg::spec::{ListType, MapType, NestedField, NestedFieldRef, StructType, TableMetadata, Type};
use iceberg::{TableRequirement, TableUpdate};
use tailrace_core::{Error, Result};

use crate::handle::{Change, Decision};

/// Adds those of `columns` that the table lacks, as optional ones.
pub(crate) fn add(table: &TableMetadata, columns: &[NestedFieldRef]) -> Result<Decision<()>> {
    let current = table.current_schema();
    let mut last_id = table.last_column_id();
    let added: Vec<_> = columns
        .iter()
        .filter(|column| current.as_struct().field_by_name(&column.name).is_none())
        .map(|column| renumber(&NestedField { required: false, ..(**column).clone() }, &mut last_id))
        .collect();
    if added.is_empty() {
        return Ok(Decision::Leave(()));
    }
    let schema_id = table.schemas_iter().map(|schema| schema.schema_id()).max().unwrap_or(0) + 1;
    let schema = (**current).clone().into_builder().with_schema_id(schema_id).with_fields(added).build();
    let schema = schema.map_err(|cause| Error::fatal(format!("cannot add columns: {cause}")))?;
    let requirements = vec![
        TableRequirement::CurrentSchemaIdMatch { current_schema_id: table.current_schema_id() },
        TableRequirement::LastAssignedFieldIdMatch { last_assigned_field_id: table.last_column_id() },
    ];
    const JUST_ADDED: i32 = -1;
    let updates =
        vec![TableUpdate::AddSchema { schema }, TableUpdate::SetCurrentSchema { schema_id: JUST_ADDED }];
    Ok(Decision::Commit(Change { requirements, updates, list: None }, ()))
}

/// Gives a field, and every field within it, an id that the table has never used.
fn renumber(field: &NestedField, last_id: &mut i32) -> NestedFieldRef {
    *last_id += 1;
    let id = *last_id;
    let mut inner = |field: &NestedFieldRef| renumber(field, last_id);
    let kind = match &*field.field_type {
        Type::Struct(fields) => Type::Struct(StructType::new(fields.fields().iter().map(inner).collect())),
        Type::List(list) => Type::List(ListType::new(inner(&list.element_field))),
        Type::Map(map) => Type::Map(MapType::new(inner(&map.key_field), inner(&map.value_field))),
        other => other.clone(),
    };
    Arc::new(NestedField { id, field_type: Box::new(kind), ..field.clone() })
}
