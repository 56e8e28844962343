//! What an edit of `partitionBy` does to a table's partition spec. Files keep the spec that they were written for.

use iceberg::spec::{PartitionField, PartitionSpec, Schema, TableMetadata, Transform};

use crate::partition_by::PartitionBy;
use crate::statement::Evidence;

/// Iceberg numbers partition fields from 1000.
const BEFORE_FIRST_ID: i32 = 999;

/// The spec that the table should have with these columns, unless it should keep its own. The error says why there can
/// be none.
pub(super) fn restate(
    table: &TableMetadata,
    schema: &Schema,
    stated: &PartitionBy,
    evidence: Evidence,
) -> Result<Option<PartitionSpec>, String> {
    let wanted = stated.bind(schema)?;
    let mut specs: Vec<_> = table.partition_specs_iter().map(|spec| &**spec).collect();
    specs.sort_by_key(|spec| -spec.spec_id());
    let is_wanted = |spec: &PartitionSpec| terms(spec) == terms(&wanted);
    if is_wanted(table.default_partition_spec())
        || (evidence == Evidence::Table && specs.iter().any(|spec| is_wanted(spec)))
    {
        return Ok(None);
    }

    let known = || specs.iter().flat_map(|spec| spec.fields());
    let mut builder = PartitionSpec::builder(schema.clone());
    let mut last_id = table.last_partition_id().max(BEFORE_FIRST_ID);
    for new in wanted.fields() {
        // As in Java, a field that the table has had before gets its id and name back, so that readers see one field.
        let is_same =
            |old: &&PartitionField| (old.source_id, old.transform) == (new.source_id, new.transform);
        let field = match known().filter(|old| old.transform != Transform::Void).find(is_same) {
            Some(old) => old.clone(),
            None => {
                last_id += 1;
                let is_taken = |name: &str| known().any(|old| old.name == name);
                PartitionField { field_id: last_id, name: free_name(new, last_id, is_taken), ..new.clone() }
            }
        };
        builder =
            builder.add_unbound_field(field.into_unbound()).map_err(|cause| cause.message().to_owned())?;
    }
    let spec = builder.build().map_err(|cause| cause.message().to_owned())?;
    let next_id = specs.first().map_or(0, |newest| newest.spec_id() + 1);
    let id = specs.iter().find(|old| old.fields() == spec.fields()).map_or(next_id, |old| old.spec_id());
    Ok(Some(spec.with_spec_id(id)))
}

/// What divides a spec's rows.
fn terms(spec: &PartitionSpec) -> Vec<(i32, Transform)> {
    let terms = spec.fields().iter().map(|field| (field.source_id, field.transform));
    terms.filter(|(_, transform)| *transform != Transform::Void).collect()
}

/// Readers put the fields of all specs into one struct, where no two may have the same name.
fn free_name(field: &PartitionField, id: i32, is_taken: impl Fn(&str) -> bool) -> String {
    let name = &field.name;
    let with_width = match field.transform {
        Transform::Bucket(width) | Transform::Truncate(width) => Some(format!("{name}_{width}")),
        _ => None,
    };
    let mut names = std::iter::once(name.clone()).chain(with_width);
    names.find(|name| !is_taken(name)).unwrap_or_else(|| format!("{name}_{id}"))
}
