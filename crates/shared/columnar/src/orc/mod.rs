//! ORC files, as <https://orc.apache.org/specification/ORCv1/> describes them.
//!
//! ```text
//! "ORC", { the streams of each column, stripe footer }*, stripe statistics, footer, postscript, its length
//! ```
//!
//! Columns have the direct encoding, which needs no second pass, and there is no row index. Readers skip whole
//! stripes by their statistics. No crate writes timestamps, decimals and nested types, so this module does.

mod column;
mod messages;
mod runs;
mod statistics;
mod stream;

use std::io::{self, Write};

use arrow_array::{RecordBatch, StructArray};
use arrow_schema::{DataType, Fields, Schema};
use prost::Message;
use tailrace_formats::ColumnarCodec;

use self::column::Column;
use self::messages::{
    ColumnEncoding, ColumnStatistics, Footer, Metadata, PostScript, StreamInformation, StreamKind,
    StripeFooter, StripeInformation, StripeStatistics,
};
use self::statistics::Statistics;
use crate::File;
use crate::conform::conform;

const MAGIC: &str = "ORC";
/// No number is registered for Tailrace. Readers expect none of the known writers' faults from an unknown one.
const UNKNOWN_WRITER: u32 = i32::MAX as u32;
/// The first version of any writer but Java's.
const WRITER_VERSION: u32 = 6;
const PROLEPTIC_GREGORIAN: u32 = 2;

pub(crate) struct Writer<'a> {
    out: Counted<'a>,
    codec: ColumnarCodec,
    fields: Fields,
    /// By their numbers. The first is the row, as a struct.
    columns: Vec<Column>,
    /// For each column, those of the stripes that have ended.
    totals: Vec<Statistics>,
    stripes: Vec<StripeInformation>,
    metadata: Metadata,
}

struct Counted<'a> {
    out: &'a mut (dyn Write + Send),
    len: u64,
}

impl<'a> Writer<'a> {
    pub fn new(codec: ColumnarCodec, schema: &Schema, out: &'a mut (dyn Write + Send)) -> io::Result<Self> {
        let (fields, mut columns) = (schema.fields().clone(), Vec::new());
        column::add(&DataType::Struct(fields.clone()), &mut columns)?;
        let mut out = Counted { out, len: 0 };
        out.put(MAGIC.as_bytes())?;
        let totals = vec![Statistics::default(); columns.len()];
        Ok(Self { out, codec, fields, columns, totals, stripes: Vec::new(), metadata: Metadata::default() })
    }

    /// Returns the message's length in the file.
    fn put_compressed(&mut self, message: &impl Message) -> io::Result<u64> {
        let mut bytes = Vec::new();
        stream::compress(self.codec, &message.encode_to_vec(), &mut bytes)?;
        self.out.put(&bytes)
    }
}

impl File for Writer<'_> {
    fn write(&mut self, rows: &RecordBatch) -> io::Result<()> {
        let arrays = conform(rows, &self.fields)?;
        let whole = StructArray::try_new(self.fields.clone(), arrays, None).map_err(io::Error::other)?;
        column::write(&mut self.columns, 0, &whole, 0..rows.num_rows());
        for (_, stream) in self.columns.iter_mut().flat_map(Column::streams) {
            stream.pack(self.codec)?;
        }
        Ok(())
    }

    fn group_bytes(&self) -> usize {
        self.columns.iter().map(Column::len).sum()
    }

    fn end_group(&mut self) -> io::Result<()> {
        let (offset, number_of_rows) = (self.out.len, self.columns[0].statistics.values);
        let mut footer = StripeFooter { writer_timezone: "UTC".to_owned(), ..StripeFooter::default() };
        let mut statistics = StripeStatistics::default();
        for ((column, total), number) in self.columns.iter_mut().zip(&mut self.totals).zip(0..) {
            let of_stripe = std::mem::take(&mut column.statistics);
            for (kind, stream) in column.streams() {
                let bytes = stream.finish(self.codec)?;
                if of_stripe.has_null || !matches!(kind, StreamKind::Present) {
                    let length = self.out.put(&bytes)?;
                    footer.streams.push(StreamInformation { kind: kind as u32, column: number, length });
                }
            }
            footer.columns.push(ColumnEncoding::default());
            statistics.columns.push(described(column, &of_stripe));
            total.merge(&of_stripe);
        }
        let data_length = self.out.len - offset;
        let footer_length = self.put_compressed(&footer)?;
        self.stripes.push(StripeInformation {
            offset,
            index_length: 0,
            data_length,
            footer_length,
            number_of_rows,
        });
        self.metadata.stripes.push(statistics);
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> io::Result<()> {
        let footer = Footer {
            header_length: MAGIC.len() as u64,
            content_length: self.out.len,
            stripes: std::mem::take(&mut self.stripes),
            types: self.columns.iter().map(|column| column.entry.clone()).collect(),
            number_of_rows: self.totals[0].values,
            statistics: self
                .columns
                .iter()
                .zip(&self.totals)
                .map(|(of, total)| described(of, total))
                .collect(),
            row_index_stride: 0,
            writer: UNKNOWN_WRITER,
            calendar: PROLEPTIC_GREGORIAN,
            software_version: concat!("Tailrace ", env!("CARGO_PKG_VERSION")).to_owned(),
        };
        let metadata = std::mem::take(&mut self.metadata);
        let metadata_length = self.put_compressed(&metadata)?;
        let postscript = PostScript {
            footer_length: self.put_compressed(&footer)?,
            compression: match self.codec {
                ColumnarCodec::None => 0,
                ColumnarCodec::Deflate => 1,
                ColumnarCodec::Snappy => 2,
                ColumnarCodec::Zstd => 5,
            },
            compression_block_size: stream::CHUNK_BYTES as u64,
            version: vec![0, 12],
            metadata_length,
            writer_version: WRITER_VERSION,
            magic: MAGIC.to_owned(),
        };
        let len = self.out.put(&postscript.encode_to_vec())?;
        self.out.put(&[len as u8]).map(drop)
    }
}

impl Counted<'_> {
    /// Returns the length of `bytes`.
    fn put(&mut self, bytes: &[u8]) -> io::Result<u64> {
        self.out.write_all(bytes)?;
        self.len += bytes.len() as u64;
        Ok(bytes.len() as u64)
    }
}

fn described(column: &Column, statistics: &Statistics) -> ColumnStatistics {
    statistics.message(column.kind, column.entry.scale.unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::cast::AsArray;
    use arrow_array::types::Int64Type;
    use arrow_array::{ArrayRef, BooleanArray, Int64Array};
    use orc_rust::statistics::TypeStatistics;
    use tailrace_formats::{Columnar, ColumnarType, Dialect};

    use super::*;

    #[test]
    fn each_stripe_has_its_own_rows_nulls_and_bounds() {
        // Only the middle of the file has nulls, so some stripes leave out that stream.
        let number = |n: i64| (!(40_000..60_000).contains(&n) || n % 3 > 0).then_some(n * n);
        let rows = RecordBatch::try_from_iter([
            ("n", Arc::new((0..100_000).map(number).collect::<Int64Array>()) as ArrayRef),
            ("odd", Arc::new((0..100_000).map(|n| number(n).map(|n| n % 2 > 0)).collect::<BooleanArray>())),
        ]);
        let (rows, mut file) = (rows.unwrap(), Vec::new());
        let layout = Columnar {
            file_type: ColumnarType::Orc,
            codec: ColumnarCodec::Snappy,
            dialect: Dialect::Standard,
        };
        let mut writer =
            crate::Writer::new(layout, rows.schema_ref(), &mut file).unwrap().with_group_bytes(80_000);
        for start in (0..100_000).step_by(25) {
            writer.write(&rows.slice(start, 25)).unwrap();
        }
        writer.finish().unwrap();

        let reader = orc_rust::ArrowReaderBuilder::try_new(bytes::Bytes::from(file)).unwrap();
        let stripes = reader.file_metadata().stripe_metadatas().to_vec();
        assert!((4..10).contains(&stripes.len()), "{}", stripes.len());
        let (mut batches, mut start) = (reader.with_batch_size(100_000).build(), 0);
        for stripe in stripes {
            let found = batches.next().unwrap().unwrap();
            assert_eq!(found.columns(), rows.slice(start, stripe.number_of_rows() as usize).columns());
            start += found.num_rows();
            let (numbers, stated) =
                (found.column(0).as_primitive::<Int64Type>(), &stripe.column_statistics()[1]);
            let Some(TypeStatistics::Integer { min, max, .. }) = stated.type_statistics() else {
                panic!("{stated:?}")
            };
            assert_eq!(
                (Some(*min), Some(*max)),
                (numbers.iter().flatten().min(), numbers.iter().flatten().max())
            );
            assert_eq!(stated.has_null(), numbers.iter().any(|number| number.is_none()));
        }
        assert_eq!(start, 100_000);
    }
}
