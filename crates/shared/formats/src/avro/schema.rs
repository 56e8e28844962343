//! Schemas, reduced to what tells where a datum ends.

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
    root: usize,
}

/// A type. It refers to others by index, which allows recursion.
#[derive(Debug, Clone)]
enum Node {
    /// Also `null`, `boolean`, `float` and `double`.
    Fixed(usize),
    Int,
    Long,
    Bytes,
    Enum(usize),
    Array(usize),
    Map(usize),
    Union(Vec<usize>),
    Record(Vec<usize>),
}

impl Schema {
    /// Reads the bytes of a schema's JSON.
    pub(super) fn from_bytes(bytes: &[u8]) -> io::Result<Self> {
        if bytes.len() > SCHEMA_BYTES_MAX {
            return Err(invalid(format!("the schema is over {} MiB", SCHEMA_BYTES_MAX >> 20)));
        }
        let text = tailrace_java::to_text(bytes, tailrace_java::Charset::UTF_8);
        Self::parse(&text.map_err(|bad| invalid(format!("the schema is not text: {bad}")))?)
    }

    /// Reads a schema's JSON.
    pub fn parse(text: &str) -> io::Result<Self> {
        let text = text.trim();
        let json: Value = serde_json::from_str(text)
            .map_err(|cause| invalid(format!("the schema is not JSON: {cause}")))?;
        let mut parser = Parser::default();
        let root =
            parser.parse(&json, "").map_err(|why| invalid(format!("the schema is not valid: {why}")))?;
        Ok(Self { text: text.to_owned(), fingerprint: crc64(&parser.canonical), nodes: parser.nodes, root })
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
            Node::Fixed(length) => decoder.fixed(*length).map(drop),
            Node::Int => i32::try_from(decoder.long()?).map(drop).map_err(|_| invalid("an int is too large")),
            Node::Long => decoder.long().map(drop),
            Node::Bytes => decoder.bytes().map(drop),
            Node::Enum(symbols) => index(decoder, *symbols).map(drop),
            Node::Array(item) => decoder.items(|decoder| self.skip(*item, decoder, depth)),
            Node::Map(value) => {
                decoder.items(|decoder| decoder.bytes().and_then(|_| self.skip(*value, decoder, depth)))
            }
            Node::Union(branches) => self.skip(branches[index(decoder, branches.len())?], decoder, depth),
            Node::Record(fields) => fields.iter().try_for_each(|field| self.skip(*field, decoder, depth)),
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
                name => return self.by_name(name, space),
            },
        };
        Ok(self.add(node))
    }

    fn by_name(&mut self, name: &str, space: &str) -> Result<usize, String> {
        let node = match name {
            "null" => Node::Fixed(0),
            "boolean" => Node::Fixed(1),
            "float" => Node::Fixed(4),
            "double" => Node::Fixed(8),
            "int" => Node::Int,
            "long" => Node::Long,
            "bytes" | "string" => Node::Bytes,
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
        let slot = self.add(Node::Fixed(0));
        if self.named.insert(name.clone(), slot).is_some() {
            return Err(format!("it defines \"{:.60}\" twice", printable(&name)));
        }
        self.canonical += &format!(r#"{{"name":"{name}","type":"#);
        self.nodes[slot] = match kind {
            "enum" => {
                let symbols = array(json, "symbols")?;
                self.canonical += &format!(r#""enum","symbols":{}"#, json["symbols"]);
                Node::Enum(symbols.len())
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
                    Ok(node)
                })?)
            }
        };
        self.canonical.push('}');
        Ok(slot)
    }

    fn list(
        &mut self,
        members: &[Value],
        parse: impl Fn(&mut Self, &Value) -> Result<usize, String>,
    ) -> Result<Vec<usize>, String> {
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
