//! SQLite and PostgreSQL.

use tailrace_iceberg::catalog::CommitError;
use tailrace_testkit::iceberg::{Reader, Table};
use tailrace_testkit::postgres::Postgres;
use tailrace_testkit::{Result, Scratch};

use super::{LINES, TABLE, agent, deliver, keys, load, open, race, set};

#[test]
fn a_sqlite_catalog_that_pyiceberg_made_is_shared_with_it() -> Result<()> {
    let warehouse = Scratch::new()?;
    let table = Table::sqlite(warehouse.root(), TABLE);
    table.python(&format!(
        "catalog.create_namespace('db', {{'location': 'file://{}/own'}})",
        warehouse.root().display()
    ))?;
    let keys = keys(&[("warehouse", &warehouse.root().to_string_lossy())]);
    deliver(&agent(&keys)?, &*open(&keys)?)?;
    assert!(warehouse.path("own/logs/metadata").is_dir(), "the namespace's own folder is used");
    table.audit(Reader::Python, LINES)?.exactly_once()
}

#[test]
fn postgresql_takes_each_row_once_and_outlives_a_restart() -> Result<()> {
    let (mut server, warehouse) = (Postgres::start()?, Scratch::new()?);
    server.create_database("lake")?;
    let (url, folder) = (server.url("lake"), warehouse.root().to_string_lossy());
    let keys = keys(&[
        ("uri", &url),
        ("user", Postgres::USER),
        ("password", Postgres::PASSWORD),
        ("warehouse", &folder),
    ]);
    let catalog = open(&keys)?;
    deliver(&agent(&keys)?, &*catalog)?;
    race(&keys)?;

    let base = load(&*catalog)?;
    server.stop()?;
    assert!(matches!(set(&*catalog, &base, "lost"), Err(CommitError::Failed(cause)) if cause.is_retryable()));
    server.resume()?;
    set(&*catalog, &base, "kept")?;

    let table = Table::postgres(&url, Postgres::USER, Postgres::PASSWORD, TABLE).with("warehouse", &folder);
    Reader::BOTH.into_iter().try_for_each(|reader| table.audit(reader, LINES)?.exactly_once())
}
