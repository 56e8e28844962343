//! The keys that choose a format.

use tailrace_core::settings::Settings;

use crate::avro::BlockCodec;
use crate::avro::schemas::{Schemas, is_on_hadoop, local_path};
use crate::avro::writer::Container;
use crate::codec::Codec;
use crate::sequence::ValueClass;
use crate::text::Text;
use crate::{Columnar, ColumnarCodec, ColumnarType, Dialect, Format, Layout};

/// What the files of an `hdfs` sink hold.
#[derive(Clone)]
pub enum FileType {
    /// Events, one after another.
    Events(Format),
    /// Rows.
    Rows(Columnar),
}

#[derive(Clone, Copy, PartialEq)]
enum Choice {
    Sequence,
    Data,
    Compressed,
    Columnar(ColumnarType),
}

#[derive(Clone, Copy, PartialEq)]
enum Serializer {
    Text,
    HeaderAndText,
    AvroEvent,
    AvroBody,
}

/// Each serializer's short name and its Java class.
const SERIALIZERS: [(&str, &str, Serializer); 4] = [
    ("text", "org.apache.flume.serialization.BodyTextEventSerializer$Builder", Serializer::Text),
    (
        "header_and_text",
        "org.apache.flume.serialization.HeaderAndBodyTextEventSerializer$Builder",
        Serializer::HeaderAndText,
    ),
    (
        "avro_event",
        "org.apache.flume.serialization.FlumeEventAvroEventSerializer$Builder",
        Serializer::AvroEvent,
    ),
    ("avro_body", "org.apache.flume.sink.hdfs.AvroEventSerializer$Builder", Serializer::AvroBody),
];

const VALUE_CLASSES: [(&str, &str, ValueClass); 2] = [
    ("Writable", "org.apache.flume.sink.hdfs.HDFSWritableSerializer$Builder", ValueClass::Bytes),
    ("Text", "org.apache.flume.sink.hdfs.HDFSTextSerializer$Builder", ValueClass::Text),
];

const CODEC_HELP: &str = "The compression of a `CompressedStream` or a `SequenceFile`, by name or Hadoop class. \
    `Parquet` and `ORC` take `snappy`, `gzip` or `zlib`, `zstd` and `none`; they default to `snappy` and `zlib`.";

impl FileType {
    /// Reads `hdfs.fileType`, `hdfs.codeC`, `hdfs.writeFormat` and the keys under `serializer`.
    pub fn declare(settings: &mut Settings) -> Self {
        let help = "`DataStream` is the serializer's output as it is; `CompressedStream` adds the codec. \
                    `Parquet` and `ORC` hold a typed row for each event.";
        let choice = settings.key("hdfs.fileType", help).choice([
            ("SequenceFile", Choice::Sequence),
            ("DataStream", Choice::Data),
            ("CompressedStream", Choice::Compressed),
            (ColumnarType::Parquet.name(), Choice::Columnar(ColumnarType::Parquet)),
            (ColumnarType::Orc.name(), Choice::Columnar(ColumnarType::Orc)),
        ]);
        let Choice::Columnar(file_type) = choice else {
            return Self::Events(Format::for_hdfs(settings, choice));
        };
        let codec = settings.key("hdfs.codeC", CODEC_HELP).parsed(ColumnarCodec::NAMES, ColumnarCodec::parse);
        for key in ["hdfs.writeFormat", "serializer", "serializer.<property>"] {
            settings.no_effect(key, "the key format says how an event becomes a row");
        }
        let codec = codec.unwrap_or(file_type.default_codec());
        Self::Rows(Columnar { file_type, codec, dialect: Dialect::Standard })
    }

    /// What a file's name ends in when the sink has no suffix of its own, such as `.gz`, or nothing.
    pub fn extension(&self) -> &'static str {
        match self {
            Self::Events(format) => format.extension(),
            Self::Rows(layout) => layout.file_type.extension(),
        }
    }

    /// The format, if the files hold events.
    pub fn format(&self) -> Option<&Format> {
        match self {
            Self::Events(format) => Some(format),
            Self::Rows(_) => None,
        }
    }
}

impl Format {
    fn for_hdfs(settings: &mut Settings, file_type: Choice) -> Self {
        let codec = settings.key("hdfs.codeC", CODEC_HELP).parsed(&Codec::names(), Codec::parse);
        check_codec(settings, file_type, codec);
        settings.no_effect("writeFormat.<property>", "only a custom Java serializer reads it");

        let is_sequence = file_type == Choice::Sequence;
        let help = "The class of a `SequenceFile`'s values: `BytesWritable` or `Text`.";
        let values = named(settings, "hdfs.writeFormat", help, &VALUE_CLASSES, is_sequence);
        let stream = serializer(settings, "serializer", !is_sequence, true);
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
        Self { layout: serializer(settings, key, true, false), codec: None }
    }
}

fn check_codec(settings: &mut Settings, file_type: Choice, codec: Option<Codec>) {
    match (file_type, codec) {
        (Choice::Data, Some(_)) => settings
            .error("hdfs.codeC", "hdfs.codeC is set, but a DataStream is not compressed")
            .help("set hdfs.fileType to CompressedStream, or remove hdfs.codeC"),
        (Choice::Compressed, None) if !settings.has("hdfs.codeC") => settings
            .error("hdfs.fileType", "a CompressedStream needs hdfs.codeC")
            .help("set hdfs.codeC, with a capital C, to a codec such as gzip"),
        (Choice::Sequence, Some(Codec::Lzop)) => settings
            .error("hdfs.codeC", "lzop is a file format of its own and cannot compress a SequenceFile")
            .help("set hdfs.fileType to CompressedStream, or hdfs.codeC to lzo"),
        _ => return,
    };
}

fn serializer(settings: &mut Settings, key: &str, is_used: bool, has_hadoop: bool) -> Layout {
    let serializer = named(settings, key, "How an event is written.", &SERIALIZERS, is_used);
    let help = "Whether the text serializers end each event with a line feed.";
    let newline = settings.key(&format!("{key}.appendNewline"), help).flag(true);
    let help = "About how many bytes an Avro block holds before compression.";
    let block_bytes = settings.key(&format!("{key}.syncIntervalBytes"), help).within(32..=1 << 30, 2_048_000);
    let help = "The compression of Avro blocks.";
    let codec = settings.key(&format!("{key}.compressionCodec"), help).lenient().choice(BlockCodec::NAMED);
    let url = schema_url(settings, &format!("{key}.schemaURL"), has_hadoop);

    let unread: &[&str] = match serializer {
        _ if !is_used => &["appendNewline", "syncIntervalBytes", "compressionCodec", "schemaURL"],
        Serializer::Text | Serializer::HeaderAndText => {
            &["syncIntervalBytes", "compressionCodec", "schemaURL"]
        }
        Serializer::AvroEvent => &["appendNewline", "schemaURL"],
        Serializer::AvroBody => &["appendNewline"],
    };
    for name in unread.iter().map(|name| format!("{key}.{name}")) {
        if settings.has(&name) {
            let why =
                if is_used { "it belongs to another serializer" } else { "a SequenceFile has no serializer" };
            settings.warn(&name, format!("{name} has no effect: {why}"));
        }
    }
    match serializer {
        Serializer::Text => Layout::Text(Text { headers: false, newline }),
        Serializer::HeaderAndText => Layout::Text(Text { headers: true, newline }),
        Serializer::AvroEvent => Layout::Avro(Container { schemas: None, codec, block_bytes }),
        Serializer::AvroBody => {
            Layout::Avro(Container { schemas: Some(Schemas::new(url)), codec, block_bytes })
        }
    }
}

fn schema_url(settings: &mut Settings, key: &str, has_hadoop: bool) -> Option<String> {
    let check = |url: &str| {
        if local_path(url).is_some() || (has_hadoop && is_on_hadoop(url)) {
            return Ok(url.to_owned());
        }
        let others = if has_hadoop { ", hdfs: or viewfs:" } else { "" };
        Err(format!("it must be a file:{others} URL; copy the schema to this host"))
    };
    let help = "For `avro_body`, the schema of events whose headers name none.";
    let url = settings.key(key, help).parsed("URL", check)?;
    if local_path(&url).is_some_and(|path| !path.is_file()) {
        settings.warn(key, format!("{key} names a file that is not on this host"));
    }
    Some(url)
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
