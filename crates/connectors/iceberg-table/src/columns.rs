//! Adding and widening columns.

use std::collections::HashMap;
use std::sync::Arc;

use iceberg::spec::{
    ListType, MapType, NestedField, NestedFieldRef, PrimitiveType, Schema, StructType, TableMetadata, Type,
};
use tailrace_core::{ErrorKind, Result};

use crate::Alteration;

/// Gives the table what it lacks of the `wanted` columns, and the `properties` with them. Columns are matched by
/// name. Nothing is dropped or made narrower, so files of an earlier schema can still be committed.
pub(crate) fn grow(
    table: &TableMetadata,
    wanted: &[NestedFieldRef],
    properties: &HashMap<String, String>,
) -> Result<Alteration> {
    let current = table.current_schema();
    let fields = merged_members(current.as_struct(), wanted, &mut table.last_column_id());
    if fields == current.as_struct().fields() {
        return Ok(Alteration::default());
    }
    let schema = Schema::builder().with_fields(fields);
    let schema = schema.with_identifier_field_ids(current.identifier_field_ids()).build();
    let schema =
        schema.map_err(|cause| ErrorKind::Configuration.fatal(format!("cannot add columns: {cause}")))?;
    Ok(Alteration { schema: Some(schema), spec: None, properties: properties.clone() })
}

/// The members of a struct, followed by those that it lacks, as optional ones.
fn merged_members(known: &StructType, wanted: &[NestedFieldRef], last_id: &mut i32) -> Vec<NestedFieldRef> {
    let by_name: HashMap<_, _> = wanted.iter().map(|field| (&field.name, field)).collect();
    let mut members = Vec::new();
    for field in known.fields() {
        members.push(by_name.get(&field.name).map_or(field.clone(), |wanted| merged(field, wanted, last_id)));
    }
    for new in wanted.iter().filter(|field| known.field_by_name(&field.name).is_none()) {
        members.push(renumber(&NestedField { required: false, ..(**new).clone() }, last_id));
    }
    members
}

fn merged(known: &NestedField, wanted: &NestedField, last_id: &mut i32) -> NestedFieldRef {
    let kind = match (&*known.field_type, &*wanted.field_type) {
        (Type::Struct(known), Type::Struct(wanted)) => {
            Type::Struct(StructType::new(merged_members(known, wanted.fields(), last_id)))
        }
        (Type::List(known), Type::List(wanted)) => {
            Type::List(ListType::new(merged(&known.element_field, &wanted.element_field, last_id)))
        }
        (Type::Map(known), Type::Map(wanted)) => {
            let value = merged(&known.value_field, &wanted.value_field, last_id);
            Type::Map(MapType::new(known.key_field.clone(), value))
        }
        (Type::Primitive(known), Type::Primitive(wider)) if is_promotion(known, wider) => {
            wider.clone().into()
        }
        (kind, _) => kind.clone(),
    };
    Arc::new(NestedField { field_type: Box::new(kind), ..known.clone() })
}

/// Whether format version 2 allows this change of type.
pub fn is_promotion(from: &PrimitiveType, to: &PrimitiveType) -> bool {
    use PrimitiveType::{Decimal, Double, Float, Int, Long};
    match (from, to) {
        (Int, Long) | (Float, Double) => true,
        (Decimal { precision, scale }, Decimal { precision: wider, scale: same }) => {
            wider > precision && same == scale
        }
        _ => false,
    }
}

/// Gives a field, and every field within it, an id that the table has never used.
pub fn renumber(field: &NestedField, last_id: &mut i32) -> NestedFieldRef {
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
