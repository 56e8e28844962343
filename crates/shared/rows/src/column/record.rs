//! Sending the members of a JSON object to their columns, in one pass.

use std::collections::{HashMap, HashSet};

use arrow_schema::{DataType, FieldRef, Fields};
use tailrace_core::ErrorKind;

use super::Column;
use crate::cursor::{Cursor, Name};
use crate::growth::{Growth, Site};
use crate::kind::{Kind, SiblingName};
use crate::limits::Nulls;
use crate::misfit::shown_name;
use crate::reading::Reading;
use crate::{Misfit, REST, Unknown};

/// How many names beyond its columns' a record remembers, and how long each may be.
const EXTRA_NAMES: usize = 256;
const NAME_BYTES: usize = 256;

/// The columns of a row, or of a struct.
#[derive(Default)]
pub(crate) struct Record {
    pub site: Site,
    pub columns: Vec<Column>,
    /// Whether a header has filled the column in this row, in which case no field can.
    pub from_header: Vec<bool>,
    /// For each column, its siblings. One of JSON text is left out, since it would take any value.
    pub siblings: Vec<Vec<usize>>,
    /// The columns that the last complete row had no field or header for.
    pub missing: Vec<usize>,
    /// The column `_rest`.
    pub rest: Option<usize>,
    /// The columns that fields fill, by name and by name in lower case.
    exact: HashMap<String, usize>,
    folded: HashMap<String, usize>,
    /// The same by the [words](words_of) of their names.
    by_words: HashMap<String, usize>,
    /// The columns whose words a field had that was left out, and named in a warning.
    contested: HashSet<usize>,
    /// The siblings, by name in lower case.
    sibling_names: HashMap<String, usize>,
    /// The names seen, each with its column.
    names: Vec<(Name, Option<usize>)>,
    index_of: HashMap<Box<str>, usize>,
    /// For the start of the object and then for each of `names`, the name that came next last time. Events
    /// from one program nearly always agree, so most names cost one comparison.
    follows: Vec<usize>,
}

impl Record {
    pub fn new(fields: &Fields, site: Site, growth: &Growth) -> Result<Self, String> {
        let mut record = Self { site, follows: vec![0], ..Self::default() };
        for field in fields {
            record.add(field, growth)?;
        }
        Ok(record)
    }

    /// Adds an empty column, and returns its position.
    pub fn add(&mut self, field: &FieldRef, growth: &Growth) -> Result<usize, String> {
        let (at, name) = (self.columns.len(), field.name());
        let column = Column::new(field, self.site.of(field), growth)?;
        if column.site.path.eq_ignore_ascii_case(REST) && *field.data_type() == DataType::Utf8 {
            self.rest = Some(at);
        } else if let Some(sibling) = SiblingName::parse(name).filter(|_| column.site.is_inferred) {
            self.sibling_names.insert(name.to_ascii_lowercase(), at);
            if let Some(own) = self.position(sibling.field).filter(|_| !sibling.is_json) {
                self.siblings[own].push(at);
            }
        } else {
            self.exact.insert(name.clone(), at);
            self.folded.entry(name.to_ascii_lowercase()).or_insert(at);
            self.by_words.entry(words_of(name)).or_insert(at);
        }
        self.columns.push(column);
        self.from_header.push(false);
        self.siblings.push(Vec::new());
        Ok(at)
    }

    /// The column of this field's name, or failing that of its name in another letter case.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.exact.get(name).or_else(|| self.folded.get(&name.to_ascii_lowercase())).copied()
    }

    /// The column for a field that has none of its own name, as `ordered_at` is for `Ordered At`. It gets that
    /// column only if no other field of its object does.
    pub fn position_by_words(&self, name: &str) -> Option<usize> {
        let has_words = !name.is_ascii() || name.contains([' ', '-', '_']);
        if !has_words || self.has_json_sibling(name) {
            return None;
        }
        self.by_words.get(&words_of(name)).copied()
    }

    /// Notes for a warning that a field is left out.
    pub fn note_ignored(&mut self, name: &str, reading: &mut Reading) {
        match self.position_by_words(name) {
            // In another event it may get that column, so it is not remembered as a field without one.
            Some(at) if self.contested.insert(at) => reading.new_names.push(shown_name(name)),
            Some(_) => {}
            None => _ = self.remember(name, None, reading),
        }
    }

    /// The sibling of this name.
    pub fn sibling(&self, name: &str) -> Option<usize> {
        self.sibling_names.get(&name.to_ascii_lowercase()).copied()
    }

    /// Whether a field has a column of JSON text, which may be the only one that it has.
    pub fn has_json_sibling(&self, name: &str) -> bool {
        !self.sibling_names.is_empty() && self.sibling(&Kind::Json.sibling_name(name)).is_some()
    }

    /// Whether a field is left out because a header has filled its column. If not, it belongs in `_rest`.
    pub fn gives_way(&self, position: usize, value: &str, reading: &Reading) -> bool {
        let keeps_fields =
            (self.site.is_inferred || self.rest.is_some()) && reading.unknown != Unknown::Ignore;
        !keeps_fields || self.columns[position].ends_with(value)
    }

    /// Reads a text that is one JSON object as row number `row`.
    #[inline]
    pub fn read_whole(&mut self, text: &[u8], row: usize, reading: &mut Reading) -> Result<(), Misfit> {
        let mut cursor = Cursor::new(text)?;
        if !cursor.eat(b"{") {
            return Err(Misfit::not_an_object());
        }
        self.read(&mut cursor, row, reading)?;
        if cursor.peek().is_some() {
            return Err(Misfit::new("goes on after its JSON object").of_kind(ErrorKind::Json));
        }
        Ok(())
    }

    /// Reads the members of the object that was just opened, as row number `row`.
    pub fn read(&mut self, cursor: &mut Cursor<'_>, row: usize, reading: &mut Reading) -> Result<(), Misfit> {
        let mut previous = 0;
        cursor.items(b'}', |cursor| {
            let expected = self.follows[previous];
            let position = match self.names.get(expected) {
                Some((name, position)) if cursor.eat_name(name) => {
                    previous = expected + 1;
                    *position
                }
                _ => self.look_up(&cursor.name()?, &mut previous, reading, cursor.peek() == Some(b'n'))?,
            };
            let Some(position) = position else {
                reading.counts.ignored += u64::from(cursor.raw()? != "null");
                return Ok(());
            };
            let (column, start) = (&mut self.columns[position], *cursor);
            let result = if column.len() <= row {
                column.read(cursor, reading)
            } else if self.from_header[position] && self.gives_way(position, cursor.raw()?, reading) {
                Ok(())
            } else {
                Err(Misfit::of_field("appears twice"))
            };
            result.or_else(|misfit| {
                *cursor = start;
                self.read_into_sibling(position, cursor, reading, misfit)
            })
        })
    }

    /// The column for the member after `previous`, which starts at 0, of an object that is not written as JSON.
    #[inline]
    pub fn position_of_next(
        &mut self,
        name: &str,
        previous: &mut usize,
        reading: &mut Reading,
    ) -> Result<Option<usize>, Misfit> {
        let expected = self.follows[*previous];
        match self.names.get(expected) {
            Some((known, position)) if known.is(name) => {
                *previous = expected + 1;
                Ok(*position)
            }
            // As for a null, a name without a column is neither refused nor noted for a warning.
            _ => self.look_up(name, previous, reading, true),
        }
    }

    /// A field that began as `0` may be a fraction in nearly every event, so siblings are tried in this pass too.
    #[cold]
    fn read_into_sibling(
        &mut self,
        position: usize,
        cursor: &mut Cursor<'_>,
        reading: &mut Reading,
        misfit: Misfit,
    ) -> Result<(), Misfit> {
        // A column that refuses a single value has written nothing, which is not so for an object or array.
        if misfit.is_of_type() && !matches!(cursor.peek(), Some(b'{' | b'[')) {
            for &sibling in &self.siblings[position] {
                let mut trial = *cursor;
                if self.columns[position].field.is_nullable()
                    && self.columns[sibling].read(&mut trial, reading).is_ok()
                {
                    *cursor = trial;
                    return self.columns[position].push_absent(&mut reading.nulls);
                }
            }
        }
        Err(misfit.within(self.columns[position].field.name()))
    }

    /// The column for a name that was not expected. A null needs none.
    fn look_up(
        &mut self,
        name: &str,
        previous: &mut usize,
        reading: &mut Reading,
        is_null: bool,
    ) -> Result<Option<usize>, Misfit> {
        let index = match self.index_of.get(name) {
            Some(index) => *index,
            None => {
                let position = self.position(name).or_else(|| self.position_by_words(name));
                if position.is_none() && is_null {
                    return Ok(None);
                }
                if position.is_none() && (reading.unknown != Unknown::Ignore || self.has_json_sibling(name)) {
                    return Err(Misfit::unknown().within(name));
                }
                let Some(index) = self.remember(name, position, reading) else { return Ok(position) };
                index
            }
        };
        self.follows[*previous] = index;
        *previous = index + 1;
        Ok(self.names[index].1)
    }

    /// Remembers a new name if there is room, and returns its index. One without a column is noted for a warning.
    pub fn remember(&mut self, name: &str, position: Option<usize>, reading: &mut Reading) -> Option<usize> {
        let is_full = self.names.len() >= self.columns.len() + EXTRA_NAMES;
        if is_full || name.len() > NAME_BYTES || self.index_of.contains_key(name) {
            return None;
        }
        if position.is_none() {
            reading.new_names.push(shown_name(name));
        }
        self.names.push((Name::new(name), position));
        self.follows.push(self.names.len());
        self.index_of.insert(name.into(), self.names.len() - 1);
        Some(self.names.len() - 1)
    }

    /// Gives a null to each column that row number `row` has left empty.
    #[inline]
    pub fn complete(&mut self, row: usize, nulls: &mut Nulls) -> Result<(), Misfit> {
        self.missing.clear();
        for (at, column) in self.columns.iter_mut().enumerate().filter(|(_, column)| column.len() == row) {
            self.missing.push(at);
            column.push_absent(nulls).map_err(|misfit| misfit.within(column.field.name()))?;
        }
        Ok(())
    }

    /// The columns as they are by now, without structs that have found no member.
    pub fn fields(&self) -> Fields {
        self.columns.iter().filter_map(Column::current_field).collect()
    }

    /// Calls `each` with every sibling, however deep it lies.
    pub fn visit_siblings(&self, each: &mut impl FnMut(&Column)) {
        for &at in self.sibling_names.values() {
            each(&self.columns[at]);
        }
        for record in self.columns.iter().filter_map(Column::record) {
            record.visit_siblings(each);
        }
    }
}

/// A name in lower case, with `_` for each space and hyphen.
fn words_of(name: &str) -> String {
    name.to_lowercase().replace([' ', '\u{a0}', '-'], "_")
}
