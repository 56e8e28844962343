//! PostgreSQL: rows go in by COPY, inside a savepoint.

mod describe;
mod dialect;

use std::convert::identity;
use std::pin::pin;

use bytes::Bytes;
pub use dialect::Postgres;
use futures::SinkExt;
use futures::future::try_join;
use tailrace_core::Result;
use tailrace_net::runtime;
use tailrace_postgres_client::{Connection, Database, describe, is_row_fault};
use tokio_postgres::SimpleQueryMessage;

use crate::dialect::Dialect;
use crate::name::Name;
use crate::session::{Refusal, SILENCE_SECONDS, Session};
use crate::table::Table;

/// A deferred constraint would fail at the commit, when the row at fault can no longer be left out.
/// Each write releases the savepoint before it and sets its own, which saves a round trip at its end.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET CONSTRAINTS ALL IMMEDIATE; SAVEPOINT chunk;";
/// The server reads a whole message of a COPY before it parses any of it.
const MESSAGE_BYTES: usize = 128 << 10;
/// Where the rows of an upsert wait, since COPY cannot update.
const STAGE: &str = "pg_temp.tailrace_stage";

pub struct PostgresSession {
    database: Database,
    connection: Connection,
    in_transaction: bool,
    has_stage: bool,
}

/// The statements that write rows: one before the COPY, the COPY, and one after.
#[derive(Default)]
struct Script {
    before: String,
    copy: Option<String>,
    after: Option<String>,
}

impl PostgresSession {
    pub fn open(database: &Database) -> Result<Self> {
        let connection = runtime()?.block_on(database.connect())?;
        let session =
            Self { database: database.clone(), connection, in_transaction: false, has_stage: false };
        // The channel deletes events once a commit returns, so it must have reached the server's disk.
        let settings = format!(
            "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'; \
             SET idle_in_transaction_session_timeout = '{SILENCE_SECONDS}s'; SET tcp_keepalives_idle = {SILENCE_SECONDS}; \
             SET tcp_keepalives_interval = 10"
        );
        session.run("cannot set the session up", &settings)?;
        Ok(session)
    }

    fn run(&self, doing: &str, sql: &str) -> Result<Vec<SimpleQueryMessage>> {
        runtime()?.block_on(self.database.call(doing, self.connection.simple_query(sql)))
    }

    /// What must come before the next statement for it to be in a transaction.
    fn begin(&mut self) -> &'static str {
        if std::mem::replace(&mut self.in_transaction, true) { "" } else { BEGIN }
    }

    fn stage(&mut self, table: &Table) -> Result<()> {
        if !std::mem::replace(&mut self.has_stage, true) {
            let all = table.list(&(0..table.columns.len()).collect::<Vec<_>>(), identity);
            let sql = format!(
                "CREATE TABLE {STAGE} AS SELECT {all} FROM {} WITH NO DATA; \
                 ALTER TABLE {STAGE} ADD tailrace_order bigint GENERATED ALWAYS AS IDENTITY (CACHE 10000)",
                Postgres.spell(&table.name)
            );
            self.execute("cannot create the temporary table for upserts", &sql)?;
        }
        Ok(())
    }
}

impl Script {
    fn new(table: &Table, columns: &[usize], rows: &[u8]) -> Self {
        let (name, names) = (Postgres.spell(&table.name), table.list(columns, identity));
        let Some(key) = &table.upsert else {
            if columns.is_empty() {
                // COPY needs a column. Each row is a bare line feed.
                let after = format!("INSERT INTO {name} SELECT FROM generate_series(1, {});", rows.len());
                return Self { after: Some(after), ..Self::default() };
            }
            return Self { copy: Some(format!("COPY {name} ({names}) FROM STDIN")), ..Self::default() };
        };
        let others: Vec<_> = columns.iter().copied().filter(|at| !key.contains(at)).collect();
        let changes = table.list(&others, |name| format!("{name} = EXCLUDED.{name}"));
        let action = if others.is_empty() { "NOTHING".into() } else { format!("UPDATE SET {changes}") };
        let key = table.list(key, identity);
        Self {
            before: format!("TRUNCATE {STAGE};"),
            copy: Some(format!("COPY {STAGE} ({names}) FROM STDIN")),
            // One statement may not touch a row twice, so only the last for each key goes in.
            after: Some(format!(
                "INSERT INTO {name} ({names}) SELECT DISTINCT ON ({key}) {names} FROM {STAGE} \
                 ORDER BY {key}, tailrace_order DESC ON CONFLICT ({key}) DO {action};"
            )),
        }
    }

    async fn run(
        &self,
        connection: &Connection,
        begin: &str,
        mut rows: Bytes,
    ) -> Result<(), tokio_postgres::Error> {
        let before = format!("{begin}RELEASE chunk;{}SAVEPOINT chunk", self.before);
        let before = connection.batch_execute(&before);
        if let Some(copy) = &self.copy {
            // Both go out at once and in this order, and no row is sent until both have succeeded.
            let mut input = pin!(try_join(before, connection.copy_in(copy)).await?.1);
            while !rows.is_empty() {
                input.feed(rows.split_to(rows.len().min(MESSAGE_BYTES))).await?;
            }
            input.finish().await?;
        } else {
            before.await?;
        }
        match &self.after {
            Some(after) => connection.batch_execute(after).await,
            None => Ok(()),
        }
    }
}

impl Session for PostgresSession {
    fn describe(&mut self, name: &Name) -> Result<Option<Table>> {
        describe::table(self, name)
    }

    fn execute(&mut self, doing: &str, sql: &str) -> Result<u64> {
        let sql = format!("{}{sql}", self.begin());
        match self.run(doing, &sql)?.last() {
            Some(SimpleQueryMessage::CommandComplete(rows)) => Ok(*rows),
            _ => Ok(0),
        }
    }

    fn query(&mut self, doing: &str, sql: &str) -> Result<Vec<Vec<String>>> {
        let sql = format!("{}{sql}", self.begin());
        let rows = self.run(doing, &sql)?.into_iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|at| row.get(at).unwrap_or("").into()).collect())
            }
            _ => None,
        });
        Ok(rows.collect())
    }

    fn write(&mut self, table: &Table, columns: &[usize], rows: Bytes) -> Result<Refusal> {
        if table.upsert.is_some() {
            self.stage(table)?;
        }
        let (script, begin) = (Script::new(table, columns, &rows), self.begin());
        let writing = script.run(&self.connection, begin, rows);
        let doing = format!("cannot write to {}", table.name);
        match runtime()?.block_on(self.database.attempt(&doing, writing))? {
            Ok(()) => Ok(None),
            Err(cause) if is_row_fault(&cause) => {
                self.run(&doing, "ROLLBACK TO chunk")?;
                // A required column that was added since the sink connected. It connects again to learn of it.
                if let Some(name) = cause.as_db_error().and_then(|answer| answer.column())
                    && !table.columns.iter().any(|column| column.field.name() == name)
                    && self.describe(&table.name)?.is_some_and(|now| now.columns.len() > table.columns.len())
                {
                    return Err(self.database.explain(&doing, &cause));
                }
                Ok(Some(describe(&cause).into()))
            }
            Err(cause) => Err(self.database.explain(&doing, &cause)),
        }
    }

    fn commit(&mut self) -> Result<()> {
        if std::mem::take(&mut self.in_transaction) {
            self.run("cannot commit", "COMMIT")?;
        }
        Ok(())
    }

    fn ping(&mut self) -> Result<()> {
        self.run("the connection was lost", "SELECT").map(drop)
    }
}
