//! What holds for every format without an outside reader. The interop tests add those.

use std::io::{ErrorKind, Read};
use std::sync::Arc;

use tailrace_core::settings::{Settings, Severity};
use tailrace_core::testing::SimHost;
use tailrace_core::{Batch, BatchBuilder, Host};
use tailrace_formats::avro::{self, Decoder, Reader, Schema};
use tailrace_formats::{Admission, FileType, Format};

const AVRO_CODECS: [&str; 6] = ["null", "deflate", "snappy", "bzip2", "xz", "zstandard"];
const LITERAL: &str = "flume.avro.schema.literal";
const LIST: &str = r#"{"type":"record","name":"List","namespace":"t","doc":"Recursive.","fields":[
    {"name":"value","type":{"type":"long","logicalType":"timestamp-millis"}},
    {"name":"next","type":["null","List"]}]}"#;

fn settings(keys: &str) -> Settings {
    Settings::of(keys.split_whitespace().filter_map(|pair| pair.split_once('=')))
}

fn format(keys: &str) -> Format {
    let mut settings = settings(keys);
    let format = FileType::declare(&mut settings).format().unwrap().clone();
    assert!(settings.problems.is_empty(), "{:?}", settings.problems);
    format
}

/// A file with a checkpoint after each batch, and its length at each.
fn encode(format: &Format, batches: &[Batch]) -> (Vec<u8>, Vec<usize>) {
    let host: Arc<dyn Host> = SimHost::new(1);
    let (mut encoder, mut file, mut lengths) = (format.encoder(&host), Vec::new(), Vec::new());
    for batch in batches {
        encoder.write(batch, &mut file).unwrap();
        encoder.checkpoint(&mut file).unwrap();
        lengths.push(file.len());
    }
    (file, lengths)
}

fn event(headers: &[(&str, &str)], body: &[u8]) -> Batch {
    let mut builder = BatchBuilder::default();
    builder.push(body);
    headers.iter().for_each(|(name, value)| builder.header(name, value));
    builder.finish()
}

fn admit(format: &Format, headers: &[(&str, &str)], body: &[u8]) -> Admission {
    format.admit(event(headers, body).get(0).unwrap()).unwrap()
}

fn avro_events(file: &[u8]) -> std::io::Result<Batch> {
    let (mut reader, mut builder) = (Reader::new(file)?, BatchBuilder::default());
    while let Some(block) = reader.next_block()? {
        for datum in block.data_of(reader.schema()) {
            let mut event = Decoder::new(datum?);
            builder.push(event.clone().event_body()?);
            event.event_headers(&mut builder)?;
        }
    }
    Ok(builder.finish())
}

#[test]
fn headers_are_shown_in_the_order_of_a_java_hash_map() {
    let batch = event(&[("timestamp", "1"), ("host", "h"), ("b", "2"), ("a", "1")], b"text");
    let (file, _) = encode(&format("hdfs.fileType=DataStream serializer=HEADER_AND_TEXT"), &[batch]);
    assert_eq!(file, b"{a=1, b=2, host=h, timestamp=1} text\n");
}

#[test]
fn newlines_can_be_left_out() {
    let format = format("hdfs.fileType=datastream serializer.appendNewline=false");
    assert_eq!(encode(&format, &[Batch::of(["a", "", "b"])]).0, b"ab");
}

#[test]
fn a_stream_cut_at_any_checkpoint_is_whole() {
    let large = vec![b'x'; 2 << 20];
    let batches = [Batch::of(["one"]), Batch::default(), Batch::of([&large]), Batch::of(["last"])];
    type Open = fn(&[u8]) -> Box<dyn Read + '_>;
    let readers: [(&str, Open); 3] = [
        ("gzip", |file| Box::new(flate2::read::MultiGzDecoder::new(file))),
        ("BZip2Codec", |file| Box::new(bzip2::read::MultiBzDecoder::new(file))),
        ("zstandard", |file| Box::new(zstd::Decoder::new(file).unwrap())),
    ];
    for (codec, open) in readers {
        let (file, lengths) =
            encode(&format(&format!("hdfs.fileType=CompressedStream hdfs.codeC={codec}")), &batches);
        assert_eq!(lengths[0], lengths[1], "an idle checkpoint writes nothing");
        let mut expected = Vec::<u8>::new();
        for (batch, length) in batches.iter().zip(lengths) {
            expected.extend(batch.as_lines().unwrap());
            let mut text = Vec::new();
            open(&file[..length]).read_to_end(&mut text).unwrap();
            assert!(text == expected, "{codec} at {length}");
        }
    }
}

#[test]
fn mistakes_in_the_keys_are_named() {
    for (keys, severity, expected) in [
        ("hdfs.fileType=DataStream hdfs.codeC=gzip", Severity::Error, "not compressed"),
        ("hdfs.fileType=CompressedStream", Severity::Error, "needs hdfs.codeC"),
        ("hdfs.fileType=CompressedStream hdfs.codeC=rar", Severity::Error, "one of gzip"),
        (
            "hdfs.codeC=com.hadoop.compression.lzo.LzopCodec",
            Severity::Error,
            "cannot compress a SequenceFile",
        ),
        ("hdfs.fileType=DataStream serializer=com.x.Csv$Builder", Severity::Error, "custom Java"),
        ("hdfs.fileType=DataStream hdfs.writeFormat=Json", Severity::Warning, "using Writable"),
        ("hdfs.fileType=DataStream serializer.compressionCodec=snappy", Severity::Warning, "no effect"),
        ("hdfs.writeFormat=Text", Severity::Warning, "binary SequenceFiles"),
        (
            "hdfs.fileType=DataStream serializer=avro_body serializer.schemaURL=ftp://x/y",
            Severity::Error,
            "file:",
        ),
    ] {
        let mut settings = settings(keys);
        FileType::declare(&mut settings);
        let [problem] = &settings.problems[..] else { panic!("{keys}: {:?}", settings.problems) };
        assert!(problem.severity == severity && problem.message.contains(expected), "{keys}: {problem:?}");
    }
}

#[test]
fn a_sequence_file_refuses_a_time_that_is_not_a_number() {
    let format = format("");
    assert!(format.admits_all(&Batch::of(["no header"])));
    assert!(!format.admits_all(&event(&[("timestamp", "noon")], b"")));
    assert!(matches!(admit(&format, &[("timestamp", "noon")], b""), Admission::Refused(_)));
    assert_eq!(admit(&format, &[("timestamp", "-1")], b""), Admission::Kind(0));
}

#[test]
fn avro_events_come_back_in_every_codec() {
    for codec in AVRO_CODECS {
        let format = format(&format!(
            "hdfs.fileType=DataStream serializer=avro_event serializer.compressionCodec={codec}"
        ));
        let (file, lengths) = encode(&format, &[event(&[("k", "日")], b"\xff"), Batch::of(["", "b"])]);
        let events = avro_events(&file).unwrap();
        assert!(events.iter().map(|event| event.body()).eq([&b"\xff"[..], b"", b"b"]));
        assert_eq!(events.get(0).unwrap().header("k").unwrap(), "日");

        let mut reader = Reader::new(&file[..]).unwrap();
        let last = std::iter::from_fn(|| reader.next_block().unwrap()).last().unwrap();
        assert_eq!((last.offset, last.count), (lengths[0] as u64, 2));
        assert_eq!(avro_events(&file[..file.len() - 1]).unwrap_err().kind(), ErrorKind::UnexpectedEof);
    }
}

#[test]
fn bodies_must_match_their_schema() {
    let format = format("hdfs.fileType=DataStream serializer=avro_body");
    let kinds =
        [admit(&format, &[(LITERAL, LIST)], &[2, 2, 4, 0]), admit(&format, &[(LITERAL, "\"int\"")], &[2])];
    assert!(matches!(kinds, [Admission::Kind(one), Admission::Kind(other)] if one != other));
    let deep = [0, 2].repeat(100_000);
    let mut endless = Vec::new();
    avro::put_long(&mut endless, i64::MAX);
    for (headers, body, why) in [
        (&[][..], &[2][..], "neither"),
        (&[(LITERAL, "{")], &[2], "no valid Avro schema"),
        (&[(LITERAL, LIST)], &[2, 2], "ends inside"),
        (&[(LITERAL, LIST)], &[2, 0, 0], "bytes follow"),
        (&[(LITERAL, LIST)], &[2, 4], "no such member"),
        (&[(LITERAL, LIST)], &deep, "too deeply"),
        (&[(LITERAL, r#"{"type":"array","items":"null"}"#)], &endless, "empty values"),
        (&[("flume.avro.schema.url", "gopher:x")], &[2], "not a file: URL"),
    ] {
        let admission = admit(&format, headers, body);
        assert!(
            matches!(&admission, Admission::Refused(reason) if reason.contains(why)),
            "{why}: {admission:?}"
        );
    }
}

#[test]
fn a_missing_schema_file_stops_the_sink_if_configured_and_the_event_if_in_a_header() {
    let dir = tempfile::tempdir().unwrap();
    let url = format!("file://{}/list.avsc", dir.path().display());
    let keys = format!("hdfs.fileType=DataStream serializer=avro_body serializer.schemaURL={url}");
    let (format, batch) =
        (FileType::declare(&mut settings(&keys)).format().unwrap().clone(), Batch::of([[2, 0]]));
    assert!(format.admit(batch.get(0).unwrap()).unwrap_err().is_retryable());
    assert!(matches!(admit(&format, &[("flume.avro.schema.url", &url)], &[2, 0]), Admission::Refused(_)));

    std::fs::write(dir.path().join("list.avsc"), format!("\u{feff}{LIST}\r\n")).unwrap();
    let (file, _) = encode(&format, &[batch]);
    assert_eq!(Reader::new(&file[..]).unwrap().schema().text(), LIST);
}

#[test]
fn fingerprints_ignore_what_the_canonical_form_drops() {
    let fingerprint = |text| Schema::parse(text).unwrap().fingerprint_hex();
    let canonical = r#"{"name":"t.List","type":"record","fields":[{"name":"value","type":"long"},
        {"name":"next","type":["null","t.List"]}]}"#;
    assert_eq!(fingerprint(LIST), fingerprint(canonical));
    assert_ne!(fingerprint(LIST), fingerprint("\"long\""));
}

#[test]
fn damaged_containers_give_errors_and_never_panic() {
    let mut rng = fastrand::Rng::with_seed(7);
    for codec in AVRO_CODECS {
        let format = format(&format!(
            "hdfs.fileType=DataStream serializer=avro_event serializer.compressionCodec={codec}"
        ));
        let (file, _) = encode(&format, &[event(&[("k", "v")], b"body"), Batch::of(["a", "b"])]);
        let refused = (0..500).filter(|_| {
            let mut damaged = file.clone();
            (0..rng.usize(1..4)).for_each(|_| damaged[rng.usize(..file.len())] = rng.u8(..));
            avro_events(&damaged).is_err()
        });
        assert!(refused.count() > 400, "{codec}");
    }
}

#[test]
fn a_small_schema_cannot_expand_through_its_namespace() {
    let refusal = |namespace_bytes: usize| {
        let (namespace, uses) = ("n".repeat(namespace_bytes), vec!["r"; 20_000]);
        let fields = format!(r#"[{{"name":"f","type":{uses:?}}}]"#);
        let schema = format!(r#"{{"type":"record","name":"r","namespace":"{namespace}","fields":{fields}}}"#);
        Schema::parse(&schema).err().map(|error| error.to_string())
    };
    assert_eq!(refusal(100), None);
    assert!(refusal(990).unwrap().contains("over 16 MiB"));
    assert!(refusal(500_000).unwrap().contains("over 1000 bytes"));
}

#[test]
fn the_data_of_a_block_share_one_limit_on_empty_values() {
    let nulls = Schema::parse(r#"{"type":"array","items":"null"}"#).unwrap();
    let mut datum = Vec::new();
    avro::put_long(&mut datum, 30_000);
    datum.push(0);
    for (schema, count, data, taken) in [
        (Schema::parse("\"null\"").unwrap(), 200_000_000, Vec::new(), 65_536),
        (nulls, 1000, datum.repeat(1000), 2),
    ] {
        let block = avro::Block { offset: 0, count, data };
        let mut data = block.data_of(&schema);
        assert!(data.by_ref().take(taken).all(|datum| datum.is_ok()));
        assert!(data.next().unwrap().unwrap_err().to_string().contains("too many empty values"));
    }
}
