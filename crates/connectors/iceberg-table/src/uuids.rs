//! UUID columns in Parquet. Arrow has no such type, and without an annotation Java reads plain bytes.

use std::sync::Arc;

use iceberg::spec::{PrimitiveType, Schema};
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::{LogicalType, Type as Physical};
use parquet::errors::Result;
use parquet::file::properties::{EnabledStatistics, WriterPropertiesBuilder};
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

/// The columns for Parquet, with those that `schema` calls UUIDs annotated.
pub(crate) fn parquet_schema(arrow: &arrow_schema::Schema, schema: &Schema) -> Result<SchemaDescriptor> {
    let plain = ArrowSchemaConverter::new().convert(arrow)?.root_schema_ptr();
    Ok(SchemaDescriptor::new(annotated(&plain, schema)?))
}

/// Java compares UUIDs as signed numbers and Parquet as bytes, so with bounds Java would skip rows that match.
pub(crate) fn without_bounds(
    properties: WriterPropertiesBuilder,
    schema: &SchemaDescriptor,
) -> WriterPropertiesBuilder {
    let uuids =
        schema.columns().iter().filter(|column| column.logical_type_ref() == Some(&LogicalType::Uuid));
    uuids.fold(properties, |properties, column| {
        properties.set_column_statistics_enabled(column.path().clone(), EnabledStatistics::None)
    })
}

fn annotated(node: &TypePtr, schema: &Schema) -> Result<TypePtr> {
    let info = node.get_basic_info();
    if node.is_group() {
        let fields = node.get_fields().iter().map(|field| annotated(field, schema)).collect::<Result<_>>()?;
        return Ok(Arc::new(Type::GroupType { basic_info: info.clone(), fields }));
    }
    let field = info.has_id().then(|| schema.field_by_id(info.id())).flatten();
    if field.and_then(|field| field.field_type.as_primitive_type()) != Some(&PrimitiveType::Uuid) {
        return Ok(node.clone());
    }
    let uuid = Type::primitive_type_builder(info.name(), Physical::FIXED_LEN_BYTE_ARRAY).with_length(16);
    let uuid = uuid.with_logical_type(Some(LogicalType::Uuid)).with_repetition(info.repetition());
    uuid.with_id(Some(info.id())).build().map(Arc::new)
}
