//! Finding a protobuf message in `.proto` text or a descriptor set, without `protoc`.

use std::path::Path;

use prost_reflect::prost_types::{
    DescriptorProto, EnumDescriptorProto, FileDescriptorProto, UninterpretedOption,
};
use prost_reflect::{DescriptorPool, FileDescriptor, MessageDescriptor};
use tailrace_core::printable;
use tailrace_schema_registry::Registered;

/// How long a chain of imports may be, and how deeply the brackets of a file may nest.
const DEPTH_MAX: usize = 64;
/// Files that a registry takes as given, and so lists among no schema's references. Those of `google/protobuf` are
/// in the library.
const GIVEN: [(&str, &str); 5] = [
    (
        "confluent/type/decimal.proto",
        "package confluent.type; message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
    ),
    (
        "google/type/date.proto",
        "package google.type; message Date { int32 year = 1; int32 month = 2; int32 day = 3; }",
    ),
    (
        "google/type/timeofday.proto",
        "package google.type; message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    ),
    (
        "google/type/money.proto",
        "package google.type; message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }",
    ),
    (
        "google/type/latlng.proto",
        "package google.type; message LatLng { double latitude = 1; double longitude = 2; }",
    ),
];

/// The error completes "schemaFile is PATH, but ".
pub(super) fn of_file(path: &Path, message_type: Option<&str>) -> Result<MessageDescriptor, String> {
    let unreadable = |cause| format!("it cannot be read: {cause}");
    let file = if path.extension().is_some_and(|extension| extension == "proto") {
        let text = tailrace_java::read_text(path).map_err(unreadable)?;
        // An import is named from the root of its project, which is this file's folder or one above it.
        let path = std::path::absolute(path).map_err(unreadable)?;
        let find = |name: &str| {
            path.ancestors().skip(1).find_map(|folder| tailrace_java::read_text(folder.join(name)).ok())
        };
        compile(&path.file_name().unwrap_or_default().to_string_lossy(), &text, &find)?
    } else {
        let (bytes, mut pool) = (std::fs::read(path).map_err(unreadable)?, DescriptorPool::global());
        let built_in = pool.files().len();
        let not_a_set =
            |cause| format!("it is not named *.proto, and is no descriptor set with its imports: {cause}");
        pool.decode_file_descriptor_set(bytes.as_slice()).map_err(not_a_set)?;
        pool.files().skip(built_in).last().ok_or("it describes no file")?
    };
    let own: Vec<_> = file.messages().collect();
    let named = message_type.map(|name| name.trim_start_matches('.'));
    let found = match (named, &own[..]) {
        (Some(name), _) => {
            let (pool, full) = (file.parent_pool(), format!("{}.{name}", file.package_name()));
            pool.get_message_by_name(name).or_else(|| pool.get_message_by_name(&full))
        }
        (None, [only]) => Some(only.clone()),
        (None, _) => None,
    };
    let names: Vec<_> = own.iter().map(MessageDescriptor::full_name).collect();
    found.ok_or_else(|| format!("messageType must name one of its messages, which are: {}", names.join(", ")))
}

/// The message at a path of indexes. An empty path stands for the first.
pub(super) fn registered(schema: &Registered, indexes: &[usize]) -> Result<MessageDescriptor, String> {
    let find =
        |name: &str| schema.references.iter().find(|(known, _)| known == name).map(|(_, text)| text.clone());
    let file = compile("its text", &schema.text, &find)?;
    let (first, inner) = indexes.split_first().unwrap_or((&0, &[]));
    let mut message = file.messages().nth(*first);
    for index in inner {
        message = message.and_then(|outer| outer.child_messages().nth(*index));
    }
    message.ok_or_else(|| format!("it has no message at the indexes {indexes:?}"))
}

fn compile(name: &str, text: &str, find: &dyn Fn(&str) -> Option<String>) -> Result<FileDescriptor, String> {
    let mut files = Files { pool: DescriptorPool::global(), find, missing: Vec::new() };
    let added = files.add(name, text, 0).map_err(|why| match files.missing.join(", ") {
        missing if missing.is_empty() => why,
        missing => format!("{why}; these imports were not found: {missing}"),
    });
    added.map_err(|why| format!("{:.500}", printable(why)))?;
    files.pool.get_file_by_name(name).ok_or_else(|| "it describes no file".to_owned())
}

struct Files<'a> {
    pool: DescriptorPool,
    find: &'a dyn Fn(&str) -> Option<String>,
    /// Imports that count as empty. Many serve only options, which are not read.
    missing: Vec<String>,
}

impl Files<'_> {
    fn add(&mut self, name: &str, text: &str, depth: usize) -> Result<(), String> {
        if depth > DEPTH_MAX {
            return Err(format!("its imports form a circle, or nest more than {DEPTH_MAX} deep"));
        }
        if nesting(text) > DEPTH_MAX {
            return Err(format!("{name} nests more than {DEPTH_MAX} deep"));
        }
        let mut file = protox_parse::parse(name, text).map_err(|cause| {
            let before = &text.as_bytes()[..cause.span().map_or(0, |span| span.start.min(text.len()))];
            format!("line {} of {name} is wrong: {cause}", before.split(|byte| *byte == b'\n').count())
        })?;
        for import in &file.dependency {
            if self.pool.get_file_by_name(import).is_none() {
                let given = GIVEN.iter().find(|(known, _)| known == import);
                let given = given.map(|(_, text)| format!("syntax = \"proto3\"; {text}"));
                let text = (self.find)(import).or(given).unwrap_or_else(|| {
                    self.missing.push(import.clone());
                    String::new()
                });
                self.add(import, &text, depth + 1)?;
            }
        }
        drop_options(&mut file);
        self.pool.add_file_descriptor_proto(file).map_err(|cause| format!("in {name}, {cause}"))
    }
}

/// How deeply brackets nest outside comments and strings. The parser recurses without a limit of its own.
fn nesting(text: &str) -> usize {
    let (mut rest, mut depth, mut deepest) = (text.as_bytes(), 0_usize, 0);
    while let Some(byte) = rest.split_off_first() {
        let length = match (*byte, rest.first()) {
            (b'{' | b'[' | b'<', _) => {
                depth += 1;
                0
            }
            (b'}' | b']' | b'>', _) => {
                depth = depth.saturating_sub(1);
                0
            }
            (b'/', Some(b'/')) => rest.iter().take_while(|byte| **byte != b'\n').count(),
            (b'/', Some(b'*')) => rest[1..].windows(2).take_while(|two| two != b"*/").count() + 3,
            (quote @ (b'"' | b'\''), _) => {
                let mut at = 0;
                while rest.get(at).is_some_and(|byte| *byte != quote && *byte != b'\n') {
                    at += if rest[at] == b'\\' { 2 } else { 1 };
                }
                at + 1
            }
            _ => 0,
        };
        (rest, deepest) = (rest.get(length..).unwrap_or_default(), deepest.max(depth));
    }
    deepest
}

/// Drops services, and the options that do not change how a message is read. The library would want the definition
/// of each, and could not read a value in braces.
fn drop_options(file: &mut FileDescriptorProto) {
    file.options = None;
    file.service.clear();
    for extension in &mut file.extension {
        extension.options = None;
    }
    drop_inner_options(&mut file.message_type, &mut file.enum_type);
}

fn drop_inner_options(messages: &mut [DescriptorProto], enums: &mut [EnumDescriptorProto]) {
    let keep_needed = |options: &mut Vec<UninterpretedOption>| {
        let is_needed = |name: &str| ["default", "allow_alias"].contains(&name);
        options.retain(
            |option| matches!(&option.name[..], [part] if !part.is_extension && is_needed(&part.name_part)),
        );
    };
    for one in enums {
        if let Some(options) = &mut one.options {
            keep_needed(&mut options.uninterpreted_option);
        }
        for value in &mut one.value {
            value.options = None;
        }
    }
    for message in messages {
        if let Some(options) = &mut message.options {
            options.uninterpreted_option.clear();
        }
        for options in
            message.field.iter_mut().chain(&mut message.extension).flat_map(|field| &mut field.options)
        {
            keep_needed(&mut options.uninterpreted_option);
        }
        for oneof in &mut message.oneof_decl {
            oneof.options = None;
        }
        for range in &mut message.extension_range {
            range.options = None;
        }
        drop_inner_options(&mut message.nested_type, &mut message.enum_type);
    }
}
