//! A catalog in PostgreSQL.

use parking_lot::Mutex;
use tailrace_core::Result;
use tailrace_postgres_client::Connection;
use tokio_postgres::error::Severity;
use tokio_postgres::types::ToSql;

use super::Database;
use crate::{CommitError, wait};

/// The channel drops events once their commit is answered, so the answer must wait for the disk.
const DURABLE: &str = "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

pub(crate) struct Postgres {
    database: tailrace_postgres_client::Database,
    /// Taken for each call, and put back only after one that succeeded.
    idle: Mutex<Option<Connection>>,
}

impl Postgres {
    pub fn new(database: tailrace_postgres_client::Database) -> Self {
        Self { database, idle: Mutex::default() }
    }

    async fn connection(&self) -> Result<Connection> {
        let kept = self.idle.lock().take();
        if let Some(connection) = kept.filter(|connection| !connection.is_closed()) {
            return Ok(connection);
        }
        let connection = self.database.connect().await?;
        self.database.call("cannot connect", connection.batch_execute(DURABLE)).await?;
        Ok(connection)
    }
}

impl Database for Postgres {
    const COLUMNS: &str =
        "SELECT attname::text FROM pg_attribute WHERE attrelid = to_regclass('iceberg_tables')";

    fn query(&self, sql: &str, values: &[&str]) -> Result<Vec<Vec<String>>> {
        wait(async {
            let (connection, doing) = (self.connection().await?, "cannot read the catalog");
            let rows = self.database.call(doing, connection.query(sql, &parameters(values))).await?;
            *self.idle.lock() = Some(connection);
            let texts = rows.iter().map(|row| {
                (0..row.len())
                    .map(|index| row.try_get::<_, Option<String>>(index).map(Option::unwrap_or_default))
                    .collect()
            });
            texts.collect::<Result<_, _>>().map_err(|cause| self.database.explain(doing, &cause))
        })?
    }

    fn execute(&self, sql: &str, values: &[&str]) -> Result<u64, CommitError> {
        let outcome = wait(async {
            let (database, doing) = (&self.database, "cannot change the catalog");
            let connection = self.connection().await.map_err(CommitError::Failed)?;
            // This finds a dead connection while the outcome is still certain.
            let statement =
                database.call(doing, connection.prepare(sql)).await.map_err(CommitError::Failed)?;
            let answer = database.attempt(doing, connection.execute(&statement, &parameters(values))).await;
            let changed = answer.map_err(CommitError::Unknown)?.map_err(|cause| {
                let kind = if is_refusal(&cause) { CommitError::Failed } else { CommitError::Unknown };
                kind(database.explain(doing, &cause))
            })?;
            *self.idle.lock() = Some(connection);
            Ok(changed)
        });
        outcome.map_err(CommitError::Failed)?
    }
}

fn parameters<'a>(values: &'a [&'a str]) -> Vec<&'a (dyn ToSql + Sync)> {
    values.iter().map(|value| value as _).collect()
}

/// Whether the server rolled the statement back. One that ends the session may have committed first, and
/// a pooler reports a lost server in class 08.
fn is_refusal(error: &tokio_postgres::Error) -> bool {
    error.as_db_error().is_some_and(|answer| {
        let code = answer.code().code();
        answer.parsed_severity() == Some(Severity::Error) && !code.starts_with("08") && code != "40003"
    })
}
