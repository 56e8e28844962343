//! The keys that choose a format.

use tailrace_core::settings::Settings;

use crate::codec::Codec;
use crate::sequence::ValueClass;
use crate::text::Text;
use crate::{Format, Layout};

#[derive(Clone, Copy, PartialEq)]
enum FileType {
    Sequence,
    Data,
    Compressed,
}

#[derive(Clone, Copy, PartialEq)]
enum Serializer {
    Text,
    HeaderAndText,
}

/// Each serializer's short name and its Java class.
const SERIALIZERS: [(&str, &str, Serializer); 2] = [
    ("text", "org.apache.flume.serialization.BodyTextEventSerializer$Builder", Serializer::Text),
    (
        "header_and_text",
        "org.apache.flume.serialization.HeaderAndBodyTextEventSerializer$Builder",
        Serializer::HeaderAndText,
    ),
];

const VALUE_CLASSES: [(&str, &str, ValueClass); 2] = [
    ("Writable", "org.apache.flume.sink.hdfs.HDFSWritableSerializer$Builder", ValueClass::Bytes),
    ("Text", "org.apache.flume.sink.hdfs.HDFSTextSerializer$Builder", ValueClass::Text),
];

impl Format {
    /// Reads `hdfs.fileType`, `hdfs.codeC`, `hdfs.writeFormat` and the keys under `serializer`.
    pub fn for_hdfs(settings: &mut Settings) -> Self {
        let help = "`DataStream` is the serializer's output as it is; `CompressedStream` adds the codec.";
        let file_type = settings.key("hdfs.fileType", help).choice([
            ("SequenceFile", FileType::Sequence),
            ("DataStream", FileType::Data),
            ("CompressedStream", FileType::Compressed),
        ]);
        let help = "The compression of a `CompressedStream` or a `SequenceFile`, by name or Hadoop class.";
        let codec = settings.key("hdfs.codeC", help).parsed(&Codec::names(), Codec::parse);
        check_codec(settings, file_type, codec);
        settings.no_effect("writeFormat.<property>", "only a custom Java serializer reads it");

        let is_sequence = file_type == FileType::Sequence;
        let help = "The class of a `SequenceFile`'s values: `BytesWritable` or `Text`.";
        let values = named(settings, "hdfs.writeFormat", help, &VALUE_CLASSES, is_sequence);
        let stream = serializer(settings, "serializer", !is_sequence);
        if !is_sequence {
            return Self { layout: stream, codec };
        }
        if !settings.has("hdfs.fileType") {
            let text_key = ["serializer", "hdfs.writeFormat"].into_iter().find(|key| settings.has(key));
            if let Some(key) = text_key.filter(|key| *key == "serializer" || values == ValueClass::Text) {
                settings
                    .warn(key, format!("despite {key}, files are binary SequenceFiles, the default"))
                    .help("set hdfs.fileType to DataStream, or to SequenceFile if that is what you want");
            }
        } else if settings.has("serializer") {
            settings.warn("serializer", "serializer has no effect: hdfs.fileType is SequenceFile");
        }
        Self { layout: Layout::Sequence(values), codec }
    }

    /// Reads the serializer that `key` names and the keys under it, for a sink without codecs.
    pub fn for_serializer(settings: &mut Settings, key: &str) -> Self {
        Self { layout: serializer(settings, key, true), codec: None }
    }
}

fn check_codec(settings: &mut Settings, file_type: FileType, codec: Option<Codec>) {
    let (key, message, help) = match (file_type, codec) {
        (FileType::Data, Some(_)) => (
            "hdfs.codeC",
            "hdfs.codeC is set, but a DataStream is not compressed",
            "set hdfs.fileType to CompressedStream, or remove hdfs.codeC",
        ),
        (FileType::Compressed, None) if !settings.has("hdfs.codeC") => (
            "hdfs.fileType",
            "a CompressedStream needs hdfs.codeC",
            "set hdfs.codeC, with a capital C, to a codec such as gzip",
        ),
        (FileType::Sequence, Some(Codec::Lzop)) => (
            "hdfs.codeC",
            "lzop is a file format of its own and cannot compress a SequenceFile",
            "set hdfs.fileType to CompressedStream, or hdfs.codeC to lzo",
        ),
        _ => return,
    };
    settings.error(key, message).help(help);
}

fn serializer(settings: &mut Settings, key: &str, is_used: bool) -> Layout {
    let serializer = named(settings, key, "How an event is written.", &SERIALIZERS, is_used);
    let help = "Whether the text serializers end each event with a line feed.";
    let newline = settings.key(&format!("{key}.appendNewline"), help).flag(true);
    Layout::Text(Text { headers: serializer == Serializer::HeaderAndText, newline })
}

/// Reads a key that takes a short name or a Java class. The first row is the default. Flume never
/// looks at a key that the file type does not use, so a bad value there is only a warning.
fn named<T: Copy, const N: usize>(
    settings: &mut Settings,
    key: &str,
    help: &str,
    rows: &[(&str, &str, T); N],
    is_used: bool,
) -> T {
    let names = rows.map(|(name, ..)| name).join(", ");
    let find = |text: &str| {
        let row = rows.iter().find(|(name, class, _)| name.eq_ignore_ascii_case(text) || *class == text);
        let java = if text.contains('.') { "custom Java classes cannot run here; " } else { "" };
        row.map(|row| row.2).ok_or_else(|| format!("{java}it must be one of {names}"))
    };
    let key = settings.key(key, help).shown_default(rows[0].0);
    if is_used { key } else { key.lenient() }.parsed(&names, find).unwrap_or(rows[0].2)
}
