//! The streams of one column, and how each type fills them.

use std::io;
use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
    Time64MicrosecondType, TimestampMicrosecondType,
};
use arrow_array::{Array, ArrowPrimitiveType};
use arrow_schema::{DataType, TimeUnit};

use super::messages::{Kind, StreamKind, Type};
use super::runs::{Sign, put_signed};
use super::statistics::Statistics;
use super::stream::Stream;

/// Timestamps count seconds from the start of 2015.
const SECONDS_TO_2015: i64 = 1_420_070_400;

pub(super) struct Column {
    pub kind: Kind,
    /// Its entry in the footer, with the numbers of the columns inside it.
    pub entry: Type,
    /// Those of the open stripe.
    pub statistics: Statistics,
    pub present: Stream,
    data: Stream,
    /// Lengths, a timestamp's nanoseconds, or a decimal's scales.
    second: Stream,
}

/// Appends a column of this type and then those inside it, which is the order in which ORC numbers them.
pub(super) fn add(data_type: &DataType, columns: &mut Vec<Column>) -> io::Result<()> {
    let mut entry = Type::default();
    let (kind, inside) = match data_type {
        DataType::Boolean => (Kind::Boolean, Vec::new()),
        DataType::Int8 => (Kind::Byte, Vec::new()),
        DataType::Int16 => (Kind::Short, Vec::new()),
        DataType::Int32 => (Kind::Int, Vec::new()),
        // ORC has no time of day.
        DataType::Int64 | DataType::Time64(TimeUnit::Microsecond) => (Kind::Long, Vec::new()),
        DataType::Float32 => (Kind::Float, Vec::new()),
        DataType::Float64 => (Kind::Double, Vec::new()),
        DataType::Utf8 => (Kind::String, Vec::new()),
        DataType::Binary | DataType::LargeBinary | DataType::FixedSizeBinary(_) => (Kind::Binary, Vec::new()),
        DataType::Date32 => (Kind::Date, Vec::new()),
        // Not the later type for instants, which Hive 3 does not know.
        DataType::Timestamp(TimeUnit::Microsecond, _) => (Kind::Timestamp, Vec::new()),
        DataType::Decimal128(precision, scale @ 0..) => {
            (entry.precision, entry.scale) = (Some((*precision).into()), Some(scale.unsigned_abs().into()));
            (Kind::Decimal, Vec::new())
        }
        DataType::List(item) => (Kind::List, vec![item.clone()]),
        DataType::Map(pairs, _) if let DataType::Struct(pair) = pairs.data_type() => {
            (Kind::Map, pair.to_vec())
        }
        DataType::Struct(members) => {
            entry.field_names = members.iter().map(|member| footer_name(member.name())).collect();
            (Kind::Struct, members.to_vec())
        }
        _ => return Err(io::Error::other(format!("ORC files cannot have a column of {data_type}"))),
    };
    entry.kind = kind as u32;
    let second = Stream::new(if kind == Kind::Decimal { Sign::Signed } else { Sign::Unsigned });
    let (present, data) = (Stream::new(Sign::Unsigned), Stream::new(Sign::Signed));
    let own = columns.len();
    columns.push(Column { kind, entry, statistics: Statistics::default(), present, data, second });
    for field in inside {
        let number = columns.len() as u32;
        columns[own].entry.subtypes.push(number);
        add(field.data_type(), columns)?;
    }
    Ok(())
}

/// Java's reader takes a backtick for a quote, and refuses the whole file if one is left open.
fn footer_name(name: &str) -> String {
    if name.contains('`') { format!("`{}`", name.replace('`', "``")) } else { name.to_owned() }
}

/// Adds some rows of `array` to the column numbered `own`, which was made for its type. A null has no entry in
/// any stream but `present`, and none in the columns inside.
pub(super) fn write(columns: &mut [Column], own: usize, array: &dyn Array, rows: Range<usize>) {
    let (nulls, mut start) = (array.nulls(), rows.start);
    for row in rows.clone() {
        let is_null = nulls.is_some_and(|nulls| nulls.is_null(row));
        columns[own].present.push_bit(!is_null);
        if is_null {
            columns[own].statistics.has_null = true;
            write_values(columns, own, array, start..row);
            start = row + 1;
        }
    }
    write_values(columns, own, array, start..rows.end);
}

/// None of these `rows` is null.
fn write_values(columns: &mut [Column], own: usize, array: &dyn Array, rows: Range<usize>) {
    if rows.is_empty() {
        return;
    }
    let column = &mut columns[own];
    column.statistics.values += rows.len() as u64;
    let (inside, rows) = match column.kind {
        Kind::Struct => (array.as_struct().columns(), rows),
        Kind::List => {
            let list = array.as_list::<i32>();
            (std::slice::from_ref(list.values()), column.write_lengths(list.offsets(), rows))
        }
        Kind::Map => {
            (array.as_map().entries().columns(), column.write_lengths(array.as_map().offsets(), rows))
        }
        _ => return column.write_plain(array, rows),
    };
    for (at, values) in inside.iter().enumerate() {
        let number = columns[own].entry.subtypes[at] as usize;
        write(columns, number, values, rows.clone());
    }
}

impl Column {
    /// The streams that its type has, in their order in a stripe.
    pub fn streams(&mut self) -> Vec<(StreamKind, &mut Stream)> {
        let mut streams = vec![(StreamKind::Present, &mut self.present)];
        if !matches!(self.kind, Kind::Struct | Kind::List | Kind::Map) {
            streams.push((StreamKind::Data, &mut self.data));
        }
        match self.kind {
            Kind::String | Kind::Binary | Kind::List | Kind::Map => {
                streams.push((StreamKind::Length, &mut self.second));
            }
            Kind::Timestamp | Kind::Decimal => streams.push((StreamKind::Secondary, &mut self.second)),
            _ => {}
        }
        streams
    }

    /// About how many bytes the open stripe has of it.
    pub fn len(&self) -> usize {
        self.present.len() + self.data.len() + self.second.len()
    }

    /// Returns where the items of these lists are.
    fn write_lengths(&mut self, offsets: &[i32], rows: Range<usize>) -> Range<usize> {
        let offsets = &offsets[rows.start..=rows.end];
        self.second.integers.extend(offsets.windows(2).map(|pair| i64::from(pair[1] - pair[0])));
        offsets[0] as usize..offsets[rows.len()] as usize
    }

    fn write_plain(&mut self, array: &dyn Array, rows: Range<usize>) {
        match array.data_type() {
            DataType::Boolean => {
                for value in &array.as_boolean().values().slice(rows.start, rows.len()) {
                    self.data.push_bit(value);
                    self.statistics.total += u64::from(value);
                }
            }
            DataType::Int8 => {
                for value in values::<Int8Type>(array, rows) {
                    self.data.run_bytes.push(value.cast_unsigned());
                    self.statistics.add_number((*value).into());
                }
            }
            DataType::Int16 => self.write_integers(values::<Int16Type>(array, rows)),
            DataType::Int32 => self.write_integers(values::<Int32Type>(array, rows)),
            DataType::Int64 => self.write_integers(values::<Int64Type>(array, rows)),
            DataType::Date32 => self.write_integers(values::<Date32Type>(array, rows)),
            DataType::Time64(_) => self.write_integers(values::<Time64MicrosecondType>(array, rows)),
            DataType::Float32 => {
                for value in values::<Float32Type>(array, rows) {
                    self.data.plain.extend(value.to_le_bytes());
                    self.statistics.add_double((*value).into());
                }
            }
            DataType::Float64 => {
                for value in values::<Float64Type>(array, rows) {
                    self.data.plain.extend(value.to_le_bytes());
                    self.statistics.add_double(*value);
                }
            }
            DataType::Decimal128(_, scale) => {
                for value in values::<Decimal128Type>(array, rows) {
                    put_signed(*value, &mut self.data.plain);
                    self.second.integers.push((*scale).into());
                    self.statistics.add_number(*value);
                }
            }
            DataType::Timestamp(..) => {
                for micros in values::<TimestampMicrosecondType>(array, rows) {
                    self.write_timestamp(*micros);
                }
            }
            DataType::Utf8 => {
                let texts = array.as_string::<i32>();
                for text in rows.map(|row| texts.value(row)) {
                    self.write_bytes(text.as_bytes());
                    self.statistics.add_text(text);
                }
            }
            other => {
                for row in rows {
                    self.write_bytes(match other {
                        DataType::Binary => array.as_binary::<i32>().value(row),
                        DataType::LargeBinary => array.as_binary::<i64>().value(row),
                        _ => array.as_fixed_size_binary().value(row),
                    });
                }
            }
        }
    }

    fn write_integers(&mut self, values: &[impl Copy + Into<i64>]) {
        for value in values {
            let value: i64 = (*value).into();
            self.data.integers.push(value);
            self.statistics.add_number(value.into());
        }
    }

    fn write_bytes(&mut self, bytes: &[u8]) {
        self.data.plain.extend_from_slice(bytes);
        self.second.integers.push(bytes.len() as i64);
        self.statistics.total += bytes.len() as u64;
    }

    fn write_timestamp(&mut self, micros: i64) {
        let (mut seconds, mut nanos) = (micros.div_euclid(1_000_000), micros.rem_euclid(1_000_000) * 1000);
        // Readers take a second from such a time, since the first writer rounded milliseconds towards 1970.
        // So the last second of 1969 has no spelling of its own, and sinks keep it out of their rows.
        if seconds < 0 && nanos >= 1_000_000 {
            seconds += 1;
        }
        self.data.integers.push(seconds - SECONDS_TO_2015);
        // The lowest three bits say how many zeros were dropped, less one. Microseconds leave at least three.
        let mut zeros = 0;
        while nanos > 0 && nanos % 10 == 0 {
            nanos /= 10;
            zeros += 1;
        }
        self.second.integers.push(if nanos == 0 { 0 } else { nanos << 3 | (zeros - 1) });
        self.statistics.add_number(micros.into());
    }
}

fn values<T: ArrowPrimitiveType>(array: &dyn Array, rows: Range<usize>) -> &[T::Native] {
    &array.as_primitive::<T>().values()[rows]
}

#[cfg(test)]
mod tests {
    use arrow_schema::Field;

    use super::*;

    #[test]
    fn only_a_name_with_a_backtick_is_quoted() {
        let members = ["unit price", "a`"].map(|name| Field::new(name, DataType::Int32, true));
        let mut columns = Vec::new();
        add(&DataType::Struct(members.into_iter().collect()), &mut columns).unwrap();
        assert_eq!(columns[0].entry.field_names, ["unit price", "`a```"]);
    }
}
