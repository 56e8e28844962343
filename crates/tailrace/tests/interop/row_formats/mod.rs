//! What other people's programs write, parsed by the `iceberg` sink and read back by PyIceberg.

mod java_logs;
mod messages;
mod nginx;

use serde_json::Value;
use tailrace_testkit::iceberg::{Reader, TABLE, Table, config};
use tailrace_testkit::{Agent, Result, amend};

/// The reference flow into a new table, with these keys of the sink and these other lines.
fn agent(sink_keys: &str, changes: &str) -> Result<Agent> {
    Agent::new(amend(&config(&format!("schema\n{sink_keys}")), changes))
}

/// The table's rows in order of the column `by`, without their nulls.
fn rows(agent: &Agent, by: &str) -> Result<Vec<Value>> {
    let mut rows = Table::sqlite(agent.path("warehouse"), TABLE).rows(Reader::Python)?;
    for row in rows.iter_mut().filter_map(Value::as_object_mut) {
        row.retain(|_, value| !value.is_null());
    }
    rows.sort_by_key(|row| row[by].to_string());
    Ok(rows)
}
