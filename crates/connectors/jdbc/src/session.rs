//! What differs between the servers.

use std::fmt;

use arrow_array::ArrayRef;
use bytes::Bytes;
use tailrace_core::Result;
use tailrace_core::settings::Settings;
use tailrace_postgres_client::{Database, Url};

use crate::name::{Name, Part};
use crate::table::Table;
use crate::{mysql, postgres};

/// A connection. A statement opens a transaction if none is open, and any error ends the session's use.
pub trait Session: Send {
    /// The columns and keys of a table, if it exists.
    fn describe(&mut self, name: &Name) -> Result<Option<Table>>;

    /// Runs a statement and returns how many rows it changed. `doing` reads like `cannot move the marker`.
    fn execute(&mut self, doing: &str, sql: &str) -> Result<u64>;

    /// Runs a query and returns its rows as text, with a null as an empty string.
    fn query(&mut self, doing: &str, sql: &str) -> Result<Vec<Vec<String>>>;

    /// Writes all of `rows`, which hold values for `columns`. If one of them is at fault it writes
    /// none and says why, and the transaction goes on.
    fn write(&mut self, table: &Table, columns: &[usize], rows: Bytes) -> Result<Refusal>;

    /// Commits the open transaction, if there is one.
    fn commit(&mut self) -> Result<()>;

    /// Shows the server that the sink is alive. See [`SILENCE_SECONDS`].
    fn ping(&mut self) -> Result<()>;
}

/// Why rows were refused, if they were.
pub type Refusal = Option<String>;

/// The server is asked to end a session that is silent for this long, so that the locks of an agent
/// whose host lost power do not block the next.
pub const SILENCE_SECONDS: u64 = 90;

/// How a server spells things.
pub trait Dialect: Sync {
    /// An identifier, exactly as given.
    fn quote(&self, name: &str) -> String;

    /// A string constant.
    fn literal(&self, text: &str) -> String;

    /// The name that the server stores for a part as it was written.
    fn stored(&self, part: &Part) -> String;

    /// Appends one row in the form that [`Session::write`] takes.
    fn encode(&self, columns: &[&ArrayRef], row: usize, out: &mut Vec<u8>);

    /// The statement that makes the table of markers.
    fn create_markers(&self, table: &str) -> String;

    /// What follows an INSERT of a marker so that one already there is kept.
    fn keep_existing(&self) -> &'static str;

    /// A table's name for a statement.
    fn spell(&self, name: &Name) -> String {
        let parts = name.schema.iter().chain([&name.table]).map(|part| self.quote(&self.stored(part)));
        parts.collect::<Vec<_>>().join(".")
    }
}

/// A database and its login. It prints as an address with no secret in it.
#[derive(Clone)]
pub enum Server {
    Postgres(Box<Database>),
    MySql(Box<mysql::Database>),
}

impl Server {
    /// Declares and reads `url`, `user` and `password`.
    pub fn declare(settings: &mut Settings) -> Option<Self> {
        let help = "`jdbc:postgresql://host/database`, `jdbc:mysql://...` or `jdbc:mariadb://...`.";
        let url: Option<String> = settings.key("url", help).secret().needed().optional();
        let user: Option<String> =
            settings.key("user", "The user, unless `url` has one.").alias("username").optional();
        let password = settings.key("password", "The user's password.").secret().optional();
        settings.no_effect("driver", "the scheme of url chooses the driver");
        let server = Self::parse(&url?, user, password).map_err(|why| _ = settings.error("url", why)).ok()?;
        let ignored = match &server {
            Self::Postgres(database) => database.ignored(),
            Self::MySql(database) => &database.ignored,
        };
        if !ignored.is_empty() {
            settings
                .warn("url", format!("these parameters of the URL have no effect: {}", ignored.join(", ")));
        }
        Some(server)
    }

    fn parse(text: &str, user: Option<String>, password: Option<String>) -> Result<Self, String> {
        let mut url = Url::parse(text)?;
        if user.is_none() && url.parameters.iter().all(|(name, _)| name != "user") {
            return Err("user is required, since the URL names none".into());
        }
        match url.scheme.as_str() {
            "postgresql" | "postgres" => {
                Ok(Self::Postgres(Database::parse(text)?.with_login(user, password).into()))
            }
            "mysql" | "mariadb" => {
                let login = [("user", user), ("password", password)];
                url.parameters
                    .extend(login.into_iter().filter_map(|(name, value)| Some((name.into(), value?))));
                Ok(Self::MySql(mysql::Database::read(url)?.into()))
            }
            _ => Err("the URL must start with jdbc:postgresql://, jdbc:mysql:// or jdbc:mariadb://".into()),
        }
    }

    pub fn connect(&self) -> Result<Box<dyn Session>> {
        Ok(match self {
            Self::Postgres(database) => Box::new(postgres::PostgresSession::open(database)?),
            Self::MySql(database) => Box::new(mysql::MySqlSession::open(database)?),
        })
    }

    pub fn dialect(&self) -> &'static dyn Dialect {
        match self {
            Self::Postgres(_) => &postgres::Postgres,
            Self::MySql(_) => &mysql::MySql,
        }
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Postgres(database) => database.fmt(f),
            Self::MySql(database) => f.write_str(&database.address),
        }
    }
}

/// Appends `bytes` in hexadecimal.
pub fn hex(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend(
        bytes
            .iter()
            .flat_map(|byte| [byte >> 4, byte & 15])
            .map(|digit| b"0123456789abcdef"[usize::from(digit)]),
    );
}
