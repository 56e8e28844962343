//! Finding a place for every value of an event that does not fit its columns as they are.
//!
//! [`Record::read`] fills a row in one pass and gives up at the first surprise. This is the slower second try. It
//! sees all the members of an object before it writes any, and gives each the first of these that holds it:
//!
//! 1. The column of its name, widened if need be.
//! 2. A sibling of that column, such as `price__double`.
//! 3. A new column, or a new sibling.
//! 4. `_rest`.
//!
//! The same walk tells that a table lacks a column and works out which, so the two cannot disagree.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow_schema::{DataType, Field};

use crate::column::{Column, Record, Values};
use crate::cursor::{Cursor, Member};
use crate::growth::{Growth, Room};
use crate::kind::{DIGITS_MAX, Kind, is_usable};
use crate::reading::Reading;
use crate::rest::{Rest, RestOfArray};
use crate::{DOC, INFERRED_DOC, Misfit, REST, Unknown};

const NO_ROOM: &str =
    "has no column, and none was added: the table has maxColumns, or the name cannot be used";

/// What to do where another column would hold a value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// Give up with [`Misfit::needs_columns`].
    Ask,
    /// Add it. The rows are then good only for the columns that they end up with.
    Grow,
    /// Do without.
    Settle,
}

/// Places the values of one event.
pub(crate) struct Placer<'r> {
    pub mode: Mode,
    pub growth: &'r Growth,
    pub room: &'r mut Room,
    pub reading: &'r mut Reading,
    /// Whether the table has the column `_rest`.
    pub has_rest: bool,
    /// Whether a field may fill a column [with its words](Record::position_by_words), as in the first pass.
    pub goes_by_words: bool,
}

/// JSON text for `_rest`, if a value has left any.
type Left = Option<String>;

/// What the members that compete for one column have in common.
#[derive(PartialEq, Eq, Hash, Clone)]
enum Target {
    Column(usize),
    /// A name in lower case.
    NoColumn(String),
}

impl Placer<'_> {
    /// Fills row number `row` of a record from an object. Columns that get no value are left short.
    pub fn object(&mut self, record: &mut Record, object: &str, row: usize) -> Result<Left, Misfit> {
        let mut members = Cursor::over(object).members()?;
        if self.goes_by_words {
            rename_to_columns(record, &mut members);
        }
        let nulls: Vec<_> = members.extract_if(.., |member| member.value == "null").collect();
        let mut rest = Rest::default();
        for (member, winner) in members.iter().zip(winners(record, &members)) {
            let left = self.member(record, member, &members[winner], row);
            let name = member.name.as_deref().unwrap_or(member.written);
            if let Some(left) = left.map_err(|misfit| misfit.within(name))? {
                rest.push(member, left);
            }
        }
        // A null needs no place, and yields to a value of the same name. But its column is not a missing one.
        for name in nulls.iter().filter_map(|member| member.name.as_deref()) {
            if let Some(column) = record.position(name).map(|at| &mut record.columns[at])
                && column.len() == row
            {
                column
                    .push_absent(&mut self.reading.nulls)
                    .map_err(|misfit| misfit.within(column.field.name()))?;
            }
        }
        Ok(rest.finish())
    }

    /// `winner` is the member that gets the column of this one's name.
    fn member(
        &mut self,
        record: &mut Record,
        member: &Member<'_>,
        winner: &Member<'_>,
        row: usize,
    ) -> Result<Left, Misfit> {
        let name = member.name.as_deref().unwrap_or_default();
        let position = record.position(name);
        if let Some(at) = position.filter(|at| record.from_header[*at]) {
            if record.gives_way(at, member.value, self.reading) || !self.can_keep() {
                return Ok(None);
            }
            return self.leave(member.value, Misfit::of_field("has a column that a header fills"));
        }
        if position.is_none() && !record.has_json_sibling(name) {
            match self.reading.unknown {
                Unknown::Add => {}
                Unknown::Auto => return self.leave(member.value, Misfit::unknown()),
                Unknown::Reject => return Err(Misfit::unknown()),
                Unknown::Ignore => {
                    record.note_ignored(name, self.reading);
                    self.reading.counts.ignored += 1;
                    return Ok(None);
                }
            }
        }
        if !std::ptr::eq(member, winner) {
            return self.leave_repeat(member, winner);
        }
        self.value(record, name, member.value, row)
    }

    fn value(&mut self, record: &mut Record, name: &str, value: &str, row: usize) -> Result<Left, Misfit> {
        let depth = record.site.depth + 1;
        let mut position = record.position(name);
        if position.is_none() && self.is_time(record, name) {
            position = self.add(record, name, &Kind::Time, row)?;
        }
        if let Some(at) = position {
            self.reconsider(&mut record.columns[at], value)?;
            match self.fill(&mut record.columns[at], value) {
                Err(misfit) if misfit.is_of_type() && record.columns[at].site.is_inferred => {}
                outcome => return outcome,
            }
            for sibling in record.siblings[at].clone() {
                match self.fill(&mut record.columns[sibling], value) {
                    Err(misfit) if misfit.is_of_type() => {}
                    outcome => return outcome,
                }
            }
        }
        let mut kind = Kind::of(value, depth);
        // `[]` and `{}` do not tell a type, so they wait in `_rest` if there can be one.
        if kind.data_type().is_none() && !self.can_keep() {
            kind = Kind::Json;
        }
        let is_sibling = position.is_some() || kind == Kind::Json;
        let new_name = if is_sibling { kind.sibling_name(name) } else { name.to_owned() };
        let found = match record.sibling(&new_name).filter(|_| is_sibling) {
            None if is_usable(name) => self.add(record, &new_name, &kind, row)?,
            found => found,
        };
        let Some(at) = found else { return self.leave(value, Misfit::of_field(NO_ROOM)) };
        if !is_sibling {
            record.columns[at].seen = Some(kind);
        }
        match self.fill(&mut record.columns[at], value) {
            Err(misfit) if misfit.is_of_type() => self.leave(value, misfit),
            outcome => outcome,
        }
    }

    fn is_time(&self, record: &Record, name: &str) -> bool {
        let is_named = |time: &String| time.eq_ignore_ascii_case(&record.site.path_of(name));
        self.mode == Mode::Grow && self.growth.times.iter().any(is_named)
    }

    /// A column that is not yet in the table can still change its type: `1` and then `1.5` give one `double`.
    fn reconsider(&mut self, column: &mut Column, value: &str) -> Result<(), Misfit> {
        let Some(seen) = column.seen.clone() else { return Ok(()) };
        let joined = seen.clone().join(Kind::of(value, column.site.depth));
        let Some(kind) = joined.data_type().filter(|_| joined != Kind::Json) else { return Ok(()) };
        if seen.data_type().as_ref() != Some(&kind) {
            column.change_type(kind, self.growth, &mut self.reading.nulls)?;
        }
        column.seen = Some(joined);
        Ok(())
    }

    /// Appends a value to a column, or leaves the column as it was.
    fn fill(&mut self, column: &mut Column, value: &str) -> Result<Left, Misfit> {
        let (len, counts) = (column.len(), (self.reading.counts, self.reading.times.rounded));
        let mut outcome = self.write(column, value);
        if outcome.is_err() {
            column.truncate(len);
            (self.reading.counts, self.reading.times.rounded) = counts;
            if self.widen(column, value)? {
                outcome = self.write(column, value);
            }
        }
        outcome
    }

    fn write(&mut self, column: &mut Column, value: &str) -> Result<Left, Misfit> {
        let (row, mut cursor) = (column.len(), Cursor::over(value));
        let left = match (&mut column.values, cursor.peek()) {
            (Values::Struct(record), Some(b'{')) => {
                let left = self.object(record, value, row)?;
                record.complete(row, &mut self.reading.nulls)?;
                left
            }
            (Values::List(item), Some(b'[')) => {
                let mut rest = RestOfArray::default();
                cursor.elements(|element| {
                    rest.push(self.fill(item, element)?);
                    Ok(())
                })?;
                rest.finish()
            }
            (Values::Map(pair), Some(b'{')) => self.entries(pair, &cursor.members()?)?,
            _ => return column.read(&mut cursor, self.reading).map(|()| None),
        };
        column.end_value(true).map(|()| left)
    }

    fn entries(&mut self, [keys, values]: &mut [Column; 2], members: &[Member<'_>]) -> Result<Left, Misfit> {
        let last: HashMap<_, _> = members.iter().map(|member| (&member.name, member)).collect();
        let mut rest = Rest::default();
        for member in members {
            let left = match (&member.name, last[&member.name]) {
                (None, _) => self.leave(member.value, Misfit::half_surrogate().within("key"))?,
                (Some(_), winner) if !std::ptr::eq(member, winner) => self.leave_repeat(member, winner)?,
                (Some(key), _) => {
                    keys.push_text(key, &mut self.reading.times).map_err(|misfit| misfit.within("key"))?;
                    self.fill(values, member.value).map_err(|misfit| misfit.within("value"))?
                }
            };
            if let Some(left) = left {
                rest.push(member, left);
            }
        }
        Ok(rest.finish())
    }

    /// Widens a column if Iceberg allows it and the column then holds the value.
    fn widen(&mut self, column: &mut Column, value: &str) -> Result<bool, Misfit> {
        // The files of a checkpoint share a manifest, in which a partition's values have one type.
        if self.mode == Mode::Settle
            || !column.site.is_inferred
            || self.growth.keeps_types
            || column.site.is_among(&self.growth.partitioned_by)
        {
            return Ok(false);
        }
        let wider = match *column.field.data_type() {
            DataType::Int32 => DataType::Int64,
            DataType::Float32 => DataType::Float64,
            DataType::Decimal128(..DIGITS_MAX, scale) => DataType::Decimal128(DIGITS_MAX, scale),
            _ => return Ok(false),
        };
        if column.empty_as(wider.clone(), self.growth)?.read(&mut Cursor::over(value), self.reading).is_err()
        {
            return Ok(false);
        }
        if self.mode == Mode::Ask {
            return Err(Misfit::lacks_columns());
        }
        column.change_type(wider, self.growth, &mut self.reading.nulls).map(|()| true)
    }

    /// Adds a column to a record that has `rows` rows, if the table can have it.
    fn add(
        &mut self,
        record: &mut Record,
        name: &str,
        kind: &Kind,
        rows: usize,
    ) -> Result<Option<usize>, Misfit> {
        let Some(kind) = kind.data_type().filter(|_| self.mode != Mode::Settle) else { return Ok(None) };
        let path = record.site.path_of(name);
        if path.eq_ignore_ascii_case(REST) || !self.room.admits(&path, &kind) {
            return Ok(None);
        }
        if self.mode == Mode::Ask {
            return Err(Misfit::lacks_columns());
        }
        self.room.take(&path, &kind);
        let mut field = Field::new(name, kind, true);
        if !record.site.is_inferred {
            field.metadata_mut().insert(DOC.to_owned(), INFERRED_DOC.to_owned());
        }
        let at = record.add(&Arc::new(field), self.growth).map_err(|_| Misfit::of_field(NO_ROOM))?;
        record.columns[at].pad(rows, &mut self.reading.nulls).map(|()| Some(at))
    }

    fn can_keep(&self) -> bool {
        self.has_rest || (self.growth.is_inferred && self.mode != Mode::Settle && !self.room.is_taken(REST))
    }

    /// Leaves a value to `_rest`. Where there can be none, the event does not fit, for the reason given.
    fn leave(&mut self, value: &str, why: Misfit) -> Result<Left, Misfit> {
        if !self.can_keep() {
            return Err(why.of_any_type());
        }
        if !self.has_rest && self.mode == Mode::Ask {
            return Err(Misfit::lacks_columns());
        }
        self.reading.counts.in_rest += 1;
        Ok(Some(value.to_owned()))
    }

    fn leave_repeat(&mut self, member: &Member<'_>, winner: &Member<'_>) -> Result<Left, Misfit> {
        // Saying the same thing twice loses nothing.
        if !self.can_keep() && member.value == winner.value {
            return Ok(None);
        }
        let why = Misfit::of_field("appears twice; a string column called _rest would hold it");
        self.leave(member.value, why)
    }
}

/// Gives a column's name to the first member with its words, unless a member has that name already.
fn rename_to_columns(record: &Record, members: &mut [Member<'_>]) {
    let names = members.iter().filter_map(|member| member.name.as_deref());
    let taken: HashSet<usize> = names.filter_map(|name| record.position(name)).collect();
    let mut takers = HashMap::new();
    for member in members {
        if let Some(name) = member.name.as_deref()
            && record.position(name).is_none()
            && let Some(at) = record.position_by_words(name)
            && !taken.contains(&at)
            && *takers.entry(at).or_insert(member.written) == member.written
        {
            member.name = Some(record.columns[at].field.name().clone().into());
        }
    }
}

/// For each member, the index of the one that gets its column. That is the last that is spelled like the column,
/// or else like the first of them. Of repeated names the last counts in most readers of JSON, `json_header` too.
fn winners(record: &Record, members: &[Member<'_>]) -> Vec<usize> {
    let mut best = HashMap::<Target, usize>::with_capacity(members.len());
    let mut targets = Vec::with_capacity(members.len());
    for (index, member) in members.iter().enumerate() {
        let name = member.name.as_deref().unwrap_or_default();
        let position = record.position(name);
        let target = position.map_or_else(|| Target::NoColumn(name.to_ascii_lowercase()), Target::Column);
        let winner = best.entry(target.clone()).or_insert(index);
        let is_exact = position.is_some_and(|at| record.columns[at].field.name() == name);
        if is_exact || members[*winner].name == member.name {
            *winner = index;
        }
        targets.push(target);
    }
    targets.iter().map(|target| best[target]).collect()
}
