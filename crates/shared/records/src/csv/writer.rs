//! From a row's cells to a JSON object, and what each row teaches about its columns.

use std::io::Write;

use tailrace_json::{Day, SheetTime};

use super::cells::Row;
use super::columns::{Kind, Seen, Table};
use super::options::{Mark, Options, Order};
use super::summary::{holds_totals, holds_units};
use super::value::{Number, Shape, write_number};
use crate::step::Fault;

#[derive(Clone)]
pub(super) struct Writer<'a> {
    pub table: Table,
    options: &'a Options,
    /// Each column's name as a JSON key, with its colon.
    keys: Vec<Vec<u8>>,
    /// For each column, whether `textColumns` names it.
    is_stated_text: Vec<bool>,
    /// What all the columns together have shown.
    mark: Seen<Mark>,
    order: Seen<Order>,
    /// Of the row that was looked at last, one for each column.
    shapes: Vec<Shape>,
    /// The numbers of the row that was written last, each after its column.
    numbers: Vec<(usize, f64)>,
}

/// Why a row was not written.
pub(super) enum Refusal {
    Fault(Fault),
    Doubt(Doubt),
}

/// A cell can be read in two ways, and nothing so far says which is right.
#[derive(Clone, Copy)]
pub(super) enum Doubt {
    Mark { column: usize },
    Order { column: usize },
}

/// How many of a column's first cells have each shape.
#[derive(Clone, Copy, Default)]
pub(super) struct Census {
    words: usize,
    codes: usize,
    values: usize,
    times: usize,
}

impl Census {
    fn add(&mut self, shape: Shape) {
        match shape {
            Shape::Empty | Shape::Missing | Shape::Undefined => {}
            Shape::Words => self.words += 1,
            Shape::Code => self.codes += 1,
            Shape::Boolean(_) | Shape::Number(_) => self.values += 1,
            Shape::SheetTime(_) | Shape::IsoTime => self.times += 1,
        }
    }

    /// One `007` shows that `123` beside it is a code too, but one `unknown` among numbers shows nothing.
    fn kind(self) -> Kind {
        if self.times > 0 && self.times >= self.words + self.codes + self.values {
            Kind::Times
        } else if self.codes > 0 || self.words > self.values {
            Kind::Text
        } else if self.values > 0 {
            Kind::Values
        } else {
            Kind::Unseen
        }
    }
}

impl<'a> Writer<'a> {
    pub fn new(table: Table, options: &'a Options) -> Self {
        let (mut keys, mut mark, mut order) = (Vec::new(), Seen::Neither, Seen::Neither);
        for column in &table.columns {
            let mut key = Vec::new();
            write_text(&column.name, &mut key);
            key.push(b':');
            keys.push(key);
            mark.add(column.mark);
            order.add(column.order);
        }
        let is_stated_text = table.columns.iter().map(|column| options.keeps_as_text(&column.name)).collect();
        Self { table, options, keys, is_stated_text, mark, order, shapes: Vec::new(), numbers: Vec::new() }
    }

    /// Gives each column the kind that these rows show.
    pub fn survey<'r>(&mut self, rows: impl Iterator<Item = &'r Row> + Clone) {
        let mut all = vec![Census::default(); self.table.columns.len()];
        for row in rows.clone() {
            self.look_at(row);
            for (census, shape) in all.iter_mut().zip(&self.shapes) {
                census.add(*shape);
            }
        }
        for (column, census) in self.table.columns.iter_mut().zip(all) {
            column.kind = census.kind();
        }
        for row in rows {
            self.learn(row);
        }
    }

    /// Notes what a row shows of its columns. Doing so twice changes nothing.
    pub fn learn(&mut self, row: &Row) {
        self.look_at(row);
        for (column, shape) in self.table.columns.iter_mut().zip(&self.shapes) {
            if column.kind == Kind::Unseen {
                let mut census = Census::default();
                census.add(*shape);
                column.kind = census.kind();
            }
            match shape {
                Shape::Number(Number::Shows(mark)) => column.mark.add(Seen::Only(*mark)),
                Shape::SheetTime(time) => column.order.add(order_shown_by(time.day)),
                _ => continue,
            }
            self.mark.add(column.mark);
            self.order.add(column.order);
        }
    }

    fn look_at(&mut self, row: &Row) {
        self.shapes.clear();
        let do_quotes_count = row.has_bare_value();
        for (index, column) in self.table.columns.iter().enumerate() {
            let cell = row.get(index);
            let shape = if cell.is_empty() || self.options.null_values.iter().any(|null| null == cell) {
                Shape::Empty
            } else if column.kind == Kind::Text || self.is_stated_text[index] {
                Shape::Words
            } else {
                Shape::of(cell.trim())
            };
            // A spreadsheet quotes any cell that has a comma.
            let is_quoted_by_choice = || {
                do_quotes_count && row.is_quoted(index) && !cell.contains([',', self.table.separator.into()])
            };
            let is_text = matches!(shape, Shape::Number(_) | Shape::Boolean(_)) && is_quoted_by_choice();
            self.shapes.push(if is_text { Shape::Code } else { shape });
        }
    }

    /// Appends the row's object. After a refusal, a part of it may have been appended.
    pub fn write(&mut self, row: &Row, out: &mut Vec<u8>) -> Result<(), Refusal> {
        self.learn(row);
        self.numbers.clear();
        out.push(b'{');
        let start = out.len();
        for (index, (column, shape)) in self.table.columns.iter().zip(&self.shapes).enumerate() {
            if *shape == Shape::Empty && column.heading().is_empty() {
                continue;
            }
            if out.len() > start {
                out.push(b',');
            }
            out.extend_from_slice(&self.keys[index]);
            let cell = row.get(index);
            match *shape {
                Shape::Empty => out.extend_from_slice(b"null"),
                Shape::Missing if column.kind != Kind::Unseen => out.extend_from_slice(b"null"),
                Shape::Boolean(value) => out.extend_from_slice(if value { b"true" } else { b"false" }),
                Shape::Number(number) => match self.mark_for(number, cell, index)? {
                    Some(mark) => {
                        let from = out.len();
                        write_number(cell.trim(), mark, out);
                        let number = str::from_utf8(&out[from..]).ok().and_then(|json| json.parse().ok());
                        self.numbers.push((index, number.unwrap_or(0.0)));
                    }
                    None => write_text(cell, out),
                },
                Shape::SheetTime(time) if column.kind == Kind::Times => self.write_time(time, index, out)?,
                _ => write_text(cell, out),
            }
        }
        out.push(b'}');
        let columns = &mut self.table.columns;
        if holds_totals(row, columns, &self.shapes, &self.numbers) || holds_units(columns, &self.shapes) {
            return Err(Refusal::Fault(Fault::NoData));
        }
        for &(index, number) in &self.numbers {
            columns[index].sum.add(number);
        }
        Ok(())
    }

    /// The decimal mark to read a cell with, or `None` if it stays text.
    fn mark_for(&self, number: Number, cell: &str, column: usize) -> Result<Option<Mark>, Refusal> {
        let (stated, separator) = (self.options.mark, self.table.separator);
        let own = stated.map_or(self.table.columns[column].mark, Seen::Only);
        Ok(match number {
            Number::Whole => Some(Mark::Point),
            Number::Shows(mark) if stated.is_some() => stated.filter(|stated| *stated == mark),
            // Beside decimal points, `"1,2"` is a list.
            Number::Shows(Mark::Comma) if separator == b',' && self.mark == Seen::Both => None,
            Number::Shows(mark) => Some(mark),
            Number::Dotted => (own.or(self.mark) == Seen::Only(Mark::Comma)).then_some(Mark::Comma),
            Number::Spaced => (own != Seen::Neither).then_some(Mark::Point),
            Number::Either => {
                // Semicolons are what spreadsheets write where the comma is the decimal mark.
                let suggests_point = separator == b',' || (separator != b';' && cell.contains('.'));
                Some(match (own, self.mark) {
                    (Seen::Only(mark), _) => mark,
                    (Seen::Neither, Seen::Only(mark)) if separator != b',' || mark == Mark::Point => mark,
                    (Seen::Neither, Seen::Neither | Seen::Both) if suggests_point => Mark::Point,
                    _ => return Err(Refusal::Doubt(Doubt::Mark { column })),
                })
            }
        })
    }

    /// Appends a time as ISO 8601 spells it.
    fn write_time(&self, time: SheetTime, column: usize, out: &mut Vec<u8>) -> Result<(), Refusal> {
        let stated = self.options.order;
        let known = stated.map_or(self.table.columns[column].order.or(self.order), Seen::Only);
        let date = match (time.day, known) {
            (Day::Either { day_first, .. }, Seen::Only(Order::DayFirst)) => day_first,
            (Day::Either { month_first, .. }, Seen::Only(Order::MonthFirst)) => month_first,
            (Day::Either { .. }, _) => return Err(Refusal::Doubt(Doubt::Order { column })),
            (day @ (Day::DayFirst(_) | Day::MonthFirst(_)), _)
                if stated.is_some() && order_shown_by(day) != known =>
            {
                return Err(Refusal::Fault(Fault::DateOrder));
            }
            (Day::Plain(date) | Day::DayFirst(date) | Day::MonthFirst(date), _) => date,
        };
        // Writing to memory does not fail.
        _ = write!(out, "\"{date}");
        if let Some(clock) = time.time {
            _ = write!(out, " {clock}");
        }
        if let Some(minutes) = time.offset.map(|offset| offset.seconds() / 60) {
            let sign = if minutes < 0 { '-' } else { '+' };
            _ = write!(out, "{sign}{:02}:{:02}", minutes.abs() / 60, minutes.abs() % 60);
        }
        out.push(b'"');
        Ok(())
    }

    /// Takes over what `later`, which has learnt from further rows, knows about a doubt. Says whether that settles it.
    pub fn settle(&mut self, doubt: Doubt, later: &Self) -> bool {
        fn take<T: Copy + PartialEq>(own: &mut Seen<T>, file: &mut Seen<T>, later: Seen<T>) -> bool {
            let settles = *own == Seen::Neither && matches!(later, Seen::Only(_));
            if settles {
                *own = later;
                file.add(later);
            }
            settles
        }
        match doubt {
            Doubt::Mark { column } => {
                // What the other columns have shown already was not enough.
                let file = if self.mark == Seen::Neither { later.mark } else { Seen::Neither };
                let seen = later.table.columns[column].mark.or(file);
                take(&mut self.table.columns[column].mark, &mut self.mark, seen)
            }
            Doubt::Order { column } => {
                let seen = later.table.columns[column].order.or(later.order);
                take(&mut self.table.columns[column].order, &mut self.order, seen)
            }
        }
    }

    /// What to tell the user. A log holds no event text, so it names the column and not the value.
    pub fn explain(&self, doubt: Doubt) -> String {
        let name = |column: usize| tailrace_core::printable(self.table.columns[column].name.as_bytes());
        match doubt {
            Doubt::Mark { column } => format!(
                "column \"{}\" has a number such as 1,234 or 1.234, and nothing shows whether that has thousands or \
                 a fraction; set deserializer.decimalMark to point or comma",
                name(column)
            ),
            Doubt::Order { column } => format!(
                "column \"{}\" has a date such as 03/04/2026, and nothing shows whether the day or the month comes \
                 first; set deserializer.dateOrder to day_first or month_first",
                name(column)
            ),
        }
    }
}

fn order_shown_by(day: Day) -> Seen<Order> {
    match day {
        Day::DayFirst(_) => Seen::Only(Order::DayFirst),
        Day::MonthFirst(_) => Seen::Only(Order::MonthFirst),
        Day::Plain(_) | Day::Either { .. } => Seen::Neither,
    }
}

fn write_text(text: &str, out: &mut Vec<u8>) {
    // Writing to memory does not fail.
    _ = serde_json::to_writer(out, text);
}
