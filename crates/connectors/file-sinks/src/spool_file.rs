//! From one spool to its Parquet or ORC file.

use std::io::{self, BufWriter, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use tailrace_columnar::{Writer, spool};
use tailrace_core::{Error, ErrorKind, Result};
use tailrace_storage::{Output, Storage, split};

use crate::records::Conversion;

/// The least that is read at once, since each read on HDFS costs a call to the NameNode.
const READ_BYTES: u64 = 4 << 20;
const WRITE_BYTES: usize = 1 << 20;

/// What became of a spool.
pub(crate) struct Made {
    pub file_bytes: Option<u64>,
    pub damaged_bytes: u64,
}

/// Makes a durable file of the first `len` bytes of the spool at `path`. Safe to repeat.
pub(crate) fn make_file(
    storage: &dyn Storage,
    path: &str,
    len: u64,
    conversion: &Conversion,
    is_stopping: &AtomicBool,
) -> Result<Made> {
    let blocks_from =
        |offset| Blocks { storage, path, len, offset, ahead: Vec::new(), used: 0, damaged_bytes: 0 };
    // Columns are only added, so the last block has them all. If it is damaged, the last that is not does.
    let columns = match blocks_from(conversion.last_block).last_columns()? {
        None => blocks_from(0).last_columns()?,
        found => found,
    };
    storage.remove(&conversion.output)?;
    let Some(columns) = columns else { return Ok(Made { file_bytes: None, damaged_bytes: len }) };

    let mut file = File { output: storage.create(&conversion.output)?, len: 0, failure: None };
    let mut blocks = blocks_from(0);
    let mut copy = |out: &mut BufWriter<&mut File>| -> Result<()> {
        let failed =
            |cause: io::Error| ErrorKind::Bug.retry(format!("cannot make a file of {path}: {cause}"));
        let mut writer = Writer::new(conversion.layout, &columns, out).map_err(failed)?;
        while let Some(rows) = blocks.next()? {
            if is_stopping.load(Ordering::Relaxed) {
                return Err(ErrorKind::Other.retry("the sink is stopping"));
            }
            writer.write(&rows).map_err(failed)?;
        }
        writer.finish().and_then(|()| out.flush()).map_err(failed)
    };
    let copied = copy(&mut BufWriter::with_capacity(WRITE_BYTES, &mut file));
    file.failure.map_or(copied, Err)?;
    file.output.close()?;
    // Or a power cut could take the file's name, and resolving would take it for published.
    storage.sync_dir(split(&conversion.output).0)?;
    Ok(Made { file_bytes: Some(file.len), damaged_bytes: blocks.damaged_bytes })
}

/// Reads a spool's blocks in order.
struct Blocks<'a> {
    storage: &'a dyn Storage,
    path: &'a str,
    len: u64,
    /// Where the next block starts.
    offset: u64,
    /// What has been read. The next block starts `used` bytes in.
    ahead: Vec<u8>,
    used: usize,
    damaged_bytes: u64,
}

impl Blocks<'_> {
    /// The rows of the next block that is not damaged.
    fn next(&mut self) -> Result<Option<RecordBatch>> {
        while self.offset < self.len {
            let left = self.len - self.offset;
            let stated = spool::block_len(self.peek(left.min(spool::HEADER_BYTES as u64))?);
            let len = stated.unwrap_or(left).min(left);
            let rows = spool::decode(self.peek(len)?);
            self.offset += len;
            self.used += len as usize;
            if rows.is_some() {
                return Ok(rows);
            }
            self.damaged_bytes += len;
        }
        Ok(None)
    }

    fn last_columns(mut self) -> Result<Option<SchemaRef>> {
        let mut columns = None;
        while let Some(rows) = self.next()? {
            columns = Some(rows.schema());
        }
        Ok(columns)
    }

    /// The next `len` bytes, which the spool must have.
    fn peek(&mut self, len: u64) -> Result<&[u8]> {
        if self.ahead.len() - self.used < len as usize {
            self.ahead.drain(..std::mem::take(&mut self.used));
            let start = self.offset + self.ahead.len() as u64;
            let wanted = (len - self.ahead.len() as u64).max(READ_BYTES).min(self.len - start) as usize;
            let bytes = self.storage.read_at(self.path, start, wanted)?;
            if bytes.len() < wanted {
                let why =
                    format!("{} is shorter than {} bytes; something else changed it", self.path, self.len);
                return Err(ErrorKind::Conflict.retry(why));
            }
            self.ahead.extend(bytes);
        }
        Ok(&self.ahead[self.used..self.used + len as usize])
    }
}

/// The file that is being made. It keeps the storage's error, which a format's writer would only pass on as text.
struct File {
    output: Box<dyn Output>,
    len: u64,
    failure: Option<Error>,
}

impl Write for File {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.failure.is_none() {
            self.failure = self.output.write(bytes).err();
        }
        self.len += bytes.len() as u64;
        if self.failure.is_some() { Err(io::ErrorKind::Other.into()) } else { Ok(bytes.len()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
