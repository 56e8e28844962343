//! Every file format across `kill -9`, read back by Hadoop's, Avro's and lzop's own readers.

use std::process::Command;

use anyhow::{Context, ensure};
use tailrace_formats::avro;
use tailrace_testkit::{Agent, Audit, JarSet, Java, Result, run, workload};

const READERS: JarSet = JarSet::new(
    "format-readers",
    &[
        "org.apache.hadoop:hadoop-common:3.5.0",
        "org.apache.avro:avro:1.11.4",
        "com.fasterxml.jackson.core:jackson-core:2.18.2",
        "com.fasterxml.jackson.core:jackson-databind:2.18.2",
        "at.yawk.lz4:lz4-java:1.10.4",
        "io.airlift:aircompressor:2.0.2",
        "com.github.luben:zstd-jni:1.5.6-6",
        "org.tukaani:xz:1.9",
    ],
);

const HADOOP_CODECS: [&str; 8] = ["gzip", "bzip2", "default", "deflate", "zstd", "snappy", "lz4", "lzo"];
const AVRO_CODECS: [&str; 6] = ["null", "deflate", "snappy", "bzip2", "xz", "zstandard"];
const HEADERS: &str = "{timestamp=1767225600123} ";

const LINE_SCHEMA: &str = r#"{"type":"record","name":"Line","fields":[{"name":"line","type":"string"}]}"#;
const EVERY_TYPE: &str = r#"{"type":"record","name":"All","namespace":"a.b","doc":"x","fields":[
    {"name":"plain","type":["null","boolean","int","long","float","double","bytes","string"]},
    {"name":"day","type":{"type":"int","logicalType":"date"},"default":0},
    {"name":"kind","type":{"type":"enum","name":"c.Kind","symbols":["A","B"]}},
    {"name":"hash","type":{"type":"fixed","name":"Hash","size":5}},
    {"name":"maps","type":{"type":"array","items":{"type":"map","values":["Hash","c.Kind"]}}},
    {"name":"inner","type":{"type":"record","name":"Inner","namespace":"d","fields":[
        {"name":"next","type":["null","int","Inner"]}]}}]}"#;

/// Each format's name, which tells the reader what it is, and its sink's keys.
fn formats() -> Vec<(String, String)> {
    let (stream, plain) =
        ("hdfs.fileType=CompressedStream hdfs.codeC", "hdfs.fileType=DataStream serializer");
    let body = "org.apache.flume.sink.hdfs.AvroEventSerializer$Builder";
    let mut formats: Vec<(String, String)> = vec![
        ("text_lzop".into(), format!("{stream}=lzop")),
        ("headers".into(), format!("{plain}=header_and_text")),
        ("sequence".into(), String::new()),
        ("sequence_text".into(), "hdfs.fileType=SequenceFile hdfs.writeFormat=Text".into()),
        ("avro_in_gzip".into(), format!("{stream}=gzip serializer=avro_event")),
        ("avro_body".into(), format!("{plain}={body} serializer.schemaURL=file://${{env:WORK}}/line.avsc")),
    ];
    for codec in HADOOP_CODECS {
        formats.push((format!("text_{codec}"), format!("{stream}={codec}")));
        formats.push((format!("sequence_{codec}"), format!("hdfs.codeC={codec}")));
    }
    let container = |codec| format!("{plain}=avro_event serializer.compressionCodec={codec}");
    formats.extend(AVRO_CODECS.map(|codec| (format!("avro_{codec}"), container(codec))));
    formats
}

/// One channel and one sink for each format. Files end only when the agent does.
fn config(formats: &[(String, String)]) -> String {
    let names: Vec<_> = formats.iter().map(|(name, _)| name.as_str()).collect();
    let all = names.join(" ");
    let mut config = format!("a.sources = lines data\na.channels = {all}\na.sinks = {all}\n");
    let mut set = |component: String, keys: String| {
        config
            .extend(keys.split_whitespace().map(|key| format!("a.{component}.{}\n", key.replace(',', " "))));
    };
    for (source, channels) in
        [("lines", names.join(",").replace("avro_body,", "")), ("data", "avro_body".into())]
    {
        let keys = format!(
            "type=taildir channels={channels} positionFile=${{env:WORK}}/{source}.json
             filegroups=f filegroups.f=${{env:WORK}}/in/{source} headers.f.timestamp=1767225600123"
        );
        set(format!("sources.{source}"), keys);
    }
    for (name, keys) in formats {
        let state = format!("${{env:WORK}}/state/{name}");
        set(format!("channels.{name}"), format!("type=file checkpointDir={state}/c dataDirs={state}/d"));
        let sink = format!(
            "type=hdfs channel={name} hdfs.path=file://${{env:WORK}}/out/{name} checkpointInterval=50ms
             hdfs.rollInterval=0 hdfs.rollSize=0 hdfs.rollCount=0 {keys}"
        );
        set(format!("sinks.{name}"), sink);
    }
    config
}

/// Appends lines for one source, and the same as Avro strings for the other.
fn feed(agent: &Agent, sent: &mut u64, count: u64) -> Result<()> {
    let lines = workload::lines(*sent..*sent + count);
    let mut data = Vec::new();
    for line in lines.lines() {
        avro::put_bytes(&mut data, line.as_bytes());
        data.push(b'\n');
    }
    *sent += count;
    agent.append("in/lines", lines).and(agent.append("in/data", data))
}

#[test]
fn every_format_is_exactly_once_and_readable() -> Result<()> {
    let formats = formats();
    let agent = Agent::new(config(&formats))?;
    agent.write("line.avsc", LINE_SCHEMA)?;
    let in_use = |name: &str| {
        let files = agent.files(format!("out/{name}")).into_iter();
        files.filter(|file| file.extension().is_some_and(|extension| extension == "tmp"))
    };
    let sizes = || -> Vec<u64> {
        let size = |name| in_use(name).filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum();
        formats.iter().map(|(name, _)| size(name)).collect()
    };

    let mut sent = 0;
    for _ in 0..2 {
        let torn: Vec<_> = formats.iter().flat_map(|(name, _)| in_use(name)).collect();
        let mut running = agent.start()?;
        running.wait_for("recovery", || torn.iter().all(|file| !file.exists()))?;
        for _ in 0..3 {
            let before = sizes();
            feed(&agent, &mut sent, 100)?;
            running.wait_for("every file to grow", || {
                sizes().iter().zip(&before).all(|(now, then)| now > then)
            })?;
        }
        feed(&agent, &mut sent, 100)?;
        running.kill()?;
        // A kill seldom lands inside a write, so the half-written block is added here.
        for (name, _) in &formats {
            in_use(name).try_for_each(|file| agent.append(file, b"\0\0\x7f\xffhalf a block"))?;
        }
    }
    // Enough for several blocks in every codec.
    feed(&agent, &mut sent, 3000)?;
    agent.run_until_idle()?;

    agent.write("every.avsc", EVERY_TYPE)?;
    run(Java::with(&READERS)?
        .program("crates/tailrace/tests/interop/formats/ReadFormats.java")?
        .arg(agent.root()))?;
    for (name, _) in &formats {
        let files = agent.files(format!("out/{name}"));
        ensure!(files.len() >= 2 && in_use(name).count() == 0, "{name} has no recovered file: {files:?}");
        let mut text = agent.read(format!("{name}.txt"))?;
        if name == "headers" {
            ensure!(text.lines().all(|line| line.starts_with(HEADERS)));
            text = text.replace(HEADERS, "");
        }
        Audit::of_text(sent, text).exactly_once().context(name.clone())?;
    }
    for program in ["lzop", "gzip", "bzip2", "zstd"] {
        let text = run(Command::new(program).arg("-dc").args(agent.files(format!("out/text_{program}"))))?;
        Audit::of_text(sent, text).exactly_once().context(program)?;
    }
    AVRO_CODECS.iter().try_for_each(|codec| reads_what_avro_wrote(&agent, codec).context(*codec))
}

fn reads_what_avro_wrote(agent: &Agent, codec: &str) -> Result<()> {
    let file = std::fs::read(agent.path(format!("{codec}.avro")))?;
    let mut reader = avro::Reader::new(file.as_slice())?;
    for schema in [reader.schema(), &avro::Schema::parse(EVERY_TYPE)?] {
        let fingerprint = u64::from_str_radix(&schema.fingerprint_hex(), 16)?.swap_bytes();
        assert_eq!(reader.metadata("fingerprint"), Some(fingerprint.to_string().as_bytes()));
    }
    let mut count = 0;
    while let Some(block) = reader.next_block()? {
        count += block.data_of(reader.schema()).collect::<Result<Vec<_>, _>>()?.len();
    }
    assert_eq!(count, 200);
    Ok(())
}
