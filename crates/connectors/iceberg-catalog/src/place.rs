//! Where a catalog is, from its URI.

use std::path::PathBuf;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use reqwest::Url;
use tailrace_net::{Address, DatabaseUrl};
use tailrace_postgres_client::Database;

/// What has a meaning in an address, or to those who add to one.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'#').add(b'%');

/// A kind of catalog, as messages describe it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Kind {
    pub name: &'static str,
    /// The form of its URI.
    pub example: &'static str,
}

#[derive(Clone)]
pub(crate) enum Place {
    Sqlite(PathBuf),
    Postgres(Box<Database>),
    Rest(Url),
    Hive(Vec<Address>),
}

impl Kind {
    pub const SQLITE: Self = Self { name: "SQLite", example: "jdbc:sqlite:/DIR/catalog.db" };
    pub const POSTGRES: Self = Self { name: "PostgreSQL", example: "jdbc:postgresql://HOST/DATABASE" };
    pub const REST: Self = Self { name: "REST", example: "https://HOST:8181" };
    pub const HIVE: Self = Self { name: "Hive", example: "thrift://HOST:9083" };

    /// `None` for a word that leaves the choice to the URI.
    pub fn parse(text: &str) -> Result<Option<Self>, String> {
        match text.to_ascii_lowercase().as_str() {
            "sqlite" => Ok(Some(Self::SQLITE)),
            "postgresql" | "postgres" => Ok(Some(Self::POSTGRES)),
            "rest" => Ok(Some(Self::REST)),
            "hive" | "hms" => Ok(Some(Self::HIVE)),
            "jdbc" | "sql" => Ok(None),
            _ => Err("it must be one of sqlite, postgresql, rest, hive".into()),
        }
    }
}

impl Place {
    /// Reads the URI as Java or PyIceberg would. An error never quotes it.
    pub fn parse(uri: &str) -> Result<Self, String> {
        let is_jdbc = uri.get(..5).is_some_and(|start| start.eq_ignore_ascii_case("jdbc:"));
        let (scheme, rest) = uri[if is_jdbc { 5 } else { 0 }..].split_once(':').unwrap_or_default();
        // SQLAlchemy names its driver after a plus.
        match scheme.split('+').next().unwrap_or_default().to_ascii_lowercase().as_str() {
            "sqlite" => {
                // SQLAlchemy's path follows three slashes, so an absolute one has four.
                let path = rest.strip_prefix(if is_jdbc { "file:" } else { "///" }).unwrap_or(rest);
                let path =
                    path.split('?').next().filter(|path| !path.contains(":memory:")).unwrap_or_default();
                let path = std::path::absolute(path).map_err(|_| "it names no file")?;
                Ok(Self::Sqlite(path.components().collect()))
            }
            "postgresql" | "postgres" => {
                let prefix = if is_jdbc { "jdbc:" } else { "" };
                Database::parse(&format!("{prefix}postgresql:{rest}"))
                    .map(|database| Self::Postgres(database.into()))
            }
            "http" | "https" => match http_url(uri)? {
                url if url.query().is_some() => {
                    Err("it cannot have a ?; use the keys warehouse and token".into())
                }
                url => Ok(Self::Rest(url)),
            },
            "thrift" => tailrace_metastore::parse_uris(uri).map(Self::Hive),
            _ => {
                Err("it must start with jdbc:sqlite:, jdbc:postgresql://, http://, https:// or thrift://"
                    .into())
            }
        }
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Sqlite(_) => Kind::SQLITE,
            Self::Postgres(_) => Kind::POSTGRES,
            Self::Rest(_) => Kind::REST,
            Self::Hive(_) => Kind::HIVE,
        }
    }

    /// The URI without secrets, then a space and the catalog's name if it has one. Channels store this.
    pub fn address(&self, name: &str) -> String {
        let (uri, name) = match self {
            Self::Sqlite(path) => (format!("sqlite:{}", path.display()), name),
            Self::Postgres(database) => (database.to_string(), name),
            Self::Rest(url) => (url.as_str().trim_end_matches('/').to_owned(), name),
            Self::Hive(servers) => {
                let uris: Vec<_> = servers.iter().map(|server| format!("thrift://{server}")).collect();
                (uris.join(","), "")
            }
        };
        let address =
            format!("{} {}", utf8_percent_encode(&uri, ESCAPED), utf8_percent_encode(name, ESCAPED));
        address.trim_end().to_owned()
    }

    pub fn from_address(address: &str) -> Result<(Self, String), String> {
        let (uri, name) = address.split_once(' ').unwrap_or((address, ""));
        let decode = |text| percent_decode_str(text).decode_utf8().map_err(|_| "the address is not UTF-8");
        let mut uri = decode(uri)?;
        if uri.starts_with("postgresql:") {
            uri = DatabaseUrl::text_of_address(&uri).ok_or("the address names no server")?.into();
        }
        Ok((Self::parse(&uri)?, decode(name)?.into_owned()))
    }
}

/// Reads an `http` or `https` URL. An error never quotes it.
pub(crate) fn http_url(text: &str) -> Result<Url, String> {
    match Url::parse(text) {
        Ok(url) if !url.username().is_empty() || url.password().is_some() => {
            Err("it cannot hold a login; use the key credential".into())
        }
        Ok(url) if matches!(url.scheme(), "http" | "https") && url.fragment().is_none() => Ok(url),
        _ => Err("it must look like https://HOST:PORT/PATH".into()),
    }
}
