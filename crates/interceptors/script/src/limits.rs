//! The limits of a script, and what each function that recurses or expands is checked for before it runs.
//!
//! A function that is not listed makes nothing much larger or deeper than its arguments. A program without a
//! closure runs each call once, so it cannot build much from such steps.

use std::fmt;

use vrl::value::Value;

use crate::measure::{self, OBJECT_BYTES, PART_BYTES, Size, bytes, decompressed, is_parsed_above};

/// The most memory that one value may take.
const VALUE_BYTES_MAX: usize = 128 << 20;
/// How deep a text may be nested. The parsers of JSON and YAML have the same limit of their own.
const NESTING_MAX: usize = 128;
/// How deep a value may be. It leaves room for the arrays that repeated XML elements make.
const DEPTH_MAX: usize = 2 * NESTING_MAX;
/// Setting a header costs a look at each before it.
pub const HEADERS_MAX: usize = 4096;

/// Which limit an event is beyond.
#[derive(Debug, Clone, Copy)]
pub enum Excess {
    Size,
    Nesting,
    Depth,
    Headers,
}

impl fmt::Display for Excess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Size => write!(f, "a value would take more than {} MiB", VALUE_BYTES_MAX >> 20),
            Self::Nesting => write!(f, "the input is nested more than {NESTING_MAX} levels deep"),
            Self::Depth => write!(f, "a value is nested more than {DEPTH_MAX} levels deep"),
            Self::Headers => write!(f, "there are more than {HEADERS_MAX} headers"),
        }
    }
}

type Checked = Result<(), Excess>;

/// Looks at some of a call's arguments. One that the call leaves out is null.
pub type Check = fn([&Value; 3]) -> Checked;

/// The parameters that a function's check looks at, and the check. `call` is the call as it is written.
pub fn of_function(name: &str, call: &str) -> Option<(&'static [&'static str], Check)> {
    const VALUE: &[&str] = &["value"];
    let found: (&[&str], Check) = match name {
        "parse_json" | "is_json" => (VALUE, |[text, ..]| json(bytes(text))),
        "parse_yaml" => (VALUE, |[text, ..]| yaml(bytes(text))),
        "parse_cbor" => (VALUE, |[text, ..]| cbor(bytes(text))),
        "parse_xml" => (VALUE, |[text, ..]| if_opened_by(b'<', bytes(text), xml)),
        "parse_ruby_hash" => (VALUE, |[text, ..]| if_opened_by(b'{', bytes(text), ruby_hash)),
        // Its patterns can name these parsers as filters.
        "parse_groks" if call.contains("xml") || call.contains("rubyhash") => {
            (VALUE, |[text, ..]| xml(bytes(text)).and(ruby_hash(bytes(text))))
        }
        "parse_cef" | "parse_csv" | "parse_key_value" | "parse_logfmt" | "parse_query_string"
        | "parse_tokens" | "split_path" => (VALUE, |[text, ..]| tokens(bytes(text))),
        "parse_influxdb" => (VALUE, |[text, ..]| influxdb(bytes(text))),
        "parse_regex_all" => (&["value", "pattern"], all_matches),
        "split" => (&["value", "pattern", "limit"], split),
        "chunks" => (&["value", "chunk_size"], chunks),

        "decode_gzip" => (VALUE, |[data, ..]| inflated(bytes(data), flate2::bufread::MultiGzDecoder::new)),
        "decode_zlib" => (VALUE, |[data, ..]| inflated(bytes(data), flate2::bufread::ZlibDecoder::new)),
        "decode_zstd" => (VALUE, |[data, ..]| zstd_frames(bytes(data))),
        "decode_snappy" => (VALUE, |[data, ..]| fits(snap::raw::decompress_len(bytes(data)).unwrap_or(0))),
        "decode_lz4" => (&["value", "prepended_size"], lz4),

        "replace" => (&["value", "pattern", "with"], replace),
        "join" => (&["value", "separator"], join),
        "format_number" => (&["scale"], |[scale, ..]| fits(scale.as_integer().unwrap_or(0) as usize)),
        "encode_json" => (VALUE, |[value, ..]| fits(size_of_value(value)?.text)),
        "flatten" | "encode_key_value" | "encode_logfmt" => (VALUE, flattened),
        "unflatten" => (&["value", "separator"], unflatten),
        "set" => (&["path"], |[path, ..]| set(path.as_array().unwrap_or_default())),
        _ => return None,
    };
    Some(found)
}

/// The sizes of a value that is not too deep to be copied, written or dropped.
pub fn size_of_value(value: &Value) -> Result<Size, Excess> {
    Size::of(value, DEPTH_MAX).ok_or(Excess::Depth)
}

pub fn fits(bytes: usize) -> Checked {
    if bytes > VALUE_BYTES_MAX { Err(Excess::Size) } else { Ok(()) }
}

fn nests(levels: usize) -> Checked {
    if levels > NESTING_MAX { Err(Excess::Nesting) } else { Ok(()) }
}

/// Whether a text is too short to pass the limit, however it is parsed. It spares ordinary events a second pass.
fn is_short(text: &[u8]) -> bool {
    text.len() <= VALUE_BYTES_MAX / (OBJECT_BYTES + 2 * PART_BYTES)
}

fn count(text: &[u8], byte: u8) -> usize {
    text.iter().filter(|found| **found == byte).count()
}

fn parsed<E>(read: impl FnOnce() -> Result<measure::Counted, E>) -> Checked {
    if is_parsed_above(VALUE_BYTES_MAX, read) { Err(Excess::Size) } else { Ok(()) }
}

/// A text as VRL's parsers read it.
fn with_text<T>(text: &[u8], read: impl FnOnce(&str) -> T) -> T {
    read(String::from_utf8_lossy(text).trim_start_matches('\u{feff}'))
}

fn json(text: &[u8]) -> Checked {
    if is_short(text) { Ok(()) } else { with_text(text, |text| parsed(|| serde_json::from_str(text))) }
}

fn yaml(text: &[u8]) -> Checked {
    // The parser takes time by the square of this depth before it applies its own limit. Plain text may hold
    // stray brackets, so this one is generous.
    if measure::bracket_depth(text) > 32 * NESTING_MAX {
        return Err(Excess::Nesting);
    }
    let may_have_aliases = text.contains(&b'&') && text.contains(&b'*');
    if is_short(text) && !may_have_aliases {
        return Ok(());
    }
    // It holds all its tokens before it gives out the first.
    tokens(text)?;
    with_text(text, |text| parsed(|| serde_yaml_ng::from_str(text)))
}

fn cbor(data: &[u8]) -> Checked {
    if is_short(data) { Ok(()) } else { parsed(|| ciborium::from_reader(data)) }
}

/// A text of another kind fails the parser at its first character, with an error that the script may handle.
/// Its stray brackets, as in a long stack trace, are no nesting.
fn if_opened_by(opening: u8, text: &[u8], check: fn(&[u8]) -> Checked) -> Checked {
    match text.trim_ascii_start().first() {
        Some(first) if first.is_ascii_graphic() && *first != opening => Ok(()),
        _ => check(text),
    }
}

fn xml(text: &[u8]) -> Checked {
    nests(measure::element_depth(text))?;
    // An element that makes an object has two tags.
    fits(count(text, b'<') * OBJECT_BYTES / 2 + count(text, b'=') * 2 * PART_BYTES)
}

fn ruby_hash(text: &[u8]) -> Checked {
    nests(measure::bracket_depth(text))?;
    fits(count(text, b'{') * OBJECT_BYTES + (count(text, b',') + count(text, b'[')) * 2 * PART_BYTES)
}

/// For a parser that makes at most one part for each byte that could be a separator.
fn tokens(text: &[u8]) -> Checked {
    if is_short(text) {
        return Ok(());
    }
    let separators = text.iter().filter(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric());
    fits(separators.count() * PART_BYTES)
}

/// Each field of a line becomes a metric with a copy of all the line's tags.
fn influxdb(text: &[u8]) -> Checked {
    let size = |line: &[u8]| {
        let pairs = count(line, b'=');
        let tags = pairs / 2 * 2 * PART_BYTES + line.len();
        pairs.saturating_mul(3 * OBJECT_BYTES + tags)
    };
    fits(text.split(|byte| *byte == b'\n').map(size).fold(0, usize::saturating_add))
}

/// How often a string or a regex is found, up to `most` times, and how many bytes those matches cover.
fn matches(text: &Value, pattern: &Value, most: usize) -> (usize, usize) {
    let text = String::from_utf8_lossy(bytes(text));
    let add = |(count, covered), found: &str| (count + 1, covered + found.len());
    match pattern.as_regex() {
        Some(regex) => regex.find_iter(&text).take(most).map(|found| found.as_str()).fold((0, 0), add),
        None => text.matches(&*String::from_utf8_lossy(bytes(pattern))).take(most).fold((0, 0), add),
    }
}

/// Checks a result that takes `each` bytes for a match, and `copies` copies of what is matched.
fn per_match(text: &Value, pattern: &Value, each: usize, copies: usize) -> Checked {
    let size = |count: usize, covered: usize| {
        count.saturating_mul(each).saturating_add(covered.saturating_mul(copies))
    };
    let length = bytes(text).len();
    // Only if a match at every byte would be too much is there any need to count.
    fits(size(length + 1, length)).or_else(|_| {
        let (count, covered) = matches(text, pattern, (VALUE_BYTES_MAX / each.max(1)) + 1);
        fits(size(count, covered))
    })
}

fn all_matches([text, pattern, _]: [&Value; 3]) -> Checked {
    let groups = pattern.as_regex().map_or(1, |regex| regex.captures_len());
    per_match(text, pattern, OBJECT_BYTES + groups * 2 * PART_BYTES, groups)
}

fn split([text, pattern, limit]: [&Value; 3]) -> Checked {
    let most_parts = limit.as_integer().map_or(usize::MAX, |limit| limit.max(0) as usize);
    fits(most_parts.saturating_mul(PART_BYTES)).or_else(|_| per_match(text, pattern, PART_BYTES, 0))
}

fn chunks([text, size, _]: [&Value; 3]) -> Checked {
    fits(bytes(text).len() / size.as_integer().unwrap_or(1).max(1) as usize * PART_BYTES)
}

fn replace([text, pattern, with]: [&Value; 3]) -> Checked {
    let groups = if pattern.as_regex().is_some() { count(bytes(with), b'$') } else { 0 };
    per_match(text, pattern, bytes(with).len(), groups)
}

fn join([items, separator, _]: [&Value; 3]) -> Checked {
    let items = items.as_array().unwrap_or_default();
    fits(items.iter().map(|item| bytes(item).len() + bytes(separator).len()).sum())
}

/// For the operator `*`, which repeats a string.
pub fn product([left, right, _]: [&Value; 3]) -> Checked {
    let times = left.as_integer().or(right.as_integer()).unwrap_or(0).max(0) as usize;
    fits((bytes(left).len() + bytes(right).len()).saturating_mul(times))
}

/// For `unnest`, which copies all the rest of `root` for each item of a list within it.
pub fn unnested([root, list, _]: [&Value; 3]) -> Checked {
    let rest = size_of_value(root)?.total().saturating_sub(size_of_value(list)?.total());
    fits(rest.saturating_mul(list.as_array().unwrap_or_default().len()))
}

fn inflated<'a, D: std::io::Read>(data: &'a [u8], decoder: fn(&'a [u8]) -> D) -> Checked {
    const DEFLATE_RATIO_MAX: usize = 1032;
    fits(data.len() * DEFLATE_RATIO_MAX).or_else(|_| fits(decompressed(decoder(data), VALUE_BYTES_MAX)))
}

fn zstd_frames(data: &[u8]) -> Checked {
    // A block of 128 KiB takes at least four bytes.
    const RATIO_MAX: usize = 32 << 10;
    fits(data.len() * RATIO_MAX).or_else(|_| match zstd::Decoder::with_buffer(data) {
        Ok(decoder) => fits(decompressed(decoder, VALUE_BYTES_MAX)),
        Err(_) => Ok(()),
    })
}

fn lz4([data, is_size_prepended, _]: [&Value; 3]) -> Checked {
    const FRAME_MAGIC: [u8; 4] = [0x04, 0x22, 0x4d, 0x18];
    const RATIO_MAX: usize = 256;
    let data = bytes(data);
    match data.first_chunk() {
        Some(&FRAME_MAGIC) => fits(data.len() * RATIO_MAX)
            .or_else(|_| fits(decompressed(lz4_flex::frame::FrameDecoder::new(data), VALUE_BYTES_MAX))),
        Some(size) if is_size_prepended.as_boolean() == Some(true) => {
            fits(u32::from_le_bytes(*size) as usize)
        }
        // The script itself says how large the buffer is.
        _ => Ok(()),
    }
}

fn flattened([value, ..]: [&Value; 3]) -> Checked {
    let size = size_of_value(value)?;
    fits(size.text + size.paths)
}

fn unflatten([value, separator, _]: [&Value; 3]) -> Checked {
    /// How many objects the keys make. `above` is the levels that the keys on the way here make.
    fn objects(value: &Value, separator: &str, above: usize) -> Result<usize, Excess> {
        let mut made = 0;
        for (key, field) in value.as_object().into_iter().flat_map(|fields| fields.iter()) {
            let levels = key.matches(separator).count();
            nests(above + levels + 1)?;
            made += levels + objects(field, separator, above + levels + 1)?;
        }
        Ok(made)
    }
    let separator = separator.to_str_lossy().unwrap_or(".".into());
    // Two keys are parted at an empty separator for ever.
    if separator.is_empty() && value.as_object().is_some_and(|fields| fields.len() > 1) {
        return Err(Excess::Nesting);
    }
    fits(objects(value, &separator, 0)? * OBJECT_BYTES)
}

/// An index past the end of an array fills the gap with nulls.
fn set(path: &[Value]) -> Checked {
    nests(path.len())?;
    let gaps = path.iter().filter_map(Value::as_integer).map(|index| index.unsigned_abs() as usize);
    fits(gaps.fold(0, usize::saturating_add).saturating_mul(PART_BYTES))
}
