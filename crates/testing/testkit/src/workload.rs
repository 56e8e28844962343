//! The reference workload: nginx access lines of about 380 bytes.
//!
//! A line depends only on its number. It ends in `seq=N crc=XXXXXXXX`, the CRC-32 of all before ` crc=`, so
//! that [`Audit`](crate::Audit) can tell lost, repeated and damaged lines in any copy without the original.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use fastrand::Rng;

/// The time of line 0 in milliseconds: the start of 2026, UTC.
pub const FIRST_MILLIS: i64 = 1_767_225_600_000;
/// How many lines share each millisecond.
pub const LINES_PER_MILLI: u64 = 5;

const AREAS: [&str; 8] = ["basket", "catalog", "account", "search", "invoices", "media", "stores", "offers"];
const BROWSERS: [&str; 3] = [
    "Mozilla/5.0 (Macintosh; Intel Mac OS X 14_6) AppleWebKit/605.1.15 (KHTML, like Gecko) Safari/",
    "Mozilla/5.0 (Linux; Android 15; Pixel 9) AppleWebKit/537.36 (KHTML, like Gecko) Mobile Chrome/",
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64; rv:140.0) Gecko/20100101 Thunderbird/140.0 Firefox/",
];

/// The numbered lines, each ending in a newline.
pub fn lines(numbers: Range<u64>) -> String {
    numbers.map(|seq| line(seq) + "\n").collect()
}

/// One line, without a newline.
pub fn line(seq: u64) -> String {
    let Request { millis, client, method, path, status, bytes, referer, agent, seconds, trace } =
        Request::new(seq);
    let time = jiff::Timestamp::from_millisecond(millis).unwrap_or_default();
    let time = time.strftime("%d/%b/%Y:%H:%M:%S +0000");
    let text = format!(
        "{client} - - [{time}] \"{method} {path} HTTP/1.1\" {status} {bytes} \"{referer}\" \"{agent}\" \
         rt={seconds:.3} trace={trace:032x} seq={seq}"
    );
    format!("{text} crc={:08x}", crc32fast::hash(text.as_bytes()))
}

/// A checksummed line of `size` bytes with its newline, made of access lines cut to fit.
pub fn sized_line(seq: u64, size: usize) -> String {
    let number = format!(" seq={seq}");
    let length = size.saturating_sub(number.len() + " crc=00000000\n".len());
    let mut text = String::new();
    while text.len() < length {
        text += &line(seq + text.len() as u64);
    }
    text.truncate(length);
    text += &number;
    format!("{text} crc={:08x}", crc32fast::hash(text.as_bytes()))
}

/// The same request as [`line`] as one JSON object of 11 fields, starting `{"seq":N,"ts":MILLIS,`. No checksum.
pub fn json_line(seq: u64) -> String {
    let Request { millis, client, method, path, status, bytes, referer, agent, seconds, trace } =
        Request::new(seq);
    format!(
        "{{\"seq\":{seq},\"ts\":{millis},\"client\":\"{client}\",\"method\":\"{method}\",\"path\":\"{path}\",\
         \"status\":{status},\"bytes\":{bytes},\"referer\":\"{referer}\",\"agent\":\"{agent}\",\
         \"seconds\":{seconds:.3},\"trace\":\"{trace:032x}\"}}"
    )
}

/// Writes and syncs a file of numbered lines without holding it in memory.
/// `format` makes a line, as [`line`] does.
pub fn write_file(path: &Path, numbers: Range<u64>, format: impl Fn(u64) -> String) -> Result<()> {
    let mut file = BufWriter::with_capacity(1 << 18, File::create(path)?);
    for seq in numbers {
        writeln!(file, "{}", format(seq))?;
    }
    Ok(file.into_inner()?.sync_all()?)
}

struct Request {
    millis: i64,
    client: String,
    method: &'static str,
    path: String,
    status: u16,
    bytes: u16,
    referer: String,
    agent: String,
    seconds: f64,
    trace: u128,
}

impl Request {
    fn new(seq: u64) -> Self {
        let mut rng = Rng::with_seed(seq);
        let area = AREAS[rng.usize(..AREAS.len())];
        Self {
            millis: FIRST_MILLIS + (seq / LINES_PER_MILLI) as i64,
            client: format!("203.0.113.{}", rng.u8(..)),
            method: if rng.u8(..8) == 0 { "POST" } else { "GET" },
            path: format!(
                "/api/v3/{area}/{}?page={}&visit={:032x}",
                rng.u32(..1 << 20),
                rng.u8(..32),
                rng.u128(..)
            ),
            status: [302, 304, 404, 503].get(rng.usize(..20)).copied().unwrap_or(200),
            bytes: rng.u16(..1 << 15),
            referer: format!("https://www.example.com/{area}/browse?order=newest&at={}", rng.u16(..)),
            agent: format!("{}{}.0", BROWSERS[rng.usize(..BROWSERS.len())], rng.u8(120..150)),
            seconds: f64::from(rng.u16(..1024)) / 1000.0,
            trace: rng.u128(..),
        }
    }
}
