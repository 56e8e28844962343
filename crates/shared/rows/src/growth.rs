//! How a table's columns may change, and how much room it has left.

use std::collections::HashSet;

use arrow_schema::{DataType, Field, Fields};

use crate::kind::DEPTH_MAX;
use crate::{DOC, INFERRED_DOC, REST};

/// What a sink that can change a table's columns knows of that table. Nested names are written `at.city`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Growth {
    /// Whether the sink inferred the table's columns. If not, that holds only for those with [`INFERRED_DOC`].
    pub is_inferred: bool,
    /// Whether no column may be widened, as in a folder of files that must agree on each type.
    pub keeps_types: bool,
    /// Names that no new column may have.
    pub reserved: Vec<String>,
    /// The columns that the table is partitioned by. None is widened.
    pub partitioned_by: Vec<String>,
    /// Those among them whose whole value names the partition, and so must be short.
    pub partition_values: Vec<String>,
    /// Columns that must be times, whatever their values look like.
    pub times: Vec<String>,
}

/// The columns of a table after it has grown to hold some events.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Grown {
    /// All of them. New ones follow the old, in each struct too.
    pub fields: Fields,
    /// The full names of those that are new.
    pub added: Vec<String>,
    /// The full names of those whose type is wider.
    pub widened: Vec<String>,
}

/// Where in a table a column is.
#[derive(Clone, Default)]
pub(crate) struct Site {
    /// Its full name, such as `items.element.sku`. That of the row itself is empty.
    pub path: String,
    /// The number of names in the path.
    pub depth: usize,
    /// Whether its type was inferred, so that it takes only what it holds exactly.
    pub is_inferred: bool,
}

impl Site {
    /// The site of a column inside this one.
    pub fn of(&self, field: &Field) -> Self {
        let has_inferred_doc = field.metadata().get(DOC).is_some_and(|doc| doc == INFERRED_DOC);
        Self {
            path: self.path_of(field.name()),
            depth: self.depth + 1,
            is_inferred: self.is_inferred || has_inferred_doc,
        }
    }

    pub fn path_of(&self, name: &str) -> String {
        if self.depth == 0 { name.to_owned() } else { format!("{}.{name}", self.path) }
    }

    pub fn is_among(&self, paths: &[String]) -> bool {
        paths.iter().any(|path| path.eq_ignore_ascii_case(&self.path))
    }
}

/// The columns that a table can still get.
pub(crate) struct Room {
    left: usize,
    /// A struct counts as its members, but may find none. Structs that do find some never use this up.
    structs_left: usize,
    /// Full names in lower case. Iceberg cannot tell the field `a.b` from the member `b` of `a`, and most
    /// engines ignore case.
    taken: HashSet<String>,
}

impl Room {
    pub fn new(fields: &Fields, growth: &Growth, max_columns: usize) -> Self {
        let taken = growth.reserved.iter().map(|name| name.to_lowercase()).collect();
        let mut room = Self { left: max_columns, structs_left: max_columns.saturating_mul(DEPTH_MAX), taken };
        for field in fields {
            room.take(field.name(), field.data_type());
        }
        room
    }

    /// Whether a column of this full name and type can be added.
    pub fn admits(&self, path: &str, kind: &DataType) -> bool {
        let admits_inside = match kind {
            DataType::List(item) => self.admits(&format!("{path}.{}", item.name()), item.data_type()),
            DataType::Struct(_) => self.structs_left > 0,
            _ => true,
        };
        admits_inside && self.left > 0 && !self.is_taken(path)
    }

    pub fn is_taken(&self, path: &str) -> bool {
        self.taken.contains(&path.to_lowercase())
    }

    /// Notes a column. A struct counts as its members, and `_rest` does not count.
    pub fn take(&mut self, path: &str, kind: &DataType) {
        self.taken.insert(path.to_lowercase());
        match kind {
            DataType::Struct(members) => {
                self.structs_left = self.structs_left.saturating_sub(1);
                for member in members {
                    self.take(&format!("{path}.{}", member.name()), member.data_type());
                }
            }
            DataType::List(item) => self.take(&format!("{path}.{}", item.name()), item.data_type()),
            DataType::Map(entries, _) => self.take(path, entries.data_type()),
            _ if path.eq_ignore_ascii_case(REST) => {}
            _ => self.left = self.left.saturating_sub(1),
        }
    }
}
