//! Avro schemas that are kept on HDFS.

use tailrace_formats::avro::Reader;
use tailrace_testkit::hdfs::Hdfs;
use tailrace_testkit::{Agent, Result, amend, files_under, run};

use super::config;

#[test]
fn a_schema_comes_from_the_cluster_and_a_bad_url_costs_only_its_event() -> Result<()> {
    let hdfs = Hdfs::shared()?;
    let keys = "hdfs.path = /avro\nserializer = avro_body\nserializer.schemaURL = hdfs:///word.avsc";
    let interceptor = "agent.sources.src.interceptors = i
        agent.sources.src.interceptors.i.type = regex_extractor
        agent.sources.src.interceptors.i.regex = (hdfs:.*)
        agent.sources.src.interceptors.i.serializers = s
        agent.sources.src.interceptors.i.serializers.s.name = flume.avro.schema.url";
    let agent = Agent::new(amend(&config(keys), interceptor))?.env("HADOOP_CONF_DIR", hdfs.conf_dir());
    agent.write("word.avsc", "\"string\"")?;
    hdfs.shell(&["-put", &agent.path("word.avsc").to_string_lossy(), "/word.avsc"])?;
    // An Avro string is its doubled length, then its bytes.
    let datum = |text: &str| format!("{}{text}\n", char::from(2 * text.len() as u8));
    let good = ["word", &hdfs.url("/word.avsc")];
    let bad = [
        "hdfs:///absent",
        "hdfs:///",
        "hdfs:///word.avsc/x",
        "hdfs:///a/../:",
        "hdfs://127.0.0.1:1/word.avsc",
    ];
    agent.write("in/app.log", good.into_iter().chain(bad).map(datum).collect::<String>())?;
    agent.run_until_idle()?;

    hdfs.download("/avro", &agent.path("out"))?;
    let [file] = &files_under(&agent.path("out"))[..] else { panic!("there should be one file") };
    let mut reader = Reader::new(std::io::Cursor::new(std::fs::read(file)?))?;
    assert_eq!(reader.schema().text(), "\"string\"");
    assert_eq!(reader.next_block()?.unwrap().count, 2);
    let letters = run(&mut agent.command(["dead-letters", "show", "-f", "flume.conf", "--format", "json"]))?;
    assert_eq!(String::from_utf8(letters)?.lines().count(), bad.len());
    Ok(())
}
