//! The keys that choose a catalog and reach its files.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderName};
use tailrace_core::settings::Settings;
use tailrace_core::{ErrorKind, Result};
use tailrace_storage::{Access, HadoopConfig, Location, join};

use crate::hive::Hive;
use crate::place::{Kind, Place, http_url};
use crate::pointers::{PointerCatalog, Pointers};
use crate::rest::{Login, Rest};
use crate::sql::{Postgres, SqlPointers, Sqlite};
use crate::{Catalog, Files};

const WAREHOUSE: &str = "warehouse";
const URI: &str = "uri";
const DEFAULT_NAME: &str = "default";
const DEFAULT_TIMEOUT_MS: u64 = 60_000;

/// Which catalog to use, and how to reach it and its tables' files.
#[derive(Clone)]
pub struct CatalogConfig {
    place: Place,
    /// What tells this catalog from others at the same place: its name, or a REST catalog's warehouse.
    name: String,
    /// The URI of the folder for new tables.
    warehouse: Option<String>,
    user: Option<String>,
    password: Option<String>,
    /// Who writes the files, if a name alone says that.
    file_user: Option<String>,
    login: Login,
    timeout: Duration,
    access: Access,
}

impl CatalogConfig {
    /// The SQLite catalog `catalog.db` in a local warehouse.
    pub fn local(warehouse: &Path) -> Self {
        Self::declare(&mut Settings::of([(WAREHOUSE, warehouse.to_string_lossy())]))
    }

    /// Declares and reads the keys of every kind of catalog and storage.
    pub fn declare(settings: &mut Settings) -> Self {
        let help = "The folder for new tables: a local one, `hdfs://` or `s3a://`. For a REST catalog, what the \
                    server calls the warehouse.";
        let warehouse: Option<String> = settings.key(WAREHOUSE, help).alias("catalog.warehouse").optional();
        let help = "The kind of catalog.";
        let key =
            settings.key("catalog", help).alias("catalogType").alias("catalog-type").alias("catalog.type");
        let kind = key
            .shown_default("what `uri` implies, or sqlite")
            .parsed("sqlite, postgresql, rest, hive", Kind::parse);
        let help =
            "Where the catalog is: `jdbc:sqlite:FILE`, `jdbc:postgresql://`, `https://` or `thrift://`.";
        let key = settings.key(URI, help).alias("catalogUri").alias("catalog.uri").secret();
        let stated =
            key.shown_default("`catalog.db` in the warehouse").parsed("text", |text| Ok(Place::parse(text)));
        let help = "The catalog's name within a SQLite or PostgreSQL database. Readers must use the same.";
        let name =
            settings.key("catalogName", help).alias("catalog-name").alias("catalog.name").text(DEFAULT_NAME);
        let user =
            settings.key("user", "The PostgreSQL user.").alias("jdbc.user").alias("catalog.user").optional();
        let key = settings
            .key("password", "That user's password.")
            .alias("jdbc.password")
            .alias("catalog.password");
        let password = key.secret().optional();
        let login = login(settings);
        let help = "The longest that one call to a REST catalog or Hive Metastore may take.";
        let timeout = settings.key("catalogTimeout", help).millis(DEFAULT_TIMEOUT_MS);
        if timeout.is_zero() {
            settings.error("catalogTimeout", "catalogTimeout must be above 0");
        }

        let is_rest = kind == Some(Some(Kind::REST)) || matches!(stated, Some(Ok(Place::Rest(_))));
        let name = if is_rest { warehouse.clone().unwrap_or_default() } else { name };
        let folder = if is_rest { None } else { warehouse };
        // A local warehouse needs the XML only for a table that is elsewhere.
        let is_local =
            folder.as_deref().is_some_and(|text| !text.contains("://") || text.starts_with("file:"));
        let hadoop = HadoopConfig::load(&settings.environment).unwrap_or_else(|why| {
            if !is_local {
                settings.error(WAREHOUSE, why);
            }
            HadoopConfig::default()
        });
        let location = folder.as_deref().map(|text| locate(settings, text, &hadoop));
        let access = Access::declare(settings, hadoop, WAREHOUSE, location.as_ref());
        let place = place(settings, kind.flatten(), stated, location.as_ref());
        let warehouse = location.map(|at| format!("{}{}", at.file_system, at.path.trim_end_matches('/')));
        let file_user = access.file_user(settings);
        Self { place, name, warehouse, user, password, file_user, login, timeout, access }
    }

    /// Names the catalog in one line, without secrets or `#`. [`at`](Self::at) reads it.
    pub fn address(&self) -> String {
        self.place.address(&self.name)
    }

    /// These credentials, for the catalog at an earlier [`address`](Self::address).
    pub fn at(&self, address: &str) -> Result<Self> {
        if address == self.address() {
            return Ok(self.clone());
        }
        let (place, name) = Place::from_address(address).map_err(|why| {
            ErrorKind::Configuration.fatal(format!("cannot open the earlier catalog {address}: {why}"))
        })?;
        Ok(Self { place, name, warehouse: None, ..self.clone() })
    }

    /// Opens the catalog. A SQLite file and the SQL catalogs' own tables are made if they are missing.
    pub fn open(&self) -> Result<Arc<dyn Catalog>> {
        self.connect(true)
    }

    /// Opens the catalog, and makes nothing.
    pub fn open_existing(&self) -> Result<Arc<dyn Catalog>> {
        self.connect(false)
    }

    fn connect(&self, may_create: bool) -> Result<Arc<dyn Catalog>> {
        let (name, warehouse) = (&*self.name, self.warehouse.clone());
        let pointers: Box<dyn Pointers> = match &self.place {
            Place::Sqlite(path) => {
                Box::new(SqlPointers::open(Sqlite::open(path, may_create)?, name, warehouse, may_create)?)
            }
            Place::Postgres(database) => {
                let database = (**database).clone().with_login(self.user.clone(), self.password.clone());
                Box::new(SqlPointers::open(Postgres::new(database), name, warehouse, may_create)?)
            }
            Place::Hive(servers) => {
                let (user, hadoop) = (self.file_user.clone(), self.access.hadoop());
                Box::new(Hive::new(servers.clone(), warehouse, self.timeout, user, hadoop))
            }
            Place::Rest(uri) => {
                return Ok(Arc::new(Rest::open(uri, name, &self.login, self.timeout, self.access.clone())?));
            }
        };
        Ok(Arc::new(PointerCatalog::new(pointers, Files::new(self.access.clone()))))
    }
}

fn login(settings: &mut Settings) -> Login {
    let help = "A REST catalog's OAuth2 client, as `ID:SECRET`.";
    let credential = settings.key("credential", help).alias("catalog.credential").secret().optional();
    let help = "A bearer token for a REST catalog, in place of `credential`.";
    let token = settings.key("token", help).alias("catalog.token").secret().optional();
    let scope = settings.key("scope", "The OAuth2 scope to ask for.").alias("catalog.scope").text("catalog");
    let key =
        settings.key("oauth2ServerUri", "Where to get OAuth2 tokens.").alias("oauth2-server-uri").secret();
    let server = key.shown_default("`v1/oauth/tokens` under `uri`").parsed("text", http_url);
    Login { credential, token, scope, server, headers: headers(settings) }
}

fn headers(settings: &mut Settings) -> HeaderMap {
    let help = "A header for each request to a REST catalog and its OAuth2 server, such as `Polaris-Realm`.";
    let stated = settings.family("headers.<name>", help);
    // Any of them may be a key to the server, whatever it is called.
    if let Some(declaration) = settings.declarations.last_mut() {
        declaration.secret = true;
    }
    let mut headers = HeaderMap::new();
    for (name, text) in stated {
        if let (Ok(name), Ok(value)) = (name.parse::<HeaderName>(), text.parse()) {
            headers.insert(name, value);
        } else {
            let key = format!("headers.{name}");
            settings.error(&key, format!("{key} has a character that an HTTP header cannot hold"));
        }
    }
    headers
}

/// Unlike `hdfs.path`, a warehouse without a scheme is local whatever `fs.defaultFS` says.
fn locate(settings: &mut Settings, text: &str, hadoop: &HadoopConfig) -> Location {
    let local =
        |path: &str| Location { file_system: Location::LOCAL.to_owned(), path: absolute(path.as_ref()) };
    let location = if let Some(rest) = text.strip_prefix("~/") {
        Ok(local(&settings.environment.home().join(rest).to_string_lossy()))
    } else if text.split('/').next().is_some_and(|first| first.contains(':')) {
        Location::parse(text, hadoop).map(|at| if at.is_local() { local(&at.path) } else { at })
    } else {
        Ok(local(text))
    };
    let checked = location.and_then(|at| {
        let why = "its path must be whole and have no ? or #, or readers would not find the files";
        if at.path.contains(['?', '#']) || !at.path.starts_with('/') { Err(why.to_owned()) } else { Ok(at) }
    });
    checked.unwrap_or_else(|why| {
        settings.error(WAREHOUSE, format!("{WAREHOUSE} cannot be used: {why}"));
        local("/")
    })
}

/// A whole path without `.` or `..`, since it goes into the table's metadata for good.
fn absolute(path: &Path) -> String {
    let mut whole = std::path::PathBuf::new();
    for part in std::path::absolute(path).unwrap_or_else(|_| path.to_owned()).components() {
        match part {
            std::path::Component::ParentDir => _ = whole.pop(),
            part => whole.push(part),
        }
    }
    whole.to_string_lossy().into_owned()
}

fn place(
    settings: &mut Settings,
    kind: Option<Kind>,
    stated: Option<Result<Place, String>>,
    warehouse: Option<&Location>,
) -> Place {
    let (key, message) = match (stated, kind, warehouse) {
        (Some(Ok(place)), ..) if kind.is_none_or(|kind| kind == place.kind()) => {
            if let Place::Postgres(database) = &place {
                for name in database.ignored() {
                    settings.warn(URI, format!("the parameter {name} in {URI} has no effect"));
                }
            }
            return place;
        }
        (None, None | Some(Kind::SQLITE), Some(at)) if at.is_local() => {
            return Place::Sqlite(join(&at.path, "catalog.db").into());
        }
        (Some(Ok(place)), ..) => {
            (URI, format!("{URI} is that of a {} catalog, which catalog does not say", place.kind().name))
        }
        (Some(Err(why)), ..) => (URI, format!("{URI} cannot be used: {why}")),
        (None, None | Some(Kind::SQLITE), None) => {
            (WAREHOUSE, format!("{WAREHOUSE} is required, unless {URI} names a catalog"))
        }
        (None, None | Some(Kind::SQLITE), Some(_)) => (
            WAREHOUSE,
            format!("a SQLite catalog must be on the local disk; set {URI} = jdbc:sqlite:/DIR/catalog.db"),
        ),
        (None, Some(kind), _) => {
            ("catalog", format!("a {} catalog needs {URI}, such as {}", kind.name, kind.example))
        }
    };
    settings.error(key, message);
    Place::Sqlite(Default::default())
}
