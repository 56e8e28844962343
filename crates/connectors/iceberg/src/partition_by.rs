//! The `partitionBy` key, such as `hour(ts), bucket(8, client)`.

use std::time::Duration;

use iceberg::spec::{PartitionSpec, Schema, Transform};
use tailrace_iceberg_table::check_writable;

const FORMS: &str = "COLUMN, identity(COLUMN), year(COLUMN), month(COLUMN), day(COLUMN), hour(COLUMN), \
    bucket(N, COLUMN), truncate(N, COLUMN) or void(COLUMN)";

/// How a new table is partitioned.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PartitionBy(pub Vec<Term>);

/// One field of a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Term {
    pub transform: Transform,
    pub column: String,
}

impl PartitionBy {
    /// The error completes "partitionBy is VALUE, but ".
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut depth = 0;
        let terms = text.split(|c| {
            depth += i32::from(c == '(') - i32::from(c == ')');
            c == ',' && depth == 0
        });
        terms.map(|term| Term::parse(term.trim())).collect::<Result<_, _>>().map(Self)
    }

    /// The spec for a table of this schema. The error completes the same sentence.
    pub fn bind(&self, schema: &Schema) -> Result<PartitionSpec, String> {
        let mut builder = PartitionSpec::builder(schema.clone());
        for term in &self.0 {
            let column = &term.column;
            let field =
                schema.field_by_name(column).or_else(|| schema.field_by_name_case_insensitive(column));
            let source = field.and_then(|field| schema.name_by_field_id(field.id));
            let source = source.ok_or_else(|| format!("the table has no column \"{column}\""))?;
            builder = builder.add_partition_field(source, term.field_name(source), term.transform).map_err(
                |cause| format!("{} of {column} is not possible: {}", term.transform, cause.message()),
            )?;
        }
        let spec = builder.build().map_err(|cause| cause.message().to_owned())?;
        check_writable(&spec, schema).map(|()| spec)
    }

    /// The names of its fields, but for those that are a column's.
    pub fn derived_names(&self) -> Vec<String> {
        let names = self.0.iter().map(|term| (term.field_name(&term.column), &term.column));
        names.filter(|(name, column)| name != *column).map(|(name, _)| name).collect()
    }

    /// Whether a table has these partitions.
    pub fn describes(&self, spec: &PartitionSpec, schema: &Schema) -> bool {
        let terms = |spec: &PartitionSpec| -> Vec<_> {
            spec.fields().iter().map(|field| (field.source_id, field.transform)).collect()
        };
        self.bind(schema).is_ok_and(|own| terms(&own) == terms(spec))
    }

    /// How much time one partition covers, if it is by time.
    pub fn time_span(&self) -> Option<Duration> {
        self.0.iter().filter_map(Term::hours).min().map(Duration::from_hours)
    }
}

impl Term {
    fn parse(text: &str) -> Result<Self, String> {
        let malformed = || format!("\"{text}\" is none of {FORMS}");
        let (function, arguments) = match text.split_once('(') {
            Some((function, rest)) => (function.trim(), rest.strip_suffix(')').ok_or_else(malformed)?),
            None => ("identity", text),
        };
        let arguments: Vec<&str> = arguments.split(',').map(str::trim).collect();
        let number = |text: &str| text.parse::<i32>().ok().filter(|n| *n > 0).map(i32::cast_unsigned);
        let (width, column) = match arguments[..] {
            [column] => (None, column),
            // Spark takes the two in either order.
            [first, second] if number(first).is_some() => (number(first), second),
            [first, second] if number(second).is_some() => (number(second), first),
            _ => return Err(malformed()),
        };
        let transform = match (function.to_ascii_lowercase().trim_end_matches('s'), width) {
            ("identity", None) => Transform::Identity,
            ("year", None) => Transform::Year,
            ("month", None) => Transform::Month,
            ("day" | "date", None) => Transform::Day,
            ("hour" | "date_hour", None) => Transform::Hour,
            ("void", None) => Transform::Void,
            ("bucket", Some(count)) => Transform::Bucket(count),
            ("truncate", Some(width)) => Transform::Truncate(width),
            _ => return Err(malformed()),
        };
        match column.trim_matches(['`', '"']) {
            "" => Err(malformed()),
            column => Ok(Self { transform, column: column.to_owned() }),
        }
    }

    /// The length of its period, if its column must be a time.
    pub fn hours(&self) -> Option<u64> {
        match self.transform {
            Transform::Hour => Some(1),
            Transform::Day => Some(24),
            Transform::Month => Some(30 * 24),
            Transform::Year => Some(365 * 24),
            _ => None,
        }
    }

    /// The name that Iceberg's Java library would give it, with `_` for what a manifest cannot hold.
    fn field_name(&self, source: &str) -> String {
        let start = if source.starts_with(|c: char| c.is_ascii_digit()) { "_" } else { "" };
        let source = start.to_owned() + &source.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        match self.transform {
            Transform::Identity => source,
            Transform::Bucket(_) => format!("{source}_bucket"),
            Transform::Truncate(_) => format!("{source}_trunc"),
            Transform::Void => format!("{source}_null"),
            time => format!("{source}_{time}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_spelling() {
        let terms = PartitionBy::parse("Hours(ts),bucket(8, client) , truncate(path, 4), `a b`").unwrap().0;
        let shown: Vec<_> = terms.iter().map(|term| format!("{} {}", term.transform, term.column)).collect();
        assert_eq!(shown, ["hour ts", "bucket[8] client", "truncate[4] path", "identity a b"]);
    }

    #[test]
    fn refuses_what_is_no_transform() {
        for text in ["week(ts)", "bucket(client)", "bucket(0, a)", "hour(2, ts)", "hour(ts", "a,,b", "day()"]
        {
            assert!(PartitionBy::parse(text).unwrap_err().contains("is none of"), "{text}");
        }
    }
}
