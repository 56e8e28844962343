//! The `partitionBy` key, such as `hour(ts), bucket(8, client)`.

mod term;

use std::time::Duration;

use iceberg::spec::{PartitionSpec, Schema};
use tailrace_iceberg_table::check_writable;
pub(crate) use term::Term;

/// How a table is partitioned.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PartitionBy(pub Vec<Term>);

impl PartitionBy {
    /// The error completes "partitionBy is VALUE, but ".
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.trim() == "()" { Ok(Self::default()) } else { Term::parse_list(text).map(Self) }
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

    /// How much time one partition covers, if it is by time.
    pub fn time_span(&self) -> Option<Duration> {
        self.0.iter().filter_map(Term::hours).min().map(Duration::from_hours)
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
