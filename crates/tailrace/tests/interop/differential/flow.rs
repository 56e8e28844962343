//! Reads `flows.txt`, and turns each section into a Flume configuration and its input.

use std::collections::BTreeMap;

use tailrace_testkit::{Agent, Result, amend, workload};

const SOURCE: &str = r"
source.type = taildir
source.positionFile = ${env:WORK}/state/@.json
source.filegroups = g
source.filegroups.g = ${env:WORK}/in/@.log
source.maxBackoffSleep = 200";

const TIME: &str = r"
source.interceptors.time.type = regex_extractor
source.interceptors.time.regex = ^(\\d+)\\s
source.interceptors.time.serializers = s
source.interceptors.time.serializers.s.name = timestamp";

const FIELDS: &str = r"
source.interceptors.fields.type = regex_extractor
source.interceptors.fields.regex = ^\\d+ ([A-Z]+) (\\w+)
source.interceptors.fields.serializers = a b
source.interceptors.fields.serializers.a.name = level
source.interceptors.fields.serializers.b.name = app";

const HDFS_SINK: &str = "
sink.type = hdfs
sink.hdfs.fileType = DataStream
sink.hdfs.rollCount = 0
sink.hdfs.rollSize = 0
sink.hdfs.rollInterval = 0
sink.hdfs.idleTimeout = 6
sink.hdfs.callTimeout = 120000
sink.serializer = header_and_text";

/// Times at the edges of days, months, years and daylight saving, with one-digit fields among them.
const TIMED: &str = "\
1709802301123 INFO web user=alice at 2024-03-07 09:05:01 signed in
1709802301999 WARN db user=bob at 2024-03-07 09:05:01 waited
1709802659000 INFO web user=zoë at 2024-03-07 09:10:59 paid 12 €
1709769600000 ERROR cache user=carol at 2024-03-07 00:00:00 {\"hit\": false}
1709812800000 INFO db user=李 at 2024-03-07 12:00:00 noon\u{20}\u{20}
1709251199999 DEBUG web user=dave at 2024-02-29 23:59:59 leap day
1735689599000 ERROR db user=erin at 2024-12-31 23:59:59 day 366
1735689600000 INFO web user=frank at 2025-01-01 00:00:00 a.* is no pattern here
1710053999000 WARN cache user=grace at 2024-03-10 06:59:59 before the clocks change
1710054000000 INFO web user=heidi at 2024-03-10 07:00:00 after
1730611800000 INFO db user=ivan at 2024-11-03 05:30:00 the hour that New York has twice
946684799000 INFO web user=judy at 1999-12-31 23:59:59 last century
";

/// One section of `flows.txt`.
pub struct Flow {
    pub name: &'static str,
    settings: BTreeMap<&'static str, &'static str>,
}

impl Flow {
    pub fn all() -> Vec<Self> {
        let sections = include_str!("flows.txt").split("\n[").skip(1);
        let parse = |(name, body): (_, &'static str)| {
            let lines = body.lines().filter(|line| !line.starts_with('#'));
            Self { name, settings: lines.filter_map(|line| line.split_once(" = ")).collect() }
        };
        sections.map(|section| parse(section.split_once("]\n").unwrap())).collect()
    }

    pub fn files(&self) -> usize {
        self.settings["files"].parse().unwrap()
    }

    pub fn is_pooled(&self) -> bool {
        self.settings.contains_key("pooled")
    }

    pub fn deliberate_difference(&self) -> Option<&str> {
        self.settings.get("differs").copied()
    }

    pub fn later(&self) -> Option<Vec<u8>> {
        self.settings.get("later").map(|name| input(name))
    }

    /// Writes the input, and makes the folders that Flume expects to find.
    pub fn lay_out(&self, agent: &Agent) -> Result<()> {
        agent.write(format!("in/{}.log", self.name), input(self.get("input", "events")))?;
        agent.write(
            "word.avsc",
            r#"{"type":"record","name":"Word","fields":[{"name":"word","type":"string"}]}"#,
        )?;
        self.channels().try_for_each(|channel| agent.mkdir(format!("out/{}/{channel}", self.name)).map(drop))
    }

    fn get(&self, key: &str, default: &'static str) -> &'static str {
        self.settings.get(key).copied().unwrap_or(default)
    }

    fn channels(&self) -> impl Iterator<Item = &'static str> {
        self.get("channels", "c").split(' ')
    }

    /// The names of its channels, which its sinks share.
    fn channel_names(&self) -> String {
        self.channels().map(|channel| format!("{}_{channel}", self.name)).collect::<Vec<_>>().join(" ")
    }

    fn components(&self) -> String {
        let own = |prefix: &str| -> String {
            let settings = self.settings.iter().filter(|(key, _)| key.starts_with(prefix));
            settings.map(|(key, value)| format!("{key} = {value}\n")).collect()
        };
        let mut source = format!("{SOURCE}\nsource.channels = {}", self.channel_names());
        for (name, definition) in [("time", TIME), ("fields", FIELDS)] {
            if self.get("source.interceptors", "").split(' ').any(|listed| listed == name) {
                source += definition;
            }
        }
        let mut text = amend(&source, &own("source.")).replace("\nsource.", "\na.sources.@.");
        for channel in self.channels() {
            let folder = format!("${{env:WORK}}/out/@/{channel}{}", self.get("folder", ""));
            let sink = match self.get("sink.type", "hdfs") {
                "hdfs" => format!("{HDFS_SINK}\nsink.hdfs.path = file://{folder}"),
                _ => format!("\nsink.sink.directory = {folder}\nsink.sink.rollInterval = 0"),
            };
            let sink = amend(&sink, &format!("{}sink.channel = @_{channel}", own("sink.")));
            text += &sink.replace("\nsink.", &format!("\na.sinks.@_{channel}."));
            text += &format!("a.channels.@_{channel}.type = memory\na.channels.@_{channel}.keep-alive = 1\n");
        }
        text.replace('@', self.name)
    }
}

/// One agent that runs all of `flows`.
pub fn config(flows: &[Flow]) -> String {
    let sources: Vec<&str> = flows.iter().map(|flow| flow.name).collect();
    let channels = flows.iter().map(Flow::channel_names).collect::<Vec<_>>().join(" ");
    let components: String = flows.iter().map(Flow::components).collect();
    format!("a.sources = {}\na.channels = {channels}\na.sinks = {channels}\n{components}", sources.join(" "))
}

fn input(name: &str) -> Vec<u8> {
    match name {
        "timed" => TIMED.into(),
        "events" => format!("{TIMED}\na line with no time, level or user\n").into(),
        "short" => "a1b22\n333\né\n".into(),
        "nginx" => workload::lines(0..20).into(),
        "bytes" => b"caf\xe9 in Latin-1\ncaf\xc3\xa9 in UTF-8\r\n\n\ta\0b\rc \n\xf0\x9f\x98 cut\n".into(),
        // Avro strings, each after twice its length.
        "datums" => b"\x06one\n\x06two\n\x08four\n".into(),
        other => panic!("no input named {other:?}"),
    }
}
