//! A catalog in one SQLite file, which several processes may share.
//!
//! The file keeps SQLite's rollback journal, so it alone is the whole catalog, and a reader needs no
//! right to write beside it. Each statement opens the file anew, and so notices if it was replaced.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, OpenFlags, params_from_iter};
use tailrace_core::{Context, Error, ErrorKind, Result};
use tailrace_storage::{Local, Storage};

use super::Database;
use crate::CommitError;

/// How long a statement waits for another process to let go of the file.
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Sqlite {
    path: PathBuf,
}

impl Sqlite {
    /// With `may_create` set, makes the file and its folder if they are missing.
    pub fn open(path: &Path, may_create: bool) -> Result<Self> {
        let sqlite = Self { path: path.to_owned() };
        if !path.try_exists().context(|| format!("cannot look at {}", path.display()))? {
            if !may_create {
                return Err(ErrorKind::NotFound.fatal(format!(
                    "there is no catalog at {}; a sink creates it when it starts",
                    path.display()
                )));
            }
            Local::os().create_dir(&path.parent().unwrap_or(path).to_string_lossy())?;
            // Not by other means: closing any descriptor of the file would drop this process's locks on it.
            Connection::open(path).map_err(|cause| sqlite.explain(&cause))?;
        }
        Ok(sqlite)
    }

    fn connect(&self) -> rusqlite::Result<Connection> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(&self.path, flags)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        Ok(connection)
    }

    /// A connection on which the statement has run, and only its commit is left.
    fn stage(&self, sql: &str, values: &[&str]) -> rusqlite::Result<(Connection, usize)> {
        let connection = self.connect()?;
        // Deleting the journal is the commit, and only EXTRA syncs the folder after that.
        connection.execute_batch("PRAGMA synchronous = EXTRA; BEGIN IMMEDIATE")?;
        let changed = connection.execute(&numbered(sql), params_from_iter(values))?;
        Ok((connection, changed))
    }

    fn explain(&self, cause: &rusqlite::Error) -> Error {
        let advice = if is_busy(cause) { "; another program keeps a transaction open on it" } else { "" };
        ErrorKind::Other.retry(format!("cannot use the catalog {}: {cause}{advice}", self.path.display()))
    }
}

impl Database for Sqlite {
    const COLUMNS: &str = "SELECT name FROM pragma_table_info('iceberg_tables')";

    fn query(&self, sql: &str, values: &[&str]) -> Result<Vec<Vec<String>>> {
        let query = || {
            let connection = self.connect()?;
            let mut statement = connection.prepare(&numbered(sql))?;
            let width = statement.column_count();
            let rows = statement.query_map(params_from_iter(values), |row| {
                (0..width)
                    .map(|index| row.get::<_, Option<String>>(index).map(Option::unwrap_or_default))
                    .collect()
            })?;
            rows.collect::<rusqlite::Result<_>>()
        };
        query().map_err(|cause| self.explain(&cause))
    }

    fn execute(&self, sql: &str, values: &[&str]) -> Result<u64, CommitError> {
        let (connection, changed) =
            self.stage(sql, values).map_err(|cause| CommitError::Failed(self.explain(&cause)))?;
        match connection.execute_batch("COMMIT") {
            Ok(()) => Ok(changed as u64),
            Err(cause) if is_busy(&cause) => Err(CommitError::Failed(self.explain(&cause))),
            Err(cause) => Err(CommitError::Unknown(self.explain(&cause))),
        }
    }
}

/// To SQLite `$4` is a name, which it would number by its place in the statement.
fn numbered(sql: &str) -> String {
    sql.replace('$', "?")
}

fn is_busy(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
}
