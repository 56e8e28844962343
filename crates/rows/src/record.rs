//! Sending the members of a JSON object to their columns.

use std::collections::HashMap;

use arrow_schema::Fields;

use crate::Misfit;
use crate::column::Column;
use crate::cursor::{Cursor, Name};
use crate::mapping::position_among;
use crate::misfit::shown_name;
use crate::time::Times;

/// How many names beyond its columns' a record remembers, and how long each may be.
const EXTRA_NAMES: usize = 256;
const NAME_BYTES: usize = 256;

/// What every column needs while it reads.
pub(crate) struct Reading {
    pub times: Times,
    pub ignores_unknown: bool,
    /// How many values were left out for want of a column.
    pub ignored: u64,
    /// Those of their names that nobody has been told of.
    pub new_names: Vec<String>,
}

/// The columns of a row, or of a struct.
pub(crate) struct Record {
    pub columns: Vec<Column>,
    /// Whether a header fills the column, in which case a field of the same name gives way.
    pub from_header: Vec<bool>,
    /// The names seen, each with its column.
    names: Vec<(Name, Option<usize>)>,
    index_of: HashMap<Box<str>, usize>,
    /// For the start of the object and then for each of `names`, the name that came next last time. Events
    /// from one program nearly always agree, so most names cost one comparison.
    follows: Vec<usize>,
}

impl Record {
    pub fn new(fields: &Fields) -> Result<Self, String> {
        let columns = fields.iter().map(Column::new).collect::<Result<_, _>>()?;
        let from_header = vec![false; fields.len()];
        Ok(Self { columns, from_header, names: Vec::new(), index_of: HashMap::new(), follows: vec![0] })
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
                reading.ignored += u64::from(cursor.raw()? != "null");
                return Ok(());
            };
            let column = &mut self.columns[position];
            let result = match column.len() > row {
                false => column.read(cursor, reading),
                true if self.from_header[position] => cursor.raw().map(drop),
                true => Err(Misfit::new("appears twice")),
            };
            result.map_err(|misfit| misfit.within(column.field.name()))
        })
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
                let position = position_among(self.columns.iter().map(|c| c.field.name().as_str()), name);
                match position {
                    None if is_null => return Ok(None),
                    None if !reading.ignores_unknown => return Err(Misfit::unknown(name)),
                    _ if self.names.len() >= self.columns.len() + EXTRA_NAMES => return Ok(position),
                    _ if name.len() > NAME_BYTES => return Ok(position),
                    None => reading.new_names.push(shown_name(name)),
                    Some(_) => {}
                }
                self.names.push((Name::new(name), position));
                self.follows.push(self.names.len());
                self.index_of.insert(name.into(), self.names.len() - 1);
                self.names.len() - 1
            }
        };
        self.follows[*previous] = index;
        *previous = index + 1;
        Ok(self.names[index].1)
    }

    /// Gives a null to each column that row number `row` has left empty.
    #[inline]
    pub fn complete(&mut self, row: usize) -> Result<(), Misfit> {
        for column in self.columns.iter_mut().filter(|column| column.len() == row) {
            column.push_absent().map_err(|misfit| misfit.within(column.field.name()))?;
        }
        Ok(())
    }
}
