//! What a table looks like if the sink has to create it.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::{DataType, Field, Fields, Schema as ArrowSchema, SchemaRef, TimeUnit};
use iceberg::spec::{
    ListType, MapType, NestedField, NestedFieldRef, PrimitiveType, Schema, StructType, Type,
};
use iceberg::{TableCreation, TableIdent};
use tailrace_core::Event;
use tailrace_core::settings::Settings;
use tailrace_iceberg_table::{UpkeepOptions, new_table_properties};
use tailrace_rows::{DOC, Format, Growth, Mapping, Rows, Unknown, parse_schema};

use crate::partition_by::{PartitionBy, Term};
use crate::statement::Statement;

/// The table property that says who chose the columns, and its values.
pub(crate) const ORIGIN: &str = "tailrace.columns";
pub(crate) const INFERRED: &str = "inferred";
const STATED: &str = "stated";

/// The columns, partitions and properties of a new table.
#[derive(Clone)]
pub(crate) struct Blueprint {
    /// Absent if the columns are to be inferred.
    columns: Option<SchemaRef>,
    pub partition_by: PartitionBy,
    pub properties: HashMap<String, String>,
    pub statement: Statement,
}

impl Blueprint {
    pub fn declare(settings: &mut Settings, mapping: &Mapping, upkeep: &UpkeepOptions) -> Self {
        let mut statement = Statement::default();
        let help =
            "The table's columns, such as `seq long, ts timestamptz, path string`. An edit alters the table.";
        let stated = settings.key("schema", help).shown_default("inferred").parsed("columns", |text| {
            text.clone_into(&mut statement.schema);
            parse_schema(text)
        });
        let help =
            "How new rows are partitioned, such as `hour(ts), bucket(8, client)`. An edit alters the table.";
        let partition_by = settings.key("partitionBy", help).parsed("transforms", |text| {
            text.clone_into(&mut statement.partition_by);
            PartitionBy::parse(text)
        });
        let properties = settings.family("tableProperties.<name>", "A property of a new table.");
        let mut properties = new_table_properties(properties.into_iter().collect(), upkeep);
        if properties.remove("format-version").is_some_and(|version| version != "2") {
            settings
                .error("tableProperties.format-version", "the sink writes tables of format version 2 only");
        }

        let is_stated = stated.is_some();
        let with_headers = |stated: ArrowSchema| {
            let headers = mapping.missing_header_columns(&stated).into_iter().map(Arc::new);
            ArrowSchema::new(stated.fields().iter().cloned().chain(headers).collect::<Fields>())
        };
        let columns = stated.map(with_headers).or_else(|| mapping.columns()).map(Arc::new);
        // A table that has its columns from a format grows when that format gets more fields.
        let origin = if is_stated || mapping.format == Format::Event { STATED } else { INFERRED };
        properties.entry(ORIGIN.to_owned()).or_insert_with(|| origin.to_owned());
        properties.extend(statement.properties());
        let blueprint =
            Self { columns, partition_by: partition_by.unwrap_or_default(), properties, statement };
        if is_stated || !settings.has("schema") {
            blueprint.check(settings, mapping);
        }
        blueprint
    }

    fn check(&self, settings: &mut Settings, mapping: &Mapping) {
        let Some(columns) = &self.columns else { return };
        match Rows::new(mapping, columns.clone()).and_then(|_| to_schema(columns.fields())) {
            Err(why) => _ = settings.error("schema", format!("schema cannot be used: {why}")),
            Ok(schema) => {
                if let Err(why) = self.partition_by.bind(&schema) {
                    settings.error("partitionBy", format!("partitionBy cannot be used: {why}"));
                }
            }
        }
    }

    /// Whether the keys give the columns of a new table.
    pub fn has_columns(&self) -> bool {
        self.columns.is_some()
    }

    /// Whether the sink lets events decide the columns of the tables that it makes.
    pub fn infers(&self) -> bool {
        self.properties.get(ORIGIN).is_some_and(|origin| origin.eq_ignore_ascii_case(INFERRED))
    }

    /// How a table that is made from this blueprint may change.
    pub fn growth(&self) -> Growth {
        let terms = self.partition_by.0.iter();
        Growth {
            is_inferred: self.infers(),
            keeps_types: false,
            reserved: self.partition_by.derived_names(),
            partitioned_by: terms.clone().map(|term| term.column.clone()).collect(),
            times: terms.filter(|term| term.hours().is_some()).map(|term| term.column.clone()).collect(),
            // These limit values and change no column.
            partition_values: Vec::new(),
        }
    }

    /// Refuses a table that was made for other events, where fields would be left out and give rows of nulls.
    pub fn suits(&self, mapping: &Mapping, growth: &Growth, table: &Fields) -> Result<(), String> {
        if mapping.format == Format::Event
            || mapping.unknown == Unknown::Reject
            || mapping.adds_columns(growth)
        {
            return Ok(());
        }
        let has = |fields: &Fields, name: &str| fields.iter().any(|f| f.name().eq_ignore_ascii_case(name));
        let (of_events, stated) = (mapping.event_schema().fields, self.columns.as_ref().map(|c| c.fields()));
        let is_of_events = table.iter().all(|column| has(&of_events, column.name()))
            && table
                .find("headers")
                .is_some_and(|(_, column)| matches!(column.data_type(), DataType::Map(..)));
        let what = match stated {
            _ if is_of_events && !stated.is_some_and(|stated| has(stated, "headers")) => {
                "only the columns of format = event"
            }
            Some(stated) if !stated.iter().any(|column| has(table, column.name())) => {
                "no column of schema or of the format"
            }
            _ => return Ok(()),
        };
        Err(format!(
            "it exists and has {what}, so the fields of the events would be left out; name a new table, or \
             set unknownFields = add"
        ))
    }

    /// The columns of a table for these events, unless they are to be inferred and no event is of the format.
    /// The error says why there can be no such table.
    pub fn columns(&self, mapping: &Mapping, sample: &[Event<'_>]) -> Result<Option<Fields>, String> {
        if let Some(columns) = &self.columns {
            return Ok(Some(columns.fields().clone()));
        }
        let Some(found) = mapping.infer(&self.growth(), sample)? else { return Ok(None) };
        let mut fields = found.to_vec();
        // What the table is partitioned by must be a column, though it has yet to appear.
        for term in self.partition_by.0.iter().filter(|term| !term.column.contains('.')) {
            let found = fields.iter_mut().find(|field| field.name().eq_ignore_ascii_case(&term.column));
            let kind = match &found {
                _ if term.hours().is_some() => {
                    Some(DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())))
                }
                Some(field) if can_partition(term, field) => continue,
                _ => self.first_usable_type(term, mapping, sample),
            };
            match (found, kind) {
                (Some(field), Some(kind)) => Arc::make_mut(field).set_data_type(kind),
                // No event has a usable value, which `creation` reports.
                (Some(_), None) => {}
                (None, kind) => {
                    fields.push(Field::new(&term.column, kind.unwrap_or(DataType::Utf8), true).into())
                }
            }
        }
        Ok(Some(fields.into()))
    }

    /// The type of the first value that `term` can partition by. One odd value must not keep the table from being
    /// made, nor `maxColumns` hide the field.
    fn first_usable_type(&self, term: &Term, mapping: &Mapping, sample: &[Event<'_>]) -> Option<DataType> {
        let (mut mapping, growth) = (mapping.clone(), self.growth());
        mapping.max_columns = usize::MAX;
        sample.iter().find_map(|event| {
            let fields = mapping.infer(&growth, &[*event]).ok()??;
            let field = fields.iter().find(|field| field.name().eq_ignore_ascii_case(&term.column))?;
            can_partition(term, field).then(|| field.data_type().clone())
        })
    }

    /// The request to create a table of these columns. The error says why there can be none.
    pub fn creation(&self, table: &TableIdent, columns: &Fields) -> Result<TableCreation, String> {
        let schema = to_schema(columns)?;
        let spec =
            self.partition_by.bind(&schema).map_err(|why| format!("partitionBy cannot be used: {why}"))?;
        let creation = TableCreation::builder().name(table.name().to_owned()).schema(schema);
        Ok(creation.partition_spec(spec.into_unbound()).properties(self.properties.clone()).build())
    }
}

fn can_partition(term: &Term, field: &Field) -> bool {
    Ids(0).kind(field.data_type()).is_ok_and(|kind| term.transform.result_type(&kind).is_ok())
}

fn to_schema(columns: &Fields) -> Result<Schema, String> {
    Schema::builder().with_fields(to_fields(columns)?).build().map_err(|cause| cause.message().to_owned())
}

/// Iceberg's form of these columns, with ids from 1.
pub(crate) fn to_fields(columns: &Fields) -> Result<Vec<NestedFieldRef>, String> {
    Ids(0).fields(columns)
}

/// The last id given out.
struct Ids(i32);

impl Ids {
    /// Numbers siblings before their children, as catalogs do.
    fn fields(&mut self, fields: &Fields) -> Result<Vec<NestedFieldRef>, String> {
        let first = self.0 + 1;
        self.0 += fields.len() as i32;
        let convert = |(field, id): (&Arc<Field>, i32)| {
            let kind = self.kind(field.data_type())?;
            let doc = field.metadata().get(DOC).cloned();
            Ok(Arc::new(NestedField {
                doc,
                ..NestedField::new(id, field.name(), kind, !field.is_nullable())
            }))
        };
        fields.iter().zip(first..).map(convert).collect()
    }

    fn kind(&mut self, kind: &DataType) -> Result<Type, String> {
        let unsupported = || format!("Iceberg has no type for {kind}");
        Ok(match kind {
            DataType::Struct(fields) => Type::Struct(StructType::new(self.fields(fields)?)),
            DataType::List(item) => {
                let item = self.fields(&Fields::from([item.clone()]))?.pop().ok_or_else(unsupported)?;
                Type::List(ListType::new(item))
            }
            DataType::Map(entries, _) => {
                let pair = self.kind(entries.data_type())?.to_struct_type().ok_or_else(unsupported)?;
                let [key, value] = pair.fields() else { return Err(unsupported()) };
                Type::Map(MapType::new(key.clone(), value.clone()))
            }
            DataType::FixedSizeBinary(16) => Type::Primitive(PrimitiveType::Uuid),
            _ => iceberg::arrow::arrow_type_to_type(kind).map_err(|_| unsupported())?,
        })
    }
}
