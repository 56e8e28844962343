//! The keys that name a database, and the choice of server that follows from them.

use std::fmt;

use tailrace_core::Result;
use tailrace_core::settings::Settings;
use tailrace_net::DatabaseUrl;
use tailrace_postgres_client::Database;

use crate::dialect::Dialect;
use crate::session::Session;
use crate::{mysql, postgres};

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
        let mut url = DatabaseUrl::parse(text)?;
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
