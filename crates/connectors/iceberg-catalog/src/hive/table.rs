//! An Iceberg table as the metastore describes it.

use std::collections::{BTreeMap, BTreeSet};

use iceberg::spec::{NestedFieldRef, PrimitiveType, Schema, Type};
use tailrace_metastore::{Struct, Value};

use crate::Loaded;

const METADATA_LOCATION: &str = "metadata_location";

const STORAGE: i16 = 7;
const PARAMETERS: i16 = 9;

/// Hive's statistics, and the totals in a snapshot's summary that they repeat.
const STATISTICS: [(&str, &str); 3] =
    [("numFiles", "total-data-files"), ("numRows", "total-records"), ("totalSize", "total-files-size")];

/// The metadata file of a table, if it is an Iceberg table.
pub(super) fn pointer(table: &Struct) -> Option<String> {
    let mut parameters = table.texts(PARAMETERS);
    let is_iceberg = parameters.get("table_type").is_some_and(|kind| kind.eq_ignore_ascii_case("iceberg"));
    if is_iceberg { parameters.remove(METADATA_LOCATION) } else { None }
}

/// A new external table, with the placeholder formats that Iceberg's own clients give it.
pub(super) fn created(database: &str, name: &str, table: &Loaded) -> Struct {
    let serde =
        Struct::new().with(2, "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe").with(3, BTreeMap::new());
    let storage = Struct::new()
        .with(1, columns(table.metadata.current_schema(), |_| None))
        .with(2, table.metadata.location())
        .with(3, "org.apache.hadoop.mapred.FileInputFormat")
        .with(4, "org.apache.hadoop.mapred.FileOutputFormat")
        .with(7, serde);
    let mut parameters: BTreeMap<_, _> = table.metadata.properties().clone().into_iter().collect();
    parameters.extend(
        [("EXTERNAL", "TRUE"), ("table_type", "ICEBERG")].map(|(key, value)| (key.into(), value.into())),
    );
    Struct::new()
        .with(1, name)
        .with(2, database)
        .with(3, &*std::env::var("USER").unwrap_or("tailrace".into()))
        .with(STORAGE, storage)
        .with(8, Vec::new())
        .with(PARAMETERS, pointing_at(table, parameters))
        .with(12, "EXTERNAL_TABLE")
}

/// `current` as it should be after the commit from `base` to `next`.
pub(super) fn altered(mut current: Struct, base: &Loaded, next: &Loaded) -> Struct {
    if base.metadata.current_schema_id() != next.metadata.current_schema_id() {
        let storage = current.child(STORAGE).cloned().unwrap_or_default();
        let columns =
            evolved(storage.items(1), base.metadata.current_schema(), next.metadata.current_schema());
        current = current.with(STORAGE, storage.with(1, columns));
    }
    let mut parameters = pointing_at(next, current.texts(PARAMETERS));
    parameters.insert("previous_metadata_location".into(), base.metadata_location.clone());
    // Copies that Java's client keeps for display, and that would now be stale.
    parameters.retain(|key, _| {
        !["current-schema", "current-snapshot-summary", "transient_lastDdlTime"].contains(&&**key)
    });
    current.with(PARAMETERS, parameters)
}

fn pointing_at(table: &Loaded, mut parameters: BTreeMap<String, String>) -> BTreeMap<String, String> {
    let mut set = |key: &str, value: &dyn ToString| parameters.insert(key.to_owned(), value.to_string());
    set(METADATA_LOCATION, &table.metadata_location);
    set("uuid", &table.metadata.uuid());
    set("snapshot-count", &table.metadata.snapshots().len());
    if let Some(snapshot) = table.metadata.current_snapshot() {
        set("current-snapshot-id", &snapshot.snapshot_id());
        set("current-snapshot-timestamp-ms", &snapshot.timestamp_ms());
        for (key, total) in STATISTICS {
            if let Some(value) = snapshot.summary().additional_properties.get(total) {
                set(key, value);
            }
        }
    }
    parameters
}

/// The columns of `next`, with the `stored` entry for each that is as in `base`. Clients differ in how they
/// spell some types, and the metastore refuses what it takes for a change of type. It takes a new member of a
/// struct for one, so a nested column keeps its entry too.
fn evolved(stored: &[Value], base: &Schema, next: &Schema) -> Vec<Struct> {
    columns(next, |field| {
        base.field_by_id(field.id)
            .filter(|old| old.field_type == field.field_type || field.field_type.is_nested())?;
        let name = field.name.to_lowercase();
        let is_same = |column: &&Struct| column.text(1).is_some_and(|other| other.to_lowercase() == name);
        stored.iter().filter_map(Value::as_struct).find(is_same).cloned()
    })
}

/// The metastore keys its columns by their names in lower case, so it is told of one that has each.
fn columns(schema: &Schema, kept: impl Fn(&NestedFieldRef) -> Option<Struct>) -> Vec<Struct> {
    let new =
        |field: &NestedFieldRef| Struct::new().with(1, &*field.name).with(2, &*hive_type(&field.field_type));
    let mut names = BTreeSet::new();
    let fields = schema.as_struct().fields().iter().filter(|field| names.insert(field.name.to_lowercase()));
    fields.map(|field| kept(field).unwrap_or_else(|| new(field))).collect()
}

/// The nearest of Hive's types. Readers take the real one from the metadata file.
fn hive_type(kind: &Type) -> String {
    use PrimitiveType as P;
    match kind {
        Type::Primitive(P::Long) => "bigint".into(),
        Type::Primitive(same @ (P::Boolean | P::Int | P::Float | P::Double | P::Date)) => same.to_string(),
        Type::Primitive(P::Decimal { precision, scale }) => format!("decimal({precision},{scale})"),
        Type::Primitive(P::Timestamp | P::Timestamptz | P::TimestampNs | P::TimestamptzNs) => {
            "timestamp".into()
        }
        Type::Primitive(P::Fixed(_) | P::Binary) => "binary".into(),
        Type::List(list) => format!("array<{}>", hive_type(&list.element_field.field_type)),
        Type::Map(map) => format!(
            "map<{},{}>",
            hive_type(&map.key_field.field_type),
            hive_type(&map.value_field.field_type)
        ),
        Type::Struct(fields) => {
            // The metastore cannot parse a type whose field names have other characters.
            let plain = |name: &str| name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            let field =
                |field: &NestedFieldRef| format!("{}:{}", plain(&field.name), hive_type(&field.field_type));
            format!("struct<{}>", fields.fields().iter().map(field).collect::<Vec<_>>().join(","))
        }
        _ => "string".into(),
    }
}

#[cfg(test)]
mod tests {
    use iceberg::spec::NestedField;

    use super::*;

    #[test]
    fn a_new_column_leaves_the_others_as_their_writer_spelled_them() {
        let schema = |names: &[&str]| {
            let fields = names.iter().zip(1..);
            let fields =
                fields.map(|(name, id)| NestedField::optional(id, name, PrimitiveType::Timestamptz.into()));
            Schema::builder().with_fields(fields.map(NestedFieldRef::new)).build().unwrap()
        };
        let theirs = Struct::new().with(1, "at").with(2, "timestamp with local time zone").with(3, "When.");
        assert_eq!(
            evolved(&[theirs.clone().into()], &schema(&["At"]), &schema(&["At", "seen", "SEEN"])),
            [theirs, Struct::new().with(1, "seen").with(2, "timestamp")]
        );
    }
}
