//! The columns of an Avro schema, and the values of a datum.

use std::fmt::Display;

use arrow_schema::{DataType, Field, Fields, TimeUnit};
use tailrace_formats::avro::{Decoder, Logical, Node, Schema};

use super::unfolding::Unfolding;
use super::visitor::{Scalar, Visited, Visitor, after_1970};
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

pub(super) fn decode<V: Visitor>(
    schema: &Schema,
    datum: &[u8],
    visitor: &mut V,
    to: &mut V::Record,
) -> Visited {
    let mut walk = Walk { schema, decoder: Decoder::new(datum), length: datum.len() };
    let root = match schema.node(schema.root()) {
        Node::Union(records) if is_all_records(schema) => *walk.choice(records)?,
        _ => schema.root(),
    };
    if let Node::Record(fields) = schema.node(root) {
        walk.members(fields, 0, visitor, to)?;
    } else {
        let to = visitor.member(to, VALUE)?;
        walk.value(root, 0, visitor, to)?;
    }
    if walk.decoder.rest().is_empty() {
        Ok(())
    } else {
        Err(walk.invalid("more bytes follow the last field"))
    }
}

struct Walk<'a> {
    schema: &'a Schema,
    decoder: Decoder<'a>,
    length: usize,
}

impl<'a> Walk<'a> {
    fn value<V: Visitor>(&mut self, at: usize, depth: usize, visitor: &mut V, to: &mut V::Value) -> Visited {
        visitor.admit(depth, self.length)?;
        let (schema, logical) = (self.schema, self.schema.logical(at));
        let value = match schema.node(at) {
            Node::Null => Scalar::Null,
            Node::Boolean => match self.array()? {
                [byte @ (0 | 1)] => Scalar::Boolean(byte == 1),
                _ => return Err(self.invalid("a boolean is neither 0 nor 1")),
            },
            node @ (Node::Int | Node::Long) => {
                let number = self.long()?;
                if matches!(node, Node::Int) && i32::try_from(number).is_err() {
                    return Err(self.invalid("an int is too large"));
                }
                self.number(number, logical)?
            }
            Node::Float => Scalar::Float(f32::from_le_bytes(self.array()?).into()),
            Node::Double => Scalar::Float(f64::from_le_bytes(self.array()?)),
            Node::String => Scalar::Text(self.text()?),
            node @ (Node::Bytes | Node::Fixed(_)) => {
                let read = if let Node::Fixed(length) = node {
                    self.decoder.fixed(*length)
                } else {
                    self.decoder.bytes()
                };
                let bytes = read.map_err(|cause| self.invalid(cause))?;
                match (logical, uuid::Uuid::from_slice(bytes)) {
                    (Some(Logical::Decimal { scale, .. }), _) => {
                        Scalar::Decimal { bytes, scale: scale.try_into().unwrap_or(i64::MAX) }
                    }
                    (Some(Logical::Uuid), Ok(uuid)) => Scalar::Uuid(uuid),
                    _ => Scalar::Bytes(bytes),
                }
            }
            Node::Enum(symbols) => Scalar::Text(self.choice::<String>(symbols)?),
            Node::Union(branches) => {
                let branch = *self.choice(branches)?;
                return self.value(branch, depth + 1, visitor, to);
            }
            Node::Array(item) => {
                return visitor.list(to, |visitor, to| {
                    self.items(|walk| {
                        visitor.next_item();
                        walk.value(*item, depth + 1, visitor, to)
                    })
                });
            }
            Node::Map(value) => {
                return visitor.map(to, |visitor, to| {
                    self.items(|walk| {
                        let to = visitor.entry(to, walk.text()?)?;
                        walk.value(*value, depth + 1, visitor, to)
                    })
                });
            }
            Node::Record(fields) => {
                return visitor.record(to, |visitor, to| self.members(fields, depth, visitor, to));
            }
        };
        visitor.scalar(to, value)
    }

    fn members<V: Visitor>(
        &mut self,
        fields: &[(String, usize)],
        depth: usize,
        visitor: &mut V,
        to: &mut V::Record,
    ) -> Visited {
        for (name, field) in fields {
            let to = visitor.member(to, name)?;
            self.value(*field, depth + 1, visitor, to).map_err(|misfit| misfit.within(name))?;
        }
        Ok(())
    }

    fn number(&self, number: i64, logical: Option<Logical>) -> Result<Scalar<'a>, Misfit> {
        let time = |places: u32| after_1970(i128::from(number) * 10_i128.pow(9 - places));
        Ok(match logical {
            Some(Logical::Date) => Scalar::Date(after_1970(i128::from(number) * 86_400_000_000_000)?.date()),
            Some(Logical::Time(places)) if (0..86_400 * 10_i64.pow(places)).contains(&number) => {
                Scalar::Time(time(places)?.time())
            }
            Some(Logical::Time(_)) => return Err(self.invalid("a time of day is not within one day")),
            Some(Logical::Timestamp(places)) => Scalar::Instant(time(places)?),
            Some(Logical::LocalTimestamp(places)) => Scalar::Wall(time(places)?),
            _ => Scalar::Whole(number.into()),
        })
    }

    /// Calls `item` for each item of an array or entry of a map. Each must be admitted, which bounds their number.
    fn items(&mut self, mut item: impl FnMut(&mut Self) -> Visited) -> Visited {
        while let Some(count) = self.decoder.block().map_err(|cause| self.invalid(cause))? {
            for _ in 0..count {
                item(self)?;
            }
        }
        Ok(())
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
