//! Schemas, reduced to what reading a datum needs.

use std::collections::HashMap;
use std::io;

use serde_json::Value;
use tailrace_core::printable;

use super::{Decoder, invalid};

/// How deeply a datum may nest. Only a recursive schema gets there.
const DEPTH_MAX: usize = 1000;

/// Nulls and empty records take no bytes, so the length of a datum does not bound the work of
/// walking it. This many values may come on top of [`VALUES_PER_BYTE`] for each byte.
const FREE_VALUES: usize = 1 << 16;
const VALUES_PER_BYTE: usize = 32;

/// The longest schema.
pub(super) const SCHEMA_BYTES_MAX: usize = 4 << 20;
/// Each use of a name spells out its namespace, so these two bound the work on a schema of that size.
const NAME_BYTES_MAX: usize = 1000;
const CANONICAL_BYTES_MAX: usize = 4 * SCHEMA_BYTES_MAX;

/// A parsed schema.
#[derive(Debug, Clone)]
pub struct Schema {
    text: String,
    fingerprint: u64,
    nodes: Vec<Node>,
    logical: Vec<Option<Logical>>,
    root: usize,
}

/// A type. It refers to others by index, which allows recursion.
#[derive(Debug, Clone)]
pub enum Node {
    /// `null`.
    Null,
    /// `boolean`.
    Boolean,
    /// `int`.
    Int,
    /// `long`.
    Long,
    /// `float`.
    Float,
    /// `double`.
    Double,
    /// `bytes`.
    Bytes,
    /// `string`.
    String,
    /// So many bytes.
    Fixed(usize),
    /// One of these symbols.
    Enum(Vec<String>),
    /// Items of this type.
    Array(usize),
    /// Names with values of this type.
    Map(usize),
    /// One of these types.
    Union(Vec<usize>),
    /// Fields with these names and types.
    Record(Vec<(String, usize)>),
}

/// What the values of a [`Node`] stand for. A time counts in so many decimal places of a second.
#[derive(Debug, Clone, Copy)]
pub enum Logical {
    /// A whole number that is to be divided by ten to the power of `scale`.
    Decimal {
        /// Its most digits.
        precision: usize,
        /// How many of them follow the point.
        scale: usize,
    },
    /// A UUID.
    Uuid,
    /// Days since 1970.
    Date,
    /// The time since midnight.
    Time(u32),
    /// The time since 1970.
    Timestamp(u32),
    /// The same on a wall clock.
    LocalTimestamp(u32),
}

impl Logical {
    /// As the specification says, one that is unknown or does not suit its type is ignored.
    fn of(json: &Value, node: &Node) -> Option<Self> {
        Some(match (json["logicalType"].as_str()?, node) {
            ("decimal", Node::Bytes | Node::Fixed(_)) => {
                let (precision, scale) = (json["precision"].as_u64()?, json["scale"].as_u64().unwrap_or(0));
                (precision > 0 && scale <= precision)
                    .then_some(Self::Decimal { precision: precision as usize, scale: scale as usize })?
            }
            ("uuid", Node::String | Node::Fixed(16)) => Self::Uuid,
            ("date", Node::Int) => Self::Date,
            ("time-millis", Node::Int) => Self::Time(3),
            ("time-micros", Node::Long) => Self::Time(6),
            ("timestamp-millis", Node::Long) => Self::Timestamp(3),
            ("timestamp-micros", Node::Long) => Self::Timestamp(6),
            ("timestamp-nanos", Node::Long) => Self::Timestamp(9),
            ("local-timestamp-millis", Node::Long) => Self::LocalTimestamp(3),
            ("local-timestamp-micros", Node::Long) => Self::LocalTimestamp(6),
            ("local-timestamp-nanos", Node::Long) => Self::LocalTimestamp(9),
            _ => return None,
        })
    }
}

impl Schema {
    /// Reads the bytes of a schema's JSON.
    pub(super) fn from_bytes(bytes: &[u8]) -> io::Result<Self> {
        if bytes.len() > SCHEMA_BYTES_MAX {
            return Err(too_long());
        }
        let text = tailrace_java::to_text(bytes, tailrace_java::Charset::UTF_8);
        Self::parse(&text.map_err(|bad| invalid(format!("the schema is not text: {bad}")))?)
    }

    /// Reads a schema's JSON.
    pub fn parse(text: &str) -> io::Result<Self> {
        Self::parse_after([], text)
    }

    /// The same for a schema that may use the types which `others` define.
    pub fn parse_after<'a>(others: impl IntoIterator<Item = &'a str>, text: &'a str) -> io::Result<Self> {
        let (text, mut parser, mut root, mut start) = (text.trim(), Parser::default(), 0, 0);
        for text in others.into_iter().chain([text]) {
            if text.len() > SCHEMA_BYTES_MAX {
                return Err(too_long());
            }
            let json: Value = serde_json::from_str(text)
                .map_err(|cause| invalid(format!("the schema is not JSON: {cause}")))?;
            start = parser.canonical.len();
            root =
                parser.parse(&json, "").map_err(|why| invalid(format!("the schema is not valid: {why}")))?;
        }
        let Parser { nodes, logical, canonical, .. } = parser;
        Ok(Self { text: text.to_owned(), fingerprint: crc64(&canonical[start..]), nodes, logical, root })
    }

    /// The index of the datum's own type.
    pub fn root(&self) -> usize {
        self.root
    }

    /// The type at an index that this schema has given.
    pub fn node(&self, index: usize) -> &Node {
        &self.nodes[index]
    }

    /// Its logical type.
    pub fn logical(&self, index: usize) -> Option<Logical> {
        self.logical[index]
    }

    /// The JSON as it was given.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// CRC-64-AVRO of the Parsing Canonical Form, as in Flume's `flume.avro.schema.hash` header: hex, lowest
    /// byte first.
    pub fn fingerprint_hex(&self) -> String {
        format!("{:016x}", self.fingerprint.swap_bytes())
    }

    /// Steps over one datum and returns its bytes.
    pub fn datum<'a>(&self, decoder: &mut Decoder<'a>) -> io::Result<&'a [u8]> {
        self.datum_among(decoder.rest().len(), &mut 0, decoder)
    }

    /// The same for one of several data in `length` bytes, whose values `steps` counts together.
    pub(super) fn datum_among<'a>(
        &self,
        length: usize,
        steps: &mut usize,
        decoder: &mut Decoder<'a>,
    ) -> io::Result<&'a [u8]> {
        let (start, mut walk) = (decoder.rest(), Walk { nodes: &self.nodes, length, steps: *steps });
        walk.skip(self.root, decoder, 0)?;
        *steps = walk.steps;
        Ok(&start[..start.len() - decoder.rest().len()])
    }
}

fn too_long() -> io::Error {
    invalid(format!("the schema is over {} MiB", SCHEMA_BYTES_MAX >> 20))
}

struct Walk<'a> {
    nodes: &'a [Node],
    length: usize,
    steps: usize,
}

impl Walk<'_> {
    fn skip(&mut self, node: usize, decoder: &mut Decoder<'_>, depth: usize) -> io::Result<()> {
        self.steps += 1;
        let consumed = self.length - decoder.rest().len();
        if depth > DEPTH_MAX || self.steps > FREE_VALUES + consumed.saturating_mul(VALUES_PER_BYTE) {
            return Err(invalid("a datum nests too deeply or has too many empty values"));
        }
        let depth = depth + 1;
        match &self.nodes[node] {
            Node::Null => Ok(()),
            Node::Boolean => decoder.fixed(1).map(drop),
            Node::Float => decoder.fixed(4).map(drop),
            Node::Double => decoder.fixed(8).map(drop),
            Node::Fixed(length) => decoder.fixed(*length).map(drop),
            Node::Int => i32::try_from(decoder.long()?).map(drop).map_err(|_| invalid("an int is too large")),
            Node::Long => decoder.long().map(drop),
            Node::Bytes | Node::String => decoder.bytes().map(drop),
            Node::Enum(symbols) => index(decoder, symbols.len()).map(drop),
            Node::Array(item) => decoder.items(|decoder| self.skip(*item, decoder, depth)),
            Node::Map(value) => {
                decoder.items(|decoder| decoder.bytes().and_then(|_| self.skip(*value, decoder, depth)))
            }
            Node::Union(branches) => self.skip(branches[index(decoder, branches.len())?], decoder, depth),
            Node::Record(fields) => {
                fields.iter().try_for_each(|(_, field)| self.skip(*field, decoder, depth))
            }
        }
    }
}

fn index(decoder: &mut Decoder<'_>, choices: usize) -> io::Result<usize> {
    let index = usize::try_from(decoder.long()?).ok().filter(|index| *index < choices);
    index.ok_or_else(|| invalid("a union or an enum has no such member"))
}

/// Builds the nodes and the canonical form in one pass. The JSON parser has bounded the depth.
#[derive(Default)]
struct Parser {
    nodes: Vec<Node>,
    logical: Vec<Option<Logical>>,
    named: HashMap<String, usize>,
    canonical: String,
}

impl Parser {
    fn parse(&mut self, json: &Value, space: &str) -> Result<usize, String> {
        if self.canonical.len() > CANONICAL_BYTES_MAX {
            return Err(format!("with its names in full it is over {} MiB", CANONICAL_BYTES_MAX >> 20));
        }
        let node = match json {
            Value::String(name) => return self.by_name(name, space),
            Value::Array(branches) => Node::Union(self.list(branches, |this, one| this.parse(one, space))?),
            _ => match text(json, "type")? {
                "array" => Node::Array(self.collection(json, "array", "items", space)?),
                "map" => Node::Map(self.collection(json, "map", "values", space)?),
                kind @ ("record" | "error" | "enum" | "fixed") => return self.define(json, kind, space),
                name => {
                    let (count, index) = (self.nodes.len(), self.by_name(name, space)?);
                    // A named type is shared, and has its logical type from its definition.
                    if index == count {
                        self.logical[index] = Logical::of(json, &self.nodes[index]);
                    }
                    return Ok(index);
                }
            },
        };
        Ok(self.add(node))
    }

    fn by_name(&mut self, name: &str, space: &str) -> Result<usize, String> {
        let node = match name {
            "null" => Node::Null,
            "boolean" => Node::Boolean,
            "float" => Node::Float,
            "double" => Node::Double,
            "int" => Node::Int,
            "long" => Node::Long,
            "bytes" => Node::Bytes,
            "string" => Node::String,
            _ => {
                let found = self.named.get_key_value(&full_name(name, space));
                let (full, node) = found
                    .or_else(|| self.named.get_key_value(name))
                    .ok_or_else(|| format!("it uses the undefined type \"{:.60}\"", printable(name)))?;
                self.canonical += &format!("\"{full}\"");
                return Ok(*node);
            }
        };
        self.canonical += &format!("\"{name}\"");
        Ok(self.add(node))
    }

    fn collection(&mut self, json: &Value, kind: &str, key: &str, space: &str) -> Result<usize, String> {
        self.canonical += &format!(r#"{{"type":"{kind}","{key}":"#);
        let inner = self.parse(member(json, key)?, space)?;
        self.canonical.push('}');
        Ok(inner)
    }

    fn define(&mut self, json: &Value, kind: &str, space: &str) -> Result<usize, String> {
        let name = full_name(text(json, "name")?, json["namespace"].as_str().unwrap_or(space));
        if name.len() > NAME_BYTES_MAX {
            return Err(format!("a name, with its namespace, is over {NAME_BYTES_MAX} bytes"));
        }
        let space = name.rsplit_once('.').map_or("", |(space, _)| space);
        // The name is known before the fields are read, since they may use it.
        let slot = self.add(Node::Null);
        if self.named.insert(name.clone(), slot).is_some() {
            return Err(format!("it defines \"{:.60}\" twice", printable(&name)));
        }
        self.canonical += &format!(r#"{{"name":"{name}","type":"#);
        self.nodes[slot] = match kind {
            "enum" => {
                let symbols = array(json, "symbols")?;
                self.canonical += &format!(r#""enum","symbols":{}"#, json["symbols"]);
                Node::Enum(
                    symbols.iter().map(|symbol| symbol.as_str().unwrap_or_default().to_owned()).collect(),
                )
            }
            "fixed" => {
                let size = json["size"].as_u64().ok_or("a fixed type has no size")?;
                self.canonical += &format!(r#""fixed","size":{size}"#);
                Node::Fixed(size as usize)
            }
            _ => {
                self.canonical += r#""record","fields":"#;
                Node::Record(self.list(array(json, "fields")?, |this, field| {
                    this.canonical += &format!(r#"{{"name":"{}","type":"#, text(field, "name")?);
                    let node = this.parse(member(field, "type")?, space)?;
                    this.canonical.push('}');
                    Ok((text(field, "name")?.to_owned(), node))
                })?)
            }
        };
        self.logical[slot] = Logical::of(json, &self.nodes[slot]);
        self.canonical.push('}');
        Ok(slot)
    }

    fn list<T>(
        &mut self,
        members: &[Value],
        parse: impl Fn(&mut Self, &Value) -> Result<T, String>,
    ) -> Result<Vec<T>, String> {
        self.canonical.push('[');
        let mut nodes = Vec::new();
        for member in members {
            self.canonical.extend((!nodes.is_empty()).then_some(','));
            nodes.push(parse(self, member)?);
        }
        self.canonical.push(']');
        Ok(nodes)
    }

    fn add(&mut self, node: Node) -> usize {
        self.nodes.push(node);
        self.logical.push(None);
        self.nodes.len() - 1
    }
}

fn member<'a>(json: &'a Value, key: &str) -> Result<&'a Value, String> {
    json.get(key).ok_or_else(|| format!("a type or field lacks \"{key}\""))
}

fn text<'a>(json: &'a Value, key: &str) -> Result<&'a str, String> {
    member(json, key)?.as_str().ok_or_else(|| format!("\"{key}\" is not a string"))
}

fn array<'a>(json: &'a Value, key: &str) -> Result<&'a Vec<Value>, String> {
    member(json, key)?.as_array().ok_or_else(|| format!("\"{key}\" is not an array"))
}

fn full_name(name: &str, space: &str) -> String {
    let is_full = name.contains('.') || space.is_empty();
    if is_full { name.trim_start_matches('.').to_owned() } else { format!("{space}.{name}") }
}

fn crc64(text: &str) -> u64 {
    const EMPTY: u64 = 0xc15d_213a_a4d7_a795;
    let step = |crc: u64, _| (crc >> 1) ^ if crc & 1 == 1 { EMPTY } else { 0 };
    text.bytes().fold(EMPTY, |crc, byte| (0..8).fold(crc ^ u64::from(byte), step))
}
