//! A table of plain files, and its partitions.

use std::collections::BTreeMap;

use tailrace_core::Result;

use crate::{Client, Struct, Value};

/// The second exception of both `get_table_req` and `get_partition`.
const NO_SUCH_OBJECT: i16 = 2;
/// That of `add_partition`.
const ALREADY_EXISTS: i16 = 2;
/// Without this capability a client is refused the description of some transactional tables.
const INSERT_ONLY_TABLES: i32 = 2;
/// A storage descriptor's folder.
const LOCATION: i16 = 2;

/// What the metastore says of a table.
#[derive(Debug, Clone, PartialEq)]
pub struct Table {
    database: String,
    name: String,
    storage: Struct,
    /// The columns in its files.
    pub columns: Vec<Column>,
    /// The columns whose values are in the names of its folders.
    pub partition_keys: Vec<Column>,
    /// Its `TBLPROPERTIES`.
    pub properties: BTreeMap<String, String>,
}

/// A column of a [`Table`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Column {
    /// In lower case.
    pub name: String,
    /// Its type as Hive spells it, such as `array<bigint>`.
    pub kind: String,
}

/// How [`Table::register`] ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Registered {
    /// The partition is new.
    Added,
    /// There was such a partition, in this folder if that is known.
    Existed(Option<String>),
}

impl Client {
    /// A table as the metastore sent it, if there is such a table.
    pub fn table(&self, database: &str, name: &str) -> Result<Option<Struct>> {
        let capabilities = Struct::new().with(1, Value::numbers([INSERT_ONLY_TABLES]));
        let request = Struct::new().with(1, database).with(2, name).with(3, capabilities);
        // Version 4.0.1 has no plain get_table.
        let reply = self.call_unless(NO_SUCH_OBJECT, "get_table_req", Struct::new().with(1, request))?;
        Ok(reply.and_then(|reply| reply.child(0)?.child(1).cloned()))
    }
}

impl Table {
    /// Asks for a table.
    pub fn load(client: &Client, database: &str, name: &str) -> Result<Option<Self>> {
        let Some(table) = client.table(database, name)? else { return Ok(None) };
        let columns = |list: &[Value]| {
            let column = |field: &Struct| {
                let [name, kind] = [1, 2].map(|number| field.text(number).unwrap_or_default().to_owned());
                Column { name, kind }
            };
            list.iter().filter_map(Value::as_struct).map(column).collect()
        };
        let storage = table.child(7).cloned().unwrap_or_default();
        Ok(Some(Self {
            database: database.to_owned(),
            name: name.to_owned(),
            columns: columns(storage.items(1)),
            partition_keys: columns(table.items(8)),
            properties: table.texts(9),
            storage,
        }))
    }

    /// The URI of its folder.
    pub fn location(&self) -> &str {
        self.storage.text(LOCATION).unwrap_or_default()
    }

    /// The Java class that reads its files. A view has none.
    pub fn input_format(&self) -> &str {
        self.storage.text(3).unwrap_or_default()
    }

    /// Whether readers expect each row in the file that a hash of some columns names.
    pub fn is_bucketed(&self) -> bool {
        // Spark keeps its own kind of buckets in the properties.
        self.storage.number(6) > Some(0)
            || self.properties.contains_key("spark.sql.sources.schema.numBuckets")
    }

    /// Whether it is an ACID table.
    pub fn is_transactional(&self) -> bool {
        let mut properties = self.properties.iter();
        properties.any(|(key, value)| {
            key.eq_ignore_ascii_case("transactional") && value.eq_ignore_ascii_case("true")
        })
    }

    /// Makes the folder at `location` the partition with these values, unless there is one. Safe to repeat.
    pub fn register(&self, client: &Client, values: &[String], location: &str) -> Result<Registered> {
        let (database, name, values) = (&*self.database, &*self.name, Value::texts(values));
        // Asking first spares the metastore's log an error for each file.
        let wanted = Struct::new().with(1, database).with(2, name).with(3, values.clone());
        if let Some(reply) = client.call_unless(NO_SUCH_OBJECT, "get_partition", wanted)? {
            let found = reply.child(0).and_then(|partition| partition.child(6)?.text(LOCATION));
            return Ok(Registered::Existed(found.map(str::to_owned)));
        }
        let partition = Struct::new()
            .with(1, values)
            .with(2, database)
            .with(3, name)
            .with(6, self.storage.clone().with(LOCATION, location))
            .with(7, BTreeMap::new());
        let reply = client.call_unless(ALREADY_EXISTS, "add_partition", Struct::new().with(1, partition))?;
        Ok(if reply.is_some() { Registered::Added } else { Registered::Existed(None) })
    }
}
