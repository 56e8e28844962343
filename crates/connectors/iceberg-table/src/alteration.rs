//! Committing a change of a table's columns or partitions.

use std::collections::HashMap;

use iceberg::spec::{PartitionSpec, Schema, TableMetadata};
use iceberg::{TableRequirement, TableUpdate};
use tailrace_core::Result;
use tailrace_iceberg_catalog::from_iceberg;

use crate::handle::{Change, Decision};

const JUST_ADDED: i32 = -1;

/// What one commit changes of a table's definition. It moves no sink's progress, and files that were written for the
/// earlier definition can still be committed.
#[derive(Default)]
pub struct Alteration {
    /// New columns, in which every field has its id.
    pub schema: Option<Schema>,
    /// The spec for new files, with the id that the table has for it, or else the next free one.
    pub spec: Option<PartitionSpec>,
    /// Properties to set.
    pub properties: HashMap<String, String>,
}

impl Alteration {
    pub(crate) fn on(self, table: &TableMetadata) -> Result<Decision<()>> {
        let mut requirements = vec![
            TableRequirement::CurrentSchemaIdMatch { current_schema_id: table.current_schema_id() },
            TableRequirement::LastAssignedFieldIdMatch { last_assigned_field_id: table.last_column_id() },
        ];
        let mut updates = Vec::new();
        if let Some(schema) = self.schema {
            let id = table.schemas_iter().map(|schema| schema.schema_id()).max().unwrap_or(0) + 1;
            let schema = schema.into_builder().with_schema_id(id).build().map_err(from_iceberg)?;
            updates.push(TableUpdate::AddSchema { schema });
            updates.push(TableUpdate::SetCurrentSchema { schema_id: JUST_ADDED });
        }
        if let Some(spec) = self.spec {
            requirements.extend([
                TableRequirement::DefaultSpecIdMatch { default_spec_id: table.default_partition_spec_id() },
                TableRequirement::LastAssignedPartitionIdMatch {
                    last_assigned_partition_id: table.last_partition_id(),
                },
            ]);
            // Java does not count a spec that the table has as one that was just added.
            let mut spec_id = spec.spec_id();
            if table.partition_spec_by_id(spec_id).is_none() {
                updates.push(TableUpdate::AddSpec { spec: spec.into_unbound() });
                spec_id = JUST_ADDED;
            }
            updates.push(TableUpdate::SetDefaultSpec { spec_id });
        }
        if !self.properties.is_empty() {
            updates.push(TableUpdate::SetProperties { updates: self.properties });
        }
        if updates.is_empty() {
            return Ok(Decision::Leave(()));
        }
        Ok(Decision::Commit(Change { requirements, updates, list: None }, ()))
    }
}
