//! A catalog in the Hive Metastore, versions 3.1 and 4.0: lock, compare, alter.
//!
//! The numbers of fields and exceptions are those of `hive_metastore.thrift`.

mod lock;
mod table;

use std::collections::BTreeMap;
use std::time::Duration;

use iceberg::TableIdent;
use lock::Lock;
use tailrace_core::{ErrorKind, Result};
use tailrace_metastore::{Answer, CallError, Client, Struct, Value};
use tailrace_net::Address;
use tailrace_storage::{HadoopConfig, join};

use crate::folders::flag;
use crate::pointers::Pointers;
use crate::{CommitError, Loaded, TableError};

/// The table property with which Java's client commits without the lock.
const LOCK_ENABLED: &str = "engine.hive.lock-enabled";
/// The key of Hadoop's XML that stands for that property in a table without it.
const HADOOP_LOCK_ENABLED: &str = "iceberg.engine.hive.lock-enabled";
/// Two exceptions of `create_database` and `create_table`.
const ALREADY_EXISTS: i16 = 1;
const INVALID_OBJECT: i16 = 2;

pub(crate) struct Hive {
    client: Client,
    warehouse: Option<String>,
    /// Whether Java's writers lock a table that does not say, as far as our own XML tells.
    others_lock: bool,
}

impl Hive {
    /// A client for these metastores. It connects at its first call.
    pub fn new(
        servers: Vec<Address>,
        warehouse: Option<String>,
        timeout: Duration,
        user: Option<String>,
        hadoop: &HadoopConfig,
    ) -> Self {
        let others_lock = !hadoop.is(HADOOP_LOCK_ENABLED, "false");
        Self { client: Client::new(servers, timeout, user), warehouse, others_lock }
    }

    fn texts(&self, method: &str, arguments: Struct) -> Result<Vec<String>> {
        let reply = self.client.call(method, arguments)?;
        Ok(reply.items(0).iter().filter_map(Value::text).map(str::to_owned).collect())
    }

    /// The folder of a database, if there is such a database.
    fn database_folder(&self, database: &str) -> Result<Option<String>> {
        let reply = self.client.call_unless(1, "get_database", Struct::new().with(1, database))?;
        Ok(reply.and_then(|reply| Some(reply.child(0)?.text(3)?.to_owned())))
    }

    fn alter(&self, lock: &Lock<'_>, base: &Loaded, next: &Loaded) -> Result<(), CommitError> {
        let (database, name) = names(&base.ident).map_err(CommitError::Failed)?;
        let current = self.client.table(&database, &name).map_err(CommitError::Failed)?;
        let current =
            current.filter(|current| table::pointer(current).as_ref() == Some(&base.metadata_location));
        let altered = table::altered(current.ok_or_else(|| CommitError::changed(&base.ident))?, base, next);
        // No expected_parameter_value goes with it: 3.1 ignores that, and 4.0.1 on Derby fails on it.
        let context = BTreeMap::from([("DO_NOT_UPDATE_STATS".to_owned(), "true".to_owned())]);
        let arguments = Struct::new().with(1, &*database).with(2, &*name).with(3, altered);
        lock.confirm().map_err(CommitError::Failed)?;
        let arguments = arguments.with(4, Struct::new().with(1, context));
        let answer = self.client.attempt("alter_table_with_environment_context", arguments)?;
        // The server's listeners run after the change, so an exception alone proves nothing.
        if let Answer::Threw(_, cause) = answer {
            match self.get(&base.ident) {
                Ok(Some(location)) if location == next.metadata_location => {}
                Ok(Some(location)) if location == base.metadata_location => {
                    return Err(CommitError::Failed(cause));
                }
                _ => return Err(CommitError::Unknown(cause)),
            }
        }
        // Had the lock been taken from us meanwhile, another writer could be about to overwrite this.
        lock.confirm().map_err(CommitError::Unknown)
    }
}

impl Pointers for Hive {
    fn get(&self, ident: &TableIdent) -> Result<Option<String>, TableError> {
        let (database, name) = names(ident)?;
        let foreign = || {
            let why = format!("{ident} is in the Hive Metastore, but is not an Iceberg table");
            TableError::Unusable(ErrorKind::Configuration.fatal(why))
        };
        self.client
            .table(&database, &name)?
            .map(|found| table::pointer(&found).ok_or_else(foreign))
            .transpose()
    }

    fn list(&self) -> Result<Vec<TableIdent>> {
        let mut tables = Vec::new();
        for database in self.texts("get_all_databases", Struct::new())? {
            for name in self.texts("get_all_tables", Struct::new().with(1, &*database))? {
                if self.client.table(&database, &name)?.as_ref().and_then(table::pointer).is_some() {
                    tables.extend(TableIdent::from_strs([&database, &name]));
                }
            }
        }
        Ok(tables)
    }

    fn prepare(&self, ident: &TableIdent) -> Result<String> {
        let (database, name) = names(ident)?;
        let stated = self.warehouse.as_ref().map(|warehouse| join(warehouse, &format!("{database}.db")));
        let mut folder = self.database_folder(&database)?;
        if folder.is_none() {
            let new = Struct::new().with(1, &*database).with(4, BTreeMap::new());
            let new = stated.iter().fold(new, |new, folder| new.with(3, &**folder));
            // A rival can cause more than AlreadyExistsException, so look.
            let answer = self.client.attempt("create_database", Struct::new().with(1, new));
            folder = self.database_folder(&database)?;
            if folder.is_none() {
                match answer? {
                    Answer::Returned(_) | Answer::Threw(ALREADY_EXISTS, _) => {}
                    Answer::Threw(INVALID_OBJECT, cause) => return Err(ErrorKind::BadInput.retry(cause)),
                    Answer::Threw(_, cause) => return Err(cause),
                }
            }
        }
        let missing = || {
            ErrorKind::Configuration.retry(format!("the database {database} has no folder; set warehouse"))
        };
        Ok(join(&stated.or(folder).ok_or_else(missing)?, &name))
    }

    fn new_table_properties(&self) -> &[(&str, &str)] {
        // It overrides the XML of every Java writer.
        &[(LOCK_ENABLED, "true")]
    }

    fn check(&self, table: &Loaded) -> Result<()> {
        // Those writers rely on a comparison within the metastore. Some versions skip it in silence, so
        // we cannot tell whether it would protect our commits.
        let setting = match flag(&table.metadata, LOCK_ENABLED) {
            Some(false) => format!("its property {LOCK_ENABLED}"),
            None if !self.others_lock => format!("Hadoop's {HADOOP_LOCK_ENABLED}"),
            _ => return Ok(()),
        };
        Err(ErrorKind::Configuration.fatal(format!(
            "{setting} is false, so other writers take no lock and a commit could overwrite theirs; run ALTER TABLE \
             ... SET TBLPROPERTIES ('{LOCK_ENABLED}' = 'true')"
        )))
    }

    fn insert(&self, new: &Loaded) -> Result<(), CommitError> {
        let (database, name) = names(&new.ident).map_err(CommitError::Failed)?;
        let lock = Lock::acquire(&self.client, &database, &name).map_err(CommitError::Failed)?;
        let answer =
            self.client.attempt("create_table", Struct::new().with(1, table::created(&database, &name, new)));
        lock.release();
        match answer? {
            Answer::Returned(_) => Ok(()),
            // A retry inside the server can also meet this after its own success.
            Answer::Threw(ALREADY_EXISTS, cause) => {
                match self.get(&new.ident).map_err(|error| CommitError::Unknown(error.into()))? {
                    Some(location) if location == new.metadata_location => Ok(()),
                    _ => Err(CommitError::Conflict(cause)),
                }
            }
            Answer::Threw(INVALID_OBJECT, cause) => {
                Err(CommitError::Failed(ErrorKind::BadInput.retry(cause)))
            }
            Answer::Threw(4, cause) => Err(CommitError::Failed(cause)),
            Answer::Threw(_, cause) => Err(CommitError::Unknown(cause)),
        }
    }

    fn swap(&self, base: &Loaded, next: &Loaded) -> Result<(), CommitError> {
        let (database, name) = names(&base.ident).map_err(CommitError::Failed)?;
        let lock = Lock::acquire(&self.client, &database, &name).map_err(CommitError::Failed)?;
        let outcome = self.alter(&lock, base, next);
        // A change that is still on its way must not land on top of the next writer's.
        if !matches!(outcome, Err(CommitError::Unknown(_))) {
            lock.release();
        }
        outcome
    }
}

impl From<CallError> for CommitError {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Unsent(cause) => Self::Failed(cause),
            CallError::Unanswered(cause) => Self::Unknown(cause),
        }
    }
}

/// The database and table, in the lower case in which the metastore keeps them.
fn names(ident: &TableIdent) -> Result<(String, String)> {
    match &ident.namespace[..] {
        [database] => Ok((database.to_lowercase(), ident.name.to_lowercase())),
        _ => Err(ErrorKind::Configuration
            .fatal(format!("{ident} has nested namespaces, which the Hive Metastore does not have"))),
    }
}
