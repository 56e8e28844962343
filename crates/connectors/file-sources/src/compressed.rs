//! Recognising a compressed file by its first bytes, and reading what it holds.
//!
//! An error from here has no operating system's code unless the file itself could not be read. Its kind is
//! `UnexpectedEof` if the file is cut short, as it is while it is being written, and `Unsupported` if it is in a
//! form that is recognised only so that its bytes do not pass for text.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufReader, Cursor, ErrorKind, Read};
use std::ops::Range;
use std::sync::Arc;

use lzma_rust2::XzReader;
use rawzip::{CompressionMethod, FileReader, RangeReader, ZipLocator};

/// How many of a file's first bytes decide its format.
pub const MAGIC_BYTES: usize = 10;
/// The most memory that a file may demand of its decoder, as a power of two. `xz -9` and `zstd --long` need half.
const WINDOW_LOG_MAX: u32 = 28;
/// Where a tar archive says what it is, and how.
const TAR_MAGIC: (usize, [&[u8]; 2]) = (257, [b"ustar\x0000", b"ustar  \0"]);

const MAGICS: [(&[u8], Format); 13] = [
    (b"\x1f\x8b\x08", Format::Gzip),
    (b"\xfd7zXZ\0", Format::Xz),
    (b"\x28\xb5\x2f\xfd", Format::Zstd),
    // pzstd starts with a frame that decoders skip.
    (b"\x50\x2a\x4d\x18", Format::Zstd),
    (b"PK\x03\x04", Format::Zip),
    (b"PK\x05\x06", Format::Zip),
    (b"\x04\x22\x4d\x18", Format::Unsupported("lz4")),
    (b"\xff\x06\0\0sNaPpY", Format::Unsupported("snappy")),
    (b"\x89LZO\0", Format::Unsupported("lzop")),
    (b"LZIP\x01", Format::Unsupported("lzip")),
    (b"\x1f\x9d", Format::Unsupported("compress")),
    (b"7z\xbc\xaf\x27\x1c", Format::Unsupported("7z")),
    (b"Rar!\x1a\x07", Format::Unsupported("rar")),
];

const SUFFIXES: [&str; 15] =
    ["gz", "gzip", "xz", "zst", "zstd", "bz2", "zip", "lz4", "sz", "lzo", "lz", "lzma", "z", "7z", "rar"];

/// What a file holds, from its start.
pub type Unpacked = Box<dyn Read + Send>;

/// A way to compress a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Gzip,
    Xz,
    Zstd,
    Bzip2,
    Zip,
    /// One that cannot be read, by the name of its tool.
    Unsupported(&'static str),
}

/// The name without the suffix that a compressor adds, if it has one.
pub fn without_suffix(name: &[u8]) -> Option<&[u8]> {
    let dot = memchr::memrchr(b'.', name)?;
    let is_known = SUFFIXES.iter().any(|suffix| name[dot + 1..].eq_ignore_ascii_case(suffix.as_bytes()));
    is_known.then_some(&name[..dot])
}

impl Format {
    /// The format of a file that starts with these bytes, or `None` for a plain one.
    pub fn of(start: &[u8]) -> Option<Self> {
        match start {
            // "BZh" alone could be text, so the magic number of the first block or of the end must follow.
            [b'B', b'Z', b'h', b'1'..=b'9', rest @ ..] => {
                (rest.starts_with(b"1AY&SY") || rest.starts_with(b"\x17rE8P\x90")).then_some(Self::Bzip2)
            }
            // The format has no magic number, but every tool writes these settings and no length.
            [0x5d, 0, 0, _, _, 0xff, 0xff, 0xff, 0xff, 0xff, ..] => Some(Self::Unsupported("lzma")),
            _ => MAGICS.iter().find(|(magic, _)| start.starts_with(magic)).map(|(_, format)| *format),
        }
    }

    /// The content of a file in this format. The descriptor's own offset does not matter.
    pub fn open(self, file: File) -> io::Result<Unpacked> {
        let whole = |file: File| RangeReader::new(FileReader::from(file), 0..u64::MAX);
        let packed = |file| BufReader::with_capacity(32 << 10, whole(file));
        match self {
            Self::Gzip => refuse_nested(flate2::bufread::MultiGzDecoder::new(packed(file))),
            Self::Xz => {
                refuse_nested(XzReader::new_mem_limit(packed(file), true, 1 << (WINDOW_LOG_MAX - 10)))
            }
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(packed(file))?;
                decoder.window_log_max(WINDOW_LOG_MAX)?;
                refuse_nested(decoder)
            }
            Self::Bzip2 => refuse_nested(bzip2::bufread::MultiBzDecoder::new(packed(file))),
            Self::Zip => Ok(Box::new(Zip::open(file)?)),
            Self::Unsupported(tool) => Err(unsupported(&format!("it is compressed with {tool}"))),
        }
    }
}

fn unsupported(why: &str) -> io::Error {
    let advice = "only a file compressed once, with gzip, xz, zstd, bzip2 or zip, can be read";
    io::Error::new(ErrorKind::Unsupported, format!("{why}, and {advice}"))
}

/// Passes content on unless it is itself an archive.
fn refuse_nested(mut content: impl Read + Send + 'static) -> io::Result<Unpacked> {
    let (tar_offset, tar_magics) = TAR_MAGIC;
    let mut start = Vec::new();
    content.by_ref().take((tar_offset + tar_magics[0].len()) as u64).read_to_end(&mut start)?;
    if Format::of(&start).is_some() {
        return Err(unsupported("it holds another compressed file"));
    }
    if start.get(tar_offset..).is_some_and(|magic| tar_magics.contains(&magic)) {
        return Err(unsupported("it holds a tar archive"));
    }
    Ok(Box::new(Cursor::new(start).chain(content)))
}

/// The files in a zip archive, one after another.
struct Zip {
    file: Arc<FileReader>,
    waiting: VecDeque<Member>,
    /// The file being read, and the checksum that it must have.
    current: Option<(flate2::CrcReader<Unpacked>, u32)>,
    is_mid_line: bool,
}

struct Member {
    packed: Range<u64>,
    method: CompressionMethod,
    checksum: u32,
}

impl Zip {
    fn open(file: File) -> io::Result<Self> {
        let mut buffer = vec![0; rawzip::RECOMMENDED_BUFFER_SIZE];
        let archive =
            ZipLocator::new().locate_in_file(file, &mut buffer).map_err(|(_, cause)| zip_error(cause))?;
        let (mut entries, mut waiting) = (archive.entries(&mut buffer), VecDeque::new());
        while let Some(entry) = entries.next_entry().map_err(zip_error)? {
            // macOS adds a binary file of attributes for each real one.
            if entry.is_dir() || entry.file_path().as_ref().starts_with(b"__MACOSX/") {
                continue;
            }
            let method = entry.compression_method();
            if entry.flags().is_encrypted() {
                return Err(unsupported("it is an encrypted zip archive"));
            }
            if ![CompressionMethod::STORE, CompressionMethod::DEFLATE].contains(&method) {
                return Err(unsupported(&format!("it is a zip archive with the rare method {method}")));
            }
            let (start, end) =
                archive.get_entry(entry.wayfinder()).map_err(zip_error)?.compressed_data_range();
            waiting.push_back(Member { packed: start..end, method, checksum: entry.crc32() });
        }
        Ok(Self { file: Arc::new(archive.into_inner()), waiting, current: None, is_mid_line: false })
    }

    fn begin(&mut self, member: Member) -> io::Result<()> {
        let packed = RangeReader::new(self.file.clone(), member.packed);
        let content = match member.method {
            CompressionMethod::DEFLATE => refuse_nested(flate2::read::DeflateDecoder::new(packed))?,
            _ => refuse_nested(packed)?,
        };
        self.current = Some((flate2::CrcReader::new(content), member.checksum));
        Ok(())
    }
}

impl Read for Zip {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if out.is_empty() {
            return Ok(0);
        }
        loop {
            if let Some((content, checksum)) = &mut self.current {
                let len = content.read(out)?;
                if len > 0 {
                    self.is_mid_line = out[len - 1] != b'\n';
                    return Ok(len);
                }
                if content.crc().sum() != *checksum {
                    return Err(io::Error::new(
                        ErrorKind::InvalidData,
                        "a file in the zip archive is damaged",
                    ));
                }
            }
            let Some(member) = self.waiting.pop_front() else { return Ok(0) };
            self.begin(member)?;
            // The last line of one file must not run into the first of the next.
            if std::mem::take(&mut self.is_mid_line) {
                out[0] = b'\n';
                return Ok(1);
            }
        }
    }
}

fn zip_error(error: rawzip::Error) -> io::Error {
    use rawzip::ErrorKind::{Eof, IO, MissingEndOfCentralDirectory};
    match error.into_kind() {
        IO(cause) => cause,
        // The list of files is written last.
        Eof | MissingEndOfCentralDirectory => {
            io::Error::new(ErrorKind::UnexpectedEof, "the zip archive has no end")
        }
        cause => io::Error::new(ErrorKind::InvalidData, format!("the zip archive is damaged: {cause}")),
    }
}

#[cfg(test)]
pub mod tests {
    use std::io::Write;

    use super::*;

    /// The suffix of each format that can be read.
    pub const READABLE: [&str; 5] = ["gz", "xz", "zst", "bz2", "zip"];

    /// Compresses as the tool with this suffix does.
    pub fn pack(suffix: &str, bytes: &[u8]) -> Vec<u8> {
        match suffix {
            "gz" => read_all(flate2::read::GzEncoder::new(bytes, flate2::Compression::fast())).unwrap(),
            "zst" => zstd::encode_all(bytes, 1).unwrap(),
            "bz2" => read_all(bzip2::read::BzEncoder::new(bytes, bzip2::Compression::fast())).unwrap(),
            "zip" => zip(&[("app.log", bytes)]),
            _ => {
                let options = lzma_rust2::XzOptions::with_preset(0);
                let mut encoder = lzma_rust2::XzWriter::new(Vec::new(), options).unwrap();
                encoder.write_all(bytes).unwrap();
                encoder.finish().unwrap()
            }
        }
    }

    fn zip(files: &[(&str, &[u8])]) -> Vec<u8> {
        let mut archive = rawzip::ZipArchiveWriter::new(Vec::new());
        for (name, bytes) in files {
            let (mut entry, config) =
                archive.new_file(*name).compression_method(CompressionMethod::DEFLATE).start().unwrap();
            let mut writer =
                config.wrap(flate2::write::DeflateEncoder::new(&mut entry, flate2::Compression::fast()));
            writer.write_all(bytes).unwrap();
            let (encoder, descriptor) = writer.finish().unwrap();
            encoder.finish().unwrap();
            entry.finish(descriptor).unwrap();
        }
        archive.finish().unwrap()
    }

    fn read_all(mut input: impl Read) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        input.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn unpack(bytes: &[u8]) -> io::Result<Vec<u8>> {
        let mut file = tempfile::tempfile()?;
        file.write_all(bytes)?;
        read_all(Format::of(bytes).unwrap().open(file)?)
    }

    #[test]
    fn each_format_is_read_whole_and_never_ends_cleanly_when_it_is_cut_short() {
        let text: String = (0..60).map(|number| format!("line {}\n", number * 7919)).collect();
        for suffix in READABLE {
            let packed = pack(suffix, text.as_bytes());
            assert_eq!(unpack(&packed).unwrap(), text.as_bytes(), "{suffix}");
            assert_eq!(unpack(&pack(suffix, b"")).unwrap(), b"", "{suffix}");
            for len in MAGIC_BYTES..packed.len() {
                let kind = unpack(&packed[..len]).map_err(|cause| cause.kind());
                assert_eq!(kind, Err(ErrorKind::UnexpectedEof), "{suffix} cut at {len} of {}", packed.len());
            }
        }
    }

    #[test]
    fn joined_streams_and_the_files_of_a_zip_archive_follow_each_other() {
        for suffix in ["gz", "xz", "zst", "bz2"] {
            assert_eq!(unpack(&[pack(suffix, b"a\n"), pack(suffix, b"b\n")].concat()).unwrap(), b"a\nb\n");
        }
        let files: [(&str, &[u8]); 4] =
            [("a", b"1"), ("__MACOSX/._a", b"\0\x05"), ("b", b"2\n"), ("c", b"3")];
        assert_eq!(unpack(&zip(&files)).unwrap(), b"1\n2\n3");
    }

    #[test]
    fn text_that_starts_like_a_format_is_text() {
        for text in ["", "B", "BZh9 is a word\n", "PK\n", "LZIP failed\n", "Rar!\n"] {
            assert_eq!(Format::of(text.as_bytes()), None, "{text}");
        }
    }

    #[test]
    fn what_cannot_be_unpacked_is_refused() {
        let tar = [&[b'a'; 257][..], b"ustar\x0000", &[0; 247]].concat();
        let lz4 = b"\x04\x22\x4d\x18\x64\x40\xa7\n".to_vec();
        for bytes in
            [lz4, pack("gz", &tar), pack("xz", &pack("gz", b"a\n")), pack("zip", &pack("gz", b"a\n"))]
        {
            assert_eq!(unpack(&bytes).unwrap_err().kind(), ErrorKind::Unsupported);
        }
    }
}
