//! What an edit of `schema` does to a table's columns. Columns are matched by name, and none is ever dropped.

use std::sync::Arc;

use iceberg::spec::{
    ListType, MapType, NestedField, NestedFieldRef, PrimitiveType, Schema, StructType, TableMetadata, Type,
};
use tailrace_iceberg_table::{is_promotion, renumber};

use crate::statement::Evidence;

const OTHER_NAME: &str = "give the new column another name";

/// A table's columns after an edit.
#[derive(Default)]
pub(super) struct Restated {
    /// Absent if they are the same as before.
    pub schema: Option<Schema>,
    /// What changes, in words.
    pub steps: Vec<String>,
    /// Where the table keeps more than is stated.
    pub notes: Vec<String>,
}

/// Why Iceberg does not allow an edit.
pub(super) struct Refusal {
    pub why: String,
    /// It completes "You can ".
    pub remedy: &'static str,
}

/// Changes the columns in which `stated` differs from `before`. All others stay as the table has them.
pub(super) fn restate(
    table: &TableMetadata,
    before: &[NestedFieldRef],
    stated: &[NestedFieldRef],
    evidence: Evidence,
) -> Result<Restated, Refusal> {
    let current = table.current_schema();
    let mut walk = Walk { table, evidence, last_id: table.last_column_id(), found: Restated::default() };
    let fields = walk.members("", current.as_struct().fields(), before, stated)?;
    if !walk.found.steps.is_empty() {
        let schema =
            Schema::builder().with_fields(fields).with_identifier_field_ids(current.identifier_field_ids());
        let refusal =
            |cause: iceberg::Error| Refusal { why: cause.message().to_owned(), remedy: "mend that" };
        walk.found.schema = Some(schema.build().map_err(refusal)?);
    }
    Ok(walk.found)
}

struct Walk<'a> {
    table: &'a TableMetadata,
    evidence: Evidence,
    last_id: i32,
    found: Restated,
}

impl Walk<'_> {
    /// The members of a struct whose names start with `prefix`.
    fn members(
        &mut self,
        prefix: &str,
        known: &[NestedFieldRef],
        before: &[NestedFieldRef],
        stated: &[NestedFieldRef],
    ) -> Result<Vec<NestedFieldRef>, Refusal> {
        let mut members = known.to_vec();
        for field in stated {
            let path = format!("{prefix}{}", field.name);
            let earlier = position(before, &field.name).map(|index| &*before[index]);
            match position(known, &field.name) {
                Some(index) => members[index] = self.column(&path, &known[index], earlier, field)?,
                // Someone has dropped or renamed it, or the table has never had it.
                None if earlier.is_some() => {}
                None => members.extend(self.new_column(&path, field)?),
            }
        }
        for removed in before.iter().filter(|field| position(stated, &field.name).is_none()) {
            if let Some(index) = position(known, &removed.name) {
                members[index] = self.removed_column(&format!("{prefix}{}", removed.name), &known[index]);
            }
        }
        Ok(members)
    }

    fn new_column(&mut self, path: &str, stated: &NestedField) -> Result<Option<NestedFieldRef>, Refusal> {
        let has_had = self.table.schemas_iter().any(|it| it.field_by_name_case_insensitive(path).is_some());
        if has_had && self.evidence == Evidence::Table {
            return Ok(None);
        }
        if stated.required {
            let why =
                format!("the new column {path} is not null, but the rows in the table have no value for it");
            return Err(Refusal { why, remedy: "leave out \"not null\"" });
        }
        if self.table.partition_specs_iter().flat_map(|spec| spec.fields()).any(|field| field.name == path) {
            let why = format!("the new column {path} has the name of a partition field");
            return Err(Refusal { why, remedy: OTHER_NAME });
        }
        self.found.steps.push(format!("add the column {path} {}", spelled(&stated.field_type)));
        Ok(Some(renumber(stated, &mut self.last_id)))
    }

    fn removed_column(&mut self, path: &str, known: &NestedFieldRef) -> NestedFieldRef {
        self.found.notes.push(format!(
            "the column {path} is not in schema, but it stays, and events that have this field still fill it. To drop \
             or rename it, use ALTER TABLE in an engine such as Spark"
        ));
        let identifies = self.table.current_schema().identifier_field_ids().any(|id| id == known.id);
        if !known.required || identifies {
            return known.clone();
        }
        // Otherwise every event without the field would be a dead letter.
        self.found.steps.push(format!("make {path} optional"));
        Arc::new(NestedField { required: false, ..(**known).clone() })
    }

    fn column(
        &mut self,
        path: &str,
        known: &NestedField,
        before: Option<&NestedField>,
        stated: &NestedField,
    ) -> Result<NestedFieldRef, Refusal> {
        let kind = self.kind(path, known, before.map(|field| &*field.field_type), &stated.field_type)?;
        let mut required = known.required;
        match (known.required, before.is_some_and(|field| field.required), stated.required) {
            (true, true, false) => {
                required = false;
                self.found.steps.push(format!("make {path} optional"));
            }
            (false, false, true) if self.has_been(known, |earlier| earlier.required) => {
                self.found.notes.push(format!("the column {path} stays optional, since it may hold nulls"));
            }
            (false, false, true) => {
                let why = format!("the column {path} may hold nulls, so it cannot become not null");
                return Err(Refusal { why, remedy: "leave out \"not null\"" });
            }
            _ => {}
        }
        Ok(Arc::new(NestedField { required, field_type: Box::new(kind), ..known.clone() }))
    }

    fn kind(
        &mut self,
        path: &str,
        known: &NestedField,
        before: Option<&Type>,
        stated: &Type,
    ) -> Result<Type, Refusal> {
        let (has, wants) = (spelled(&known.field_type), spelled(stated));
        Ok(match (&*known.field_type, stated) {
            (Type::Struct(known), Type::Struct(stated)) => {
                let before = if let Some(Type::Struct(before)) = before { before.fields() } else { &[] };
                Type::Struct(StructType::new(self.members(
                    &format!("{path}."),
                    known.fields(),
                    before,
                    stated.fields(),
                )?))
            }
            (Type::List(known), Type::List(stated)) => {
                let before =
                    if let Some(Type::List(before)) = before { Some(&*before.element_field) } else { None };
                let path = format!("{path}.element");
                Type::List(ListType::new(self.column(
                    &path,
                    &known.element_field,
                    before,
                    &stated.element_field,
                )?))
            }
            // Iceberg allows no change to a map's keys.
            (Type::Map(known), Type::Map(stated))
                if spelled(&known.key_field.field_type) == spelled(&stated.key_field.field_type) =>
            {
                let before =
                    if let Some(Type::Map(before)) = before { Some(&*before.value_field) } else { None };
                let value =
                    self.column(&format!("{path}.value"), &known.value_field, before, &stated.value_field)?;
                Type::Map(MapType::new(known.key_field.clone(), value))
            }
            (kind, _) if has == wants || before.is_some_and(|before| spelled(before) == wants) => {
                kind.clone()
            }
            (Type::Primitive(narrow), Type::Primitive(wide)) if is_promotion(narrow, wide) => {
                self.found.steps.push(format!("widen {path} from {has} to {wants}"));
                stated.clone()
            }
            // Going back to an earlier configuration must not stop the sink, and the wider column takes every value.
            (kind, _) if self.has_been(known, |earlier| spelled(&earlier.field_type) == wants) => {
                self.found.notes.push(format!(
                    "the column {path} has been widened to {has}, and does not go back to {wants}"
                ));
                kind.clone()
            }
            _ => {
                let why = format!(
                    "the column {path} is {has} and not {wants}, and Iceberg can only change int to long, float to double, \
                     and a decimal to more digits with the same scale"
                );
                return Err(Refusal { why, remedy: OTHER_NAME });
            }
        })
    }

    /// Whether any version of a column that the table still knows was like this.
    fn has_been(&self, column: &NestedField, like: impl Fn(&NestedField) -> bool) -> bool {
        self.table.schemas_iter().filter_map(|schema| schema.field_by_id(column.id)).any(|field| like(field))
    }
}

/// The field of this name, or else of this name in another letter case, as events are matched with columns.
fn position(fields: &[NestedFieldRef], name: &str) -> Option<usize> {
    let exact = fields.iter().position(|field| field.name == name);
    exact.or_else(|| fields.iter().position(|field| field.name.eq_ignore_ascii_case(name)))
}

/// A type as `schema` would state it, which leaves ids out.
fn spelled(kind: &Type) -> String {
    match kind {
        Type::Struct(members) => {
            let members =
                members.fields().iter().map(|it| format!("{} {}", it.name, spelled(&it.field_type)));
            format!("struct<{}>", members.collect::<Vec<_>>().join(", "))
        }
        Type::List(list) => format!("list<{}>", spelled(&list.element_field.field_type)),
        Type::Map(map) => {
            format!("map<{}, {}>", spelled(&map.key_field.field_type), spelled(&map.value_field.field_type))
        }
        // `schema` cannot tell the two apart.
        Type::Primitive(PrimitiveType::Fixed(16)) => PrimitiveType::Uuid.to_string(),
        plain => plain.to_string(),
    }
}
