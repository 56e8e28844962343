//! Applying an edit of `schema` or `partitionBy` to a table that exists.
//!
//! A key that differs from its table need not have been edited: someone may have altered the table, another agent
//! may have a newer configuration, or the two may always have differed. So a sink stores what its keys were when it
//! last used each table, and applies only the difference between that and the keys. An unedited sink changes nothing.
//!
//! The table records the last edit too, in the commit that applies it. That keeps a second agent, or the same one after
//! a crash, from applying it again. It is also all that a sink with a new channel can compare its keys with. Such keys
//! may be the older ones, so that sink takes the table back to nothing that it has had before.

mod columns;
mod partitions;

use std::collections::{BTreeMap, HashMap, HashSet};

use iceberg::arrow::schema_to_arrow_schema;
use iceberg::spec::{NestedFieldRef, Schema, TableMetadata};
use serde::{Deserialize, Serialize};
use tailrace_core::sink::{Changes, Recorder, State, values_under};
use tailrace_core::stored::Stored;
use tailrace_core::{ErrorKind, Result, printable};
use tailrace_iceberg_table::{Alteration, Table};
use tailrace_rows::parse_schema;

use self::columns::Refusal;
use crate::blueprint::to_fields;
use crate::columns::growth_of;
use crate::config::Config;
use crate::partition_by::PartitionBy;
use crate::statement::{Evidence, Statement};

/// The sink's state has each statement once, under this and a number.
const STATEMENT_PREFIX: &str = "statement:";
/// It has the number of each table's statement under this and the table's name.
const TABLE_PREFIX: &str = "stated:";

#[derive(Serialize, Deserialize)]
struct Number(u64);

impl Stored for Number {
    const NAME: &'static str = "number of a statement";
    const VERSION: u8 = 1;
}

/// What a sink's keys were when it last used each table.
#[derive(Default)]
pub(crate) struct Edits {
    statements: BTreeMap<u64, Statement>,
    tables: HashMap<String, u64>,
    /// Removes the statements that no table has any more.
    unused: Changes,
    /// The tables that this instance has dealt with.
    done: HashSet<String>,
}

/// What an edit does to a table.
#[derive(Default)]
struct Plan {
    alteration: Alteration,
    /// What changes, in words.
    steps: Vec<String>,
    /// Where the table does not follow the edit, though that is no reason to refuse it.
    notes: Vec<String>,
}

impl Edits {
    /// Takes up what a sink's state has of that. `written` are the tables that the sink has ever committed to.
    pub fn remember<'a>(
        &mut self,
        state: &State,
        written: impl Iterator<Item = &'a String>,
        now: &Statement,
        recorder: &mut dyn Recorder,
    ) -> Result<()> {
        let tables = values_under::<Number>(state, TABLE_PREFIX)?;
        self.tables = tables.into_iter().map(|(name, number)| (name.to_owned(), number.0)).collect();
        let used: HashSet<_> = self.tables.values().collect();
        for (number, statement) in values_under(state, STATEMENT_PREFIX)? {
            match number.parse().ok().filter(|number| used.contains(number)) {
                Some(number) => _ = self.statements.insert(number, statement),
                None => _ = self.unused.insert(format!("{STATEMENT_PREFIX}{number}"), None),
            }
        }
        // The first release stored no statement, so the keys count as unedited. They are stored at once, or a table that
        // gets no event before they are edited would miss that edit.
        let unknown = written.map(String::as_str).filter(|name| !self.tables.contains_key(*name));
        self.store(&Vec::from_iter(unknown), now, recorder)
    }

    /// Alters a table as far as the keys have been edited, and warns where it still differs from them. A refusal is a
    /// [`ErrorKind::Configuration`], and changes nothing.
    pub fn apply(
        &mut self,
        name: &str,
        table: &Table,
        config: &Config,
        recorder: &mut dyn Recorder,
    ) -> Result<()> {
        if self.done.contains(name) {
            return Ok(());
        }
        let now = &config.blueprint.statement;
        let own = self.tables.get(name).and_then(|number| self.statements.get(number));
        let (mut steps, mut notes) = (Vec::new(), Vec::new());
        table.alter(|table| {
            let plan =
                plan(table, own, config).map_err(|why| ErrorKind::Configuration.fatal(printable(why)))?;
            // An attempt whose reply was lost leaves nothing to do for the next.
            if !(plan.steps.is_empty() && plan.notes.is_empty()) {
                (steps, notes) = (plan.steps, plan.notes);
            }
            Ok(plan.alteration)
        })?;
        if !steps.is_empty() {
            tracing::info!("altered table {name} as the edited keys ask: {}", printable(steps.join("; ")));
        }
        for warning in notes.into_iter().chain(differences(&table.loaded().metadata, now)) {
            tracing::warn!("table {name}: {}", printable(warning));
        }
        self.store(&[name], now, recorder)?;
        self.done.insert(name.to_owned());
        Ok(())
    }

    /// Notes that the sink has used these tables with these keys.
    fn store(&mut self, names: &[&str], now: &Statement, recorder: &mut dyn Recorder) -> Result<()> {
        let known =
            self.statements.iter().find(|(_, statement)| *statement == now).map(|(number, _)| *number);
        let number = known.unwrap_or_else(|| self.statements.keys().next_back().map_or(0, |last| last + 1));
        if names.iter().all(|name| known.is_some() && self.tables.get(*name) == Some(&number)) {
            return Ok(());
        }
        let mut changes = std::mem::take(&mut self.unused);
        for name in names {
            changes.insert(format!("{TABLE_PREFIX}{name}"), Some(Number(number).to_bytes()?));
        }
        if known.is_none() {
            changes.insert(format!("{STATEMENT_PREFIX}{number}"), Some(now.to_bytes()?));
        }
        recorder.record(changes)?;
        self.statements.insert(number, now.clone());
        self.tables.extend(names.iter().map(|name| ((*name).to_owned(), number)));
        Ok(())
    }
}

/// The columns that the table would have after an edit, if they would change, or why the edit would be refused. It goes
/// by the keys that the table records, since only a running sink has its state.
pub(crate) fn foresee(table: &TableMetadata, config: &Config) -> Result<Option<Schema>, String> {
    Ok(plan(table, None, config)?.alteration.schema)
}

/// `own` is what the keys were when the sink last used the table. The error says why the edit is refused.
fn plan(table: &TableMetadata, own: Option<&Statement>, config: &Config) -> Result<Plan, String> {
    let Config { blueprint, mapping, .. } = config;
    let (now, recorded, mut plan) = (&blueprint.statement, Statement::of(table), Plan::default());
    let (before, evidence) = match (own, &recorded) {
        (Some(own), _) => (own, Evidence::Own),
        (None, Some(recorded)) => (recorded, Evidence::Table),
        (None, None) => return Ok(plan),
    };
    let is_edited = |key: fn(&Statement) -> &String| {
        key(before) != key(now) && recorded.as_ref().is_none_or(|recorded| key(recorded) != key(now))
    };
    let mut next = recorded.clone().unwrap_or_else(|| now.clone());
    let (edits_columns, edits_partitions) = (is_edited(|it| &it.schema), is_edited(|it| &it.partition_by));

    if !edits_columns && !edits_partitions {
        return Ok(plan);
    }
    // Keys that were meant for another table must not alter this one.
    let known = schema_to_arrow_schema(table.current_schema()).map_err(|cause| cause.to_string())?;
    blueprint.suits(mapping, &growth_of(blueprint, table), known.fields())?;

    let (mut earlier, mut stated) = (Vec::new(), Vec::new());
    if edits_columns {
        next.schema.clone_from(&now.schema);
        if let Some(columns) = columns_of(now) {
            (earlier, stated) = (columns_of(before).unwrap_or_default(), columns);
        }
    }
    // A new table would get these too, so the keys may rely on them.
    let mut of_headers = mapping.missing_header_columns(&known);
    if let Ok(schema) = parse_schema(&now.schema) {
        let unstated = mapping.missing_header_columns(&schema);
        of_headers.retain(|column| unstated.contains(column));
    }
    stated.extend(to_fields(&of_headers.into())?);
    let restated = columns::restate(table, &earlier, &stated, evidence).map_err(|Refusal { why, remedy }| {
        format!("the edit of schema cannot be applied: {why}. You can {remedy}, undo the edit, or name a new table")
    })?;
    (plan.alteration.schema, plan.steps, plan.notes) = (restated.schema, restated.steps, restated.notes);

    if edits_partitions {
        next.partition_by.clone_from(&now.partition_by);
        match partitions_of(now) {
            // Only its spelling has changed.
            same if same == partitions_of(before) => {}
            Some(stated) => {
                let schema = plan.alteration.schema.as_ref().unwrap_or(table.current_schema());
                plan.alteration.spec =
                    partitions::restate(table, schema, &stated, evidence).map_err(|why| {
                        format!(
                            "the edit of partitionBy cannot be applied: {why}; mend the key, or undo the edit"
                        )
                    })?;
            }
            None if evidence == Evidence::Own && !table.default_partition_spec().is_unpartitioned() => {
                plan.notes.push(
                    "it keeps its partitions without partitionBy; to end them, set partitionBy = ()".into(),
                );
            }
            None => {}
        }
        if plan.alteration.spec.is_some() {
            plan.steps.push(format!("new rows are partitioned by {}", now.partition_by));
        }
    }

    if !plan.steps.is_empty() || evidence == Evidence::Own {
        plan.alteration.properties = next.properties().into();
    }
    Ok(plan)
}

/// Says where a table is not as the keys describe it.
fn differences(table: &TableMetadata, now: &Statement) -> Vec<String> {
    let advice = |key: &str| {
        format!(
            "The sink follows the table, since only an edit of {key} alters it. Change the key to match, or to have \
             all of it applied, run the sink once without the key and then put it back"
        )
    };
    let mut warnings = Vec::new();
    if let Some(stated) = columns_of(now) {
        let how = match columns::restate(table, &[], &stated, Evidence::Own) {
            Ok(restated) if restated.steps.is_empty() => None,
            Ok(restated) => Some(format!("as it lacks these changes: {}", restated.steps.join("; "))),
            Err(refusal) => Some(format!("as {}", refusal.why)),
        };
        warnings.extend(how.map(|how| format!("it differs from schema, {how}. {}", advice("schema"))));
    }
    if let Some(stated) = partitions_of(now)
        && !matches!(partitions::restate(table, table.current_schema(), &stated, Evidence::Own), Ok(None))
    {
        warnings.push(format!("its partitions are not those of partitionBy. {}", advice("partitionBy")));
    }
    warnings
}

fn columns_of(statement: &Statement) -> Option<Vec<NestedFieldRef>> {
    to_fields(parse_schema(&statement.schema).ok()?.fields()).ok()
}

fn partitions_of(statement: &Statement) -> Option<PartitionBy> {
    PartitionBy::parse(&statement.partition_by).ok()
}
