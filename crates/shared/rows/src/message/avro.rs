//! The columns of an Avro schema, and the values of a datum.

use std::fmt::Display;

use arrow_schema::{DataType, Field, Fields, TimeUnit};
use tailrace_formats::avro::{Decoder, Logical, Node, Schema};

use super::json::{Json, Unfolding, after_1970};
use crate::Misfit;
use crate::kind::DIGITS_MAX;
use crate::schema::{list_of, map_of, timestamptz};

/// The one column of a schema that is not a record.
const VALUE: &str = "value";

pub(super) fn columns(schema: &Schema) -> Fields {
    let mut unfolding = Unfolding::new();
    if !is_all_records(schema) {
        return vec![Field::new(VALUE, kind_of(schema, schema.root(), &mut unfolding), true)].into();
    }
    let records =
        if let Node::Union(all) = schema.node(schema.root()) { all.clone() } else { vec![schema.root()] };
    let mut members = Vec::new();
    for record in records {
        if let DataType::Struct(fields) = kind_of(schema, record, &mut unfolding) {
            members.extend(fields.iter().map(|field| (field.name().clone(), field.data_type().clone())));
        }
    }
    if let DataType::Struct(fields) = unfolding.record(members) { fields } else { Fields::empty() }
}

/// Whether a datum can be nothing but a record. A topic with several kinds of event has a union of them.
fn is_all_records(schema: &Schema) -> bool {
    let is_record = |at: &usize| matches!(schema.node(*at), Node::Record(_));
    match schema.node(schema.root()) {
        Node::Union(branches) => branches.iter().all(is_record),
        _ => is_record(&schema.root()),
    }
}

fn kind_of(schema: &Schema, at: usize, unfolding: &mut Unfolding<usize>) -> DataType {
    match (schema.node(at), schema.logical(at)) {
        (_, Some(Logical::Decimal { precision, scale })) if precision <= DIGITS_MAX.into() => {
            DataType::Decimal128(precision as u8, scale as i8)
        }
        (_, Some(Logical::Decimal { .. })) => DataType::Utf8,
        (_, Some(Logical::Uuid)) => DataType::FixedSizeBinary(16),
        (_, Some(Logical::Date)) => DataType::Date32,
        (_, Some(Logical::Time(_))) => DataType::Time64(TimeUnit::Microsecond),
        (_, Some(Logical::Timestamp(_))) => timestamptz(),
        (_, Some(Logical::LocalTimestamp(_))) => DataType::Timestamp(TimeUnit::Microsecond, None),
        (Node::Boolean, _) => DataType::Boolean,
        (Node::Int, _) => DataType::Int32,
        (Node::Long, _) => DataType::Int64,
        (Node::Float, _) => DataType::Float32,
        (Node::Double, _) => DataType::Float64,
        (Node::Bytes | Node::Fixed(_), _) => DataType::LargeBinary,
        (Node::Null | Node::String | Node::Enum(_), _) => DataType::Utf8,
        (Node::Array(item), _) => {
            unfolding.nested(at, |unfolding| list_of(kind_of(schema, *item, unfolding)))
        }
        (Node::Map(value), _) => {
            unfolding.nested(at, |unfolding| map_of(DataType::Utf8, kind_of(schema, *value, unfolding)))
        }
        (Node::Union(branches), _) => {
            let mut others = branches.iter().filter(|branch| !matches!(schema.node(**branch), Node::Null));
            match (others.next(), others.next()) {
                (Some(only), None) => kind_of(schema, *only, unfolding),
                _ => DataType::Utf8,
            }
        }
        (Node::Record(fields), _) => unfolding.nested(at, |unfolding| {
            let members =
                fields.iter().map(|(name, at)| (name.clone(), kind_of(schema, *at, unfolding))).collect();
            unfolding.record(members)
        }),
    }
}

pub(super) fn decode(schema: &Schema, datum: &[u8], json: &mut Json<'_>) -> Result<(), Misfit> {
    let mut walk = Walk { schema, decoder: Decoder::new(datum), length: datum.len(), json };
    if is_all_records(schema) {
        walk.value(schema.root(), 0)?;
    } else {
        walk.json.mark(b'{');
        walk.json.name(VALUE);
        walk.value(schema.root(), 0)?;
        walk.json.mark(b'}');
    }
    if walk.decoder.rest().is_empty() {
        Ok(())
    } else {
        Err(walk.invalid("more bytes follow the last field"))
    }
}

struct Walk<'a, 'j> {
    schema: &'a Schema,
    decoder: Decoder<'a>,
    length: usize,
    json: &'a mut Json<'j>,
}

impl<'a> Walk<'a, '_> {
    fn value(&mut self, at: usize, depth: usize) -> Result<(), Misfit> {
        self.json.admit(depth)?;
        let (schema, logical) = (self.schema, self.schema.logical(at));
        match schema.node(at) {
            Node::Null => self.json.bare("null"),
            Node::Boolean => match self.array()? {
                [byte @ (0 | 1)] => self.json.bare(byte == 1),
                _ => return Err(self.invalid("a boolean is neither 0 nor 1")),
            },
            node @ (Node::Int | Node::Long) => {
                let number = self.long()?;
                if matches!(node, Node::Int) && i32::try_from(number).is_err() {
                    return Err(self.invalid("an int is too large"));
                }
                self.number(number, logical)?;
            }
            Node::Float => {
                let number = f32::from_le_bytes(self.array()?);
                self.json.float(number.into());
            }
            Node::Double => {
                let number = f64::from_le_bytes(self.array()?);
                self.json.float(number);
            }
            Node::String => {
                let text = self.text()?;
                self.json.text(text);
            }
            node @ (Node::Bytes | Node::Fixed(_)) => {
                let read = if let Node::Fixed(length) = node {
                    self.decoder.fixed(*length)
                } else {
                    self.decoder.bytes()
                };
                let bytes = read.map_err(|cause| self.invalid(cause))?;
                match (logical, uuid::Uuid::from_slice(bytes)) {
                    (Some(Logical::Decimal { scale, .. }), _) => self.json.decimal(bytes, scale)?,
                    (Some(Logical::Uuid), Ok(uuid)) => self.json.quoted(uuid),
                    _ => self.json.bytes(bytes),
                }
            }
            Node::Enum(symbols) => {
                let symbol = self.choice(symbols)?;
                self.json.text(symbol);
            }
            Node::Union(branches) => {
                let branch = *self.choice(branches)?;
                self.value(branch, depth + 1)?;
            }
            Node::Array(item) => self.items(*b"[]", |walk| {
                walk.json.next();
                walk.value(*item, depth + 1)
            })?,
            Node::Map(value) => self.items(*b"{}", |walk| {
                let key = walk.text()?;
                walk.json.name(key);
                walk.value(*value, depth + 1)
            })?,
            Node::Record(fields) => {
                self.json.mark(b'{');
                for (name, field) in fields {
                    self.json.name(name);
                    self.value(*field, depth + 1).map_err(|misfit| misfit.within(name))?;
                }
                self.json.mark(b'}');
            }
        }
        Ok(())
    }

    fn number(&mut self, number: i64, logical: Option<Logical>) -> Result<(), Misfit> {
        let time = |places: u32| after_1970(i128::from(number) * 10_i128.pow(9 - places));
        match logical {
            Some(Logical::Date) => {
                self.json.quoted(after_1970(i128::from(number) * 86_400_000_000_000)?.date())
            }
            Some(Logical::Time(places)) if (0..86_400 * 10_i64.pow(places)).contains(&number) => {
                self.json.quoted(time(places)?.time());
            }
            Some(Logical::Time(_)) => return Err(self.invalid("a time of day is not within one day")),
            Some(Logical::Timestamp(places)) => self.json.quoted(format_args!("{}Z", time(places)?)),
            Some(Logical::LocalTimestamp(places)) => self.json.quoted(time(places)?),
            _ => self.json.whole(number),
        }
        Ok(())
    }

    /// Calls `item` for each item of an array or entry of a map. Each writes something, which bounds their number.
    fn items(
        &mut self,
        [open, close]: [u8; 2],
        mut item: impl FnMut(&mut Self) -> Result<(), Misfit>,
    ) -> Result<(), Misfit> {
        self.json.mark(open);
        loop {
            let count = self.long()?;
            if count == 0 {
                self.json.mark(close);
                return Ok(());
            } else if count < 0 {
                // The block's size in bytes.
                self.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                item(self)?;
            }
        }
    }

    fn long(&mut self) -> Result<i64, Misfit> {
        self.decoder.long().map_err(|cause| self.invalid(cause))
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Misfit> {
        let bytes = self.decoder.fixed(N).map_err(|cause| self.invalid(cause))?;
        bytes.try_into().map_err(|cause| self.invalid(cause))
    }

    fn text(&mut self) -> Result<&'a str, Misfit> {
        let bytes = self.decoder.bytes().map_err(|cause| self.invalid(cause))?;
        simdutf8::basic::from_utf8(bytes).map_err(|_| self.invalid("a string is not UTF-8"))
    }

    fn choice<T>(&mut self, choices: &'a [T]) -> Result<&'a T, Misfit> {
        let index = usize::try_from(self.long()?).ok();
        index
            .and_then(|at| choices.get(at))
            .ok_or_else(|| self.invalid("a union or an enum has no such member"))
    }

    #[cold]
    fn invalid(&self, why: impl Display) -> Misfit {
        let at = self.length - self.decoder.rest().len();
        Misfit::unparsed(format!("does not fit its Avro schema after byte {at}: {why}"))
    }
}
