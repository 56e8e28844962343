//! The partitions of a table's files, in terms of its current columns.

use iceberg::spec::{DataFile, Literal, PrimitiveLiteral, PrimitiveType, Struct, StructType, TableMetadata};

/// A partition spec's id, and values for its fields.
pub(crate) type Partition = (i32, Struct);

/// The partitions of one spec.
pub(crate) struct Partitions {
    spec_id: i32,
    /// Absent if the spec rests on a column that has been dropped.
    kind: Option<StructType>,
    pub is_partitioned: bool,
}

impl Partitions {
    pub fn of(table: &TableMetadata, spec_id: i32) -> Self {
        let spec = table.partition_spec_by_id(spec_id);
        let kind = spec.and_then(|spec| spec.partition_type(table.current_schema()).ok());
        Self { spec_id, kind, is_partitioned: spec.is_some_and(|spec| !spec.is_unpartitioned()) }
    }

    /// The partition of a file of this spec, if that can be told.
    pub fn holding(&self, file: &DataFile) -> Option<Partition> {
        Some((self.spec_id, promoted(file.partition(), self.kind.as_ref()?)))
    }
}

/// A partition's values as they are spelled now that its columns may have been widened.
fn promoted(values: &Struct, kind: &StructType) -> Struct {
    let widen = |value: &Literal, kind: Option<&PrimitiveType>| match (value, kind) {
        (Literal::Primitive(PrimitiveLiteral::Int(value)), Some(PrimitiveType::Long)) => {
            Literal::long(*value)
        }
        (Literal::Primitive(PrimitiveLiteral::Float(value)), Some(PrimitiveType::Double)) => {
            Literal::double(value.0)
        }
        _ => value.clone(),
    };
    let pairs = values.iter().zip(kind.fields());
    pairs.map(|(value, field)| Some(widen(value?, field.field_type.as_primitive_type()))).collect()
}
