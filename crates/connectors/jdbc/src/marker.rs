//! Markers: rows that say how far a sink has come, moved in the transaction that holds the events.
//!
//! A marker has a position and an epoch. Whoever raises the epoch holds the marker, and a move
//! succeeds only from the epoch and position that its holder saw. Raising it waits for a transaction
//! that has already moved the marker, and defeats any that has not. So what is read afterwards is final.

use serde::{Deserialize, Serialize};
use tailrace_core::sink::marker::{Verdict, compare, expected};
use tailrace_core::stored::{Encoded, Stored};
use tailrace_core::{Error, ErrorKind, Result};

use crate::dialect::Dialect;
use crate::name::Name;
use crate::session::Session;

/// The default name of the table.
pub const TABLE: &str = "tailrace_commits";

/// How a checkpoint moves the sink's own marker. It is the staged value, and then the sink's state.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    pub from: u64,
    pub to: u64,
    /// The table of markers. Version 1 does not say, and is taken to mean the configured one.
    pub table: Option<String>,
}

impl Stored for Step {
    const NAME: &'static str = "jdbc marker";
    const VERSION: u8 = 2;

    fn migrate(older: Encoded<'_>) -> Result<Self> {
        if older.version != 1 {
            return Err(older.unknown());
        }
        older.read_followed_by(&None::<String>)
    }
}

/// A marker as its holder last saw it.
pub struct Held {
    name: String,
    epoch: u64,
    pub position: u64,
}

/// The table of markers.
pub struct Markers {
    name: Name,
    table: String,
    dialect: &'static dyn Dialect,
}

impl Markers {
    pub fn new(name: Name, dialect: &'static dyn Dialect) -> Self {
        Self { table: dialect.spell(&name), name, dialect }
    }

    /// A move of a marker in this table.
    pub fn step(&self, from: u64, to: u64) -> Step {
        Step { from, to, table: Some(self.name.to_string()) }
    }

    /// Whether a step was made in this table, and not under another `markerTable`.
    pub fn made(&self, step: &Step) -> bool {
        step.table.as_ref().is_none_or(|table| *table == self.name.to_string())
    }

    /// The table in which a step was made.
    pub fn of(&self, step: &Step) -> Result<Self> {
        let name = step.table.as_deref().map_or(Ok(self.name.clone()), Name::parse);
        Ok(Self::new(name.map_err(|why| ErrorKind::Damage.fatal(why))?, self.dialect))
    }

    /// Makes the table if it is missing. A user who may not create tables can use one that exists.
    pub fn provide(&self, session: &mut dyn Session) -> Result<()> {
        if session.describe(&self.name)?.is_none() {
            let doing = format!("cannot create {} (see markerTable)", self.table);
            session.execute(&doing, &self.dialect.create_markers(&self.table))?;
        }
        session.commit()
    }

    /// Takes the marker, which starts at `first` if it is new.
    pub fn take(&self, session: &mut dyn Session, name: &str, first: u64) -> Result<Held> {
        let sql = format!("{} {}", self.insert(name, first), self.dialect.keep_existing());
        session.execute("cannot add a marker", &sql)?;
        self.fence(session, name)?.ok_or_else(|| self.vanished())
    }

    /// Takes a marker, or stops the sink. It must be at the `remembered` position, or at one of the `later` ones
    /// to which the sink may have moved it.
    pub fn retake(
        &self,
        session: &mut dyn Session,
        name: &str,
        remembered: u64,
        later: &[u64],
    ) -> Result<Held> {
        let held = self.fence(session, name)?;
        let found = held.as_ref().map(|held| held.position);
        let expected = expected(Some(remembered), later, found).unwrap_or(remembered);
        compare(expected, found, || Verdict::Stop(self.advice(name, expected, found)))?;
        held.ok_or_else(|| self.vanished())
    }

    /// Moves a marker as part of the open transaction.
    pub fn advance(&self, session: &mut dyn Session, held: &mut Held, to: u64) -> Result<()> {
        let (table, is, Held { epoch, position, .. }) = (&self.table, self.is(&held.name), &*held);
        let sql = format!(
            "UPDATE {table} SET reached = {to} WHERE {is} AND epoch = {epoch} AND reached = {position}"
        );
        if session.execute("cannot move a marker", &sql)? != 1 {
            return Err(ErrorKind::Conflict
                .retry(format!("another writer has taken the marker {} in {table}", held.name)));
        }
        held.position = to;
        Ok(())
    }

    fn fence(&self, session: &mut dyn Session, name: &str) -> Result<Option<Held>> {
        let (table, is, doing) = (&self.table, self.is(name), "cannot take a marker");
        session.execute(doing, &format!("UPDATE {table} SET epoch = epoch + 1 WHERE {is}"))?;
        let rows = session.query(doing, &format!("SELECT epoch, reached FROM {table} WHERE {is}"))?;
        session.commit()?;
        let number = |text: &String| {
            text.parse().map_err(|_| ErrorKind::Damage.fatal(format!("{table} holds a bad marker")))
        };
        let Some([epoch, position]) = rows.first().map(Vec::as_slice) else { return Ok(None) };
        Ok(Some(Held { name: name.to_owned(), epoch: number(epoch)?, position: number(position)? }))
    }

    fn advice(&self, name: &str, expected: u64, found: Option<u64>) -> String {
        let table = &self.table;
        let update = format!("UPDATE {table} SET reached = {expected} WHERE {}", self.is(name));
        let (found, cure) = match found {
            Some(position) => (format!("is at {position}"), update),
            None => ("is missing".to_owned(), self.insert(name, expected)),
        };
        format!(
            "the sink's marker in {table} should be at {expected}, but {found}. The database or the channel \
             may have been restored from a copy, or a lagging replica promoted, so rows may be lost or \
             doubled. Check the table; then, to go on, run: {cure}"
        )
    }

    fn vanished(&self) -> Error {
        ErrorKind::Mismatch.retry(format!("a marker vanished from {}", self.table))
    }

    fn insert(&self, name: &str, position: u64) -> String {
        let name = self.dialect.literal(name);
        format!("INSERT INTO {} (name, epoch, reached) VALUES ({name}, 0, {position})", self.table)
    }

    fn is(&self, name: &str) -> String {
        format!("name = {}", self.dialect.literal(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_step_stays_readable() {
        assert_eq!(Step::from_bytes(&[1, 7, 0xac, 2]), Ok(Step { from: 7, to: 300, table: None }));
        assert_eq!(
            Step::from_bytes(b"\x02\x07\x08\x01\x01m"),
            Ok(Step { from: 7, to: 8, table: Some("m".into()) })
        );
        assert!(
            Step::from_bytes(&[3, 7, 8])
                .unwrap_err()
                .to_string()
                .contains("jdbc marker has format version 3")
        );
    }
}
